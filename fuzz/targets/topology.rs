//! Any file is refused or read. What is read is the same fabric once it is written and read again.
#![no_main]

use k2mpi_topology::Topology;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match Topology::parse("input", file) {
        Ok(topology) => {
            let again = Topology::parse("output", topology.to_json().as_bytes()).unwrap();
            assert_eq!(again.to_json(), topology.to_json());
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
