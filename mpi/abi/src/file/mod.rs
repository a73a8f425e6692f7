//! MPI-IO: opening and closing files, their views, hints and error handlers.

pub mod access;
pub mod representation;

use alloc::string::ToString;
use alloc::vec::Vec;
use core::ffi::c_int;
use core::ops::Deref;

use k2mpi_core::{Comm, Datatype, Result, error};
use k2mpi_io::{FileSystem, Mode, Tuning};

use crate::arg::NewText;
use crate::constants::{DISPLACEMENT_CURRENT, ERRORS_RETURN, MAX_DATAREP_STRING};
use crate::datatype::Type;
use crate::environment::MEMORY_KINDS;
use crate::errhandler::Errhandler;
use crate::handle::{Handle, Object, SharedHandle, object};
use crate::info::Hints;
use crate::platform::PLATFORM;
use crate::sync::Lock;

/// The handler of `MPI_FILE_NULL`. It gets the errors of calls without an open file, and new files
/// inherit it.
static DEFAULT_ERRHANDLER: Lock<SharedHandle<Errhandler>> =
    Lock::new(SharedHandle::predefined(ERRORS_RETURN));

/// What an `MPI_File` stands for.
pub struct File {
    file: k2mpi_io::File,
    pub name: Vec<u8>,
    errhandler: Lock<SharedHandle<Errhandler>>,
    split: Lock<Option<access::SplitCollective>>,
}

impl Object for File {
    object!(File, "file", FILE_NULL, File);
}

impl Deref for File {
    type Target = k2mpi_io::File;

    fn deref(&self) -> &k2mpi_io::File {
        &self.file
    }
}

fn file_system() -> Result<&'static dyn FileSystem> {
    PLATFORM.files.ok_or_else(|| error!(UnsupportedOperation, "this platform has no files"))
}

/// A hint's numeric value. An invalid one is ignored, as the standard requires.
fn number(hints: &Hints, key: &str, radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(hints.get(key)?).ok()?.trim(), radix).ok()
}

fn tuning(hints: &Hints, old: Tuning) -> Tuning {
    let positive = |key| number(hints, key, 10).filter(|&number| number > 0);
    Tuning {
        buffering: match hints.get("collective_buffering") {
            Some(b"true") => Some(true),
            Some(b"false") => Some(false),
            _ => old.buffering,
        },
        block: positive("cb_buffer_size").unwrap_or(old.block),
        aggregators: positive("cb_nodes").unwrap_or(old.aggregators),
    }
}

pub fn open(comm: &Comm, name: &[u8], mode: c_int, hints: Hints) -> Result<Handle<File>> {
    let how = (Mode(mode), number(&hints, "file_perm", 8).unwrap_or(0o666));
    let tuning = tuning(&hints, Tuning::default());
    Handle::new(File {
        file: k2mpi_io::File::open(file_system()?, comm, name, how, tuning)?,
        name: name.into(),
        errhandler: Lock::new(errhandler(Handle::NULL)?),
        split: Lock::new(None),
    })
}

/// The handle is freed even on failure, so an error goes to the default handler.
pub fn close(handle: &mut Handle<File>) -> Result<()> {
    handle.take(&"file")?.file.close()
}

pub fn delete(name: &[u8]) -> Result<()> {
    file_system()?.delete(name)
}

pub fn mode(file: &File) -> Result<c_int> {
    Ok(file.mode().0)
}

pub fn set_info(file: &File, hints: Hints) -> Result<()> {
    file.tune(tuning(&hints, file.tuning()))
}

pub fn info(file: &File) -> Result<Hints> {
    let Tuning { buffering, block, aggregators } = file.tuning();
    let mut hints = Hints::from_iter([MEMORY_KINDS]);
    hints.set("filename", &file.name);
    hints.set("collective_buffering", (buffering != Some(false)).to_string());
    hints.set("cb_buffer_size", block.to_string());
    hints.set("cb_nodes", aggregators.to_string());
    Ok(hints)
}

pub fn set_view(
    file: &File,
    displacement: i64,
    etype: &Datatype,
    filetype: &Datatype,
    representation: &[u8],
    hints: Hints,
) -> Result<()> {
    let displacement = (displacement != DISPLACEMENT_CURRENT).then_some(displacement);
    file.set_view(displacement, [etype, filetype], representation::find_for_view(representation)?)?;
    set_info(file, hints)
}

pub fn view(file: &File, representation: NewText) -> Result<(u64, Handle<Type>, Handle<Type>)> {
    let view = file.view();
    let name = view.representation.as_ref().map_or(representation::NATIVE, |it| it.name());
    representation.write(name, MAX_DATAREP_STRING as usize)?;
    let handle = |datatype: &Datatype| Type::handle_of(datatype.clone(), true);
    Ok((view.displacement, handle(&view.etype)?, handle(&view.filetype)?))
}

pub fn byte_offset(file: &File, offset: i64) -> Result<u64> {
    file.view().byte_offset(offset)
}

pub fn type_extent(file: &File, datatype: &Datatype) -> Result<i64> {
    file.view().extent_of(datatype)
}

fn errhandler_of<'a>(handle: Handle<File>) -> Result<&'a Lock<SharedHandle<Errhandler>>> {
    Ok(if handle == Handle::NULL { &DEFAULT_ERRHANDLER } else { &handle.get(&"file")?.errhandler })
}

pub fn errhandler(handle: Handle<File>) -> Result<SharedHandle<Errhandler>> {
    Ok(errhandler_of(handle)?.lock().clone())
}

pub fn set_errhandler(handle: Handle<File>, errhandler: SharedHandle<Errhandler>) -> Result<()> {
    *errhandler_of(handle)?.lock() = errhandler.for_file()?;
    Ok(())
}
