//! The `k2mpi` commands other than the launcher.

#![allow(missing_docs)]

pub mod bench;
pub mod cc;
mod dashes;
pub mod doctor;
mod fortran;
pub mod image;
pub mod info;
pub mod node_task;
pub mod provision;
pub mod serdes;
pub mod setup;
pub mod topo;
pub mod windows;

use std::ffi::OsString;

use clap::Args;
// Cargo cannot give the `k2mpi` crate a dependency that needs both of its features.
#[cfg(feature = "sim")]
pub use k2mpi_sim as sim;

/// The arguments of a tool whose syntax is not clap's.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Verbatim {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub words: Vec<OsString>,
}
