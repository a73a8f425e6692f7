//! The lease table: which jobs have leased the node's shares.
//!
//! A rank's locks go when it exits, but its peers, its DMA engines, its DSPs and SRIO endpoints can
//! still write to its memory.
//! So its lease stays in this table until its job is known to have ended on every node.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use k2mpi_k2h::endpoint::Stream;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::frame;

/// Starts the file. Change the version whenever a type here changes.
const HEADER: &[u8] = b"k2mpi-jobs 3\n";

/// Identifies a job on every node. It is a hash, so that the lease table does not reveal the
/// secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub(crate) u64);

impl JobId {
    /// The ID of the job that has this secret.
    pub fn of(secret: &[u8]) -> Self {
        Self(hash_secret("lease", secret))
    }
}

/// Derives a public number from a job's secret. Each `purpose` gives an unrelated number.
pub fn hash_secret(purpose: &str, secret: &[u8]) -> u64 {
    let digest = Sha256::new_with_prefix(purpose).chain_update(secret).finalize();
    u64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}

/// The lease table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jobs {
    /// Oldest first.
    pub entries: Vec<JobEntry>,
    /// When an entry was last removed.
    pub last_release: Option<SystemTime>,
}

/// One job that has leased shares here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEntry {
    pub job: JobId,
    /// One for each of its ranks here.
    pub leases: Vec<LeaseEntry>,
    /// Whether those ranks have gone, and their engines and DSPs have stopped.
    pub has_ended_here: bool,
    /// The job's other nodes on which it is not yet known to have ended.
    pub other_nodes: Vec<String>,
}

/// What one rank has leased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseEntry {
    pub shares: Range<u8>,
    /// The EDMA controller and queue, if the rank may use EDMA.
    pub edma: Option<(u8, u8)>,
    /// The LSU, if the rank may use one.
    pub lsu: Option<u8>,
    /// The bus addresses of what it has taken from the pool.
    pub extents: Vec<Range<u32>>,
    /// The streams by which endpoints may write to its memory.
    pub streams: Vec<Stream>,
    /// The rank's process ID, for messages.
    pub process: u32,
}

impl JobEntry {
    pub fn has_ended_everywhere(&self) -> bool {
        self.has_ended_here && self.other_nodes.is_empty()
    }
}

impl Jobs {
    pub fn leases(&self) -> impl Iterator<Item = &LeaseEntry> {
        self.entries.iter().flat_map(|entry| &entry.leases)
    }

    pub fn leases_mut(&mut self) -> impl Iterator<Item = &mut LeaseEntry> {
        self.entries.iter_mut().flat_map(|entry| &mut entry.leases)
    }

    pub fn extents(&self) -> impl Iterator<Item = &Range<u32>> {
        self.leases().flat_map(|lease| &lease.extents)
    }

    /// Whether any of `shares` is leased.
    pub fn hold_any_of(&self, shares: &Range<u8>) -> bool {
        self.leases().any(|it| it.shares.start < shares.end && shares.start < it.shares.end)
    }

    /// The jobs that have ended here, and may not have elsewhere.
    pub fn in_doubt(&self) -> impl Iterator<Item = &JobEntry> {
        self.entries.iter().filter(|entry| entry.has_ended_here)
    }

    pub fn entry(&self, job: JobId) -> Option<&JobEntry> {
        self.entries.iter().find(|entry| entry.job == job)
    }

    /// Removes the jobs that have ended everywhere.
    pub(crate) fn release_ended(&mut self) {
        if self.entries.extract_if(.., |entry| entry.has_ended_everywhere()).count() > 0 {
            self.last_release = Some(SystemTime::now());
        }
    }

    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let bytes = match fs::read(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes?,
        };
        let unreadable = || {
            let why =
                "is damaged or from another version of k2mpi; delete it when no job is running";
            io::Error::other(format!("{} {why}", path.display()))
        };
        frame::decode_file(HEADER, &bytes).ok_or_else(unreadable)
    }

    /// The file is replaced whole, so a process may be killed at any moment.
    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.as_file().set_permissions(Permissions::from_mode(0o660))?;
        draft.write_all(&[HEADER, &frame::encode(self)].concat())?;
        Ok(draft.persist(path).map(drop)?)
    }
}
