//! The launch tree: `mpirun` at the root, and an agent on each machine.
//!
//! An agent talks to its parent over its standard input and output. On `mpirun`'s own machine these
//! are a socket pair; elsewhere they are the channel of the `ssh` or `srun` that started the agent.
//! So no process listens on a port, and the login is the only authentication needed.
//!
//! [`Order`]s flow down the tree and [`Report`]s flow up. An agent whose input closes ends
//! everything below it, so a job cannot outlive its `mpirun`.

mod agent_command;
mod children;
mod connection;
mod login;
mod messages;

pub use agent_command::AgentCommand;
pub use children::{ChildAgents, parent_of};
pub use connection::Connection;
pub use login::Login;
pub use messages::*;
