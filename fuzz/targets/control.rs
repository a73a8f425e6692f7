//! The messages between ranks, agents and `mpirun`.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    k2mpi_launch::mpirun::fuzzing::control_frame(body);
    k2mpi_launch::mpirun::fuzzing::control_frame(
        &[&(body.len() as u32).to_le_bytes(), body].concat(),
    );
});
