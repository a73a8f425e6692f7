//! The messages between ranks, agents and `mpirun`.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    launcher::fuzzing::control_frame(body);
    launcher::fuzzing::control_frame(&[&(body.len() as u32).to_le_bytes(), body].concat());
});
