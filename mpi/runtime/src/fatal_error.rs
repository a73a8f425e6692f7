//! What a rank does between an error that the program does not handle and the end of its job.

use std::ffi::c_int;
use std::fs;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use crate::launcher::print_diagnostic;
use crate::stack;

/// Stops in a debugger, if one is attached. Returns `cause` with the calling thread's stack.
pub fn explain(cause: &str) -> String {
    if is_traced() {
        print_diagnostic(&format!("fatal error: {cause}"));
        breakpoint();
    }
    let frames = stack::describe_callers().into_iter().enumerate();
    frames.fold(cause.into(), |text, (number, frame)| format!("{text}\n  #{number} {frame}"))
}

fn is_traced() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter_map(|it| it.strip_prefix("TracerPid:")).any(|pid| pid.trim() != "0")
}

/// A debugger stops at SIGTRAP. Any other tracer, such as strace, passes it on to the empty handler.
fn breakpoint() {
    extern "C" fn ignore(_: c_int) {}
    let action = SigAction::new(SigHandler::Handler(ignore), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    let _ = unsafe { sigaction(Signal::SIGTRAP, &action) };
    let _ = SigSet::from(Signal::SIGTRAP).thread_unblock();
    let _ = raise(Signal::SIGTRAP);
}
