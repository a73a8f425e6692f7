//! The heap: all the memory between the program's data and the arena.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicUsize, Ordering};

use embedded_alloc::TlsfHeap;

use crate::soc::ARENA;

struct Heap {
    blocks: TlsfHeap,
    allocations: AtomicUsize,
}

#[global_allocator]
static HEAP: Heap = Heap { blocks: TlsfHeap::empty(), allocations: AtomicUsize::new(0) };

unsafe extern "C" {
    static k2mpi_heap: u8;
}

// SAFETY: every request goes to a sound allocator unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocations.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.blocks.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.blocks.dealloc(block, layout) }
    }
}

/// # Safety
/// It must be called once, before anything is allocated.
pub unsafe fn start() {
    let first = (&raw const k2mpi_heap).addr();
    // SAFETY: the linker script leaves this memory free.
    unsafe { HEAP.blocks.init(first, ARENA as usize - first) };
}

/// How many blocks have been allocated since boot, by the program and by k2mpi together.
pub fn allocations() -> usize {
    HEAP.allocations.load(Ordering::Relaxed)
}
