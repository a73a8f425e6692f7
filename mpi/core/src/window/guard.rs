//! Locks as words in shared memory, for windows that every rank maps.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering};

use super::LockKind;
use crate::Mpi;

pub const GUARD_BYTES: usize = size_of::<Guard>();

/// What stands before one rank's part. All zero when free.
#[repr(C, align(128))]
pub struct Guard {
    /// The number of shared holders, or [`EXCLUSIVE`].
    holders: AtomicU32,
    /// Held for the length of one accumulation.
    updating: AtomicU32,
}

const EXCLUSIVE: u32 = u32::MAX;

impl Guard {
    pub fn try_lock(&self, kind: LockKind) -> bool {
        let admit = |holders| match kind {
            LockKind::Exclusive => (holders == 0).then_some(EXCLUSIVE),
            LockKind::Shared => (holders != EXCLUSIVE).then(|| holders + 1),
        };
        self.holders.fetch_update(Ordering::Acquire, Ordering::Relaxed, admit).is_ok()
    }

    pub fn unlock(&self, kind: LockKind) {
        let held = if kind == LockKind::Exclusive { EXCLUSIVE } else { 1 };
        self.holders.fetch_sub(held, Ordering::Release);
    }

    /// Runs `update` with every other kept out.
    #[inline]
    pub fn atomically(&self, mpi: Mpi, update: impl FnOnce()) {
        while self.updating.swap(1, Ordering::Acquire) != 0 {
            mpi.runtime().yield_now();
        }
        update();
        self.updating.store(0, Ordering::Release);
    }
}

/// A guard for each rank.
pub struct Guards(NonNull<Guard>);

// SAFETY: the pointer is only used as a shared reference to atomics.
unsafe impl Send for Guards {}
// SAFETY: as for `Send`.
unsafe impl Sync for Guards {}

impl Guards {
    /// # Safety
    /// `start` must be aligned for guards, and hold one for every rank asked of this value.
    pub unsafe fn new(start: NonNull<u8>) -> Self {
        Self(start.cast())
    }

    #[inline]
    pub fn of(&self, rank: usize) -> &Guard {
        // SAFETY: the constructor's caller vouches for it.
        unsafe { self.0.add(rank).as_ref() }
    }
}
