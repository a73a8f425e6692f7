//! A program of the job, as this machine will run it: its file, folder and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use nix::libc;
use tempfile::TempDir;

use crate::{shell, tree};

pub struct Program {
    pub file: PathBuf,
    pub words: Vec<OsString>,
    pub folder: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    /// Holds a preloaded program until the job ends.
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
            // A job's gateways and keepers must be of its own version.
            _ if name == Path::new("k2mpi") => (crate::own_binary()?, None),
            _ => {
                let path = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
                (
                    wanted
                        .find(&path, &folder)
                        .ok_or_else(|| Unrunnable::missing(name, &folder))?,
                    None,
                )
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

    // A program built elsewhere has a run path that means nothing here.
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

fn store(name: &Path, image: &[u8]) -> io::Result<(PathBuf, TempDir)> {
    let private = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("k2mpi-").permissions(private).tempdir()?;
    let file = folder.path().join(name.file_name().unwrap_or("program".as_ref()));
    fs::File::options().write(true).create_new(true).mode(0o700).open(&file)?.write_all(image)?;
    Ok((file, folder))
}

/// A program that cannot be run.
#[derive(Debug)]
pub struct Unrunnable {
    name: PathBuf,
    cause: String,
    exists: bool,
}

impl Unrunnable {
    fn missing(name: &Path, folder: &Path) -> Self {
        let cause = match name.components().count() {
            _ if name.is_absolute() => "no such file".to_owned(),
            1 => format!("no such program in PATH or in {}", folder.display()),
            _ => format!("no such file (the working folder is {})", folder.display()),
        };
        Self { name: name.to_owned(), cause, exists: false }
    }

    /// The kernel gave `error` for a file that exists.
    pub fn refused(program: &Program, error: &io::Error) -> Self {
        let cause = match error.raw_os_error() {
            Some(libc::ENOEXEC) => {
                format!(
                    "it is neither built for this machine ({}) nor a #! script",
                    env::consts::ARCH
                )
            }
            Some(libc::ENOENT) => "its interpreter or dynamic loader is missing".to_owned(),
            _ => error.to_string(),
        };
        Self { name: program.words[0].clone().into(), cause, exists: true }
    }

    /// The status that a shell would give.
    pub fn status(&self) -> u8 {
        if self.exists { 126 } else { 127 }
    }
}

impl fmt::Display for Unrunnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", shell::quote(&self.name).display(), self.cause)
    }
}

impl std::error::Error for Unrunnable {}
