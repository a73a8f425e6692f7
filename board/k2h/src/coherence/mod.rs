//! Cache coherence: which bus masters snoop the A15s' caches, and the maintenance for those that do
//! not.
//!
//! A master snoops only if U-Boot has marked its MPAX segments as shared, and the CPU maps the
//! memory outer shareable at its 36-bit address. Software cannot read all of those settings, so the
//! node's owner runs a *snoop test* before it reports a port as up. The master makes a short
//! transfer over dirty and cached lines, and the owner records the result in the
//! [`Status`](crate::Status) area.
//!
//! Until a master has passed, software cleans and invalidates the caches for it. DSPs never snoop.

pub(crate) mod edma;
pub(crate) mod hyperlink;
pub(crate) mod srio;

use core::fmt;

use k2mpi_bus::{Bus, DmaMemory};

/// The size of an A15's cache line.
pub const LINE_BYTES: u32 = 64;

/// A master that reaches DMA memory through the MSMC, by its privilege ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Master {
    /// EDMA, which has the ID of whoever programmed it.
    Edma = 8,
    /// LSUs, and writes that arrive over SRIO.
    Srio = 9,
    /// Accesses that arrive over Hyperlink.
    Hyperlink = 14,
}

impl Master {
    /// All the masters that the fabric uses.
    pub const ALL: [Self; 3] = [Self::Edma, Self::Srio, Self::Hyperlink];
}

impl fmt::Display for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Edma => "EDMA",
            Self::Srio => "SRIO",
            Self::Hyperlink => "Hyperlink",
        })
    }
}

/// How the caches are kept in step with a master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coherence {
    /// The master snoops the caches.
    Snooped,
    /// Software cleans and invalidates the caches, in whole lines.
    Maintained,
}

impl Coherence {
    /// The coherence between two processes of one node.
    pub fn of_cores(bus: &impl Bus) -> Self {
        Self::snooped_if(!bus.has_arena_copy())
    }

    /// The handling that is safe for both of two masters.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::snooped_if(self == Self::Snooped && other == Self::Snooped)
    }

    /// Makes what the CPU wrote to `memory` visible to the master.
    #[inline(always)]
    pub fn clean(self, bus: &impl Bus, memory: DmaMemory<'_>) {
        match self {
            Self::Snooped => bus.order(),
            Self::Maintained => bus.clean(memory),
        }
    }

    /// Makes what the master wrote to `memory` visible to the CPU.
    #[inline(always)]
    pub fn invalidate(self, bus: &impl Bus, memory: DmaMemory<'_>) {
        match self {
            Self::Snooped => bus.order(),
            Self::Maintained => bus.invalidate(memory),
        }
    }

    fn snooped_if(snoops: bool) -> Self {
        if snoops { Self::Snooped } else { Self::Maintained }
    }
}

/// The offset of each line of `memory`.
fn lines(memory: DmaMemory<'_>) -> impl Iterator<Item = u32> {
    (0..memory.size()).step_by(LINE_BYTES as usize)
}
