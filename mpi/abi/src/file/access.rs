//! Reading, writing and seeking. A row of the table passes the direction and the file pointer, as
//! in `READ_OWN` for the individual pointer, or only the direction if the function takes an offset.

use core::ffi::c_int;

use k2mpi_core::{Completion, Request, Result, Status, ensure, error};
pub use k2mpi_io::Direction::{Read, Write};
use k2mpi_io::{Direction, Items, Start, Whence};

use super::File;
use crate::constants::{SEEK_CUR, SEEK_END, SEEK_SET};
use crate::status::StatusOut;

type Access = (Direction, Start);

pub const READ_OWN: Access = (Read, Start::Own);
pub const READ_SHARED: Access = (Read, Start::Shared);
pub const WRITE_OWN: Access = (Write, Start::Own);
pub const WRITE_SHARED: Access = (Write, Start::Shared);

/// A split collective that has yet to be ended.
pub struct SplitCollective(Direction, Request);

fn report(outcome: Result<Status>, status: StatusOut) -> Result<()> {
    status.complete(outcome.map_or_else(Completion::from, Completion::from))
}

pub fn independent(
    (direction, from): Access,
    file: &File,
    items: Items,
    status: StatusOut,
) -> Result<()> {
    report(file.access(direction, from, items), status)
}

pub fn collective(
    (direction, from): Access,
    file: &File,
    items: Items,
    status: StatusOut,
) -> Result<()> {
    report(file.access_all(direction, from, items), status)
}

/// Completes before it returns: the kernel's page cache provides the overlap.
pub fn start((direction, from): Access, file: &File, items: Items) -> Result<Request> {
    file.access(direction, from, items).map(Request::done)
}

pub fn start_collective((direction, from): Access, file: &File, items: Items) -> Result<Request> {
    Ok(file.start_access_all(direction, from, items))
}

pub fn begin(access: Access, file: &File, items: Items) -> Result<()> {
    ensure!(file.split.lock().is_none(), Io, "the last split collective has not been ended");
    let split = SplitCollective(access.0, start_collective(access, file, items)?);
    *file.split.lock() = Some(split);
    Ok(())
}

pub fn end(direction: Direction, file: &File, status: StatusOut) -> Result<()> {
    let split = file.split.lock().take_if(|split| split.0 == direction);
    let none = || error!(Io, "no split collective of this kind has been begun");
    status.complete(split.ok_or_else(none)?.1.wait())
}

/// Defines the forms that take an offset.
macro_rules! at_offset {
    ($($name:ident = $body:ident($($status:ident)?) -> $result:ty;)*) => {$(
        pub fn $name(
            direction: Direction,
            file: &File,
            offset: i64,
            items: Items,
            $($status: StatusOut)?
        ) -> Result<$result> {
            $body((direction, Start::Offset(offset)), file, items, $($status)?)
        }
    )*};
}

at_offset! {
    independent_at = independent(status) -> ();
    collective_at = collective(status) -> ();
    start_at = start() -> Request;
    start_collective_at = start_collective() -> Request;
    begin_at = begin() -> ();
}

fn whence(value: c_int) -> Result<Whence> {
    match value {
        SEEK_SET => Ok(Whence::Start),
        SEEK_CUR => Ok(Whence::Current),
        SEEK_END => Ok(Whence::End),
        _ => Err(error!(Arg, "whence is {value}, but must be MPI_SEEK_SET, _CUR or _END")),
    }
}

pub fn seek(file: &File, offset: i64, from: c_int) -> Result<()> {
    file.seek(offset, whence(from)?)
}

pub fn seek_shared(file: &File, offset: i64, from: c_int) -> Result<()> {
    file.seek_shared(offset, whence(from)?)
}
