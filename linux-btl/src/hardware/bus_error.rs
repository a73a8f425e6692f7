//! Turns the SIGBUS of a refused window access into an error value.
//!
//! A refused read aborts at its instruction. The handler puts plain memory under it, so that the
//! copy can run to its end. A refused write aborts some time later, and leaves nothing to mend.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, compiler_fence};

use nix::libc;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

use super::mapping::PAGE;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    Copying { start: usize, end: usize },
    Refused,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Outside) };
}

static PREVIOUS: OnceLock<Option<SigAction>> = OnceLock::new();

/// Installs the handler, once. Any other SIGBUS goes on to the one that was there before.
pub fn install() {
    PREVIOUS.get_or_init(|| {
        let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESTART;
        let action = SigAction::new(SigHandler::SigAction(handle), flags, SigSet::empty());
        // SAFETY: for a window's fault, the handler makes system calls and uses a thread-local that
        // `survives` has already set up. Any other is fatal, or the previous handler's to answer for.
        unsafe { signal::sigaction(Signal::SIGBUS, &action) }.ok()
    });
}

/// Runs `copy`, and says whether its accesses to `window` all went through. If not, those pages
/// may no longer be the device's.
#[inline]
pub fn survives(window: Range<usize>, copy: impl FnOnce()) -> bool {
    STATE.set(State::Copying { start: window.start, end: window.end });
    compiler_fence(Ordering::SeqCst);
    copy();
    // So that a late abort arrives while it is still expected.
    k2mpi_bus::mmio::complete();
    STATE.replace(State::Outside) != State::Refused
}

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and a SIGBUS has an address.
    let (address, late) = unsafe { ((*info).si_addr().addr(), is_asynchronous_abort(context)) };
    match STATE.get() {
        State::Copying { start, end }
            if (late || (start..end).contains(&address)) && cover(start..end) =>
        {
            STATE.set(State::Refused);
        }
        State::Refused if late => {}
        _ => match PREVIOUS.get().copied().flatten().map(|action| action.handler()) {
            Some(SigHandler::SigAction(previous)) => previous(number, info, context),
            Some(SigHandler::Handler(previous)) => previous(number),
            _ => {
                // SAFETY: the default is no handler at all.
                let _ = unsafe { signal::signal(Signal::SIGBUS, SigHandler::SigDfl) };
                let _ = signal::raise(Signal::SIGBUS);
            }
        },
    }
}

fn cover(window: Range<usize>) -> bool {
    let start = window.start - window.start % PAGE as usize;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the pages belong to a window's mapping, which its owner restores.
    unsafe { libc::mmap(start as _, window.end - start, access, flags, -1, 0) != libc::MAP_FAILED }
}

/// Reads the fault status register's code, in its long (LPAE) or short format.
#[cfg(target_arch = "arm")]
unsafe fn is_asynchronous_abort(context: *mut c_void) -> bool {
    // SAFETY: the caller passes a signal's context.
    let status = unsafe { (*context.cast::<libc::ucontext_t>()).uc_mcontext.error_code };
    if status & (1 << 9) != 0 { status & 0x3F == 0x11 } else { status & 0x40F == 0x406 }
}

#[cfg(not(target_arch = "arm"))]
unsafe fn is_asynchronous_abort(_: *mut c_void) -> bool {
    false
}
