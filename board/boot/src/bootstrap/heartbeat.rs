//! What one rank tells another, again and again.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::CRC;

/// The room for a notice and its card.
pub const SLOT_BYTES: u32 = 512;

/// The longest card.
pub const MAX_BLOB: usize = SLOT_BYTES as usize - size_of::<Heartbeat>();

/// Goes into every checksum, so that other versions' notices are not believed.
const VERSION: u8 = 1;

/// How far a rank has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It has not begun to finalise.
    #[default]
    Running,
    /// It has.
    Finalizing,
    /// It has ended the job, with this status.
    Failed(u8),
}

/// The head of a slot. A card of `blob_bytes` follows, until the reader says that it has it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Heartbeat {
    /// Over the job's digest, the other fields and the card.
    pub checksum: u32,
    /// Tells this boot of the writer from its others.
    pub boot: u32,
    /// The reader's `boot`, as the writer last heard it.
    pub echo: u32,
    /// Counts up, so that no two notices in a row are the same.
    pub sequence: u16,
    pub blob_bytes: u16,
    /// Whether the writer has the reader's card.
    pub has_blob: u8,
    /// Whether the reader's notices are reaching the writer by this rail.
    pub is_receiving: u8,
    pub phase: [u8; 2],
    /// How many times the writer's SRIO ports have come up or gone down.
    pub port_changes: u32,
}

impl Heartbeat {
    /// What `checksum` should be.
    pub fn checksum_with(&self, job: u32, blob: &[u8]) -> u32 {
        let mut digest = CRC.digest();
        for part in [&[VERSION], job.as_bytes(), &self.as_bytes()[size_of::<u32>()..], blob] {
            digest.update(part);
        }
        digest.finalize()
    }
}

impl Phase {
    pub(super) fn encode(self) -> [u8; 2] {
        match self {
            Self::Running => [0, 0],
            Self::Finalizing => [1, 0],
            Self::Failed(status) => [2, status],
        }
    }

    pub(super) fn decode([kind, status]: [u8; 2]) -> Self {
        match kind {
            0 => Self::Running,
            1 => Self::Finalizing,
            _ => Self::Failed(status),
        }
    }
}
