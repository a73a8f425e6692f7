//! Builds each [`Program`] of the job's description: its variables, its folders and the files that it
//! brings.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs, path};

use anyhow::{Context, Result, ensure};
use k2mpi_params::{Settings, VARIABLE_PREFIX, enclosing_job, limits};
use k2mpi_runtime::profile::trace;

use super::mapping::Map;
use super::{JobConfig, JobOptions, ProgramOptions};
use crate::tree::{PreloadedFile, Program};

type Variable = (OsString, OsString);

/// A variable that only describes the job is left out beyond this length, since arguments and
/// variables share one limit.
const LONGEST_DESCRIPTION: usize = 16 << 10;

/// The job's programs, to be run in `here` unless they have a `-wdir`. The last `gateways` ranks are
/// gateways, and the job has `slots` slots.
pub fn programs(
    config: &JobConfig,
    map: &Map,
    (gateways, slots): (u32, u32),
    here: &Path,
) -> Result<Vec<Program>> {
    let (job, all) = (&config.line.job, &config.line.programs);
    let mut settings = setting_variables(&config.settings);
    settings.extend(job.profile.variable());
    if config.models_time {
        let detail =
            if config.params.sim_compute_scale > 0.0 { trace::COMPUTING } else { "transfers" };
        settings.push((trace::VARIABLE.into(), detail.into()));
    }
    let of_user = all.len() - usize::from(gateways > 0);
    let mut shared = settings.clone();
    shared.extend(describe_job(map, of_user, slots));
    for export in &job.shared_exports {
        shared.extend(exported(export)?);
    }
    let build = |(index, options): (usize, &ProgramOptions)| {
        let mut variables = if index < of_user { shared.clone() } else { settings.clone() };
        variables.extend(describe_program(index, options));
        program(job, options, variables, here)
    };
    all.iter().enumerate().map(build).collect()
}

/// `mpirun`'s own `OMPI_*` variables, and the MCA parameters.
fn setting_variables(settings: &Settings) -> Vec<Variable> {
    let inherited = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"OMPI_"));
    let parameters = (settings.forwarded())
        .map(|(name, setting)| (format!("{VARIABLE_PREFIX}{name}").into(), (&setting.text).into()));
    inherited.chain(parameters).collect()
}

/// The variables in which Open MPI describes a job of this many `programs` to its ranks.
fn describe_job(map: &Map, programs: usize, slots: u32) -> impl Iterator<Item = Variable> {
    let runs = map.places.chunk_by(|a, b| a.program == b.program).take(programs);
    let counts = Vec::from_iter(runs.map(<[_]>::len));
    let firsts = counts.iter().scan(0, |next, count| Some(std::mem::replace(next, *next + count)));
    let list = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(usize::to_string)).join(" ");
    let variables = [
        ("OMPI_UNIVERSE_SIZE", slots.to_string()),
        ("OMPI_NUM_APP_CTX", programs.to_string()),
        ("OMPI_APP_CTX_NUM_PROCS", list(&counts)),
        ("OMPI_FIRST_RANKS", list(&Vec::from_iter(firsts))),
        ("OMPI_MCA_orte_ess_num_procs", counts.iter().sum::<usize>().to_string()),
        ("OMPI_MCA_orte_num_nodes", map.by_host().len().to_string()),
    ];
    descriptions(variables.map(|(name, value)| (name, value.into())))
}

/// The variables in which Open MPI describes a program to its ranks.
fn describe_program(index: usize, options: &ProgramOptions) -> impl Iterator<Item = Variable> {
    let name = Path::new(&options.words[0]).file_name().unwrap_or_default();
    descriptions([
        ("OMPI_COMMAND", name.into()),
        ("OMPI_ARGV", options.words[1..].join(OsStr::new(" "))),
        ("OMPI_MCA_orte_app_num", index.to_string().into()),
    ])
}

fn descriptions<const N: usize>(
    variables: [(&'static str, OsString); N],
) -> impl Iterator<Item = Variable> {
    let short = variables.into_iter().filter(|(_, value)| value.len() <= LONGEST_DESCRIPTION);
    short.map(|(name, value)| (name.into(), value))
}

/// One program of the job (an application context).
fn program(
    job: &JobOptions,
    options: &ProgramOptions,
    mut variables: Vec<Variable>,
    here: &Path,
) -> Result<Program> {
    for export in &options.export {
        variables.extend(exported(export)?);
    }
    variables.push(enclosing_job::list(&variables));
    let mut room = limits::PROGRAM_BYTES;
    let files = options.preload_files.iter().map(|file| {
        let preloaded = preloaded_file(file, options.preload_files_dest_dir.as_deref());
        let preloaded = preloaded.with_context(|| format!("cannot preload {}", file.display()))?;
        room = room.checked_sub(preloaded.bytes.len()).with_context(|| {
            format!(
                "the files of --preload-files pass {} MiB together",
                limits::PROGRAM_BYTES >> 20
            )
        })?;
        Ok(preloaded)
    });
    let mut program = Program {
        words: options.words.clone(),
        variables,
        folder: options.wdir.as_ref().map_or(Ok(here.into()), path::absolute).context("-wdir")?,
        folder_was_chosen: options.wdir.is_some(),
        search_path: options.path.iter().flat_map(env::split_paths).collect(),
        image: None,
        files: files.collect::<Result<_>>()?,
        session_root: job.tmpdir.as_ref().map(path::absolute).transpose().context("--tmpdir")?,
        works_in_session: options.set_cwd_to_session_dir,
        indexes_name: job.index_argv_by_rank,
    };
    let mut by_path = HashMap::new();
    for (source, file) in options.preload_files.iter().zip(&program.files) {
        if let Some((other, bytes)) = by_path.insert(&file.path, (source, &file.bytes)) {
            let [other, source, path] = [other, source, &file.path].map(|it| it.display());
            ensure!(*bytes == file.bytes, "cannot preload both {other} and {source} as {path}");
        }
    }
    if options.preload_binary {
        let path = env::var_os("PATH").unwrap_or_default();
        let problem = || format!("cannot preload {}", options.words[0].display());
        let file = program.find(&path, here).context("no such file").with_context(problem)?;
        program.image =
            Some(limits::read(&file, limits::PROGRAM_BYTES).with_context(problem)?.into());
        program.words[0] = path::absolute(file)?.into();
    }
    Ok(program)
}

/// Reads a file of `--preload-files`. It keeps its path, unless it is to go to `destination`.
fn preloaded_file(file: &Path, destination: Option<&Path>) -> Result<PreloadedFile> {
    let name = file.file_name().unwrap_or_default();
    Ok(PreloadedFile {
        bytes: limits::read(file, limits::PROGRAM_BYTES)?.into(),
        mode: fs::metadata(file)?.permissions().mode() & 0o777,
        path: destination.map_or_else(|| file.into(), |folder| folder.join(name)),
    })
}

/// The variable that `-x NAME` or `-x NAME=VALUE` exports. `None`, with a warning, if it is not
/// set.
fn exported(word: &OsStr) -> Result<Option<Variable>> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    ensure!(!name.is_empty(), "-x {word:?} names no variable");
    let value = parts.next().map(OsStr::to_owned).or_else(|| env::var_os(name));
    if value.is_none() {
        eprintln!("mpirun: -x {0}: {0} is not set, so the ranks do not get it", name.display());
    }
    Ok(value.map(|value| (name.to_owned(), value)))
}
