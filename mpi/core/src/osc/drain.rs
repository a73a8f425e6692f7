//! Keeps `MPI_Win_lock_all` from starving while other ranks keep opening new lock epochs.
//!
//! The starved rank requests a *drain*. While that request is open, a rank that holds no lock on
//! the window waits before it takes one. It waits once for each request, and for a limited time, so
//! a drain can delay a program but never deadlock it.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::active_message::Opcode;
use super::{ShmLocks, Window};
use crate::Result;

/// The longest that a rank waits for one drain.
const LONGEST_DELAY: Duration = Duration::from_millis(100);

/// Nothing wakes a waiter when a drain in shared memory ends, so it polls.
const POLL_PERIOD: Duration = Duration::from_micros(250);

/// A window's drain word counts the open requests in its low half, and all requests so far in its
/// high half.
const HALF: u32 = u16::BITS;

/// Opens or closes a request in a drain word.
pub fn note_request(word: &AtomicU32, is_open: bool) {
    match is_open {
        true => word.fetch_add(1 << HALF | 1, Relaxed),
        false => word.fetch_sub(1, Relaxed),
    };
}

impl Window {
    /// Opens or closes this rank's request that `ranks` begin no lock epoch.
    pub(super) fn request_drain(&self, ranks: &[usize], is_open: bool) {
        if self.shm_locks.is_some() {
            return note_request(self.drain_word(), is_open);
        }
        for &rank in ranks.iter().filter(|&&rank| self.check_reachable(rank).is_ok()) {
            // The origin records an error, and the next flush reports it.
            drop(self.send_control(rank, Opcode::Drain, is_open.into()));
        }
    }

    /// Waits for the current drain to end, unless this rank has already waited for it.
    pub(super) fn await_drain(&self) -> Result<()> {
        let is_draining = |word: u32| word as u16 != 0;
        let word = self.drain_word().load(Relaxed);
        if !is_draining(word) || self.drains_awaited.swap(word >> HALF, Relaxed) == word >> HALF {
            return Ok(());
        }
        let mpi = self.comm.mpi();
        let deadline = mpi.runtime().now() + LONGEST_DELAY;
        mpi.wait_checking_every(POLL_PERIOD, || {
            let has_ended = !is_draining(self.drain_word().load(Relaxed));
            (has_ended || mpi.runtime().now() >= deadline).then_some(())
        })
    }

    fn drain_word(&self) -> &AtomicU32 {
        self.shm_locks.as_ref().map_or(&self.exposure.drain_word, ShmLocks::drain_word)
    }
}
