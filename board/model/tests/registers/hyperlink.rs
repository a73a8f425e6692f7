use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::{Cluster, Config, LinkKind};

use crate::rig::*;

#[test]
fn both_ports_translate_as_in_the_manual() {
    let (cluster, [a, b]) = pair(1);
    a.0.write_window(BusAddress(WINDOW[0] + 0x80_1230), b"out").unwrap();
    b.0.write_window(BusAddress(WINDOW[1] + 0x80_1230), b"back").unwrap();
    assert_eq!(b.load(MAPPED + 0x1230, 3), [0; 3], "writes are posted");
    cluster.settle();
    assert_eq!(b.load(MAPPED + 0x1230, 3), b"out");
    assert_eq!(a.load(MAPPED + 0x1230, 4), b"back");
    assert_eq!(cluster.take_fault(), None);
}

#[test]
fn segments_of_another_size_follow_the_example_from_ti() {
    let (cluster, [a, b]) = pair(1);
    a.set(HYPERLINK[0] + 0x1C, 11);
    b.set(HYPERLINK[1] + 0x2C, 0xA08);
    b.map_segment(1, 0x0E, (ARENA + 0x0234_0000) | 19);
    a.0.write_window(BusAddress(WINDOW[0] + 0x0E08_0050), &[7]).unwrap();
    cluster.settle();
    assert_eq!(b.load(0x023C_0050, 1), [7]);
}

#[test]
fn a_read_follows_earlier_writes_and_both_are_counted() {
    let (cluster, [a, _]) = pair(2);
    let (sent, mut seen) = (pattern(100_000), vec![0; 100_000]);
    a.0.write_window(BusAddress(SEGMENT_2), &sent).unwrap();
    a.0.read_window(BusAddress(SEGMENT_2), &mut seen).unwrap();
    assert!(seen == sent);
    let report = cluster.report();
    let [out, back] = &report.links[..] else { panic!("one link has two rows") };
    assert_eq!((out.write_bytes, out.read_bytes, out.packets), (100_000, 100_000, 2 * 391));
    assert_eq!((back.from.as_str(), back.packets), ("n1", 0));
}

#[test]
fn a_wrong_segment_loses_the_data() {
    let (cluster, [a, b]) = pair(3);
    b.map_segment(1, 2, (ARENA + 2 * MAPPED) | 21);
    a.0.write_window(BusAddress(SEGMENT_2), b"astray").unwrap();
    cluster.settle();
    assert_eq!(b.load(MAPPED, 6), [0; 6]);
    assert_eq!(b.load(2 * MAPPED, 6), b"astray");
}

#[test]
fn bad_segments_are_faults() {
    for (value, words) in [
        (0, ["RX_SEG_VAL of segment 2 maps nothing", "of n1"]),
        (ARENA | 8, ["overrun", "segment 2"]),
        (0x8000_0000 | 21, ["0x8000_0000", "outside DMA memory"]),
    ] {
        let (cluster, [a, b]) = pair(4);
        b.map_segment(1, 2, value);
        a.0.write_window(BusAddress(SEGMENT_2), &[1; 600]).unwrap();
        assert_fault(&cluster, "n0", &words);
    }
}

#[test]
fn a_wide_mask_on_port_1_passes_on_a_bit_of_its_base() {
    let (cluster, [_, b]) = pair(5);
    b.set(HYPERLINK[1] + 0x1C, 0xC0B);
    b.0.write_window(BusAddress(WINDOW[1] + 0x80_0000), &[1]).unwrap();
    assert_fault(&cluster, "n1", &["segment 34"]);
}

#[test]
fn remote_registers_are_the_peers() {
    let (_, [a, b]) = pair(6);
    a.set(HYPERLINK[0] + 0x80 + 0x38, 2);
    assert_eq!(a.get(HYPERLINK[0] + 0x80 + 0x3C), (ARENA + MAPPED) | 21);
    a.set(HYPERLINK[0] + 0x80 + 0x14, 1 << 9);
    assert_eq!(b.get(HYPERLINK[1] + 0x0C), 9);
}

#[test]
fn unpowered_blocks_and_unknown_registers_are_faults() {
    let cluster = stepped(&line(LinkKind::Hyperlink, 2), 7);
    let chip = Chip(cluster.soc(1));
    assert_eq!(chip.get(HYPERLINK[0]), 0, "REV shows that there is no power");
    chip.get(HYPERLINK[0] + 8);
    assert_fault(&cluster, "n1", &["Hyperlink 0 register 0x2140_0008", "not powered"]);
    chip.get(SRIO + 4);
    assert_fault(&cluster, "n1", &["SRIO register 0x0290_0004", "not powered"]);
    chip.power(5, 12);
    assert_eq!(chip.get(HYPERLINK[0]) >> 16 & 0xFFF, 0xE90);
    chip.set(HYPERLINK[0] + 0x20, 1);
    assert_fault(&cluster, "n1", &["0x2140_0020", "no such register"]);
    assert!(chip.0.write_window(BusAddress(WINDOW[0]), &[1]).is_err());
    assert_fault(&cluster, "n1", &["SerDes is off"]);
}

#[test]
#[should_panic = "hardware fault on n0: read of register 0x0000_1000: no such register"]
fn a_stepped_cluster_panics_at_a_fault() {
    let cluster = Cluster::new(&line(LinkKind::Srio, 1), Config::stepped(0)).unwrap();
    cluster.soc(0).read(BusAddress(0x1000));
}

#[test]
fn ends_at_different_rates_do_not_train() {
    let (cluster, [a, b]) = pair(8);
    b.start_serdes(0x0231_C000, 0xF4C0_F430);
    cluster.settle();
    assert_eq!(a.get(HYPERLINK[0] + 8) & 1, 0);
    a.start_serdes(0x0231_A000, 0xF4C0_F430);
    a.await_bits(HYPERLINK[0] + 8, 1, 1);
}

#[test]
fn a_cut_link_swallows_writes_until_it_is_reported() {
    let (cluster, [a, b]) = pair(9);
    let window = BusAddress(SEGMENT_2);
    cluster.cut(LinkKind::Hyperlink, "n1", "n0", 8).unwrap();
    for n in 0..3 {
        a.0.write_window(window + 4 * n, &[1; 4]).unwrap();
    }
    assert!(a.0.read_window(window, &mut [0]).is_err());
    assert_eq!(b.load(MAPPED, 12), [1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0]);
    assert_eq!(cluster.take_fault(), None);

    assert_eq!(a.get(HYPERLINK[0] + 8) & 1, 0);
    a.0.delay(Duration::from_secs(2));
    assert!(a.0.write_window(window, &[1]).is_err());
    assert_fault(&cluster, "n0", &["Hyperlink 0 window", "reported its link down"]);

    a.set(HYPERLINK[0] + 4, 4);
    assert!(a.0.write_window(window, &[1]).is_err());
    assert_eq!(cluster.take_fault(), None, "SERIAL_STOP makes it a plain bus error");

    cluster.mend(LinkKind::Hyperlink, "n0", "n1").unwrap();
    a.await_bits(HYPERLINK[0] + 8, 1, 1);
}

/// Every state in which the receiver finds a buffer while three packets land in it.
fn snapshots(seed: u64) -> Vec<Vec<u8>> {
    let (_, [a, b]) = pair(seed);
    let sent = pattern(768);
    a.0.write_window(BusAddress(SEGMENT_2), &sent).unwrap();
    let mut states = Vec::new();
    while states.last() != Some(&sent) {
        b.0.order();
        states.push(b.load(MAPPED, sent.len()));
    }
    states
}

#[test]
fn packets_land_in_order_but_torn() {
    let mut tails_first = 0;
    for state in (0..200).flat_map(snapshots) {
        let packets: Vec<_> = state.chunks(256).collect();
        for pair in packets.windows(2) {
            assert!(!pair[0].contains(&0) || pair[1] == [0; 256], "a packet overtook");
        }
        tails_first += packets.iter().filter(|packet| packet[0] == 0 && packet[255] != 0).count();
    }
    assert!(tails_first > 0);
}

#[test]
fn a_seed_replays_exactly() {
    assert!((0..20).all(|seed| snapshots(seed) == snapshots(seed)));
    assert!((1..20).any(|seed| snapshots(seed) != snapshots(0)));
}

#[test]
fn ingress_is_coherent_as_u_boot_leaves_it() {
    let (cluster, [a, _]) = pair(1);
    assert_eq!(
        [0x0BC0_0984, 0x0BC0_0584, 0x0BC0_098C].map(|at| a.get(at)),
        [0x8000_001E, 0x0C00_0017, 0]
    );
    a.set(0x0BC0_0984, 0);
    assert_fault(&cluster, "n0", &["MSMC register 0x0BC0_0984", "read-only"]);
}
