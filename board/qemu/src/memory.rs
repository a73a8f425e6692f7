//! A guest's memory, and the stage-2 page tables that put it where a K2H has it.
//!
//! QEMU's RAM is two files end to end: the machine's own, which holds the shim and DDR, and then
//! the model's, of which the guest is shown its node's arena, the DDR above that and MSMC SRAM
//! once it touches them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use k2mpi_bus::DmaMemory;
use nix::sys::memfd::{MFdFlags, memfd_create};
use zerocopy::IntoBytes;

use crate::Error;
use crate::frame::Frame;
use crate::translation::Entry;

/// A guest's own DDR, as far as that lies below the arena, by its 32-bit alias, which is also its address in QEMU.
pub const DDR: Range<u32> = 0x8000_0000..0xC000_0000;

// Addresses in QEMU's `virt` board. The shim is built for its own, its pages' and the tables'.
const RAM: u64 = 0x4000_0000;
pub const SHIM: u64 = 0x4020_0000;
const SHIM_PAGES: u64 = 0x4021_0000;
const TABLES: u64 = 0x4030_0000;
const MODEL: u64 = DDR.end as u64;

/// Where a core's pc is while it runs the shim.
pub const SHIM_CODE: Range<u32> = SHIM as u32..TABLES as u32;

/// The size of the machine's own file.
pub const OWN_BYTES: u64 = MODEL - RAM;

/// The guest's address, QEMU's, and the size.
const PASSED_THROUGH: [(u64, u64, u64); 3] = [
    // The GIC's distributor and CPU interface.
    (0x0256_1000, 0x0800_0000, 0x1000),
    (0x0256_2000, 0x0801_0000, 0x2000),
    // The virtio devices, if there are any. They find DDR at its 32-bit alias.
    (0x0A00_0000, 0x0A00_0000, 0x4000),
];

/// What to add to an address in [`DDR`] for its 36-bit address.
const TO_36_BITS: u64 = 0x7_8000_0000;

/// DDR does not power up clear, so this much of it is filled with rubbish.
const DIRTY_BYTES: usize = 32 << 20;

// Descriptors. All memory is accessible, and marked as accessed.
const MEMORY: u64 = 0x7FC;
const DEVICE: u64 = 0x4C4;
const BLOCK: u64 = 1;
const PAGE_OR_TABLE: u64 = 3;

const PAGE_BYTES: u64 = 4 << 10;
const BLOCK_BYTES: u64 = 2 << 20;

/// The machine's own file.
pub struct Memory {
    file: File,
    tables: Tables,
    /// Where the part of [`DDR`] starts that is the model's.
    arena: u64,
}

impl Memory {
    pub fn new(arena: DmaMemory) -> io::Result<Self> {
        let file = memfd_create(c"k2mpi-guest", MFdFlags::MFD_CLOEXEC).map(File::from);
        let file = file.or_else(|_| tempfile::tempfile())?;
        file.set_len(OWN_BYTES)?;
        let shim: String = include_str!("../shim/shim.hex").split_whitespace().collect();
        file.write_all_at(&hex::decode(shim).expect("the shim is in hex"), SHIM - RAM)?;
        file.write_all_at(&vec![0xA5; DIRTY_BYTES], u64::from(DDR.start) - RAM)?;

        let arena = u64::from(arena.bus().0);
        let memory = Self { file, tables: Tables::of_k2h(arena), arena };
        memory.write_tables()?;
        Ok(memory)
    }

    /// Tells the shim of `core` the files to which it writes its traps, and from which it reads the
    /// replies.
    pub fn name_shim_files(&self, core: usize, traps: &str, replies: &str) -> io::Result<()> {
        const READ: u32 = 0;
        const WRITE: u32 = 4;
        for (offset, mode, name) in [(0x200, WRITE, traps), (0x300, READ, replies)] {
            // The arguments of semihosting's `SYS_OPEN`, and then the name.
            let place = SHIM_PAGES + core as u64 * PAGE_BYTES + offset;
            let arguments = [place as u32 + 12, mode, name.len() as u32];
            self.file
                .write_all_at(&[arguments.as_bytes(), name.as_bytes()].concat(), place - RAM)?;
        }
        Ok(())
    }

    /// Shows the guest `bytes` of the model's file, from `offset` on, at `physical`.
    pub fn map_model(&mut self, physical: u64, offset: u64, bytes: u32) -> io::Result<()> {
        // No TLB holds an entry that was invalid, so there is nothing to flush.
        self.tables.map(physical, MODEL + offset, bytes.into(), MEMORY);
        self.write_tables()
    }

    pub fn read(&self, address: u32, bytes: u32) -> Result<Vec<u8>, Error> {
        let offset = self.offset(address, bytes as usize)?;
        let mut buffer = vec![0; bytes as usize];
        self.file.read_exact_at(&mut buffer, offset)?;
        Ok(buffer)
    }

    pub fn write(&self, address: u32, bytes: &[u8]) -> Result<(), Error> {
        Ok(self.file.write_all_at(bytes, self.offset(address, bytes.len())?)?)
    }

    /// Looks a virtual address up in the guest's page tables.
    pub fn translate(&self, frame: &Frame, address: u32) -> Result<Entry, String> {
        let Some(translation) = frame.translation() else {
            let physical = address.into();
            return Ok(Entry { physical, is_cached: false, is_outer_shareable: false });
        };
        let entry = translation.walk(address, |at| self.read_physical(at).map(u64::from_le_bytes));
        entry.ok_or_else(|| format!("no long descriptor maps {address:#010X}"))
    }

    /// Four bytes of code at a virtual address. Thumb's may lie on two pages, or end with the first.
    pub fn fetch(&self, frame: &Frame, address: u32) -> Option<u32> {
        let half = |address| {
            let bytes = self.read_physical(self.translate(frame, address).ok()?.physical)?;
            Some(u32::from(u16::from_le_bytes(bytes)))
        };
        Some(half(address)? | half(address.wrapping_add(2)).unwrap_or(0) << 16)
    }

    /// The `N` bytes at a physical address, if they are in the guest's own DDR.
    fn read_physical<const N: usize>(&self, physical: u64) -> Option<[u8; N]> {
        self.read(bus_address(physical)?, N as u32).ok()?.try_into().ok()
    }

    fn offset(&self, address: u32, bytes: usize) -> Result<u64, Error> {
        let (start, end) = (u64::from(address), u64::from(address) + bytes as u64);
        match address >= DDR.start && end <= self.arena.min(DDR.end.into()) {
            true => Ok(start - RAM),
            false => Err(Error::OutsideDdr { address, bytes }),
        }
    }

    fn write_tables(&self) -> io::Result<()> {
        self.file.write_all_at(self.tables.0.as_bytes(), TABLES - RAM)
    }
}

impl AsFd for Memory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// The 32-bit address by which other masters know a physical one.
pub fn bus_address(physical: u64) -> Option<u32> {
    let is_high = physical >= TO_36_BITS + u64::from(DDR.start);
    u32::try_from(if is_high { physical - TO_36_BITS } else { physical }).ok()
}

/// Translation tables that lie end to end from [`TABLES`], with level 1 first.
struct Tables(Vec<[u64; 512]>);

impl Tables {
    fn of_k2h(arena: u64) -> Self {
        let mut tables = Self(vec![[0; 512]]);
        let start = u64::from(DDR.start);
        for alias in [0, TO_36_BITS] {
            tables.map(alias + start, start, arena - start, MEMORY);
        }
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
