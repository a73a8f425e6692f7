//! Locks for this crate's statics. Unlike the core's locks, these work before a thread level is
//! chosen, because any thread may use info objects and error codes at any time.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::platform::PLATFORM;

/// Held only briefly, and never across a user's callback.
pub type Lock<T> = spin::mutex::SpinMutex<T, Yield>;

pub struct Yield;

impl spin::RelaxStrategy for Yield {
    fn relax() {
        (PLATFORM.yield_now)();
    }
}

/// Whether the rank runs at `MPI_THREAD_MULTIPLE`.
pub static THREADED: AtomicBool = AtomicBool::new(false);

/// Does `work` on the value, taking the lock only if threads may be in MPI at once.
///
/// # Safety
/// Only calls that the thread level governs may use the lock, and `work` may not come back to it.
#[inline(always)]
pub unsafe fn lock_if_threaded<T, R>(lock: &Lock<T>, work: impl FnOnce(&mut T) -> R) -> R {
    let _guard = THREADED.load(Relaxed).then(|| lock_out_of_line(lock));
    // SAFETY: the guard keeps other threads out, or else the program has promised to.
    work(unsafe { &mut *lock.as_mut_ptr() })
}

#[cold]
fn lock_out_of_line<T>(lock: &Lock<T>) -> impl Drop {
    lock.lock()
}
