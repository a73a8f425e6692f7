//! The exported functions, which `build.rs` writes from the table, and what they have in common.

// Generated code is uniform rather than minimal, and keeps the names that C uses.
#![allow(non_camel_case_types, non_snake_case, unused_parens, unused_unsafe, unused_variables)]
#![allow(clippy::undocumented_unsafe_blocks, clippy::unused_unit, clippy::let_unit_value)]
#![allow(clippy::too_many_arguments)]

use core::ffi::{c_char, c_double, c_int, c_void};

use crate::arg::{self, Array, ArrayMut};
use crate::constants::SUCCESS;
use crate::errhandler::{Origin, Outcome};
use crate::handle::Handle;
use crate::output::Output;
#[cfg(not(target_os = "none"))]
use crate::{fortran::convert, watch};

/// What tools could be told of. There are none.
enum Event {}

type MPI_Aint = isize;
type MPI_Count = i64;
type MPI_Offset = i64;
type MPI_Status = crate::status::Status;
type MPI_Comm = Handle<crate::comm::Communicator>;
type MPI_Datatype = Handle<crate::datatype::Type>;
type MPI_Errhandler = Handle<crate::errhandler::Errhandler>;
type MPI_File = Handle<crate::file::File>;
type MPI_Group = Handle<crate::group::ProcessGroup>;
type MPI_Info = Handle<crate::info::Info>;
type MPI_Message = Handle<crate::point_to_point::Claim>;
type MPI_Op = Handle<crate::op::Operation>;
type MPI_Request = Handle<crate::request::Operation>;
type MPI_Session = Handle<crate::session::Session>;
type MPI_Win = Handle<crate::window::Window>;
type MPI_T_cvar_handle = Handle<crate::tools::control::Control>;
type MPI_T_enum = Handle<crate::tools::control::Enumeration>;
type MPI_T_event_instance = Handle<Event>;
type MPI_T_event_registration = Handle<Event>;
type MPI_T_pvar_handle = Handle<crate::tools::performance::Reading>;
type MPI_T_pvar_session = Handle<crate::tools::performance::Session>;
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

/// Notes the call for the report on a hang, which only Linux makes.
#[inline(always)]
fn enter(name: &'static &'static str) {
    if cfg!(not(target_os = "none")) {
        k2mpi_core::pending::note_call(name);
    }
}

/// Defines `MPI_Name` as a jump to `PMPI_Name` that a tool's own definition replaces. The dynamic
/// linker allows that for any symbol, but a static link only for a weak one, which takes assembly.
///
/// On Linux the jump goes through the entry `$place` of a table, which `watch` explains.
macro_rules! replaceable {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $twin:ident, $place:literal) => {
        #[cfg(not(target_os = "none"))]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Twin = unsafe extern "C" fn($($type),*) -> $result;
            unsafe { core::mem::transmute::<*const (), Twin>(TARGETS[$place])($($argument),*) }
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
