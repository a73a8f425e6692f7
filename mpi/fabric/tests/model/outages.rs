//! Links that drop and come back, whether or not an owner notices; and peers that are lost.

use std::time::Duration;

use k2mpi_btl::{Btl, Capabilities, Peer, PutSource, Rdma, StoreStatus, StridedRange};
use k2mpi_conformance::Rng;
use k2mpi_fabric::Config;
use k2mpi_model::{Behaviour, Cables, LinkKind};

use crate::job::{Job, hlink, srio, start};
use crate::rdma::{Buffer, GAP, PLAIN, Pattern, poll_all, put};
use crate::rig::{Rig, SWITCH_CHAIN};

const MIB: usize = 1 << 20;
const MILLISECOND: Duration = Duration::from_millis(1);

/// A cartridge whose links lose packets and show nothing. Every node snoops.
pub fn silent_rig(seed: u64) -> Rig {
    let behaviours = [Behaviour::SelfRecoveringPorts].into_iter().collect();
    Rig::with("cartridge", k2mpi_model::Config { behaviours, ..k2mpi_model::Config::stepped(seed) })
}

/// Four paths from the first node: the settings, the destination and the links of each.
fn paths(rig: &Rig) -> [(Config, u16, Vec<Cables<'static>>); 4] {
    let nodes = rig.plan.nodes();
    let hops = rig.plan.walker().request(nodes[0].node, nodes[2].node).unwrap();
    let via = ["c1n1", "c1n2", "c1n3", "c1n4"][usize::from(hops[0].to.device.node().unwrap().0)];
    let link = Cables::between;
    [
        (hlink(), 1, vec![link(LinkKind::Hyperlink, "c1n1", "c1n2")]),
        (srio(), 1, vec![link(LinkKind::Srio, "c1n1", "c1n2")]),
        (srio(), 2, vec![link(LinkKind::Srio, "c1n1", via), link(LinkKind::Srio, via, "c1n3")]),
        (
            hlink(),
            2,
            [("c1n1", "c1n2"), ("c1n2", "c1n3")]
                .map(|(a, b)| link(LinkKind::Hyperlink, a, b))
                .into(),
        ),
    ]
}

pub fn cuts(rig: &Rig) -> u64 {
    rig.cluster.report().links.iter().map(|row| row.cuts).sum::<u64>() / 2
}

/// Runs `transfer` on each of the first `ways` paths, with an outage at some hop and offset.
fn with_outages(ways: u64, transfer: impl Fn(&mut Job, &mut Rig)) {
    for seed in 0..15 * ways {
        let (mut rig, mut rng) = (silent_rig(seed), Rng::new(seed));
        let (config, to, links) = paths(&rig)[(seed % ways) as usize].clone();
        let mut job = rig.job(&[0, to], &config);
        let lasts =
            Duration::from_micros([1, 100, 1_100, 30_000, 400_000][(seed / ways % 5) as usize]);
        // No node monitor runs, unless one has to reset a Hyperlink after a brief cut, or to clear
        // EDMA's error after a failed read from a relay.
        if seed >= 5 * ways && !(config.hlink && (lasts < MILLISECOND || to == 2)) {
            rig.owners.clear();
        }
        println!("seed {seed}: {lasts:?}");
        // A diagonal sends half each way round.
        let carried = if config.hlink && to == 2 { MIB / 2 } else { MIB };
        let (link, after) = (links[rng.below(links.len())], 1000 + rng.below(carried - 1000));
        rig.cluster.cut_cables(link, after as u64, Some(lasts)).unwrap();
        transfer(&mut job, &mut rig);
        assert_eq!(cuts(&rig), 1);
    }
}

/// Stores a buffer in a new window of rank 1's, and checks it as soon as it is reported complete.
pub fn store(job: &mut Job, rig: &mut Rig) {
    let [source, window] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], MIB, PLAIN, 0));
    source.memory.copy_from_slice(&source.filled(7));
    let region = job.ranks[1].open_window(window.blocks.start, MIB).unwrap();
    let patch = StridedRange { offset: 0, len: MIB, count: 1, stride: 0 };
    let in_place = PutSource { lendable: Some(source.blocks), read: &|_, _| unreachable!() };
    let mut attempts = (0..10_000).map(|round| {
        job.idle(rig, Duration::from_micros(round)).unwrap();
        // SAFETY: the buffer is never freed.
        unsafe { job.ranks[0].store(Peer(1), &region, patch, in_place, 0) }
    });
    let stored = attempts.find(|&stored| stored != StoreStatus::Busy);
    let Some(StoreStatus::Started { bytes: MIB, ticket, .. }) = stored else {
        panic!("{stored:?}")
    };
    for round in 0.. {
        assert!(round < 10_000, "the store never completes");
        if job.ranks[0].is_complete(Peer(1), ticket) {
            break;
        }
        assert!(!job.ranks[0].is_acknowledged());
        poll_all(job, rig, round);
    }
    assert!(*window.memory == *window.filled(7));
    window.memory.fill(0);
    job.idle(rig, 20 * MILLISECOND).unwrap();
    assert!(
        window.memory.iter().all(|&byte| byte == 0),
        "nothing arrives after the store has completed"
    );
}

#[test]
fn a_message_is_whole_after_an_outage_of_any_length_at_any_hop() {
    with_outages(4, |job, rig| put(job, rig, MIB, [PLAIN; 2], |_, _| ()));
}

#[test]
fn an_rma_put_is_whole_after_an_outage_of_any_length_at_any_hop() {
    with_outages(3, store);
}

#[test]
fn an_rma_put_moves_to_a_rail_that_was_down_when_it_began() {
    let (mut rig, mut job) = start("cartridge", 0, &[0, 1], &Config::default());
    let link = |kind| Cables::between(kind, "c1n1", "c1n2");
    rig.cluster.cut_cables(link(LinkKind::Hyperlink), 0, Some(1000 * MILLISECOND)).unwrap();
    job.idle(&mut rig, 500 * MILLISECOND).unwrap();
    rig.cluster.cut_cables(link(LinkKind::Srio), 100_000, None).unwrap();
    store(&mut job, &mut rig);
    assert_eq!(cuts(&rig), 2);
}

#[test]
fn fragments_are_whole_after_an_outage_of_any_length_at_any_hop() {
    with_outages(3, |job, rig| {
        job.post(0, 1, MIB);
        job.post_all_pairs(30, 1000);
        job.run(rig).unwrap();
    });
}

#[test]
fn a_btl_without_rdma_recovers_from_one_outage_after_another() {
    for path in 0..3 {
        let mut rig = silent_rig(path as u64);
        rig.has_rdma = false;
        let (config, to, links) = paths(&rig)[path].clone();
        let mut job = rig.job(&[0, to], &config);
        assert!(job.ranks[0].rdma().is_none());
        for outage in 1..=2 {
            rig.cluster.cut_cables(links[0], 100_000, Some(30 * MILLISECOND)).unwrap();
            job.post(0, 1, MIB);
            job.run(&mut rig).unwrap();
            assert_eq!(cuts(&rig), outage);
        }
    }
}

#[test]
fn a_lost_fence_or_ack_is_sent_again() {
    for path in 0..3 {
        let mut rig = silent_rig(path as u64);
        let (config, to, links) = paths(&rig)[path].clone();
        let mut job = rig.job(&[0, to], &config);
        rig.owners.clear();
        put(&mut job, &mut rig, 64 << 10, [PLAIN; 2], |_, _| ());
        // The link breaks behind the last of the data, and then behind each later write in turn.
        for more in (0..60).step_by(6) {
            rig.cluster.cut_cables(links[0], (64 << 10) + more, Some(5 * MILLISECOND)).unwrap();
            put(&mut job, &mut rig, 64 << 10, [PLAIN; 2], |_, _| ());
        }
        assert_eq!(cuts(&rig), 10);
    }
}

#[test]
fn a_fragment_is_unacknowledged_until_it_has_been_taken() {
    let mut rig = silent_rig(0);
    let mut job = rig.job(&[0, 1], &hlink());
    rig.owners.clear();
    let are_acknowledged = |job: &mut Job| job.ranks.iter_mut().all(Capabilities::is_acknowledged);
    assert!(are_acknowledged(&mut job));
    let link = Cables::between(LinkKind::Hyperlink, "c1n1", "c1n2");
    rig.cluster.cut_cables(link, 0, Some(5 * MILLISECOND)).unwrap();
    job.post(0, 1, 100);
    while !job.is_finished() {
        job.idle(&mut rig, MILLISECOND).unwrap();
        assert!(!job.ranks[0].is_acknowledged() || job.has_more(0, 1));
    }
    job.idle(&mut rig, 60 * MILLISECOND).unwrap();
    assert!(are_acknowledged(&mut job));

    let before = rig.cluster.report();
    job.idle(&mut rig, 2000 * MILLISECOND).unwrap();
    assert!(rig.cluster.report().since(&before).links.iter().all(|row| row.packets == 0));
}

/// Lets one rank poll for `time` while the others compute, and returns the peers that it loses.
fn poll_alone(job: &mut Job, rig: &mut Rig, rank: usize, time: Duration) -> Vec<Peer> {
    let (end, mut lost) = (rig.now() + time, Vec::new());
    while rig.now() < end {
        job.ranks[rank].sleep_limit();
        lost.extend(job.ranks[rank].peek(&mut ()).err().map(|error| error.lost_peer().unwrap()));
        rig.pass(5 * MILLISECOND);
    }
    lost
}

#[test]
fn a_sender_that_was_given_up_while_it_computed_writes_nothing_and_is_told() {
    for path in 0..3 {
        let mut rig = Rig::new("cartridge", 3 * path as u64);
        let (config, to, links) = paths(&rig)[path].clone();
        let config = Config { patience: 200 * MILLISECOND, ..config };
        let mut job = rig.job(&[0, to], &config);
        put(&mut job, &mut rig, MIB, [PLAIN; 2], |_, _| ());
        let [source, target] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], MIB, PLAIN, 0));
        source.memory.fill(1);
        // SAFETY: the buffer is never freed.
        let region = unsafe { job.ranks[1].expose(Peer(0), target.blocks) }.unwrap();

        rig.cluster.cut_cables(links[0], 0, Some(1500 * MILLISECOND)).unwrap();
        assert_eq!(poll_alone(&mut job, &mut rig, 1, 2500 * MILLISECOND), [Peer(0)]);
        job.ranks[1].unexpose(Peer(0), target.blocks);
        assert_eq!(rig.ports_down(), []);

        // SAFETY: as above.
        assert_eq!(unsafe { job.ranks[0].put(Peer(1), source.blocks, &region, 0) }, Ok(0));
        assert_eq!(poll_alone(&mut job, &mut rig, 0, 100 * MILLISECOND), [Peer(1)]);
        assert!(target.memory.iter().all(|&byte| byte == GAP));
        for (rank, peer) in job.ranks.iter_mut().zip([Peer(1), Peer(0)]) {
            assert!(rank.is_acknowledged() && rank.is_drained(peer));
        }
    }
}

#[test]
fn the_loss_of_one_peer_leaves_the_others() {
    let (mut rig, mut job) =
        start("cartridge", 0, &[0, 1, 3], &Config { patience: MILLISECOND, ..srio() });
    rig.cluster.cut(LinkKind::Srio, "c1n1", "c1n4", 0).unwrap();
    assert_eq!(poll_alone(&mut job, &mut rig, 0, 2000 * MILLISECOND), [Peer(2)]);
    // That rank, and any whose route to it crosses the link, have yet to notice.
    (1..3).for_each(|rank| _ = poll_alone(&mut job, &mut rig, rank, 1000 * MILLISECOND));
    put(&mut job, &mut rig, MIB, [PLAIN; 2], |_, _| ());
    job.post(1, 0, MIB);
    job.run(&mut rig).unwrap();
}

#[test]
fn a_dead_link_that_nobody_reports_is_told_from_a_peer_that_computes() {
    for (seed, is_cut) in (0..6).zip([true, false].into_iter().cycle()) {
        let (mut rig, mut job) = start(SWITCH_CHAIN, seed, &[0, 2], &srio());
        if is_cut {
            rig.cluster.cut(LinkKind::Srio, "s1", "s2", 0).unwrap();
        }
        job.post(0, 1, 100);
        job.send(0, 1).unwrap();
        assert_eq!(poll_alone(&mut job, &mut rig, 0, 4000 * MILLISECOND), []);
        let lost = poll_alone(&mut job, &mut rig, 0, 6000 * MILLISECOND);
        assert_eq!(lost, Vec::from_iter(is_cut.then_some(Peer(1))));
    }
}

#[test]
fn outages_shorter_than_patience_never_add_up() {
    // With seed 1, a Hyperlink comes back with an ECC error.
    for (seed, config) in [(0, hlink()), (1, hlink()), (0, srio())] {
        let mut rig = Rig::new("evm-pair", seed);
        let kind = if config.hlink { LinkKind::Hyperlink } else { LinkKind::Srio };
        let (link, lasts) = (Cables::between(kind, "c1n1", "c1n2"), config.patience - MILLISECOND);
        let mut job = rig.job(&[0, 1], &config);
        // One rank polls only once in each outage.
        for _ in 0..3 {
            rig.cluster.cut_cables(link, 0, Some(lasts)).unwrap();
            assert_eq!(poll_alone(&mut job, &mut rig, 0, 50 * MILLISECOND), []);
            assert_eq!(poll_alone(&mut job, &mut rig, 1, lasts + 1000 * MILLISECOND), []);
        }
        // Both poll all the time, and the link is back only briefly.
        for _ in 0..3 {
            rig.cluster.cut_cables(link, 1000, Some(lasts)).unwrap();
            job.post(0, 1, 100_000);
            job.idle(&mut rig, lasts + 250 * MILLISECOND).unwrap();
        }
        job.post_all_pairs(10, 1000);
        job.run(&mut rig).unwrap();
    }
}

#[test]
fn a_put_leaves_a_dead_route_that_nobody_reports_for_hyperlink() {
    let cabled = |name, port| format!(r#""name": "{name}", "hyperlink": [{port}],"#);
    let both = SWITCH_CHAIN
        .replace(r#""name": "c1n1","#, &cabled("c1n1", r#"{"port0": "c1n4"}"#))
        .replace(r#""name": "c1n4","#, &cabled("c1n4", r#"{"port1": "c1n1"}"#));
    for seed in 0..3 {
        let (mut rig, mut job) = start(&both, seed, &[0, 3], &Config::default());
        // The first put also runs the self-tests.
        put(&mut job, &mut rig, MIB, [PLAIN; 2], |_, _| ());
        rig.cluster.cut(LinkKind::Srio, "s1", "s2", 20_000).unwrap();
        for limit in [6000 * MILLISECOND, 100 * MILLISECOND] {
            let deadline = rig.now() + limit;
            put(&mut job, &mut rig, MIB, [PLAIN; 2], |rig, _| {
                assert!(rig.now() < deadline, "seed {seed}: {limit:?}")
            });
            assert_eq!(cuts(&rig), 1);
        }
    }
}

#[test]
fn a_drop_that_is_shorter_than_the_wait_in_edmas_queue_leaves_no_hole() {
    let column = Pattern { len: 4, stride: 8 };
    for seed in 0..16 {
        let (mut rig, mut rng) = (silent_rig(seed), Rng::new(seed));
        let mut job = rig.job(&[0, 1, 0], &hlink());
        rig.owners.clear();
        put(&mut job, &mut rig, 64 << 10, [PLAIN; 2], |_, _| ());
        let (bytes, pattern) = [(4 * MIB, PLAIN), (MIB / 2, column)][seed as usize % 2];
        let link = Cables::between(LinkKind::Hyperlink, "c1n1", "c1n2");
        let lasts = Duration::from_micros(500 + rng.below(1500) as u64);
        rig.cluster.cut_cables(link, rng.below(bytes / 2) as u64, Some(lasts)).unwrap();
        // Another rank of the node uses the same queue.
        if seed >= 8 {
            job.post(2, 1, 4 * MIB);
        }
        put(&mut job, &mut rig, bytes, [pattern; 2], |_, _| ());
        assert_eq!(cuts(&rig), 1);
    }
}
