//! What the caller of [`Fabric::open`](crate::Fabric::open) supplies: the job's placement, and the
//! MCA parameters.

use core::time::Duration;

use k2mpi_btl::MIN_FRAGMENT;
use k2mpi_k2h::plan::NodeId;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::rail::RingSize;

/// A fragment must fit one contiguous EDMA transfer, which is under 64 KiB.
const LONGEST_FRAGMENT: u32 = 60 << 10;

/// A rank, and where all the ranks of its job run.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// This rank.
    pub rank: u32,
    /// The node of each rank of the job.
    pub nodes: &'a [NodeId],
}

/// The `btl_fabric_*` and `btl_hlink_*` parameters. If two ranks set a size differently, they use
/// the smaller between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// Whether to use Hyperlink.
    pub hlink: bool,
    /// Whether to use SRIO.
    pub srio: bool,
    /// Whether long messages use every rail to a peer, or only the one of most bandwidth.
    pub stripe: bool,
    /// The longest message that is sent eagerly.
    pub eager_limit: u32,
    /// The longest fragment, from 256 bytes to 60 KiB. It is at most a quarter of a ring.
    pub fragment_bytes: u32,
    /// The size of a full ring: a power of two from 2 KiB to 2 MiB. It is halved until the rank's
    /// rings fit in its lease.
    pub ring_bytes: u32,
    /// The most SRIO-only peers that each get a full ring. If there are more, each gets a small
    /// one.
    pub full_rings: u32,
    /// The full rings, in each direction, that such peers then share on demand. At most 255 are
    /// used.
    pub pool_rings: u16,
    /// The shortest fragment that EDMA carries over Hyperlink. The CPU copies shorter ones.
    pub dma_threshold: u32,
    /// The shortest message that goes by RDMA, if both buffers are in DMA memory.
    pub direct_threshold: u32,
    /// The most EDMA transfers in flight. With 0, the CPU copies everything.
    pub pipeline_depth: u8,
    /// Unused. A firmware image stores these fields by position, and has two more here.
    #[doc(hidden)]
    pub reserved: (Duration, bool),
    /// How long all rails to a peer may be down before the peer is reported lost.
    pub patience: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hlink: true,
            srio: true,
            stripe: true,
            eager_limit: 16 << 10,
            fragment_bytes: 32 << 10,
            ring_bytes: 128 << 10,
            full_rings: 32,
            pool_rings: 8,
            dma_threshold: 4 << 10,
            direct_threshold: 6 << 10,
            pipeline_depth: 8,
            reserved: (Duration::from_millis(1), false),
            patience: Duration::from_secs(4),
        }
    }
}

impl Config {
    /// Checks the settings, and gives the size of a full ring.
    pub(crate) fn check(&self) -> Result<RingSize, Error> {
        let refuse = |name, value, allowed| Error::Setting { name, value, allowed };
        if !(MIN_FRAGMENT as u32..=LONGEST_FRAGMENT).contains(&self.fragment_bytes) {
            return Err(refuse("fragment size", self.fragment_bytes, "from 256 to 61440"));
        }
        let allowed = "a power of two from 2048 to 2097152";
        RingSize::new(self.ring_bytes).ok_or(refuse("ring size", self.ring_bytes, allowed))
    }
}
