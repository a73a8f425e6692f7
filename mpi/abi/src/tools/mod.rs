//! The tool interface, `MPI_T`. It works before MPI starts and after it ends. Its errors have codes of
//! their own, and go to no handler.
//!
//! There are no events, and so no sources: the standard lets a library choose what it shows.

pub mod category;
pub mod cvar;
pub mod pvar;

use core::ffi::c_int;

use k2mpi_core::{ThreadLevel, error};

use crate::constants::{
    T_ERR_INVALID_HANDLE, T_ERR_INVALID_INDEX, T_ERR_INVALID_NAME, T_ERR_NOT_INITIALIZED,
};
use crate::errhandler::{Failure, Outcome};
use crate::sync::Lock;
use crate::world;

/// How many more times the interface has been initialised than finalised.
static USERS: Lock<usize> = Lock::new(0);

/// The highest thread level that a tool was given before the rank started.
static THREADS: Lock<ThreadLevel> = Lock::new(ThreadLevel::Single);

/// The level that the rank must start with, for the sake of tools.
pub fn threads() -> ThreadLevel {
    *THREADS.lock()
}

fn tool_error(code: c_int, reason: &str) -> Failure {
    Failure::from(error!(Other, "{reason}")).with_code(code)
}

fn check_open() -> Outcome {
    let closed = || tool_error(T_ERR_NOT_INITIALIZED, "MPI_T_init_thread has not been called");
    (*USERS.lock() > 0).then_some(()).ok_or_else(closed)
}

/// The item at `index`.
fn nth<T>(items: impl IntoIterator<Item = T>, index: c_int) -> Outcome<T> {
    check_open()?;
    let found = usize::try_from(index).ok().and_then(|index| items.into_iter().nth(index));
    found.ok_or_else(|| tool_error(T_ERR_INVALID_INDEX, "nothing has that index"))
}

/// The index of the first item that is `wanted`.
fn index_of<T>(items: impl IntoIterator<Item = T>, wanted: impl Fn(T) -> bool) -> Outcome<usize> {
    check_open()?;
    let found = items.into_iter().position(wanted);
    found.ok_or_else(|| tool_error(T_ERR_INVALID_NAME, "nothing has that name"))
}

/// Stores `value` in an output argument that may be null.
fn set_optional<T>(place: Option<&mut T>, value: T) {
    if let Some(place) = place {
        *place = value;
    }
}

/// Performance variables read the PML's state, so once the rank runs, a tool gets no higher thread
/// level than the rank supports.
pub fn init(required: c_int) -> Outcome<c_int> {
    let mut level = world::level_for(required);
    match world::mpi() {
        Ok(mpi) => level = level.min(mpi.threads().max(ThreadLevel::Serialized)),
        Err(_) => {
            let mut highest = THREADS.lock();
            *highest = level.max(*highest);
        }
    }
    *USERS.lock() += 1;
    Ok(world::LEVELS[level as usize].1)
}

pub fn finalize() -> Outcome {
    check_open()?;
    let mut users = USERS.lock();
    *users = users.saturating_sub(1);
    Ok(())
}

pub fn none() -> Outcome<usize> {
    check_open().map(|()| 0)
}

pub fn no_such_index() -> Outcome {
    nth([], 0)
}

pub fn no_such_name() -> Outcome {
    index_of([(); 0], |()| true).map(drop)
}

pub fn no_such_handle() -> Outcome {
    check_open().and(Err(bad_handle()))
}

fn bad_handle() -> Failure {
    tool_error(T_ERR_INVALID_HANDLE, "the handle has been freed, or never was one")
}
