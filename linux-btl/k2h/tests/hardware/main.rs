//! The hardware bus, on boards made of plain files and on virtual nodes.

mod arena;
mod board;
mod devices;
mod dsp;
// The stand-ins are for the machines that simulate, not for boards.
#[cfg(all(feature = "sim", target_pointer_width = "64"))]
mod virtual_nodes;

use k2mpi_bus::{Bus, BusAddress, DmaMemory};

fn arena_of(bus: &impl Bus) -> DmaMemory<'_> {
    // SAFETY: these tests lease nothing.
    unsafe { bus.arena() }
}

fn write(bus: &impl Bus, register: BusAddress, value: u32) {
    // SAFETY: the registers are files or the model's, and no test here starts DMA.
    unsafe { bus.write(register, value) }
}
