//! Passive-target synchronisation: lock, flush and unlock.
//!
//! With active messages, the target's task keeps the lock and executes each origin's messages in
//! order. So the reply to a `Flush` or an `Unlock` shows that all earlier accesses are complete.
//!
//! ```text
//!     origin                           target task
//! lock   |--- Lock --------------------->| queues the origin
//!        |--- Tick (while it waits) ---->|
//!        |<------------------- GRANT ----| when the lock is free
//! put    |--- Put ---------------------->| stores
//! get    |--- Get ---------------------->|
//!        |<------------ REPLY (data) ----|
//! flush  |--- Flush -------------------->|
//!        |<------------------- REPLY ----|
//! unlock |--- Unlock ------------------->| grants the lock to the next origin
//!        |<------------------- REPLY ----|
//! ```
//!
//! If every rank maps the whole window, no message is sent. The origin changes the lock in shared
//! memory itself, and a flush is a memory barrier. `locking` acquires and releases both kinds.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use super::{Epochs, LockKind, Window};
use crate::{LockGuard, PROC_NULL, Result, ensure};

/// A program may wait for another rank by flushing in a loop, so one flush in this many makes
/// progress.
const FLUSHES_BETWEEN_POLLS: u32 = 32;

/// Whether this rank has locked one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LockStatus {
    Free,
    /// In the epoch, but with no lock taken: the program gave `MPI_MODE_NOCHECK`, or the target has
    /// no memory.
    Unchecked,
    /// Left out by `MPI_Win_lock_all`, because it cannot be reached.
    Unreachable,
    Taken,
}

/// The passive-target epochs that this rank has open.
pub struct Passive {
    locks: Vec<LockStatus>,
    /// How many `MPI_Win_lock` epochs are open, counting those to `MPI_PROC_NULL`.
    single_locks: usize,
    /// Whether an `MPI_Win_lock_all` epoch is open.
    all: bool,
    /// The flushes since the last one that made progress.
    flushes: u32,
}

impl Passive {
    pub fn new(ranks: usize) -> Self {
        Self { locks: vec![LockStatus::Free; ranks], single_locks: 0, all: false, flushes: 0 }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.all || self.single_locks > 0
    }

    #[inline]
    pub fn ensure_open(&self) -> Result<()> {
        ensure!(self.is_open(), RmaSync, "this needs a lock on the window, but none is held");
        Ok(())
    }

    pub fn ensure_idle(&self) -> Result<()> {
        ensure!(!self.is_open(), RmaSync, "a lock on the window is still held");
        Ok(())
    }

    #[inline(always)]
    pub fn is_locked(&self, rank: usize) -> bool {
        matches!(self.locks.get(rank), Some(LockStatus::Unchecked | LockStatus::Taken))
    }

    /// The targets whose locks this rank holds, or has asked for.
    pub fn taken(&self) -> impl Iterator<Item = usize> {
        (0..self.locks.len()).filter(|&rank| self.locks[rank] == LockStatus::Taken)
    }

    /// Fails unless an open epoch is meant to include `rank`.
    #[inline]
    pub fn ensure_covered(&self, rank: usize) -> Result<()> {
        ensure!(self.locks[rank] != LockStatus::Free, RmaSync, "rank {rank} is not locked");
        Ok(())
    }
}

impl Window {
    /// `MPI_Win_lock`: opens an epoch to one rank. With `no_check` (`MPI_MODE_NOCHECK`), no lock is
    /// taken.
    pub fn lock(&self, rank: i32, kind: LockKind, no_check: bool) -> Result<()> {
        let rank = (rank != PROC_NULL).then(|| self.index(rank)).transpose()?;
        if !no_check && !self.epochs.lock().passive.is_open() {
            self.await_drain()?;
        }
        {
            let mut epochs = self.epochs.lock();
            epochs.active.ensure_no_access()?;
            let passive = &mut epochs.passive;
            ensure!(!passive.all, RmaSync, "every rank is locked already");
            if let Some(rank) = rank {
                ensure!(
                    passive.locks[rank] == LockStatus::Free,
                    RmaSync,
                    "rank {rank} is locked already"
                );
                passive.locks[rank] =
                    if no_check { LockStatus::Unchecked } else { LockStatus::Taken };
            }
            passive.single_locks += 1;
            epochs.active.supersede_fence();
        }
        let Some(rank) = rank.filter(|_| !no_check) else { return Ok(()) };
        let acquired = self.acquire(rank, kind);
        if acquired.is_err() {
            self.origin.lock().end_epoch(rank..rank + 1);
            let passive = &mut self.epochs.lock().passive;
            passive.locks[rank] = LockStatus::Free;
            passive.single_locks -= 1;
        } else if self.rdma.is_some() {
            self.origin.lock().note_lock(rank);
        }
        acquired
    }

    /// `MPI_Win_unlock`: ends the epoch to `rank`, with its accesses complete at the target.
    pub fn unlock(&self, rank: i32) -> Result<()> {
        let ranks = self.locked(Some(rank))?;
        ensure!(!self.epochs.lock().passive.all, RmaSync, "the ranks were locked all together");
        let released = self.end_locks(ranks);
        self.epochs.lock().passive.single_locks -= 1;
        released
    }

    /// `MPI_Win_lock_all`: opens an epoch to every rank, with shared locks. Ranks that are lost are
    /// left out, and an access to one of them fails.
    pub fn lock_all(&self, no_check: bool) -> Result<()> {
        {
            let mut epochs = self.epochs.lock();
            epochs.ensure_no_access()?;
            epochs.active.supersede_fence();
            epochs.passive.all = true;
            epochs.passive.locks.fill(LockStatus::Unchecked);
        }
        if no_check {
            return Ok(());
        }
        // In a persistent window, only the ranks that stand for regions have memory and a target
        // task to answer.
        let is_target = |&rank: &usize| self.persistence.is_none() || self.parts[rank].size > 0;
        let targets: Vec<_> = (0..self.parts.len()).filter(is_target).collect();
        let acquired = self.acquire_all(&targets);
        let passive = &mut self.epochs.lock().passive;
        let unreachable = acquired.inspect_err(|_| {
            passive.all = false;
            passive.locks.fill(LockStatus::Free);
        })?;
        targets.into_iter().for_each(|rank| passive.locks[rank] = LockStatus::Taken);
        unreachable.into_iter().for_each(|rank| passive.locks[rank] = LockStatus::Unreachable);
        Ok(())
    }

    /// `MPI_Win_unlock_all`: ends the epoch to every rank, with its accesses complete at their
    /// targets.
    pub fn unlock_all(&self) -> Result<()> {
        ensure!(self.epochs.lock().passive.all, RmaSync, "MPI_Win_lock_all has opened no epoch");
        let released = self.end_locks(0..self.parts.len());
        self.epochs.lock().passive.all = false;
        released
    }

    /// `MPI_Win_flush`, or with no rank `MPI_Win_flush_all`: completes the accesses so far at their
    /// targets.
    #[inline]
    pub fn flush(&self, rank: Option<i32>) -> Result<()> {
        self.flush_ranks(self.locked(rank)?)
    }

    /// The fast path of `MPI_Win_flush`, for when a memory barrier is all that it takes. Otherwise
    /// it returns `None` and does nothing.
    #[inline(always)]
    pub fn try_flush(&self, rank: i32) -> Option<()> {
        self.shm_locks.as_ref()?;
        self.epochs.if_biased(|Epochs { passive, .. }| {
            let is_plain =
                passive.is_locked(rank as usize) && passive.flushes + 1 < FLUSHES_BETWEEN_POLLS;
            is_plain.then(|| passive.flushes += 1)
        })?;
        fence(Ordering::SeqCst);
        Some(())
    }

    /// `MPI_Win_flush_local` and `MPI_Win_flush_local_all`: waits only until the origin's buffers
    /// may be reused.
    pub fn flush_locally(&self, rank: Option<i32>) -> Result<()> {
        let ranks = self.locked(rank)?;
        if self.shm_locks.is_some() { Ok(()) } else { self.flush_ranks_locally(ranks) }
    }

    /// `MPI_Win_sync`: orders this rank's loads and stores in the window against other ranks'
    /// accesses.
    pub fn sync(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        let epochs = self.epochs.lock();
        if self.comm.mpi().config().strict {
            epochs.passive.ensure_open()?;
        }
        self.count_flush(epochs)
    }

    /// The targets of a flush or an unlock. Fails unless they are locked. Now and then it also
    /// makes progress.
    #[inline]
    fn locked(&self, rank: Option<i32>) -> Result<Range<usize>> {
        let epochs = self.epochs.lock();
        let ranks = match rank {
            None => 0..self.parts.len(),
            Some(PROC_NULL) => 0..0,
            Some(rank) => {
                let rank = self.index(rank)?;
                epochs.passive.ensure_covered(rank).map(|()| rank..rank + 1)?
            }
        };
        epochs.passive.ensure_open()?;
        self.count_flush(epochs).map(|()| ranks)
    }

    /// Makes progress at one call in [`FLUSHES_BETWEEN_POLLS`].
    #[inline]
    fn count_flush(&self, mut epochs: LockGuard<'_, Epochs>) -> Result<()> {
        epochs.passive.flushes = (epochs.passive.flushes + 1) % FLUSHES_BETWEEN_POLLS;
        let is_due = epochs.passive.flushes == 0;
        drop(epochs);
        if is_due { self.comm.mpi().poll() } else { Ok(()) }
    }

    /// Completes the accesses to `ranks` and releases their locks. An error at one target does not
    /// stop the others.
    fn end_locks(&self, ranks: Range<usize>) -> Result<()> {
        fence(Ordering::SeqCst);
        // The `Unlock` message could overtake an RDMA put, so wait for those puts first.
        self.await_rdma_puts(ranks.clone());
        let mut released = Ok(());
        for rank in ranks.clone() {
            let status =
                core::mem::replace(&mut self.epochs.lock().passive.locks[rank], LockStatus::Free);
            if status == LockStatus::Taken {
                released = released.and(self.release(rank));
            }
        }
        released.and(self.end_accesses(ranks))
    }
}
