//! Gives the library the name that the standard ABI fixes, and keeps it loaded.

#![forbid(unsafe_code)]

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmpi_abi.so.1");
    // Its signal handlers and their stack must outlast `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
