//! Why DMA might not be cache-coherent on this machine, for `k2mpi doctor` to explain.

use std::fmt;

use k2mpi_bus::{BusAddress, PhysicalAddress};
use k2mpi_k2h::mpax::{self, Master};

use crate::{Error, System};

/// A known reason why EDMA, SRIO or Hyperlink cannot snoop the caches for the arena.
///
/// This is only a diagnosis. Whether a bus master does snoop also depends on the kernel's page
/// tables, so the node's Owner finds that out by a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coherence {
    /// There is none. If a master still does not snoop, the cause is the kernel's mapping.
    Allowed,
    /// MPAX marks this master's accesses as unshared.
    NotSnooped(Master),
    /// Linux reaches the memory through the 32-bit alias.
    Alias,
    /// The MSMC's registers cannot be read.
    Unknown,
    /// UIO maps everything uncached.
    NeverCached,
    /// The device tree calls u-dma-buf `dma-coherent`, so it has to be mapped uncached.
    ClaimedByDeviceTree,
}

impl Coherence {
    /// Reads MPAX for an arena at `physical`. Fails if DMA to `bus` would land elsewhere.
    pub(super) fn check(
        system: &System,
        physical: PhysicalAddress,
        bus: BusAddress,
    ) -> Result<Self, Error> {
        let Some(read) = system.msmc_reader() else { return Ok(Self::Unknown) };
        Ok(match mpax::unsnooped(read, bus, physical)? {
            _ if physical.is_alias() => Self::Alias,
            Some(master) => Self::NotSnooped(master),
            None => Self::Allowed,
        })
    }

    /// What the user can do to get [`Self::Allowed`].
    pub fn remedy(self) -> Option<&'static str> {
        match self {
            Self::Allowed => None,
            Self::NotSnooped(_) => Some("boot with a U-Boot from after March 2016"),
            Self::Alias => Some("boot an LPAE kernel, with mem_lpae=1 in U-Boot"),
            Self::Unknown => Some("offer the MSMC's registers through UIO, as k2mpi.dtsi does"),
            Self::NeverCached => Some("take the memory from u-dma-buf or CMEM"),
            Self::ClaimedByDeviceTree => Some("build the device tree with today's k2mpi.dtsi"),
        }
    }
}

impl fmt::Display for Coherence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allowed => {
                "MPAX lets EDMA, SRIO and Hyperlink snoop the caches, \
                 if the kernel maps memory outer shareable as TI's do"
            }
            Self::NotSnooped(it) => return write!(f, "MPAX does not let {it} snoop the caches"),
            Self::Alias => "Linux maps it at DDR's 32-bit alias, which is never snooped",
            Self::Unknown => "the MSMC's registers cannot be read to check MPAX",
            Self::NeverCached => "UIO maps a reserved region uncached",
            Self::ClaimedByDeviceTree => {
                "u-dma-buf's node says dma-coherent, which keeps Linux from maintaining the caches"
            }
        })
    }
}
