//! The doorbell's futex word. It is apart from the system calls so that loom can check it.

use std::sync::atomic::compiler_fence;

use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicU32, fence};

/// The low bit. The bits above it count the times that the bell was rung while armed.
const ARMED: u32 = 1;

/// Returns the ticket to sleep with. The caller must look for work once more before it sleeps.
pub fn arm(word: &AtomicU32) -> u32 {
    let ticket = word.fetch_or(ARMED, SeqCst) | ARMED;
    fence(SeqCst);
    ticket
}

/// Calls `wake` if the bell is armed. With no fence, that can miss a sleeper that is just arming.
#[inline]
pub fn ring(word: &AtomicU32, wake: impl FnOnce()) {
    compiler_fence(SeqCst);
    let state = word.load(Relaxed);
    if state & ARMED != 0 {
        disarm(word, state, wake);
    }
}

/// Like [`ring`], but never missed: either the sleeper's last poll sees the caller's earlier
/// stores, or the sleeper is woken.
pub fn ring_fenced(word: &AtomicU32, wake: impl FnOnce()) {
    fence(SeqCst);
    ring(word, wake);
}

#[cold]
fn disarm(word: &AtomicU32, armed: u32, wake: impl FnOnce()) {
    // If several senders ring together, only one makes the system call.
    if word.compare_exchange(armed, armed.wrapping_add(1), SeqCst, Relaxed).is_ok() {
        wake();
    }
}
