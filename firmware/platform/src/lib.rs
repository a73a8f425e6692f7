//! k2mpi on a K2H with no operating system: up to four ranks a node, one on each Cortex-A15.
//!
//! ```no_run
//! #![no_std]
//! #![no_main]
//!
//! k2mpi_firmware::entry!(run);
//!
//! fn run() -> k2mpi_firmware::Result<()> {
//!     let process = k2mpi_firmware::init()?;
//!     k2mpi_firmware::println!("{} is rank {}", process.node(), process.world().rank());
//!     process.finalize()
//! }
//! ```
//!
//! Before the program runs, this crate has set up the MMU, the caches, a heap and a timer, read the
//! [manifest](k2mpi_boot::Manifest) that `k2mpi image` put behind the program, and begun to bring
//! the links up. Text and failures go to UART 0, and [`defmt`]'s log to UART 1.
//!
//! Each core runs a whole program, as a process does: its statics, heap and stack are its own, and a
//! critical section masks only its own interrupts.

#![no_std]

extern crate alloc;

mod clock;
mod console;
mod cores;
mod ddr;
mod dsp;
mod gic;
pub mod hardware;
mod harness;
mod heap;
pub mod interrupt;
mod log;
mod mmu;
mod node_memory;
mod owner;
mod pool;
pub mod profile;
mod program;
mod rank;
mod rdma;
mod settings;
mod shared;
mod soc;
mod start;
mod thread;
mod uart;

use alloc::string::String;

pub use clock::{now, sleep, tick};
pub use console::Console;
pub use dsp::start_rank_with_dsps;
pub use heap::{allocate_for_c, allocations};
use k2mpi_core::ThreadLevel;
pub use k2mpi_core::safe::*;
pub use k2mpi_core::{Class, Error, Likeness, Result, datatype, element, topology};
pub use k2mpi_dsp::safe::*;
pub use k2mpi_endpoint::safe::*;
pub use program::fail;
pub use rank::start_rank;
use soc::Soc;

/// Waits for the other ranks to boot, however long they take, and starts this one.
pub fn init() -> Result<Process> {
    // SAFETY: the handles cannot leave this thread, and there is no other.
    unsafe { Ok(Process::new(start_rank(ThreadLevel::Single)?)) }
}

/// As [`init`], with handles that are `Send` and `Sync`, for code that is shared with Linux. A program
/// still has only one thread here, and its [interrupt] handlers must not call MPI.
pub fn init_threaded() -> Result<Process<AnyThread>> {
    // SAFETY: this level asks nothing of the caller.
    unsafe { Ok(Process::new(start_rank(ThreadLevel::Multiple)?)) }
}

/// As [`init`], for a program that uses [`Dsps`] or an [`Endpoint`].
pub fn init_with_dsps() -> Result<Process> {
    // SAFETY: as in `init`.
    unsafe { Ok(Process::new(start_rank_with_dsps(ThreadLevel::Single)?)) }
}

/// The program's name, and the arguments that were given to `k2mpi image`.
pub fn arguments() -> &'static [String] {
    program::manifest().program_of(program::rank()).1
}

/// The name of the node in the topology.
pub fn node_name() -> &'static str {
    let manifest = program::manifest();
    manifest.name(manifest.plan.node)
}

/// Ends the program. Unless it has finalised MPI, that ends the job.
pub fn exit(status: i32) -> ! {
    profile::end();
    program::exit(status)
}

/// Names the function that is the program. It returns a `Result`, whose error ends the job.
#[macro_export]
macro_rules! entry {
    ($program:path) => {
        #[unsafe(no_mangle)]
        fn k2mpi_program() -> ! {
            match $program() {
                Ok(()) => $crate::exit(0),
                Err(cause) => $crate::fail(1, cause),
            }
        }
    };
}
