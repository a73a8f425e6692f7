//! An allocator of DMA memory, for user buffers and bounce buffers.

mod extents;
mod pool;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr::NonNull;

use self::extents::Extents;
pub use self::pool::DmaPool;
use crate::{BusAddress, DmaMemory};

/// A DSP's cache line, so that no two buffers share a line anywhere.
const ALIGNMENT: u32 = 128;

/// A buffer of this size gets a region to itself, so that no small one keeps the region from going
/// back to the pool.
const LARGE_BYTES: u32 = 2 << 20;

/// The size of a region that smaller buffers share.
const SHARED_BYTES: u32 = 8 << 20;

/// A best-fit allocator. Its metadata is outside the memory, which peers can write.
///
/// It starts with one region. Given a [`DmaPool`], it takes more as it needs them, and gives each
/// back with its last buffer. Dropping it gives nothing back, since buffers may outlive it.
pub struct DmaHeap<'a> {
    regions: Vec<Region<'a>>,
    pool: Option<Box<dyn DmaPool>>,
    gives_back: bool,
}

struct Region<'a> {
    memory: DmaMemory<'a>,
    extents: Extents,
    /// Whether it takes new buffers.
    is_shared: bool,
}

impl<'a> Region<'a> {
    fn new(memory: DmaMemory<'a>, is_shared: bool) -> Self {
        let start = memory.bus().0.wrapping_neg() % ALIGNMENT;
        Self { memory, extents: Extents::new(start..memory.size(), ALIGNMENT), is_shared }
    }

    fn allocate(&mut self, len: u32) -> Option<NonNull<u8>> {
        Some(self.memory.slice(self.extents.take(len)?, len)?.cpu())
    }
}

impl<'a> DmaHeap<'a> {
    /// A heap of all of `memory`.
    pub fn new(memory: DmaMemory<'a>) -> Self {
        Self { regions: Vec::from([Region::new(memory, true)]), pool: None, gives_back: true }
    }

    /// Lets the heap grow from `pool`.
    pub fn set_pool(&mut self, pool: Box<dyn DmaPool>) {
        self.pool = Some(pool);
    }

    /// The pool that it grows from.
    pub fn pool(&mut self) -> Option<&mut (dyn DmaPool + 'static)> {
        self.pool.as_deref_mut()
    }

    /// Gives nothing back to the pool from now on. Call it if a freed buffer might yet be written.
    pub fn keep_regions(&mut self) {
        self.gives_back = false;
    }

    /// All of the heap's memory, allocated or not. The first region is the one that it began with.
    /// Any other may be unmapped once it has no buffer.
    pub fn memories(&self) -> impl Iterator<Item = DmaMemory<'a>> + Clone {
        self.regions.iter().map(|region| region.memory)
    }

    /// The `len` bytes at `start`, if they lie in one region.
    pub fn find(&self, start: *const u8, len: usize) -> Option<DmaMemory<'a>> {
        let len = u32::try_from(len).ok()?;
        self.memories().find_map(|memory| memory.slice(memory.offset_of(start)?, len))
    }

    /// The region that holds the byte at `address`.
    pub fn memory_at(&self, address: BusAddress) -> Option<DmaMemory<'a>> {
        self.memories().find(|memory| memory.at(address, 1).is_some())
    }

    /// Allocates `len` bytes, padded to whole lines of a DSP's cache.
    pub fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        let len = u32::try_from(len.max(1)).ok()?;
        let is_small = len < LARGE_BYTES;
        // A region that will never go back may hold anything.
        let count = if is_small || !self.gives_back { self.regions.len() } else { 1 };
        let mut shared = self.regions[..count].iter_mut().filter(|region| region.is_shared);
        if let Some(start) = shared.find_map(|region| region.allocate(len)) {
            return Some(start);
        }
        let (pool, padded) = (self.pool.as_mut()?, len.checked_next_multiple_of(ALIGNMENT)?);
        let roomy = if is_small { pool.take(SHARED_BYTES) } else { None };
        let mut region = Region::new(roomy.or_else(|| pool.take(padded))?, is_small);
        let start = region.allocate(len);
        self.regions.push(region);
        start
    }

    /// Allocates the `len` bytes at `start`, if they are free, and this heap's or its pool's.
    pub fn allocate_at(&mut self, start: NonNull<u8>, len: usize) -> bool {
        let Ok(len) = u32::try_from(len.max(1)) else { return false };
        if self.position(start).is_none() {
            let earlier = self.pool.as_ref().and_then(|pool| pool.taken_around(start));
            self.regions.extend(earlier.map(|memory| Region::new(memory, len < LARGE_BYTES)));
        }
        let place = self.position(start);
        place.and_then(|(index, offset)| self.regions[index].extents.take_at(offset, len)).is_some()
    }

    /// Whether a buffer ends just before `end`, so that the rest of that line is padding.
    pub fn is_padded_at(&self, end: BusAddress) -> bool {
        let ends_in = |it: &Region| it.extents.has_end_at(end.0.wrapping_sub(it.memory.bus().0));
        self.regions.iter().any(ends_in)
    }

    /// Frees a buffer, and returns whether it came from this heap.
    pub fn free(&mut self, buffer: NonNull<u8>) -> bool {
        let Some((index, offset)) = self.position(buffer) else { return false };
        let region = &mut self.regions[index];
        let was_taken = region.extents.release(offset);
        if index > 0 && region.extents.is_unused() {
            match self.pool.as_mut().filter(|_| self.gives_back) {
                Some(pool) => pool.give_back(self.regions.remove(index).memory),
                None => region.is_shared = true,
            }
        }
        was_taken
    }

    /// The region that holds `byte`, and the offset there.
    fn position(&self, byte: NonNull<u8>) -> Option<(usize, u32)> {
        let mut memories = self.memories().enumerate();
        memories.find_map(|(index, memory)| Some((index, memory.offset_of(byte.as_ptr())?)))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;
    use alloc::vec;

    use super::*;

    fn memory(len: u32) -> DmaMemory<'static> {
        let start = NonNull::from(vec![0_u32; len as usize / 4].leak()).cast();
        // SAFETY: the memory is leaked, and no DMA is given its address.
        unsafe { DmaMemory::new(start, BusAddress(0x9000_0000), len) }
    }

    struct OneExtent(Option<DmaMemory<'static>>);

    // SAFETY: it gives out its extent once.
    unsafe impl DmaPool for OneExtent {
        fn take(&mut self, _: u32) -> Option<DmaMemory<'static>> {
            self.0.take()
        }

        fn give_back(&mut self, _: DmaMemory<'_>) {
            panic!("the heap was to keep it");
        }

        fn explain_shortage(&self, _: usize) -> String {
            String::new()
        }
    }

    #[test]
    fn a_heap_that_keeps_its_regions_uses_them_again() {
        let mut heap = DmaHeap::new(memory(1024));
        heap.set_pool(Box::new(OneExtent(Some(memory(LARGE_BYTES)))));
        heap.keep_regions();
        let first = heap.allocate(LARGE_BYTES as usize).unwrap();
        assert!(heap.free(first));
        assert_eq!(heap.allocate(LARGE_BYTES as usize), Some(first));
    }
}
