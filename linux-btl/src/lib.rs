//! k2mpi's Linux platform: memory shared between ranks, a rank's one wait, the transports that
//! need an operating system, and the bus of a real board.

mod doorbell;
pub mod hardware;
pub mod mport;
mod shared_memory;
pub mod sm;
pub mod tcp;
mod thread;

pub use doorbell::{Doorbell, Doorbells};
pub use shared_memory::{SharedMemory, claim_room};
pub use thread::spawn_deaf;
