//! MSMC SRAM. Only CMEM maps it cached, and it also shares it out fairly with TI's runtimes.

use std::fs::File;
use std::ptr::NonNull;

use k2mpi_bus::{BusAddress, DmaMemory};
use k2mpi_k2h::dsp::MSMC;

use super::super::mapping::{self, Mapping, PAGE};
use super::super::{Error, System};
use super::cmem;

/// Some of it, mapped. CMEM takes it back when this is dropped.
#[derive(Debug)]
pub struct Msmc {
    memory: DmaMemory,
    _keepers: (Mapping, File),
}

impl Msmc {
    /// Takes `bytes` from the heap of one of CMEM's blocks.
    pub fn take(system: &System, block: u8, bytes: u32) -> Result<Self, Error> {
        let path = system.device("cmem");
        let file = mapping::open(&path, true)?;
        let start = cmem::allocate(&file, block, bytes, PAGE as u32, true)
            .map_err(Error::file("allocate MSMC SRAM from a heap of", &path))?;
        let bus = u32::try_from(start.0).ok().filter(|start| MSMC.contains(start));
        let bus = BusAddress(bus.ok_or(Error::NotMsmc(block))?);
        let mapping = Mapping::new(&path, start.0, bytes.into(), true)?;
        let cpu = NonNull::new(mapping.start()).expect("it is mapped");
        // SAFETY: the driver maps the physical addresses that it reports.
        Ok(Self { memory: unsafe { DmaMemory::new(cpu, bus, bytes) }, _keepers: (mapping, file) })
    }

    /// The memory, for as long as this value lasts.
    pub fn memory(&self) -> DmaMemory {
        self.memory
    }
}
