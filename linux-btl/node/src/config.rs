//! What the first user of a node leaves for those who come while it stays.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use k2mpi_k2h::Board;
use k2mpi_linux_k2h::ArenaLocation;
use nix::libc;
use serde::{Deserialize, Serialize};

use crate::Assignment;
use crate::frame;

const FILE: &str = "record";

/// Changes whenever a part of the config does.
const HEADER: &[u8] = b"k2mpi-node 2\n";

/// How a node is set up. It counts only while the ledger shows that somebody is using the node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeConfig {
    /// What the node is.
    pub assignment: Assignment,
    /// The settings that all its users must share, or their leases could overlap.
    pub board: Board,
    /// Where its DMA memory is.
    pub arena: ArenaLocation,
    pub(crate) since: SystemTime,
}

impl NodeConfig {
    /// How much longer the node's ports may take to come up for the first time.
    pub fn time_to_settle(&self) -> Duration {
        self.board.link_timeout.saturating_sub(self.since.elapsed().unwrap_or(Duration::MAX))
    }

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let decoded = bytes.strip_prefix(HEADER).and_then(|rest| frame::decode(rest).ok()?);
        let (config, _) = decoded.context("another version of k2mpi is using the node")?;
        Ok(config)
    }

    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        let (path, bytes) = (folder.join(FILE), [HEADER, &frame::encode(self)].concat());
        let written = open_shared(&path).and_then(|mut file| {
            file.set_len(0)?;
            file.write_all(&bytes)
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Opens a file of the node's folder, or makes it for the whole group, whatever the umask says.
pub(crate) fn open_shared(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW);
    match options.clone().create_new(true).open(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o660)).map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => options.open(path),
        Err(error) => Err(error),
    }
}
