//! The node that this machine is.
//!
//! Its users meet in one folder, which holds the [ledger](crate::owner::Ledger) and a [`Record`] of
//! what the first of them decided: the plan, the board's settings and where the arena is. A process
//! opens the [`Premises`] to look, and takes up [`Residence`] to stay. The resident service and
//! `mpirun`'s agents stay as owners, or ready to become one; ranks stay as lodgers, each with a
//! lease. Whoever dies, the kernel takes its locks back and the others carry on, and its lease is
//! reclaimed once nothing can write to it.

mod assignment;
mod premises;
mod reclaim;
mod record;
mod residence;
mod settings;
#[cfg(feature = "sim")]
mod stand_in;

pub use assignment::Assignment;
pub use k2mpi_linux_k2h::Soc;
pub use premises::{Premises, Role, exclude_other_tools, open_ledger};
pub use record::Record;
pub use residence::Residence;
pub use settings::{board, system};
#[cfg(feature = "sim")]
pub use stand_in::{MODEL, TOPOLOGY, VirtualCluster};
