use core::time::Duration;

use k2mpi_btl::MIN_FRAGMENT;
use k2mpi_k2h::plan::NodeId;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::rail::RingSize;

/// One EDMA set moves less than 64 KiB.
const LONGEST_FRAGMENT: u32 = 60 << 10;

/// A rank, and where all the ranks of its job run.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// This rank.
    pub rank: u32,
    /// The node of each.
    pub nodes: &'a [NodeId],
}

/// The tunables. Where two ranks differ in a size, the smaller holds between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// Whether to use Hyperlink.
    pub hlink: bool,
    /// Whether to use SRIO.
    pub srio: bool,
    /// Whether long messages use every rail to a peer, or only the widest.
    pub stripe: bool,
    /// The longest message sent before its receive is known to be posted.
    pub eager_limit: u32,
    /// The longest fragment, from 256 bytes to 60 KiB. It is at most a quarter of a ring.
    pub fragment_bytes: u32,
    /// The size of a full ring: a power of two from 2 KiB to 2 MiB. It is halved until the rank's
    /// rings fit in its lease.
    pub ring_bytes: u32,
    /// The most peers beyond Hyperlink's reach that each get a full ring. If there are more, each
    /// gets a small one.
    pub full_rings: u32,
    /// The full rings, in each direction, that those peers then borrow. At most 255 count.
    pub pool_rings: u16,
    /// The shortest fragment that EDMA carries over Hyperlink. The CPU copies shorter ones.
    pub dma_threshold: u32,
    /// The shortest message that goes from buffer to buffer, when both are in DMA memory.
    pub direct_threshold: u32,
    /// The most EDMA transfers in flight. With 0, the CPU copies everything.
    pub pipeline_depth: u8,
    /// The longest that a waiting rank sleeps, since it cannot count on being woken.
    pub sleep_limit: Duration,
    /// Whether ranks have a Hyperlink neighbour interrupted when they send to one that sleeps.
    pub interrupts: bool,
    /// How long a peer may be cut off before the rank gives up.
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
            direct_threshold: 64 << 10,
            pipeline_depth: 8,
            sleep_limit: Duration::from_millis(1),
            interrupts: false,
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
