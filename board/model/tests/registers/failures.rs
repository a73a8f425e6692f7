//! Dead nodes and switches, and the history of the forwarding tables.

use std::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_model::{Behaviour, Cluster, Config, Device, LinkKind, TableChange};

use crate::rig::*;
use crate::srio::{FAR, chain, chain_on, transfer};
use crate::switch::two_switches;

const ERR_STAT: u32 = SRIO + 0xB158;

fn answers(chip: &Chip, id: u32) -> bool {
    chip.command(0, transfer(NWRITE_R, id, 8)) == 0
}

#[test]
fn a_dead_node_answers_forwards_and_sends_nothing_and_no_port_shows_it() {
    let (cluster, [a, b, c, _]) = chain(1);
    cluster.fail("n1", Duration::from_millis(5)).unwrap();
    cluster.settle();
    assert!(!b.0.is_dead() && answers(&a, 2), "settling brings no failure forward");
    a.0.delay(Duration::from_millis(5));
    assert!(b.0.is_dead());

    assert!(!answers(&a, 1) && !answers(&a, 2));
    assert_eq!(a.maintain(1 << 16, 0, 0, None), None);
    b.store(0, &[7; 8]);
    b.command(0, transfer(NWRITE, 2, 8));
    cluster.settle();
    assert_eq!([b.load(FAR, 8), c.load(FAR, 8)], [vec![0; 8], pattern(8)]);
    assert_eq!([a.get(ERR_STAT), c.get(ERR_STAT + 0x20)], [2, 2]);
    assert!(cluster.fail("n9", Duration::ZERO).is_err());
}

#[test]
fn a_loss_of_power_drops_the_links_and_a_revived_node_starts_afresh() {
    let config =
        Config { behaviours: [Behaviour::PowerLoss].into_iter().collect(), ..Config::stepped(2) };
    let (cluster, [a, b, ..]) = chain_on(Cluster::new(&line(LinkKind::Srio, 4), config).unwrap());
    cluster.fail("n1", Duration::ZERO).unwrap();
    cluster.settle();
    assert_eq!(a.get(ERR_STAT), 1);
    cluster.revive("n1").unwrap();
    b.start_srio(1);
    a.await_bits(ERR_STAT, !0, 2);
    assert!(answers(&a, 1) && !answers(&a, 2), "its table is empty");
}

#[test]
fn a_dead_nodes_hyperlinks_drop() {
    let (cluster, [a, _]) = pair(3);
    cluster.fail("n1", Duration::ZERO).unwrap();
    cluster.settle();
    assert_eq!(a.get(HYPERLINK[0] + 8) & 1, 0);
}

#[test]
fn only_a_switchs_register_shows_a_cut_behind_it_and_nothing_a_dead_switch() {
    let (cluster, [a, _]) = two_switches();
    let route = |hops, id, port| {
        [(0x70, id), (0x74, port)].map(|(at, value)| a.maintain(1 << 16, hops, at, Some(value)))
    };
    let port_status = || a.maintain(1 << 16, 0, 0x158 + 0x20 * 5, None);
    for hops in [0, 1] {
        route(hops, 0, 2);
        route(hops, 1, 5);
    }
    cluster.cut(LinkKind::Srio, "near", "far", 0).unwrap();
    assert_eq!((answers(&a, 1), a.get(ERR_STAT), port_status()), (false, 2, Some(1)));
    cluster.mend(LinkKind::Srio, "near", "far").unwrap();
    cluster.settle();
    assert!(answers(&a, 1));

    cluster.fail("far", Duration::ZERO).unwrap();
    assert_eq!((answers(&a, 1), a.get(ERR_STAT), port_status()), (false, 2, Some(2)));
    assert_eq!(a.maintain(1 << 16, 1, 0x14, None), None);
    cluster.revive("far").unwrap();
    assert_eq!(a.maintain(1 << 16, 1, 0x74, None), Some(0xFF), "it has lost its routes");

    let tables = cluster.table_changes(false).unwrap().into_iter();
    let far = tables.filter(|it| it.device == Device::Switch(1)).map(|it| it.entries);
    assert_eq!(Vec::from_iter(far), [vec![(0..=0, 2)], vec![(0..=0, 2), (1..=1, 5)], vec![]]);
}

#[test]
fn the_history_has_an_entry_that_is_half_written() {
    let (cluster, [a, ..]) = chain(4);
    let known = cluster.table_changes(true).unwrap().len();
    a.forward(2, 7, 9, 1);
    let with = |port| TableChange {
        device: Device::Node(0),
        entries: vec![(0..=0, 1), (1..=3, 0), (7..=9, port)],
    };
    assert_eq!(cluster.table_changes(true).unwrap()[known..], [with(3), with(1)]);
}
