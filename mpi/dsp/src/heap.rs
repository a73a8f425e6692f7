//! The blocks of memory that a rank and its DSP cores can both see.
//!
//! A block is allocated from DDR or MSMC SRAM, or is memory that the program mapped and then
//! registered. The list of blocks translates between the rank's pointers and the cores' bus
//! addresses, and checks that a buffer does not share a cache line with other data.

use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Range;
use core::ptr::NonNull;

use k2mpi_bus::{BusAddress, DmaHeap, PhysicalAddress};
use k2mpi_core::pml::Engine;
use k2mpi_core::{Error, Result, ensure, error};
use k2mpi_k2h::dsp::{LINE_BYTES, MSMC, Memory};

use crate::{Chip, DmaMemory};

/// The BTLs keep a word at the start of the lease from one job to the next, so the heap skips this
/// much.
const KEPT_BYTES: u32 = 4096;

/// Where U-Boot leaves the code that starts and stops the A15s.
const BOOT_MONITOR: u32 = 0x0C5F_0000;

#[derive(Default)]
pub struct DspHeap {
    blocks: Vec<Block>,
    /// The allocator for the lease and the pool. It is used only if no BTL has its own allocator there.
    ddr: Option<DmaHeap<'static>>,
    msmc: Option<DmaHeap<'static>>,
}

struct Block {
    /// Exactly the bytes that the program asked for.
    memory: DmaMemory,
    /// If false, the block was allocated, and the rest of its last cache line is padding.
    is_registered: bool,
}

/// A range of bytes within one block.
#[derive(Clone, Copy)]
pub struct BlockSlice {
    pub memory: DmaMemory,
    /// Whether the first or last cache line of the range also holds other data.
    shares_a_line: bool,
}

impl DspHeap {
    /// Allocates memory without listing it as a block. Kernels cannot name it until it is
    /// [added](Self::add).
    pub fn take(
        &mut self,
        (chip, engine): (&mut dyn Chip, &mut Engine),
        bytes: usize,
        kind: Memory,
    ) -> Result<DmaMemory> {
        if kind == Memory::Ddr {
            return self.take_ddr(chip, engine, bytes);
        }
        let heap = self.msmc(chip, engine)?;
        let share = heap.memories().map(DmaMemory::size).sum::<u32>() >> 10;
        allocate(heap, bytes).ok_or_else(|| {
            error!(NoMem, "this rank's {share} KiB of MSMC SRAM have no room for {bytes} bytes")
        })
    }

    /// The same in DDR.
    pub fn take_ddr(
        &mut self,
        chip: &dyn Chip,
        engine: &mut Engine,
        bytes: usize,
    ) -> Result<DmaMemory> {
        let why = if let Some(btl) = engine.dma_btls().next() {
            if let Some(start) = btl.allocate(bytes) {
                let bus = btl.bus_address(start).expect("it is the BTL's own");
                // SAFETY: the BTL has given these bytes, until they are freed.
                return Ok(unsafe { DmaMemory::new(start, BusAddress(bus), bytes as u32) });
            }
            btl.explain_shortage(bytes)
        } else {
            let heap = self.ddr.get_or_insert_with(|| ddr_heap(chip));
            if let Some(memory) = allocate(heap, bytes) {
                return Ok(memory);
            }
            heap.pool().map(|pool| pool.explain_shortage(bytes))
        };
        let why = why.unwrap_or_default();
        Err(error!(
            NoMem,
            "this rank has no room for {bytes} bytes in DDR that the DSPs can see. {why}"
        ))
    }

    /// The allocator for MSMC SRAM, which is claimed on first use.
    fn msmc(&mut self, chip: &mut dyn Chip, engine: &mut Engine) -> Result<&mut DmaHeap<'static>> {
        let heap = match self.msmc.take() {
            Some(heap) => heap,
            None => {
                // SAFETY: the context keeps the chip.
                let memory = unsafe { chip.take_msmc()?.detach() };
                register_with_btls(engine, memory);
                DmaHeap::new(memory)
            }
        };
        Ok(self.msmc.insert(heap))
    }

    /// Lists memory from [`Self::take`] as a block.
    pub fn add(&mut self, memory: DmaMemory) {
        self.blocks.push(Block { memory, is_registered: false });
    }

    /// Lists memory that the program has mapped as a block.
    ///
    /// # Safety
    /// The bytes must be at that physical address until the block is removed.
    pub unsafe fn register(
        &mut self,
        (chip, engine): (&mut dyn Chip, &mut Engine),
        (start, bytes): (NonNull<u8>, usize),
        physical: PhysicalAddress,
    ) -> Result<()> {
        let not_visible = || {
            error!(
                Buffer,
                "the DSPs cannot see {bytes} bytes at the physical address {physical}: they reach \
                 only MSMC SRAM and the first 2 GiB of DDR"
            )
        };
        let len = u32::try_from(bytes).map_err(|_| not_visible())?;
        let bus = on_the_bus(physical, len).ok_or_else(not_visible)?;
        ensure!(
            !MSMC.contains(&bus.0) || bus.0 + len <= BOOT_MONITOR,
            Buffer,
            "the {bytes} bytes at the physical address {physical} reach the boot monitor, in the last \
             64 KiB of MSMC SRAM"
        );
        ensure!(
            start.addr().get() % LINE_BYTES as usize == (bus.0 % LINE_BYTES) as usize,
            Arg,
            "{start:p} cannot be a mapping of the physical address {physical}"
        );
        // SAFETY: the caller's promise.
        let memory = unsafe { DmaMemory::new(start, bus, len) };
        let is_inside = |a: DmaMemory, b: DmaMemory| b.offset_of(a.cpu().as_ptr()).is_some();
        let overlaps = |it: &Block| is_inside(it.memory, memory) || is_inside(memory, it.memory);
        ensure!(
            !self.blocks.iter().any(overlaps),
            Buffer,
            "some of the {bytes} bytes at {start:p} are DSP memory already"
        );
        // SAFETY: the caller's promise.
        unsafe { chip.register(memory) }?;
        register_with_btls(engine, memory);
        self.blocks.push(Block { memory, is_registered: true });
        Ok(())
    }

    /// Whether the program still has a block of the SRAM that was allocated for it.
    pub fn has_msmc_blocks(&self) -> bool {
        self.blocks.iter().any(|it| !it.is_registered && MSMC.contains(&it.memory.bus().0))
    }

    /// The block that starts at `start`.
    pub fn block(&self, start: *const u8, is_registered: bool) -> Option<DmaMemory> {
        let is_it = |it: &&Block| it.memory.cpu().as_ptr().cast_const() == start;
        Some(self.blocks.iter().filter(|it| it.is_registered == is_registered).find(is_it)?.memory)
    }

    /// Frees a block, or forgets one that was registered.
    pub fn remove(&mut self, (chip, engine): (&mut dyn Chip, &mut Engine), block: DmaMemory) {
        let start = block.cpu();
        if self.block(start.as_ptr(), true).is_none() {
            return self.free(engine, block);
        }
        self.blocks.retain(|it| it.memory.cpu() != start);
        engine.dma_btls().for_each(|transport| transport.deregister(start));
        chip.deregister(block);
    }

    /// Frees a block that was allocated.
    pub fn free(&mut self, engine: &mut Engine, block: DmaMemory) {
        let start = block.cpu();
        self.blocks.retain(|it| it.memory.cpu() != start);
        if !self.ddr.iter_mut().chain(&mut self.msmc).any(|heap| heap.free(start)) {
            engine.free(start);
        }
    }

    /// The `bytes` at a pointer of the rank's, if one block holds them all.
    pub fn find(&self, start: *const u8, bytes: usize) -> Option<BlockSlice> {
        let len = u32::try_from(bytes).ok()?;
        self.part(|block| block.slice(block.offset_of(start)?, len))
    }

    /// The same at a bus address, which is a core's pointer.
    pub fn find_on_bus(&self, address: BusAddress, bytes: u32) -> Option<BlockSlice> {
        self.part(|block| block.at(address, bytes))
    }

    fn part(&self, cut: impl Fn(DmaMemory) -> Option<DmaMemory>) -> Option<BlockSlice> {
        let (block, memory) = self.blocks.iter().find_map(|it| Some((it, cut(it.memory)?)))?;
        let Range { start, end } = extent(memory);
        let is_padded = !block.is_registered && end == extent(block.memory).end;
        let is_bound = |address: u64| address.is_multiple_of(LINE_BYTES.into());
        Some(BlockSlice {
            memory,
            shares_a_line: !(is_bound(start) && (is_bound(end) || is_padded)),
        })
    }
}

impl BlockSlice {
    /// Checks that a cache can write back or invalidate these bytes without harming other data.
    pub fn ensure_own_lines(self, name: impl Display) -> Result<()> {
        ensure!(
            !self.shares_a_line,
            Buffer,
            "{name} shares a cache line with other data: its {} bytes start {} into a line of \
             {LINE_BYTES}, but must start one, and end with one or with their block",
            self.memory.size(),
            self.memory.bus().0 % LINE_BYTES
        );
        Ok(())
    }
}

/// A heap of the rank's lease, which grows from the node's pool.
fn ddr_heap(chip: &dyn Chip) -> DmaHeap<'static> {
    // SAFETY: only blocks of the lease are cut from it, and the context keeps the chip.
    let (arena, lease) = (unsafe { chip.bus().arena().detach() }, chip.lease());
    let spare = arena.slice(lease.start + KEPT_BYTES, lease.len() as u32 - KEPT_BYTES);
    let mut heap = DmaHeap::new(spare.expect("it is leased"));
    // SAFETY: a rank makes this heap once, and only if it has no BTL with a heap.
    heap.set_pool(unsafe { chip.pool() });
    heap
}

fn allocate(heap: &mut DmaHeap<'static>, bytes: usize) -> Option<DmaMemory> {
    let start = heap.allocate(bytes)?;
    heap.find(start.as_ptr(), bytes)
}

/// The error for bytes that no block holds.
pub fn not_visible(name: impl Display, bytes: usize) -> Error {
    error!(
        Buffer,
        "{name} is not in DSP memory: its {bytes} bytes must lie in one block that was allocated \
         or registered for the DSPs"
    )
}

/// Whether `memory` starts in `block`, or runs into it.
pub fn overlaps(memory: DmaMemory, block: DmaMemory) -> bool {
    let (memory, block) = (extent(memory), extent(block));
    block.contains(&memory.start) || memory.contains(&block.start)
}

/// The bus addresses of `memory`. They are 64 bits wide, since the end may be 2^32.
pub fn extent(memory: DmaMemory) -> Range<u64> {
    let start = u64::from(memory.bus().0);
    start..start + u64::from(memory.size())
}

/// Lets the BTLs do DMA from and to memory outside their own heap.
fn register_with_btls(engine: &mut Engine, memory: DmaMemory) {
    for transport in engine.dma_btls() {
        // SAFETY: the memory is there until it is deregistered, or the engine closes.
        unsafe { transport.register(memory.cpu(), memory.size(), memory.bus().0) };
    }
}

fn on_the_bus(start: PhysicalAddress, len: u32) -> Option<BusAddress> {
    let in_msmc = u32::try_from(start.0).ok().filter(|first| MSMC.contains(first));
    match in_msmc {
        Some(first) => (len <= MSMC.end - first).then_some(BusAddress(first)),
        None => start.in_ddr().filter(|bus| bus.0.checked_add(len).is_some()),
    }
}
