//! Each `Behaviour` changes what its documentation says.

use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::{Behaviour, Cluster, Config, LinkKind};

use crate::rig::*;
use crate::srio::{FAR, chain_on, transfer};

/// Asserts that `observe` holds for every seed with the behaviour, and not for every seed without.
#[track_caller]
fn assert_decides(behaviour: Behaviour, kind: LinkKind, observe: fn(Cluster) -> bool) {
    let always = |is_on: bool| {
        (0..64).all(|seed| {
            let behaviours = is_on.then_some(behaviour).into_iter().collect();
            let config = Config { behaviours, ..Config::stepped(seed) };
            observe(Cluster::new(&line(kind, 4), config).unwrap())
        })
    };
    assert_eq!([always(false), always(true)], [false, true]);
    assert_eq!(behaviour.to_string().parse(), Ok(behaviour));
}

#[test]
fn late_completion() {
    assert_decides(Behaviour::LateCompletion, LinkKind::Srio, |cluster| {
        let (_, [a, b, ..]) = chain_on(cluster);
        a.submit(0, transfer(NWRITE, 1, 1));
        while a.get(SRIO + 0xDE8) == 0 {}
        b.load(FAR, 1) == [1]
    });
}

#[test]
fn whole_packets() {
    assert_decides(Behaviour::WholePackets, LinkKind::Hyperlink, |cluster| {
        let [a, b] = hyperlink_pair(&cluster);
        a.0.write_window(BusAddress(SEGMENT_2), &[1; 64]).unwrap();
        while b.load(MAPPED, 64) == [0; 64] {
            b.0.barrier();
        }
        b.load(MAPPED, 64) == [1; 64]
    });
}

#[test]
fn ordered_ports() {
    assert_decides(Behaviour::OrderedPorts, LinkKind::Srio, |cluster| {
        let (cluster, [a, b, ..]) = chain_on(cluster);
        a.submit(0, [ARENA + FAR, ARENA, 1, 1 << 16, NWRITE]);
        while a.get(SRIO + 0xDE8) == 0 {}
        a.submit(1, [ARENA + FAR, ARENA + 1, 1, 1 << 16, NWRITE]);
        cluster.settle();
        b.load(FAR, 1) == [2]
    });
}

#[test]
fn silent_write_errors() {
    assert_decides(Behaviour::SilentWriteErrors, LinkKind::Hyperlink, |cluster| {
        let [a, _] = hyperlink_pair(&cluster);
        a.set(HYPERLINK[0] + 4, 4);
        a.0.write_window(BusAddress(SEGMENT_2), &[1]).is_ok()
    });
}

#[test]
fn lenient_lsus() {
    assert_decides(Behaviour::LenientLsus, LinkKind::Srio, |cluster| {
        let (_, [a, b, ..]) = chain_on(cluster);
        a.set_up_lsus(0, 1 << 8);
        a.submit(0, transfer(NREAD, 9, 1));
        a.submit(0, transfer(NWRITE, 1, 1));
        a.0.delay(Duration::from_millis(1));
        b.load(FAR, 1) == [1]
    });
}

#[test]
fn halting_lsus() {
    assert_decides(Behaviour::HaltingLsus, LinkKind::Srio, |cluster| {
        let (cluster, [a, b, ..]) = chain_on(cluster);
        a.submit(0, transfer(NREAD, 9, 1));
        a.submit(0, transfer(NWRITE, 1, 1));
        cluster.settle();
        b.load(FAR, 1) == [0]
    });
}

#[test]
fn inverted_context() {
    assert_decides(Behaviour::InvertedContext, LinkKind::Srio, |cluster| {
        let (_, [a, ..]) = chain_on(cluster);
        assert_eq!(a.command(0, transfer(NREAD, 9, 1)), 1);
        a.get(SRIO + 0xD18) == 0x01
    });
}

#[test]
fn routed_responses() {
    assert_decides(Behaviour::RoutedResponses, LinkKind::Srio, |cluster| {
        let (_, [a, b, ..]) = chain_on(cluster);
        b.forward(0, 0, 0, 2);
        a.command(0, transfer(NREAD, 1, 1)) == 1
    });
}

#[test]
fn reordered_writes() {
    assert_decides(Behaviour::ReorderedWrites, LinkKind::Hyperlink, |cluster| {
        let [a, b] = hyperlink_pair(&cluster);
        for place in 0..32 {
            a.0.write_window(BusAddress(SEGMENT_2 + place), &[1, 2]).unwrap();
        }
        cluster.settle();
        b.load(MAPPED, 32) != [1; 32]
    });
}
