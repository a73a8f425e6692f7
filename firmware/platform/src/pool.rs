//! The pool of DMA memory: all of DDR above the arena, as far as the linker script says that it goes.

use alloc::format;
use alloc::string::String;
use core::ops::Range;
use core::ptr::{self, NonNull};

use k2mpi_bus::{Bus, BusAddress, DmaHeap, DmaMemory, DmaPool, PhysicalAddress};
use k2mpi_k2h::mpax;
use k2mpi_k2h::plan::ARENA_BYTES;

use crate::Soc;
use crate::soc::ARENA;

/// The most that the pool can be. The end of a range must be a bus address too.
pub const LARGEST: Range<u32> = ARENA + ARENA_BYTES..0xFFC0_0000;

unsafe extern "C" {
    static k2mpi_ddr_end: u8;
}

/// Where the pool ends. The MMU maps nothing above.
pub fn end() -> u32 {
    ((&raw const k2mpi_ddr_end).addr() as u32).clamp(LARGEST.start, LARGEST.end)
}

pub struct Pool {
    heap: DmaHeap<'static>,
    size: u32,
    taken: u32,
}

impl Pool {
    /// The pool. It is empty if MPAX does not treat it as it treats the arena.
    ///
    /// # Safety
    /// There must be no other.
    pub unsafe fn new() -> Self {
        let (start, size) = (BusAddress(LARGEST.start), end() - LARGEST.start);
        let [arena, pool] = [ARENA, start.0].map(|it| PhysicalAddress(it.into()));
        let unlike = mpax::unlike_arena(&|register| Soc.read(register), arena, pool, size);
        let size = if unlike == Ok(None) { size } else { 0 };
        let cpu = NonNull::new(ptr::with_exposed_provenance_mut(start.0 as usize));
        // SAFETY: it is mapped at its bus address for good, and is not part of the heap.
        let memory = unsafe { DmaMemory::new(cpu.expect("it is not at 0"), start, size) };
        Self { heap: DmaHeap::new(memory), size, taken: 0 }
    }
}

// SAFETY: the node has one rank, and the pool is mapped as the arena is.
unsafe impl DmaPool for Pool {
    fn take(&mut self, len: u32) -> Option<DmaMemory<'static>> {
        let start = self.heap.allocate(len as usize)?;
        self.taken += len;
        self.heap.find(start.as_ptr(), len as usize)
    }

    fn give_back(&mut self, memory: DmaMemory<'_>) {
        self.taken -= memory.size();
        self.heap.free(memory.cpu());
    }

    fn explain_shortage(&self, _len: usize) -> String {
        let (size, free) = (self.size >> 20, (self.size - self.taken) >> 20);
        format!(
            "Of its node's pool of {size} MiB, {free} MiB is free, and this rank has the rest. For \
             a larger pool, link with a higher k2mpi_ddr_end"
        )
    }
}
