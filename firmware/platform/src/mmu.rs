//! The MMU and the caches.
//!
//! Every virtual address is the bus address of the same thing, but for the [own memory](layout) of
//! cores 1 to 3. DDR is reached at its 36-bit physical address, and all memory is outer shareable:
//! other masters snoop nothing else.

use core::arch::asm;
use core::mem::offset_of;
use core::ops::{Range, RangeInclusive};
use core::ptr;

use k2mpi_boot::image::{LOAD_ADDRESS, MAX_BYTES};
use k2mpi_boot::layout::{self, BLOCK_BYTES, STACK};
use k2mpi_bus::PhysicalAddress;
use k2mpi_k2h::dsp::{self, MSMC};

use crate::shared::NODE_BLOCK;
use crate::soc::WINDOWS;
use crate::{cores, ddr};

/// Attribute 0 is Device memory; 1 is Normal, write-back, allocating on reads and writes.
pub const MAIR0: u32 = 0xFF04;

/// The SH field's value for outer shareable.
const OUTER: u32 = 2;

/// Long descriptors, in tables that are themselves cached and shared.
pub const TTBCR: u32 = 1 << 31 | OUTER << 12 | 1 << 10 | 1 << 8;

/// The MMU, the data cache, branch prediction and the instruction cache.
pub const SCTLR_ON: u32 = 1 | 1 << 2 | 1 << 11 | 1 << 12;

// Descriptors.
const TABLE: u64 = 3;
const BLOCK: u64 = 1 | 1 << 10;
const CACHED: u64 = 1 << 2;
const READ_ONLY: u64 = 1 << 7;
const SHARED: u64 = (OUTER as u64) << 8;
const NO_CODE: u64 = 1 << 54;
const ATTRIBUTES: u64 = NO_CODE | 0xFFF;

const DEVICE: u64 = BLOCK | NO_CODE;
const CODE: u64 = BLOCK | CACHED | SHARED | READ_ONLY;
const DATA: u64 = BLOCK | CACHED | SHARED | NO_CODE;

/// What every core maps at its bus address, up to the end of DDR.
const MAP: [(Range<u32>, u64); 11] = [
    // Most peripherals, the MSMC's registers, and Hyperlink's.
    (0x0200_0000..0x0300_0000, DEVICE),
    (0x0BC0_0000..0x0BE0_0000, DEVICE),
    (0x2140_0000..0x2160_0000, DEVICE),
    (WINDOWS[0].start..WINDOWS[0].end, DEVICE),
    (WINDOWS[1].start..WINDOWS[1].end, DEVICE),
    (dsp::global_memory(0).0..dsp::global_memory(dsp::CORES - 1).0 + BLOCK_BYTES, DEVICE),
    (MSMC, DATA),
    (LOAD_ADDRESS..LOAD_ADDRESS + MAX_BYTES as u32, CODE),
    (NODE_BLOCK..NODE_BLOCK + BLOCK_BYTES, DATA),
    (STACK, DATA),
    (layout::DATA.start..ddr::HIGHEST_END, DATA),
];

/// One core's page tables.
#[repr(C, align(4096))]
pub struct Tables {
    /// Four tables of level 2, end to end.
    blocks: [u64; 2048],
    gigabytes: [u64; 4],
}

/// The physical address of core 0's first level. Those of the other cores follow it.
pub const FIRST_ROOT: u64 =
    0x8_0000_0000 + (NODE_BLOCK - ddr::START) as u64 + offset_of!(Tables, gigabytes) as u64;

unsafe extern "C" {
    fn k2mpi_enable_mmu(core: usize);
}

fn tables(core: usize) -> *mut Tables {
    ptr::with_exposed_provenance_mut::<Tables>(NODE_BLOCK as usize).wrapping_add(core)
}

impl Tables {
    fn fill(&mut self, ddr_end: u32) {
        // With the MMU off, `memset` might make an unaligned access.
        for entry in &mut self.blocks {
            // SAFETY: it is a reference.
            unsafe { ptr::write_volatile(entry, 0) };
        }
        for (range, attributes) in &MAP {
            self.map(range.start..range.end.min(ddr_end), range.start, *attributes);
        }
        for (entry, table) in self.gigabytes.iter_mut().zip(self.blocks.chunks(512)) {
            *entry = physical(table.as_ptr() as u32) | TABLE;
        }
    }

    /// Has `addresses` lead to the memory at the bus address `to`.
    #[inline(never)]
    fn map(&mut self, addresses: Range<u32>, to: u32, attributes: u64) {
        for offset in (0..addresses.len() as u32).step_by(BLOCK_BYTES as usize) {
            let entry = (addresses.start + offset) / BLOCK_BYTES;
            self.blocks[entry as usize] = physical(to + offset) | attributes;
        }
    }

    /// Moves `bytes` at `start` to the memory at `to`, with the attributes that they had.
    fn redirect(&mut self, start: u32, bytes: u32, to: u32) {
        let attributes = self.blocks[(start / BLOCK_BYTES) as usize] & ATTRIBUTES;
        self.map(start..start + bytes, to, attributes);
    }
}

/// Switches core 0's MMU and caches on.
///
/// # Safety
/// They must be off, and the data caches empty.
pub unsafe fn start(ddr_end: u32) {
    // SAFETY: no other core runs yet. The code and the stack keep their addresses and their contents.
    unsafe {
        (*tables(0)).fill(ddr_end);
        k2mpi_enable_mmu(0);
    }
}

/// Makes the page tables of another core, whose own memory is `own`, and gives their addresses.
///
/// # Safety
/// The core must be off.
pub unsafe fn prepare(core: usize, own: &layout::Core) -> Range<u32> {
    // SAFETY: the caller's promise.
    let tables = unsafe { &mut *tables(core) };
    tables.fill(ddr::end());
    // The core is running there when it switches its MMU on.
    tables.map(own.program..own.program + own.bytes, own.program, CODE);
    tables.redirect(LOAD_ADDRESS, own.bytes, own.program);
    tables.redirect(STACK.start, STACK.len() as u32, own.stack);
    tables.redirect(layout::DATA.start, own.data_bytes, own.data);
    let start = ptr::from_mut(tables).addr() as u32;
    start..start + size_of::<Tables>() as u32
}

/// Maps the blocks that hold `range` as Device memory, for this core. Returns false, and changes
/// nothing, if one of them is other memory.
pub fn map_device(range: RangeInclusive<u32>) -> bool {
    let blocks = range.start() / BLOCK_BYTES..=range.end() / BLOCK_BYTES;
    let device = |block| u64::from(block * BLOCK_BYTES) | DEVICE;
    // SAFETY: only this core changes its tables.
    let is_free = |block| [0, device(block)].contains(&unsafe { own_entry(block).read_volatile() });
    let are_free = blocks.clone().all(is_free);
    // SAFETY: they were not mapped, or were mapped just so.
    blocks.filter(|_| are_free).for_each(|block| unsafe { set_block(block, device(block)) });
    are_free
}

/// Makes any access of this core's to the block at `address` fault.
///
/// # Safety
/// The block must be the caller's for good.
pub unsafe fn unmap(address: u32) {
    // SAFETY: the caller's promise.
    unsafe { set_block(address / BLOCK_BYTES, 0) }
}

fn own_entry(block: u32) -> *mut u64 {
    tables(cores::number()).cast::<u64>().wrapping_add(block as usize)
}

/// # Safety
/// Nothing may rely on the block's old mapping, unless the new one is the same.
unsafe fn set_block(block: u32, descriptor: u64) {
    // SAFETY: the caller's promise. The MMU walks the tables through the caches.
    unsafe {
        own_entry(block).write_volatile(descriptor);
        asm!("dsb", "mcr p15, 0, {0}, c8, c7, 0", "dsb", "isb", in(reg) 0, options(nostack));
    }
}

fn physical(address: u32) -> u64 {
    PhysicalAddress(address.into()).without_alias().0
}
