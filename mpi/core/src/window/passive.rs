//! Epochs in which the target takes no part: locks and flushes.
//!
//! A lock that goes by letter is not waited for. The target holds back the origin's later letters
//! until it is granted, so a lock, some accesses and an unlock take one round trip.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{Ordering, fence};
use core::time::Duration;

use super::letter::Action;
use super::{Epochs, Window};
use crate::{PROC_NULL, Result, ensure};

/// A program may wait for another rank by flushing in a loop, so this often a flush makes progress.
const FLUSHES_BETWEEN_POLLS: u32 = 32;

/// Nobody is woken when a guard is unlocked.
const LOCK_RETRY: Duration = Duration::from_micros(100);

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Only exclusive locks.
    Shared,
    /// Every other.
    Exclusive,
}

/// This rank's standing with one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    Free,
    /// The program has promised that no lock conflicts, so none was taken.
    Unchecked,
    /// Covered by a lock on all, which is only asked for at the first access.
    Deferred,
    Taken(LockKind),
}

pub struct Passive {
    holds: Vec<Hold>,
    /// Locks on single ranks, nobody included.
    singles: usize,
    all: bool,
    flushes: u32,
}

impl Passive {
    pub fn new(ranks: usize) -> Self {
        Self { holds: vec![Hold::Free; ranks], singles: 0, all: false, flushes: 0 }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.all || self.singles > 0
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
        matches!(self.holds.get(rank), Some(Hold::Unchecked | Hold::Taken(_)))
    }

    /// Admits an access to `rank`, and says whether its lock must be asked for now.
    #[inline]
    pub fn touch(&mut self, rank: usize) -> Result<bool> {
        let deferred = self.hold(rank)? == Hold::Deferred;
        if deferred {
            self.holds[rank] = Hold::Taken(LockKind::Shared);
        }
        Ok(deferred)
    }

    #[inline]
    fn hold(&self, rank: usize) -> Result<Hold> {
        ensure!(self.holds[rank] != Hold::Free, RmaSync, "rank {rank} is not locked");
        Ok(self.holds[rank])
    }
}

impl Window {
    /// Opens an epoch to one rank. If it is `known` that no lock conflicts, none is taken.
    pub fn lock(&self, rank: i32, kind: LockKind, known: bool) -> Result<()> {
        let rank = (rank != PROC_NULL).then(|| self.index(rank)).transpose()?;
        {
            let mut epochs = self.epochs.lock();
            epochs.active.ensure_no_access()?;
            let passive = &mut epochs.passive;
            ensure!(!passive.all, RmaSync, "every rank is locked already");
            if let Some(rank) = rank {
                ensure!(
                    passive.holds[rank] == Hold::Free,
                    RmaSync,
                    "rank {rank} is locked already"
                );
                passive.holds[rank] = if known { Hold::Unchecked } else { Hold::Taken(kind) };
            }
            passive.singles += 1;
            epochs.active.supersede_fence();
        }
        rank.filter(|_| !known).map_or(Ok(()), |rank| self.acquire(rank, kind))
    }

    /// Ends that epoch, with its accesses complete at the target.
    pub fn unlock(&self, rank: i32) -> Result<()> {
        let ranks = self.locked(Some(rank))?;
        ensure!(!self.epochs.lock().passive.all, RmaSync, "the ranks were locked all together");
        let released = self.release(ranks);
        self.epochs.lock().passive.singles -= 1;
        released
    }

    /// Opens an epoch to every rank, with shared locks.
    pub fn lock_all(&self, known: bool) -> Result<()> {
        {
            let mut epochs = self.epochs.lock();
            epochs.active.ensure_no_access().and_then(|()| epochs.passive.ensure_idle())?;
            epochs.active.supersede_fence();
            epochs.passive.all = true;
            for (rank, hold) in epochs.passive.holds.iter_mut().enumerate() {
                *hold = match (known, self.is_within_reach(rank)) {
                    (true, _) => Hold::Unchecked,
                    (false, true) => Hold::Taken(LockKind::Shared),
                    (false, false) => Hold::Deferred,
                };
            }
        }
        let mut at_once =
            (0..self.parts.len()).filter(|&rank| !known && self.is_within_reach(rank));
        at_once.try_for_each(|rank| self.acquire(rank, LockKind::Shared))
    }

    /// Ends that epoch, with its accesses complete at their targets.
    pub fn unlock_all(&self) -> Result<()> {
        ensure!(self.epochs.lock().passive.all, RmaSync, "MPI_Win_lock_all has opened no epoch");
        let released = self.release(0..self.parts.len());
        self.epochs.lock().passive.all = false;
        released
    }

    /// Completes the accesses so far to one rank, or to all, at their targets.
    #[inline]
    pub fn flush(&self, rank: Option<i32>) -> Result<()> {
        self.settle(self.locked(rank)?)
    }

    /// Flushes to one rank if that takes only a barrier. Otherwise it does nothing.
    #[inline(always)]
    pub fn flush_at_once(&self, rank: i32) -> Option<()> {
        self.guards.as_ref()?;
        self.epochs.if_uncontended(|Epochs { passive, .. }| {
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
        if self.guards.is_some() { Ok(()) } else { self.settle_locally(ranks) }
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
                self.index(rank).and_then(|it| epochs.passive.hold(it).map(|_| it..it + 1))?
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

    #[cold]
    pub(super) fn ask_for_shared_lock(&self, rank: usize) -> Result<()> {
        self.tell(rank, Action::Lock(LockKind::Shared))
    }

    fn acquire(&self, rank: usize, kind: LockKind) -> Result<()> {
        if let Some(guards) = &self.guards {
            let taken = || guards.of(rank).try_lock(kind).then_some(());
            return self.comm.mpi().wait_checking_every(LOCK_RETRY, taken);
        }
        self.tell(rank, Action::Lock(kind))?;
        // Loads, stores and DMA do not queue behind the letter, so for them the lock must be in hand.
        if self.is_within_reach(rank) { self.settle(rank..rank + 1) } else { Ok(()) }
    }

    /// Whether the program or this rank's accesses may touch a rank's part with no help from it.
    fn is_within_reach(&self, rank: usize) -> bool {
        self.parts[rank].base.is_some()
            || rank == self.comm.rank() as usize
            || self.dma.as_ref().is_some_and(|dma| dma.is_unaided(rank))
    }

    fn release(&self, ranks: Range<usize>) -> Result<()> {
        fence(Ordering::SeqCst);
        self.await_landing(ranks.clone())?;
        for rank in ranks.clone() {
            let hold = core::mem::replace(&mut self.epochs.lock().passive.holds[rank], Hold::Free);
            match (hold, &self.guards) {
                (Hold::Taken(kind), Some(guards)) => guards.of(rank).unlock(kind),
                (Hold::Taken(_), None) => self.tell(rank, Action::Unlock)?,
                _ => {}
            }
        }
        self.settle(ranks)
    }
}
