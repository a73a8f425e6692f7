//! Forwarding of the ranks' standard input and output (Open MPI's iof).
//!
//! [`Output`] gathers each rank's bytes into lines, and queues them on the [`Console`]. When the
//! console's queue is full, `mpirun` stops reading from the agents, and so the ranks' writes block.

mod console;
mod input;
mod output;
mod tags;
mod xml;

pub use console::Console;
pub use input::Input;
pub use output::Output;
