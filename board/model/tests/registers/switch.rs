use k2mpi_model::{Cluster, Config, LinkKind, Wiring};

use crate::rig::*;

/// a - near - far - b, where each switch has a on the side of port 2 and b on that of port 5.
pub fn two_switches() -> (Cluster, [Chip; 2]) {
    let mut wiring = Wiring::default();
    let (a, b) = (wiring.node("a"), wiring.node("b"));
    let (near, far) = (wiring.switch("near", 8), wiring.switch("far", 6));
    wiring.link(LinkKind::Srio, (a, 0), (near, 2));
    wiring.link(LinkKind::Srio, (near, 5), (far, 2));
    wiring.link(LinkKind::Srio, (far, 5), (b, 0));
    let cluster = stepped(&wiring, 1);
    let chips = [0, 1].map(|node| Chip(cluster.soc(node)));
    (0..).zip(&chips).for_each(|(id, chip)| chip.start_srio(id));
    cluster.settle();
    (cluster, chips)
}

#[test]
fn switches_are_programmed_outwards_and_then_route() {
    let (cluster, [a, b]) = two_switches();
    a.store(0, b"through");
    let write = [ARENA, ARENA, 7, 1 << 16, NWRITE_R];
    assert_eq!(a.command(0, write), 1);
    assert_eq!(a.maintain(1 << 16, 1, 0x14, None), None, "the near switch has no route yet");

    for (hops, ports) in [(0, 8), (1, 6)] {
        assert_eq!(a.maintain(1 << 16, hops, 0x14, None), Some(ports << 8 | 2));
        for (id, port) in [(0, 2), (1, 5)] {
            a.maintain(1 << 16, hops, 0x70, Some(id)).unwrap();
            assert_eq!(a.maintain(1 << 16, hops, 0x74, None), Some(0xFF));
            a.maintain(1 << 16, hops, 0x74, Some(port)).unwrap();
        }
    }
    assert_eq!(a.command(0, write), 0);
    assert_eq!(b.load(0, 7), b"through");
    assert_eq!(cluster.report().link(LinkKind::Srio, "far", "b").unwrap().write_bytes, 7);
    assert_eq!(a.maintain(1 << 16, 1, 0x158 + 0x20 * 5, None), Some(2));
    assert_eq!(a.maintain(1 << 16, 1, 0x158, None), Some(1));
}

#[test]
fn a_route_to_a_port_that_is_missing_is_a_fault() {
    let (cluster, [a, _]) = two_switches();
    a.maintain(0, 0, 0x74, Some(8));
    assert_fault(&cluster, "a", &["offset 0x74 of near", "no port 8"]);
}

#[test]
fn a_port_takes_one_cable() {
    let mut wiring = Wiring::default();
    let (a, switch) = (wiring.node("a"), wiring.switch("s", 2));
    wiring.link(LinkKind::Srio, (a, 0), (switch, 0));
    wiring.link(LinkKind::Srio, (a, 1), (switch, 0));
    let refusal = Cluster::new(&wiring, Config::stepped(0)).err().unwrap();
    assert_eq!(refusal.to_string(), "s has no free srio port 0");
}
