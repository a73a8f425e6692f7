use std::ptr::NonNull;
use std::{io, slice};

use k2mpi_bus::{DmaMemory, mmio};
use memmap2::{MmapMut, MmapRaw};

/// A cache in software, for DMA memory that has to be mapped uncached.
///
/// Linux makes such a mapping strongly ordered, so `memcpy` faults on it and atomics are undefined,
/// and user space on ARMv7 has no instructions to maintain the real caches instead. So the CPU
/// works on a private copy, and cleaning and invalidating move bytes to and from the real thing.
#[derive(Debug)]
pub struct Mirror {
    real: DmaMemory,
    copy: MmapRaw,
}

impl Mirror {
    /// Mirrors `real`. Only the pages that are used take up memory.
    pub fn new(real: DmaMemory) -> io::Result<Self> {
        Ok(Self { real, copy: MmapMut::map_anon(real.size() as usize)?.into() })
    }

    /// The memory as the CPU is to use it, for as long as the mirror lives.
    pub fn memory(&self) -> DmaMemory {
        let cpu = NonNull::new(self.copy.as_mut_ptr()).expect("no mapping starts at address 0");
        // SAFETY: the copy stands for the same bytes, as a cache does.
        unsafe { DmaMemory::new(cpu, self.real.bus(), self.real.size()) }
    }

    /// Copies a part of [`Self::memory`] out.
    pub fn clean(&self, part: DmaMemory) {
        let Some((real, copy)) = self.both(part) else { return };
        // SAFETY: both are mapped, and only the writer of these bytes cleans them.
        unsafe { mmio::copy_to(real, slice::from_raw_parts(copy, part.size() as usize)) };
    }

    /// Copies a part of [`Self::memory`] in.
    pub fn invalidate(&self, part: DmaMemory) {
        let Some((real, copy)) = self.both(part) else { return };
        // SAFETY: both are mapped, and nobody reads bytes while asking for them afresh.
        unsafe { mmio::copy_from(real, slice::from_raw_parts_mut(copy, part.size() as usize)) };
    }

    /// `None` for other memory, such as the DSPs' SRAM, which is used only where it is coherent.
    fn both(&self, part: DmaMemory) -> Option<(*mut u8, *mut u8)> {
        let offset = self.memory().offset_of(part.cpu().as_ptr())?;
        let real = self.real.slice(offset, part.size()).expect("the part is of this memory");
        Some((real.cpu().as_ptr(), part.cpu().as_ptr()))
    }
}
