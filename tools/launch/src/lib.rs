//! `mpirun` and its agents: starting a job, and supervising it until it ends.
//!
//! `mpirun` decides where and when ranks run. An *agent* (`k2mpi agent`; Open MPI's `orted`,
//! MPICH's `hydra_pmi_proxy`) runs on each host, starts that host's ranks and relays their traffic.
//! The agents form a tree with `mpirun` at its root, and each starts the agents below it with `ssh`
//! or `srun`. `Order`s flow down the tree and `Report`s flow up. A rank talks only to its own
//! agent, in the protocol of [`k2mpi_runtime::control`].
//!
//! ```text
//!  mpirun                     agent, one for each host          rank
//!    | parse, map ranks         |                                 |
//!    |-- ssh HOST k2mpi agent ->|                                 |
//!    |-- Start(job, subtree) -->| starts its child agents         |
//!    |                          | attaches to the K2H             |     set-up of the
//!    |<-- Ports ----------------| brings its links up             |     fabric; only
//!    |-- PollPorts ------------>| (repeated until they are up)    |     on K2H nodes
//!    |-- Expect, StartRanks --->|                                 |
//!    |                          |-- fork, bind, exec ------------>|
//!    |                          |<-- connect ---------------------|     MPI_Init
//!    |                          |-- RankInfo -------------------->|
//!    |<-- Modex(blob) ----------|<-- Modex(blob) -----------------|
//!    |-- Modex(all blobs) ----->|-- Modex(all blobs) ------------>|
//!    |<-- Output ---------------|<-- stdout, stderr --------------|     the program runs
//!    |<-- Finalizing -----------|<-- Finalizing ------------------|     MPI_Finalize
//!    |-- AllFinalizing -------->|-- AllFinalizing --------------->|
//!    |<-- Exited(status) -------|<-- SIGCHLD ---------------------x     exit
//!    |-- End(SIGTERM) --------->| kills whatever is left
//!    |<-- Ended{ranks} ---------| the node's DMA and DSPs have stopped
//!    |-- AllEnded ------------->| frees the job's DMA memory
//!    |<-- Done -----------------x
//! ```
//!
//! # A job, file by file
//!
//! | Step | Where | What happens |
//! |---|---|---|
//! | 1 | `mpirun/command_line.rs`, `options.rs`, `mca.rs` | The command line is parsed, with defaults from MCA parameters. `mpirun/mod.rs` drives steps 1 to 4 |
//! | 2 | `hosts.rs`, `mpirun/mapping/` | Hosts and slots are collected, and each rank gets a host |
//! | 3 | `mpirun/job_message.rs`, `program_message.rs` | The job is described for the agents, in the types of `tree/messages.rs` |
//! | 4 | `mpirun/fabric_needs.rs` | With a topology file, each K2H gets its plan, and nodes that only forward are added. Without one, agents open both Hyperlink ports and the ranks find the routes |
//! | 5 | `tree/children.rs`, `login.rs` | The agents are started. `mpirun/supervisor.rs` is `mpirun`'s event loop, and `agent/mod.rs` an agent's |
//! | 6 | `agent/node_monitor.rs`, `mpirun/fabric_setup.rs` | The agents bring the links up, and `mpirun` waits for them |
//! | 7 | `agent/program.rs`, `spawn.rs`, `binding/` | Each agent finds the program, then forks, binds and executes its ranks |
//! | 8 | `agent/control_socket.rs`, `mpirun/rank_states.rs` | Each rank joins. The modex: `mpirun` gathers every rank's addresses and sends all to all |
//! | 9 | `mpirun/stdio/`, `mpirun/fabric_setup.rs` | While the job runs, `mpirun` forwards standard I/O, reports links that fail, and starts the helpers that detours need |
//! | 10 | `mpirun/rank_states.rs` | The barrier of `MPI_Finalize`. A script may start another round at step 8. The ranks' exits decide the job's status |
//! | 11 | `agent/mod.rs`, `orphans.rs` | The agents kill what is left, release their nodes and exit |
//!
//! Off that path, `mpirun/spawned_jobs.rs` serves `MPI_Comm_spawn` and published names,
//! `mpirun/hang_report.rs` explains a hang, and `mpirun/profile/` is `--profile`. A bare-metal job has
//! no agents: [`firmware`] makes the image that each of its nodes boots.
//!
//! This crate does not depend on the simulator. `k2mpi-sim` adds `--sim` and `--qemu` through
//! [`SimPlugin`], and a job on virtual nodes then takes the same steps as a job on boards that has
//! a topology file.

mod agent;
mod binding;
pub mod firmware;
pub mod hosts;
pub mod mpirun;
mod report;
pub mod shell;
mod sim_plugin;
pub mod site;
mod tree;
mod unix;

use std::path::PathBuf;

pub use agent::main as agent_main;
pub use report::ReportFile;
pub use sim_plugin::{AbortHandle, NoSim, SimPlugin, VirtualCluster};
pub use tree::Stream;
pub use unix::{PollSet, Signals, die_with_parent, keep_across_exec, pid_of};

/// The names under which the `k2mpi` binary acts as `mpirun`.
pub const MPIRUN_NAMES: [&str; 3] = ["mpirun", "mpiexec", "orterun"];

/// The path of the `k2mpi` binary, for starting agents and other subcommands.
///
/// In a tree whose links were copied as files, the running program is called `mpirun`. Under that
/// name every child would be another `mpirun`, so this returns the `k2mpi` beside it.
pub fn own_binary() -> std::io::Result<PathBuf> {
    let running = std::env::current_exe()?;
    let name = running.file_name().unwrap_or_default().to_string_lossy();
    let is_link = MPIRUN_NAMES.contains(&&*name);
    Ok(if is_link { running.with_file_name("k2mpi") } else { running })
}
