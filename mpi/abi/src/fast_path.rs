//! The C ABI's part of the fast path, which `pml/fast_path.rs` in the core explains.
//!
//! The generated entry point of each of the commonest calls tries one of these functions first, on
//! its raw arguments. The function does the whole call, or returns `None` having done nothing. It
//! reports no error, since the normal path then checks every argument.

use core::ffi::{c_int, c_void};
use core::slice;

use k2mpi_core::op::{Builtin, Kernel};
use k2mpi_core::{Buffer, Predefined};

use crate::arg::Integer;
use crate::comm::Communicator;
use crate::constants::{DATATYPE_NULL, IN_PLACE};
use crate::datatype::Type;
use crate::handle::Handle;
use crate::op::ReduceOp;
use crate::request::AbiRequest;
use crate::status::{Status, StatusOut};
use crate::window::Window;

/// The size of each predefined type that has no gaps, by its handle's offset from
/// `MPI_DATATYPE_NULL`. Other entries are 0.
static DENSE_SIZES: [u8; 256] = {
    let mut sizes = [0; _];
    let mut rest = Predefined::ALL;
    while let [named, others @ ..] = rest {
        if let Some(size) = named.dense_size() {
            sizes[named.handle() - DATATYPE_NULL] = size as u8;
        }
        rest = others;
    }
    sizes
};

/// The bytes in a buffer, if it is at most 65,535 items of such a type at an ordinary address.
#[inline(always)]
fn contiguous_size(
    base: *const c_void,
    count: impl Integer,
    datatype: Handle<Type>,
) -> Option<usize> {
    let item = *DENSE_SIZES.get(datatype.value().wrapping_sub(DATATYPE_NULL))?;
    let count = u16::try_from(count.widen()).ok()?;
    (item != 0 && base.addr() > IN_PLACE).then_some(usize::from(count) * usize::from(item))
}

/// `MPI_Send`.
#[inline(always)]
pub unsafe fn send(
    base: *const c_void,
    count: impl Integer,
    datatype: Handle<Type>,
    to: c_int,
    tag: c_int,
    comm: Handle<Communicator>,
) -> Option<()> {
    // SAFETY: the program gives that many items there.
    let bytes =
        unsafe { slice::from_raw_parts(base.cast(), contiguous_size(base, count, datatype)?) };
    comm.find()?.sendi(bytes, to, tag).then_some(())
}

/// `MPI_Isend`. The send is complete on return, so its handle is a constant.
#[inline(always)]
pub unsafe fn start_send(
    base: *const c_void,
    count: impl Integer,
    datatype: Handle<Type>,
    to: c_int,
    tag: c_int,
    comm: Handle<Communicator>,
    request: *mut Handle<AbiRequest>,
) -> Option<()> {
    // SAFETY: as in `send`; and a pointer that is not null leads to a handle.
    unsafe {
        let request = request.as_mut()?;
        send(base, count, datatype, to, tag, comm).map(|()| *request = Handle::SENT)
    }
}

/// `MPI_Recv`.
#[inline(always)]
pub unsafe fn receive(
    base: *mut c_void,
    count: impl Integer,
    datatype: Handle<Type>,
    from: c_int,
    tag: c_int,
    comm: Handle<Communicator>,
    status: *mut Status,
) -> Option<()> {
    // SAFETY: the program gives room for that many items there, and a status unless it gives null.
    unsafe {
        let room = slice::from_raw_parts_mut(base.cast(), contiguous_size(base, count, datatype)?);
        let found = comm.find()?.try_receive(room, from, tag)?;
        StatusOut(status.as_mut()).set(&found);
    }
    Some(())
}

/// `MPI_Irecv`.
#[inline(always)]
pub unsafe fn start_receive(
    base: *mut c_void,
    count: impl Integer,
    datatype: Handle<Type>,
    from: c_int,
    tag: c_int,
    comm: Handle<Communicator>,
    request: *mut Handle<AbiRequest>,
) -> Option<()> {
    let size = contiguous_size(base, count, datatype)?;
    // SAFETY: as in `receive`, until the request ends; and a pointer that is not null leads to a handle.
    let (buffer, request) =
        unsafe { (move || Buffer::bytes(base.cast(), size), request.as_mut()?) };
    let communicator = comm.find()?;
    *request = Handle::try_new(
        #[inline(always)]
        || communicator.try_post(buffer, from, tag),
        #[inline(always)]
        |posted| AbiRequest::plain(posted(), comm),
    )?;
    Some(())
}

/// `None` unless the origin and the target give the same count and datatype.
#[inline(always)]
fn same_layout<C: Integer>(origin: (C, Handle<Type>), target: (C, Handle<Type>)) -> Option<()> {
    ((origin.0.widen(), origin.1) == (target.0.widen(), target.1)).then_some(())
}

/// `MPI_Put`, with the same count and datatype on both sides.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn put<C: Integer>(
    base: *const c_void,
    count: C,
    datatype: Handle<Type>,
    rank: c_int,
    displacement: isize,
    target_count: C,
    target_datatype: Handle<Type>,
    window: Handle<Window>,
) -> Option<()> {
    let size = contiguous_size(base, count, datatype)?;
    same_layout((count, datatype), (target_count, target_datatype))?;
    // SAFETY: as in `send`.
    let bytes = unsafe { slice::from_raw_parts(base.cast(), size) };
    window.find()?.try_put(bytes, rank, displacement.try_into().ok()?)
}

/// `MPI_Get`, likewise.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn get<C: Integer>(
    base: *mut c_void,
    count: C,
    datatype: Handle<Type>,
    rank: c_int,
    displacement: isize,
    target_count: C,
    target_datatype: Handle<Type>,
    window: Handle<Window>,
) -> Option<()> {
    let size = contiguous_size(base, count, datatype)?;
    same_layout((count, datatype), (target_count, target_datatype))?;
    // SAFETY: the program gives room for that many items there.
    let room = unsafe { slice::from_raw_parts_mut(base.cast(), size) };
    window.find()?.try_get(room, rank, displacement.try_into().ok()?)
}

/// The kernel of a predefined reduction, and the operand's bytes.
#[inline(always)]
unsafe fn operand<'a>(
    base: *const c_void,
    count: impl Integer,
    datatype: Handle<Type>,
    op: Handle<ReduceOp>,
) -> Option<(Kernel, &'a [u8])> {
    let size = contiguous_size(base, count, datatype)?;
    let kernel =
        Builtin::from_handle(op.value())?.kernel(Predefined::from_handle(datatype.value())?)?;
    // SAFETY: as in `send`.
    Some((kernel, unsafe { slice::from_raw_parts(base.cast(), size) }))
}

/// `MPI_Accumulate`, likewise.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn accumulate<C: Integer>(
    base: *const c_void,
    count: C,
    datatype: Handle<Type>,
    rank: c_int,
    displacement: isize,
    target_count: C,
    target_datatype: Handle<Type>,
    op: Handle<ReduceOp>,
    window: Handle<Window>,
) -> Option<()> {
    same_layout((count, datatype), (target_count, target_datatype))?;
    let displacement = displacement.try_into().ok()?;
    // SAFETY: the program gives that many items there.
    unsafe {
        window.find()?.try_accumulate(operand(base, count, datatype, op)?, None, rank, displacement)
    }
}

/// `MPI_Fetch_and_op`.
#[inline(always)]
pub unsafe fn fetch_and_op(
    base: *const c_void,
    old: *mut c_void,
    datatype: Handle<Type>,
    rank: c_int,
    displacement: isize,
    op: Handle<ReduceOp>,
    window: Handle<Window>,
) -> Option<()> {
    let old = (old.addr() > IN_PLACE && old.addr() != base.addr()).then_some(old.cast())?;
    let displacement = displacement.try_into().ok()?;
    // SAFETY: the program gives one item at each address.
    unsafe {
        window.find()?.try_accumulate(
            operand(base, 1, datatype, op)?,
            Some(old),
            rank,
            displacement,
        )
    }
}

/// `MPI_Win_flush`.
#[inline(always)]
pub fn flush(rank: c_int, window: Handle<Window>) -> Option<()> {
    window.find()?.try_flush(rank)
}
