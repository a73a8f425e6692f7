//! The configuration that the first process to attach writes, and that later ones adopt.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use k2mpi_k2h::Board;
use k2mpi_linux_k2h::ArenaLocation;
use serde::{Deserialize, Serialize};

use crate::run_dir::open_shared;
use crate::{Assignment, frame};

const FILE: &str = "record";

/// Starts the file. Change the version whenever a part of [`NodeConfig`] changes.
const HEADER: &[u8] = b"k2mpi-node 7\n";

/// How a node is configured. The file is valid only while the lock file shows a user of the node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeConfig {
    /// The node's plan and name.
    pub assignment: Assignment,
    /// The settings that all its users must share, or their leases could overlap.
    pub board: Board,
    /// Where its DMA memory is.
    pub arena: ArenaLocation,
    /// When the node was configured.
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
        frame::decode_file(HEADER, &bytes).context("another version of k2mpi is using the node")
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
