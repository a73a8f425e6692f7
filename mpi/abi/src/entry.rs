//! The exported functions, which `build.rs` writes from the table, and what they have in common.

// Generated code is uniform rather than minimal, and keeps the names that C uses.
#![allow(non_camel_case_types, non_snake_case, unused_parens, unused_unsafe, unused_variables)]
#![allow(clippy::undocumented_unsafe_blocks, clippy::unused_unit, clippy::let_unit_value)]

use core::ffi::{c_char, c_double, c_int, c_void};

use k2mpi_core::error;

use crate::arg::{self, Array, ArrayMut};
use crate::constants::SUCCESS;
use crate::errhandler::{Origin, Outcome};
use crate::handle::Handle;
use crate::output::Output;

/// The object behind a handle of a chapter that has not been built.
enum Unbuilt {}

type MPI_Aint = isize;
type MPI_Count = i64;
type MPI_Offset = i64;
type MPI_Status = crate::status::Status;
type MPI_Comm = Handle<crate::comm::Communicator>;
type MPI_Datatype = Handle<crate::datatype::Type>;
type MPI_Errhandler = Handle<crate::errhandler::Errhandler>;
type MPI_File = Handle<Unbuilt>;
type MPI_Group = Handle<crate::group::ProcessGroup>;
type MPI_Info = Handle<crate::info::Info>;
type MPI_Message = Handle<crate::point_to_point::Claim>;
type MPI_Op = Handle<crate::op::Operation>;
type MPI_Request = Handle<crate::request::Operation>;
type MPI_Session = Handle<crate::session::Session>;
type MPI_Win = Handle<crate::window::Window>;
type MPI_T_cvar_handle = Handle<Unbuilt>;
type MPI_T_enum = Handle<Unbuilt>;
type MPI_T_event_instance = Handle<Unbuilt>;
type MPI_T_event_registration = Handle<Unbuilt>;
type MPI_T_pvar_handle = Handle<Unbuilt>;
type MPI_T_pvar_session = Handle<Unbuilt>;
type MPI_T_cb_safety = c_int;
type MPI_T_source_order = c_int;

/// Runs the steps of the function `name`, and gives a failure to the error handler of `origin`.
#[inline(always)]
pub fn run(name: &'static str, origin: Origin, steps: impl FnOnce() -> Outcome) -> c_int {
    match steps() {
        Ok(()) => SUCCESS,
        Err(failure) => failure.raise(name, origin),
    }
}

#[cold]
fn unsupported() -> Outcome {
    Err(error!(
        UnsupportedOperation,
        "k2mpi lacks this function; `ompi_info --missing` lists all such"
    )
    .into())
}

/// Defines `MPI_Name` as a jump to `PMPI_Name` that a tool's own definition replaces. The dynamic
/// linker allows that for any symbol, but a static link only for a weak one, which takes assembly.
macro_rules! replaceable {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $twin:ident) => {
        #[cfg(not(target_os = "none"))]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            unsafe { $twin($($argument),*) }
        }

        #[cfg(target_os = "none")]
        core::arch::global_asm!(
            concat!(".pushsection .text.", stringify!($name), ", \"ax\""),
            ".balign 4",
            concat!(".weak ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ": b {}"),
            ".popsection",
            sym $twin,
        );
    };
}

include!(concat!(env!("OUT_DIR"), "/entry.rs"));
