//! The locks of a window that every rank maps. They live in shared memory, so an origin locks a
//! target without the target's help.

use core::cell::UnsafeCell;
use core::ptr::NonNull;
use core::slice;

use super::lock_queue::{Counters, LockQueue, Slot};
use crate::sync::{AtomicU32, Ordering};

/// The locks on one rank's part. In memory, a [`Slot`] for each origin follows. All zero at first.
#[derive(Default)]
#[repr(C, align(128))]
pub struct ShmLock {
    /// Held during one accumulation or compare-and-swap.
    updating: Mutex,
    /// Held while the counters and the slots are in use.
    queueing: Mutex,
    /// Counts grants to waiters, who can watch it without taking the mutex.
    grants: AtomicU32,
    /// The [drain](super::drain) word of the whole window. Only rank 0's is used.
    drain_word: AtomicU32,
    counters: UnsafeCell<Counters>,
}

/// A spin lock between processes: 0, or the holder's rank plus 1. A waiter needs that rank to tell
/// whether the holder is lost.
#[derive(Default)]
#[repr(transparent)]
struct Mutex(AtomicU32);

impl Mutex {
    #[inline]
    fn with<T, E>(
        &self,
        me: usize,
        mut pause: impl FnMut(usize) -> Result<(), E>,
        work: impl FnOnce() -> T,
    ) -> Result<T, E> {
        while let Err(holder) =
            self.0.compare_exchange(0, me as u32 + 1, Ordering::Acquire, Ordering::Relaxed)
        {
            pause(holder as usize - 1)?;
        }
        let result = work();
        self.0.store(0, Ordering::Release);
        Ok(result)
    }
}

/// One origin's handle to the [`ShmLock`]s of all ranks.
///
/// When a mutex is busy, a method calls its `pause` argument with the holder's rank. It then tries
/// again, or returns the error of `pause`.
pub struct ShmLocks {
    start: NonNull<u8>,
    ranks: usize,
    me: usize,
}

// SAFETY: all that the pointer leads to is atomic, or used under a mutex.
unsafe impl Send for ShmLocks {}
// SAFETY: as for `Send`.
unsafe impl Sync for ShmLocks {}

impl ShmLocks {
    /// The bytes that the locks of so many `ranks` need: a multiple of the alignment of
    /// [`ShmLock`].
    pub const fn bytes(ranks: usize) -> usize {
        ranks * Self::stride(ranks)
    }

    const fn stride(ranks: usize) -> usize {
        (size_of::<ShmLock>() + ranks * size_of::<Slot>()).next_multiple_of(align_of::<ShmLock>())
    }

    /// # Safety
    /// `start` must be aligned for a [`ShmLock`], and point to [`ShmLocks::bytes`] bytes that began
    /// as zero, outlive this value, and are used only through `ShmLocks`.
    pub unsafe fn new(start: NonNull<u8>, ranks: usize, me: usize) -> Self {
        Self { start, ranks, me }
    }

    /// Runs `update` on the part of `target`, with every other update kept out.
    #[inline]
    pub fn atomically<E>(
        &self,
        target: usize,
        pause: impl FnMut(usize) -> Result<(), E>,
        update: impl FnOnce(),
    ) -> Result<(), E> {
        self.shm_lock(target).updating.with(self.me, pause, update)
    }

    /// Runs `change` on the lock queue of `target`, under its mutex.
    pub fn with_queue<T, E>(
        &self,
        target: usize,
        pause: impl FnMut(usize) -> Result<(), E>,
        mut on_grant: impl FnMut(usize),
        change: impl FnOnce(&mut LockQueue<'_>) -> T,
    ) -> Result<T, E> {
        let lock = self.shm_lock(target);
        let on_grant = &mut |origin| {
            lock.grants.fetch_add(1, Ordering::Relaxed);
            on_grant(origin);
        };
        lock.queueing.with(self.me, pause, || {
            // SAFETY: the slots follow the `ShmLock`, and the mutex protects them and the counters.
            let (counters, slots) = unsafe {
                let slots = self.address(target).add(1).cast::<Slot>();
                (&mut *lock.counters.get(), slice::from_raw_parts_mut(slots.as_ptr(), self.ranks))
            };
            change(&mut LockQueue { counters, slots, on_grant })
        })
    }

    /// A counter that changes when any waiter gets the lock of `target`. It is only a hint: the
    /// waiter must then look at the queue, whose mutex orders memory.
    pub fn grants(&self, target: usize) -> u32 {
        self.shm_lock(target).grants.load(Ordering::Relaxed)
    }

    pub fn drain_word(&self) -> &AtomicU32 {
        &self.shm_lock(0).drain_word
    }

    #[inline]
    fn shm_lock(&self, target: usize) -> &ShmLock {
        // SAFETY: the constructor's caller vouches for the memory.
        unsafe { self.address(target).as_ref() }
    }

    #[inline]
    fn address(&self, target: usize) -> NonNull<ShmLock> {
        assert!(target < self.ranks);
        // SAFETY: that lies inside the memory.
        unsafe { self.start.add(target * Self::stride(self.ranks)).cast() }
    }
}
