//! What the collectives add to the [trace](crate::pml::trace), apart from their messages.

use k2mpi_btl::Peer;

use super::shm_sizes::{BCAST_CHUNK, INLINE_BYTES};
use super::{Collective, Compute, Root};
use crate::Mpi;
use crate::pml::trace::{Awaited, Event, Recorder};

impl Compute {
    pub(super) fn record(&self, trace: &mut Recorder) {
        trace.record(self.event());
    }

    pub(super) fn event(&self) -> Event {
        match self {
            Self::Copy { from, .. } | Self::Unpack { from, .. } => Event::Copy(from.size() as u64),
            Self::Pack { to, .. } => Event::Copy(to.size() as u64),
            Self::Reduce { out, .. } => Event::Reduce(out.size() as u64),
        }
    }
}

/// Records a call in the shared memory of `peers`.
#[inline]
pub(super) fn record_shm(mpi: Mpi, peers: &[Peer], call: &Collective) {
    mpi.trace(|trace| shm_events(call, peers, mpi.me(), &mut |event| _ = trace.record(event)));
}

/// Gives `emit` the events of `me` in such a call. They are as if it had one chunk, except that a
/// broadcast's readers start after the first.
pub(super) fn shm_events(call: &Collective, peers: &[Peer], me: Peer, emit: &mut dyn FnMut(Event)) {
    let me = peers.iter().position(|&it| it == me).unwrap_or(0);
    // Blocking calls among the same ranks come in the same order at each, whatever their
    // communicators.
    let group = peers.iter().fold(0_u64, |sum, it| {
        (sum ^ (u64::from(it.0) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    });
    let (ranks, step) = (peers.len(), |awaited| Event::Step { group, awaited });
    let (all, none) = (step(Awaited::All(ranks as u32)), step(Awaited::Nobody));
    let mut record = |events: &[Event]| events.iter().for_each(|&it| emit(it));
    let (copy, reduce) = (|n| Event::Copy(n as u64), |n| Event::Reduce(n as u64));

    use Collective::*;
    // The operand, and how many ranks' operands are in this rank's result.
    let (operand, wanted) = match call {
        Bcast { data, root: Root::Rank(root), .. } if *root == me => {
            let first = data.size().min(BCAST_CHUNK);
            return record(&[copy(first), none, copy(data.size() - first)]);
        }
        Bcast { data, root: Root::Rank(root), .. } => {
            return record(&[step(Awaited::Rank(peers[*root].0)), copy(data.size())]);
        }
        Allgather { send, recv } => {
            let own = recv.get(me, ranks).size();
            let in_place = if send.is_none() { own } else { 0 };
            return record(&[copy(own), all, copy(recv.total_size() - in_place)]);
        }
        Reduce { send, recv, root, .. } => {
            (send.as_ref().unwrap_or(recv), if *root == Root::Rank(me) { ranks } else { 0 })
        }
        Allreduce { recv, .. } => (recv, ranks),
        Scan { recv, .. } => (recv, me + 1),
        Exscan { send, recv, .. } => (send.as_ref().unwrap_or(recv), me),
        _ => return record(&[all]),
    };
    let size = operand.size();
    let others = size - size / ranks;
    match (size <= INLINE_BYTES, wanted) {
        (true, 0) => record(&[copy(size), none]),
        (true, _) => record(&[copy(size), all, reduce(size * (wanted - 1))]),
        (false, 0) => record(&[copy(others), all, reduce(others), none]),
        (false, _) => record(&[copy(others), all, reduce(others), all, copy(size)]),
    }
}
