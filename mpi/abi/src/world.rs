//! `MPI_Init`, `MPI_Finalize` and `MPI_Abort`.
//!
//! The world model and sessions share one instance of the core (the "rank"). A program that uses
//! sessions may open another at any time, so its rank ends at exit. Otherwise the rank ends in
//! `MPI_Finalize`, and a first session after that starts a second rank.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use k2mpi_core::{Error, Mpi, Result, ThreadLevel, ensure, error};
use spin::once::Once;

use crate::comm::{self, Communicator};
use crate::constants::{
    ERR_OTHER, THREAD_FUNNELED, THREAD_MULTIPLE, THREAD_SERIALIZED, THREAD_SINGLE,
};
use crate::errhandler::Outcome;
use crate::handle::Handle;
use crate::platform::PLATFORM;
use crate::sync::{Lock, THREADED, Yield};
use crate::{attribute, buffered, dpm, environment, info, memory, tools};

struct Rank {
    started: Once<Result<Mpi>, Yield>,
    has_ended: AtomicBool,
}

static FIRST: Rank = Rank { started: Once::new(), has_ended: AtomicBool::new(false) };
static SECOND: Rank = Rank { started: Once::new(), has_ended: AtomicBool::new(false) };

#[inline]
fn latest() -> &'static Rank {
    if SECOND.started.is_completed() { &SECOND } else { &FIRST }
}

/// A callback of `MPI_T`'s, to run as soon as the rank has started.
static AT_START: Lock<Option<fn(Mpi)>> = Lock::new(None);

static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);

/// How many sessions are open, once there has been one.
static SESSIONS: Lock<Option<usize>> = Lock::new(None);

/// Each thread level, with its value and its name.
pub const LEVELS: [(ThreadLevel, c_int, &str); 4] = [
    (ThreadLevel::Single, THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (ThreadLevel::Funneled, THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (ThreadLevel::Serialized, THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (ThreadLevel::Multiple, THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

/// The rank, while it runs.
#[inline]
pub fn mpi() -> Result<Mpi> {
    let rank = latest();
    match rank.started.get() {
        Some(Ok(mpi)) if !rank.has_ended.load(Relaxed) => Ok(*mpi),
        _ => Err(not_running()),
    }
}

/// The rank, even if it has ended.
pub fn started() -> Option<Mpi> {
    latest().started.get()?.clone().ok()
}

/// Runs `work` now if the rank has started, and otherwise as soon as it does.
pub fn when_started(work: fn(Mpi)) {
    *AT_START.lock() = Some(work);
    started().into_iter().for_each(work);
}

#[cold]
pub fn not_running() -> Error {
    match FINALIZED.load(Relaxed) {
        true => error!(Other, "MPI_Finalize has already been called"),
        false => error!(Other, "MPI_Init has not been called"),
    }
}

/// Ends the job with the exit status `code`, giving `cause` as the reason.
fn end_job(code: i32, cause: &str) -> ! {
    match mpi() {
        Ok(mpi) => mpi.runtime().abort(code, cause),
        Err(_) => (PLATFORM.fail)(code, cause),
    }
}

/// Ends the job for an error that the program does not handle. The platform may add the stack.
pub fn fatal_error(code: i32, cause: &str) -> ! {
    match mpi() {
        Ok(mpi) => mpi.runtime().fatal_error(code, cause),
        Err(_) => (PLATFORM.fail)(code, cause),
    }
}

/// Starts the rank, unless it runs already.
fn start(threads: ThreadLevel) -> Result<Mpi> {
    let is_second = FIRST.has_ended.load(Relaxed) && SESSIONS.lock().is_none();
    if is_second && !SECOND.started.is_completed() {
        memory::ensure_no_dsp_blocks()?;
    }
    let launch = || {
        let threads = threads.max(tools::threads());
        // SAFETY: the program has promised to keep to the thread level that it is given. A second
        // rank follows the end of the first, and allocates no DMA memory before it is told what is in use.
        let mpi = unsafe { (PLATFORM.start)(threads) }?;
        if is_second {
            memory::carry_over(mpi);
        }
        // A progress thread raises the level, and the program is told so.
        THREADED.store(mpi.threads() == ThreadLevel::Multiple, Relaxed);
        Ok(mpi)
    };
    let rank = if is_second { &SECOND } else { latest() }.started.call_once(launch).clone()?;
    AT_START.lock().take().into_iter().for_each(|work| work(rank));
    info::ENVIRONMENT.replace(environment::hints());
    mpi()
}

fn end() -> Result<()> {
    let result = mpi()?.finalize();
    latest().has_ended.store(result.is_ok(), Relaxed);
    result
}

pub fn open_session(threads: ThreadLevel) -> Result<Mpi> {
    let mpi = start(threads)?;
    let first = || {
        (PLATFORM.at_exit)(end_at_exit);
        0
    };
    *SESSIONS.lock().get_or_insert_with(first) += 1;
    Ok(mpi)
}

pub fn close_session() {
    SESSIONS.lock().iter_mut().for_each(|open| *open -= 1);
}

/// Ends the rank at exit. A program that exits with MPI still in use has failed, and must not wait
/// for the other ranks.
extern "C" fn end_at_exit() {
    let in_use =
        *SESSIONS.lock() != Some(0) || INITIALIZED.load(Relaxed) != FINALIZED.load(Relaxed);
    if !in_use && let Err(error) = end() {
        end_job(ERR_OTHER, &alloc::format!("after the last session: {error}"));
    }
}

/// The standard asks for the lowest level that suffices, or else the highest.
pub fn level_for(required: c_int) -> ThreadLevel {
    LEVELS.iter().find(|level| level.1 >= required).map_or(ThreadLevel::Multiple, |level| level.0)
}

pub fn init() -> Result<()> {
    init_thread(THREAD_SINGLE).map(drop)
}

pub fn init_thread(required: c_int) -> Result<c_int> {
    ensure!(!INITIALIZED.load(Relaxed), Other, "MPI can be initialised only once");
    let mpi = start(level_for(required))?;
    comm::publish_predefined(Some(mpi));
    dpm::publish_parent(mpi)?;
    MAIN_THREAD.store((PLATFORM.thread)(), Relaxed);
    INITIALIZED.store(true, Release);
    thread_level()
}

pub fn finalize() -> Outcome {
    Handle::WORLD.find().ok_or_else(not_running)?;
    // These callbacks are the standard's way to run a library's own clean-up while MPI still works.
    attribute::clear(Handle::SELF)?;
    attribute::clear(Handle::WORLD)?;
    buffered::finalize()?;
    if SESSIONS.lock().is_none() {
        end()?;
    }
    comm::publish_predefined(None);
    FINALIZED.store(true, Release);
    Ok(())
}

pub fn initialized() -> Result<bool> {
    Ok(INITIALIZED.load(Acquire))
}

pub fn finalized() -> Result<bool> {
    Ok(FINALIZED.load(Acquire))
}

pub fn thread_level() -> Result<c_int> {
    Ok(LEVELS[mpi()?.threads() as usize].1)
}

pub fn is_main_thread() -> Result<bool> {
    mpi().map(|_| MAIN_THREAD.load(Relaxed) == (PLATFORM.thread)())
}

pub fn abort(_: Handle<Communicator>, code: c_int) -> Result<()> {
    end_job(code, &alloc::format!("the program called MPI_Abort with the code {code}"))
}
