//! Mapping parts of the [pool](super::pool).

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use k2mpi_bus::{Bus, BusAddress, DmaMemory};

use super::{ArenaSource, Kind, PoolLocation};
use crate::arena_copy::ArenaCopy;
use crate::cmem::Cmem;
use crate::kernel::{DeviceFile, Mapping};
use crate::{Error, Soc, System};

/// The most that is mapped at a time in order to clean it.
const CLEANING_BYTES: u32 = 64 << 20;

/// One process's access to the pool.
#[derive(Debug)]
pub(crate) struct OpenPool {
    location: PoolLocation,
    /// Every mapping is made through this one file. CMEM's also keeps the pool allocated.
    file: OnceLock<DeviceFile>,
}

/// A part of the pool, mapped until this is dropped. The node's [`Soc`] maintains it.
#[derive(Debug)]
pub struct PoolMemory {
    memory: DmaMemory<'static>,
    copy: Option<Arc<ArenaCopy>>,
    soc: Soc,
    _mapping: Mapping,
}

impl OpenPool {
    /// `cmem` is the file through which the arena is mapped, if that is CMEM's.
    pub fn new(location: &PoolLocation, cmem: Option<&Cmem>) -> Self {
        let file = cmem.map_or_else(OnceLock::new, |cmem| cmem.file().clone().into());
        Self { location: location.clone(), file }
    }

    /// Maps `len` bytes at `start`. Also returns their offset in the mapping.
    fn map(&self, system: &System, start: BusAddress, len: u32) -> Result<(Mapping, usize), Error> {
        let PoolLocation { kind, buffer, .. } = &self.location;
        let physical = self.location.physical(start, len).ok_or(Error::NotInPool(start))?;
        let file = |path: &Path| match self.file.get() {
            Some(file) => Ok(file),
            None => (system.kernel().open(path, kind.is_cached()))
                .map(|file| self.file.get_or_init(|| file)),
        };
        let (offset, len) = (physical.0 - buffer, u64::from(len));
        match kind {
            Kind::UDmaBuf { name, .. } => Ok((file(&system.device(name))?.map(offset, len)?, 0)),
            Kind::Cmem(_) => Ok((file(&system.device("cmem"))?.map(physical.0, len)?, 0)),
            Kind::Reserved { name } => {
                let gone = || Error::NoMemory(ArenaSource::Reserved(name.clone()).to_string());
                let region = system.map_named(name).ok_or_else(gone)?;
                file(&region.file)?.map_tail(region.offset, offset, len)
            }
        }
    }
}

impl Soc {
    /// Maps these bus addresses of the pool, which must start a page.
    pub fn map_pool(&self, Range { start, end }: Range<u32>) -> Result<PoolMemory, Error> {
        let (start, len, caches) = (BusAddress(start), end - start, &self.arena_mapping().caches);
        let pool = self.arena_mapping().pool.as_ref().ok_or(Error::NotInPool(start))?;
        let (_mapping, skip) = pool.map(self.system(), start, len)?;
        let cpu = _mapping.start().expect("memory has an address");
        // SAFETY: the driver maps the physical addresses that it reports, and so many. The view
        // stays beside the mapping, and is lent out for no longer.
        let real = unsafe { DmaMemory::new(cpu.add(skip), start, len) };
        let copy = match pool.location.kind.is_cached() {
            true => caches.driver_for(real).map(|_| None)?,
            false => Some(Arc::new(ArenaCopy::new(real)?)),
        };
        copy.iter().for_each(|copy| caches.add_copy(copy.clone()));
        // SAFETY: as above.
        let memory = copy.as_ref().map_or(real, |copy| unsafe { copy.memory().detach() });
        Ok(PoolMemory { memory, copy, soc: self.clone(), _mapping })
    }

    /// Call this for a part of the pool that its user has finished with. If the kernel is to get
    /// the pool back, no dirty cache line may be left to overwrite another program's data.
    pub fn clean_pool(&self, Range { start, end }: Range<u32>) -> Result<(), Error> {
        let pool = self.arena_mapping().pool.as_ref();
        if pool.is_some_and(|pool| pool.location.kind.is_borrowed()) {
            for start in (start..end).step_by(CLEANING_BYTES as usize) {
                self.clean(self.map_pool(start..start + CLEANING_BYTES.min(end - start))?.memory());
            }
        }
        Ok(())
    }

    /// Call this once nothing can write to that part either. A virtual node then gives the host its
    /// space back, and treats any later DMA there as a fault.
    #[cfg_attr(not(feature = "sim"), expect(unused_variables))]
    pub fn discard_pool(&self, range: Range<u32>) {
        #[cfg(feature = "sim")]
        if let Some(kernel) = self.system().stand_in() {
            // A file system that cannot make holes merely keeps the bytes.
            let _ = kernel.soc().discard_ddr(BusAddress(range.start), range.end - range.start);
        }
    }
}

impl PoolMemory {
    /// The bytes, as the CPU is to use them.
    pub fn memory(&self) -> DmaMemory<'_> {
        self.memory
    }

    /// Their bus addresses.
    pub fn bus(&self) -> Range<u32> {
        self.memory.bus().0..self.memory.bus().0 + self.memory.size()
    }
}

impl Drop for PoolMemory {
    fn drop(&mut self) {
        self.copy.iter().for_each(|copy| self.soc.arena_mapping().caches.remove_copy(copy));
    }
}
