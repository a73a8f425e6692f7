//! A rank's bus, with or without a cache that no other master snoops.

use std::ptr::NonNull;
use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory};
use k2mpi_model::Soc;

/// With a cache, the CPU sees a copy of the arena that only `clean` and `invalidate` keep in step.
pub struct View {
    soc: Soc,
    cache: Option<(Vec<u8>, DmaMemory)>,
}

impl View {
    pub fn new(soc: Soc, is_coherent: bool) -> Self {
        let arena = soc.arena();
        let cache = (!is_coherent).then(|| {
            let mut bytes = vec![0; arena.size() as usize + 4096];
            let start = bytes.as_mut_ptr().wrapping_add(bytes.as_ptr().align_offset(4096));
            // SAFETY: the vector holds that many bytes from `start`, and lives as long as the bus.
            (bytes, unsafe {
                DmaMemory::new(NonNull::new(start).unwrap(), arena.bus(), arena.size())
            })
        });
        Self { soc, cache }
    }

    /// The memory behind a part of the cache, if there is a cache.
    fn behind(&self, cached: DmaMemory) -> Option<NonNull<u8>> {
        let arena = self.soc.arena();
        self.cache
            .as_ref()
            .map(|_| arena.slice(cached.bus().0 - arena.bus().0, cached.size()).unwrap().cpu())
    }
}

impl Bus for View {
    fn arena(&self) -> DmaMemory {
        self.cache.as_ref().map_or(self.soc.arena(), |&(_, memory)| memory)
    }

    fn clean(&self, memory: DmaMemory) {
        if let Some(behind) = self.behind(memory) {
            // SAFETY: both are mapped, apart, and of that size.
            unsafe { memory.cpu().copy_to_nonoverlapping(behind, memory.size() as usize) };
        }
        self.soc.clean(memory);
    }

    fn invalidate(&self, memory: DmaMemory) {
        self.soc.invalidate(memory);
        if let Some(behind) = self.behind(memory) {
            // SAFETY: as in `clean`.
            unsafe { memory.cpu().copy_from_nonoverlapping(behind, memory.size() as usize) };
        }
    }

    fn read(&self, register: BusAddress) -> u32 {
        self.soc.read(register)
    }

    fn write(&self, register: BusAddress, value: u32) {
        self.soc.write(register, value);
    }

    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        self.soc.write_window(to, bytes)
    }

    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        self.soc.read_window(from, bytes)
    }

    fn barrier(&self) {
        self.soc.barrier();
    }

    fn is_coherent(&self) -> bool {
        self.cache.is_none()
    }

    fn now(&self) -> Duration {
        self.soc.now()
    }

    fn delay(&self, time: Duration) {
        self.soc.delay(time);
    }
}
