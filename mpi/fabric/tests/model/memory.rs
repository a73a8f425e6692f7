//! A rank's rings stay within its lease, however large the job, and its buffers come from a pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k2mpi_btl::{Btl, Capabilities, Peer, Rdma};
use k2mpi_bus::{BusAddress, DmaMemory, DmaPool};
use k2mpi_fabric::{Config, Error, Fabric, Job as Placement};
use k2mpi_k2h::plan::NodeId;
use k2mpi_model::{DdrMapping, LinkKind, Mapping};

use crate::job::{Job, pooled, spread, srio, start};
use crate::rig::Rig;

/// A chassis's memories need more than 32 bits of address.
#[cfg(target_pointer_width = "64")]
#[test]
fn a_rank_of_720_reaches_all_the_others_in_under_8_mib() {
    let rig = Rig::new("moonshot-180", 0);
    let nodes = spread(180, 4);
    for config in [srio(), Config::default()] {
        let mut ranks: Vec<_> =
            (0..720).map(|rank| rig.open(&nodes, rank, &config, 0..64)).collect();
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
        let mut received = 0;
        while let Some(fragment) = hub.peek(&mut ()).unwrap() {
            assert_eq!(fragment.bytes, fragment.from.0.to_le_bytes());
            hub.release().unwrap();
            received += 1;
            hub.sleep_limit();
        }
        assert_eq!(received, 719);
    }
}

#[test]
fn a_pooled_ring_goes_to_a_busy_sender_and_returns_to_the_pool() {
    let (mut rig, mut job) = start("mesh-4", 1, &spread(4, 1), &pooled(1));
    let limits = |job: &mut Job| [1, 2, 3].map(|rank| job.ranks[rank].fragment_limit(Peer(0)));
    assert_eq!(limits(&mut job), [2048; 3]);
    for sender in [1, 2, 3, 1, 2] {
        job.post(sender, 0, 200_000);
        job.run(&mut rig).unwrap();
        let expected = [1, 2, 3].map(|rank| if rank == sender { 32 << 10 } else { 2048 });
        assert_eq!(limits(&mut job), expected);
        job.idle(&mut rig, Duration::from_millis(100)).unwrap();
        assert_eq!(limits(&mut job), [2048; 3]);
    }
}

#[test]
fn a_sender_that_computes_with_a_pooled_ring_blocks_nobody() {
    let (mut rig, mut job) = start("mesh-4", 2, &spread(3, 1), &pooled(1));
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
fn pooled_rings_change_hands_under_traffic() {
    for seed in 0..6 {
        let (mut rig, mut job) = start("mesh-4", seed, &spread(4, 1), &pooled(1));
        for pause in 0..25 {
            job.post_all_pairs(3, 50_000);
            // Time jumps, so that link checks fall in the middle of messages.
            job.run_with(&mut rig, |rig, _| rig.pass(Duration::from_millis(pause % 3 * 4)))
                .unwrap();
            job.idle(&mut rig, Duration::from_millis(3 * pause)).unwrap();
        }
    }
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    let rig = Rig::new("cartridge", 3);
    let refusal = |nodes: &[u16], shares, config: Config, fabric: u64| {
        let nodes = Vec::from_iter(nodes.iter().copied().map(NodeId));
        let (job, mut plan) = (Placement { rank: 0, nodes: &nodes }, rig.plan.nodes()[0].clone());
        plan.fabric += fabric;
        Fabric::open(rig.lease(0, shares), &plan, job, config).err().unwrap()
    };
    let usual = Config::default;
    assert_eq!(refusal(&[0, 1], 0..8, usual(), 1), Error::NotProvisioned);
    assert_eq!(refusal(&[1, 0], 0..8, usual(), 0), Error::Misplaced(0));
    let error = refusal(&spread(4, 64), 0..1, usual(), 0);
    assert!(matches!(error, Error::NoRoom { what: "relay space", .. }));
    let error = refusal(&spread(4, 64), 0..1, srio(), 0);
    assert!(matches!(error, Error::NoRoom { what: "DMA memory", .. }));
    assert_eq!(
        refusal(&[0, 1], 0..8, Config { ring_bytes: 5000, ..usual() }, 0).to_string(),
        "the fabric's ring size is 5000; it must be a power of two from 2048 to 2097152"
    );
    let error = refusal(&[0, 1], 0..8, Config { fragment_bytes: 1 << 16, ..usual() }, 0);
    assert!(matches!(error, Error::Setting { .. }));
}

/// A pool of one extent.
struct OneExtent {
    memory: &'static DdrMapping,
    is_taken: Arc<AtomicBool>,
}

// SAFETY: the mapping is never dropped, and has one taker at a time.
unsafe impl DmaPool for OneExtent {
    fn take(&mut self, len: u32) -> Option<DmaMemory<'static>> {
        let memory = self.memory.memory().slice(0, len)?;
        (!self.is_taken.swap(true, Ordering::Relaxed)).then_some(memory)
    }

    fn give_back(&mut self, _: DmaMemory<'_>) {
        self.is_taken.store(false, Ordering::Relaxed);
    }

    fn explain_shortage(&self, _: usize) -> String {
        String::new()
    }
}

#[test]
fn a_rank_gives_freed_memory_back_unless_it_has_lost_a_peer() {
    const BYTES: usize = 16 << 20;
    let (mut rig, is_taken) = (Rig::new("evm-pair", 0), Arc::<AtomicBool>::default());
    let ddr = rig.cluster.soc(0).map_ddr(BusAddress(0xC000_0000), 1 << 24, Mapping::OuterShareable);
    let pool = OneExtent { memory: Box::leak(ddr.unwrap().into()), is_taken: is_taken.clone() };
    let [rank, peer] = [0, 1].map(|rank| rig.open(&[0, 1], rank, &srio(), 0..64));
    let mut rank = rank.with_pool(pool);
    rank.connect(Peer(1), &peer.address()).unwrap();

    assert!(rank.allocate(1 << 20).is_some() && !is_taken.load(Ordering::Relaxed));
    let buffer = rank.allocate(BYTES).unwrap();
    assert!(rank.free(buffer) && !is_taken.load(Ordering::Relaxed));

    let buffer = rank.allocate(BYTES).unwrap();
    rig.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 0).unwrap();
    rank.reserve(Peer(1), 4).unwrap().unwrap().fill(1);
    rank.commit(Peer(1)).unwrap();
    while rank.retransmit().is_ok() {
        assert!(rig.now() < Duration::from_secs(60), "the peer is never given up");
        rig.pass(Duration::from_millis(50));
    }
    assert!(rank.free(buffer) && is_taken.load(Ordering::Relaxed));
    assert_eq!(rank.allocate(BYTES), Some(buffer));
}
