use std::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_model::{Cluster, LinkKind};

use crate::rig::*;

const LSU0: u32 = SRIO + 0xD00;
pub const FAR: u32 = 0x1_0000;

/// Nodes with the IDs 0 to 3 in a line, each forwarding both ways.
pub fn chain(seed: u64) -> (Cluster, [Chip; 4]) {
    chain_on(stepped(&line(LinkKind::Srio, 4), seed))
}

pub fn chain_on(cluster: Cluster) -> (Cluster, [Chip; 4]) {
    let chips = [0, 1, 2, 3].map(|node| Chip(cluster.soc(node)));
    for (id, chip) in (0..).zip(&chips) {
        chip.start_srio(id);
        chip.forward(0, 0, id, 1);
        chip.forward(1, id + 1, 3, 0);
    }
    cluster.settle();
    chips[0].store(0, &pattern(1 << 16));
    (cluster, chips)
}

/// Moves `len` bytes between the start of the local arena and `FAR` in that of node `id`.
pub fn transfer(operation: u32, id: u32, len: u32) -> [u32; 5] {
    [ARENA + FAR, ARENA, len, id << 16, operation]
}

#[test]
fn a_write_is_forwarded_and_counted_at_each_hop() {
    let (cluster, [a, b, _, d]) = chain(1);
    assert_eq!(a.command(3, transfer(NWRITE, 3, 40_000)), 0);
    cluster.settle();
    assert!(d.load(FAR, 40_000) == pattern(40_000));
    assert_eq!(b.load(FAR, 1), [0]);
    let report = cluster.report();
    let written: Vec<_> = report.links.iter().map(|row| row.write_bytes).collect();
    assert_eq!(written, [40_000, 0, 40_000, 0, 40_000, 0]);
    let forwarded: Vec<_> = report.nodes.iter().map(|node| node.forwarded_packets).collect();
    assert_eq!(forwarded, [0, 157, 157, 0]);
}

#[test]
fn a_count_of_zero_means_a_mebibyte() {
    let (cluster, [a, ..]) = chain(1);
    a.command(0, transfer(NWRITE, 1, 0));
    cluster.settle();
    assert_eq!(cluster.report().links[0].write_bytes, 1 << 20);
}

#[test]
fn a_wrong_entry_or_a_closed_port_loses_the_data_silently() {
    let mistakes: [fn(&Chip); 4] = [
        |b| b.forward(1, 2, 2, 0),
        |b| b.forward(1, 2, 3, 2),
        |b| b.set(SRIO + 0x1_B380 + 0x80, 0x9000),
        |b| b.set(SRIO + 0xB15C, 0),
    ];
    for mistake in mistakes {
        let (cluster, [a, b, _, d]) = chain(2);
        mistake(&b);
        assert_eq!(a.command(0, transfer(NWRITE, 3, 8)), 0, "it was sent");
        assert_eq!(a.command(0, transfer(NWRITE_R, 3, 8)), 1, "no response came");
        assert_eq!(d.load(FAR, 8), [0; 8]);
        assert_eq!(cluster.take_fault(), None);
    }
}

#[test]
fn a_node_that_consumes_every_id_forwards_nothing() {
    let (cluster, [a, b, ..]) = chain(3);
    b.set(SRIO + 0x14, 0x0929_C100);
    a.command(0, transfer(NWRITE, 3, 8));
    cluster.settle();
    assert_eq!(b.load(FAR, 8), pattern(8));
}

#[test]
fn responses_need_routes_of_their_own() {
    let (_, [a, b, _, d]) = chain(4);
    d.store(FAR, b"answer");
    assert_eq!(a.command(0, transfer(NREAD, 3, 6)), 0);
    assert_eq!(a.load(0, 6), b"answer");
    b.forward(0, 0xFFFF, 0xFFFF, 3);
    assert_eq!(a.command(0, transfer(NREAD, 3, 6)), 1);
}

#[test]
fn wide_ids_use_the_other_bounds() {
    let (_, [a, b, c, _]) = chain(5);
    c.set(SRIO + 0xB060, 0x1234);
    let wide = [ARENA + FAR, ARENA, 8, 0x1234 << 16 | 1 << 10, NWRITE_R];
    assert_eq!(a.command(0, wide), 1);
    b.set(SRIO + 0xE0 + 8, 0x1300_1200);
    assert_eq!(a.command(0, wide), 0);
    assert_eq!(c.load(FAR, 8), pattern(8));
}

#[test]
fn loops_and_overlaps_are_faults() {
    let (cluster, [a, b, c, _]) = chain(6);
    c.forward(1, 3, 3, 1);
    a.command(0, transfer(NWRITE, 3, 8));
    assert_fault(&cluster, "n0", &["ID 3 round a loop"]);
    b.forward(5, 3, 3, 1);
    a.command(0, transfer(NWRITE, 3, 8));
    assert_fault(&cluster, "n0", &["at n1", "overlap at ID 3"]);
}

#[test]
fn an_lsu_has_a_lock_four_slots_and_a_context_bit() {
    let (cluster, [a, ..]) = chain(7);
    assert_eq!(a.get(LSU0 + 0x18), 0x10);
    assert_eq!(a.get(LSU0 + 0x18) >> 31, 1, "the first read took the lock");
    a.set(LSU0 + 0x18, 1 << 27);
    a.set(LSU0 + 4, 0);
    assert_fault(&cluster, "n0", &["0x0290_0D04", "LSU 0 is busy"]);

    // The first times out, and the unit halts with the rest queued.
    a.set_up_lsus(0, 1 << 8);
    a.submit(0, transfer(NREAD, 9, 8));
    a.await_bits(SRIO + 0xDE8, 0xF, 3);
    let tickets = [0; 4].map(|_| a.submit(0, transfer(NWRITE, 1, 8)));
    assert_eq!(tickets, [0x11, 0x12, 0x13, 0x00]);
    a.0.delay(Duration::from_millis(1));
    assert_eq!(a.get(LSU0 + 0x18) >> 30, 1, "it is full");
    assert_eq!(a.get(SRIO + 0xDE8), 0x0003);
    a.set(LSU0 + 0x18, 2);
    a.0.delay(Duration::from_millis(1));
    assert_eq!(a.get(SRIO + 0xDE8), 0x1110);
}

#[test]
fn the_slots_follow_the_split() {
    let (cluster, [a, b, ..]) = chain(7);
    a.set_up_lsus(0x0019_0001, 3 << 8);
    assert_eq!(a.get(SRIO + 0xDE0), 0x2239_1555);
    for (lsu, slots) in (0..).zip([5, 5, 5, 1, 9, 3, 2, 2]) {
        a.submit(lsu, transfer(NREAD, 9, 8));
        a.0.delay(Duration::from_millis(1));
        for n in 0..slots {
            let ticket = a.submit(lsu, [ARENA + FAR + 16 * lsu + n, ARENA + n, 1, 1 << 16, NWRITE]);
            assert_eq!(ticket, if n + 1 < slots { 0x11 + n } else { 0 });
        }
        assert_eq!(a.get(LSU0 + 0x1C * lsu + 0x18) >> 30, 1, "LSU {lsu} is full");
    }
    cluster.settle();
    for (lsu, slots) in (0..).zip([5, 5, 5, 1, 9, 3, 2, 2]) {
        assert_eq!(b.load(FAR + 16 * lsu, slots), pattern(slots), "no two LSUs share a slot");
    }
}

#[test]
fn a_failed_command_is_dropped_after_its_time_out() {
    for count in 0..4 {
        let (_, [a, ..]) = chain(7);
        // A step of the response timer is then 10 ms.
        a.set(SRIO + 0xB124, 4_000_000 << 8);
        a.set_up_lsus(0, count << 8);
        let start = a.0.now();
        a.submit(0, transfer(NREAD, 9, 8));
        assert_eq!(a.command(0, transfer(NWRITE, 1, 8)), 0);
        assert_eq!((a.0.now() - start).as_millis() / 10, count.into());
    }
}

#[test]
fn forwarding_with_error_detection_on_is_a_fault() {
    for (register, value) in [(0xC00C, 1 << 31), (0xC084, !0), (0x1_B934, 1), (0x14, 0x0109_C000)] {
        let (cluster, [a, b, ..]) = chain(7);
        b.set(SRIO + register, value);
        a.command(0, transfer(NWRITE, 2, 8));
        assert_fault(&cluster, "n0", &["at n1", "forwarding is not known to work"]);
    }
}

#[test]
fn bad_commands_are_faults() {
    for (registers, words) in [
        ([ARENA, 0x100, 8, 1 << 16, NWRITE], ["REG2", "outside DMA memory"]),
        ([0x100, ARENA, 8, 1 << 16, NWRITE], ["REG1, at n1", "outside DMA memory"]),
        ([ARENA + 4, ARENA, 8, 1 << 16, 0x60], ["LSU 2", "SWRITE"]),
        ([ARENA, ARENA, 8, 1 << 16 | 0x60, NWRITE], ["LSU 2", "priority 3"]),
        ([ARENA, ARENA, 4, 1 << 16, 0x2C], ["LSU 2", "operation 0x2C"]),
    ] {
        let (cluster, [a, ..]) = chain(8);
        a.submit(2, registers);
        assert_fault(&cluster, "n0", &words);
    }
    let (cluster, [a, ..]) = chain(8);
    a.set(SRIO + 0xDE0, 0);
    assert_fault(&cluster, "n0", &["LSU_SETUP"]);
}

#[test]
fn one_lsu_keeps_order_and_two_do_not() {
    let last_to_land = |second_lsu, seed| {
        let (cluster, [a, b, ..]) = chain(seed);
        a.submit(0, [ARENA + FAR, ARENA, 1, 1 << 16, NWRITE]);
        a.submit(second_lsu, [ARENA + FAR, ARENA + 1, 1, 1 << 16, NWRITE]);
        cluster.settle();
        b.load(FAR, 1)[0]
    };
    assert!((0..40).all(|seed| last_to_land(0, seed) == 2));
    assert!((0..40).any(|seed| last_to_land(1, seed) == 1));
}

#[test]
fn a_doorbell_sets_its_latch() {
    let (_, [a, _, c, _]) = chain(9);
    assert_eq!(a.command(0, [0, 0, 0, 2 << 16, 0x25 << 16 | 0xA0]), 0);
    assert_eq!(c.get(SRIO + 0x190), 1 << 5);
    c.set(SRIO + 0x198, 1 << 5);
    assert_eq!(c.get(SRIO + 0x190), 0);
    assert_eq!(a.command(0, [0, 0, 0, 2 << 16, 0x10 << 16 | 0xA0]), 3);
}

#[test]
fn only_the_first_doorbell_that_is_routed_to_a_line_interrupts() {
    let (_, [a, _, c, _]) = chain(9);
    let ring = |info: u32| a.command(0, [0, 0, 0, 2 << 16, info << 16 | 0xA0]);
    c.0.enable_interrupt(154);
    for (offset, value) in [(0x200, 0x220), (0x264, 1), (0x310, 0xFFFF)] {
        c.set(SRIO + offset, value);
    }
    assert_eq!([ring(0), c.0.interrupt_count(154)], [0, 0]);
    assert_eq!([ring(1), c.0.interrupt_count(154)], [0, 1]);
    c.0.enable_interrupt(154);
    assert_eq!([ring(2), c.0.interrupt_count(154)], [0, 1]);
    let again = Vec::from_iter((0..20).map(|_| ring(2)));
    assert!(again.contains(&0) && again.contains(&6), "it merges, or is told to retry");

    c.set(SRIO + 0x188, 0xFFFF);
    assert_eq!([ring(2), c.0.interrupt_count(154)], [0, 2]);
    c.set(SRIO + 0x188, 0xFFFF);
    assert_eq!([ring(2), c.0.interrupt_count(154)], [0, 2], "it is masked");
    c.0.enable_interrupt(154);
    assert_eq!(c.0.interrupt_count(154), 3);
}

#[test]
fn maintenance_reaches_a_neighbour_of_unknown_id_only_if_it_allows() {
    let (_, [a, b, ..]) = chain(10);
    assert_eq!(a.maintain(0xFF << 16, 0, 0x60, None), None);
    b.set(SRIO + 0x1_B380 + 0x80, 0x0030_9000);
    assert_eq!(a.maintain(0xFF << 16, 0, 0x60, None), Some(0x0001_0001));
    assert_eq!(a.maintain(0xFF << 16, 0, 0x14, None), Some(0x0401), "it came in by port 1");
}

#[test]
fn ports_show_cuts_and_the_path_mode() {
    let (cluster, [a, b, c, _]) = chain(11);
    let status = |chip: &Chip, port: u32| chip.get(SRIO + 0xB158 + 0x20 * port);
    assert_eq!([status(&a, 0), status(&a, 1)], [2, 1]);
    cluster.cut(LinkKind::Srio, "n0", "n1", 0).unwrap();
    assert_eq!([status(&a, 0), status(&b, 1), status(&b, 0)], [1, 1, 2]);
    c.set(SRIO + 0x1_B0B0, 4);
    assert_eq!(status(&b, 0), 1, "one port of four lanes leaves no port 1");
    let refusal = cluster.cut(LinkKind::Srio, "n0", "n2", 0).unwrap_err();
    assert_eq!(refusal.to_string(), "no srio link joins n0 and n2");
}
