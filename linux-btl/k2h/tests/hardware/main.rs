//! The hardware bus, on boards made of plain files and on virtual nodes.

mod arena;
mod board;
mod devices;
mod dsp;
// The stand-ins are for the machines that simulate, not for boards.
#[cfg(all(feature = "sim", target_pointer_width = "64"))]
mod virtual_nodes;

use std::path::Path;
use std::process::Command;

use k2mpi_bus::{Bus, BusAddress, DmaMemory};

/// Runs a device-tree tool in `folder`. Returns its output, or else its errors and warnings.
fn run(folder: &Path, tool: &str, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(tool).args(arguments).current_dir(folder).output();
    let output = output.expect("device-tree-compiler is installed");
    let [text, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if errors.is_empty() { Ok(text) } else { Err(errors) }
}

fn arena_of(bus: &impl Bus) -> DmaMemory<'_> {
    // SAFETY: these tests lease nothing.
    unsafe { bus.arena() }
}

fn write(bus: &impl Bus, register: BusAddress, value: u32) {
    // SAFETY: the registers are files or the model's, and no test here starts DMA.
    unsafe { bus.write(register, value) }
}
