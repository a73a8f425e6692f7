//! `libmpi.a`: the C functions of `k2mpi-abi` on the bare-metal platform. It also stands in for the
//! C library's start-up file and system calls, so a program needs only newlib besides.

#![no_std]

extern crate alloc;

mod formats;
mod hardware;
mod malloc;
mod newlib;
mod posix;
mod profile;

use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use k2mpi_abi::Platform;

unsafe extern "C" {
    fn main(count: c_int, words: *mut *mut c_char) -> c_int;
    safe fn __libc_init_array();
    safe fn __libc_fini_array();
    safe fn atexit(function: extern "C" fn()) -> c_int;
    safe fn exit(status: c_int) -> !;
}

#[unsafe(no_mangle)]
static K2MPI_PLATFORM: Platform = Platform {
    start: k2mpi_firmware::start_rank_with_dsps,
    now: k2mpi_firmware::now,
    thread: || 0,
    yield_now: || (),
    describe,
    files: None,
    parameters: Vec::new,
    set_parameter: |_, _| Ok(()),
    at_exit: |function| _ = atexit(function),
    fail: |status, cause| k2mpi_firmware::fail(status, cause),
};

/// Has the linker take this library's allocator before it comes to newlib's.
#[used]
static MALLOC: extern "C" fn(*mut c_void, usize) -> *mut u8 = malloc::_malloc_r;

#[unsafe(no_mangle)]
fn k2mpi_program() -> ! {
    let arguments = k2mpi_firmware::arguments();
    let c_string = |word: &String| CString::new(word.as_str()).unwrap_or_default().into_raw();
    let mut words: Vec<_> = arguments.iter().map(c_string).chain([ptr::null_mut()]).collect();
    profile::start();
    atexit(run_destructors);
    __libc_init_array();
    // SAFETY: the words are C strings that are never freed, and a null pointer follows them.
    exit(unsafe { main(arguments.len() as c_int, words.as_mut_ptr()) })
}

extern "C" fn run_destructors() {
    __libc_fini_array();
}

fn describe() -> Vec<(&'static str, String)> {
    let mut entries = Vec::from([("arch", "arm".into())]);
    if let Some((command, rest)) = k2mpi_firmware::arguments().split_first() {
        entries.push(("command", command.clone()));
        entries.extend((!rest.is_empty()).then(|| ("argv", rest.join(" "))));
    }
    entries
}
