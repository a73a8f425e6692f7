//! Argument checking and conversion. There is one function for each entry of `meanings.txt` in
//! `k2mpi-spec`, and the generated code calls it by that name.
//!
//! The `unsafe` ones rely on the C caller: a non-null pointer must point to as much memory as the
//! standard requires, for as long as it requires.

mod array;
mod buffer;
mod text;

use core::ffi::{c_int, c_void};
use core::ptr::NonNull;

pub use array::{Array, ArrayMut};
pub use buffer::*;
use k2mpi_core::osc::Place;
use k2mpi_core::{Buffer, Datatype, Result, ensure, error};
use k2mpi_io::Items;
pub use text::{NewText, Texts, ToolText, check_length, desc, name, new_text, text, texts};

use crate::comm::Communicator;
use crate::constants::IN_PLACE;
use crate::datatype::Type;
use crate::errhandler::Errhandler;
use crate::file::File;
use crate::group::ProcessGroup;
use crate::handle::{Handle, SharedHandle};
use crate::info::{Hints, Info};
use crate::op::ReduceOp;
use crate::session::Session;
use crate::status::{Status, StatusOut, StatusesOut};
use crate::window::Window;

/// A parameter's name in the standard, for error messages. The double reference fits in one
/// register.
pub type Name = &'static &'static str;

/// A C type of counts and displacements. A body that is generic in it serves both the `int`
/// function and its `_c` form.
pub trait Integer: Copy + 'static {
    /// Whether it is `MPI_Count`.
    const IS_LARGE: bool;

    fn widen(self) -> i64;
    fn narrow(value: i64) -> Option<Self>;
    fn from_int(value: c_int) -> Self;
}

macro_rules! integers {
    ($($type:ty: $is_large:literal),*) => {$(
        impl Integer for $type {
            const IS_LARGE: bool = $is_large;

            #[inline]
            fn widen(self) -> i64 {
                self as i64
            }

            #[inline]
            fn narrow(value: i64) -> Option<Self> {
                value.try_into().ok()
            }

            #[inline]
            fn from_int(value: c_int) -> Self {
                value as Self
            }
        }
    )*};
}
integers!(i32: false, i64: true, isize: false);

/// For parameters that accept any value of their C type.
#[inline]
pub fn int<T>(value: T, _: Name) -> Result<T> {
    Ok(value)
}
pub use {
    int as address, int as aint, int as bytes, int as const_address, int as keyval, int as offset,
    int as stride,
};
// The core checks ranks and tags against the communicator.
pub use {int as any_tag, int as dest, int as source, int as tag};

/// The arguments of `main`, which may be null, and which k2mpi leaves alone.
pub fn command_line<C, V>(_: C, _: V, _: &[&str; 2]) -> Result<()> {
    Ok(())
}

#[inline]
pub fn flag(value: c_int, _: Name) -> Result<bool> {
    Ok(value != 0)
}

#[inline]
pub fn natural(value: c_int, name: Name) -> Result<usize> {
    ensure!(value >= 0, Arg, "{name} is {value}, but must not be negative");
    Ok(value as usize)
}

pub fn ndims(value: c_int, name: Name) -> Result<usize> {
    ensure!(value >= 0, Dims, "{name} is {value}, but must not be negative");
    Ok(value as usize)
}

#[inline]
pub fn count(value: impl Integer, name: Name) -> Result<usize> {
    let value = value.widen();
    usize::try_from(value).map_err(|_| bad_count(value, name))
}
pub use {count as items, count as large};

#[cold]
fn bad_count(value: i64, name: Name) -> k2mpi_core::Error {
    match value {
        ..0 => error!(Count, "{name} is {value}, but must not be negative"),
        _ => error!(
            Count,
            "{name} is {value}, but this machine can address only {} items",
            usize::MAX
        ),
    }
}

#[inline]
pub fn non_null<T>(pointer: *mut T, name: Name) -> Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| null(name))
}

#[cold]
fn null(name: Name) -> k2mpi_core::Error {
    error!(Arg, "{name} is a null pointer")
}

#[inline]
pub unsafe fn status<'a>(status: *mut Status, _: Name) -> Result<StatusOut<'a>> {
    // SAFETY: see the module.
    Ok(StatusOut(unsafe { status.as_mut() }))
}

#[inline]
pub unsafe fn statuses(first: *mut Status, _: Name) -> Result<StatusesOut> {
    // SAFETY: see the module.
    Ok(unsafe { StatusesOut::new(first) })
}

#[inline]
pub unsafe fn old_status<'a>(status: *const Status, name: Name) -> Result<&'a Status> {
    // SAFETY: see the module.
    Ok(unsafe { non_null(status.cast_mut(), name)?.as_ref() })
}

#[inline]
pub unsafe fn new_status<'a>(status: *mut Status, name: Name) -> Result<&'a mut Status> {
    // SAFETY: see the module.
    Ok(unsafe { non_null(status, name)?.as_mut() })
}

#[inline]
pub fn comm<'a>(handle: Handle<Communicator>, name: Name) -> Result<&'a Communicator> {
    handle.get(name)
}

pub fn group<'a>(handle: Handle<ProcessGroup>, name: Name) -> Result<&'a ProcessGroup> {
    handle.get(name)
}

pub fn session<'a>(handle: Handle<Session>, name: Name) -> Result<&'a Session> {
    handle.get(name)
}

#[inline]
pub fn win<'a>(handle: Handle<Window>, name: Name) -> Result<&'a Window> {
    handle.get(name)
}

pub fn file<'a>(handle: Handle<File>, name: Name) -> Result<&'a File> {
    handle.get(name)
}

/// The target of a one-sided access.
#[inline]
pub fn target<'a>(
    rank: c_int,
    displacement: isize,
    items: impl Integer,
    datatype: Handle<Type>,
    names: &'static [&'static str; 4],
) -> Result<Place<'a>> {
    let (count, datatype) = (count(items, &names[2])?, datatype.committed(&names[3])?);
    Ok(Place { rank, displacement: displacement as i64, count, datatype })
}

/// A datatype to build on or to ask about, which need not be committed.
#[inline]
pub fn datatype<'a>(handle: Handle<Type>, name: Name) -> Result<&'a Datatype> {
    Ok(&handle.get(name)?.datatype)
}

#[inline]
pub fn op<'a>(handle: Handle<ReduceOp>, name: Name) -> Result<&'a ReduceOp> {
    handle.get(name)
}

pub fn errhandler(handle: Handle<Errhandler>, name: Name) -> Result<SharedHandle<Errhandler>> {
    SharedHandle::new(handle, name)
}

/// A copy of the entries; `MPI_INFO_NULL` has none.
pub fn info(handle: Handle<Info>, name: Name) -> Result<Hints> {
    if handle == Handle::NULL { Ok(Hints::new()) } else { Ok(handle.get(name)?.hints()) }
}

/// A buffer, count and committed datatype that are significant on every rank.
#[inline(always)]
pub unsafe fn outgoing(
    base: *const c_void,
    items: impl Integer,
    datatype: Handle<Type>,
    names: &'static [&'static str; 3],
) -> Result<Buffer> {
    let items = count(items, &names[1])?;
    let datatype = match datatype.committed(&names[2]) {
        // MPICH accepts `MPI_DATATYPE_NULL` with a count of 0, and programs rely on that.
        Err(_) if items == 0 && datatype == Handle::NULL => return Ok(Buffer::EMPTY),
        found => found?,
    };
    if base.addr() == IN_PLACE {
        return Err(in_place_not_allowed(&names[0]));
    }
    // SAFETY: see the module.
    unsafe { Buffer::typed(base.cast_mut().cast(), items, datatype) }
}
pub use outgoing as incoming;

/// Like [`outgoing`], for a file access, which keeps the datatype to convert the items with.
pub unsafe fn to_file(
    base: *const c_void,
    items: impl Integer,
    datatype: Handle<Type>,
    names: &'static [&'static str; 3],
) -> Result<Items> {
    // SAFETY: see the module.
    let buffer = unsafe { outgoing(base, items, datatype, names) }?;
    let datatype = datatype.find().map_or(Datatype::BYTE, |it| it.datatype.clone());
    Ok(Items { address: base.expose_provenance(), buffer, datatype })
}
pub use to_file as from_file;

#[cold]
fn in_place_not_allowed(name: Name) -> k2mpi_core::Error {
    error!(Buffer, "{name} is MPI_IN_PLACE, which it may not be here")
}

/// The buffer of a partitioned operation, and the number of its partitions.
pub unsafe fn partitioned_out(
    base: *const c_void,
    partitions: c_int,
    items: i64,
    datatype: Handle<Type>,
    names: &'static [&'static str; 4],
) -> Result<(Buffer, usize)> {
    let partitions = natural(partitions, &names[1])?;
    let total = (count(items, &names[2])? as i64).saturating_mul(partitions as i64);
    let names = &["buf", "partitions times count", "datatype"];
    // SAFETY: see the module.
    Ok((unsafe { outgoing(base, total, datatype, names) }?, partitions))
}
pub use partitioned_out as partitioned_in;
