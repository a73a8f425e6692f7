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
//! Run such a program with `mpirun`, or directly as a job of one rank. Every item names the C function
//! that it stands for, so a search of these pages for `MPI_Sendrecv` finds [`Call::exchange`].
//!
//! | To do this | Start at |
//! |---|---|
//! | Start and end a rank | [`init`], [`init_threaded`], [`Process`] |
//! | Send, receive and run collectives | [`Communicator`], [`Call`] |
//! | Overlap communication with other work | [`scope`], [`Request`], [`Persistent`] |
//! | Describe data | [`Element`], [`element!`], [`Layout`] |
//! | Reduce | [`Op`], [`Operator`] |
//! | Make communicators and grids | [`Communicator::split`], [`Group`], [`topology`] |
//! | Use one-sided communication | [`Window`] |
//! | Run kernels on the DSPs | [`Dsps`], [`Kernel`] |
//! | Stream samples from an FPGA | [`Endpoint`], [`Ring`] |
//!
//! A failure is an [`Error`] value with the standard's [`Class`]; there are no error handlers.

pub use k2mpi_core::safe::*;
pub use k2mpi_core::{Class, Error, Likeness, Result, datatype, element, topology};
pub use k2mpi_dsp::safe::*;
pub use k2mpi_endpoint::safe::*;
pub use k2mpi_runtime::start;

use k2mpi_core::ThreadLevel;

/// Makes this process a rank of its job (`MPI_Init`). A process can do that only once. The handles
/// cannot leave this thread, and so take no locks.
#[doc(alias = "MPI_Init")]
pub fn init() -> Result<Process> {
    // SAFETY: a `Process<OneThread>` and all that is made from it can never reach another thread.
    unsafe { Ok(Process::new(start(ThreadLevel::Funneled)?)) }
}

/// As [`init`], but any thread may use the handles at any time: `MPI_Init_thread` with
/// `MPI_THREAD_MULTIPLE`.
///
/// ```
/// let process = k2mpi::init_threaded()?;
/// let world = process.world();
/// let mut received = 0;
/// std::thread::scope(|threads| {
///     threads.spawn(|| world.send(&7, 0, 0).unwrap());
///     world.receive(&mut received, 0, 0)
/// })?;
/// assert_eq!(received, 7);
/// # k2mpi::Result::Ok(())
/// ```
#[doc(alias = "MPI_Init_thread")]
pub fn init_threaded() -> Result<Process<AnyThread>> {
    // SAFETY: this level asks nothing of the caller.
    unsafe { Ok(Process::new(start(ThreadLevel::Multiple)?)) }
}
