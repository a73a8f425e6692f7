//! A rank's rings stay within its lease, however large the job.

use std::time::Duration;

use k2mpi_btl::{Btl, Capabilities, Peer};
use k2mpi_fabric::{Config, Error, Fabric, Job as Placement};
use k2mpi_k2h::plan::NodeId;

use crate::job::{Job, spread, srio};
use crate::rig::{Rig, plan};

/// A chassis's memories need more than 32 bits of address.
#[cfg(target_pointer_width = "64")]
#[test]
fn a_rank_of_720_reaches_all_the_others_in_under_8_mib() {
    let rig = Rig::new(&plan("moonshot-180"), 0);
    let nodes = spread(180, 4);
    for config in [srio(), Config::default()] {
        let mut ranks: Vec<_> =
            (0..720).map(|rank| crate::job::open(&rig, &nodes, rank, &config, 0..64)).collect();
        let most = ranks.iter().map(Fabric::memory_bytes).max().unwrap();
        println!("{}: {:.2} MiB", ranks[0].name(), f64::from(most) / f64::from(1 << 20));
        assert!(most < 8 << 20);

        let (hub, others) = ranks.split_first_mut().unwrap();
        for (peer, rank) in (1_u32..).zip(others) {
            hub.connect(Peer(peer), &rank.address()).unwrap();
            rank.connect(Peer(0), &hub.address()).unwrap();
            rank.reserve(Peer(0), 4).unwrap().unwrap().copy_from_slice(&peer.to_le_bytes());
            rank.commit(Peer(0)).unwrap();
        }
        rig.cluster.settle();
        let mut heard = 0;
        while let Some(fragment) = hub.peek(&mut ()).unwrap() {
            assert_eq!(fragment.bytes, fragment.from.0.to_le_bytes());
            hub.release().unwrap();
            heard += 1;
            hub.sleep_limit();
        }
        assert_eq!(heard, 719);
    }
}

#[test]
fn a_full_ring_is_lent_to_whoever_has_much_to_send_and_comes_back() {
    let mut rig = Rig::new(&plan("mesh-4"), 1);
    let mut job = Job::new(&rig, &spread(4, 1), &Config { full_rings: 0, pool_rings: 1, ..srio() });
    let limits = |job: &mut Job| [1, 2, 3].map(|rank| job.ranks[rank].fragment_limit(Peer(0)));
    assert_eq!(limits(&mut job), [2048; 3]);
    for sender in [1, 2, 3, 1, 2] {
        job.post(sender, 0, 200_000);
        job.run(&mut rig).unwrap();
        assert_eq!(
            limits(&mut job),
            [1, 2, 3].map(|rank| if rank == sender { 32 << 10 } else { 2048 })
        );
        job.idle(&mut rig, Duration::from_millis(100)).unwrap();
        assert_eq!(limits(&mut job), [2048; 3]);
    }
}

#[test]
fn a_borrower_that_goes_away_to_compute_stops_nobody() {
    let mut rig = Rig::new(&plan("mesh-4"), 2);
    let mut job = Job::new(&rig, &spread(3, 1), &Config { full_rings: 0, pool_rings: 1, ..srio() });
    job.post(1, 0, 200_000);
    job.run(&mut rig).unwrap();
    job.post(2, 0, 200_000);
    for _ in 0..100_000 {
        job.send(2, 0).unwrap();
        [0, 2].into_iter().for_each(|rank| _ = job.receive(rank).unwrap());
    }
    assert!(job.is_finished());
    assert_eq!(job.ranks[2].fragment_limit(Peer(0)), 2048);
}

#[test]
fn loans_come_and_go_under_traffic() {
    let plan = plan("mesh-4");
    for seed in 0..6 {
        let mut rig = Rig::new(&plan, seed);
        let mut job =
            Job::new(&rig, &spread(4, 1), &Config { full_rings: 0, pool_rings: 1, ..srio() });
        for pause in 0..25 {
            job.post_all_pairs(3, 50_000);
            // Time leaps, so that reviews fall in the midst of messages.
            job.run_with(&mut rig, |rig, _| rig.pass(Duration::from_millis(pause % 3 * 4)))
                .unwrap();
            job.idle(&mut rig, Duration::from_millis(3 * pause)).unwrap();
        }
    }
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    let rig = Rig::new(&plan("cartridge"), 3);
    let refusal = |nodes: &[u16], shares, config: Config, fabric: u64| {
        let (nodes, mut plan) =
            (Vec::from_iter(nodes.iter().copied().map(NodeId)), rig.plan.nodes()[0].clone());
        plan.fabric += fabric;
        Fabric::open(
            crate::job::lease(&rig, 0, shares),
            &plan,
            Placement { rank: 0, nodes: &nodes },
            config,
        )
        .err()
        .unwrap()
    };
    let usual = Config::default;
    assert_eq!(refusal(&[0, 1], 0..8, usual(), 1), Error::NotProvisioned);
    assert_eq!(refusal(&[1, 0], 0..8, usual(), 0), Error::Misplaced(0));
    assert!(matches!(
        refusal(&spread(4, 64), 0..1, usual(), 0),
        Error::NoRoom { what: "relay space", .. }
    ));
    assert!(matches!(
        refusal(&spread(4, 64), 0..1, srio(), 0),
        Error::NoRoom { what: "DMA memory", .. }
    ));
    assert_eq!(
        refusal(&[0, 1], 0..8, Config { ring_bytes: 5000, ..usual() }, 0).to_string(),
        "the fabric's ring size is 5000; it must be a power of two from 2048 to 2097152"
    );
    assert!(matches!(
        refusal(&[0, 1], 0..8, Config { fragment_bytes: 1 << 16, ..usual() }, 0),
        Error::Setting { .. }
    ));
}
