//! Hostfiles and rankfiles.
#![no_main]

mod scratch;

libfuzzer_sys::fuzz_target!(|text: &[u8]| k2mpi_launch::run::fuzzing::host_lists(scratch::file(
    text
)));
