//! Sharing one K2H node among the Linux processes that use it.
//!
//! Several jobs may run on a node at once, and any process may be killed at any moment. Yet the
//! node has one set of route tables, one DMA arena and a few DMA engines. This crate decides who
//! programs the ports, and which rank may use which memory and engines.
//!
//! # Roles
//!
//! A process opens a [`NodeHandle`] in some [`Role`], and then attaches to get a [`NodeSession`].
//!
//! | Role | Who | What it does |
//! |---|---|---|
//! | Owner | `k2mpi provision`, usually as the resident service | Applies the plan, and runs the node monitor |
//! | Standby | `mpirun`'s agent | Acts as the Owner whenever no other process does |
//! | Client | a rank | Relies on an Owner, and takes a [`RankLease`] |
//!
//! The node monitor ([`NodeSession::poll`]) watches this node's ports and recovers those that fail.
//! With the other nodes' Owners it routes SRIO round what stays dead ([`k2mpi_k2h::reroute`]).
//!
//! # Shared state
//!
//! No daemon is needed. The processes coordinate through files in `/run/k2mpi`:
//!
//! | File | Holds |
//! |---|---|
//! | `ledger` | The [`LockFile`]: who owns the node, who uses it, and which shares are leased |
//! | `record` | The [`NodeConfig`] that the first process to attach chose |
//! | `jobs` | The lease table: leases that may outlive their ranks (`jobs.rs`) |
//! | `idle-1` | Which extents of the pool their ranks have finished with (`pool/idle.rs`) |
//!
//! The kernel drops a process's locks when it dies, so a Standby sees that the Owner has gone, and
//! takes over without disturbing the links.
//!
//! # The life of a lease
//!
//! The arena and the EDMA channels are divided into equal *shares*. A lease is a run of shares.
//! It cannot be freed when its rank exits, because DMA engines, DSPs and ranks on other nodes may
//! still be writing to its memory.
//!
//! ```text
//! rank                      lease table              agent               mpirun
//!  | lock the job's byte        |                      |                    |
//!  | lock shares, add lease --> | in use               |                    |
//!  | exit: the locks go         |                      |                    |
//!                               |                      | stop DSPs, wait    |
//!                               |                      | for EDMA and LSUs  |
//!                    ended here | <------------------- | ----- Ended -----> |
//!                          free | <------------------- | <--- AllEnded ---- |
//! ```
//!
//! `lease.rs` takes leases. `reclaim.rs` frees them, and covers the cases without an `mpirun`.
//! `pool/` adds further DMA memory to a lease as its rank needs it.

#![forbid(unsafe_code)]

mod assignment;
mod attachment;
#[cfg(feature = "sim")]
mod cluster_dir;
mod config;
mod error;
pub mod frame;
mod handle;
#[cfg(feature = "planner")]
mod job_routes;
mod jobs;
mod lease;
mod lock_file;
mod monitor;
mod node_set;
#[cfg(feature = "planner")]
mod planner;
mod pool;
mod reclaim;
mod run_dir;
mod session;
mod settings;

pub use assignment::Assignment;
pub use attachment::{Attachment, check_plan_applies, forget_repair, reset_if_unused};
#[cfg(feature = "sim")]
pub use cluster_dir::{ClusterDir, MODEL, TOPOLOGY};
pub use config::NodeConfig;
pub use error::Error;
pub use handle::{NodeHandle, Role};
#[cfg(feature = "planner")]
pub use job_routes::{JobRoutes, describe_link, ports_of};
pub use jobs::{JobId, hash_secret};
pub use lease::{DmaEngines, RankLease};
pub use lock_file::LockFile;
pub use monitor::Schedule;
pub use node_set::NodeSet;
pub use run_dir::exclude_other_tools;
pub use session::NodeSession;
pub use settings::{board_settings, open_system};
