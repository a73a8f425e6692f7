//! The tree of processes that carries a job: `mpirun` at the root, and an agent on each machine.
//!
//! An agent talks to its parent over its standard input and output: a socket pair on `mpirun`'s
//! own machine, and otherwise the channel of the login that started it. So nothing listens, and
//! only that login can speak. Orders flow down and reports flow up. An agent whose input closes
//! ends everything below it, so a job cannot outlive its `mpirun`.

mod children;
mod connection;
mod login;
mod messages;

pub use children::{ChildAgents, parent_of};
pub use connection::Connection;
pub use login::Login;
pub use messages::*;
