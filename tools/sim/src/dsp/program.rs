//! `k2mpi dsp-core`: the process of one virtual DSP core. It loads the image as a shared library,
//! and gives it access to the model through the function table of `machine.h`.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;
use std::{mem, ptr, thread};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use k2mpi_model::{Cluster, Dsp, DspRun};
use k2mpi_runtime::dsp::MODEL_SYMBOL;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// An idle core backs off from the first sleep to the longest, so that hundreds can share a host.
const FIRST_SLEEP: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
/// The signals that stand in for the core's exceptions.
const CRASHES: [Signal; 6] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGABRT,
    Signal::SIGTRAP,
];
/// The size of the signal stack. The DSP kernel may have overflowed its own.
const SPARE_STACK_BYTES: usize = 256 << 10;

/// The arguments of `k2mpi dsp-core`: the model's descriptor, the core's identity, and the image.
#[derive(Args)]
pub struct Arguments {
    cluster: RawFd,
    node: usize,
    core: usize,
    serial: u32,
    image: PathBuf,
}

/// `struct k2dsp_machine`.
#[repr(C)]
struct Machine {
    read: extern "C" fn(u32) -> u32,
    write: extern "C" fn(u32, u32),
    fence: extern "C" fn(),
    rest: extern "C" fn(),
    pointer: extern "C" fn(u32) -> *mut u8,
    address: extern "C" fn(*const u8) -> u32,
    core: u32,
}

thread_local! {
    static DSP: RefCell<Option<Dsp>> = const { RefCell::new(None) };
    static NEXT_SLEEP: Cell<Duration> = const { Cell::new(FIRST_SLEEP) };
}
static EXCEPTION: OnceLock<extern "C" fn(u32, u32)> = OnceLock::new();

impl Arguments {
    /// Runs the image until the process is killed.
    pub fn run(self) -> Result<ExitCode> {
        let Self { cluster, node, core, serial, image } = self;
        // This comes first so that the model's SIGBUS handler, installed later, runs before ours
        // and can report a full disk.
        catch_crashes()?;
        // SAFETY: `mpirun` left it open for this purpose.
        let cluster = Cluster::inherit(unsafe { OwnedFd::from_raw_fd(cluster) })?;
        DSP.set(Some(Dsp::new(cluster, DspRun { node, core, serial })?));

        let path = CString::new(image.as_os_str().as_bytes())?;
        // SAFETY: running this file is what the user asked for.
        let library = loaded(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) })?;
        // SAFETY: the library is open.
        let symbol = |name: &CStr| loaded(unsafe { libc::dlsym(library, name.as_ptr()) });
        let machine = Machine { read, write, fence, rest, pointer, address, core: core as u32 };
        // SAFETY: `machine.h` and `port.h` give the symbols these types.
        let (main, exception) = unsafe {
            symbol(MODEL_SYMBOL)?.cast::<Machine>().write(machine);
            (
                mem::transmute::<*mut c_void, extern "C" fn()>(symbol(c"k2dsp_main")?),
                mem::transmute::<*mut c_void, extern "C" fn(u32, u32)>(symbol(c"k2dsp_exception")?),
            )
        };
        EXCEPTION.get_or_init(|| exception);
        main();
        bail!("the DSP's program returned")
    }
}

fn loaded(address: *mut c_void) -> Result<*mut c_void> {
    // SAFETY: after a failure, `dlerror` gives a string.
    let cause = || unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
    Some(address).filter(|it| !it.is_null()).ok_or_else(|| anyhow!("{}", cause()))
}

fn catch_crashes() -> nix::Result<()> {
    extern "C" fn crashed(signal: c_int) {
        match EXCEPTION.get() {
            Some(exception) => exception(signal as u32, 0),
            // SAFETY: both calls are safe in a handler. No program is loaded yet to report this.
            None => unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            },
        }
    }
    let spare = vec![0_u8; SPARE_STACK_BYTES].leak();
    let stack =
        libc::stack_t { ss_sp: spare.as_mut_ptr().cast(), ss_flags: 0, ss_size: spare.len() };
    let action = SigAction::new(SigHandler::Handler(crashed), SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the stack is never freed. The handler interrupts only the kernel, and never returns.
    unsafe {
        nix::errno::Errno::result(libc::sigaltstack(&stack, ptr::null_mut()))?;
        CRASHES.into_iter().try_for_each(|signal| sigaction(signal, &action).map(drop))
    }
}

fn with_dsp<T>(work: impl FnOnce(&mut Dsp) -> T) -> T {
    DSP.with_borrow_mut(|dsp| work(dsp.as_mut().expect("a core has only one thread")))
}

extern "C" fn read(register: u32) -> u32 {
    with_dsp(|dsp| dsp.read(register))
}

extern "C" fn write(register: u32, value: u32) {
    with_dsp(|dsp| dsp.write(register, value));
}

extern "C" fn fence() {
    if with_dsp(Dsp::fence) {
        NEXT_SLEEP.set(FIRST_SLEEP);
        // SAFETY: this flushes every stream, so that what a kernel prints is not lost with it.
        unsafe { libc::fflush(ptr::null_mut()) };
    }
}

extern "C" fn rest() {
    thread::sleep(NEXT_SLEEP.replace(LONGEST_SLEEP.min(NEXT_SLEEP.get() * 3 / 2)));
}

extern "C" fn pointer(address: u32) -> *mut u8 {
    with_dsp(|dsp| dsp.pointer(address))
}

extern "C" fn address(pointer: *const u8) -> u32 {
    with_dsp(|dsp| dsp.address(pointer))
}
