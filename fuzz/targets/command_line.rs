//! `mpirun`'s words, on the first line. The other lines are a file, which `--app input` names.
#![no_main]

mod scratch;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // With no slash, the words can name nothing outside the scratch folder.
    let input: Vec<u8> = input.iter().copied().filter(|&byte| byte != b'/').collect();
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let words = parts.next().unwrap_or_default().split(|&byte| byte == b' ');
    let words: Vec<_> = words.map(|word| OsString::from_vec(word.to_vec())).collect();
    scratch::file(parts.next().unwrap_or_default());
    k2mpi_launch::mpirun::fuzzing::command_line(&words);
});
