//! The Unix calls that `mpirun` and its agents share.

mod poll;
mod process;

pub use poll::PollSet;
pub use process::*;
