//! The interpreter against other people's work: GCC's c-torture programs, and binutils'
//! disassembler. `scripts/torture` builds the programs, and then runs these tests.

mod disassembly;
mod execution;

use std::path::PathBuf;
use std::{env, fs};

/// The files that `scripts/torture` has made with this extension, in order.
fn built(extension: &str) -> Vec<PathBuf> {
    let folder = env::var_os("K2MPI_TORTURE").expect("scripts/torture sets K2MPI_TORTURE");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|it| it.extension().is_some_and(|it| it == extension)).collect();
    paths.sort();
    paths
}
