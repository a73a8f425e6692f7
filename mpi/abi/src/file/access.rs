//! Reading, writing and seeking. A row names its direction and pointer, as in `READ_OWN`,
//! or only its direction if it takes an offset.

use core::ffi::c_int;

use k2mpi_core::{Completion, Request, Result, Status, ensure, error};
pub use k2mpi_io::Direction::{Read, Write};
use k2mpi_io::{Direction, Items, Start, Whence};

use super::File;
use crate::constants::{SEEK_CUR, SEEK_END, SEEK_SET};
use crate::status::StatusOut;

type How = (Direction, Start);

pub const READ_OWN: How = (Read, Start::Own);
pub const READ_SHARED: How = (Read, Start::Shared);
pub const WRITE_OWN: How = (Write, Start::Own);
pub const WRITE_SHARED: How = (Write, Start::Shared);

/// A split collective that has yet to be ended.
pub struct Begun(Direction, Request);

fn report(outcome: Result<Status>, status: StatusOut) -> Result<()> {
    status.complete(outcome.map_or_else(Completion::from, Completion::from))
}

pub fn alone((way, from): How, file: &File, items: Items, status: StatusOut) -> Result<()> {
    report(file.access(way, from, items), status)
}

pub fn all((way, from): How, file: &File, items: Items, status: StatusOut) -> Result<()> {
    report(file.access_all(way, from, items), status)
}

/// The kernel's cache does the overlapping, so this is complete when it returns.
pub fn start((way, from): How, file: &File, items: Items) -> Result<Request> {
    file.access(way, from, items).map(Request::done)
}

pub fn start_all((way, from): How, file: &File, items: Items) -> Result<Request> {
    Ok(file.start_access_all(way, from, items))
}

pub fn begin(how: How, file: &File, items: Items) -> Result<()> {
    ensure!(file.split.lock().is_none(), Io, "the last split collective has not been ended");
    let begun = Begun(how.0, start_all(how, file, items)?);
    *file.split.lock() = Some(begun);
    Ok(())
}

pub fn end(way: Direction, file: &File, status: StatusOut) -> Result<()> {
    let begun = file.split.lock().take_if(|begun| begun.0 == way);
    let none = || error!(Io, "no split collective of this kind has been begun");
    status.complete(begun.ok_or_else(none)?.1.wait())
}

/// Defines the forms that take an offset.
macro_rules! at_offset {
    ($($name:ident = $body:ident($($status:ident)?) -> $result:ty;)*) => {$(
        pub fn $name(
            way: Direction,
            file: &File,
            offset: i64,
            items: Items,
            $($status: StatusOut)?
        ) -> Result<$result> {
            $body((way, Start::Offset(offset)), file, items, $($status)?)
        }
    )*};
}

at_offset! {
    alone_at = alone(status) -> ();
    all_at = all(status) -> ();
    start_at = start() -> Request;
    start_all_at = start_all() -> Request;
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

pub fn position(file: &File) -> Result<i64> {
    file.position()
}

pub fn shared_position(file: &File) -> Result<i64> {
    file.shared_position()
}
