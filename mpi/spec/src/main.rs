//! Prints `mpi.h` or, given its name, `mpicxx.h`. Given `mpif.h`, `mpi.f90` or `mpi_f08.F90`, and
//! the bytes of an address, prints that file.

#![forbid(unsafe_code)]

use std::env;
use std::process::ExitCode;

use k2mpi_spec::fortran;

fn main() -> ExitCode {
    let words: Vec<_> = env::args().skip(1).collect();
    let address_kind = words.get(1).and_then(|word| word.parse().ok());
    match (words.first().map(String::as_str), address_kind) {
        (None, _) => print!("{}", k2mpi_spec::header()),
        (Some("mpicxx.h"), _) => print!("{}", k2mpi_spec::cxx::header()),
        (Some("mpif.h"), Some(kind)) => print!("{}", fortran::header(kind)),
        (Some("mpi.f90"), Some(kind)) => print!("{}", fortran::module(kind)),
        (Some("mpi_f08.F90"), Some(kind)) => print!("{}", fortran::f08_module(kind)),
        _ => {
            eprintln!("usage: k2mpi-spec [mpicxx.h | mpif.h|mpi.f90|mpi_f08.F90 ADDRESS_BYTES]");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
