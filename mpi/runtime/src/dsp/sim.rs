//! The cores of a virtual SoC. They boot as on bare metal, and `mpirun` then runs their program.

use k2mpi_k2h::dsp::Image;
use k2mpi_model::Dsp;

/// What a virtual core boots, so that the `mpirun` with this process ID runs it.
pub fn stand_in(launcher: u32) -> Image {
    let (entry, words) = Dsp::stand_in(launcher);
    Image { entry, segments: vec![(entry, words.into())] }
}
