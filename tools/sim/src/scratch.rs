//! The temporary folder of a cluster that lasts for one job. Agents and ranks open it as they would
//! a kept cluster's.

use std::fs::{self, Permissions};
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};

use k2mpi_node::{MODEL, TOPOLOGY};
use nix::sys::statvfs::{Statvfs, statvfs};
use nix::unistd::{AccessFlags, access};
use tempfile::TempDir;

use super::Simulation;
use k2mpi_launch::keep_across_exec;

/// A private folder with the files of a kept cluster. It is removed however the job ends.
pub struct ScratchFolder {
    folder: TempDir,
    /// A shell that removes the folder when `_pipe` closes, in case `mpirun` is killed.
    remover: Child,
    /// Every process of the job inherits this, so it closes only when none is left to create files.
    _pipe: PipeWriter,
}

impl ScratchFolder {
    pub fn new(simulation: &Simulation) -> io::Result<Self> {
        let this = Self::empty(simulation.topology.nodes().len())?;
        fs::write(this.path().join(TOPOLOGY), simulation.topology.to_json())?;
        // The model is a memfd, so it stays in memory wherever the folder is.
        let model = simulation.cluster.as_fd().as_raw_fd();
        symlink(format!("/proc/{}/fd/{model}", process::id()), this.path().join(MODEL))?;
        Ok(this)
    }

    /// Only the folder, with room for so many `nodes`.
    pub fn empty(nodes: usize) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let parent = parent_for(nodes);
        let folder = tempfile::Builder::new()
            .prefix("k2mpi-sim-")
            .permissions(private)
            .tempdir_in(parent)?;
        let (reader, writer) = io::pipe()?;
        let remover = Command::new("/bin/sh")
            .args(["-c", r#"read -r line; command -p rm -rf -- "$0""#])
            .arg(folder.path())
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        keep_across_exec(&[writer.as_raw_fd()])?;
        Ok(Self { folder, remover, _pipe: writer })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Where to make the folder. Each node's root is a hundred small files, which a disk is slow to
/// create and remove. So they go in `/dev/shm`, unless that is too small, as it is in many
/// containers.
fn parent_for(nodes: usize) -> PathBuf {
    const IN_MEMORY: &str = "/dev/shm";
    let fits = |it: Statvfs| {
        u128::from(it.blocks_available()) * u128::from(it.fragment_size()) >= (nodes as u128) << 20
    };
    let is_usable =
        access(IN_MEMORY, AccessFlags::W_OK).is_ok() && statvfs(IN_MEMORY).is_ok_and(fits);
    if is_usable { IN_MEMORY.into() } else { std::env::temp_dir() }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        // In this order, there is no moment at which a kill would leave the folder behind.
        let _ = fs::remove_dir_all(self.path());
        let _ = self.remover.kill();
        let _ = self.remover.wait();
    }
}
