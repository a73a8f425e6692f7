//! Whether other masters reach the arena, and snoop the A15's caches when they do.
//!
//! Their accesses to DDR pass through the MSMC's SES table: eight segments for each privilege ID,
//! of which the highest that matches says where the access goes and whether it is snooped. U-Boot
//! sets the table up, and left Hyperlink out until March 2016. Layout from TI's `cslr_msmc.h` and
//! U-Boot's `msmc.c`.

use core::ops::Range;

use k2mpi_bus::{BusAddress, PhysicalAddress};

pub use crate::coherence::Master;
use crate::plan::ARENA_BYTES;

/// The MSMC's registers.
pub const MSMC: BusAddress = BusAddress(0x0BC0_0000);

const SES: u32 = 0x600;
const SMALLEST_SEGMENT: u32 = 4096;
const UNSHARED: u32 = 1 << 7;
/// Read and write, for supervisor and user.
const READ_WRITE: u32 = 0b110_110;

/// A master's accesses to the arena would be denied, or land in other memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("MPAX does not let {0} reach the DMA memory through bus address {1}")]
pub struct Misrouted(pub Master, pub BusAddress);

/// The first master that does not snoop all of an arena, if any. `read` reads a register.
pub fn unsnooped(
    read: impl Fn(BusAddress) -> u32,
    bus: BusAddress,
    physical: PhysicalAddress,
) -> Result<Option<Master>, Misrouted> {
    let mut found = None;
    for master in Master::ALL {
        found =
            found.or((!is_shared(&read, master, bus, physical, ARENA_BYTES)?).then_some(master));
    }
    Ok(found)
}

/// The first master that snoops only one of an arena and some other `bytes` of DDR, if any.
///
/// # Panics
/// If either is not in the DDR that other masters reach.
pub fn unlike_arena(
    read: &dyn Fn(BusAddress) -> u32,
    arena: PhysicalAddress,
    other: PhysicalAddress,
    bytes: u32,
) -> Result<Option<Master>, Misrouted> {
    for master in Master::ALL {
        let snoops = |start: PhysicalAddress, bytes| {
            is_shared(read, master, start.in_ddr().expect("it is in reach"), start, bytes)
        };
        if snoops(other, bytes)? != snoops(arena, ARENA_BYTES)? {
            return Ok(Some(master));
        }
    }
    Ok(None)
}

/// Whether a master's segments let it snoop all of the `bytes` at `bus`.
pub(crate) fn is_shared(
    read: &dyn Fn(BusAddress) -> u32,
    master: Master,
    bus: BusAddress,
    physical: PhysicalAddress,
    bytes: u32,
) -> Result<bool, Misrouted> {
    let table: [_; 8] = core::array::from_fn(|index| {
        let at = segment_register(master, index as u32);
        Segment { low: read(at), high: read(at + 4) }
    });
    let mut is_shared = true;
    let mut offset = 0;
    while offset < bytes {
        let (_, segment) = (table.iter().rev())
            .find_map(|segment| Some((segment.translate(bus + offset)?, segment)))
            .filter(|(lands, _)| *lands == physical.without_alias() + offset.into())
            .filter(|(_, segment)| segment.low & READ_WRITE == READ_WRITE)
            .ok_or(Misrouted(master, bus + offset))?;
        is_shared &= segment.high & UNSHARED == 0;
        // Nothing changes before the next bound of any segment.
        let at = u64::from(bus.0 + offset);
        let bounds = table.iter().filter_map(Segment::span).flat_map(|it| [it.start, it.end]);
        let next = bounds.filter(|&bound| bound > at).min().unwrap_or(u64::MAX);
        offset = (next - u64::from(bus.0)).min(bytes.into()) as u32;
    }
    Ok(is_shared)
}

/// The first of the two registers of one of a master's segments.
pub fn segment_register(master: Master, index: u32) -> BusAddress {
    MSMC + (SES + 0x40 * master as u32 + 8 * index)
}

struct Segment {
    low: u32,
    high: u32,
}

impl Segment {
    /// The bus addresses that it matches. `None` if it is off.
    fn span(&self) -> Option<Range<u64>> {
        let size = Some(2 << (self.high & 0x1F)).filter(|&size| size >= SMALLEST_SEGMENT.into())?;
        let start = u64::from(self.high) & !(size - 1_u64);
        Some(start..start + size)
    }

    fn translate(&self, bus: BusAddress) -> Option<PhysicalAddress> {
        let Range { start, end } = self.span().filter(|span| span.contains(&bus.0.into()))?;
        let target = (u64::from(self.low >> 8) << 12) & !(end - start - 1);
        Some(PhysicalAddress(target) + (u64::from(bus.0) - start))
    }
}
