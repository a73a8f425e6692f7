//! The table holds the whole ABI, and the committed header is the one that it gives.

use std::collections::BTreeSet;

#[test]
fn the_committed_header_is_current() {
    let current = k2mpi_spec::header() == include_str!("../../abi/include/mpi.h");
    assert!(current, "run `cargo run -p k2mpi-spec >mpi/abi/include/mpi.h`");
}

#[test]
fn the_rows_give_each_of_the_standards_functions_once() {
    let functions = k2mpi_spec::functions();
    let names: BTreeSet<_> = functions.iter().map(|function| function.name.as_str()).collect();
    let large = names.iter().filter(|name| name.ends_with("_c")).count();
    assert_eq!((functions.len(), names.len(), large), (664, 664, 161));
}
