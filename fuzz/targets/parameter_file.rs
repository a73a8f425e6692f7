//! Parameter files, and every type of value in them.
#![no_main]

mod scratch;

use k2mpi_params::Settings;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let path = scratch::file(text).to_str().unwrap();
    match Settings::gather([("mca_base_param_files", path)]).and_then(|it| it.params()) {
        Ok(_) => {}
        Err(error) => assert!(error.to_string().contains(path), "{error} names no line"),
    }
});
