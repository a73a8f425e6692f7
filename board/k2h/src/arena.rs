//! The layout of a node's DMA memory, which is the same on every node.
//!
//! ```text
//!  0 MiB    relay space that the neighbour on Hyperlink port 0 writes
//!  4 MiB    relay space that the neighbour on port 1 writes
//!  8 MiB    the owner's status area
//!  8.5 MiB  leases, up to 64 MiB
//! ```

use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};

use crate::Error;
use crate::plan::{ARENA_BYTES, RELAY_BYTES, SEGMENT_BYTES};

/// The relay space that each of the two neighbours writes.
pub const RELAY_HALF_BYTES: u32 = RELAY_BYTES / 2;

/// The owner's status area.
pub const STATUS: Range<u32> = RELAY_BYTES..RELAY_BYTES + (512 << 10);

/// What ranks may lease.
pub const LEASES: Range<u32> = STATUS.end..ARENA_BYTES;

/// Where the relay space starts that the neighbour on Hyperlink port `port` writes.
pub const fn relay_half(port: u8) -> u32 {
    port as u32 * RELAY_HALF_BYTES
}

/// The bus address of the arena, if that is large enough and aligned for Hyperlink's segments.
pub fn check(bus: &impl Bus) -> Result<BusAddress, Error> {
    // SAFETY: no byte of it is touched.
    let (at, bytes) = unsafe { (bus.arena().bus(), bus.arena().size()) };
    let suits = bytes >= ARENA_BYTES && at.0.is_multiple_of(SEGMENT_BYTES);
    suits.then_some(at).ok_or(Error::Arena { at, bytes })
}

/// The bus address of the arena, unchecked.
pub fn address(bus: &impl Bus) -> BusAddress {
    // SAFETY: no byte of it is touched.
    unsafe { bus.arena() }.bus()
}
