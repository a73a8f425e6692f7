use std::fmt;

use k2mpi_bus::{BusAddress, PhysicalAddress, mmio};
use k2mpi_k2h::mpax::{self, MSMC, Master};

use super::mapping::Mapping;
use super::{Block, Error, System};

/// Whether the arena may be mapped cached, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coherence {
    /// Every master snoops.
    Snooped,
    /// This one does not.
    NotSnooped(Master),
    /// Linux reaches the memory through the 32-bit alias.
    Alias,
    /// The MSMC's registers cannot be read.
    Unknown,
    /// UIO maps everything uncached.
    NeverCached,
}

impl Coherence {
    /// Finds out for an arena at `physical`, and fails if DMA to `bus` would land elsewhere.
    pub(super) fn check(
        system: &System,
        physical: PhysicalAddress,
        bus: BusAddress,
    ) -> Result<Self, Error> {
        let Ok((mapping, skip)) = Mapping::of(system, Block::MSMC) else {
            return Ok(Self::Unknown);
        };
        let read = |register: BusAddress| {
            // SAFETY: the check reads only whole registers of the block that is mapped.
            unsafe { mmio::read(mapping.start().add(skip + (register.0 - MSMC.0) as usize).cast()) }
        };
        Ok(match mpax::unsnooped(read, bus, physical)? {
            _ if physical.is_alias() => Self::Alias,
            Some(master) => Self::NotSnooped(master),
            None => Self::Snooped,
        })
    }

    /// What would make it [`Self::Snooped`].
    pub fn remedy(self) -> Option<&'static str> {
        match self {
            Self::Snooped => None,
            Self::NotSnooped(_) => Some("boot with a U-Boot from after March 2016"),
            Self::Alias => Some("boot an LPAE kernel, with mem_lpae=1 in U-Boot"),
            Self::Unknown => Some("offer the MSMC's registers through UIO, as k2mpi.dtsi does"),
            Self::NeverCached => Some("take the memory from u-dma-buf or CMEM"),
        }
    }
}

impl fmt::Display for Coherence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snooped => write!(f, "EDMA, SRIO and Hyperlink all snoop the caches"),
            Self::NotSnooped(master) => write!(f, "{master} does not snoop the caches"),
            Self::Alias => write!(f, "Linux runs at DDR's 32-bit alias, which is never snooped"),
            Self::Unknown => write!(f, "the MSMC's registers cannot be read to check coherence"),
            Self::NeverCached => write!(f, "UIO maps a reserved region uncached"),
        }
    }
}
