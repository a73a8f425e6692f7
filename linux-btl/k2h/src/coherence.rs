use std::fmt;

use k2mpi_bus::{BusAddress, PhysicalAddress};
use k2mpi_k2h::mpax::{self, Master};

use super::{Error, System};

/// What is known to keep other masters from snooping the arena. It only explains: whether a master
/// does snoop also depends on the kernel's page tables, and is found by trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coherence {
    /// Nothing is. A master that still does not snoop is kept from it by the kernel's mapping.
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
    /// Finds out for an arena at `physical`, and fails if DMA to `bus` would land elsewhere.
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

    /// What would make it [`Self::Allowed`].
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
        match self {
            Self::Allowed => write!(
                f,
                "MPAX lets EDMA, SRIO and Hyperlink snoop the caches, \
                 if the kernel maps memory outer shareable as TI's do"
            ),
            Self::NotSnooped(master) => write!(f, "MPAX does not let {master} snoop the caches"),
            Self::Alias => write!(f, "Linux maps it at DDR's 32-bit alias, which is never snooped"),
            Self::Unknown => write!(f, "the MSMC's registers cannot be read to check MPAX"),
            Self::NeverCached => write!(f, "UIO maps a reserved region uncached"),
            Self::ClaimedByDeviceTree => write!(
                f,
                "u-dma-buf's node says dma-coherent, which keeps Linux from maintaining the caches"
            ),
        }
    }
}
