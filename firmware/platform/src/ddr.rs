//! The node's free DDR, which its ranks' heaps and the pool of DMA memory take by need.
//!
//! It is all that lies above the cores' own memory in the first 2 GiB, but for the arena. Every core
//! has it at its bus address.

use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_boot::layout::{BLOCK_BYTES, DATA};
use k2mpi_k2h::plan::ARENA_BYTES;

use crate::soc::ARENA;
use crate::{cores, shared};

pub const START: u32 = 0x8000_0000;

/// The end of a range must be a bus address too, so the last 4 MiB are left out.
pub const HIGHEST_END: u32 = 0xFFC0_0000;

/// The unit in which DDR is taken.
const GRANULE_BYTES: u32 = 64 << 10;
pub const GRANULES: usize = (HIGHEST_END - START) as usize / GRANULE_BYTES as usize;

const GIB: u32 = 1 << 30;

/// C's `malloc` may not have this, so that k2mpi and `printf` still work once that has failed.
pub const RESERVE: Range<u32> = ARENA - (40 << 20)..ARENA;

unsafe extern "C" {
    static k2mpi_ddr_end: u8;
    static k2mpi_bss_end: u8;
}

/// Finds whether the board has a second GiB, as U-Boot does: without one, its addresses lead to the
/// first.
///
/// # Safety
/// The caches must be off, and the node's shared block not yet in use.
pub unsafe fn find_end() -> u32 {
    let limit = (&raw const k2mpi_ddr_end).addr() as u32;
    let limit = limit.clamp(ARENA + ARENA_BYTES, HIGHEST_END) / BLOCK_BYTES * BLOCK_BYTES;
    let words = [shared::NODE_BLOCK + GIB, shared::NODE_BLOCK];
    let words = words.map(|it| ptr::with_exposed_provenance_mut::<u32>(it as usize));
    // SAFETY: nothing uses either word yet. Each gets its own address, the higher first. That one
    // may lie above the limit and hold the program's data, so it is put back.
    let has_second = || unsafe {
        let kept = words[0].read_volatile();
        words.iter().for_each(|word| word.write_volatile(word.addr() as u32));
        k2mpi_bus::mmio::complete();
        let found = words[0].read_volatile();
        words[0].write_volatile(kept);
        found == words[0].addr() as u32
    };
    if limit <= START + GIB || has_second() { limit } else { START + GIB }
}

/// # Safety
/// Core 0 must call this once, before anything is allocated. `end` must come from [`find_end`].
pub unsafe fn start(end: u32) {
    let node = shared::node();
    // A program that was booted without `k2mpi image` has no layout, and must be able to say so.
    let own = cores::layout().end.max((&raw const k2mpi_bss_end).addr() as u32).min(DATA.end);
    for taken in [START..own, ARENA..ARENA + ARENA_BYTES] {
        node.ddr_runs[granule(taken.start)].store(granules(taken.len() as u32) as u16, Relaxed);
    }
    node.ddr_end.store(end, Relaxed);
}

/// Where DDR ends. The MMU maps nothing above.
pub fn end() -> u32 {
    shared::node().ddr_end.load(Relaxed)
}

/// Takes the first free `bytes` at a multiple of `align`, a power of two. It looks from `from`, which
/// is [`START`] or the arena.
pub fn take(from: u32, bytes: usize, align: usize) -> Option<NonNull<u8>> {
    take_outside(0..0, from, bytes, align)
}

/// The same, but none of `barred`, which is empty or the [`RESERVE`].
pub fn take_outside(
    barred: Range<u32>,
    from: u32,
    bytes: usize,
    align: usize,
) -> Option<NonNull<u8>> {
    let (wanted, step) = (granules(bytes as u32).max(1), granules(align as u32));
    let runs = &shared::node().ddr_runs;
    let found = find_free(from, |free| {
        let first = free.start.next_multiple_of(step);
        let is_barred = barred.contains(&(START + (free.end as u32 - 1) * GRANULE_BYTES));
        (first + wanted <= free.end && !is_barred)
            .then(|| runs[first].store(wanted as u16, Relaxed))?;
        Some(first)
    })?;
    NonNull::new(ptr::with_exposed_provenance_mut(START as usize + found * GRANULE_BYTES as usize))
}

/// # Safety
/// `start` must have come from [`take`], on any core, and nothing may use the memory any more.
pub unsafe fn give_back(start: NonNull<u8>) {
    locked(&mut || shared::node().ddr_runs[granule(start.addr().get() as u32)].store(0, Relaxed));
}

/// The free bytes from `from` on, which is as for [`take`].
pub fn free_bytes(from: u32) -> u32 {
    let (mut total, mut counted) = (0, 0);
    find_free(from, |free| {
        total += free.end - free.start.max(counted);
        counted = free.end;
        None
    });
    total as u32 * GRANULE_BYTES
}

/// Shows `accept` each run of free granules, as it grows granule by granule, until that gives a result.
fn find_free(from: u32, mut accept: impl FnMut(Range<usize>) -> Option<usize>) -> Option<usize> {
    let runs = &shared::node().ddr_runs[..granule(end())];
    let (mut free, mut found) = (granule(from)..granule(from), None);
    locked(&mut || {
        while let Some(run) = runs.get(free.end).filter(|_| found.is_none()) {
            match usize::from(run.load(Relaxed)) {
                0 => {
                    free.end += 1;
                    found = accept(free.clone());
                }
                taken => free = free.end + taken..free.end + taken,
            }
        }
    });
    found
}

fn locked(work: &mut dyn FnMut()) {
    critical_section::with(|_| shared::node().ddr.hold(work));
}

fn granule(address: u32) -> usize {
    ((address - START) / GRANULE_BYTES) as usize
}

fn granules(bytes: u32) -> usize {
    bytes.div_ceil(GRANULE_BYTES) as usize
}
