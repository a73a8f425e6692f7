//! The tree of processes that carries a job: `mpirun` at the root, and an agent on each machine.
//!
//! An agent talks to its parent over its standard input and output: a socket pair on `mpirun`'s
//! own machine, and otherwise the channel of the login that started it. So nothing listens, and
//! only that login can speak. Orders flow down and reports flow up. An agent whose input closes
//! ends everything below it, so a job cannot outlive its `mpirun`.

mod branch;
mod link;
mod login;
mod messages;
mod process;
mod watch;

pub use branch::{Branches, parent_of};
pub use link::Link;
pub use login::Login;
pub use messages::*;
pub use process::{Signals, allow_many_files, bequeath, reap, set_nonblocking};
pub use watch::Watch;
