//! The parts of k2mpi that run on any Linux machine: the [`sm`] and [`tcp`] BTLs, [`SharedMemory`]
//! between ranks, and the [`Doorbell`] on which a waiting rank sleeps.

mod doorbell;
mod process_fence;
mod shared_memory;
pub mod sm;
pub mod tcp;
mod thread;

// The doorbell imports its atomics through this alias, so that the loom tests can substitute
// theirs.
use std::sync::atomic as sync;

pub use doorbell::{Doorbell, Doorbells};
pub use process_fence::ProcessFence;
pub use shared_memory::{SharedMemory, preallocate};
pub use thread::spawn_masked;
