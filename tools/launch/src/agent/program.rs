//! Resolves a program of the job on this machine: its executable, working folder and environment.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::libc;
use tempfile::TempDir;

use crate::{shell, tree};

/// A program that is ready to execute.
pub struct Program {
    pub file: PathBuf,
    pub words: Vec<OsString>,
    pub folder: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    /// The folder of a preloaded executable, which is removed when the job ends.
    _copy: Option<TempDir>,
}

impl Program {
    pub fn prepare(wanted: &tree::Program, is_local: bool) -> Result<Self> {
        let folder = working_folder(wanted)?;
        let variables = environment(wanted, &folder, is_local)?;
        let name = Path::new(&wanted.words[0]);
        let (file, copy) = match &wanted.image {
            Some(image) if !is_local => {
                let (file, copy) =
                    store(name, image).context("cannot store the preloaded program")?;
                (file, Some(copy))
            }
            // Gateways and window servers must be of the same version as the agent.
            _ if name == Path::new("k2mpi") => (crate::own_binary()?, None),
            _ => {
                let path = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
                let file = wanted.find(&path, &folder);
                (file.ok_or_else(|| ExecError::missing(name, &folder))?, None)
            }
        };
        Ok(Self { file, words: wanted.words.clone(), folder, variables, _copy: copy })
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

/// Writes a preloaded executable into a private temporary folder.
fn store(name: &Path, image: &[u8]) -> io::Result<(PathBuf, TempDir)> {
    let private = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("k2mpi-").permissions(private).tempdir()?;
    let file = folder.path().join(name.file_name().unwrap_or("program".as_ref()));
    fs::File::options().write(true).create_new(true).mode(0o700).open(&file)?.write_all(image)?;
    Ok((file, folder))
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
                format!("it is neither built for this machine ({ARCH}) nor a #! script")
            }
            Some(libc::ENOENT) => "its interpreter or dynamic loader is missing".to_owned(),
            _ => error.to_string(),
        };
        Self { name: program.words[0].clone().into(), cause, status: 126 }
    }
}
