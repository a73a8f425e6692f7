//! Turns the SIGBUS of a full disk into a clear error message.
//!
//! A cluster's file is sparse, up to 4.4 GiB for each node, so its space cannot be allocated in
//! advance. When the kernel cannot fill a hole, it answers the store with SIGBUS, and there is no
//! call from which to return an error.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{OnceLock, RwLock};

use memmap2::MmapRaw;
use nix::libc;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

/// The address range of each guarded mapping, and the message for it. The message is made in
/// advance, since a signal handler cannot allocate.
static GUARDED: RwLock<Vec<(Range<usize>, String)>> = RwLock::new(Vec::new());

static PREVIOUS: OnceLock<Option<SigAction>> = OnceLock::new();

/// While this lives, a SIGBUS in its mapping ends the process with a message and status 1.
pub struct SigbusGuard(usize);

impl SigbusGuard {
    pub fn new(map: &MmapRaw, file: &File) -> Self {
        PREVIOUS.get_or_init(|| {
            let action =
                SigAction::new(SigHandler::SigAction(handle), SaFlags::SA_ONSTACK, SigSet::empty());
            // SAFETY: the handler makes only calls that are safe in one.
            unsafe { signal::sigaction(Signal::SIGBUS, &action) }.ok()
        });
        let path =
            std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        let message = format!(
            "k2mpi: cannot write to the virtual cluster in {}: No space left on device, or its file \
             has been cut short\n",
            path.parent().unwrap_or(&path).display()
        );
        let start = map.as_ptr().addr();
        GUARDED.write().expect("no holder panics").push((start..start + map.len(), message));
        Self(start)
    }
}

impl Drop for SigbusGuard {
    fn drop(&mut self) {
        GUARDED.write().expect("no holder panics").retain(|(range, _)| range.start != self.0);
    }
}

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    static HAS_REPORTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: the kernel passes the signal's details.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    // The lock is a futex. This code means that the thread was accessing a mapped file, which it
    // never does while it holds the lock.
    if code == libc::BUS_ADRERR
        && let Ok(guarded) = GUARDED.read()
        && let Some((_, message)) = guarded.iter().find(|(range, _)| range.contains(&address))
    {
        // SAFETY: all three calls are safe in a handler. Other threads that come here wait for the end.
        unsafe {
            while HAS_REPORTED.swap(true, SeqCst) {
                libc::pause();
            }
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(1);
        }
    }
    match PREVIOUS.get().copied().flatten().map(|action| action.handler()) {
        Some(SigHandler::SigAction(previous)) => previous(number, info, context),
        Some(SigHandler::Handler(previous)) => previous(number),
        _ => {
            // SAFETY: the default is no handler at all.
            let _ = unsafe { signal::signal(Signal::SIGBUS, SigHandler::SigDfl) };
            let _ = signal::raise(Signal::SIGBUS);
        }
    }
}
