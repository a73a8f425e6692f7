//! The files that a program brings to a machine (`--preload-binary`, `--preload-files`), and its
//! session folder.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};

use crate::tree::PreloadedFile;

/// Makes a private folder under `root`, or under the usual folder for temporary files. Dropping it
/// removes it.
pub fn session_folder(root: Option<&Path>) -> Result<TempDir> {
    let root = root.map_or_else(env::temp_dir, Path::to_owned);
    let mut builder = tempfile::Builder::new();
    builder.prefix("k2mpi-").permissions(Permissions::from_mode(0o700));
    let made = fs::create_dir_all(&root).and_then(|()| builder.tempdir_in(&root));
    made.with_context(|| format!("cannot make a session folder in {}", root.display()))
}

/// Writes a preloaded executable into `folder`, and returns its path.
pub fn store_program(folder: &Path, name: &Path, image: &[u8]) -> Result<PathBuf> {
    let file = folder.join(name.file_name().unwrap_or("program".as_ref()));
    store(&file, image, 0o700).context("cannot store the preloaded program")?;
    Ok(file)
}

/// Writes `files`. Their relative paths start at `folder`.
pub fn store_files(folder: &Path, files: &[PreloadedFile]) -> Result<()> {
    files.iter().try_for_each(|PreloadedFile { path, mode, bytes }| {
        let path = folder.join(path);
        store(&path, bytes, *mode).with_context(|| format!("cannot preload {}", path.display()))
    })
}

/// Hosts may share the folder, and the file may even be the original. So an equal file is left
/// alone, and any other is replaced in one step.
fn store(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    if let Ok(old) = fs::metadata(path) {
        if !old.is_file() {
            return Err(io::Error::other("it exists, and is not a plain file"));
        } else if old.len() == bytes.len() as u64 && fs::read(path)? == bytes {
            return Ok(());
        }
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    // It is closed first: another host cannot run a file that is open for writing.
    Ok(file.into_temp_path().persist(path)?)
}
