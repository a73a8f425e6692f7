//! `mpirun`: starting a job, and watching it until it ends.

#![allow(missing_docs)]

mod agent;
mod binding;
pub mod firmware;
pub mod hosts;
mod link_monitor;
pub mod mpirun;
mod report;
mod routes;
pub mod shell;
mod sim_plugin;
pub mod site;
mod tree;
mod unix;

use std::path::PathBuf;

pub use agent::main as agent_main;
pub use link_monitor::describe as describe_link;
pub use report::ReportFile;
pub use routes::ports_of;
pub use sim_plugin::{AbortHandle, NoSim, SimPlugin, VirtualCluster};
pub use tree::Stream;
pub use unix::{PollSet, Signals, keep_across_exec};

/// The names under which the `k2mpi` binary acts as `mpirun`.
pub const MPIRUN_NAMES: [&str; 3] = ["mpirun", "mpiexec", "orterun"];

/// The `k2mpi` command. Where the links to it were copied as files, the running program has another
/// name, under which it would start itself for ever.
pub fn own_binary() -> std::io::Result<PathBuf> {
    let running = std::env::current_exe()?;
    let name = running.file_name().unwrap_or_default().to_string_lossy();
    let is_link = MPIRUN_NAMES.contains(&&*name);
    Ok(if is_link { running.with_file_name("k2mpi") } else { running })
}
