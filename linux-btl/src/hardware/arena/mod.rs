//! The node's DMA memory.

mod cmem;
mod msmc;
mod source;

use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::ptr::NonNull;

use k2mpi_bus::{BusAddress, DmaMemory, PhysicalAddress};
use k2mpi_k2h::plan::{ARENA_BYTES, SEGMENT_BYTES};
use serde::{Deserialize, Serialize};

use super::mapping::{self, Mapping};
use super::system::number;
use super::{Coherence, Error, System};
pub use msmc::Msmc;
pub use source::Source;

/// The arena, in the hands of the node's owner.
#[derive(Debug)]
pub struct Arena {
    site: ArenaSite,
    /// CMEM frees the memory when this file, and every mapping's, has been closed.
    _allocation: Option<File>,
}

/// All that another process needs in order to map the arena.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArenaSite {
    kind: Kind,
    file: PathBuf,
    offset: u64,
    /// The physical address at that offset. The arena starts at the next aligned one.
    start: u64,
    cached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    UDmaBuf,
    Reserved,
    Cmem,
}

impl Arena {
    /// Takes the memory from `source`, or else from the first of the [usual](Source::usual) ones
    /// that the machine has.
    pub fn take(system: &System, source: Option<&Source>) -> Result<Self, Error> {
        let sources = source.map_or_else(|| Source::usual().into(), |source| vec![source.clone()]);
        let fixed = |site: Result<_, _>| site.map(|site| Self { site, _allocation: None });
        let take = |source: &Source| match source {
            Source::UDmaBuf(name) => ArenaSite::in_u_dma_buf(system, name).map(fixed),
            Source::Reserved(name) => ArenaSite::in_reserved(system, name).map(fixed),
            Source::Cmem(block) => {
                let file = Some(system.device("cmem")).filter(|file| file.exists())?;
                Some(Self::from_cmem(system, file, *block))
            }
        };
        sources.iter().find_map(take).unwrap_or_else(|| {
            let tried: Vec<_> = sources.iter().map(Source::to_string).collect();
            Err(Error::NoMemory(tried.join(", no ")))
        })
    }

    /// Where it is.
    pub fn site(&self) -> &ArenaSite {
        &self.site
    }

    fn from_cmem(system: &System, path: PathBuf, block: u8) -> Result<Self, Error> {
        let file = mapping::open(&path, true)?;
        let allocate = |cached| {
            let start = cmem::allocate(&file, block, ARENA_BYTES, SEGMENT_BYTES, cached)
                .map_err(Error::file("allocate 64 MiB from a heap of", &path))?;
            ArenaSite::new(system, Kind::Cmem, (path.clone(), start.0), start, ARENA_BYTES.into())
        };
        // Caching is chosen before the address is known on which coherence depends.
        let mut site = allocate(true)?;
        if !site.cached {
            cmem::free(&file, site.physical()).map_err(Error::file("free memory of", &path))?;
            site = ArenaSite { cached: false, ..allocate(false)? };
        }
        Ok(Self { site, _allocation: Some(file) })
    }
}

impl ArenaSite {
    /// Its address for the A15.
    pub fn physical(&self) -> PhysicalAddress {
        PhysicalAddress(self.start) + self.skip()
    }

    /// Whether it is mapped cached, which it is only if it was found to be coherent.
    pub fn is_cached(&self) -> bool {
        self.cached
    }

    /// Whether the kernel takes it back once no process has it.
    pub fn is_borrowed(&self) -> bool {
        self.kind == Kind::Cmem
    }

    /// Asks the hardware whether other masters snoop it.
    pub fn coherence(&self, system: &System) -> Result<Coherence, Error> {
        let found = Coherence::check(system, self.physical(), self.bus()?)?;
        Ok(if self.kind == Kind::Reserved { Coherence::NeverCached } else { found })
    }

    /// The first place that suits in `size` bytes at `start`.
    fn new(
        system: &System,
        kind: Kind,
        (file, offset): (PathBuf, u64),
        start: PhysicalAddress,
        size: u64,
    ) -> Result<Self, Error> {
        let site = Self { kind, file, offset, start: start.0, cached: false };
        if size < site.skip() + u64::from(ARENA_BYTES) {
            return Err(Error::TooSmall { start, size });
        }
        Ok(Self { cached: site.coherence(system)? == Coherence::Snooped, ..site })
    }

    fn in_u_dma_buf(system: &System, name: &str) -> Option<Result<Self, Error>> {
        let folder = system.class("u-dma-buf").join(name);
        let (given, size) = (number(&folder.join("phys_addr"))?, number(&folder.join("size"))?);
        // Despite its name, the attribute is a bus address if the device's parent has `dma-ranges`.
        let given = PhysicalAddress(given);
        let start = if system.tree().memory_is_high() { given.without_alias() } else { given };
        Some(Self::new(system, Kind::UDmaBuf, (system.device(name), 0), start, size))
    }

    fn in_reserved(system: &System, name: &str) -> Option<Result<Self, Error>> {
        let region = system.region_named(name)?;
        if system.tree().is_kernel_memory(region.start..region.start + region.size) {
            return Some(Err(Error::NotReserved(region.start)));
        }
        let file = (region.file.clone(), region.offset);
        Some(Self::new(system, Kind::Reserved, file, region.start, region.size))
    }

    fn skip(&self) -> u64 {
        self.start.wrapping_neg() % u64::from(SEGMENT_BYTES)
    }

    fn bus(&self) -> Result<BusAddress, Error> {
        // Its end must be a bus address too.
        let fits = |bus: &BusAddress| bus.0.checked_add(ARENA_BYTES).is_some();
        self.physical().in_ddr().filter(fits).ok_or(Error::OutOfReach(self.physical()))
    }

    /// Maps it. The memory is valid for as long as the mapping lives.
    pub(super) fn map(&self) -> Result<(Mapping, DmaMemory), Error> {
        let len = self.skip() + u64::from(ARENA_BYTES);
        let mapping = Mapping::new(&self.file, self.offset, len, self.cached)?;
        if self.kind == Kind::Cmem {
            cmem::register(mapping.file(), self.physical())
                .map_err(Error::file("share the memory of", &self.file))?;
        }
        let cpu = NonNull::new(mapping.start().wrapping_add(self.skip() as usize));
        // SAFETY: the driver maps the physical addresses that it reports.
        let memory =
            unsafe { DmaMemory::new(cpu.expect("it is mapped"), self.bus()?, ARENA_BYTES) };
        Ok((mapping, memory))
    }
}

impl fmt::Display for ArenaSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB at {}, from {}", ARENA_BYTES >> 20, self.physical(), self.file.display())
    }
}
