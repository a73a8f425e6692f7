//! The run-time environment of a rank on Linux: what Open MPI calls the RTE, and MPICH its PMI
//! client.
//!
//! The core knows no operating system and no transport. [`start()`] finds out who this process is,
//! opens its BTLs, and gives the core those and a [`k2mpi_core::Runtime`].
//!
//! # Start-up under `mpirun`
//!
//! `mpirun` starts an agent on each node (crate `k2mpi-launch`). The agent forks the node's ranks,
//! and each connects back to it, through any wrapper, and speaks the [`control`] protocol.
//!
//! ```text
//! mpirun              agent                          rank                       file
//!   | --- Start ------> | attach to the node, and      |
//!   | <-- Ports ------- | bring up its links (K2H)     |
//!   | -- StartRanks --> | create doorbells and the     |
//!   |                   | sm segment; fork, exec ----> | MPI_Init               start.rs
//!   |                   |                              | 1 read MCA parameters
//!   |                   | <--------- connect --------- | 2 join the job         launcher/agent.rs
//!   |                   | --------- RankInfo --------> |
//!   |                   |                              | 3 open self and sm     btls.rs
//!   |                   |                              | 4 attach to the node   fabric/mod.rs
//!   | <==== Modex ====> | <====== node reports ======> | 5 locate the ranks     fabric/discovery.rs
//!   |                   |                              | 6 lease DMA memory,    fabric/mod.rs
//!   |                   |                              |   open hlink and srio
//!   |                   |                              | 7 open tcp             btls.rs
//!   | <==== Modex ====> | <====== BTL addresses =====> | 8 modex; pick a BTL    k2mpi_core's
//!   |                   |                              |   for each peer        pml/modex.rs
//!   |                   |                              | 9 offer the DSPs, dpm  dsp/, dpm/
//! ```
//!
//! Each double arrow is an allgather: `mpirun` collects a blob from every rank, and sends them all
//! to every rank. The protocol calls each a `Modex`. Step 5 runs in every job on several hosts, and
//! steps 4 and 6 only on a K2H that may use Hyperlink or SRIO; the crate `k2mpi-node` explains
//! attaching and leases. With no topology file, step 5 has a second allgather, of where the
//! Hyperlink ports lead, from which the ranks compute the routes. If the job has gateways,
//! `gateway.rs` connects to them before step 8.
//!
//! # Under PMI, and alone
//!
//! The other launchers differ in step 2, and in how an allgather travels.
//!
//! | The environment has | Started by | Step 2 | An allgather is |
//! |---|---|---|---|
//! | `K2MPI_CONTROL` | `mpirun` | `launcher/agent.rs` | a round trip to `mpirun` |
//! | `PMI_FD` | `srun`, or MPICH's `mpiexec` | `launcher/pmi/` | put, fence and get |
//! | neither | the user | `launcher/singleton.rs` | the rank's own blob |
//!
//! Under PMI there is no agent. The ranks create their shared memory themselves, and on a K2H the
//! resident service must own the node.
//!
//! # After start-up
//!
//! Step 2 makes the `Process` (`process.rs`), which all other parts borrow. `runtime.rs` serves
//! the core's requests for time, sleep, finalisation and abort, with `progress_thread.rs` and
//! `hang_report.rs`. [`dpm`] spawns and connects jobs, [`files`] serves MPI-IO, and [`profile`]
//! counts calls for `mpirun --profile`. [`crash`] and [`fatal_error`] report a failure, with the
//! call stack from `stack/`.
//!
//! A session that is opened after `MPI_Finalize` goes through all the steps again, with a second
//! `Process` and the same lease.

mod btls;
pub mod control;
pub mod crash;
pub mod dpm;
pub mod dsp;
pub mod fabric;
pub mod fatal_error;
pub mod files;
mod gateway;
mod hang_report;
mod launcher;
mod pool;
mod process;
pub mod profile;
mod progress_thread;
mod runtime;
mod stack;
mod start;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use hang_report::Introspection;
#[cfg(fuzzing)]
pub use launcher::pmi::converse as converse_by_pmi;
pub use stack::{SYMBOLS_TIMEOUT, describe_in_file, frames_in_module_of};
pub use start::{run_gateway, start, start_with};

/// Ignores poisoning, since a rank that has panicked must still be able to abort its job.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
