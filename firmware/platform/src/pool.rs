//! The pool of DMA memory: the node's [free DDR](crate::ddr) above the arena.

use alloc::format;
use alloc::string::String;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_bus::{Bus, BusAddress, DmaMemory, DmaPool, PhysicalAddress};
use k2mpi_k2h::mpax;
use k2mpi_k2h::plan::ARENA_BYTES;

use crate::soc::ARENA;
use crate::{Soc, ddr, program};

const START: u32 = ARENA + ARENA_BYTES;

/// The bytes that this rank has of it.
static TAKEN: AtomicU32 = AtomicU32::new(0);

/// How much more this rank may take.
fn allowance() -> u32 {
    program::manifest().settings.pool_limit.saturating_sub(TAKEN.load(Relaxed))
}

pub struct Pool {
    size: u32,
}

impl Pool {
    /// The pool. It is empty if MPAX does not treat it as it treats the arena.
    pub fn new() -> Self {
        let size = ddr::end() - START;
        let [arena, pool] = [ARENA, START].map(|it| PhysicalAddress(it.into()));
        let unlike = mpax::unlike_arena(&|register| Soc.read(register), arena, pool, size);
        Self { size: if unlike == Ok(None) { size } else { 0 } }
    }
}

// SAFETY: the node's allocator gives each byte to one taker, and the pool is mapped as the arena is.
unsafe impl DmaPool for Pool {
    fn take(&mut self, len: u32) -> Option<DmaMemory<'static>> {
        let fits = len <= self.size && len <= allowance();
        let start = fits.then(|| ddr::take(ARENA, len as usize, 1))??;
        TAKEN.fetch_add(len, Relaxed);
        // SAFETY: it is mapped at its bus address for good.
        Some(unsafe { DmaMemory::new(start, BusAddress(start.addr().get() as u32), len) })
    }

    fn give_back(&mut self, memory: DmaMemory<'_>) {
        TAKEN.fetch_sub(memory.size(), Relaxed);
        // SAFETY: the trait allows only what was taken, and is no longer written.
        unsafe { ddr::give_back(memory.cpu()) };
    }

    fn map_foreign(&mut self, start: BusAddress, _len: u32) -> Option<NonNull<u8>> {
        NonNull::new(ptr::with_exposed_provenance_mut(start.0 as usize))
    }

    fn explain_shortage(&self, len: usize) -> String {
        if len > allowance() as usize {
            return format!("mpi_dma_pool_limit leaves this rank {} bytes", allowance());
        }
        let (size, free) = (self.size >> 20, ddr::free_bytes(ARENA).min(self.size) >> 20);
        format!(
            "Of its node's pool of {size} MiB, {free} MiB is free. The node's ranks have the rest, \
             as DMA memory or in their heaps"
        )
    }
}
