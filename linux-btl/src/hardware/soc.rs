//! The hardware [`Bus`].

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory, mmio};

use super::mapping::Mapping;
use super::{ArenaSite, Block, Error, Mirror, System, bus_error};

/// The K2H that this process runs on. Clones share its mappings.
///
/// Touching an address outside the blocks that it was opened with is a bug, and panics.
#[derive(Clone, Debug)]
pub struct Soc(Arc<Mappings>);

#[derive(Debug)]
struct Mappings {
    blocks: Vec<Mapped>,
    later: OnceLock<Vec<Mapped>>,
    arena: DmaMemory,
    mirror: Option<Mirror>,
    _arena: Mapping,
    epoch: Instant,
}

#[derive(Debug)]
struct Mapped {
    block: Block,
    mapping: Mapping,
    /// From the start of the mapping to the block.
    skip: usize,
}

impl Soc {
    /// Maps `blocks` and the arena.
    pub fn open(
        system: &System,
        blocks: impl IntoIterator<Item = Block>,
        site: &ArenaSite,
    ) -> Result<Self, Error> {
        let blocks = map_all(system, blocks)?;
        let (mapping, memory) = site.map()?;
        let mirror = (!site.is_cached()).then(|| Mirror::new(memory)).transpose();
        let mirror = mirror.map_err(Error::file("mirror", Path::new("the DMA memory")))?;
        let arena = mirror.as_ref().map_or(memory, Mirror::memory);
        bus_error::install();
        Ok(Self(Arc::new(Mappings {
            blocks,
            later: OnceLock::new(),
            arena,
            mirror,
            _arena: mapping,
            epoch: Instant::now(),
        })))
    }

    /// Maps more blocks, for every clone. Only the first call that succeeds counts.
    pub fn map_later(
        &self,
        system: &System,
        blocks: impl IntoIterator<Item = Block>,
    ) -> Result<(), Error> {
        if self.0.later.get().is_none() {
            let _ = self.0.later.set(map_all(system, blocks)?);
        }
        Ok(())
    }

    #[inline]
    fn locate<'a>(&'a self, address: BusAddress, len: usize) -> (&'a Mapping, *mut u8) {
        let search = |blocks: &'a [Mapped]| {
            blocks.iter().find_map(|Mapped { block, mapping, skip }| {
                let offset = address.0.checked_sub(block.start.0)?;
                (len <= block.size.checked_sub(offset)? as usize)
                    .then(|| (mapping, mapping.start().wrapping_add(skip + offset as usize)))
            })
        };
        let found = search(&self.0.blocks).or_else(|| search(self.0.later.get()?));
        found.unwrap_or_else(|| panic!("{len} bytes at {address} are in no block that is mapped"))
    }

    #[inline]
    fn register(&self, address: BusAddress) -> *mut u32 {
        assert!(address.0.is_multiple_of(4), "no register is at {address}");
        self.locate(address, 4).1.cast()
    }

    #[inline]
    fn through_window(
        &self,
        address: BusAddress,
        len: usize,
        copy: impl FnOnce(*mut u8),
    ) -> Result<(), BusError> {
        let (mapping, start) = self.locate(address, len);
        if bus_error::survives(start.addr()..start.addr() + len, || copy(start)) {
            return Ok(());
        }
        mapping.restore().expect("a window that was mapped once can be mapped again");
        Err(BusError(address))
    }
}

fn map_all(system: &System, blocks: impl IntoIterator<Item = Block>) -> Result<Vec<Mapped>, Error> {
    let map =
        |block| Mapping::of(system, block).map(|(mapping, skip)| Mapped { block, mapping, skip });
    blocks.into_iter().map(map).collect()
}

impl Bus for Soc {
    #[inline]
    fn read(&self, register: BusAddress) -> u32 {
        // SAFETY: the word is mapped and aligned.
        unsafe { mmio::read(self.register(register)) }
    }

    #[inline]
    fn write(&self, register: BusAddress, value: u32) {
        // SAFETY: the word is mapped and aligned, and drivers aim DMA only at the arena.
        unsafe { mmio::write(self.register(register), value) }
    }

    #[inline]
    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        // SAFETY: so many bytes are mapped there.
        self.through_window(to, bytes.len(), |window| unsafe { mmio::copy_to(window, bytes) })
    }

    #[inline]
    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        // SAFETY: so many bytes are mapped there.
        self.through_window(from, bytes.len(), |window| unsafe { mmio::copy_from(window, bytes) })
    }

    #[inline]
    fn arena(&self) -> DmaMemory {
        self.0.arena
    }

    #[inline]
    fn barrier(&self) {
        mmio::complete();
    }

    #[inline]
    fn clean(&self, memory: DmaMemory) {
        if let Some(mirror) = &self.0.mirror {
            mirror.clean(memory);
        }
        mmio::order();
    }

    #[inline]
    fn invalidate(&self, memory: DmaMemory) {
        mmio::order();
        if let Some(mirror) = &self.0.mirror {
            mirror.invalidate(memory);
        }
    }

    fn is_coherent(&self) -> bool {
        self.0.mirror.is_none()
    }

    fn now(&self) -> Duration {
        self.0.epoch.elapsed()
    }

    fn delay(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
