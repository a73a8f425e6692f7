//! Prints the stack of a rank that crashes, and then lets the signal kill it as usual.
//!
//! The handler trusts neither the heap nor the stack. It allocates nothing and has a stack of its
//! own. A second fault or an alarm cuts its report short, and the rank still dies of the first
//! signal.

use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::{mem, process, ptr, slice};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use crate::stack::{self, DEPTH, SYMBOLS_TIMEOUT};

const SIGNALS: [Signal; 5] =
    [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGFPE, Signal::SIGILL, Signal::SIGABRT];

const SIGNAL_STACK_BYTES: usize = 512 << 10;

/// How the report names this process, once it has joined its job.
static RANK: OnceLock<String> = OnceLock::new();

/// The process that installed the handler. Its forked children are not ranks, and report nothing.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// The first crash. It is static so that a second fault, in the unwinder, can still report it.
static CRASH: Crash = Crash {
    thread: AtomicUsize::new(0),
    signal: AtomicI32::new(0),
    address: OnceLock::new(),
    instruction: AtomicUsize::new(0),
    stack: [const { AtomicUsize::new(0) }; _],
    is_reported: AtomicBool::new(false),
};

struct Crash {
    thread: AtomicUsize,
    signal: AtomicI32,
    /// The address that could not be accessed.
    address: OnceLock<usize>,
    instruction: AtomicUsize,
    /// Return addresses, and then zeros. The first few are the handler's own.
    stack: [AtomicUsize; DEPTH],
    is_reported: AtomicBool,
}

/// Handles each fatal signal that the program has left to its default action. Call this before the
/// BTLs open: their SIGBUS handlers pass on to the previous one what is not theirs.
pub fn install() {
    PROCESS.get_or_init(process::id);
    // This loads the unwinder, which the handler could not do.
    stack::unwind(&mut [0]);
    give_thread_a_signal_stack();
    SIGNALS.into_iter().filter(|&it| has_default_action(it)).for_each(catch);
}

/// Sets the name by which a report refers to this process.
pub(crate) fn name_rank(rank: u32, node: &str) {
    RANK.get_or_init(|| format!("rank {rank} on {node}"));
}

/// Lets the handler run after the calling thread has overflowed its stack.
fn give_thread_a_signal_stack() {
    static mut STACK: [u8; SIGNAL_STACK_BYTES] = [0; _];
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: a rank starts once, so only this thread's handlers use the array.
    unsafe {
        libc::sigaltstack(ptr::null(), &mut stack);
        if stack.ss_flags & libc::SS_DISABLE != 0 {
            let ss_sp = (&raw mut STACK).cast();
            stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
            libc::sigaltstack(&stack, ptr::null_mut());
        }
    }
}

fn has_default_action(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as c_int, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_DFL
    }
}

fn catch(signal: Signal) {
    set_handler(signal, SigHandler::SigAction(handle));
}

fn set_handler(signal: Signal, handler: SigHandler) {
    let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: `handle` is the only function passed, and it is written for any context.
    let _ = unsafe { sigaction(signal, &action) };
}

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Ok(signal) = Signal::try_from(number) else { return };
    // SAFETY: the pointers are the kernel's, or null from a handler that chains without them.
    let (info, context, thread) = unsafe {
        (info.as_ref(), context.cast::<libc::ucontext_t>().as_ref(), libc::pthread_self() as usize)
    };
    // Otherwise a process has sent the signal, or the kernel has with no details.
    let fault = info.filter(|it| it.si_code > 0 && it.si_code != libc::SI_KERNEL);
    if PROCESS.get() == Some(&process::id()) {
        match CRASH.thread.compare_exchange(0, thread, SeqCst, SeqCst) {
            Ok(_) => CRASH.record(signal, fault, context),
            Err(first) if first == thread => return CRASH.give_up(),
            // The first thread to crash is about to end the process.
            Err(_) if signal != Signal::SIGALRM => loop {
                nix::unistd::pause();
            },
            Err(_) => return CRASH.give_up(),
        }
        CRASH.report();
    }
    set_handler(signal, SigHandler::SigDfl);
    // The signal comes again once the handler has returned, so a core dump shows the crash itself.
    // A faulting instruction raises it by running again, unless it was an asynchronous bus error.
    if fault.is_none() || signal == Signal::SIGBUS {
        let _ = SigSet::from(signal).thread_block();
        let _ = raise(signal);
    }
}

impl Crash {
    fn record(
        &self,
        signal: Signal,
        fault: Option<&libc::siginfo_t>,
        context: Option<&libc::ucontext_t>,
    ) {
        self.signal.store(signal as c_int, SeqCst);
        self.instruction.store(context.map_or(0, program_counter), SeqCst);
        if let (Signal::SIGSEGV | Signal::SIGBUS, Some(fault)) = (signal, fault) {
            // SAFETY: these faults have an address.
            self.address.get_or_init(|| unsafe { fault.si_addr() }.addr());
        }
        let second_signals = SIGNALS.into_iter().chain([Signal::SIGALRM]);
        second_signals.clone().for_each(catch);
        let _ = SigSet::from_iter(second_signals).thread_unblock();
        nix::unistd::alarm::set(2 * SYMBOLS_TIMEOUT.as_secs() as u32);
        let start = self.stack.as_ptr().cast_mut().cast();
        // SAFETY: the atomics are laid out as integers, and only this thread writes them.
        stack::unwind(unsafe { slice::from_raw_parts_mut(start, DEPTH) });
    }

    /// After a second fault or the alarm, reports what is known and dies of the first signal.
    fn give_up(&self) {
        self.report();
        if let Ok(signal) = Signal::try_from(self.signal.load(SeqCst)) {
            set_handler(signal, SigHandler::SigDfl);
            let _ = SigSet::from(signal).thread_unblock();
            let _ = raise(signal);
        }
    }

    /// Prints the report, once. It is one write, so that other ranks' lines do not split it.
    fn report(&self) {
        if !self.is_reported.swap(true, SeqCst) {
            let mut text = heapless::String::<{ 16 << 10 }>::new();
            // If the text is full, the innermost frames are there.
            let _ = self.describe(&mut text);
            let lines = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
            // SAFETY: the call only reads the text.
            unsafe { libc::write(libc::STDERR_FILENO, lines.as_ptr().cast(), lines.len()) };
        }
    }

    fn describe(&self, text: &mut dyn Write) -> fmt::Result {
        let who = RANK.get().map_or("a rank in MPI_Init", String::as_str);
        let signal = Signal::try_from(self.signal.load(SeqCst)).map_or("a signal", Signal::as_str);
        write!(text, "k2mpi: {who} crashed with {signal}")?;
        self.address.get().map_or(Ok(()), |it| write!(text, " at address {it:#x}"))?;
        writeln!(text)?;

        let instruction = self.instruction.load(SeqCst);
        let unwound = self.stack.iter().map(|it| it.load(SeqCst)).take_while(|&it| it != 0);
        // A return address may already belong to the next line.
        let callers = unwound.skip_while(|&it| it != instruction).skip(1).map(|it| it - 1);
        let addresses: heapless::Vec<_, DEPTH> = [instruction].into_iter().chain(callers).collect();
        let (mut numbers, mut written) = (0.., Ok(()));
        stack::resolve_to_main(&addresses, |frame| {
            let number = numbers.next().unwrap_or(0);
            written = written.and_then(|()| writeln!(text, "  #{number} {frame}"));
        });
        written
    }
}

/// The address of the instruction that the signal interrupted.
fn program_counter(context: &libc::ucontext_t) -> usize {
    cfg_select! {
        target_arch = "x86_64" => context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize,
        target_arch = "arm" => context.uc_mcontext.arm_pc as usize,
        target_arch = "aarch64" => context.uc_mcontext.pc as usize,
        _ => 0,
    }
}
