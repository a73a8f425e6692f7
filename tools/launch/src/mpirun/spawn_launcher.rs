//! `k2mpi spawn`: the launcher of a job that a rank has started with `MPI_Comm_spawn`.
//!
//! It is an `mpirun` with the first job's options and the spawn's programs. Its standard input is a
//! socket to its parent. It reads the request there, and writes back how the job ended instead of
//! printing it. `spawned_jobs.rs` is the parent's side.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use k2mpi_params::Settings;
use k2mpi_runtime::control::{self, Program, Spawn, SpawnStatus, Stage};

use super::command_line::{self, CommandLine};
use super::options::{ProgramOptions, Reader};
use super::spawned_jobs::ParentJob;
use crate::SimPlugin;

/// The request that a spawned job was started for, and the socket to the process that sent it.
pub struct SpawnRequest {
    pub spawn: Spawn,
    socket: UnixStream,
}

impl SpawnRequest {
    pub fn report(&self, status: &SpawnStatus) -> io::Result<()> {
        (&self.socket).write_all(&control::encode(status))
    }
}

/// `k2mpi spawn`: runs the job that is requested on standard input.
pub fn main<S: SimPlugin>() -> Result<ExitCode> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes)?;
    let (spawn, length) = control::decode(&bytes)?.context("only a rank can ask for this")?;
    let parent_job = control::decode(&bytes[length..])?.map(|(it, _)| it).unwrap_or_default();
    let request = SpawnRequest { spawn, socket };

    let result =
        command_line::<S>(&request.spawn, &parent_job).and_then(|(line, sim, settings)| {
            super::run(line, &sim, settings, parent_job, Some(&request))
        });
    let (stage, status, cause) = match result {
        Ok((Stage::Started, outcome)) if outcome.cause.is_empty() => {
            (Stage::Started, 1, "the program ended without calling MPI_Init".to_owned())
        }
        Ok((stage, outcome)) => (stage, outcome.status, outcome.cause),
        Err(error) => (Stage::Started, 1, format!("{error:#}")),
    };
    // A singleton (a parent without `mpirun`) may have exited by now.
    if request.report(&SpawnStatus::Ended(stage, status, cause.clone())).is_err() && status != 0 {
        eprintln!("k2mpi: in a spawned job, {cause}");
    }
    Ok(status.into())
}

/// The first job's command line, with the spawn's programs and without the options that apply only
/// once.
fn command_line<S: SimPlugin>(
    spawn: &Spawn,
    parent_job: &ParentJob,
) -> Result<(CommandLine, S, Settings)> {
    let bare = [OsString::from("program")];
    let words = if parent_job.words.is_empty() { &bare[..] } else { &parent_job.words };
    let (mut line, mut sim, settings) = command_line::parse::<S>(words)?;
    let template = line.programs.get(parent_job.program.unwrap_or(0)).cloned().unwrap_or_default();
    let wanted = spawn.programs.iter().filter(|program| program.count > 0);
    line.programs = wanted.map(|program| options(program, spawn, &template)).collect();

    line.job.placement.keep_for_spawning();
    let io = &mut line.job.io;
    (io.stdin, io.xterm, io.job_number) = (Reader::None, None, process::id());
    if let Some(stem) = &mut io.output_filename {
        stem.as_mut_os_string().push(format!(".{}", io.job_number));
    }
    sim.keep_for_spawning();
    Ok((line, sim, settings))
}

/// The options of a spawned program: its info keys, and the `-x` and `--path` of `template`, the
/// program that spawned it.
fn options(program: &Program, spawn: &Spawn, template: &ProgramOptions) -> ProgramOptions {
    let hint = |key: &str| program.hints.get(OsStr::new(key));
    let variables =
        hint("env").into_iter().flat_map(|list| list.as_bytes().split(|&it| it == b'\n'));
    let variables =
        variables.filter(|it| !it.is_empty()).map(|it| OsStr::from_bytes(it).to_owned());
    ProgramOptions {
        np: Some(program.count),
        host: hint("host").map(|it| it.to_string_lossy().into_owned()).into_iter().collect(),
        hostfile: hint("hostfile").map(|file| spawn.folder.join(file)),
        export: template.export.iter().cloned().chain(variables).collect(),
        wdir: hint("wdir").map(|folder| spawn.folder.join(folder)),
        path: hint("path").or(template.path.as_ref()).cloned(),
        words: program.words.clone(),
        ..ProgramOptions::default()
    }
}
