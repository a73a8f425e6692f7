//! The wire format of a heartbeat.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::CRC;

/// The size of a mailbox slot, which holds a heartbeat and a modex blob.
pub const SLOT_BYTES: u32 = 512;

/// The longest modex blob.
pub const MAX_BLOB: usize = SLOT_BYTES as usize - size_of::<Heartbeat>();

/// Part of every checksum, so that heartbeats of other versions are ignored.
const VERSION: u8 = 3;

/// A node's phase in the life of the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Not all of its ranks have called `MPI_Finalize`.
    #[default]
    Running,
    /// All of its ranks have called `MPI_Finalize`.
    Finalizing,
    /// One of its ranks has ended the job.
    Failed {
        /// The core that ran the rank.
        core: u8,
        /// The rank's exit status.
        status: u8,
    },
}

/// The start of a slot. There follows the first of the writer's blobs that the reader lacks.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Heartbeat {
    /// Covers the job's digest, the other fields and the blob.
    pub checksum: u32,
    /// The writer's boot ID.
    pub boot: u32,
    /// The reader's boot ID, as the writer last saw it.
    pub echo: u32,
    /// Counts up, so that consecutive heartbeats differ.
    pub sequence: u32,
    pub blob_bytes: u16,
    /// The core whose blob follows.
    pub blob_core: u8,
    /// How many of the reader's blobs the writer has.
    pub blobs_received: u8,
    /// Whether the writer receives the reader's heartbeats on this rail.
    pub is_receiving: u8,
    pub phase: [u8; 3],
}

impl Heartbeat {
    /// The right value for `checksum`.
    pub fn checksum_with(&self, job: u32, blob: &[u8]) -> u32 {
        let mut digest = CRC.digest();
        for part in [&[VERSION], job.as_bytes(), &self.as_bytes()[size_of::<u32>()..], blob] {
            digest.update(part);
        }
        digest.finalize()
    }
}

impl Phase {
    pub(super) fn encode(self) -> [u8; 3] {
        match self {
            Self::Running => [0, 0, 0],
            Self::Finalizing => [1, 0, 0],
            Self::Failed { core, status } => [2, core, status],
        }
    }

    pub(super) fn decode([kind, core, status]: [u8; 3]) -> Self {
        match kind {
            0 => Self::Running,
            1 => Self::Finalizing,
            _ => Self::Failed { core, status },
        }
    }
}
