//! Explicit packing.

use core::ffi::c_void;

use k2mpi_core::{Buffer, Datatype, Result, ensure, error};

use crate::arg::{Array, ArrayMut, BufferArg, Integer, Name};
use crate::fortran::check_copy;
use crate::lenient;

/// Runs `step` from `position`, and moves that on to where it ended.
fn advance<C: Integer>(position: &mut C, step: impl FnOnce(usize) -> Result<usize>) -> Result<()> {
    let given = position.widen();
    let start = given
        .try_into()
        .map_err(|_| error!(Arg, "position is {given}, outside the packed buffer"))?;
    *position =
        C::narrow(step(start)? as i64).expect("it lies within a buffer whose size is a `C`");
    Ok(())
}

fn length(first: *const c_void, size: impl Integer, name: Name) -> Result<usize> {
    let size = size.widen();
    let valid = isize::try_from(size).ok().and_then(|size| size.try_into().ok());
    let length = valid.ok_or_else(|| {
        error!(Arg, "the packed buffer's size is {size}, but must be from 0 to {}", isize::MAX)
    })?;
    check_copy(first.cast(), 0, length, &Datatype::BYTE, name).map(|()| length)
}

unsafe fn source<'a>(first: *const c_void, size: impl Integer) -> Result<&'a [u8]> {
    // SAFETY: the C caller has that many bytes there.
    unsafe { Array::new(first.cast(), &"inbuf") }.take(length(first, size, &"inbuf")?)
}

unsafe fn target<'a>(first: *mut c_void, size: impl Integer) -> Result<&'a mut [u8]> {
    // SAFETY: the C caller has that many bytes there.
    unsafe { ArrayMut::new(first.cast(), &"outbuf") }.take(length(first, size, &"outbuf")?)
}

fn check_representation(name: &[u8]) -> Result<()> {
    let shown = name.escape_ascii();
    let is_known = name == b"external32" || name == b"EXTERNAL32" && lenient::is_on();
    ensure!(is_known, Arg, "datarep is \"{shown}\", but must be \"external32\"");
    Ok(())
}

pub unsafe fn pack<C: Integer>(
    data: Buffer,
    packed: *mut c_void,
    size: C,
    position: &mut C,
) -> Result<()> {
    // SAFETY: these are the C caller's.
    advance(position, |start| data.pack(unsafe { target(packed, size) }?, start))
}

pub unsafe fn unpack<C: Integer>(
    packed: *const c_void,
    size: C,
    position: &mut C,
    data: Buffer,
) -> Result<()> {
    // SAFETY: these are the C caller's.
    advance(position, |start| data.unpack(unsafe { source(packed, size) }?, start))
}

pub unsafe fn pack_external<C: Integer>(
    representation: &[u8],
    data: BufferArg,
    packed: *mut c_void,
    size: C,
    position: &mut C,
) -> Result<()> {
    check_representation(representation)?;
    // SAFETY: these are the C caller's.
    let packed = unsafe { target(packed, size) }?;
    advance(position, |start| data.buffer()?.pack_external(data.datatype()?, packed, start))
}

pub unsafe fn unpack_external<C: Integer>(
    representation: &[u8],
    packed: *const c_void,
    size: C,
    position: &mut C,
    data: BufferArg,
) -> Result<()> {
    check_representation(representation)?;
    // SAFETY: these are the C caller's.
    let packed = unsafe { source(packed, size) }?;
    advance(position, |start| data.buffer()?.unpack_external(data.datatype()?, packed, start))
}

pub fn size(count: usize, datatype: &Datatype) -> Result<Option<u64>> {
    Ok(datatype.size().checked_mul(count as u64))
}

pub fn external_size(representation: &[u8], count: usize, datatype: &Datatype) -> Result<usize> {
    check_representation(representation)?;
    datatype.external_size(count)
}
