//! Writes `Class` from the standard's error classes, which `mpi/spec/table/errors.txt` lists.

#![forbid(unsafe_code)]

use k2mpi_spec::ErrorClass;

fn main() -> std::io::Result<()> {
    let variant = |ErrorClass { value, name, variant, text }| {
        Some(format!("/// `{name}`: {text}.\n#[doc(alias = {name:?})]\n{} = {value},\n", variant?))
    };
    let variants: String = k2mpi_spec::error_classes().filter_map(variant).collect();
    let code = format!(
        "/// The standard's error classes, numbered as in its ABI.\n\
         #[derive(Clone, Copy, Debug, PartialEq, Eq)]\n#[non_exhaustive]\n\
         pub enum Class {{\n{variants}}}\n"
    );
    println!("cargo::rerun-if-changed=build.rs");
    std::fs::write(std::env::var("OUT_DIR").expect("cargo sets OUT_DIR") + "/class.rs", code)
}
