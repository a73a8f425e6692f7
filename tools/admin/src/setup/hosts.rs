//! Runs a request where it applies: on this machine, on other hosts through `mpirun`, and under
//! sudo.

use std::collections::HashSet;
use std::env;
use std::ffi::OsStr;
use std::io::{Seek, Write, stdin, stdout};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

use super::node::{self, Report};
use super::request::Request;
use crate::node_task::{print_reply, read_replies};
use k2mpi_launch::hosts::HostEntry;
use k2mpi_launch::site;

/// The variable that carries the request. `mpirun` exports every `OMPI_*` variable to all ranks.
const VARIABLE: &str = "OMPI_K2MPI_SETUP";

/// Linux's limit on one environment variable, less room for its name.
const MOST_BYTES: usize = (128 << 10) - 64;

const NO_REPORT: &str = "no report came; fix what mpirun says, and run this again";

/// Runs `request` once on each host. Returns the reports in the order of first mention.
pub fn ask_each(request: &Request, entries: Vec<HostEntry>) -> Result<Vec<(String, Report)>> {
    let mut seen = HashSet::new();
    let mut hosts = Vec::from_iter(entries.into_iter().map(|entry| entry.name));
    hosts.retain(|host| seen.insert(host.clone()));
    let request = serde_json::to_string(request)?;
    ensure!(request.len() <= MOST_BYTES, "the files pass 128 KiB together; give one at a time");
    let names = Vec::from_iter(hosts.iter().map(String::as_str));
    let options = ["--mca", "btl", "self"].map(OsStr::new);
    let mut job = site::on_each(&names, &options, &["setup", "--in-job"])?;
    let output = job.env(VARIABLE, request).stderr(Stdio::inherit()).output()?;

    let replies = read_replies(&output.stdout[..], hosts.len());
    let report = |rank| {
        let report = replies.get(&rank).and_then(|reply| serde_json::from_str(reply).ok());
        report.unwrap_or_else(|| Report::failure(NO_REPORT))
    };
    Ok(hosts.into_iter().zip((0..).map(report)).collect())
}

/// One rank of [`ask_each`]'s job. It exits with success even if its report is a failure, because
/// `mpirun` would otherwise kill the other hosts' ranks in the middle of a change.
pub fn serve_in_job(host: &str) -> Result<ExitCode> {
    let report = ask_this(&serde_json::from_str(&env::var(VARIABLE)?)?, host);
    print_reply(env::var("OMPI_COMM_WORLD_RANK")?, &serde_json::to_string(&report)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Runs `request` on this machine, whose name is `host`.
pub fn ask_this(request: &Request, host: &str) -> Report {
    let ask = || {
        let host = host.rsplit('@').next().unwrap_or(host);
        let root = k2mpi_node::open_system(&site::params(None)?, host)?.path("");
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
