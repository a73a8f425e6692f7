//! The `k2mpi` commands other than the launcher, one module each.
//!
//! - Compiling and inspecting: [`cc`] (`mpicc` and its kin), [`info`] (`ompi_info`), [`image`].
//! - Preparing a cluster: [`setup`], [`serdes`], [`topo`], [`provision`].
//! - Checking and maintaining it: [`doctor`], [`mod@bench`], [`windows`].
//!
//! [`node_task`] runs their work on many nodes at once.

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
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::Args;
// Cargo cannot give the `k2mpi` crate a dependency that needs both of its features.
#[cfg(feature = "sim")]
pub use k2mpi_sim as sim;

/// The arguments of a tool whose syntax is not clap's.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Verbatim {
    #[expect(missing_docs, reason = "clap would print the comment as help")]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub words: Vec<OsString>,
}

/// The (name, value) pairs of all `--mca NAME VALUE` options, which clap collects in one list.
fn mca_pairs(words: &[String]) -> impl Iterator<Item = (&str, &str)> {
    words.as_chunks().0.iter().map(|[name, value]| (&**name, &**value))
}

/// Prints `text`. A reader that closes the pipe early, such as `head`, is not an error.
fn print(text: impl Display) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}
