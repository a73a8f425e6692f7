//! The services that the C functions need from Linux or the firmware, even before `MPI_Init`.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_core::{Mpi, Result, ThreadLevel};
use k2mpi_io::FileSystem;

/// The services of Linux or of a firmware. The library defines one as
/// `#[unsafe(no_mangle)] static K2MPI_PLATFORM`.
pub struct Platform {
    /// Starts the rank, on the terms of [`Mpi::start`]. It is called again only for a session after
    /// `MPI_Finalize`, which it may refuse.
    pub start: unsafe fn(ThreadLevel) -> Result<Mpi>,
    /// A monotonic clock.
    pub now: fn() -> Duration,
    /// The calling thread's ID.
    pub thread: fn() -> usize,
    /// Yields the CPU to another thread.
    pub yield_now: fn(),
    /// The entries of `MPI_INFO_ENV` that describe the program, such as `command` and `wdir`.
    pub describe: fn() -> Vec<(&'static str, String)>,
    /// The file system for MPI-IO, if there is one.
    pub files: Option<&'static dyn FileSystem>,
    /// The MCA parameters, which `MPI_T` shows as control variables.
    pub parameters: fn() -> Vec<Parameter>,
    /// Sets a parameter by name, before the rank starts.
    pub set_parameter: fn(&str, &str) -> Result<()>,
    /// Registers a function to run at exit, though not at a forked child's. Called at most once.
    pub at_exit: fn(extern "C" fn()),
    /// Reports a cause and exits with a status, where there is no job to abort.
    pub fail: fn(i32, &str) -> !,
}

/// An MCA parameter.
pub struct Parameter {
    /// Its name.
    pub name: &'static str,
    /// What it does.
    pub help: &'static str,
    /// What it is now.
    pub value: Value,
    /// Whether the rank itself reads it, and not only the launcher, so that `MPI_T_cvar_write` has
    /// an effect.
    pub is_for_ranks: bool,
}

/// The value of a [`Parameter`].
#[expect(missing_docs)]
pub enum Value {
    Flag(bool),
    Number(u32),
    Size(u64),
    Text(String),
}

unsafe extern "Rust" {
    #[link_name = "K2MPI_PLATFORM"]
    pub(crate) safe static PLATFORM: Platform;
}
