//! The extra work of `mpifort`. A compiled Fortran module works only with the compiler that built
//! it, so `mpi.mod` is built on first use and kept in the user's cache.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Prefixes of the options that change the sizes of numeric types. `mpi.mod` must be compiled with
/// the same ones.
const SIZE_OPTIONS: [&str; 7] =
    ["-fdefault-", "-finteger-", "-freal-", "-i2", "-i8", "-r8", "-r16"];

/// The flags that `compiler` needs to use `mpi.mod` and `mpif.h`, given the user's arguments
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
    match module(&sized, &version, &include.join("mpi.f90")) {
        Ok(folder) => flags.push(OsString::from_iter(["-I".into(), folder.into_os_string()])),
        Err(error) if error.is::<WrongSizes>() => eprintln!("mpifort: {error}"),
        Err(error) => eprintln!("mpifort: `use mpi` will not work, but mpif.h will: {error:#}"),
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

/// Builds `mpi.mod` unless it is cached, and returns its directory.
fn module(compiler: &[OsString], version: &str, source: &Path) -> Result<PathBuf> {
    let text = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    let mut hasher = DefaultHasher::new();
    (compiler, version, text).hash(&mut hasher);
    let cache = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache =
        cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("there is no home")?;
    let folder = cache.join(format!("k2mpi/fortran/{:016x}", hasher.finish()));
    if !folder.join("mpi.mod").exists() {
        let unwritable = || format!("cannot write in {}", folder.display());
        let scratch = fs::create_dir_all(&folder).and_then(|()| tempfile::tempdir_in(&folder));
        let scratch = scratch.with_context(unwritable)?;
        run(compiler, &["-c".as_ref(), source], scratch.path())?;
        // Rename into place, since `make -j` may run several of these at once.
        fs::rename(scratch.path().join("mpi.mod"), folder.join("mpi.mod"))
            .with_context(unwritable)?;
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
