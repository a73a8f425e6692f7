//! A slot: the DMA memory for one direction of a rail. An outbox and its inbox have the same
//! layout.
//!
//! ```text
//!   0   control block
//!  56   sleep token, and the answer to the peer's
//!  64   fence (in an outbox, an even-numbered one)
//! 128   the order test's marks (in an outbox, an odd-numbered fence and the marks' source)
//! 192   the ring: its cells, then its body
//! end   sentinels
//! ```

use core::ops::Range;
use core::ptr;
use core::sync::atomic::{Ordering, fence};

use k2mpi_btl::ring::{Geometry, LINE, checksum};
use k2mpi_bus::Bus;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::DmaMemory;
use crate::path::{Engines, MappedRange, Path, PathError};

/// The bytes in front of the ring.
pub const SLOT_HEADER_BYTES: u32 = 192;

/// The offset of the control block.
pub const CONTROL: u32 = 0;

/// The words of `wake.rs`.
pub const WAKE_WORDS: Range<u32> = 56..64;

/// The offset at which a fence arrives in an inbox.
pub const FENCE: u32 = 64;

/// Where an outbox holds even and odd fences. They alternate, since an engine may still be reading
/// the previous one.
pub const FENCE_SOURCES: [u32; 2] = [64, 128];

/// Where the order test's marks arrive in an inbox. The fence is in a different cache line.
pub const TEST_MARKS: Range<u32> = 128..160;

/// The word of an outbox from which each mark is copied.
pub const TEST_SOURCE: Range<u32> = 188..192;

/// The size of a ring's body, from which its number of cells follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RingSize(u32);

impl RingSize {
    /// The smallest ring that holds the BTL contract's minimum fragment and a sequence number.
    pub const LEAST: Self = Self(2 << 10);

    pub const fn new(bytes: u32) -> Option<Self> {
        if bytes.is_power_of_two() && Self::LEAST.0 <= bytes && bytes <= 2 << 20 {
            Some(Self(bytes))
        } else {
            None
        }
    }

    pub const fn bytes(self) -> u32 {
        self.0
    }

    /// The size of a slot: its header, the ring and the sentinels.
    pub fn slot_bytes(self) -> u32 {
        SLOT_HEADER_BYTES + self.geometry().buffer_bytes() + self.sentinel_bytes()
    }

    pub fn sentinel_bytes(self) -> u32 {
        (self.0 / 128).clamp(LINE, 16 * LINE)
    }

    pub fn max_fragment(self) -> u32 {
        self.geometry().max_fragment()
    }

    pub fn geometry(self) -> Geometry {
        Geometry::new((self.0 / 512).clamp(16, 256), self.0).expect("every size has a geometry")
    }

    /// The part of a slot that holds the ring.
    pub fn buffer(self, slot: MappedRange) -> MappedRange {
        slot.part(SLOT_HEADER_BYTES..self.slot_bytes() - self.sentinel_bytes())
    }
}

/// An array of slots in an arena, as a modex address describes it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Slots {
    offset: U32,
    count: U32,
    ring_bytes: U32,
}

impl Slots {
    pub fn new(offset: u32, count: u32, size: RingSize) -> Self {
        Self { offset: offset.into(), count: count.into(), ring_bytes: size.bytes().into() }
    }

    pub fn count(self) -> u32 {
        self.count.get()
    }

    /// The largest ring that a slot holds.
    pub fn size(self) -> Option<RingSize> {
        RingSize::new(self.ring_bytes.get())
    }

    /// The arena offset of a slot, if it exists, is aligned and lies inside the arena.
    pub fn offset(self, index: u32) -> Option<u32> {
        let stride = self.size()?.slot_bytes();
        let offset = index.checked_mul(stride)?.checked_add(self.offset.get())?;
        let inside = offset.checked_add(stride)? <= k2mpi_k2h::plan::ARENA_BYTES;
        (index < self.count() && inside && offset.is_multiple_of(LINE)).then_some(offset)
    }
}

/// A rank's inboxes and outboxes for one group of peers.
#[derive(Clone, Copy, Debug, Default)]
pub struct RingSlots {
    pub inboxes: Slots,
    pub outboxes: Slots,
}

/// The two slots of one rail, and the keys that seed the checksums of what is written to them.
#[derive(Clone, Copy, Debug)]
pub struct SlotPair {
    pub outbox: MappedRange,
    pub inbox: DmaMemory,
    pub tx_key: u32,
    pub rx_key: u32,
}

impl SlotPair {
    /// Where the peer's [`WAKE_WORDS`] arrive.
    pub fn wake_words(&self) -> DmaMemory {
        self.inbox.slice(WAKE_WORDS.start, WAKE_WORDS.len() as u32).expect("a slot has a header")
    }
}

/// A value with a keyed checksum, so that a reader can reject one that is torn, stale or unwritten.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct WithChecksum<T> {
    value: T,
    checksum: U32,
}

impl<T: Copy + FromBytes + IntoBytes + Immutable> WithChecksum<T> {
    const BYTES: u32 = size_of::<Self>() as u32;

    /// The bytes that such a value occupies at `offset` in an outbox.
    pub fn range(outbox: MappedRange, offset: u32) -> MappedRange {
        outbox.part(offset..offset + Self::BYTES)
    }

    /// Writes a value at `offset` in an outbox.
    pub fn store(outbox: MappedRange, offset: u32, key: u32, value: T) {
        let unverified = Self { value, checksum: checksum(key, value.as_bytes()).into() };
        let at = Self::range(outbox, offset).local.cpu();
        // SAFETY: the memory is ours alone to write, and the type fits and needs no alignment.
        unsafe { ptr::write_volatile(at.cast().as_ptr(), unverified) };
    }

    /// Reads what `path` has brought to `offset` in an inbox.
    pub fn load(path: &Path, bus: &impl Bus, inbox: DmaMemory, offset: u32) -> Self {
        let memory = inbox.slice(offset, Self::BYTES).expect("a slot has a header");
        path.inbound.invalidate(bus, memory);
        // SAFETY: the memory is mapped and has the size, and any bytes make a `WithChecksum`.
        unsafe { ptr::read_volatile(memory.cpu().cast().as_ptr()) }
    }

    /// Reads a value through a window.
    pub fn fetch(
        path: &Path,
        engines: &Engines<impl Bus>,
        from: k2mpi_bus::BusAddress,
    ) -> Result<Self, PathError> {
        let mut unverified = Self::new_zeroed();
        path.read(engines, from, unverified.as_mut_bytes()).map(|()| unverified)
    }

    /// The value, which may be anything.
    pub fn unverified(self) -> T {
        self.value
    }

    /// The value, if its checksum is right for `key`.
    pub fn verify(self, key: u32) -> Option<T> {
        let Self { value, checksum: sum } = self;
        // Order later accesses after this read: they may depend on what the value announces.
        (sum == checksum(key, value.as_bytes()))
            .then_some(value)
            .inspect(|_| fence(Ordering::Acquire))
    }
}
