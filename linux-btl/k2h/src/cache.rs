//! Cleaning and invalidating the caches. On ARMv7 only the kernel may, so each takes a system call.

use std::io;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use k2mpi_bus::{DmaMemory, mmio};

use crate::arena_copy::ArenaCopy;
use crate::cmem::Cmem;
use crate::kernel::Mapping;
use crate::u_dma_buf::{SyncFiles, UDmaBuf};
use crate::{Error, System};

/// An invalidation of up to this many bytes is probably a poll that will find nothing new. So it
/// first compares the cache with memory, and skips the system call if they agree.
const LONGEST_POLL: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Clean,
    Invalidate,
}

/// A driver that maintains the caches.
#[derive(Debug)]
pub enum CacheDriver {
    Cmem(Cmem),
    UDmaBuf(SyncFiles),
}

/// The arena through a second mapping, which is uncached.
#[derive(Debug)]
pub struct UncachedAlias {
    pub cached: DmaMemory<'static>,
    pub uncached: DmaMemory<'static>,
    pub _mapping: Mapping,
}

/// The drivers that maintain the arena, and any other DMA memory that the process has mapped.
#[derive(Debug)]
pub struct Caches {
    system: System,
    of_arena: Option<CacheDriver>,
    alias: Option<UncachedAlias>,
    /// Each u-dma-buf that needs maintenance, and its driver once that has been needed.
    buffers: OnceLock<Vec<(UDmaBuf, OnceLock<CacheDriver>)>>,
    /// CMEM, if the machine has it, opened on first use. It can maintain any memory.
    cmem: OnceLock<Option<CacheDriver>>,
    /// Those of the mapped parts of a pool that is uncached.
    copies: RwLock<Vec<Arc<ArenaCopy>>>,
}

impl Caches {
    pub fn new(
        system: &System,
        of_arena: Option<CacheDriver>,
        alias: Option<UncachedAlias>,
    ) -> Self {
        let (buffers, cmem, copies) = Default::default();
        Self { system: system.clone(), of_arena, alias, buffers, cmem, copies }
    }

    /// Maintains `copy` from now on.
    pub fn add_copy(&self, copy: Arc<ArenaCopy>) {
        self.copies.write().unwrap_or_else(PoisonError::into_inner).push(copy);
    }

    pub fn remove_copy(&self, copy: &Arc<ArenaCopy>) {
        let mut copies = self.copies.write().unwrap_or_else(PoisonError::into_inner);
        copies.retain(|it| !Arc::ptr_eq(it, copy));
    }

    /// Maintains `memory` if it is a part of one of the copies, and returns whether it is.
    fn maintain_copy(&self, operation: Operation, memory: DmaMemory) -> bool {
        let copies = self.copies.read().unwrap_or_else(PoisonError::into_inner);
        copies.iter().any(|copy| match operation {
            Operation::Clean => copy.clean(memory),
            Operation::Invalidate => copy.invalidate(memory),
        })
    }

    /// The arena through its uncached mapping, if it has a second one.
    pub fn uncached(&self) -> Option<DmaMemory<'static>> {
        self.alias.as_ref().map(|alias| alias.uncached)
    }

    /// Cleans or invalidates `memory`.
    ///
    /// # Panics
    /// If a driver refuses. Going on would deliver stale bytes.
    #[inline(never)]
    pub fn maintain(&self, operation: Operation, memory: DmaMemory) {
        let is_fresh = |alias: &UncachedAlias| alias.shows_same(memory);
        let is_poll = operation == Operation::Invalidate && memory.size() <= LONGEST_POLL;
        if memory.size() == 0 || is_poll && self.alias.as_ref().is_some_and(is_fresh) {
            return;
        }
        // The pool is uncached only if the arena is, which then has no driver.
        if self.of_arena.is_none() && self.maintain_copy(operation, memory) {
            return;
        }
        let outcome = self.driver_for(memory).map_err(io::Error::other).and_then(|it| match it {
            Some(CacheDriver::Cmem(cmem)) => cmem.maintain(operation, memory),
            Some(CacheDriver::UDmaBuf(files)) => files.maintain(operation, memory),
            None => Ok(()),
        });
        if let Err(cause) = outcome {
            panic!("the kernel will not maintain the caches at {}: {cause}", memory.bus());
        }
    }

    /// The driver that maintains `memory`. Memory that no driver knows must have come from UIO or
    /// `/dev/mem`, so it is uncached and needs none.
    pub fn driver_for(&self, memory: DmaMemory) -> Result<Option<&CacheDriver>, Error> {
        let knows = |driver: &&CacheDriver| match driver {
            CacheDriver::Cmem(_) => true,
            CacheDriver::UDmaBuf(files) => files.buffer.holds(memory),
        };
        if let Some(driver) = self.of_arena.as_ref().filter(knows) {
            return Ok(Some(driver));
        }
        let system = &self.system;
        let buffers = self.buffers.get_or_init(|| {
            let buffers = UDmaBuf::all(system).filter(UDmaBuf::can_maintain);
            buffers.map(|buffer| (buffer, OnceLock::new())).collect()
        });
        if let Some((buffer, driver)) = buffers.iter().find(|(buffer, _)| buffer.holds(memory)) {
            let open = || buffer.clone().open_sync_files(system).map(CacheDriver::UDmaBuf);
            return get_or_open(driver, open).map(Some);
        }
        let open =
            || Cmem::exists(system).then(|| Cmem::open(system).map(CacheDriver::Cmem)).transpose();
        get_or_open(&self.cmem, open).map(Option::as_ref)
    }
}

/// Like `OnceLock::get_or_init`, but a failure is not stored, so the next call tries again.
fn get_or_open<T>(
    cell: &OnceLock<T>,
    open: impl FnOnce() -> Result<T, Error>,
) -> Result<&T, Error> {
    match cell.get() {
        Some(known) => Ok(known),
        None => open().map(|opened| cell.get_or_init(|| opened)),
    }
}

impl UncachedAlias {
    /// Whether the cached view of `part` equals what is in memory.
    fn shows_same(&self, part: DmaMemory) -> bool {
        let Some(start) = self.cached.offset_of(part.cpu().as_ptr()) else { return false };
        let word = |memory: DmaMemory, offset: u32| {
            // SAFETY: the word is aligned, and holds a byte of the arena, which is a whole number
            // of pages.
            unsafe { mmio::read(memory.cpu().add(offset as usize).cast::<u32>().as_ptr()) }
        };
        let mut offsets = (start & !3..start + part.size()).step_by(4);
        offsets.all(|offset| word(self.uncached, offset) == word(self.cached, offset))
    }
}
