//! RDMA over Hyperlink into memory outside the arena, through buffer segments.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use k2mpi_btl::{Btl, Capabilities, Peer, Rdma};
use k2mpi_conformance::Rng;
use k2mpi_fabric::Config;
use k2mpi_model::{Cables, InjectedFault, LinkKind};

use crate::job::{Job, hlink, spread};
use crate::rdma::{Buffer, GAP, PLAIN, Pattern, poll_all};
use crate::rig::{Rig, TWIN};
use crate::transfers::{Outside, Transfer, advance_all, rig_with_memory, run};

const MIB: usize = 1 << 20;
const MILLISECOND: Duration = Duration::from_millis(1);

/// A message from the lease of rank `from` to `memory` of rank `to`.
fn transfer(job: &mut Job, ranks: [usize; 2], memory: &mut Outside, bytes: usize) -> Transfer {
    let source = Buffer::new(&mut job.ranks[ranks[0]], bytes, PLAIN, 0);
    Transfer::begin(job, ranks, source, memory.buffer(bytes, PLAIN))
}

/// Polls only some `ranks`, and lets 100 microseconds pass.
fn poll(job: &mut Job, rig: &mut Rig, ranks: &[usize]) {
    for &rank in ranks {
        job.ranks[rank].sleep_limit();
        assert!(job.ranks[rank].peek(&mut ()).unwrap().is_none());
    }
    rig.pass(MILLISECOND / 10);
}

/// Gives rank 1 a lock that counts its uses, and that a test can hold.
fn watch_lock(job: &mut Job) -> Arc<(AtomicU32, AtomicBool)> {
    let state = Arc::new((AtomicU32::new(0), AtomicBool::new(false)));
    let (shared, rank) = (Arc::clone(&state), job.ranks.remove(1));
    let lock = move |work: &mut dyn FnMut()| {
        if !shared.1.load(Relaxed) {
            shared.0.fetch_add(1, Relaxed);
            work();
        }
    };
    job.ranks.insert(1, rank.with_segment_lock(lock));
    state
}

#[test]
fn a_buffer_of_more_segments_than_the_sender_has_arrives_on_every_board() {
    let sparse = Pattern { len: 100_000, stride: -1_000_001 };
    // The shares from 24 on have one segment.
    for (seed, source, shares) in
        [(0, "evm-pair", 0..8), (1, TWIN, 24..32), (2, "evm-pair", 24..32)]
    {
        let mut rig = rig_with_memory(source, seed);
        let mut job = rig.job_in(&[0, 1], &hlink(), shares);
        let mut memory = [0, 1].map(|node| Outside::ddr(&rig, &mut job, node, node, 3 * MIB));
        for (bytes, pattern) in [(10 * MIB, PLAIN), (1_500_000, sparse)] {
            let (source, target) =
                (memory[0].buffer(bytes, PLAIN), memory[1].buffer(bytes, pattern));
            let mut transfers = [Transfer::begin(&mut job, [0, 1], source, target)];
            run(&mut job, &mut rig, &mut transfers, |_, _| ());
        }
    }
}

#[test]
fn msmc_is_reached_too() {
    let mut rig = Rig::new("evm-pair", 2);
    let mut job = rig.job(&[0, 1], &Config::default());
    let mut memory = Outside::msmc(&rig, &mut job, 1, 1);
    let mut transfers = [transfer(&mut job, [0, 1], &mut memory, 5 * MIB)];
    run(&mut job, &mut rig, &mut transfers, |_, _| ());
}

#[test]
fn a_mapping_is_made_once_under_the_lock_and_outlasts_the_owners() {
    let mut rig = rig_with_memory("evm-pair", 0);
    let mut job = rig.job(&[0, 1], &hlink());
    let (lock, mut memory) = (watch_lock(&mut job), Outside::ddr(&rig, &mut job, 1, 1, 0));
    let mut message = transfer(&mut job, [0, 1], &mut memory, 100_000);
    lock.1.store(true, Relaxed);
    for _ in 0..200 {
        assert!(!message.advance(&mut job));
        poll_all(&mut job, &mut rig, 500);
    }
    lock.1.store(false, Relaxed);
    for _ in 0..3 {
        run(&mut job, &mut rig, std::slice::from_mut(&mut message), |_, _| ());
        assert_eq!(rig.owners[1].verify(), Ok(()));
        rig.provision(|_| ());
        message = message.repeat(&mut job);
    }
    assert_eq!(lock.0.load(Relaxed), 1);
}

#[test]
fn the_ranks_of_two_jobs_all_write_at_once() {
    let mut rig = rig_with_memory("evm-pair", 2);
    let nodes = spread(2, 3);
    let mut jobs = [0..32, 32..64].map(|shares| rig.job_in(&nodes, &hlink(), shares));
    // Each buffer straddles two segments, and each sender has more of those to reach than it has.
    let mut transfers = [0, 1].map(|which| {
        let pairs = (0..6).flat_map(|from| (0..6).map(move |to| [from, to]));
        let begin = |[from, to]: [usize; 2]| {
            let offset = (8 * (to % 3) + 4 + 24 * which) * MIB - 50_000;
            let offset = if from % 3 == 0 { offset } else { offset + from % 3 * MIB };
            let mut memory = Outside::ddr(&rig, &mut jobs[which], to, nodes[to].into(), offset);
            transfer(&mut jobs[which], [from, to], &mut memory, 600_000)
        };
        Vec::from_iter(pairs.filter(|&[from, to]| nodes[from] != nodes[to]).map(begin))
    });
    let (mut is_done, deadline) = (false, rig.now() + 200 * MILLISECOND);
    while !is_done {
        assert!(rig.now() < deadline);
        is_done = true;
        for (job, transfers) in jobs.iter_mut().zip(&mut transfers) {
            is_done &= advance_all(job, transfers);
            poll_all(job, &mut rig, 10);
        }
    }
}

#[test]
fn a_receiver_that_computes_holds_no_segment_and_its_late_answer_moves_none() {
    let mut rig = rig_with_memory("evm-pair", 0);
    let mut job = rig.job_in(&[0, 1, 1], &hlink(), 24..40);
    let [mut stalled, mut other] = [1, 2].map(|rank| {
        let mut memory = Outside::ddr(&rig, &mut job, rank, 1, 8 * rank * MIB);
        transfer(&mut job, [0, rank], &mut memory, 2 * MIB)
    });
    // Only the sender and rank 2 poll, until part of its message has landed.
    let deadline = rig.now() + 100 * MILLISECOND;
    while other.target.memory[1000..1100] == [GAP; 100] {
        assert!(!stalled.advance(&mut job) && !other.advance(&mut job) && rig.now() < deadline);
        poll(&mut job, &mut rig, &[0, 2]);
    }
    run(&mut job, &mut rig, &mut [stalled, other], |_, _| ());
}

#[test]
fn receivers_that_poll_rarely_do_not_take_a_segment_from_each_other_for_ever() {
    let mut rig = rig_with_memory("evm-pair", 0);
    let mut job = rig.job_in(&[0, 1, 1], &hlink(), 24..40);
    let mut transfers = [1, 2].map(|rank| {
        let mut memory = Outside::ddr(&rig, &mut job, rank, 1, 8 * rank * MIB);
        transfer(&mut job, [0, rank], &mut memory, 100_000)
    });
    for round in 0.. {
        assert!(round < 5000);
        if advance_all(&mut job, &mut transfers) {
            break;
        }
        poll(&mut job, &mut rig, &[0, [1, 2, 0][(round % 300).min(2)]]);
    }
}

#[test]
fn the_next_job_does_not_write_through_the_mapping_of_one_that_was_killed() {
    let mut rig = rig_with_memory("evm-pair", 0);
    let mut job = rig.job(&[0, 1], &hlink());
    let mut memory = Outside::ddr(&rig, &mut job, 1, 1, 0);
    let mut killed = transfer(&mut job, [0, 1], &mut memory, 4 * MIB);
    while killed.target.memory[1000..1100] == [GAP; 100] {
        assert!(!killed.advance(&mut job));
        poll_all(&mut job, &mut rig, 10);
    }
    drop(job);
    rig.cluster.settle();
    let left = killed.target.memory.to_vec();

    let mut job = rig.job(&[0, 1], &hlink());
    let mut memory = Outside::ddr(&rig, &mut job, 1, 1, 16 * MIB);
    let mut transfers = [transfer(&mut job, [0, 1], &mut memory, 4 * MIB)];
    run(&mut job, &mut rig, &mut transfers, |_, _| ());
    assert!(*killed.target.memory == *left);
}

#[test]
fn outages_and_faults_send_no_write_to_the_wrong_place() {
    for seed in 0..18 {
        println!("seed {seed}");
        let (mut rig, mut rng) = (rig_with_memory("evm-pair", seed), Rng::new(seed));
        let mut job = rig.job_in(&[0, 1, 1], &hlink(), 24..40);
        let mut transfers = [1, 2].map(|rank| {
            let mut memory = Outside::ddr(&rig, &mut job, rank, 1, 8 * rank * MIB - 300_000);
            transfer(&mut job, [0, rank], &mut memory, 600_000)
        });
        let link = Cables::between(LinkKind::Hyperlink, "c1n1", "c1n2");
        let lasts = Duration::from_micros([1, 1_100, 30_000][seed as usize / 3 % 3]);
        // Just before a change of mapping, just after one, or anywhere.
        let after = [299_900, 300_100, rng.below(1_200_000)][seed as usize / 2 % 3];
        rig.cluster.cut_cables(link, after as u64, Some(lasts)).unwrap();
        let when = rng.below(60);
        run(&mut job, &mut rig, &mut transfers, |rig, round| {
            if round == when {
                rig.cluster.inject(0, InjectedFault::EdmaBusError).unwrap();
            }
        });
    }
}

#[test]
fn a_rank_with_no_segment_declines_only_what_lies_outside_the_arena() {
    let mut rig = rig_with_memory("evm-pair", 0);
    let mut job = rig.job_in(&[0, 1], &hlink(), 28..32);
    let mut memory = Outside::ddr(&rig, &mut job, 1, 1, 0);
    let mut outside = transfer(&mut job, [0, 1], &mut memory, 100_000);
    assert!(!outside.advance(&mut job) && job.ranks[0].has_declined(Peer(1)));
    crate::rdma::put(&mut job, &mut rig, 100_000, [PLAIN; 2], |_, _| ());
}
