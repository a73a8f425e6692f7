//! An allocator of DMA memory, for user buffers and bounce buffers.

mod extents;

use core::ptr::NonNull;

use self::extents::Extents;
use crate::{BusAddress, DmaMemory};

/// A DSP's cache line, so that no two buffers share a line anywhere.
const ALIGNMENT: u32 = 128;

/// A best-fit allocator. Its metadata is outside the memory, which peers can write.
pub struct DmaHeap<'a> {
    memory: DmaMemory<'a>,
    extents: Extents,
}

impl<'a> DmaHeap<'a> {
    /// A heap of all of `memory`.
    pub fn new(memory: DmaMemory<'a>) -> Self {
        let start = memory.bus().0.wrapping_neg() % ALIGNMENT;
        Self { memory, extents: Extents::new(start..memory.size(), ALIGNMENT) }
    }

    /// All of the heap's memory, allocated or not.
    pub fn memory(&self) -> DmaMemory<'a> {
        self.memory
    }

    /// Allocates `len` bytes, padded to whole lines of a DSP's cache.
    pub fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        let len = u32::try_from(len.max(1)).ok()?;
        Some(self.memory.slice(self.extents.take(len)?, len)?.cpu())
    }

    /// Allocates the `len` bytes at `start`, if they are this heap's and free.
    pub fn allocate_at(&mut self, start: NonNull<u8>, len: usize) -> bool {
        let place = self.memory.offset_of(start.as_ptr()).zip(u32::try_from(len.max(1)).ok());
        place.and_then(|(offset, len)| self.extents.take_at(offset, len)).is_some()
    }

    /// Whether a buffer ends just before `end`, so that the rest of that line is padding.
    pub fn is_padded_at(&self, end: BusAddress) -> bool {
        self.extents.has_end_at(end.0.wrapping_sub(self.memory.bus().0))
    }

    /// Frees a buffer, and returns whether it came from this heap.
    pub fn free(&mut self, buffer: NonNull<u8>) -> bool {
        self.memory.offset_of(buffer.as_ptr()).is_some_and(|offset| self.extents.release(offset))
    }
}
