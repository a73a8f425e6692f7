//! The futex in shared memory on which a waiting rank sleeps, whichever BTLs it uses.
//!
//! ```text
//! waiting rank                     sender
//!   ticket = arm()                   publishes a message
//!   polls once more                  ring(): if armed, changes the word and wakes the futex
//!   sleep(ticket), unless the word has changed
//! ```
//!
//! Ringing a rank that is awake costs one load, from a line that nobody writes. There is no fence
//! between the sender's store of its message and that load, so a ring can be missed just as the
//! rank arms. The first sleep after arming must therefore be short.

mod word;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::libc;
use nix::sys::time::TimeSpec;

use crate::SharedMemory;

/// Two cache lines each, because some processors fetch lines in pairs.
const SPACING: usize = 128;

/// A doorbell for each rank on a machine.
#[derive(Clone, Debug)]
pub struct Doorbells(Arc<SharedMemory>);

impl Doorbells {
    /// Makes `count` doorbells.
    pub fn create(count: usize) -> io::Result<Self> {
        SharedMemory::create(count.max(1) * SPACING, None).map(|memory| Self(memory.into()))
    }

    /// Maps doorbells that another process made.
    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        SharedMemory::open(descriptor).map(|memory| Self(memory.into()))
    }

    /// The doorbell at `index`, if there are so many.
    pub fn get(&self, index: usize) -> Option<Doorbell> {
        (index < self.0.size() / SPACING).then(|| Doorbell {
            // SAFETY: the index was just checked.
            word: unsafe { self.0.start().add(index * SPACING).cast() },
            _memory: self.0.clone(),
        })
    }
}

impl AsFd for Doorbells {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One rank's doorbell.
#[derive(Clone, Debug)]
pub struct Doorbell {
    word: NonNull<AtomicU32>,
    _memory: Arc<SharedMemory>,
}

// SAFETY: the pointer is only used as a shared reference to an atomic.
unsafe impl Send for Doorbell {}
// SAFETY: as for `Send`.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// Wakes the rank's threads, if the doorbell is armed.
    #[inline]
    pub fn ring(&self) {
        word::ring(self.word(), || self.wake());
    }

    /// Like [`Doorbell::ring`], with the fence that keeps it from being missed.
    pub fn ring_fenced(&self) {
        word::ring_fenced(self.word(), || self.wake());
    }

    /// Announces that the rank is about to sleep, and returns the ticket for [`Doorbell::sleep`].
    /// The rank must poll once more in between.
    pub fn arm(&self) -> u32 {
        word::arm(self.word())
    }

    /// Sleeps for at most `limit`, and not at all if the bell has rung since `ticket` was taken.
    pub fn sleep(&self, ticket: u32, limit: Duration) {
        self.futex(libc::FUTEX_WAIT, ticket, Some(TimeSpec::from_duration(limit).as_ref()));
    }

    /// Asks the rank to report what it is waiting for, as the launcher does when a job hangs.
    pub fn request_report(&self) {
        self.report_request().store(1, Ordering::SeqCst);
        self.ring_fenced();
    }

    /// Returns and clears the flag that [`Doorbell::request_report`] sets.
    #[inline]
    pub fn take_report_request(&self) -> bool {
        self.report_request().load(Ordering::Relaxed) != 0
            && self.report_request().swap(0, Ordering::SeqCst) != 0
    }

    #[inline]
    fn report_request(&self) -> &AtomicU32 {
        // SAFETY: the next word is within the doorbell's spacing.
        unsafe { self.word.add(1).as_ref() }
    }

    fn wake(&self) {
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, None);
    }

    /// Every failure of these calls means "poll again", so the result is ignored.
    fn futex(&self, operation: i32, value: u32, limit: Option<&libc::timespec>) {
        let limit = limit.map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: both pointers are valid for the length of the call.
        unsafe { libc::syscall(libc::SYS_futex, self.word.as_ptr(), operation, value, limit) };
    }

    #[inline]
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, and `_memory` keeps it mapped.
        unsafe { self.word.as_ref() }
    }
}
