//! From a program's options to what the agents are told about it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, path};

use anyhow::{Context, Result, ensure};
use k2mpi_params::enclosing_job;
use k2mpi_params::limits;
use k2mpi_params::{Settings, VARIABLE_PREFIX};

use super::options::ProgramOptions;
use crate::tree::Program;

type Variable = (OsString, OsString);

/// What every rank gets, on any host: the `OMPI_` variables, and the MCA parameters as such.
pub fn shared_variables(settings: &Settings) -> Vec<Variable> {
    let inherited = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"OMPI_"));
    let parameters = (settings.forwarded())
        .map(|(name, setting)| (format!("{VARIABLE_PREFIX}{name}").into(), (&setting.text).into()));
    inherited.chain(parameters).collect()
}

pub fn describe(options: &ProgramOptions, shared: &[Variable], here: &Path) -> Result<Program> {
    let mut variables = shared.to_vec();
    for export in &options.export {
        variables.extend(exported(export)?);
    }
    variables.push(enclosing_job::list(&variables));
    let mut program = Program {
        words: options.words.clone(),
        variables,
        folder: options.wdir.as_ref().map_or(Ok(here.into()), path::absolute).context("-wdir")?,
        folder_was_chosen: options.wdir.is_some(),
        search_path: options.path.iter().flat_map(env::split_paths).collect(),
        image: None,
    };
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

/// Reads the value of `-x`.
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
