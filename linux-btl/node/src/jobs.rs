//! Which jobs have leased a node's shares, and which nodes must be quiet before those are free.
//!
//! Locks go with their process, but its peers, its engines and its DSPs can write to its lease after
//! that. So a lease stays on config here until its job is known to have ended on every node.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::frame;

/// Changes whenever a part of the file does.
const HEADER: &[u8] = b"k2mpi-jobs 1\n";

/// Names a job on every node, and gives away nothing of its secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub(crate) u64);

impl JobId {
    /// That of the job with `secret`.
    pub fn of(secret: &[u8]) -> Self {
        let digest = Sha256::new_with_prefix("lease").chain_update(secret).finalize();
        Self(u64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes")))
    }
}

/// A node's config of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jobs {
    /// Oldest first.
    pub entries: Vec<JobEntry>,
    /// When the last one was struck off.
    pub last_release: Option<SystemTime>,
}

/// One job that has leased shares here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEntry {
    /// Which it is.
    pub job: JobId,
    /// One for each of its ranks here.
    pub leases: Vec<LeaseEntry>,
    /// Whether those ranks have gone, and their engines and DSPs have stopped.
    pub has_ended_here: bool,
    /// Its other nodes, until the same is known of each.
    pub awaited: Vec<String>,
}

/// What one rank has leased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseEntry {
    /// Its shares.
    pub shares: Range<u8>,
    /// The EDMA controller and queue, if it may use EDMA.
    pub edma: Option<(u8, u8)>,
    /// The LSU, if it may use one.
    pub lsu: Option<u8>,
}

impl Jobs {
    /// Every lease on config.
    pub fn leases(&self) -> impl Iterator<Item = &LeaseEntry> {
        self.entries.iter().flat_map(|entry| &entry.leases)
    }

    /// Whether any of `shares` is in one.
    pub fn hold_any_of(&self, shares: &Range<u8>) -> bool {
        self.leases().any(|it| it.shares.start < shares.end && shares.start < it.shares.end)
    }

    /// The jobs that have ended here, and may not have elsewhere.
    pub fn in_doubt(&self) -> impl Iterator<Item = &JobEntry> {
        self.entries.iter().filter(|entry| entry.has_ended_here)
    }

    /// The entry of `job`, if it has one.
    pub fn entry_mut(&mut self, job: JobId) -> Option<&mut JobEntry> {
        self.entries.iter_mut().find(|entry| entry.job == job)
    }

    /// Strikes off those that have ended everywhere.
    pub(crate) fn release_ended(&mut self) {
        let has_ended = |entry: &mut JobEntry| entry.has_ended_here && entry.awaited.is_empty();
        if self.entries.extract_if(.., has_ended).count() > 0 {
            self.last_release = Some(SystemTime::now());
        }
    }

    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let bytes = match fs::read(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes?,
        };
        let decoded = bytes.strip_prefix(HEADER).and_then(|rest| frame::decode(rest).ok()?);
        let unreadable = || {
            let why =
                "is damaged or from another version of k2mpi; delete it when no job is running";
            io::Error::other(format!("{} {why}", path.display()))
        };
        Ok(decoded.ok_or_else(unreadable)?.0)
    }

    /// The file is replaced whole, so a process may be killed at any moment.
    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.as_file().set_permissions(Permissions::from_mode(0o660))?;
        draft.write_all(&[HEADER, &frame::encode(self)].concat())?;
        Ok(draft.persist(path).map(drop)?)
    }
}
