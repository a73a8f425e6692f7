//! Hostfiles and rankfiles.
#![no_main]

mod scratch;

use k2mpi_launch::mpirun::fuzzing::host_lists;

libfuzzer_sys::fuzz_target!(|text: &[u8]| host_lists(scratch::file(text)));
