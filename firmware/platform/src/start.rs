//! Where a core enters Rust: at boot, at an interrupt and at an exception.

use alloc::boxed::Box;
use core::arch::{asm, global_asm};
use core::panic::PanicInfo;
use core::slice;

use aarch32_cpu::register::{Dfar, Dfsr};
use k2mpi_boot::layout::Layout;
use k2mpi_boot::{Refusal, image};

use crate::program::{self, fail};
use crate::uart::Uart;
use crate::{cores, ddr, gic, log, mmu, owner, shared, soc};

/// The status of a program that has panicked, as on Linux.
const PANICKED: i32 = 101;

/// What a shell would report of a program killed by a segmentation fault.
const CRASHED: i32 = 139;

// The status field of DFSR, in the format of LPAE.
const FAULT_STATUS: u32 = 0x3F;
const ASYNCHRONOUS_ABORT: u32 = 0x11;

global_asm!(
    include_str!("start.s"),
    format = const image::FORMAT,
    layout_bytes = const size_of::<Layout>(),
    ttbcr = const mmu::TTBCR,
    mair0 = const mmu::MAIR0,
    sctlr_on = const mmu::SCTLR_ON,
    tables_bytes = const size_of::<mmu::Tables>(),
    root_low = const mmu::FIRST_ROOT as u32,
    root_high = const mmu::FIRST_ROOT >> 32,
    console = const Uart::CONSOLE.0.0,
    boot = sym boot,
    interrupt = sym interrupt,
    data_abort = sym data_abort,
    unexpected = sym unexpected,
);
global_asm!(include_str!("memcpy.s"));

unsafe extern "Rust" {
    /// Defined by [`entry!`](crate::entry).
    safe fn k2mpi_program() -> !;

    static k2mpi_manifest: u8;
}

struct NoManifest;

impl Refusal for NoManifest {
    fn refuse() -> ! {
        fail(1, "this program has no manifest: boot the file that `k2mpi image` makes of it")
    }
}

extern "C" fn boot() -> ! {
    let is_first = cores::number() == 0;
    if is_first {
        // SAFETY: this runs once, before anything else.
        unsafe {
            let ddr_end = ddr::find_end();
            mmu::start(ddr_end);
            shared::start();
            ddr::start(ddr_end);
        }
        log::start();
        gic::start();
    }
    gic::start_core();

    let first = &raw const k2mpi_manifest;
    let end = image::LOAD_ADDRESS + cores::layout().cores[cores::number()].bytes;
    // SAFETY: this is the rest of the core's program, which is read-only.
    let bytes =
        unsafe { slice::from_raw_parts(first, (end as usize).saturating_sub(first.addr())) };
    let manifest = &*Box::leak(Box::new(image::manifest_or::<NoManifest>(bytes)));
    program::start(manifest);
    if is_first {
        owner::start(manifest);
    }
    program::tick();
    // SAFETY: the handlers have all that they need, and no critical section is open.
    unsafe { asm!("cpsie ai", options(nostack)) };

    if cores::count() == 0 {
        defmt::info!("no rank runs here; forwarding and relaying for those that do");
        program::idle_for_ever()
    }
    cores::start();
    k2mpi_program()
}

extern "C" fn interrupt() {
    // A handler's bus error must not be blamed on a read that it has interrupted.
    soc::is_refused(crate::interrupt::dispatch);
}

/// Returns only from the abort that follows a bus error, as a dead Hyperlink causes.
extern "C" fn data_abort(pc: u32) {
    let (status, address) = (Dfsr::read().raw_value() & FAULT_STATUS, Dfar::read().0);
    match status {
        ASYNCHRONOUS_ABORT => {
            soc::note_refusal();
            crate::hardware::note_bus_error();
        }
        _ => fail(
            CRASHED,
            format_args!("bad access to {address:#010X} at pc {pc:#010X} (status {status:#04X})"),
        ),
    }
}

extern "C" fn unexpected(pc: u32, number: usize) -> ! {
    let what = ["undefined instruction", "supervisor call", "no code to run"][number];
    fail(CRASHED, format_args!("{what} at pc {pc:#010X}"))
}

#[panic_handler]
fn panic(panic: &PanicInfo<'_>) -> ! {
    match panic.location() {
        Some(place) => fail(PANICKED, format_args!("panic at {place}: {}", panic.message())),
        None => fail(PANICKED, format_args!("panic: {}", panic.message())),
    }
}
