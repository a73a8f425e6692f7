//! Getting a request to where it can be carried out: to other hosts, and through sudo.

use std::env;
use std::ffi::OsStr;
use std::io::{Seek, Write, stdin, stdout};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

use super::node::{self, Report};
use super::request::Request;
use k2mpi_launch::hosts::HostEntry;
use k2mpi_launch::site;

/// Holds the request. `mpirun` gives every variable of such a name to all ranks.
const VARIABLE: &str = "OMPI_K2MPI_SETUP";

/// What Linux lets one variable hold, less room for its name.
const MOST_BYTES: usize = (128 << 10) - 64;

/// Starts the line on which a host hands in its name and report.
const MARK: &str = "k2mpi-setup 1 ";

/// Each host's report, in the order of their first mentions.
pub fn ask_each(request: &Request, mentions: Vec<HostEntry>) -> Result<Vec<(String, Report)>> {
    let mut hosts = Vec::new();
    for host in mentions {
        if !hosts.contains(&host.name) {
            hosts.push(host.name);
        }
    }
    let request = serde_json::to_string(request)?;
    ensure!(request.len() <= MOST_BYTES, "the files pass 128 KiB together; give one at a time");
    let names = Vec::from_iter(hosts.iter().map(String::as_str));
    let options = ["--mca", "btl", "self"].map(OsStr::new);
    let mut job = site::on_each(&names, &options, &["setup", "--in-job"])?;
    let output = job.env(VARIABLE, request).stderr(Stdio::inherit()).output()?;

    let output = String::from_utf8_lossy(&output.stdout);
    let read = |line: &str| serde_json::from_str(line.strip_prefix(MARK)?).ok();
    let mut reports: Vec<(String, Report)> = output.lines().filter_map(read).collect();
    let take = |host: String| match reports.iter().position(|(name, _)| *name == host) {
        Some(index) => reports.swap_remove(index),
        None => {
            (host, Report::failure("no report came; mend what mpirun says, and run this again"))
        }
    };
    Ok(hosts.into_iter().map(take).collect())
}

/// It succeeds whatever it reports, or `mpirun` would stop the other hosts in mid-change.
pub fn serve_in_job(host: &str) -> Result<ExitCode> {
    let request = serde_json::from_str(&env::var(VARIABLE)?)?;
    let report = serde_json::to_string(&(host, ask_this(&request, host)))?;
    writeln!(stdout(), "{MARK}{report}")?;
    Ok(ExitCode::SUCCESS)
}

/// The report of this machine, whose name is `host`.
pub fn ask_this(request: &Request, host: &str) -> Report {
    let ask = || {
        let root =
            k2mpi_node::open_system(&site::params(None)?, host.rsplit('@').next().unwrap_or(host))?
                .path("");
        if request.sudo { through_sudo(request, &root) } else { Ok(node::serve(request, &root)) }
    };
    ask().unwrap_or_else(|error| Report::failure(format_args!("{error:#}")))
}

fn through_sudo(request: &Request, root: &Path) -> Result<Report> {
    let mut input = tempfile::tempfile()?;
    serde_json::to_writer(&input, request)?;
    input.rewind()?;
    let mut sudo = Command::new("sudo");
    sudo.arg("-n").arg(k2mpi_launch::own_binary()?).args(["setup", "--in-sudo"]).arg(root);
    let output = sudo.stdin(input).output().context("cannot run sudo")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub fn serve_in_sudo(root: &Path) -> Result<ExitCode> {
    let report = node::serve(&serde_json::from_reader(stdin())?, root);
    writeln!(stdout(), "{}", serde_json::to_string(&report)?)?;
    Ok(ExitCode::SUCCESS)
}
