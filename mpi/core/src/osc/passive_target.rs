//! Epochs in which the target takes no part: locks and flushes.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use super::{Epochs, LockKind, Window};
use crate::{PROC_NULL, Result, ensure};

/// A program may wait for another rank by flushing in a loop, so this often a flush makes progress.
const FLUSHES_BETWEEN_POLLS: u32 = 32;

/// This rank's standing with one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LockStatus {
    Free,
    /// No lock was taken, since the program has promised that none conflicts or there is no memory.
    Unchecked,
    /// A lock on all has left it out, since it cannot be reached.
    Unreachable,
    Taken,
}

pub struct Passive {
    locks: Vec<LockStatus>,
    /// Locks on single ranks, nobody included.
    single_locks: usize,
    all: bool,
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

    /// Fails unless an open epoch is meant to include `rank`.
    #[inline]
    pub fn ensure_covered(&self, rank: usize) -> Result<()> {
        ensure!(self.locks[rank] != LockStatus::Free, RmaSync, "rank {rank} is not locked");
        Ok(())
    }
}

impl Window {
    /// Opens an epoch to one rank. If it is `no_check` that no lock conflicts, none is taken.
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
        } else if self.dma.is_some() {
            self.origin.lock().note_lock(rank);
        }
        acquired
    }

    /// Ends that epoch, with its accesses complete at the target.
    pub fn unlock(&self, rank: i32) -> Result<()> {
        let ranks = self.locked(Some(rank))?;
        ensure!(!self.epochs.lock().passive.all, RmaSync, "the ranks were locked all together");
        let released = self.end_locks(ranks);
        self.epochs.lock().passive.single_locks -= 1;
        released
    }

    /// Opens an epoch to every rank, with shared locks. Ranks that are lost are left out, and an
    /// access to one of them fails.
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
        // The keeper of a persistent window serves its regions, and no other rank.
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

    /// Ends that epoch, with its accesses complete at their targets.
    pub fn unlock_all(&self) -> Result<()> {
        ensure!(self.epochs.lock().passive.all, RmaSync, "MPI_Win_lock_all has opened no epoch");
        let released = self.end_locks(0..self.parts.len());
        self.epochs.lock().passive.all = false;
        released
    }

    /// Completes the accesses so far to one rank, or to all, at their targets.
    #[inline]
    pub fn flush(&self, rank: Option<i32>) -> Result<()> {
        self.flush_ranks(self.locked(rank)?)
    }

    /// Flushes to one rank if that takes only a barrier. Otherwise it does nothing.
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

    /// Like [`Window::flush`], but only until their buffers are free.
    pub fn flush_locally(&self, rank: Option<i32>) -> Result<()> {
        let ranks = self.locked(rank)?;
        if self.shm_locks.is_some() { Ok(()) } else { self.flush_ranks_locally(ranks) }
    }

    /// Orders this rank's loads and stores in the window against others' accesses.
    pub fn sync(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        self.locked(None).map(drop)
    }

    /// The ranks meant by a flush or an unlock, which must be locked.
    #[inline]
    fn locked(&self, rank: Option<i32>) -> Result<Range<usize>> {
        let mut epochs = self.epochs.lock();
        let ranks = match rank {
            None => 0..self.parts.len(),
            Some(PROC_NULL) => 0..0,
            Some(rank) => {
                let rank = self.index(rank)?;
                epochs.passive.ensure_covered(rank).map(|()| rank..rank + 1)?
            }
        };
        epochs.passive.ensure_open()?;
        epochs.passive.flushes = (epochs.passive.flushes + 1) % FLUSHES_BETWEEN_POLLS;
        if epochs.passive.flushes == 0 {
            drop(epochs);
            self.comm.mpi().poll()?;
        }
        Ok(ranks)
    }

    /// Completes the accesses to `ranks` and releases their locks, all of them even if one fails.
    fn end_locks(&self, ranks: Range<usize>) -> Result<()> {
        fence(Ordering::SeqCst);
        // A letter could overtake a put by DMA.
        self.await_landing(ranks.clone());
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
