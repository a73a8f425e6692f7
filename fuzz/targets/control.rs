//! The messages between ranks, agents and `mpirun`.
#![no_main]

use k2mpi_launch::mpirun::fuzzing::control_frame;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    control_frame(body);
    control_frame(&[&(body.len() as u32).to_le_bytes(), body].concat());
});
