//! CMEM's requests.

use std::ffi::c_void;
use std::io;
use std::ops::Range;

use k2mpi_bus::{BusAddress, DmaMemory};
use k2mpi_model::Generation;
use nix::errno::Errno;

use super::adopted::Twins;
use super::buffers::Buffers;
use super::{CmemBlock, CmemFile, Layout, MIB};
use crate::boards::DDR_OFFSET;
use crate::mapping::mapped_ddr;
use crate::{Kernel, PAGE};

const MAGIC: u32 = 0xFE00;

const ALLOC: u32 = 1;
const ALLOCHEAP: u32 = 2;
const FREE: u32 = 3;
const GETPOOL: u32 = 6;
const CACHE: u32 = 7;
const GETBLOCK: u32 = 9;
const REGUSER: u32 = 10;
const GETNUMBLOCKS: u32 = 11;

const WB: u32 = 0x1_0000;
const INV: u32 = 0x2_0000;
const CACHED: u32 = 0x8_0000;
const PHYS: u32 = 0x10_0000;

const CMA_BLOCK: i32 = -1;

#[repr(C)]
struct Pair<A, B>(A, B);

#[repr(C)]
struct HeapRequest(usize, usize, i32);

/// The request's argument, which the caller has promised to be of the type that is asked for.
struct Argument(*mut c_void);

impl Argument {
    fn get<T>(&self) -> T {
        // SAFETY: the promise of `ioctl`'s caller.
        unsafe { self.0.cast::<T>().read_unaligned() }
    }

    fn put<T>(&self, value: T) {
        // SAFETY: as for `get`.
        unsafe { self.0.cast::<T>().write_unaligned(value) }
    }
}

impl CmemFile {
    /// # Safety
    /// `argument` must point to what `cmemk` takes for `request`.
    pub unsafe fn ioctl(
        &self,
        kernel: &Kernel,
        layout: &Layout,
        request: u32,
        argument: *mut c_void,
    ) -> io::Result<()> {
        let (argument, is_cached) = (Argument(argument), request & CACHED != 0);
        let block = |id: i32| layout.blocks.get(id as usize).ok_or(Errno::EINVAL);
        match (request & 0xFF00, request & 0xFF) {
            (MAGIC, GETNUMBLOCKS) => argument.put(layout.blocks.len() as u32),
            (MAGIC, GETBLOCK) => {
                let memory = &block(argument.get())?.memory;
                argument.put(Pair(memory.start, memory.end - memory.start));
            }
            (MAGIC, ALLOCHEAP) => {
                let HeapRequest(size, alignment, id) = argument.get();
                let (heap, alignment) = match id {
                    CMA_BLOCK => (cma(kernel, layout), MIB),
                    _ if block(id)?.heap().is_empty() => return Err(Errno::EINVAL.into()),
                    _ => (block(id)?.heap(), alignment as u64),
                };
                let buffers = self.buffers()?;
                let buffer =
                    buffers.first_fit(heap, (size as u64).next_multiple_of(PAGE), alignment)?;
                self.hold(&buffer, is_cached)?;
                argument.put(buffer.start);
            }
            (MAGIC, GETPOOL) => {
                let Pair::<u64, i32>(size, id) = argument.get();
                let (block, buffers) = (block(id)?, self.buffers()?);
                let suits = |&pool: &usize| {
                    block.pools[pool].1 >= size && free_buffer(&buffers, block, pool).is_some()
                };
                let best = (0..block.pools.len()).filter(suits).min_by_key(|&it| block.pools[it].1);
                argument.put(best.ok_or(Errno::ENOMEM)? as i32);
            }
            (MAGIC, ALLOC) => {
                let Pair::<i32, i32>(pool, id) = argument.get();
                let (block, buffers) = (block(id)?, self.buffers()?);
                block.pools.get(pool as usize).ok_or(Errno::EINVAL)?;
                let buffer = free_buffer(&buffers, block, pool as usize).ok_or(Errno::ENOMEM)?;
                self.hold(&buffer, is_cached)?;
                argument.put(Pair(buffer.start, buffer.end - buffer.start));
            }
            (MAGIC, REGUSER) => {
                let buffers = self.buffers()?;
                let buffer = buffers.at(argument.get())?;
                self.hold(&buffer, buffers.is_cached(&buffer)?)?;
                argument.put((buffer.end - buffer.start) as u32);
            }
            (MAGIC, FREE) if request & PHYS != 0 => {
                self.release(&self.buffers()?.at(argument.get())?)?
            }
            (MAGIC, CACHE) => {
                let Pair(start, size) = argument.get();
                // The driver compares the whole request, and ignores one that it does not know. On
                // an A15, the request for both only writes back.
                let (flags, soc) = (request & !(MAGIC | CACHE), kernel.soc());
                let (invalidates, cleans) = (flags == INV, flags & !INV == WB);
                match Twins::at(start, size).ok_or_else(|| cached_memory(kernel, start, size)) {
                    Ok(twins) if invalidates => twins.invalidate(soc),
                    Ok(twins) if cleans => twins.clean(soc),
                    Err(Some(start)) if invalidates => soc.invalidate_range(start, size as u32),
                    Err(Some(start)) if cleans => soc.clean_range(start, size as u32),
                    _ => {}
                }
            }
            _ => return Err(Errno::EINVAL.into()),
        }
        Ok(())
    }
}

/// Before Linux 3.18 the driver gives CMA's bus addresses as if they were physical.
fn cma(kernel: &Kernel, Layout { cma, .. }: &Layout) -> Range<u64> {
    let offset = if kernel.generation() == Generation::M800 { DDR_OFFSET } else { 0 };
    cma.start - offset..cma.end - offset
}

fn free_buffer(buffers: &Buffers, block: &CmemBlock, pool: usize) -> Option<Range<u64>> {
    block.buffers(pool).find(|buffer| matches!(buffers.overlapping(buffer), Ok(None)))
}

/// The driver takes any of the process's addresses. Only these have caches in the model.
pub(super) fn cached_memory(kernel: &Kernel, start: *const u8, size: usize) -> Option<BusAddress> {
    let in_ddr = mapped_ddr(start, size.try_into().ok()?);
    in_ddr.or_else(|| Some(in_arena_or_sram(kernel, start, size)?.bus()))
}

fn in_arena_or_sram(kernel: &Kernel, start: *const u8, size: usize) -> Option<DmaMemory<'_>> {
    let memories = [kernel.soc().arena(), kernel.soc().msmc()];
    let mut wholes = memories.into_iter();
    let part = wholes.find_map(|it| it.slice(it.offset_of(start)?, size.try_into().ok()?));
    part.or_else(|| {
        // A second mapping of the same memory has the same place in the cluster's file.
        let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
        let (file, place) = place_in_file(&maps, start)?;
        memories.into_iter().find_map(|whole| {
            let (_, first) =
                place_in_file(&maps, whole.cpu().as_ptr()).filter(|it| it.0 == file)?;
            whole.slice(place.checked_sub(first)?.try_into().ok()?, size.try_into().ok()?)
        })
    })
}

/// The inode and the offset that `/proc/self/maps` shows behind an address.
fn place_in_file(maps: &str, address: *const u8) -> Option<(&str, u64)> {
    let (address, hex) = (address.addr() as u64, |text| u64::from_str_radix(text, 16).ok());
    maps.lines().find_map(|line| {
        let [range, _, offset, _, inode, ..] = Vec::from_iter(line.split(' '))[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let distance = address.checked_sub(hex(start)?).filter(|_| Some(address) < hex(end))?;
        Some((inode, hex(offset)? + distance))
    })
}
