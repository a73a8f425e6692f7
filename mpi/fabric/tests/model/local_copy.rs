//! Long messages that EDMA copies within a node.

use std::ptr::NonNull;
use std::time::Duration;

use k2mpi_btl::{Peer, Rdma};
use k2mpi_model::InjectedFault;

use crate::job::{Job, hlink, start};
use crate::rdma::{Buffer, PLAIN, Pattern};
use crate::rig::Rig;

const BYTES: usize = 600 << 10;

/// Puts from rank 0 to rank `to`, and returns whether that was done, and not declined.
fn copy(job: &mut Job, rig: &mut Rig, to: usize, patterns: [Pattern; 2]) -> bool {
    let source = Buffer::new(&mut job.ranks[0], BYTES, patterns[0], 1);
    let target = Buffer::new(&mut job.ranks[to], BYTES, patterns[1], 64);
    let (serial, peer) = (rig.now().as_nanos() as usize, Peer(to as u32));
    source.memory.copy_from_slice(&source.filled(serial));
    assert!(job.ranks[0].can_put(peer, source.blocks));
    // SAFETY: the buffer is freed only after `unexpose`.
    let key = unsafe { job.ranks[to].expose(Peer(0), target.blocks) }.unwrap();
    let attempt = |_| {
        rig.pass(Duration::from_micros(10));
        // SAFETY: the buffer is freed only after the put has ended.
        match unsafe { job.ranks[0].put(peer, source.blocks, &key, 0) }.unwrap() {
            0 => job.ranks[0].has_declined(peer).then_some(0),
            taken => Some(taken),
        }
    };
    let is_done = (0..10_000).find_map(attempt).expect("the put ends") == BYTES;
    job.ranks[to].unexpose(Peer(0), target.blocks);
    assert!(!is_done || *target.memory == *target.filled(serial), "{patterns:?}");
    for (rank, buffer) in [(0, source), (to, target)] {
        assert!(job.ranks[rank].free(NonNull::from(buffer.memory).cast()));
    }
    is_done
}

#[test]
fn edma_copies_to_the_rank_itself_and_to_another_of_its_node() {
    let (rows, reversed) =
        (Pattern { len: 128, stride: 192 }, Pattern { len: 2048, stride: -2112 });
    for seed in 0..3 {
        let (mut rig, mut job) = start("cartridge", seed, &[0, 0, 1], &hlink());
        for (to, patterns) in [(0, [PLAIN; 2]), (1, [rows, PLAIN]), (1, [PLAIN, reversed])] {
            assert!(copy(&mut job, &mut rig, to, patterns));
        }
    }
}

#[test]
fn a_copy_that_meets_an_edma_error_is_declined_and_the_next_is_not() {
    let (mut rig, mut job) = start("cartridge", 0, &[0, 0, 1], &hlink());
    rig.cluster.inject(0, InjectedFault::EdmaBusError).unwrap();
    assert!(!copy(&mut job, &mut rig, 1, [PLAIN; 2]));
    rig.pass(Duration::from_secs(1));
    assert!(copy(&mut job, &mut rig, 1, [PLAIN; 2]));
}
