//! A guest's memory, and the stage-2 page tables that put it where a K2H has it.
//!
//! QEMU's RAM is two files end to end: the machine's own, which holds the shim and DDR, and then
//! the model's, of which the guest is shown its node's arena and MSMC SRAM.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use k2mpi_bus::{DmaMemory, PhysicalAddress};
use nix::sys::memfd::{MFdFlags, memfd_create};
use zerocopy::IntoBytes;

use crate::Error;

/// A guest's DDR, by its 32-bit alias, which is also its address in QEMU.
pub const DDR: Range<u32> = 0x8000_0000..0xC000_0000;

// Addresses in QEMU's `virt` board. The shim is built for those of itself and of the tables.
const RAM: u64 = 0x4000_0000;
pub const SHIM: u64 = 0x4020_0000;
const TABLES: u64 = 0x4030_0000;
const MODEL: u64 = DDR.end as u64;

/// The guest's address, QEMU's, and the size.
const PASSED_THROUGH: [(u64, u64, u64); 3] = [
    // The GIC's distributor and CPU interface.
    (0x0256_1000, 0x0800_0000, 0x1000),
    (0x0256_2000, 0x0801_0000, 0x2000),
    // The virtio devices, if there are any. They find DDR at its 32-bit alias.
    (0x0A00_0000, 0x0A00_0000, 0x4000),
];

const MSMC: Range<u64> = 0x0C00_0000..0x0C60_0000;

/// DDR does not power up clear, so this much of it is filled with rubbish.
const DIRTY_BYTES: usize = 32 << 20;

// Descriptors. All memory is accessible, and marked as accessed.
const MEMORY: u64 = 0x7FC;
const DEVICE: u64 = 0x4C4;
const BLOCK: u64 = 1;
const PAGE_OR_TABLE: u64 = 3;

const PAGE_BYTES: u64 = 4 << 10;
const BLOCK_BYTES: u64 = 2 << 20;

/// Makes the machine's own file. `arena_offset` is the arena's place in the model's.
pub fn create(
    loads: &[(u32, Vec<u8>)],
    arena: DmaMemory,
    arena_offset: u64,
) -> Result<File, Error> {
    let file = memfd_create(c"k2mpi-guest", MFdFlags::MFD_CLOEXEC).map(File::from);
    let file = file.or_else(|_| tempfile::tempfile())?;
    file.set_len(MODEL - RAM)?;
    let shim: String = include_str!("../shim/shim.hex").split_whitespace().collect();
    file.write_all_at(&hex::decode(shim).expect("the shim is in hex"), SHIM - RAM)?;

    let arena = u64::from(arena.bus().0)..u64::from(arena.bus().0 + arena.size());
    let tables = Tables::of_k2h(&arena, MODEL + arena_offset);
    file.write_all_at(tables.0.as_bytes(), TABLES - RAM)?;

    file.write_all_at(&vec![0xA5; DIRTY_BYTES], u64::from(DDR.start) - RAM)?;
    for &(address, ref bytes) in loads {
        if address < DDR.start || u64::from(address) + bytes.len() as u64 > arena.start {
            return Err(Error::OutsideDdr { address, bytes: bytes.len() });
        }
        file.write_all_at(bytes, u64::from(address) - RAM)?;
    }
    Ok(file)
}

/// Translation tables that lie end to end from [`TABLES`], with level 1 first.
struct Tables(Vec<[u64; 512]>);

impl Tables {
    fn of_k2h(arena: &Range<u64>, arena_in_qemu: u64) -> Self {
        let mut tables = Self(vec![[0; 512]]);
        let ddr = u64::from(DDR.start)..u64::from(DDR.end);
        for alias in [0, PhysicalAddress(ddr.start).without_alias().0 - ddr.start] {
            tables.map(alias + ddr.start, ddr.start, arena.start - ddr.start, MEMORY);
            tables.map(alias + arena.start, arena_in_qemu, arena.end - arena.start, MEMORY);
            tables.map(alias + arena.end, arena.end, ddr.end - arena.end, MEMORY);
        }
        let msmc_in_qemu = arena_in_qemu + (arena.end - arena.start);
        tables.map(MSMC.start, msmc_in_qemu, MSMC.end - MSMC.start, MEMORY);
        for (guest, qemu, bytes) in PASSED_THROUGH {
            tables.map(guest, qemu, bytes, DEVICE);
        }
        tables
    }

    fn map(&mut self, guest: u64, qemu: u64, bytes: u64, attributes: u64) {
        let mut done = 0;
        while done < bytes {
            let (guest, qemu) = (guest + done, qemu + done);
            let [first, second, third] = [30, 21, 12].map(|shift| (guest >> shift) as usize % 512);
            let blocks = self.below(0, first);
            if (guest | qemu).is_multiple_of(BLOCK_BYTES) && bytes - done >= BLOCK_BYTES {
                self.0[blocks][second] = qemu | attributes | BLOCK;
                done += BLOCK_BYTES;
            } else {
                let pages = self.below(blocks, second);
                self.0[pages][third] = qemu | attributes | PAGE_OR_TABLE;
                done += PAGE_BYTES;
            }
        }
    }

    /// The table that an entry points to, made if there is none yet.
    fn below(&mut self, table: usize, entry: usize) -> usize {
        if self.0[table][entry] == 0 {
            self.0[table][entry] = (TABLES + self.0.len() as u64 * PAGE_BYTES) | PAGE_OR_TABLE;
            self.0.push([0; 512]);
        }
        ((self.0[table][entry] - TABLES) / PAGE_BYTES) as usize
    }
}
