//! A K2H node that many processes share: its lock file, its leases and its monitor.

#![forbid(unsafe_code)]

mod assignment;
mod attachment;
#[cfg(feature = "sim")]
mod cluster_dir;
mod config;
mod error;
pub mod frame;
mod handle;
mod jobs;
mod lock_file;
mod node_set;
mod reclaim;
mod session;
mod settings;

pub use assignment::Assignment;
pub use attachment::{Attachment, check_plan_applies, reset_if_unused};
#[cfg(feature = "sim")]
pub use cluster_dir::{ClusterDir, MODEL, TOPOLOGY};
pub use config::NodeConfig;
pub use error::Error;
pub use handle::{NodeHandle, Role, exclude_other_tools};
pub use jobs::{JobEntry, JobId, Jobs, LeaseEntry};
pub use k2mpi_linux_k2h::Soc;
pub use lock_file::LockFile;
pub use node_set::NodeSet;
pub use session::NodeSession;
pub use settings::{board_settings, open_system};
