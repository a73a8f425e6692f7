//! The bodies that only Fortran has, other than those for attributes.

use alloc::boxed::Box;
use core::ffi::{c_int, c_void};
use core::mem;

use k2mpi_core::{Datatype, Result};

use crate::arg::Integer;
use crate::constants::SUCCESS;
use crate::datatype::Type;
use crate::file::representation::{self, Convert};
use crate::handle::{self, Handle};
use crate::info::Hints;
use crate::platform::PLATFORM;
use crate::request::{AbiRequest, generalised};
use crate::status::Status;

/// A subroutine, or an argument of one.
type Address = *mut c_void;

/// Calls a subroutine with these addresses and an `IERROR`, and gives that.
macro_rules! call {
    ($subroutine:expr, $($argument:expr),*) => {{
        let mut code: c_int = SUCCESS;
        let subroutine = mem::transmute::<Address, unsafe extern "C" fn($(call!(@type $argument),)* *mut c_int)>($subroutine);
        subroutine($($argument as Address,)* &mut code);
        code
    }};
    (@type $argument:expr) => { Address };
}

pub fn ignore<T>(_: T) {}

pub fn environment() -> Result<Hints> {
    Ok((PLATFORM.describe)().into_iter().collect())
}

/// On a 64-bit machine only the differences between these mean anything.
pub fn short_address(location: *const c_void) -> Result<c_int> {
    Ok(location.expose_provenance() as c_int)
}

pub fn upper_bound(datatype: &Datatype) -> Result<i64> {
    Ok(datatype.lower_bound() + datatype.extent())
}

/// The start of the descriptor of an argument of any type and rank.
#[repr(C)]
struct Descriptor {
    base: Address,
    element_size: usize,
}

#[unsafe(no_mangle)]
extern "C" fn k2mpi_sizeof_(of: &Descriptor, size: &mut c_int, code: Option<&mut c_int>) {
    *size = of.element_size as c_int;
    if let Some(code) = code {
        *code = SUCCESS;
    }
}

/// A status has the same layout as an array and as a `TYPE(MPI_Status)`.
pub fn copy_status(from: &Status, to: &mut Status) -> Result<()> {
    to.clone_from(from);
    Ok(())
}

/// Three Fortran callbacks, and their extra state.
struct Subroutines<S>([Address; 3], S);

pub fn start_request(
    query: Address,
    free: Address,
    cancel: Address,
    state: Address,
) -> Result<Handle<AbiRequest>> {
    type Request = Subroutines<Address>;

    unsafe extern "C" fn on_query(request: Address, status: *mut Status) -> c_int {
        // SAFETY: this is the box made below, and the subroutine is of this kind.
        unsafe {
            let Subroutines([query, ..], state) = *request.cast::<Request>();
            call!(query, state, status)
        }
    }

    unsafe extern "C" fn on_free(request: Address) -> c_int {
        // SAFETY: likewise, and this is its last use.
        unsafe {
            let Subroutines([_, free, _], state) = *Box::from_raw(request.cast::<Request>());
            call!(free, state)
        }
    }

    unsafe extern "C" fn on_cancel(request: Address, mut is_complete: c_int) -> c_int {
        // SAFETY: as in `on_query`.
        unsafe {
            let Subroutines([.., cancel], state) = *request.cast::<Request>();
            call!(cancel, state, &raw mut is_complete)
        }
    }

    let request = Box::into_raw(Box::new(Subroutines([query, free, cancel], state)));
    generalised::start(Some(on_query), Some(on_free), Some(on_cancel), request.cast())
}

/// Only the addresses of these two matter.
#[unsafe(no_mangle)]
extern "C" fn mpi_conversion_fn_null_() {}

#[unsafe(no_mangle)]
extern "C" fn mpi_conversion_fn_null_c_() {}

/// `C` is the type of the count that the conversion subroutines take.
pub fn register<C: Integer>(
    name: &[u8],
    read: Address,
    write: Address,
    extent: Address,
    state: isize,
) -> Result<()> {
    type Representation = Subroutines<isize>;

    unsafe extern "C" fn convert<C, const WHICH: usize>(
        items: Address,
        datatype: Handle<Type>,
        mut count: C,
        stored: Address,
        mut position: i64,
        representation: Address,
    ) -> c_int {
        let mut datatype = handle::to_int(datatype);
        // SAFETY: this is the box made below, and the subroutine is of this kind.
        unsafe {
            let Subroutines(all, mut state) = *representation.cast::<Representation>();
            call!(
                all[WHICH],
                items,
                &raw mut datatype,
                &raw mut count,
                stored,
                &raw mut position,
                &raw mut state
            )
        }
    }

    unsafe extern "C" fn on_extent(
        datatype: Handle<Type>,
        size: *mut isize,
        representation: Address,
    ) -> c_int {
        let mut datatype = handle::to_int(datatype);
        // SAFETY: likewise.
        unsafe {
            let Subroutines([.., extent], mut state) = *representation.cast::<Representation>();
            call!(extent, &raw mut datatype, size, &raw mut state)
        }
    }

    let null = [mpi_conversion_fn_null_ as Address, mpi_conversion_fn_null_c_ as Address];
    let given = |subroutine, through: Convert<C>| (!null.contains(&subroutine)).then_some(through);
    // Leaked on purpose: MPI cannot unregister a representation.
    let all = Box::into_raw(Box::new(Subroutines([read, write, extent], state)));
    let (read, write) = (given(read, convert::<C, 0>), given(write, convert::<C, 1>));
    representation::register(name, read, write, Some(on_extent), all.cast())
}
