//! `k2mpi dsp-core`: the process of one virtual DSP core. It loads a host-built image as a shared
//! library, and gives it access to the model through the function table of `machine.h`.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Instant;
use std::{mem, ptr, thread};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use k2mpi_model::{Cluster, Dsp, DspRun, WriteLog};
use k2mpi_runtime::dsp::{ImageFile, MODEL_SYMBOL};
use nix::libc;

use super::backoff::Backoff;
use super::signals::{self, Program};
use super::{interpreter, stack};

/// The arguments of `k2mpi dsp-core`: the descriptors of the model and of the job's
/// [`WriteLog`], the core's identity, and the image.
#[derive(Args)]
pub struct Arguments {
    cluster: RawFd,
    log: RawFd,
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
    cycles: extern "C" fn() -> u64,
    idle: extern "C" fn(),
}

thread_local! {
    static DSP: RefCell<Option<Dsp>> = const { RefCell::new(None) };
    static BACKOFF: RefCell<Backoff> = RefCell::default();
}

impl Arguments {
    /// Runs the image until the process is killed.
    pub fn run(self) -> Result<ExitCode> {
        let Self { cluster, log, node, core, serial, image } = self;
        // This comes first so that the model's SIGBUS handler, installed later, runs before ours
        // and can report a full disk.
        signals::catch()?;
        // SAFETY: `mpirun` left them open for this purpose.
        let [cluster, log] = [cluster, log].map(|it| unsafe { OwnedFd::from_raw_fd(it) });
        let (cluster, log) = (Cluster::inherit(cluster)?, WriteLog::inherit(log));
        let run = DspRun { node, core, serial };
        let dsp = Dsp::new(cluster.clone(), run, &log)?;
        if ImageFile::read(&image)? != ImageFile::Host {
            return interpreter::run(cluster, run, dsp, &image);
        }
        let thread = thread::Builder::new().stack_size(stack::THREAD_BYTES);
        let thread = thread.spawn(move || run_image(dsp, core, image))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Loads a host-built image, and runs it on this thread.
fn run_image(dsp: Dsp, core: usize, image: PathBuf) -> Result<ExitCode> {
    DSP.set(Some(dsp));
    let path = CString::new(image.as_os_str().as_bytes())?;
    // SAFETY: running this file is what the user asked for.
    let library = loaded(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) })?;
    // SAFETY: the library is open.
    let symbol = |name: &CStr| loaded(unsafe { libc::dlsym(library, name.as_ptr()) });
    let machine =
        Machine { read, write, fence, rest, pointer, address, core: core as u32, cycles, idle };
    // SAFETY: `machine.h` and `port.h` give the symbols these types.
    let (main, exception) = unsafe {
        symbol(MODEL_SYMBOL)?.cast::<Machine>().write(machine);
        (
            mem::transmute::<*mut c_void, extern "C" fn()>(symbol(c"k2dsp_main")?),
            mem::transmute::<*mut c_void, extern "C" fn(u32, u32)>(symbol(c"k2dsp_exception")?),
        )
    };
    stack::begin(ImageFile::host_bytes(&image)?);
    signals::watch(Program { path: image, exception })?;
    main();
    bail!("the DSP's program returned")
}

fn loaded(address: *mut c_void) -> Result<*mut c_void> {
    // SAFETY: after a failure, `dlerror` gives a string.
    let cause = || unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
    Some(address).filter(|it| !it.is_null()).ok_or_else(|| anyhow!("{}", cause()))
}

/// `None` if this thread is not the core's, or is inside the model already.
pub(super) fn try_with_dsp<T>(work: impl FnOnce(&mut Dsp) -> T) -> Option<T> {
    DSP.with(|dsp| dsp.try_borrow_mut().ok()?.as_mut().map(work))
}

fn with_dsp<T>(work: impl FnOnce(&mut Dsp) -> T) -> T {
    stack::probe();
    try_with_dsp(work).expect("a core has only one thread")
}

extern "C" fn read(register: u32) -> u32 {
    with_dsp(|dsp| dsp.read(register))
}

extern "C" fn write(register: u32, value: u32) {
    stack::follow_scratch(with_dsp(|dsp| {
        dsp.write(register, value);
        dsp.scratch_end()
    }));
}

extern "C" fn fence() {
    if with_dsp(Dsp::fence) {
        BACKOFF.take();
        // SAFETY: this flushes every stream, so that what a kernel prints is not lost with it.
        unsafe { libc::fflush(ptr::null_mut()) };
    }
}

extern "C" fn idle() {
    with_dsp(Dsp::idle);
}

extern "C" fn rest() {
    BACKOFF.with_borrow_mut(Backoff::sleep);
}

/// The host's time, in cycles of a 1 GHz clock.
extern "C" fn cycles() -> u64 {
    static START: OnceLock<Instant> = OnceLock::new();
    START.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

extern "C" fn pointer(address: u32) -> *mut u8 {
    with_dsp(|dsp| dsp.pointer(address))
}

extern "C" fn address(pointer: *const u8) -> u32 {
    with_dsp(|dsp| dsp.address(pointer))
}
