//! The signals of a host-built core. A fault in shared memory goes to the model, which allows the
//! access or names the mistake. Any other signal stands in for an exception of the real core.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;

use k2mpi_runtime::dsp::ImageFile;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::program::try_with_dsp;
use super::stack;

const CRASHES: [Signal; 6] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGABRT,
    Signal::SIGTRAP,
];

/// The size of the signal stack. The kernel may have overflowed its own.
const SPARE_STACK_BYTES: usize = 512 << 10;

/// The loaded image.
pub struct Program {
    pub path: PathBuf,
    /// `k2dsp_exception`.
    pub exception: extern "C" fn(u32, u32),
}

static PROGRAM: OnceLock<Program> = OnceLock::new();

/// Installs the handler. Until [`watch`], it only ends the process.
pub fn catch() -> nix::Result<()> {
    // The exception handler stores to shared memory, and so faults in its turn.
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_NODEFER;
    let action = SigAction::new(SigHandler::SigAction(handle), flags, SigSet::empty());
    // SAFETY: the handler uses the model only if it has interrupted the image, which holds no lock.
    CRASHES.into_iter().try_for_each(|signal| unsafe { sigaction(signal, &action) }.map(drop))
}

/// Has the handler serve `program`, which is about to run on this thread.
pub fn watch(program: Program) -> nix::Result<()> {
    PROGRAM.get_or_init(|| program);
    let spare = vec![0_u8; SPARE_STACK_BYTES].leak();
    let spare =
        libc::stack_t { ss_sp: spare.as_mut_ptr().cast(), ss_flags: 0, ss_size: spare.len() };
    // SAFETY: the stack is never freed.
    nix::errno::Errno::result(unsafe { libc::sigaltstack(&spare, ptr::null_mut()) })?;
    SigSet::from_iter(CRASHES).thread_unblock()
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes the signal's details.
    let address = unsafe { (*info).si_addr() }.cast::<u8>();
    let is_fault = signal == libc::SIGSEGV;
    let Some(program) = PROGRAM.get() else { return end_by(signal) };
    let overflow = is_fault.then(|| stack::describe_overflow(address)).flatten();
    let outcome = try_with_dsp(|dsp| {
        let allowed = overflow.map_or_else(|| Ok(is_fault && dsp.handle_fault(address)?), Err);
        allowed.unwrap_or_else(|mistake| {
            dsp.raise(&format!("{mistake}, {}", ImageFile::locate(&program.path, program.place())));
            // `mpirun` is about to end the job.
            loop {
                std::thread::park();
            }
        })
    });
    match outcome {
        Some(true) => {}
        Some(false) => (program.exception)(signal as u32, program.place()),
        None => end_by(signal),
    }
}

/// For a signal that is not the image's doing.
fn end_by(signal: c_int) {
    // SAFETY: both calls are safe in a handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

impl Program {
    /// The address in the image's file of the user's code that is running. If that has called the
    /// DSP library, as for `memcpy`, it is the address of the call.
    fn place(&self) -> u32 {
        let frames = k2mpi_runtime::frames_in_module_of(self.exception as usize);
        let frames = Vec::from_iter(frames.into_iter().map(|it| it as u32));
        let is_users =
            |&&at: &&u32| !ImageFile::locate(&self.path, at).contains("/share/k2mpi/dsp/");
        frames.iter().find(is_users).or(frames.first()).map_or(0, |&at| at)
    }
}
