//! The arena: the node's physically contiguous DMA memory, from u-dma-buf, a reserved region or
//! CMEM.

mod from_cmem;
mod msmc;
mod pool;
mod pool_memory;
mod source;

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use k2mpi_bus::{BusAddress, DmaMemory, PhysicalAddress};
use k2mpi_k2h::plan::{ARENA_BYTES, SEGMENT_BYTES};
use serde::{Deserialize, Serialize};

use crate::cache::{CacheDriver, Caches, Operation, UncachedAlias};
use crate::cmem::Cmem;
use crate::kernel::Mapping;
use crate::u_dma_buf::UDmaBuf;
use crate::{Coherence, Error, System};
use from_cmem::Part;
pub use msmc::Msmc;
pub use pool::PoolLocation;
use pool_memory::OpenPool;
pub use pool_memory::PoolMemory;
pub use source::ArenaSource;

/// The arena's allocation, which the node's Owner makes.
#[derive(Debug)]
pub struct Arena {
    location: ArenaLocation,
    /// CMEM frees the memory when these files, and every mapping's, have been closed.
    allocations: Vec<Cmem>,
}

/// All that another process needs in order to map the arena.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArenaLocation {
    kind: Kind,
    /// Where the source's buffer starts. The arena starts at the next aligned address.
    start: u64,
    /// Where that buffer ends.
    end: u64,
    /// The node's pool, or why it has none.
    pool: Result<PoolLocation, String>,
    has_pool_limit_of_zero: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    UDmaBuf { name: String, can_maintain: bool },
    Reserved { name: String },
    Cmem(Part),
}

impl Kind {
    /// The u-dma-buf device of this name, with its memory.
    fn of_u_dma_buf(system: &System, name: &str) -> Option<Source> {
        let buffer = UDmaBuf::named(system, name)?;
        let kind = Self::UDmaBuf { name: name.into(), can_maintain: buffer.can_maintain() };
        Some((kind, buffer.start..buffer.start + buffer.size))
    }

    /// The UIO device of this name, with its memory.
    fn of_reserved(system: &System, name: &str) -> Option<Result<Source, Error>> {
        let region = system.map_named(name)?;
        let buffer = region.start..region.start + region.size;
        Some(match system.tree().is_kernel_memory(buffer.clone()) {
            true => Err(Error::NotReserved(region.start)),
            false => Ok((Self::Reserved { name: name.into() }, buffer)),
        })
    }

    fn is_cached(&self) -> bool {
        matches!(self, Self::UDmaBuf { can_maintain: true, .. } | Self::Cmem(_))
    }

    fn is_borrowed(&self) -> bool {
        matches!(self, Self::Cmem(Part::Heap(_) | Part::Cma | Part::Pool(_)))
    }
}

type Source = (Kind, Range<PhysicalAddress>);

/// The arena, mapped.
#[derive(Debug)]
pub(super) struct MappedArena {
    /// It lasts only as long as the mapping below.
    pub memory: DmaMemory<'static>,
    pub caches: Caches,
    pool: Option<OpenPool>,
    is_borrowed: bool,
    _mapping: Mapping,
}

impl Drop for MappedArena {
    fn drop(&mut self) {
        // If this is the last user, a dirty cache line could later overwrite another program's
        // data.
        if self.is_borrowed {
            self.caches.maintain(Operation::Clean, self.memory);
        }
    }
}

impl Arena {
    /// Takes the memory from `source`, or else from the first of the usual ones
    /// that the machine has.
    pub fn take(system: &System, source: Option<&ArenaSource>) -> Result<Self, Error> {
        let sources =
            source.map_or_else(|| ArenaSource::usual().into(), |source| vec![source.clone()]);
        let fixed = |(kind, buffer)| {
            ArenaLocation::new(kind, buffer).map(|location| Self { location, allocations: vec![] })
        };
        let take = |source: &ArenaSource| match source {
            ArenaSource::UDmaBuf(name) => Kind::of_u_dma_buf(system, name).map(fixed),
            ArenaSource::Reserved(name) => {
                Kind::of_reserved(system, name).map(|it| it.and_then(fixed))
            }
            ArenaSource::Cmem(block) => {
                Cmem::exists(system).then(|| from_cmem::take(system, *block))
            }
        };
        let arena = sources.iter().find_map(take).unwrap_or_else(|| {
            let tried: Vec<_> = sources.iter().map(ArenaSource::to_string).collect();
            Err(Error::NoMemory(tried.join(", no ")))
        })?;
        // This fails if DMA would land elsewhere.
        arena.location.coherence(system).map(|_| arena)
    }

    /// Also takes up to `limit` bytes as the node's pool, if its source has more.
    #[must_use]
    pub fn with_pool(mut self, system: &System, limit: usize) -> Self {
        self.location.has_pool_limit_of_zero = limit < pool::UNIT_BYTES as usize;
        let taken = PoolLocation::take(system, &self.location, limit);
        self.location.pool = taken.map(|(pool, allocation)| {
            self.allocations.extend(allocation);
            pool
        });
        self
    }

    /// Where the arena is.
    pub fn location(&self) -> &ArenaLocation {
        &self.location
    }
}

impl ArenaLocation {
    /// The arena's physical address, as the A15s see it.
    pub fn physical(&self) -> PhysicalAddress {
        PhysicalAddress(self.start) + self.skip()
    }

    /// Whether the arena is mapped cached, as it is whenever its driver can maintain the caches.
    pub fn is_cached(&self) -> bool {
        self.kind.is_cached()
    }

    /// Whether the kernel may give the memory to another program once our last process unmaps it.
    pub fn is_borrowed(&self) -> bool {
        self.kind.is_borrowed()
    }

    /// Whether it is the buffer without which TI's OpenCL and OpenMP cannot start.
    pub fn displaces_opencl(&self) -> bool {
        self.kind == Kind::Cmem(Part::Pool(0))
    }

    /// Waits until CMEM has this memory back, or for `timeout`. The last user still holds it for a
    /// moment after detaching, and a new arena that was allocated then would come from a worse
    /// place.
    pub fn await_release(&self, system: &System, timeout: Duration) {
        let start = Instant::now();
        let is_held =
            || Cmem::open(system).and_then(|it| it.register(PhysicalAddress(self.start))).is_ok();
        while matches!(self.kind, Kind::Cmem(_)) && is_held() && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Any known reason why DMA to the arena is not coherent. Fails if DMA would land elsewhere.
    pub fn coherence(&self, system: &System) -> Result<Coherence, Error> {
        let found = Coherence::check(system, self.physical(), self.bus()?)?;
        Ok(match self.kind {
            Kind::Reserved { .. } => Coherence::NeverCached,
            Kind::UDmaBuf { can_maintain: false, .. } => Coherence::ClaimedByDeviceTree,
            _ => found,
        })
    }

    /// Places the arena at the first aligned address in `buffer`, if it fits there.
    fn new(kind: Kind, buffer: Range<PhysicalAddress>) -> Result<Self, Error> {
        let (start, end, pool) = (buffer.start.0, buffer.end.0, Err("none was sought".into()));
        let location = Self { kind, start, end, pool, has_pool_limit_of_zero: false };
        if buffer.end < location.physical() + ARENA_BYTES.into() {
            return Err(Error::TooSmall {
                start: buffer.start,
                size: buffer.end.0 - location.start,
            });
        }
        location.bus().map(|_| location)
    }

    /// The bytes from the start of the buffer to the arena.
    fn skip(&self) -> u64 {
        self.start.wrapping_neg() % u64::from(SEGMENT_BYTES)
    }

    fn bus(&self) -> Result<BusAddress, Error> {
        // Its end must be a bus address too.
        let fits = |bus: &BusAddress| bus.0.checked_add(ARENA_BYTES).is_some();
        self.physical().in_ddr().filter(fits).ok_or(Error::OutOfReach(self.physical()))
    }

    pub(super) fn map(&self, system: &System) -> Result<MappedArena, Error> {
        let (kernel, bus, size) = (system.kernel(), self.bus()?, u64::from(ARENA_BYTES));
        // The model keeps the arena apart from the rest of DDR, and must know where it is.
        #[cfg(feature = "sim")]
        system.stand_in().inspect(|kernel| kernel.soc().move_arena(bus));
        let with_memory = |mapping: Mapping, skip: u64| {
            let start = mapping.start().expect("memory has an address");
            // SAFETY: the driver maps the physical addresses that it reports, and so many. The
            // view stays beside the mapping, and `Soc` lends it out for no longer.
            (unsafe { DmaMemory::new(start.add(skip as usize), bus, ARENA_BYTES) }, mapping)
        };
        let mapped = |(memory, _mapping), driver, alias| {
            let cmem = if let Some(CacheDriver::Cmem(cmem)) = &driver { Some(cmem) } else { None };
            let pool = self.pool().ok().map(|pool| OpenPool::new(pool, cmem));
            let caches = Caches::new(system, driver, alias);
            MappedArena { memory, caches, pool, is_borrowed: self.is_borrowed(), _mapping }
        };
        Ok(match &self.kind {
            // UIO maps only from the start.
            Kind::Reserved { name } => {
                let gone = || Error::NoMemory(ArenaSource::Reserved(name.clone()).to_string());
                let region = system.map_named(name).ok_or_else(gone)?;
                mapped(
                    with_memory(system.map_pages(region, self.skip() + size)?, self.skip()),
                    None,
                    None,
                )
            }
            Kind::UDmaBuf { name, can_maintain } => {
                let map =
                    |cached| kernel.open(&system.device(name), cached)?.map(self.skip(), size);
                let uncached = with_memory(map(false)?, 0);
                if !can_maintain {
                    return Ok(mapped(uncached, None, None));
                }
                let gone = || Error::NoMemory(ArenaSource::UDmaBuf(name.clone()).to_string());
                let files =
                    UDmaBuf::named(system, name).ok_or_else(gone)?.open_sync_files(system)?;
                let (cached, (uncached, _mapping)) = (with_memory(map(true)?, 0), uncached);
                let alias = UncachedAlias { cached: cached.0, uncached, _mapping };
                mapped(cached, Some(CacheDriver::UDmaBuf(files)), Some(alias))
            }
            Kind::Cmem(_) => {
                let cmem = Cmem::open(system)?;
                cmem.register(PhysicalAddress(self.start))?;
                if let Some(pool) = self.pool().ok().filter(|pool| pool.buffer != self.start) {
                    cmem.register(PhysicalAddress(pool.buffer))?;
                }
                let mapping = cmem.map(self.physical(), ARENA_BYTES)?;
                mapped(with_memory(mapping, 0), Some(CacheDriver::Cmem(cmem)), None)
            }
        })
    }
}

impl fmt::Display for ArenaLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB at {}, from {}", ARENA_BYTES >> 20, self.physical(), self.kind)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UDmaBuf { name, .. } => write!(f, "the u-dma-buf {name}"),
            Self::Reserved { name } => write!(f, "the UIO device {name}"),
            Self::Cmem(part) => write!(f, "CMEM ({part})"),
        }
    }
}
