//! The SoC, for a program that drives peripherals of its own: with the driver crates, or register by
//! register. All of `k2mpi-bus` is here too.
//!
//! k2mpi uses Hyperlink, SRIO, the two UARTs, the core's virtual timer, and the EDMA channels that the
//! `k2h_edma_*` parameters name.

use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub use k2mpi_bus::*;
use k2mpi_core::{Result, ensure, error};

use crate::pool::Pool;
pub use crate::soc::Soc;
use crate::{mmu, program, soc};

/// Where a peripheral can be. Below is the null pointer's block, and above is DDR.
const PERIPHERALS: core::ops::Range<u32> = k2mpi_boot::layout::BLOCK_BYTES..0x8000_0000;

/// Whether the program has mapped a peripheral, and is not in [`is_refused`].
static WANTS_REPORT: AtomicBool = AtomicBool::new(false);

/// Whether there has been a bus error meanwhile.
static HAS_BUS_ERROR: AtomicBool = AtomicBool::new(false);

/// The [`Bus`] that every driver takes.
///
/// # Safety
/// Only registers that are mapped may be read through it, and what k2mpi uses must be left as it is.
pub unsafe fn bus() -> &'static Soc {
    &Soc
}

/// Maps `bytes` of a peripheral at its bus address, as Device memory, and returns a pointer to them.
/// Those from 0x0200_0000 to 0x0300_0000, which are most of the K2H's own, are mapped from the start.
pub fn map_device(start: BusAddress, bytes: u32) -> Result<*mut u8> {
    let last = bytes.checked_sub(1).and_then(|more| start.0.checked_add(more));
    let is_free = |last| {
        PERIPHERALS.contains(&start.0)
            && PERIPHERALS.contains(&last)
            && mmu::map_device(start.0..=last)
    };
    ensure!(last.is_some_and(is_free), Arg, "no peripheral can have {bytes} bytes at {start}");
    WANTS_REPORT.store(true, Relaxed);
    Ok(ptr::with_exposed_provenance_mut(start.0 as usize))
}

/// Runs `accesses`, and returns whether any met a bus error, as at a peripheral that is absent or
/// off. Such a load gives junk, and such a store is lost.
pub fn is_refused(accesses: impl FnOnce()) -> bool {
    let mut wanted = false;
    let is_refused = soc::is_refused(|| {
        wanted = WANTS_REPORT.swap(false, Relaxed);
        accesses();
    });
    WANTS_REPORT.fetch_or(wanted, Relaxed);
    is_refused
}

/// Handles an asynchronous abort, which may have come while any lock is held.
pub(crate) fn note_bus_error() {
    HAS_BUS_ERROR.fetch_or(WANTS_REPORT.load(Relaxed), Relaxed);
}

/// Warns of the first. The abort has no address, and a write to a dead link causes one too, so it
/// cannot end the job.
pub(crate) fn report_bus_error() {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    if HAS_BUS_ERROR.load(Relaxed) && !IS_REPORTED.swap(true, Relaxed) {
        program::warn(
            "a bus error: a peripheral, or a Hyperlink that is down, has refused an access",
        );
    }
}

/// Takes `bytes` of DMA memory for good, from the node's pool. It starts on a cache line.
pub fn dma_memory(bytes: u32) -> Result<DmaMemory<'static>> {
    let mut pool = Pool::new();
    pool.take(bytes).ok_or_else(|| {
        error!(NoMem, "no {bytes} bytes of DMA memory. {}", pool.explain_shortage(bytes as usize))
    })
}
