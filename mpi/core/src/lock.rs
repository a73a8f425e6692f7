//! Mutual exclusion that is as cheap as the thread level allows.

use core::cell::{Cell, UnsafeCell};

use core::ops::{Deref, DerefMut};

use crate::Runtime;
use crate::sync::{AtomicBool, Ordering, spin_loop};

const SPINS_BEFORE_YIELDING: u32 = 64;

/// A lock for short stretches, made by [`Mpi::new_lock`](crate::Mpi::new_lock).
///
/// Below [`ThreadLevel::Multiple`](crate::ThreadLevel::Multiple) it is a plain flag, with no atomic
/// exchange and no barrier.
pub struct Lock<T> {
    held: AtomicBool,
    /// Present if threads may contend.
    scheduler: Cell<Option<&'static dyn Runtime>>,
    value: UnsafeCell<T>,
}

// SAFETY: with a scheduler the flag excludes other threads; without one, the constructor's caller does.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// # Safety
    /// Without a `scheduler`, two threads must never use the lock at once.
    pub(crate) const unsafe fn new(value: T, scheduler: Option<&'static dyn Runtime>) -> Self {
        Self {
            held: AtomicBool::new(false),
            scheduler: Cell::new(scheduler),
            value: UnsafeCell::new(value),
        }
    }

    /// Changes whether threads may contend.
    ///
    /// # Safety
    /// As for the constructor; and no thread may be holding or taking the lock.
    pub(crate) unsafe fn set_scheduler(&self, scheduler: Option<&'static dyn Runtime>) {
        self.scheduler.set(scheduler);
    }

    #[inline(always)]
    fn scheduler(&self) -> Option<&'static dyn Runtime> {
        self.scheduler.get()
    }

    /// Takes the lock. A thread that already holds it panics, or at the highest level waits for ever.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.scheduler().is_some() || self.held.load(Ordering::Relaxed) {
            self.contend();
        } else {
            self.held.store(true, Ordering::Relaxed);
        }
        Guard(self)
    }

    /// Runs `work` on the value if no thread can contend for it, at less cost than a guard has.
    #[inline(always)]
    pub(crate) fn if_uncontended<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        if self.scheduler().is_some() || self.held.load(Ordering::Relaxed) {
            return None;
        }
        self.held.store(true, Ordering::Relaxed);
        // SAFETY: the flag is set, as it is for a guard.
        let result = work(unsafe { &mut *self.value.get() });
        self.held.store(false, Ordering::Relaxed);
        result
    }

    #[cold]
    fn contend(&self) {
        let scheduler = self.scheduler().expect("MPI was called from inside one of its own calls");
        let mut spins = 0..SPINS_BEFORE_YIELDING;
        while self.held.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_err()
        {
            match spins.next() {
                Some(_) => spin_loop(),
                None => scheduler.yield_now(),
            }
        }
    }
}

/// The use of a [`Lock`]'s value, until it is dropped.
pub struct Guard<'a, T>(&'a Lock<T>);

// SAFETY: a shared guard only gives shared references to the value.
unsafe impl<T: Sync> Sync for Guard<'_, T> {}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        match self.0.scheduler() {
            Some(_) => self.0.held.store(false, Ordering::Release),
            None => self.0.held.store(false, Ordering::Relaxed),
        }
    }
}
