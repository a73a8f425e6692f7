//! Keeps a failed access to a Hyperlink window from killing the process.
//!
//! The A15 reports such a load or store as an asynchronous abort, and carries on. A kernel with
//! KeyStone's PCIe driver swallows these aborts, so the lack of an error proves nothing: a load may
//! have returned junk. Any other kernel sends SIGBUS, which the handler here catches.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, compiler_fence};

use nix::libc;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    Copying,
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
        // SAFETY: for a window's abort, the handler only uses a thread-local that `succeeds` has
        // already set up. Any other SIGBUS is fatal, or goes to the previous handler.
        unsafe { signal::sigaction(Signal::SIGBUS, &action) }.ok()
    });
}

/// Runs `copy`, which accesses a window. Returns false if it raised SIGBUS.
#[inline(always)]
pub fn succeeds(copy: impl FnOnce()) -> bool {
    STATE.set(State::Copying);
    compiler_fence(Ordering::SeqCst);
    copy();
    // The barrier makes any abort arrive while the handler still expects one.
    k2mpi_bus::mmio::complete();
    STATE.replace(State::Outside) != State::Refused
}

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a signal's context.
    if STATE.get() != State::Outside && unsafe { is_asynchronous_abort(context) } {
        return STATE.set(State::Refused);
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
