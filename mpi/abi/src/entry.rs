//! The exported functions, which `build.rs` generates from the table, and the code that they share.

// Generated code is uniform rather than minimal, and keeps the names that C uses.
#![allow(non_camel_case_types, non_snake_case, unused_parens, unused_unsafe, unused_variables)]
#![allow(clippy::undocumented_unsafe_blocks, clippy::unused_unit, clippy::let_unit_value)]
#![allow(clippy::too_many_arguments)]

use core::ffi::{c_char, c_double, c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use k2mpi_core::profile::Envelope;

use crate::arg::{self, Array, ArrayMut};
use crate::constants::SUCCESS;
use crate::errhandler::{CallObject, Outcome};
use crate::handle::Handle;
use crate::output::Output;
use crate::{comm::Communicator, datatype::Type, timing, window::Window};
#[cfg(not(target_os = "none"))]
use crate::{
    fortran::convert,
    fortran::section::{self, Section},
    request::Staging,
};

/// The object behind `MPI_T`'s event handles. k2mpi has no events.
enum Event {}

type MPI_Aint = isize;
type MPI_Count = i64;
type MPI_Offset = i64;
type MPI_Status = crate::status::Status;
type MPI_Comm = Handle<Communicator>;
type MPI_Datatype = Handle<Type>;
type MPI_Errhandler = Handle<crate::errhandler::Errhandler>;
type MPI_File = Handle<crate::file::File>;
type MPI_Group = Handle<crate::group::ProcessGroup>;
type MPI_Info = Handle<crate::info::Info>;
type MPI_Message = Handle<crate::point_to_point::MatchedMessage>;
type MPI_Op = Handle<crate::op::ReduceOp>;
type MPI_Request = Handle<crate::request::AbiRequest>;
type MPI_Session = Handle<crate::session::Session>;
type MPI_Win = Handle<Window>;
type MPI_T_cvar_handle = Handle<crate::tools::cvar::CvarHandle>;
type MPI_T_enum = Handle<crate::tools::cvar::Enumeration>;
type MPI_T_event_instance = Handle<Event>;
type MPI_T_event_registration = Handle<Event>;
type MPI_T_pvar_handle = Handle<crate::tools::pvar::PvarHandle>;
type MPI_T_pvar_session = Handle<crate::tools::pvar::PvarSession>;
type MPI_T_cb_safety = c_int;
type MPI_T_source_order = c_int;

/// Runs the function `name`, and passes a failure to the error handler of `call_object`.
#[inline(always)]
pub fn run(name: &'static str, call_object: CallObject, steps: impl FnOnce() -> Outcome) -> c_int {
    match steps() {
        Ok(()) => SUCCESS,
        Err(failure) => failure.raise(name, call_object),
    }
}

static LATEST_CALL: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());

/// Records the call for the hang report, which exists only on Linux.
#[inline(always)]
fn enter(name: &'static &'static str) {
    if cfg!(not(target_os = "none")) {
        LATEST_CALL.store(ptr::from_ref(name).cast_mut(), Ordering::Relaxed);
    }
}

/// The name of the MPI function that any thread entered last, apart from the fast path.
pub fn latest_call() -> Option<&'static str> {
    // SAFETY: only references to constants are stored.
    unsafe { LATEST_CALL.load(Ordering::Relaxed).as_ref() }.copied()
}

/// Defines `MPI_Name` as a jump to `PMPI_Name` that a tool's own definition replaces. The dynamic
/// linker allows that for any symbol, but a static link only for a weak one, which takes assembly.
///
/// On Linux the jump goes through the entry `$index` of a table. On bare metal the timed path
/// follows it. `timing` explains both.
macro_rules! replaceable {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $twin:ident, $timed:ident, $index:literal) => {
        #[cfg(not(target_os = "none"))]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Twin = unsafe extern "C" fn($($type),*) -> $result;
            unsafe { core::mem::transmute::<*const (), Twin>(TARGETS[$index])($($argument),*) }
        }

        #[cfg(target_os = "none")]
        core::arch::global_asm!(
            concat!(".pushsection .text.", stringify!($name), ", \"ax\""),
            ".arm",
            ".balign 4",
            concat!(".weak ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ": b {twin}"),
            concat!("k2mpi_timed.", stringify!($name), ":"),
            "movw r12, #:lower16:{site}",
            "movt r12, #:upper16:{site}",
            "str lr, [r12]",
            "b {timed}",
            ".popsection",
            twin = sym $twin,
            timed = sym $timed,
            site = sym timing::RETURN_ADDRESS,
        );
    };
}

include!(concat!(env!("OUT_DIR"), "/entry.rs"));
