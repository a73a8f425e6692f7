//! The core's lock: a spin lock that is only as costly as the thread level needs.
//!
//! At `MPI_THREAD_MULTIPLE` it is an ordinary spin lock, which yields after a while. Below that it is
//! *biased* towards the program, which takes it with plain loads and stores. The progress thread can
//! still *borrow* it, by Dekker's protocol with an asymmetric fence: the thread runs a heavy fence
//! (`membarrier` on Linux) on behalf of the program, which has only a compiler fence.
//!
//! ```text
//! program (`enter`)                 progress thread (`borrow`)
//!   program = INSIDE                  state = HELD
//!   light fence                       heavy fence
//!   state is BIASED? it has the lock  program is STILL_OUTSIDE? it has the lock
//!   if not: back out, and `contend`   if not: back out, and restore the bias
//! ```
//!
//! At least one of them sees the other's store. After a borrow the lock is `FREE`, until the thread
//! restores the bias or the program does so with one atomic exchange.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};

use crate::Runtime;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, light_fence, spin_loop};

const SPINS_BEFORE_YIELDING: u32 = 64;

// The values of `Lock::program`.
const OUTSIDE: u32 = 0;
const INSIDE: u32 = 1;
/// The program has not taken the lock since the progress thread wrote this.
const STILL_OUTSIDE: u32 = 2;

// The values of `Lock::state`.
const BIASED: u32 = 0;
const FREE: u32 = 1;
const HELD: u32 = 2;

/// A lock for short critical sections, made by [`Mpi::new_lock`](crate::Mpi::new_lock).
///
/// Below [`ThreadLevel::Multiple`](crate::ThreadLevel::Multiple) it is a plain flag, with no atomic
/// exchange and no barrier.
pub struct Lock<T> {
    program: AtomicU32,
    state: AtomicU32,
    /// Present, to yield through, if several threads may contend. The lock is then never biased.
    scheduler: Option<&'static dyn Runtime>,
    value: UnsafeCell<T>,
}

// SAFETY: `state` keeps threads apart, or while it is `BIASED`, the constructor's caller does.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// # Safety
    /// Without a `scheduler`, two threads must never use the lock at once, except to borrow it.
    pub(crate) unsafe fn new(value: T, scheduler: Option<&'static dyn Runtime>) -> Self {
        Self {
            program: AtomicU32::new(OUTSIDE),
            state: AtomicU32::new(if scheduler.is_some() { FREE } else { BIASED }),
            scheduler,
            value: UnsafeCell::new(value),
        }
    }

    /// Takes the lock. A thread that already holds it panics, or deadlocks at `MPI_THREAD_MULTIPLE`.
    #[inline]
    pub fn lock(&self) -> LockGuard<'_, T> {
        self.try_biased().unwrap_or_else(|| self.contend(self.scheduler))
    }

    /// Takes the lock if it is biased.
    #[inline(always)]
    pub(crate) fn try_biased(&self) -> Option<LockGuard<'_, T>> {
        self.enter().then(|| LockGuard(self))
    }

    /// Runs `work` on the value if the lock is biased, at less cost than a guard has.
    #[inline(always)]
    pub(crate) fn if_biased<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        if !self.enter() {
            return None;
        }
        // SAFETY: the program is inside, as it is for a guard.
        let result = work(unsafe { &mut *self.value.get() });
        self.leave();
        result
    }

    #[inline(always)]
    fn enter(&self) -> bool {
        if self.program.load(Relaxed) == INSIDE {
            return false;
        }
        self.program.store(INSIDE, Relaxed);
        light_fence();
        let is_biased = self.state.load(Relaxed) == BIASED;
        light_fence();
        if !is_biased {
            self.program.store(OUTSIDE, Relaxed);
        }
        is_biased
    }

    #[inline(always)]
    fn leave(&self) {
        light_fence();
        self.program.store(OUTSIDE, Relaxed);
    }

    /// Takes a lock that is shared, or has been borrowed. It yields to the holder through `scheduler`.
    #[cold]
    pub(crate) fn contend(&self, scheduler: Option<&dyn Runtime>) -> LockGuard<'_, T> {
        let is_shared = self.scheduler.is_some();
        let is_reentered = !is_shared && self.program.load(Relaxed) == INSIDE;
        assert!(!is_reentered, "MPI was called from inside one of its own calls");
        let mut spins = 0..SPINS_BEFORE_YIELDING;
        loop {
            let taken = if is_shared { HELD } else { BIASED };
            let was_free = self.state.compare_exchange(FREE, taken, Acquire, Relaxed).is_ok();
            if if is_shared { was_free } else { self.enter() } {
                return LockGuard(self);
            }
            match scheduler.filter(|_| spins.next().is_none()) {
                Some(scheduler) => scheduler.yield_now(),
                None => spin_loop(),
            }
        }
    }

    /// Runs `work` on the value from another thread, unless the program is using the lock.
    ///
    /// # Safety
    /// Only one thread may borrow. `heavy_fence` must be a full fence in every thread of the process.
    pub(crate) unsafe fn borrow<R>(
        &self,
        heavy_fence: impl FnOnce(),
        work: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        self.watch();
        if self.is_program_away() && self.state.load(Relaxed) == BIASED {
            self.state.store(HELD, Relaxed);
            // Either the program's next `enter` sees that store, or its store is seen here.
            heavy_fence();
            if !self.is_program_away() {
                self.state.store(BIASED, Relaxed);
                return None;
            }
            return Some(self.while_held(work));
        }
        self.borrow_again(work)
    }

    /// Like [`Lock::borrow`], with no fence. It succeeds only if the lock has stayed unbiased since.
    pub(crate) fn borrow_again<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let take = || self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok();
        (self.is_program_away() && take()).then(|| self.while_held(work))
    }

    /// Restores the bias after borrowing, so that the program need not.
    ///
    /// # Safety
    /// As for [`Lock::borrow`].
    pub(crate) unsafe fn give_back(&self, heavy_fence: impl FnOnce()) {
        if self.scheduler.is_none() && self.state.load(Relaxed) == FREE {
            // The program reads the state with no fence of its own.
            heavy_fence();
            let _ = self.state.compare_exchange(FREE, BIASED, Relaxed, Relaxed);
        }
    }

    /// Starts to watch for the program's next use of the lock.
    pub(crate) fn watch(&self) {
        let _ = self.program.compare_exchange(OUTSIDE, STILL_OUTSIDE, Relaxed, Relaxed);
    }

    /// Whether the program has left the lock alone since it was last watched.
    pub(crate) fn is_program_away(&self) -> bool {
        self.program.load(Relaxed) == STILL_OUTSIDE
    }

    fn while_held<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: this thread has made the state `HELD`, and the program is not inside.
        let result = work(unsafe { &mut *self.value.get() });
        self.state.store(FREE, Release);
        result
    }
}

/// Holds a [`Lock`] and gives access to its value, until it is dropped.
pub struct LockGuard<'a, T>(&'a Lock<T>);

// SAFETY: a shared guard only gives shared references to the value.
unsafe impl<T: Sync> Sync for LockGuard<'_, T> {}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for LockGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        match self.0.scheduler {
            Some(_) => self.0.state.store(FREE, Release),
            None => self.0.leave(),
        }
    }
}
