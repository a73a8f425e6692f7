//! RDMA across a Hyperlink diagonal, through the memory of the nodes between.

use std::time::Duration;

use k2mpi_btl::{Peer, Rdma};
use k2mpi_conformance::Rng;
use k2mpi_fabric::Config;
use k2mpi_model::{Behaviour, Cables, InjectedFault, LinkKind};

use crate::job::{hlink, spread, start};
use crate::outages::{cuts, store};
use crate::rdma::{Buffer, PLAIN, Pattern, poll_all, put};
use crate::transfers::{Outside, Transfer, rig_with_memory, run};
use crate::unconfirmed::rig_with;

const MIB: usize = 1 << 20;

#[test]
fn edma_moves_each_byte_at_both_ends_and_half_each_way_round_from_the_first_message_on() {
    for seed in 0..3 {
        let mut rig = rig_with_memory("cartridge", seed);
        let mut job = rig.job(&[0, 2], &hlink());
        let [source, target] = [(0, 0), (1, 2)]
            .map(|(rank, node)| Outside::ddr(&rig, &mut job, rank, node, 0).buffer(4 * MIB, PLAIN));
        let before = rig.cluster.report();
        let mut transfers = [Transfer::begin(&mut job, [0, 1], source, target)];
        run(&mut job, &mut rig, &mut transfers, |_, _| ());
        let (report, part) =
            (rig.cluster.report().since(&before), |it| it as f64 / (4 * MIB) as f64);
        assert!(
            [0, 2].iter().all(|&node| (1.0..1.01).contains(&part(report.nodes[node].edma_bytes)))
        );
        for relay in ["c1n2", "c1n4"] {
            let written = report.link(LinkKind::Hyperlink, "c1n1", relay).unwrap().write_bytes;
            assert!((0.5..0.505).contains(&part(written)), "seed {seed}");
        }
    }
}

#[test]
fn strided_buffers_cross_it() {
    let pattern = |len, stride| Pattern { len, stride };
    let patterns = [PLAIN, pattern(8, 24), pattern(3000, -3001), pattern(1200, 33_000)];
    let (mut rig, mut job) = start("cartridge", 3, &[0, 2], &Config::default());
    for source in patterns {
        for target in patterns {
            put(&mut job, &mut rig, 120_000, [source, target], |_, _| ());
        }
    }
}

#[test]
fn four_ranks_on_each_node_of_a_cartridge_all_exchange_at_once() {
    let nodes = spread(4, 4);
    let (mut rig, mut job) = start("cartridge", 2, &nodes, &Config::default());
    let pairs = (0..16).flat_map(|from| (0..16).map(move |to| [from, to]));
    let begin = |ranks: [usize; 2]| {
        let bytes = 32 << (10 + (ranks[0] + ranks[1]) % 3);
        let [source, target] = ranks.map(|rank| Buffer::new(&mut job.ranks[rank], bytes, PLAIN, 8));
        Transfer::begin(&mut job, ranks, source, target)
    };
    let mut transfers = Vec::from_iter(pairs.filter(|&[a, b]| nodes[a] != nodes[b]).map(begin));
    run(&mut job, &mut rig, &mut transfers, |_, _| ());
}

#[test]
fn a_message_survives_faults_at_either_end_and_in_the_relay() {
    let faults = [InjectedFault::UncorrectableEcc(0), InjectedFault::EdmaBusError];
    for (seed, config) in (0..24).zip([hlink(), Config::default()].into_iter().cycle()) {
        println!("seed {seed}");
        let ((mut rig, mut job), mut rng) =
            (start("cartridge", seed, &[0, 2], &config), Rng::new(seed));
        put(&mut job, &mut rig, 100_000, [PLAIN; 2], |_, _| ());
        let when = rng.below(60);
        put(&mut job, &mut rig, MIB, [PLAIN; 2], |rig, round| {
            if round == when || round < 300 && rng.below(200) == 0 {
                rig.cluster.inject(rng.below(4), faults[rng.below(2)]).unwrap();
            }
        });
    }
}

#[test]
fn a_batch_that_was_left_in_a_relay_is_never_fetched() {
    for seed in 0..9 {
        let (mut rig, mut job) = start("cartridge", seed, &[0, 2], &hlink());
        let [source, target] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], MIB, PLAIN, 0));
        let mut transfers = [Transfer::begin(&mut job, [0, 1], source, target)];
        let link = Cables::between(LinkKind::Hyperlink, "c1n2", "c1n3");
        rig.cluster.cut_cables(link, 100_000 + 30_000 * seed, None).unwrap();
        run(&mut job, &mut rig, &mut transfers, |_, _| ());
        // The link comes back while the same buffer awaits another message.
        let [done] = transfers;
        let next = done.repeat(&mut job);
        rig.cluster.mend_cables(link).unwrap();
        rig.run_until(|rig| rig.ports_down().is_empty());
        (0..100).for_each(|_| poll_all(&mut job, &mut rig, 2000));
        assert!(next.is_untouched(&mut job), "seed {seed}");
        assert_eq!(cuts(&rig), 1);
    }
}

#[test]
fn an_rma_put_takes_the_srio_rail_and_moves_to_a_relay_if_that_dies() {
    let (mut rig, mut job) = start("cartridge", 0, &[0, 2], &Config::default());
    store(&mut job, &mut rig);
    assert_eq!(rig.cluster.report().nodes[2].edma_bytes / MIB as u64, 0);
    for (relay, after) in [("c1n2", 300_000), ("c1n4", 300_000)] {
        rig.cluster.cut(LinkKind::Srio, "c1n1", relay, after).unwrap();
    }
    store(&mut job, &mut rig);
    assert!(rig.cluster.report().nodes[2].edma_bytes > MIB as u64 / 2);
}

#[test]
fn a_way_round_that_the_receivers_edma_cannot_read_is_not_taken() {
    // One way round leaves the sender by port 0, and the other is read through the receiver's.
    let mut rig = rig_with("cartridge", Behaviour::NoEdmaToPort0, 0);
    let mut job = rig.job(&[0, 2], &Config::default());
    put(&mut job, &mut rig, MIB, [PLAIN; 2], |rig, _| assert!(rig.now() < Duration::from_secs(5)));
}

#[test]
fn a_message_does_not_wait_for_the_self_test_of_a_dead_rail() {
    let mut rig = rig_with("cartridge", Behaviour::NoEdmaToPort0, 0);
    let mut job = rig.job(&[0, 2], &Config::default());
    for neighbour in ["c1n2", "c1n4"] {
        rig.cluster.cut(LinkKind::Srio, "c1n1", neighbour, 0).unwrap();
    }
    let [source, target] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], MIB, PLAIN, 0));
    let mut transfer = Transfer::begin(&mut job, [0, 1], source, target);
    while !job.ranks[0].has_declined(Peer(1)) {
        assert!(!transfer.advance(&mut job) && rig.now() < Duration::from_secs(10));
        poll_all(&mut job, &mut rig, 1000);
    }
}
