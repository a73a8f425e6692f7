//! A core's heap, which grows into the node's [free DDR](crate::ddr) and gives back what it has freed.
//!
//! A large block is taken from there by itself. Small ones share *chunks*, each of which starts with
//! its own TLSF allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::RefCell;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering};

use critical_section::Mutex;

use crate::ddr;

/// A chunk's size, and its alignment.
const CHUNK_BYTES: usize = 4 << 20;

/// How many chunks the address space has room for.
const PLACES: usize = 1024;

/// The least size or alignment of a large block.
const LARGE_BYTES: usize = CHUNK_BYTES / 8;

/// Its largest block is a whole chunk.
type Tlsf = rlsf::Tlsf<'static, u32, u32, 18, 16>;

struct Chunks {
    /// By a chunk's place: 0 if it is not this heap's, or else 1 more than its number of blocks.
    uses: [u32; PLACES],
    /// The place of the chunk to try first, which is kept even when it is empty.
    current: usize,
}

struct Heap {
    chunks: Mutex<RefCell<Chunks>>,
    allocations: AtomicUsize,
}

#[global_allocator]
static HEAP: Heap = Heap {
    chunks: Mutex::new(RefCell::new(Chunks { uses: [0; _], current: 0 })),
    allocations: AtomicUsize::new(0),
};

impl Chunks {
    fn allocator(place: usize) -> *mut Tlsf {
        ptr::with_exposed_provenance_mut(place * CHUNK_BYTES)
    }

    fn allocate(&mut self, layout: Layout, barred: Range<u32>) -> Option<NonNull<u8>> {
        loop {
            let places = (0..PLACES).map(|step| (self.current + step) % PLACES);
            for place in places.filter(|place| !barred.contains(&((place * CHUNK_BYTES) as u32))) {
                // SAFETY: a chunk of this heap starts with its allocator.
                let allocate = || unsafe { (*Self::allocator(place)).allocate(layout) };
                if let Some(block) = (self.uses[place] > 0).then(allocate).flatten() {
                    self.uses[place] += 1;
                    self.current = place;
                    return Some(block);
                }
            }
            let chunk = ddr::take_outside(barred.clone(), ddr::START, CHUNK_BYTES, CHUNK_BYTES)?;
            self.current = chunk.addr().get() / CHUNK_BYTES;
            self.uses[self.current] = 1;
            // SAFETY: the chunk is this heap's until it has no block.
            unsafe {
                let (mut allocator, bytes) = (chunk.cast::<Tlsf>(), size_of::<Tlsf>());
                allocator.write(Tlsf::new());
                let rest = NonNull::slice_from_raw_parts(chunk.add(bytes), CHUNK_BYTES - bytes);
                allocator.as_mut().insert_free_block_ptr(rest);
            }
        }
    }

    /// # Safety
    /// `block` must have come from [`Self::allocate`] with this `align`, and not have been freed.
    unsafe fn free(&mut self, block: NonNull<u8>, align: usize) {
        let place = block.addr().get() / CHUNK_BYTES;
        // SAFETY: the caller's promise.
        unsafe { (*Self::allocator(place)).deallocate(block, align) };
        self.uses[place] -= 1;
        if self.uses[place] == 1 && place != self.current {
            self.uses[place] = 0;
            // SAFETY: that is where the chunk starts, and it has no block.
            unsafe { ddr::give_back(NonNull::new_unchecked(Self::allocator(place).cast())) };
        }
    }
}

fn is_large(layout: Layout) -> bool {
    layout.size().max(layout.align()) >= LARGE_BYTES
}

fn allocate(layout: Layout, barred: Range<u32>) -> Option<NonNull<u8>> {
    HEAP.allocations.fetch_add(1, Ordering::Relaxed);
    match is_large(layout) {
        true => ddr::take_outside(barred, ddr::START, layout.size(), layout.align()),
        false => {
            critical_section::with(|it| HEAP.chunks.borrow_ref_mut(it).allocate(layout, barred))
        }
    }
}

/// Allocates for C's `malloc`, which leaves k2mpi a reserve. The global allocator frees the block.
#[doc(hidden)]
pub fn allocate_for_c(layout: Layout) -> Option<NonNull<u8>> {
    allocate(layout, ddr::RESERVE)
}

// SAFETY: a block goes back to the allocator that it came from, since its layout is the same.
unsafe impl GlobalAlloc for Heap {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout, 0..0).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            let block = NonNull::new_unchecked(block);
            if is_large(layout) {
                return ddr::give_back(block);
            }
            critical_section::with(|it| self.chunks.borrow_ref_mut(it).free(block, layout.align()));
        }
    }
}

/// How many blocks this rank has allocated since boot, for the program and for k2mpi together.
pub fn allocations() -> usize {
    HEAP.allocations.load(Ordering::Relaxed)
}
