//! Access to a node's files under its root directory, which is `/` except on a virtual node. Paths
//! are as the node sees them. No write can escape the root through a link or `..`.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tempfile::NamedTempFile;

pub struct Root(PathBuf);

impl Root {
    pub fn new(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().context(format!("k2h_root {}", folder.display()))?;
        Ok(Self(folder))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Whether these are this machine's own files.
    pub fn is_this_machine(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// The real location of `path`, for reading.
    pub fn join(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    /// Whether `path` exists, even as a dangling link.
    pub fn has(&self, path: &str) -> bool {
        self.join(path).symlink_metadata().is_ok()
    }

    /// The text of a file, or `""` if it cannot be read.
    pub fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.join(path)).unwrap_or_default()).into_owned()
    }

    /// The real location of `path`, for creating, renaming or removing. Fails if it is outside the
    /// root.
    pub fn entry(&self, path: &str) -> Result<PathBuf> {
        let (folder, name) = path.rsplit_once('/').context("the path is not absolute")?;
        ensure!(!["", ".", ".."].contains(&name), "{path} names no file");
        Ok(self.resolve(folder)?.join(name))
    }

    fn resolve(&self, path: &str) -> Result<PathBuf> {
        let resolved = self.join(path).canonicalize()?;
        ensure!(resolved.starts_with(&self.0), "{path} leads out of {}", self.0.display());
        Ok(resolved)
    }

    /// Creates or replaces a file atomically.
    pub fn write(&self, path: &str, bytes: &[u8], mode: u32) -> Result<()> {
        replace(&self.entry(path)?, bytes, mode, None)
    }

    /// Edits a file's lines atomically, keeping its other bytes, its owner and its mode.
    pub fn edit(&self, path: &str, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Result<()> {
        let file = self.resolve(path)?;
        let (before, metadata) = (fs::read(&file)?, file.metadata()?);
        let (body, end) = before.split_at(before.len() - usize::from(before.ends_with(b"\n")));
        let mut lines = Vec::from_iter(body.split(|&byte| byte == b'\n').map(<[u8]>::to_vec));
        change(&mut lines);
        let after = [&lines.join(&b'\n'), end].concat();
        if after == before {
            return Ok(());
        }
        replace(&file, &after, metadata.mode(), Some((metadata.uid(), metadata.gid())))
    }

    /// Takes the `lckpwdf` lock, which excludes `groupadd`, `usermod` and any other setup.
    pub fn lock(&self) -> Result<Lock> {
        let path = self.entry("/etc/.pwd.lock")?;
        loop {
            let is_new = !path.exists();
            let mut options = File::options();
            options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
            let file = options.open(&path)?;
            // SAFETY: the structure is only numbers. Zeros in it stand for the whole file.
            let whole = unsafe { std::mem::zeroed() };
            fcntl(&file, FcntlArg::F_SETLKW(&libc::flock { l_type: libc::F_WRLCK as _, ..whole }))?;
            // The previous holder may have removed the file while this process waited.
            if file.metadata()?.nlink() > 0 {
                return Ok(Lock { _file: file, made: is_new.then_some(path) });
            }
        }
    }
}

pub struct Lock {
    _file: File,
    /// The lock file to remove afterwards, if this process created it.
    made: Option<PathBuf>,
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(path) = &self.made {
            let _ = fs::remove_file(path);
        }
    }
}

fn replace(path: &Path, bytes: &[u8], mode: u32, owner: Option<(u32, u32)>) -> Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().expect("a file is in a folder"))?;
    fchown(&file, owner.map(|(user, _)| user), owner.map(|(_, group)| group))?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Whether `error` is a lack of permission.
pub fn is_denied(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<std::io::Error>();
    cause.is_some_and(|it| it.kind() == ErrorKind::PermissionDenied)
}
