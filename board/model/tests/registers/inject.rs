//! Injected faults and link cuts, and recovery from them.

use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::{Cables, InjectedFault, LinkKind};

use crate::rig::*;
use crate::srio::{chain, transfer};

const LM_REQ: u32 = SRIO + 0xB140;
const LM_RESP: u32 = SRIO + 0xB144;
const ACKID_STAT: u32 = SRIO + 0xB148;
const ERR_STAT: u32 = SRIO + 0xB158;

/// Whether a write to the next node is answered.
fn gets_through(chip: &Chip) -> bool {
    chip.command(0, transfer(NWRITE_R, 1, 8)) == 0
}

#[test]
fn a_stopped_port_shows_ok_and_only_the_link_protocol_restarts_it() {
    let (cluster, [a, b, ..]) = chain(1);
    cluster.inject(0, InjectedFault::StoppedPort(0)).unwrap();
    assert_eq!([a.get(ERR_STAT), b.get(ERR_STAT + 0x20)], [0x3_0002, 0x302]);
    a.set(ERR_STAT, !0);
    assert!(!gets_through(&a));
    a.set(LM_REQ, 4);
    assert_eq!([a.get(LM_RESP) >> 31, a.get(LM_RESP) >> 31], [1, 0]);
    assert!(gets_through(&a));
    assert!(cluster.inject(0, InjectedFault::StoppedPort(4)).is_err());
}

#[test]
fn after_a_partners_reboot_the_ack_ids_must_be_realigned() {
    let (cluster, [a, b, ..]) = chain(2);
    assert!(gets_through(&a) && gets_through(&a));
    cluster.inject(1, InjectedFault::Reboot).unwrap();
    assert_eq!(a.get(ERR_STAT), 1);
    b.get(ERR_STAT);
    assert_fault(&cluster, "n1", &["not powered"]);

    b.start_srio(1);
    a.await_bits(ERR_STAT, !0, 2);
    assert!(!gets_through(&a));
    a.set(LM_REQ, 4);
    assert_eq!((a.get(LM_RESP) >> 5 & 63, a.get(ACKID_STAT)), (0, 0x0200_0202));
    assert_eq!(a.get(ERR_STAT) & 4, 4, "the port is in error");
    a.set(ACKID_STAT, 0);
    a.set(ERR_STAT, 4);
    assert!(gets_through(&a));
}

#[test]
fn a_packet_that_a_dead_link_loses_stops_its_port() {
    let (cluster, [a, ..]) = chain(2);
    cluster.cut(LinkKind::Srio, "n0", "n1", 0).unwrap();
    assert!(!gets_through(&a));
    cluster.mend(LinkKind::Srio, "n0", "n1").unwrap();
    cluster.settle();
    assert_eq!(a.get(ERR_STAT), 0x3_0002);
}

#[test]
fn an_lsu_times_out_once() {
    let (cluster, [a, ..]) = chain(3);
    cluster.inject(0, InjectedFault::LsuTimeout).unwrap();
    assert_eq!([0; 2].map(|_| a.command(0, transfer(NWRITE, 1, 8))), [1, 0]);
}

#[test]
fn a_double_bit_error_stops_a_receiver_until_it_is_reset() {
    let (cluster, [a, b]) = pair(4);
    let is_answered = || a.0.read_window(BusAddress(SEGMENT_2), &mut [0]).is_ok();
    cluster.inject(1, InjectedFault::CorrectedEcc(1)).unwrap();
    assert!(is_answered());
    cluster.inject(1, InjectedFault::UncorrectableEcc(1)).unwrap();
    assert!(!is_answered());
    assert_eq!(b.get(HYPERLINK[1] + 0x4C), 0x1_0001);
    assert_eq!([a.get(HYPERLINK[0] + 8) & 0x181, b.get(HYPERLINK[1] + 8) & 0x181], [0x101, 0x81]);

    for control in [4, 5, 4, 0] {
        b.set(HYPERLINK[1] + 4, control);
    }
    a.await_bits(HYPERLINK[0] + 8, 1, 1);
    assert!(is_answered());
}

#[test]
fn a_timed_cut_ends_by_itself_and_only_a_brief_one_is_an_ecc_error() {
    for (micros, errors) in [(30_000, [0, 0]), (400, [0x100, 0x80])] {
        let (cluster, [a, b]) = pair(5);
        let status = || [a.get(HYPERLINK[0] + 8) & 0x181, b.get(HYPERLINK[1] + 8) & 0x181];
        let cable = Cables { kind: LinkKind::Hyperlink, ends: [("n1", Some(1)), ("n0", None)] };
        let lasts = Duration::from_micros(micros);
        cluster.cut_cables(cable, 4, Some(lasts)).unwrap();
        (0..2).for_each(|_| a.0.write_window(BusAddress(SEGMENT_2), &[1; 4]).unwrap());
        assert_eq!(a.get(HYPERLINK[0] + 8) & 0x800, 0x800, "RPEND shows writes in flight");
        cluster.settle();
        assert_eq!(status(), [0, 0], "settling ends no cut early");
        a.0.delay(lasts + Duration::from_millis(1));
        assert_eq!(status(), errors.map(|bits| bits | 1));
        assert_eq!(cluster.report().links[0].cuts, 1);
    }
}

#[test]
fn planned_cuts_happen_one_after_another() {
    let (cluster, [a, _]) = pair(6);
    let (cable, lasts) =
        (Cables::between(LinkKind::Hyperlink, "n0", "n1"), Duration::from_millis(2));
    (1..=8).for_each(|n| cluster.cut_cables(cable, 4 * n, Some(lasts)).unwrap());
    assert!(cluster.cut_cables(cable, 100, None).is_err());
    for cuts in 1..=8 {
        a.0.write_window(BusAddress(SEGMENT_2), &[1; 4]).unwrap();
        a.0.delay(2 * lasts);
        assert_eq!(cluster.report().links[0].cuts, cuts);
    }
}
