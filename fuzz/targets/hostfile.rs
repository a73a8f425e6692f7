//! Hostfiles and rankfiles.
#![no_main]

mod scratch;

libfuzzer_sys::fuzz_target!(|text: &[u8]| k2mpi_launch::mpirun::fuzzing::host_lists(
    scratch::file(text)
));
