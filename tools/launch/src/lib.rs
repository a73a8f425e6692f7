//! `mpirun`: starting a job, and watching it until it ends.

#![allow(missing_docs)]

pub mod agent;
mod binding;
#[cfg(feature = "sim")]
pub mod boards;
pub mod image;
pub mod lookout;
pub mod report;
pub mod routes;
pub mod run;
pub mod shell;
#[cfg(feature = "sim")]
pub mod sim;
pub mod site;
pub mod tree;

use std::path::PathBuf;

/// The `k2mpi` command. Where the links to it were copied as files, the running program has another
/// name, under which it would start itself for ever.
pub fn own_binary() -> std::io::Result<PathBuf> {
    let running = std::env::current_exe()?;
    let name = running.file_name().unwrap_or_default().to_string_lossy();
    let is_link = ["mpirun", "mpiexec", "orterun"].contains(&&*name);
    Ok(if is_link { running.with_file_name("k2mpi") } else { running })
}
