//! A launcher that gives a rank any answers, in either version of PMI.
#![no_main]

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use k2mpi_params::PmiVersion;

libfuzzer_sys::fuzz_target!(|answers: &[u8]| {
    for version in [PmiVersion::One, PmiVersion::Two] {
        let (mut launcher, rank) = UnixStream::pair().unwrap();
        // Nobody reads the rank's questions, and it must not wait for that.
        rank.set_nonblocking(true).unwrap();
        launcher.write_all(answers).unwrap();
        launcher.shutdown(Shutdown::Write).unwrap();
        let _ = k2mpi_runtime::converse_by_pmi(rank.into(), version);
    }
});
