//! The node's Cortex-A15s. Core 0 has the boot monitor power on one more for each further rank.

use core::arch::asm;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use k2mpi_boot::layout::Layout;

use crate::{mmu, program, shared, soc};

/// The commands that power a core on: that of TI's monitors, and PSCI's `CPU_ON`. Both take the
/// core's number and its entry point, and answer 0 if they succeed.
const POWER_ON: [u32; 2] = [0, 0x8400_0003];

/// How many sleeps core 0 waits for a core. A count, unlike a time, allows for a debugger's stop.
const PATIENCE: u32 = 10_000;
const SLEEP: Duration = Duration::from_millis(1);

unsafe extern "C" {
    safe static k2mpi_layout: Layout;
}

/// Where the cores have their own memory.
pub fn layout() -> &'static Layout {
    &k2mpi_layout
}

/// This core's number, from 0 to 3.
pub fn number() -> usize {
    let mpidr: usize;
    // SAFETY: it reads a register that never changes.
    unsafe { asm!("mrc p15, 0, {}, c0, c0, 5", out(reg) mpidr, options(pure, nomem, nostack)) };
    mpidr & 3
}

/// How many of the cores run a rank.
pub fn count() -> usize {
    program::manifest().local_ranks().len()
}

/// On core 0, starts the other cores that have ranks. On those, tells core 0 that this one runs.
pub fn start() {
    let node = shared::node();
    if number() != 0 {
        return node.last_started.store(number() as u8, Release);
    }
    for (core, own) in layout().cores.iter().enumerate().take(count()).skip(1) {
        // The core fetches its first instructions past the caches.
        if own.program != own.loaded {
            let from = ptr::with_exposed_provenance::<u8>(own.loaded as usize);
            let to = ptr::with_exposed_provenance_mut::<u8>(own.program as usize);
            // SAFETY: the layout keeps this memory for the core, which is off.
            unsafe { to.copy_from_nonoverlapping(from, own.bytes as usize) };
            soc::clean(own.program..own.program + own.bytes);
        }
        // SAFETY: it is off.
        soc::clean(unsafe { mmu::prepare(core, own) });

        node.running.fetch_add(1, Relaxed);
        let has_started = |_| {
            program::sleep(SLEEP);
            usize::from(node.last_started.load(Acquire)) == core
        };
        let is_powered = POWER_ON.iter().any(|&it| call_monitor(it, core, own.program) == 0);
        if !is_powered || !(0..PATIENCE).any(has_started) {
            node.running.fetch_sub(1, Relaxed);
            program::fail(1, format_args!("the boot monitor has not started core {core}"));
        }
    }
}

#[instruction_set(arm::a32)]
fn call_monitor(command: u32, core: usize, entry: u32) -> u32 {
    let result;
    // SAFETY: the core starts in its own program and memory. Linux trusts the monitor with no
    // register but the stack pointer, so neither does this.
    unsafe {
        asm!(
            ".arch_extension sec",
            "push {{r4-r11}}",
            "smc #0",
            "pop {{r4-r11}}",
            inout("r0") command => result,
            in("r1") core,
            in("r2") entry,
            in("r3") 0,
            clobber_abi("C"),
        );
    }
    result
}
