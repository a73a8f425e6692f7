//! The layout of a node's DMA memory, which is the same on every node.
//!
//! ```text
//!  0 MiB    relay space that the neighbour on Hyperlink port 0 writes
//!  4 MiB    relay space that the neighbour on port 1 writes
//!  8 MiB    the owner's status area
//!  8.5 MiB  leases, up to 64 MiB
//! ```

use core::ops::Range;

use k2mpi_bus::{Bus, DmaMemory};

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

/// The bus's arena, if it is large enough and aligned for Hyperlink's segments.
pub fn of(bus: &impl Bus) -> Result<DmaMemory, Error> {
    let arena = bus.arena();
    let suits = |whole: &DmaMemory| whole.bus().0.is_multiple_of(SEGMENT_BYTES);
    arena
        .slice(0, ARENA_BYTES)
        .filter(suits)
        .ok_or(Error::Arena { at: arena.bus(), bytes: arena.size() })
}
