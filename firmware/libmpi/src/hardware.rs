//! The functions of `k2mpi-firmware.h`, which documents them.

use core::arch::asm;
use core::ffi::{c_int, c_uint, c_void};
use core::ptr::{self, NonNull};

use k2mpi_firmware::hardware::{self, Bus, BusAddress, DmaMemory, Soc};
use k2mpi_firmware::interrupt::{self, Error, Trigger};

use crate::newlib::{EINVAL, refuse};

const EBUSY: c_int = 16;

/// The bit of CPSR that masks interrupts.
const MASKED: c_uint = 1 << 7;

fn status(result: Result<(), Error>) -> c_int {
    match result {
        Ok(()) => 0,
        Err(Error::Unknown(_) | Error::Unclaimed(_)) => refuse(EINVAL),
        Err(Error::Reserved(_) | Error::Claimed(_)) => refuse(EBUSY),
    }
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_interrupt_claim(
    number: c_uint,
    trigger: usize,
    handler: Option<extern "C" fn(*mut c_void)>,
    argument: *mut c_void,
) -> c_int {
    let (Some(&trigger), Some(handler)) = ([Trigger::Edge, Trigger::Level].get(trigger), handler)
    else {
        return refuse(EINVAL);
    };
    let argument = argument.expose_provenance();
    let call = move || handler(ptr::with_exposed_provenance_mut(argument));
    status(interrupt::claim(number, trigger, call))
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_interrupt_release(number: c_uint) -> c_int {
    status(interrupt::release(number))
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_interrupt_raise(number: c_uint) -> c_int {
    status(interrupt::raise(number))
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_interrupts_mask() -> c_uint {
    let state: c_uint;
    // SAFETY: masking breaks nothing.
    unsafe { asm!("mrs {}, cpsr", "cpsid i", out(reg) state, options(nostack)) };
    state & MASKED
}

#[unsafe(no_mangle)]
unsafe extern "C" fn k2mpi_interrupts_restore(state: c_uint) {
    if state & MASKED == 0 {
        // SAFETY: the caller's pairs nest, so no critical section is open.
        unsafe { asm!("cpsie i", options(nostack)) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn k2mpi_wait_while(word: *const c_int, value: c_int) {
    // SAFETY: the caller gives a word.
    interrupt::wait_until(|| unsafe { word.read_volatile() } != value);
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_map_device(address: u32, bytes: u32) -> *mut u8 {
    let mapped = hardware::map_device(BusAddress(address), bytes);
    mapped.inspect_err(|_| _ = refuse(EINVAL)).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_is_refused(
    accesses: extern "C" fn(*mut c_void),
    argument: *mut c_void,
) -> c_int {
    hardware::is_refused(|| accesses(argument)).into()
}

fn bus() -> &'static Soc {
    // SAFETY: no register is touched through it here.
    unsafe { hardware::bus() }
}

/// # Safety
/// The bytes must be DMA memory.
unsafe fn dma_memory(start: Option<NonNull<u8>>, bytes: u32) -> Option<DmaMemory<'static>> {
    // SAFETY: the caller's promise. Such memory is mapped at its bus address.
    start.map(|it| unsafe { DmaMemory::new(it, BusAddress(it.addr().get() as u32), bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn k2mpi_cache_clean(start: Option<NonNull<u8>>, bytes: u32) {
    // SAFETY: the header asks for such memory.
    unsafe { dma_memory(start, bytes) }.inspect(|&memory| bus().clean(memory));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn k2mpi_cache_invalidate(start: Option<NonNull<u8>>, bytes: u32) {
    // SAFETY: the header asks for such memory.
    unsafe { dma_memory(start, bytes) }.inspect(|&memory| bus().invalidate(memory));
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_barrier() {
    bus().barrier();
}
