//! The MMU and the caches.
//!
//! Every virtual address is the bus address of the same thing. DDR, though, is reached at its
//! 36-bit physical address, and all memory is outer shareable: other masters snoop nothing else.

use core::arch::asm;
use core::ops::Range;

use k2mpi_boot::image::{LOAD_ADDRESS, MAX_BYTES};
use k2mpi_bus::PhysicalAddress;
use k2mpi_k2h::dsp::{self, CORES, MSMC};

use crate::pool;
use crate::soc::WINDOWS;

const BLOCK_BYTES: usize = 2 << 20;

/// Attribute 0 is Device memory; 1 is Normal, write-back, allocating on reads and writes.
const MAIR0: u32 = 0xFF04;

/// The SH field's value for outer shareable.
const OUTER: u32 = 2;

/// Long descriptors, in tables that are themselves cached and shared.
const TTBCR: u32 = 1 << 31 | OUTER << 12 | 1 << 10 | 1 << 8;

/// The MMU, the data cache, branch prediction and the instruction cache.
const SCTLR_ON: u32 = 1 | 1 << 2 | 1 << 11 | 1 << 12;

// Descriptors.
const TABLE: u64 = 3;
const BLOCK: u64 = 1 | 1 << 10;
const CACHED: u64 = 1 << 2;
const READ_ONLY: u64 = 1 << 7;
const SHARED: u64 = (OUTER as u64) << 8;
const NO_CODE: u64 = 1 << 54;

const DEVICE: u64 = BLOCK | NO_CODE;
const CODE: u64 = BLOCK | CACHED | SHARED | READ_ONLY;
const DATA: u64 = BLOCK | CACHED | SHARED | NO_CODE;

/// All that is mapped, up to the end of the pool. The linker script agrees with the last three.
const MAP: [(Range<u32>, u64); 10] = [
    // Most peripherals, the MSMC's registers, and Hyperlink's.
    (0x0200_0000..0x0300_0000, DEVICE),
    (0x0BC0_0000..0x0BE0_0000, DEVICE),
    (0x2140_0000..0x2160_0000, DEVICE),
    (WINDOWS[0].start..WINDOWS[0].end, DEVICE),
    (WINDOWS[1].start..WINDOWS[1].end, DEVICE),
    (dsp::global_memory(0).0..dsp::global_memory(CORES - 1).0 + BLOCK_BYTES as u32, DEVICE),
    (MSMC, DATA),
    (LOAD_ADDRESS..LOAD_ADDRESS + MAX_BYTES as u32, CODE),
    (0x8140_0000..0x81C0_0000, DATA),
    (0x8200_0000..pool::LARGEST.end, DATA),
];

#[repr(C, align(4096))]
struct Tables {
    /// Four tables of level 2, end to end.
    blocks: [u64; 2048],
    gigabytes: [u64; 4],
}

static mut TABLES: Tables = Tables { blocks: [0; _], gigabytes: [0; _] };

/// Switches the MMU and the caches on.
///
/// # Safety
/// They must be off, and the data caches empty.
pub unsafe fn start() {
    // SAFETY: nothing else ever touches the tables.
    let tables = unsafe { (&raw mut TABLES).as_mut_unchecked() };
    for (range, attributes) in MAP {
        for address in (range.start..range.end.min(pool::end())).step_by(BLOCK_BYTES) {
            tables.blocks[address as usize / BLOCK_BYTES] = physical(address) | attributes;
        }
    }
    for (entry, table) in tables.gigabytes.iter_mut().zip(tables.blocks.chunks(512)) {
        *entry = physical(table.as_ptr() as u32) | TABLE;
    }
    let root = physical(tables.gigabytes.as_ptr() as u32);
    // SAFETY: the code and the stack keep their addresses and their contents.
    unsafe {
        asm!(
            "mcr p15, 0, {ttbcr}, c2, c0, 2",
            "isb",
            "mcr p15, 0, {mair0}, c10, c2, 0",
            "mcrr p15, 0, {low}, {high}, c2",
            "mcr p15, 0, {low}, c8, c7, 0", // Forget U-Boot's translations,
            "mcr p15, 0, {low}, c7, c5, 0", // and its instructions.
            "dsb",
            "isb",
            "mrc p15, 0, {low}, c1, c0, 0",
            "orr {low}, {low}, {on}",
            "mcr p15, 0, {low}, c1, c0, 0",
            "isb",
            ttbcr = in(reg) TTBCR,
            mair0 = in(reg) MAIR0,
            low = inout(reg) root as u32 => _,
            high = in(reg) (root >> 32) as u32,
            on = in(reg) SCTLR_ON,
            options(nostack),
        );
    }
}

fn physical(address: u32) -> u64 {
    PhysicalAddress(address.into()).without_alias().0
}
