//! The barrier that ends a fence or frees a window.
//!
//! Unlike `MPI_Barrier`, it runs to its end when a peer is lost, and spreads that failure to every
//! rank. So no rank is left waiting, and no rank takes an epoch for complete when its data is
//! missing.

use alloc::vec::Vec;

use super::{local_ranks, tag};
use crate::{Buffer, Comm, Error, Mode, Request, Result, error};

/// One rank's schedule. The first rank of each node is its leader. A leader gathers the node's
/// other ranks, runs a dissemination barrier with the other leaders, and then releases its ranks.
/// If there is only one node, all ranks run the dissemination barrier.
pub struct Barrier {
    steps: Vec<Step>,
}

/// A send and a receive that run together. Either may be absent.
struct Step {
    to: Option<i32>,
    from: Option<i32>,
}

impl Barrier {
    pub fn new(comm: &Comm) -> Self {
        let (mpi, me) = (comm.mpi(), comm.rank());
        let node_of = |rank: i32| mpi.node_of(comm.group().members()[rank as usize]);
        let mut here: Vec<_> = local_ranks(comm).into_iter().map(|rank| rank as i32).collect();
        let mut leaders = Vec::new();
        if here.len() == comm.size() as usize {
            leaders = core::mem::replace(&mut here, [me].into());
        } else {
            for rank in 0..comm.size() {
                if !leaders.iter().rev().any(|&leader| node_of(leader) == node_of(rank)) {
                    leaders.push(rank);
                }
            }
        }
        let Ok(place) = leaders.binary_search(&me) else {
            return Self { steps: [Step { to: Some(here[0]), from: Some(here[0]) }].into() };
        };
        let count = leaders.len();
        let distances = (0..).map(|round| 1 << round).take_while(|&distance| distance < count);
        let rounds = distances.map(|distance| Step {
            to: Some(leaders[(place + distance) % count]),
            from: Some(leaders[(place + count - distance) % count]),
        });
        let gather = here[1..].iter().map(|&rank| Step { to: None, from: Some(rank) });
        let release = here[1..].iter().map(|&rank| Step { to: Some(rank), from: None });
        Self { steps: gather.chain(rounds).chain(release).collect() }
    }

    /// Succeeds only if every rank has called this, and none with a `failure`.
    pub fn run(&self, comm: &Comm, mut failure: Option<Error>) -> Result<()> {
        // A message is empty if all is well so far. Otherwise it holds the rank that saw a failure.
        let mut failed_rank = comm.rank().to_le_bytes();
        for &Step { to, from } in &self.steps {
            let (mut outgoing, mut incoming) = (failed_rank, [0; 4]);
            // SAFETY: the send and the receive have both ended before the next step.
            let (out, into) = unsafe {
                let len = if failure.is_some() { outgoing.len() } else { 0 };
                (Buffer::bytes(outgoing.as_mut_ptr(), len), Buffer::bytes(incoming.as_mut_ptr(), 4))
            };
            let send = to.map(|to| comm.start_send(&out, to, tag::BARRIER, Mode::Standard));
            let received = from.map(|from| comm.receive(&into, from, tag::BARRIER).into_result());
            let sent = send.map(|send| send.map(Request::wait)?.into_result());
            if failure.is_some() {
                continue;
            }
            failure = match received.transpose() {
                Ok(Some(status)) if status.size > 0 => {
                    failed_rank = incoming;
                    let rank = i32::from_le_bytes(failed_rank);
                    Some(error!(Other, "rank {rank} of the window has lost another of its ranks"))
                }
                received => received.err().or_else(|| sent?.err()),
            };
        }
        failure.map_or(Ok(()), Err)
    }
}
