//! Fortran. `build.rs` writes the entry points, for compilers that lower the case of a name, add one
//! underscore, pass the lengths of strings last, and take 1 for `.TRUE.`, as gfortran does.

#[cfg(not(target_os = "none"))]
pub mod attribute;
#[cfg(not(target_os = "none"))]
pub mod convert;
pub mod properties;
#[cfg(not(target_os = "none"))]
pub mod section;
#[cfg(not(target_os = "none"))]
pub mod special;

#[cfg(not(target_os = "none"))]
pub use section::check_copy;

/// Firmware has no Fortran, and so no copies of sections.
#[cfg(target_os = "none")]
pub fn check_copy(
    _: *const u8,
    _: i64,
    _: usize,
    _: &k2mpi_core::Datatype,
    _: crate::arg::Name,
) -> k2mpi_core::Result<()> {
    Ok(())
}

const _: () = assert!(
    cfg!(target_endian = "little"),
    "callbacks read an INTEGER from the start of a handle or an address"
);
