//! The [`Bus`] of a K2H under Linux: loads and stores through mapped device files.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory, mmio};
use k2mpi_k2h::plan::ARENA_BYTES;

use crate::arena::MappedArena;
use crate::arena_copy::ArenaCopy;
use crate::cache::Operation;
use crate::kernel::Mapping;
use crate::{ArenaLocation, Error, MmioBlock, System, bus_error};

/// The K2H that this process runs on. Clones share its mappings.
///
/// Touching an address outside the blocks that it was opened with is a bug, and panics.
#[derive(Clone, Debug)]
pub struct Soc(Arc<Mappings>);

/// The blocks that the fast path uses. They are constants, so that the compiler can often tell
/// which of them an address is in.
const FAST_BLOCKS: [MmioBlock; 3] =
    [MmioBlock::SRIO[0], MmioBlock::HYPERLINK[0], MmioBlock::HYPERLINK[1]];

/// The index in [`FAST_BLOCKS`] of the first Hyperlink window. Only windows follow it.
const FIRST_WINDOW: usize = 1;

/// The blocks that are mapped only once the DSPs are used.
const LATER_BLOCKS: [MmioBlock; 3] = [MmioBlock::DEVICE_STATE, MmioBlock::QUEUES, MmioBlock::EDMA];

#[derive(Debug)]
struct Mappings {
    /// Where each of [`FAST_BLOCKS`] starts, if it is among `blocks` and plain accesses reach it.
    fast_blocks: [Option<NonNull<u8>>; FAST_BLOCKS.len()],
    blocks: Vec<Mapped>,
    /// Those of [`LATER_BLOCKS`] that [`Soc::map_later`] has added.
    later: [OnceLock<Mapped>; LATER_BLOCKS.len()],
    /// The arena as the CPU uses it: the cached copy if there is one, or else `real`.
    arena: DmaMemory<'static>,
    copy: Option<ArenaCopy>,
    real: MappedArena,
    system: System,
}

// SAFETY: the pointers lead into mappings that the value owns, and any thread may use those.
unsafe impl Send for Mappings {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mappings {}

#[derive(Debug)]
struct Mapped {
    block: MmioBlock,
    mapping: Mapping,
    /// From the start of the mapping to the block.
    skip: usize,
}

impl Soc {
    /// Maps `blocks` and the arena.
    pub fn open(
        system: &System,
        blocks: impl IntoIterator<Item = MmioBlock>,
        location: &ArenaLocation,
    ) -> Result<Self, Error> {
        let blocks = blocks.into_iter().map(|block| Mapped::new(system, block));
        let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
        let real = location.map(system)?;
        let copy = (!location.is_cached()).then(|| ArenaCopy::new(real.memory)).transpose()?;
        bus_error::install();
        Ok(Self(Arc::new(Mappings {
            fast_blocks: FAST_BLOCKS
                .map(|wanted| blocks.iter().find(|it| it.block == wanted)?.start()),
            blocks,
            later: Default::default(),
            // SAFETY: its owner is kept here too, and `Bus::arena` lends it out for no longer.
            arena: unsafe { copy.as_ref().map_or(real.memory, ArenaCopy::memory).detach() },
            copy,
            real,
            system: system.clone(),
        })))
    }

    /// The machine's devices.
    pub fn system(&self) -> &System {
        &self.0.system
    }

    pub(crate) fn arena_mapping(&self) -> &MappedArena {
        &self.0.real
    }

    /// Whether `address` is in one of the blocks given to [`Soc::open`].
    pub fn maps(&self, address: BusAddress) -> bool {
        self.0.blocks.iter().any(|it| it.block.offset_of(address, 1).is_some())
    }

    /// Checks that some driver can clean and invalidate `memory`, which is outside the arena.
    pub fn check_maintains(&self, memory: DmaMemory<'_>) -> Result<(), Error> {
        self.0.real.caches.driver_for(memory).map(drop)
    }

    /// Maps blocks that go with the DSPs, for every clone.
    pub fn map_later(&self, blocks: impl IntoIterator<Item = MmioBlock>) -> Result<(), Error> {
        for block in blocks.into_iter().filter(|block| !self.maps(block.start)) {
            let index = LATER_BLOCKS.iter().position(|it| *it == block).expect("it is the DSPs'");
            if self.0.later[index].get().is_none() {
                _ = self.0.later[index].set(Mapped::new(self.system(), block)?);
            }
        }
        Ok(())
    }

    /// The fast path: a pointer to `len` bytes at `address`, if they lie in `FAST_BLOCKS[first..]`.
    #[inline(always)]
    fn locate(&self, first: usize, address: BusAddress, len: usize) -> Option<*mut u8> {
        for (block, start) in FAST_BLOCKS[first..].iter().zip(&self.0.fast_blocks[first..]) {
            if let Some(offset) = block.offset_of(address, len)
                && let Some(start) = start
            {
                return Some(start.as_ptr().wrapping_add(offset));
            }
        }
        None
    }

    #[inline(always)]
    fn registers(&self, first: BusAddress, count: usize) -> Option<*mut u32> {
        assert!(first.0.is_multiple_of(4), "no register is at {first}");
        self.locate(0, first, 4 * count).map(|it| it.cast())
    }

    /// The slow path: finds the block that holds `address`, and calls `access` with its mapping and
    /// the offset there.
    #[cold]
    #[inline(never)]
    fn search<T>(
        &self,
        address: BusAddress,
        len: usize,
        access: impl FnOnce(&Mapping, usize) -> T,
    ) -> T {
        let mut blocks = self.0.blocks.iter().chain(self.0.later.iter().filter_map(OnceLock::get));
        match blocks.find_map(|it| Some((it, it.block.offset_of(address, len)?))) {
            Some((found, offset)) => access(&found.mapping, found.skip + offset),
            None => panic!("{len} bytes at {address} are in no block that is mapped"),
        }
    }
}

impl Mapped {
    fn new(system: &System, block: MmioBlock) -> Result<Self, Error> {
        system.map(block).map(|(mapping, skip)| Self { block, mapping, skip })
    }

    fn start(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.mapping.start()?.as_ptr().wrapping_add(self.skip))
    }
}

fn is_in_window(address: BusAddress) -> bool {
    FAST_BLOCKS[FIRST_WINDOW..].iter().any(|window| window.offset_of(address, 1).is_some())
}

// SAFETY: the mappings last until the last clone is dropped, and windows are checked.
unsafe impl Bus for Soc {
    #[inline(always)]
    fn read(&self, register: BusAddress) -> u32 {
        match self.registers(register, 1) {
            // SAFETY: the word is mapped and aligned.
            Some(word) => unsafe { mmio::read(word) },
            None => self.search(register, 4, Mapping::load),
        }
    }

    #[inline(always)]
    unsafe fn write(&self, register: BusAddress, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.write_run(register, &[value]) };
    }

    #[inline(always)]
    unsafe fn write_run(&self, first: BusAddress, values: &[u32]) {
        let registers = self.registers(first, values.len());
        for (index, &value) in values.iter().enumerate() {
            match registers {
                // SAFETY: so many words are mapped and aligned, and the caller answers for the
                // rest.
                Some(registers) => unsafe { mmio::write(registers.add(index), value) },
                None => self.search(first + 4 * index as u32, 4, move |it, at| it.store(at, value)),
            }
        }
    }

    #[inline(always)]
    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        let succeeds = match self.locate(FIRST_WINDOW, to, bytes.len()) {
            // SAFETY: so many bytes are mapped there.
            Some(window) => bus_error::succeeds(|| unsafe { mmio::copy_to(window, bytes) }),
            None => self.search(to, bytes.len(), move |it, at| {
                assert!(is_in_window(to), "{to} is in no Hyperlink window");
                it.copy_in(at, bytes)
            }),
        };
        succeeds.then_some(()).ok_or(BusError(to))
    }

    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        assert!(is_in_window(from), "{from} is in no Hyperlink window");
        let succeeds = self.search(from, bytes.len(), |it, at| it.copy_out(at, bytes));
        succeeds.then_some(()).ok_or(BusError(from))
    }

    #[inline]
    unsafe fn arena(&self) -> DmaMemory<'_> {
        self.0.arena
    }

    #[inline(always)]
    unsafe fn load_relaxed(&self, offset: u32) -> u32 {
        assert!(offset < ARENA_BYTES && offset.is_multiple_of(4));
        // SAFETY: the word is aligned, and inside the arena's mapping.
        unsafe { mmio::read(self.0.real.memory.cpu().add(offset as usize).cast().as_ptr()) }
    }

    #[inline(always)]
    fn barrier(&self) {
        self.0.system.kernel().complete();
    }

    #[inline(always)]
    fn order(&self) {
        self.0.system.kernel().order();
    }

    #[inline(always)]
    fn clean(&self, memory: DmaMemory) {
        if !self.0.copy.as_ref().is_some_and(|copy| copy.clean(memory)) {
            // Passing a copy lets `memory` stay in registers when there is an `ArenaCopy`.
            let copy = memory.slice(0, memory.size()).expect("the whole is in range");
            self.0.real.caches.maintain(Operation::Clean, copy);
        }
        self.order();
    }

    #[inline(always)]
    fn invalidate(&self, memory: DmaMemory) {
        self.0.system.kernel().order_loads();
        if !self.0.copy.as_ref().is_some_and(|copy| copy.invalidate(memory)) {
            self.0.real.caches.maintain(Operation::Invalidate, memory);
        }
    }

    fn has_arena_copy(&self) -> bool {
        self.0.copy.is_some()
    }

    fn uncached_view(&self, memory: DmaMemory<'_>) -> Option<NonNull<u8>> {
        let real = &self.0.real;
        let arena = if self.has_arena_copy() { real.memory } else { real.caches.uncached()? };
        Some(arena.at(memory.bus(), memory.size())?.cpu())
    }

    fn now(&self) -> Duration {
        self.0.system.kernel().now()
    }

    fn delay(&self, time: Duration) {
        self.0.system.kernel().sleep(time);
    }
}
