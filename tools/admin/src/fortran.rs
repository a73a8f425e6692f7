//! The extra work of `mpifort`. A compiled Fortran module works only with the compiler that built
//! it, and with the same sizes of numbers. Where the installed modules do not fit, others are built
//! on first use and kept in the user's cache.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The modules' sources, in the order in which they are compiled.
const SOURCES: [&str; 2] = ["mpi.f90", "mpi_f08.F90"];

/// Prefixes of the options that change the sizes of numeric types. The modules must be compiled
/// with the same ones.
const SIZE_OPTIONS: [&str; 7] =
    ["-fdefault-", "-finteger-", "-freal-", "-i2", "-i8", "-r8", "-r16"];

/// The flags that `compiler` needs to use the modules and `mpif.h`, given the user's arguments
/// `words`. Empty if the compiler cannot be run.
pub fn flags(compiler: &[OsString], words: &[OsString], include: &Path) -> Vec<OsString> {
    let Ok(version) = run(compiler, &["--version".as_ref()], Path::new(".")) else {
        return Vec::new();
    };
    let mut flags = Vec::new();
    let is_size = |word: &&OsString| {
        SIZE_OPTIONS.iter().any(|it| word.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    let sized: Vec<_> = compiler.iter().chain(words.iter().filter(is_size)).cloned().collect();
    let installed = fs::read_to_string(include.join("mpi.mod.version"));
    if sized.len() > 1 || !installed.is_ok_and(|it| version.starts_with(&it)) {
        match modules(&sized, &version, include) {
            Ok(folder) => flags.push(OsString::from_iter(["-I".into(), folder.into_os_string()])),
            Err(error) if error.is::<WrongSizes>() => eprintln!("mpifort: {error}"),
            Err(error) => eprintln!("mpifort: `use mpi` will not work, but mpif.h will: {error:#}"),
        }
    }
    // With mpif.h, one routine is called with buffers of different types, which gfortran 10
    // rejects.
    if gnu_version(&version).is_some_and(|major| major >= 10) {
        flags.push("-fallow-argument-mismatch".into());
    }
    flags
}

/// The compiler's type sizes failed the check in `mpi.f90`. `mpif.h` has the same check.
#[derive(Debug, thiserror::Error)]
#[error(
    "k2mpi needs a 4-byte INTEGER and an 8-byte REAL(8), so with these options neither `use mpi` nor mpif.h compiles"
)]
struct WrongSizes;

fn gnu_version(banner: &str) -> Option<u32> {
    let (_, rest) = banner.lines().next()?.strip_prefix("GNU Fortran")?.split_once(") ")?;
    rest.split('.').next()?.parse().ok()
}

/// Builds the modules unless they are cached, and returns their directory.
fn modules(compiler: &[OsString], version: &str, include: &Path) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (compiler, version).hash(&mut hasher);
    let sources = SOURCES.map(|name| include.join(name));
    for source in &sources {
        let text = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        text.hash(&mut hasher);
    }
    let name = format!("{:016x}", hasher.finish());
    let build_in = |cache: PathBuf| build(compiler, &sources, cache.join(&name));
    match user_cache().map(build_in) {
        Some(Err(error)) if error.is::<Unwritable>() => build_in(temporary_cache()?),
        None => build_in(temporary_cache()?),
        Some(outcome) => outcome,
    }
}

fn user_cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("k2mpi/fortran"))
}

/// The cache of a user who has no writable home. Anyone could have made a folder of its name.
fn temporary_cache() -> Result<PathBuf> {
    let user = nix::unistd::geteuid().as_raw();
    let folder = env::temp_dir().join(format!("k2mpi-fortran-{user}"));
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    let found =
        made.and_then(|()| folder.symlink_metadata()).context(Unwritable(folder.clone()))?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0,
        "{} is not yours alone; set XDG_CACHE_HOME to a folder that is",
        folder.display()
    );
    Ok(folder)
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write in {}", .0.display())]
struct Unwritable(PathBuf);

fn build(compiler: &[OsString], [mpi, f08]: &[PathBuf; 2], folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        return Ok(folder);
    }
    let cache = folder.parent().expect("the folder is in a cache");
    let scratch = fs::create_dir_all(cache).and_then(|()| tempfile::tempdir_in(cache));
    let scratch = scratch.context(Unwritable(cache.into()))?;
    run(compiler, &["-c".as_ref(), mpi], scratch.path())?;
    if let Err(error) = run(compiler, &["-c".as_ref(), f08], scratch.path()) {
        eprintln!("mpifort: `use mpi_f08` will not work, but `use mpi` will: {error:#}");
    }
    // `make -j` may run several of these at once, and then only the first rename succeeds.
    let renamed = fs::rename(scratch.path(), &folder);
    if !folder.exists() {
        renamed.context(Unwritable(cache.into()))?;
    }
    Ok(folder)
}

fn run(compiler: &[OsString], words: &[&Path], folder: &Path) -> Result<String> {
    let program = Path::new(&compiler[0]);
    let program = if program.components().count() > 1 {
        std::path::absolute(program)?
    } else {
        program.into()
    };
    let mut command = Command::new(program);
    command.args(&compiler[1..]).args(words).current_dir(folder).stdin(Stdio::null());
    let output = command.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() || !errors.to_lowercase().contains("mpi_needs_"), WrongSizes);
    let error = errors.lines().find(|line| line.contains("rror")).unwrap_or_default();
    ensure!(output.status.success(), "{} failed: {error}", compiler[0].display());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
