//! The thread that serves a rank's windows while its program computes.
//!
//! It exists only while some window needs it, and does nothing while the program itself makes
//! progress. It uses the engine and the windows' services and nothing else, so only their locks
//! have to be real ones, and no function of the user's ever runs on it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::Mpi;

/// The thread, and how many windows want it.
#[derive(Default)]
pub(crate) struct Roster {
    windows: usize,
    on_duty: Option<(Arc<AtomicBool>, Box<dyn Send>)>,
}

/// One window's claim on the thread.
pub(crate) struct Deputy(Mpi);

impl Deputy {
    pub fn engage(mpi: Mpi) -> Self {
        let mut roster = mpi.roster();
        roster.windows += 1;
        if roster.on_duty.is_none() {
            let is_dismissed = Arc::new(AtomicBool::new(false));
            let (seen_dismissed, mut last_seen) = (is_dismissed.clone(), 0);
            let look_in = Box::new(move || mpi.stand_in(&mut last_seen, &seen_dismissed));
            // SAFETY: the engine is not locked here, and the thread has not started or never will.
            unsafe {
                mpi.share_engine(true);
                roster.on_duty = mpi.runtime().repeat(look_in).map(|thread| (is_dismissed, thread));
                if roster.on_duty.is_none() {
                    mpi.share_engine(false);
                }
            }
        }
        Self(mpi)
    }
}

impl Drop for Deputy {
    fn drop(&mut self) {
        let mut roster = self.0.roster();
        roster.windows -= 1;
        if roster.windows == 0 {
            roster.dismiss(self.0);
        }
    }
}

impl Roster {
    pub fn dismiss(&mut self, mpi: Mpi) {
        if let Some((is_dismissed, thread)) = self.on_duty.take() {
            is_dismissed.store(true, Ordering::SeqCst);
            mpi.runtime().wake();
            drop(thread);
            // SAFETY: the engine is not locked here, and the thread has ended.
            unsafe { mpi.share_engine(false) };
        }
    }
}
