//! `k2mpi windows`: the persistent windows of this user on this machine.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use k2mpi_core::ThreadLevel;
use k2mpi_core::osc::Window;
use k2mpi_params::{Params, Settings};
use k2mpi_runtime::dpm::WindowDir;

/// The arguments of `k2mpi windows`.
#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Print each one's port, regions and bytes (the default)
    List,
    /// Delete windows that no job is using
    Remove {
        /// A name, or a port as it is listed
        #[arg(required = true)]
        windows: Vec<String>,
    },
    /// Run as the window server that a job spawns on a persistent window's node.
    #[command(hide = true)]
    Keep,
}

/// Lists or removes persistent windows, or runs as the server of one.
pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let params = Settings::gather([])?.params()?;
    let host = k2mpi_launch::site::this_host()?;
    match &arguments.action {
        None | Some(Action::List) => list(&params, &host)?,
        Some(Action::Remove { windows }) => {
            for window in windows {
                let place = window.strip_prefix("window:").unwrap_or(window);
                let (name, node) = place.split_once('@').unwrap_or((place, &host));
                let dir = WindowDir::new(&params, Some(node).filter(|&node| node != host));
                dir.remove(name).with_context(|| format!("cannot remove {window} on {host}"))?;
            }
        }
        Some(Action::Keep) => serve_window()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(params: &Params, host: &str) -> Result<()> {
    let (_, virtual_nodes) = WindowDir::new(params, None).contents()?;
    for node in [None].into_iter().chain(virtual_nodes.iter().map(|it| Some(&**it))) {
        let dir = WindowDir::new(params, node);
        for name in dir.contents()?.0 {
            let summary = dir.describe(&name).map(|regions| {
                let bytes: u64 = regions.iter().map(|region| region.size).sum();
                format!("regions: {}  bytes: {bytes}", regions.len())
            });
            let summary = summary.unwrap_or_else(|cause| format!("{cause:#}"));
            writeln!(io::stdout(), "window:{name}@{}  {summary}", node.unwrap_or(host))?;
        }
    }
    Ok(())
}

fn serve_window() -> Result<()> {
    // SAFETY: no other thread calls MPI.
    let mpi = unsafe { k2mpi_runtime::start(ThreadLevel::Single) }?;
    Window::serve_persistent(&mpi.take_parent().context("only a job can ask for this")?)?;
    Ok(mpi.finalize()?)
}
