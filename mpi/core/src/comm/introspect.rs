//! What the hang report shows of a communicator: its identity, and this rank's latest collective.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::{Comm, Endpoint, Members};
use crate::pending::{CollectiveCall, CommState, HAS_HANG_REPORT};
use crate::{Lock, Mpi};

/// The record outlasts its call, since a rank may leave a collective in which the others hang.
pub(super) struct LatestCollective {
    /// With its sequence number.
    call: Lock<Option<(u32, CollectiveCall)>>,
    is_blocking: AtomicBool,
}

impl LatestCollective {
    pub fn new(mpi: Mpi) -> Self {
        Self { call: mpi.new_lock(None), is_blocking: AtomicBool::new(false) }
    }
}

impl Comm {
    /// Records a collective that is about to take its tag.
    #[inline]
    pub(crate) fn note_collective(&self, call: impl FnOnce() -> CollectiveCall) {
        if HAS_HANG_REPORT {
            *self.0.latest.call.lock() = Some((self.0.sequence.load(Relaxed), call()));
        }
    }

    /// Runs `work`, which blocks in the collective that was noted last.
    #[inline]
    pub(crate) fn in_collective<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.latest.is_blocking.store(true, Relaxed);
        let result = work();
        self.0.latest.is_blocking.store(false, Relaxed);
        result
    }

    /// The [`number`](crate::pending::Label::number) by which reports refer to it.
    pub fn number(&self) -> u32 {
        self.first_member().context.ordinal()
    }

    /// Its state at this rank.
    pub fn state(&self) -> CommState {
        let pair = |it: Endpoint| (it.peer, it.context.0);
        CommState {
            id: pair(self.first_member()),
            context: self.context().0,
            members: self.groups().flat_map(Members::iter).map(pair).collect(),
            sequence: self.0.sequence.load(Relaxed),
            latest: *self.0.latest.call.lock(),
            is_in_collective: self.0.latest.is_blocking.load(Relaxed),
            held_locks: Default::default(),
            awaited_lock: None,
        }
    }

    fn first_member(&self) -> Endpoint {
        self.groups().find_map(|it| it.find(0)).expect("this rank is a member")
    }
}
