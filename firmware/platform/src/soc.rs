//! The [`Bus`] of a program that has the SoC to itself.

use core::arch::asm;
use core::hint::spin_loop;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory, PhysicalAddress, mmio};
use k2mpi_k2h::coherence::LINE_BYTES;
use k2mpi_k2h::mpax::{self, Misrouted};
use k2mpi_k2h::plan::{ARENA_BYTES, HYPERLINK_WINDOWS};

use crate::clock;

/// The bus address of the arena, which is where TI's EVM keeps its contiguous memory.
pub const ARENA: u32 = 0xB000_0000;

/// The Hyperlink windows.
pub const WINDOWS: [Range<u32>; 2] = [
    HYPERLINK_WINDOWS[0]..HYPERLINK_WINDOWS[0] + (256 << 20),
    HYPERLINK_WINDOWS[1]..HYPERLINK_WINDOWS[1] + (128 << 20),
];

// The CRm of the operations on a line, by address and to the point of coherence.
const CLEAN: u32 = 10;
const CLEAN_AND_INVALIDATE: u32 = 14;

/// Set by the asynchronous abort that follows a bus error.
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);

/// The K2H that the program runs on, as a [`Bus`]. [`bus`](crate::hardware::bus) gives it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Soc;

// SAFETY: the arena is mapped for good, and windows are checked.
unsafe impl Bus for Soc {
    #[inline]
    fn read(&self, register: BusAddress) -> u32 {
        // SAFETY: only drivers have this bus. They name registers, which are mapped at their bus addresses.
        unsafe { mmio::read(pointer(register)) }
    }

    #[inline]
    unsafe fn write(&self, register: BusAddress, value: u32) {
        // SAFETY: as for `read`.
        unsafe { mmio::write(pointer(register), value) }
    }

    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        // SAFETY: the range lies in a window.
        unsafe { mmio::copy_to(in_window(to, bytes.len())?, bytes) };
        Ok(())
    }

    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        let source = in_window(from, bytes.len())?;
        // SAFETY: the range lies in a window.
        let read = || unsafe { mmio::copy_from(source, bytes) };
        if is_refused(read) { Err(BusError(from)) } else { Ok(()) }
    }

    #[inline]
    unsafe fn arena(&self) -> DmaMemory<'_> {
        let bus = BusAddress(ARENA);
        // SAFETY: the arena is mapped at its bus address for good, and is not part of the heap.
        unsafe { DmaMemory::new(NonNull::new_unchecked(pointer(bus)), bus, ARENA_BYTES) }
    }

    #[inline]
    fn barrier(&self) {
        mmio::complete();
    }

    #[inline]
    fn clean(&self, memory: DmaMemory) {
        maintain::<CLEAN>(memory.bus().0, memory.size());
    }

    #[inline]
    fn invalidate(&self, memory: DmaMemory) {
        maintain::<CLEAN_AND_INVALIDATE>(memory.bus().0, memory.size());
    }

    #[inline]
    fn order(&self) {
        mmio::order();
    }

    fn now(&self) -> Duration {
        clock::now()
    }

    fn delay(&self, time: Duration) {
        let end = clock::now() + time;
        while clock::now() < end {
            spin_loop();
        }
    }
}

/// Checks that the boot loader lets every master reach the arena.
pub fn check_mpax() -> Result<(), Misrouted> {
    let physical = PhysicalAddress(ARENA.into());
    mpax::unsnooped(|register| Soc.read(register), BusAddress(ARENA), physical).map(drop)
}

/// Writes what the caches hold of some mapped `addresses` back to memory.
pub fn clean(addresses: Range<u32>) {
    maintain::<CLEAN>(addresses.start, addresses.len() as u32);
}

/// Handles an asynchronous abort. The access is already over, and a load has returned junk.
pub fn note_refusal() {
    WAS_REFUSED.store(true, Ordering::Relaxed);
}

/// Runs `accesses`, and returns whether any met a bus error. Calls may nest.
pub fn is_refused(accesses: impl FnOnce()) -> bool {
    let outer = exchange_refusal(false);
    accesses();
    exchange_refusal(outer)
}

/// Takes the pending aborts of all earlier accesses, even in a handler that has them masked. Then
/// swaps the flag that they set for `new`.
fn exchange_refusal(new: bool) -> bool {
    // SAFETY: the abort's handler restores every register, but for `lr` if this is Abort mode.
    unsafe {
        asm!("mrs {0}, cpsr", "dsb sy", "cpsie a", "isb", "msr cpsr_x, {0}", out(reg) _, out("lr") _);
    }
    WAS_REFUSED.swap(new, Ordering::Relaxed)
}

/// QEMU's harness knows this loop in its ARM encoding, and serves all of it at one trap.
#[instruction_set(arm::a32)]
fn maintain<const OPERATION: u32>(first: u32, bytes: u32) {
    if bytes > 0 {
        // SAFETY: the lines are mapped, and neither operation loses what the CPU wrote.
        unsafe {
            asm!(
                "2: mcr p15, 0, {line}, c7, c{operation}, 1",
                "add {line}, {line}, #{step}",
                "cmp {line}, {end}",
                "blo 2b",
                operation = const OPERATION,
                step = const LINE_BYTES,
                line = inout(reg) first & !(LINE_BYTES - 1) => _,
                end = in(reg) first + bytes,
                options(nostack),
            );
        }
    }
    mmio::complete();
}

fn in_window(address: BusAddress, len: usize) -> Result<*mut u8, BusError> {
    let holds = |it: &Range<u32>| it.contains(&address.0) && len as u32 <= it.end - address.0;
    WINDOWS.iter().any(holds).then(|| pointer(address)).ok_or(BusError(address))
}

fn pointer<T>(address: BusAddress) -> *mut T {
    ptr::with_exposed_provenance_mut(address.0 as usize)
}
