//! Prints the stack of a rank that crashes, and then lets the signal kill it as usual.
//!
//! The handler trusts neither the heap nor the stack. It allocates nothing and has a stack of its
//! own. A second fault or an alarm cuts its report short, at worst to bare addresses, and the rank
//! still dies of the first signal.

mod threads;

use std::ffi::{c_int, c_void};
use std::fmt::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::{mem, process, ptr, slice};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use crate::stack::{self, DEPTH, Frame, SYMBOLS_TIMEOUT};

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
    instruction: OnceLock::new(),
    stack: [const { AtomicUsize::new(0) }; _],
    has_sought_symbols: AtomicBool::new(false),
    is_reported: AtomicBool::new(false),
};

struct Crash {
    thread: AtomicUsize,
    signal: AtomicI32,
    /// The address that could not be accessed.
    address: OnceLock<usize>,
    /// The one that the signal interrupted, if the handler was told.
    instruction: OnceLock<usize>,
    /// Return addresses, and then zeros. The first few are the handler's own.
    stack: [AtomicUsize; DEPTH],
    has_sought_symbols: AtomicBool,
    is_reported: AtomicBool,
}

/// Handles each fatal signal that the program has left to its default action. Call this before the
/// BTLs open: their SIGBUS handlers pass on to the previous one what is not theirs.
pub fn install() {
    PROCESS.get_or_init(process::id);
    // This loads the unwinder and finds this library, which the handler could not do.
    stack::callers(&mut [0]);
    give_thread_a_signal_stack();
    SIGNALS.into_iter().filter(|&it| action(it).sa_sigaction == libc::SIG_DFL).for_each(catch);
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

fn action(signal: Signal) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as c_int, ptr::null(), &mut action);
        action
    }
}

fn catch(signal: Signal) {
    set_handler(signal, SigHandler::SigAction(handle));
}

fn set_handler(signal: Signal, handler: SigHandler) {
    let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: only this module's handlers are passed, and they are written for any context.
    let _ = unsafe { sigaction(signal, &action) };
}

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Ok(signal) = Signal::try_from(number) else { return };
    // A program that restores this handler with `signal`, or calls it from one that was installed
    // that way, leaves garbage in the last two arguments.
    let has_details = action(signal).sa_flags & libc::SA_SIGINFO != 0;
    let (info, context) = match has_details {
        // SAFETY: the pointers are the kernel's, or null from a handler that chains without them.
        true => unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_ref()) },
        false => (None, None),
    };
    let thread = this_thread();
    // Otherwise a process has sent the signal, or the kernel has with no details.
    let fault = info.filter(|it| it.si_code > 0 && it.si_code != libc::SI_KERNEL);
    if PROCESS.get() == Some(&process::id()) {
        match CRASH.thread.compare_exchange(0, thread, SeqCst, SeqCst) {
            Ok(_) => CRASH.record(signal, fault, context),
            Err(first) if first == thread || signal == Signal::SIGALRM => return CRASH.give_up(),
            Err(_) => threads::stay(number),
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

/// Has a fault of this thread, or a step that takes too long, enter the handler again.
fn catch_second_signals() {
    let second_signals = SIGNALS.into_iter().chain([Signal::SIGALRM]);
    second_signals.clone().for_each(catch);
    let _ = SigSet::from_iter(second_signals).thread_unblock();
    nix::unistd::alarm::set(2 * SYMBOLS_TIMEOUT.as_secs() as u32);
}

fn this_thread() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl Crash {
    fn is_in_this_thread(&self) -> bool {
        self.thread.load(SeqCst) == this_thread()
    }

    fn record(
        &self,
        signal: Signal,
        fault: Option<&libc::siginfo_t>,
        context: Option<&libc::ucontext_t>,
    ) {
        self.signal.store(signal as c_int, SeqCst);
        threads::stop_others();
        if let Some(context) = context {
            self.instruction.get_or_init(|| program_counter(context));
        }
        if let (Signal::SIGSEGV | Signal::SIGBUS, Some(fault)) = (signal, fault) {
            // SAFETY: these faults have an address.
            self.address.get_or_init(|| unsafe { fault.si_addr() }.addr());
        }
        catch_second_signals();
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

    /// Prints the report, once. It is one write, so that other ranks' lines do not split it. Only the
    /// first attempt looks for symbols, since that may be what has failed.
    fn report(&self) {
        let with_symbols = !self.has_sought_symbols.swap(true, SeqCst);
        if with_symbols {
            catch_second_signals();
        }
        let mut text = heapless::String::<{ 16 << 10 }>::new();
        // If the text is full, the innermost frames are there.
        let _ = self.describe(&mut text, with_symbols);
        let lines = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        if !self.is_reported.swap(true, SeqCst) {
            // SAFETY: the call only reads the text.
            unsafe { libc::write(libc::STDERR_FILENO, lines.as_ptr().cast(), lines.len()) };
        }
    }

    fn describe(&self, text: &mut dyn Write, with_symbols: bool) -> fmt::Result {
        let who = RANK.get().map_or("a rank in MPI_Init", String::as_str);
        let signal = Signal::try_from(self.signal.load(SeqCst)).map_or("a signal", Signal::as_str);
        write!(text, "k2mpi: {who} crashed with {signal}")?;
        self.address.get().map_or(Ok(()), |it| write!(text, " at address {it:#x}"))?;
        writeln!(text)?;

        let (mut numbers, mut written) = (0.., Ok(()));
        let mut list = |frame: &Frame| {
            let number = numbers.next().unwrap_or(0);
            written = written.and_then(|()| writeln!(text, "  #{number} {frame}"));
        };
        match with_symbols {
            true => stack::resolve_to_main(&self.addresses(), list),
            false => self.addresses().into_iter().for_each(|it| list(&Frame::bare(it))),
        }
        written
    }

    /// The interrupted instruction, and then the calls that led to it.
    fn addresses(&self) -> heapless::Vec<usize, DEPTH> {
        let unwound = self.stack.iter().map(|it| it.load(SeqCst)).take_while(|&it| it != 0);
        // Above the handler's frames is the C library's return from a signal.
        let interrupted =
            || unwound.clone().skip_while(|it| stack::own_range().contains(it)).nth(1);
        let instruction = self.instruction.get().copied().or_else(interrupted);
        // A return address may already belong to the next line.
        let callers = unwound.skip_while(|&it| Some(it) != instruction).skip(1).map(|it| it - 1);
        instruction.into_iter().chain(callers).collect()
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
