//! The first of the two queue managers, whose queues are 0 to 8191.
//!
//! A queue is a list of descriptors, kept in linking RAM. The manager never reads a descriptor, so
//! a bare signal needs no cache maintenance. But each must belong to a region, and may be in only
//! one queue at a time.

use k2mpi_bus::{Block, Bus, BusAddress, Register};

/// The fewest descriptors that a region can have.
pub const DESCRIPTORS: u32 = 32;
/// The least size of one, and its alignment.
pub const DESCRIPTOR_BYTES: u32 = 16;

const LINKING_BASE: Register = Register::at(0x200C);
const LINKING_LAST: Register = Register::at(0x2010);
const INTERNAL_LINKING_RAM: u32 = 0x0010_0000;
const INTERNAL_LINKS: u32 = 0x8000;

const REGION_BASE: u32 = 0x3000;
const REGION_FIRST_LINK: u32 = 0x3004;
/// Zero means [`DESCRIPTORS`] of [`DESCRIPTOR_BYTES`].
const REGION_SIZES: u32 = 0x3008;

const fn length(queue: u16) -> Register {
    Register::at(0x4_0000 + 16 * queue as u32)
}

/// A write pushes, a read pops, and writing 0 empties the queue.
const fn push_or_pop(queue: u16) -> Register {
    Register::at(0x8_000C + 16 * queue as u32)
}

/// A run of [`DESCRIPTORS`] descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Which of the manager's 64 it is.
    pub number: u8,
    /// The first descriptor.
    pub start: BusAddress,
    /// The first of its places in linking RAM, which no other region may have.
    pub first_link: u32,
}

/// The manager.
pub struct QueueManager<'a, B: ?Sized>(Block<'a, B>);

impl<'a, B: Bus + ?Sized> QueueManager<'a, B> {
    /// The driver of those `registers`.
    pub fn new(registers: Block<'a, B>) -> Self {
        Self(registers)
    }

    /// Sets up a region, and the linking RAM unless Linux has.
    pub fn describe(&self, region: Region) {
        if self.0.read(LINKING_BASE) == 0 {
            self.0.write(LINKING_BASE, INTERNAL_LINKING_RAM);
            self.0.write(LINKING_LAST, INTERNAL_LINKS - 1);
        }
        let write =
            |first, value: u32| self.0.write(Register::nth(first, 16, region.number), value);
        write(REGION_FIRST_LINK, region.first_link);
        write(REGION_SIZES, 0);
        write(REGION_BASE, region.start.0);
    }

    /// Takes a region out of use. None of its descriptors may be in a queue.
    pub fn forget(&self, region: u8) {
        self.0.write(Register::nth(REGION_BASE, 16, region), 0_u32);
    }

    /// Whether a queue holds nothing.
    pub fn is_empty(&self, queue: u16) -> bool {
        self.0.read(length(queue)) == 0
    }

    /// Adds a descriptor that is in no queue.
    pub fn push(&self, queue: u16, descriptor: BusAddress) {
        self.0.write(push_or_pop(queue), descriptor.0);
    }

    /// Drops all that a queue holds.
    pub fn empty(&self, queue: u16) {
        self.0.write(push_or_pop(queue), 0);
    }

    /// The register whose reading pops a queue, for another core to use.
    pub fn outlet(&self, queue: u16) -> BusAddress {
        self.0.base() + push_or_pop(queue).offset()
    }
}
