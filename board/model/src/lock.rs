//! A mutex in shared memory that survives the death of its holder.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use nix::libc;

/// A robust, process-shared POSIX mutex. The padding gives it one size under every C library.
#[repr(C, align(64))]
pub struct RobustMutex(UnsafeCell<libc::pthread_mutex_t>);

/// Holds the mutex until dropped.
pub struct Guard<'a> {
    mutex: &'a RobustMutex,
    /// The last holder died, perhaps half-way through a change.
    pub inherited: bool,
}

impl RobustMutex {
    /// Initialises a mutex in zeroed memory.
    ///
    /// # Safety
    /// Nobody may be using it.
    pub unsafe fn initialise(&self) {
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the attributes are initialised first, and the mutex is ours alone.
        unsafe {
            libc::pthread_mutexattr_init(attributes);
            libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.0.get(), attributes);
            libc::pthread_mutexattr_destroy(attributes);
        }
    }

    pub fn lock(&self) -> Guard<'_> {
        // Most holders leave within a microsecond, which is less than a sleep costs.
        for _ in 0..64 {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            (0..4).for_each(|_| std::hint::spin_loop());
        }
        // SAFETY: the mutex was initialised when its file was made.
        self.acquired(unsafe { libc::pthread_mutex_lock(self.0.get()) })
    }

    pub fn try_lock(&self) -> Option<Guard<'_>> {
        // SAFETY: as in `lock`.
        let status = unsafe { libc::pthread_mutex_trylock(self.0.get()) };
        (status != libc::EBUSY).then(|| self.acquired(status))
    }

    fn acquired(&self, status: libc::c_int) -> Guard<'_> {
        let inherited = status == libc::EOWNERDEAD;
        if inherited {
            // SAFETY: this thread holds the mutex.
            unsafe { libc::pthread_mutex_consistent(self.0.get()) };
        } else {
            assert_eq!(status, 0, "the virtual cluster's lock is damaged");
        }
        Guard { mutex: self, inherited }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread holds the mutex, since a guard cannot be sent to another.
        unsafe { libc::pthread_mutex_unlock(self.mutex.0.get()) };
    }
}
