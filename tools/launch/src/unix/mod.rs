//! The Unix calls that `mpirun` and its agents share.

mod poll;
mod process;
mod pty;

pub use poll::PollSet;
pub use process::*;
pub use pty::open_raw_pty;
