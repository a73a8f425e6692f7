//! `/run/k2mpi`, the folder through which a node's processes coordinate. Only the group k2mpi may
//! enter it.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k2mpi_linux_k2h::System;
use nix::libc;

pub fn path(system: &System) -> PathBuf {
    system.path("run/k2mpi")
}

/// Returns the folder's path, after creating the folder if it is missing.
pub fn create(system: &System) -> Result<PathBuf> {
    let folder = path(system);
    if !folder.is_dir() {
        let share = |()| fs::set_permissions(&folder, Permissions::from_mode(0o2770));
        fs::create_dir_all(&folder).and_then(share).with_context(|| refusal(&folder))?;
    }
    Ok(folder)
}

/// Waits for the lock on the folder itself, which lets one process attach at a time.
pub fn lock(folder: &Path) -> Result<File> {
    File::open(folder).and_then(|file| file.lock().map(|()| file)).with_context(|| refusal(folder))
}

/// Opens a file in the folder. A new file is writable by the whole group, whatever the umask says.
pub fn open_shared(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW);
    match options.clone().create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => options.open(path),
        new => new.and_then(|new| new.set_permissions(Permissions::from_mode(0o660)).map(|()| new)),
    }
}

/// Keeps other multi-node tools (`doctor`, `topo discover`) off this node until the file is closed.
///
/// Returns `None` if such a tool is here already. Waiting could deadlock, since two tools could
/// each hold a node that the other needs.
pub fn exclude_other_tools(system: &System) -> Result<Option<File>> {
    let folder = create(system)?;
    let file = open_shared(&folder.join("tool")).with_context(|| refusal(&folder))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.map(|()| Some(file)).with_context(|| refusal(&folder)),
    }
}

fn refusal(folder: &Path) -> String {
    format!("cannot use {}, which is for the group k2mpi", folder.display())
}
