//! The atomics and fences of the locks and of the shared-memory collectives. They are imported from
//! here so that the loom tests can substitute their own.

pub use core::hint::spin_loop;
pub use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// The light half of an asymmetric fence. It is a full fence whenever another thread runs the heavy
/// half, [`ProgressThread::fence_program`](crate::ProgressThread::fence_program).
#[inline(always)]
pub fn light_fence() {
    core::sync::atomic::compiler_fence(Ordering::SeqCst);
}
