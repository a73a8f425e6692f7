//! `k2mpi setup`: prepares a stock board for its first job, as far as editing files can.
//!
//! It only writes files under the node's root. It loads no module and starts no service, so a
//! running board is not disturbed; the changes take effect at the next boot.
//!
//! The command line becomes a `request`, which `hosts` takes to each board. There, `node` detects
//! the `board`, makes a `plan` of `change`s, applies those that are needed, logs them in a `record`
//! for `--undo`, and lists the `steps` that are left for the user.

mod accounts;
mod board;
mod change;
mod hosts;
mod node;
mod plan;
mod record;
mod request;
mod root;
mod steps;

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::dashes;
use k2mpi_launch::site;
use node::Report;
use request::Request;

/// Prepare stock boards for their first job, or undo that. Options take one dash or two.
#[derive(Parser)]
#[command(name = "k2mpi setup", no_binary_name = true)]
struct Arguments {
    /// Make the changes; without this they are only printed
    #[arg(long)]
    apply: bool,
    /// Take back every change that setup has made
    #[arg(long, conflicts_with_all = ["apply", "Choices"])]
    undo: bool,
    /// Work on these boards, through mpirun's remote shell [default: this one]
    #[arg(long, short = 'H', alias = "hosts", value_name = "HOST,...")]
    host: Vec<String>,
    /// Or on these, a line each
    #[arg(long, visible_alias = "machinefile", value_name = "FILE", conflicts_with = "host")]
    hostfile: Option<PathBuf>,
    /// Become root on each board by sudo, which must not ask for a password
    #[arg(long)]
    sudo: bool,
    /// The node that this board is [default: its host name]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["host", "hostfile"])]
    node: Option<String>,
    #[command(flatten)]
    choices: request::Choices,
    /// Run as one rank of the job that -host starts.
    #[arg(long, hide = true)]
    in_job: bool,
    /// Run under sudo, with the request on stdin because sudo drops the environment. The value is
    /// the node's root directory.
    #[arg(long, hide = true)]
    in_sudo: Option<PathBuf>,
}

/// Runs `k2mpi setup` with the arguments `words`.
pub fn main(words: &[OsString]) -> Result<ExitCode> {
    let arguments: &Arguments = &dashes::parse(words)?;
    if let Some(root) = &arguments.in_sudo {
        return hosts::serve_in_sudo(root);
    }
    let name = arguments.node.clone().map_or_else(site::this_host, Ok)?;
    if arguments.in_job {
        return hosts::serve_in_job(&name);
    }
    let request = Request::new(arguments)?;
    let reports = match (&arguments.hostfile, &arguments.host[..]) {
        (Some(file), _) => hosts::ask_each(&request, k2mpi_launch::hosts::from_file(file)?)?,
        (None, []) => vec![(name.clone(), hosts::ask_this(&request, &name))],
        (None, lists) => hosts::ask_each(&request, k2mpi_launch::hosts::from_options(lists)?)?,
    };
    print(&reports)
}

/// Prints each distinct report once, under the names of all the nodes that gave it.
fn print(reports: &[(String, Report)]) -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for (index, (_, report)) in reports.iter().enumerate() {
        if reports[..index].iter().any(|(_, earlier)| earlier == report) {
            continue;
        }
        let alike = reports.iter().filter(|(_, other)| other == report);
        let names = Vec::from_iter(alike.map(|(name, _)| name.as_str())).join(", ");
        if !report.text.is_empty() {
            write!(stdout(), "{names}: {}", report.text)?;
        }
        if let Some(error) = &report.error {
            eprintln!("k2mpi: {names}: {error}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
