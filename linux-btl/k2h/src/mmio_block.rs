//! The register blocks and Hyperlink windows that a process may map.

use std::fmt;

use k2mpi_bus::BusAddress;
use k2mpi_k2h::plan::HYPERLINK_WINDOWS;
use k2mpi_k2h::{dsp, map, mpax};

/// A range of the SoC's addresses that is mapped as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmioBlock {
    name: &'static str,
    /// Its first address, which starts a page.
    pub start: BusAddress,
    /// How much of it k2mpi uses.
    pub size: u32,
}

impl MmioBlock {
    /// What a rank needs for `srio`.
    pub const SRIO: [Self; 1] = [Self::new("the SRIO registers", map::SRIO.registers, 0x2_0000)];

    /// What a rank needs for `hlink`.
    pub const HYPERLINK: [Self; 4] = [
        Self::new("Hyperlink window 0", BusAddress(HYPERLINK_WINDOWS[0]), 128 << 20),
        Self::new("Hyperlink window 1", BusAddress(HYPERLINK_WINDOWS[1]), 128 << 20),
        Self::EDMA,
        Self::new("the Hyperlink registers", map::HYPERLINK[0].registers, 0x1000),
    ];

    /// A rank also needs this in order to stop its DSPs' copies.
    pub const EDMA: Self = Self::new("the EDMA registers", BusAddress(0x0270_0000), 0xC_0000);

    /// What only the node's Owner needs.
    const BRING_UP: [Self; 5] = [
        Self::MSMC,
        Self::new("the power controller", map::PSC, 0x1000),
        Self::new("Hyperlink SerDes 0", map::HYPERLINK[0].serdes, 0x2000),
        Self::new("Hyperlink SerDes 1", map::HYPERLINK[1].serdes, 0x2000),
        Self::new("the SRIO SerDes", map::SRIO.serdes, 0x2000),
    ];

    /// The memory controller, whose MPAX registers show whether DMA is coherent. It is only read.
    pub const MSMC: Self = Self::new("the MSMC registers", mpax::MSMC, 0x1000);

    /// What a rank needs in order to use the DSPs.
    pub const DEVICE_STATE: Self =
        Self::new("the device-state registers", dsp::DEVICE_STATE, 0x1000);

    /// What a rank needs in order to signal the DSPs through hardware queues.
    pub const QUEUES: Self = Self::new("the queue manager", dsp::NAVIGATOR, 0xA_0000);

    const fn new(name: &'static str, start: BusAddress, size: u32) -> Self {
        Self { name, start, size }
    }

    /// The offset of `address` in the block, if `len` bytes there all lie inside it.
    #[inline(always)]
    pub(super) fn offset_of(self, address: BusAddress, len: usize) -> Option<usize> {
        let offset = address.0.wrapping_sub(self.start.0);
        (len <= self.size.checked_sub(offset)? as usize).then_some(offset as usize)
    }

    /// What a Client needs in order to use both BTLs.
    pub fn of_client() -> impl Iterator<Item = Self> {
        Self::HYPERLINK.into_iter().chain(Self::SRIO)
    }

    /// What a node's Owner needs.
    pub fn of_owner() -> impl Iterator<Item = Self> {
        Self::SRIO.into_iter().chain(Self::HYPERLINK).chain(Self::BRING_UP)
    }
}

impl fmt::Display for MmioBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.start)
    }
}
