//! k2mpi's Linux platform: memory shared between ranks, the doorbell on which a rank sleeps, and
//! the `sm` and `tcp` BTLs.

mod doorbell;
mod process_fence;
mod shared_memory;
pub mod sm;
pub mod tcp;
mod thread;

// The doorbell takes these from here, so that a model checker can stand in for them.
use std::sync::atomic as sync;

pub use doorbell::{Doorbell, Doorbells};
pub use process_fence::ProcessFence;
pub use shared_memory::{SharedMapping, SharedMemory, preallocate};
pub use thread::spawn_masked;
