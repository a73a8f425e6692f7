//! MSMC SRAM. Only CMEM maps it cached, and it also shares it out fairly with TI's runtimes.

use std::sync::{Mutex, PoisonError};

use k2mpi_bus::{BusAddress, DmaMemory};
use k2mpi_k2h::dsp::MSMC;

use crate::cache::Operation;
use crate::cmem::Cmem;
use crate::kernel::{Mapping, PAGE};
use crate::{Error, System};

/// An allocation of MSMC SRAM, mapped cached. CMEM takes it back when this is dropped.
#[derive(Debug)]
pub struct Msmc {
    memory: DmaMemory<'static>,
    cmem: Cmem,
    _mapping: Mapping,
}

impl Msmc {
    /// Takes `bytes` from the heap of one of CMEM's blocks.
    pub fn take(system: &System, block: u8, bytes: u32) -> Result<Self, Error> {
        let cmem = Cmem::open(system)?;
        let number = i8::try_from(block).or(Err(Error::NotMsmc(block)))?;
        let start = (cmem.take_from_heap(number, bytes, PAGE as u32))
            .map_err(Error::file("allocate MSMC SRAM from a heap of", &system.device("cmem")))?;
        let bus = u32::try_from(start.0).ok().filter(|start| MSMC.contains(start));
        let bus = BusAddress(bus.ok_or(Error::NotMsmc(block))?);
        let mapping = cmem.map(start, bytes)?;
        let cpu = mapping.start().expect("memory has an address");
        // SAFETY: the driver maps the physical addresses that it reports.
        Ok(Self { memory: unsafe { DmaMemory::new(cpu, bus, bytes) }, cmem, _mapping: mapping })
    }

    /// The memory. The node's [`Soc`](crate::Soc) maintains it.
    pub fn memory(&self) -> DmaMemory<'_> {
        self.memory
    }

    /// Leaves the memory mapped until the process exits, and cleans it then.
    pub fn keep_until_exit(self) {
        static KEPT: Mutex<Vec<Msmc>> = Mutex::new(Vec::new());
        extern "C" fn clean_kept() {
            KEPT.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Msmc::clean);
        }
        KEPT.lock().unwrap_or_else(PoisonError::into_inner).push(self);
        // SAFETY: the handler uses only what is static.
        unsafe { nix::libc::atexit(clean_kept) };
    }

    /// CMEM keeps its free list inside freed memory, so a dirty line that landed later would
    /// corrupt it.
    fn clean(&self) {
        let _ = self.cmem.maintain(Operation::Clean, self.memory);
    }
}

impl Drop for Msmc {
    fn drop(&mut self) {
        self.clean();
    }
}
