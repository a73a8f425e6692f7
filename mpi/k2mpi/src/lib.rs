//! MPI for clusters of TI K2H SoCs.
//!
//! ```
//! use k2mpi::Op;
//!
//! let process = k2mpi::init()?;
//! let world = process.world();
//! let ranks = world.allreduce(1usize, Op::Sum)?;
//! assert_eq!(ranks, world.size());
//! process.finalize()?;
//! # Ok::<(), k2mpi::Error>(())
//! ```
//!
//! Run such a program with `mpirun`, or alone as a job of one rank. [`Communicator`] and [`Call`]
//! have the operations, and [`scope`] the way to overlap them with other work.

pub use k2mpi_core::safe::*;
pub use k2mpi_core::{Class, Error, Likeness, Result, datatype, element, topology};
pub use k2mpi_dsp::safe::*;
pub use k2mpi_runtime::start;

use k2mpi_core::ThreadLevel;

/// Makes this process a rank, once. Its handles stay on this thread, and cost no locks.
pub fn init() -> Result<Process> {
    // SAFETY: a `Process<OneThread>` and all that is made from it can never reach another thread.
    unsafe { Ok(Process::new(start(ThreadLevel::Funneled)?)) }
}

/// As [`init`], but any thread may use the handles at any time.
///
/// ```
/// let process = k2mpi::init_threaded()?;
/// let world = process.world();
/// let mut heard = 0;
/// std::thread::scope(|threads| {
///     threads.spawn(|| world.send(&7, 0, 0).unwrap());
///     world.receive(&mut heard, 0, 0)
/// })?;
/// assert_eq!(heard, 7);
/// # k2mpi::Result::Ok(())
/// ```
pub fn init_threaded() -> Result<Process<AnyThread>> {
    // SAFETY: this level asks nothing of the caller.
    unsafe { Ok(Process::new(start(ThreadLevel::Multiple)?)) }
}
