//! Resolves a program of the job on this machine: its executable, working folder and environment.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Result, ensure};
use nix::libc;
use tempfile::TempDir;

use super::staging;
use crate::{shell, tree};

/// A program that is ready to execute.
pub struct Program {
    pub file: PathBuf,
    pub words: Vec<OsString>,
    pub folder: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    indexes_name: bool,
    /// The session folder, which is removed when the job ends.
    _session: Option<TempDir>,
}

impl Program {
    pub fn prepare(wanted: &tree::Program, is_local: bool) -> Result<Self> {
        let image = wanted.image.as_ref().filter(|_| !is_local);
        let session = (image.is_some() || wanted.works_in_session)
            .then(|| staging::session_folder(wanted.session_root.as_deref()))
            .transpose()?;
        let start = working_folder(wanted)?;
        let in_session = session.as_ref().filter(|_| wanted.works_in_session);
        let folder = in_session.map_or(&*start, TempDir::path).to_owned();
        staging::store_files(&folder, &wanted.files)?;
        let variables = environment(wanted, &folder, is_local)?;
        let name = Path::new(&wanted.words[0]);
        let file = match image.zip(session.as_ref()) {
            Some((image, session)) => staging::store_program(session.path(), name, image)?,
            // Gateways and window servers must be of the same version as the agent.
            _ if name == Path::new("k2mpi") => crate::own_binary()?,
            _ => {
                let path = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
                let file = wanted.find(&path, &folder).or_else(|| wanted.find(&path, &start));
                file.ok_or_else(|| ExecError::missing(name, &start))?
            }
        };
        let (words, indexes_name) = (wanted.words.clone(), wanted.indexes_name);
        Ok(Self { file, words, folder, variables, indexes_name, _session: session })
    }

    /// The file that `rank` executes, and its `argv`.
    pub fn command(&self, rank: &tree::Rank) -> Result<(PathBuf, Vec<OsString>)> {
        let mut words = self.words.clone();
        let Some(xterm) = rank.xterm else {
            if self.indexes_name {
                words[0].push(format!("-{}", rank.rank));
            }
            return Ok((self.file.clone(), words));
        };
        let path = self.variables.get(OsStr::new("PATH")).into_iter().flat_map(env::split_paths);
        let file = shell::find_program("xterm".as_ref(), &Vec::from_iter(path), &self.folder);
        let title = format!("Rank {}", rank.rank);
        let options = ["xterm", "-T", &title].into_iter().chain(xterm.holds.then_some("-hold"));
        words.splice(
            ..1,
            options.chain(["-e"]).map(OsString::from).chain([self.file.clone().into()]),
        );
        Ok((file.ok_or_else(|| ExecError::missing("xterm".as_ref(), &self.folder))?, words))
    }
}

fn working_folder(wanted: &tree::Program) -> Result<PathBuf> {
    if wanted.folder.is_dir() {
        return Ok(wanted.folder.clone());
    }
    ensure!(!wanted.folder_was_chosen, "there is no folder {}", wanted.folder.display());
    Ok(env::home_dir().filter(|home| home.is_dir()).unwrap_or_else(|| "/".into()))
}

fn environment(
    wanted: &tree::Program,
    folder: &Path,
    is_local: bool,
) -> Result<BTreeMap<OsString, OsString>> {
    let mut variables: BTreeMap<_, _> = env::vars_os().chain(wanted.variables.clone()).collect();
    variables.insert("PWD".into(), folder.into());
    if !wanted.files.is_empty() {
        variables.insert("OMPI_FILE_LOCATION".into(), folder.into());
    }

    // A program that was linked on another machine has a run path that may not exist here.
    let prefix = k2mpi_params::prefix::find()?;
    let mut extend = |name: &str, folder: PathBuf| {
        let list = variables.entry(name.into()).or_default();
        if !list.is_empty() {
            list.push(":");
        }
        list.push(folder);
    };
    extend("LD_LIBRARY_PATH", prefix.join("lib"));
    if !is_local {
        extend("PATH", prefix.join("bin"));
    }
    Ok(variables)
}

/// Why a program cannot be executed.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {}: {cause}", shell::quote(.name).display())]
pub struct ExecError {
    name: PathBuf,
    cause: String,
    /// The exit status that a shell would give: 127 if the file is missing, and otherwise 126.
    pub status: u8,
}

impl ExecError {
    fn missing(name: &Path, folder: &Path) -> Self {
        let cause = match name.components().count() {
            _ if name.is_absolute() => "no such file".to_owned(),
            1 => format!("no such program in PATH or in {}", folder.display()),
            _ => format!("no such file (the working folder is {})", folder.display()),
        };
        Self { name: name.to_owned(), cause, status: 127 }
    }

    /// The file exists, but `execve` failed with `error`.
    pub fn refused(program: &Program, error: &io::Error) -> Self {
        let cause = match error.raw_os_error() {
            Some(libc::ENOEXEC) => {
                let advice = if ARCH == "arm" { "" } else { "; --qemu runs programs for boards" };
                format!("it is neither built for this machine ({ARCH}) nor a #! script{advice}")
            }
            Some(libc::ENOENT) => "its interpreter or dynamic loader is missing".to_owned(),
            _ => error.to_string(),
        };
        Self { name: program.words[0].clone().into(), cause, status: 126 }
    }
}
