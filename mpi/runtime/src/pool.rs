//! A rank's access to its node's pool of DMA memory, for its BTLs and its DSPs.

use std::ptr::NonNull;

use k2mpi_bus::{BusAddress, DmaMemory, DmaPool};
use k2mpi_linux_k2h::PoolMemory;
use k2mpi_node::RankLease;
use k2mpi_params::Params;

/// A mapping of another rank's memory starts at a multiple of this, which suits any page size.
const MAPPING_ALIGNMENT: u32 = 64 << 10;

pub struct RankPool {
    lease: &'static RankLease,
    limit: usize,
    /// Mappings of other ranks' memory, each with the pointer that was given out.
    foreign: Vec<(usize, PoolMemory)>,
}

impl RankPool {
    pub fn new(lease: &'static RankLease, params: &Params) -> Self {
        Self { lease, limit: params.mpi_dma_pool_limit, foreign: Vec::new() }
    }
}

// SAFETY: the lease, which lasts until the process exits, keeps each extent mapped and listed as
// its own. A node has a pool only if that is mapped and snooped as its arena is.
unsafe impl DmaPool for RankPool {
    fn take(&mut self, len: u32) -> Option<DmaMemory<'static>> {
        // SAFETY: the lease keeps the extent until it is given back.
        self.lease.take_from_pool(len, self.limit).map(|it| unsafe { it.memory().detach() })
    }

    fn give_back(&mut self, memory: DmaMemory<'_>) {
        self.lease.give_to_pool(memory.cpu());
    }

    fn taken_around(&self, byte: NonNull<u8>) -> Option<DmaMemory<'static>> {
        // SAFETY: as in `take`.
        self.lease.extent_around(byte).map(|it| unsafe { it.memory().detach() })
    }

    fn map_foreign(&mut self, start: BusAddress, len: u32) -> Option<NonNull<u8>> {
        let first = start.0 - start.0 % MAPPING_ALIGNMENT;
        let mapping = self.lease.bus.map_pool(first..start.0.checked_add(len)?).ok()?;
        let cpu = mapping.memory().at(start, len)?.cpu();
        self.foreign.push((cpu.addr().get(), mapping));
        Some(cpu)
    }

    fn unmap_foreign(&mut self, start: NonNull<u8>) {
        self.foreign.retain(|(given, _)| *given != start.addr().get());
    }

    fn explain_shortage(&self, len: usize) -> String {
        self.lease.explain_shortage(len, self.limit)
    }
}

impl Drop for RankPool {
    fn drop(&mut self) {
        // The program may still have pointers into a window that it has not freed.
        self.foreign.drain(..).for_each(std::mem::forget);
    }
}
