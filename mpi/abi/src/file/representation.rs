//! Data representations by name: the standard's, and those that the program registers.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};
use core::ptr;

use k2mpi_core::{Class, Predefined, Result, ensure, error};
use k2mpi_io::{External32, Items, Representation};

use crate::arg::{Integer, check_length};
use crate::constants::{MAX_DATAREP_STRING, SUCCESS};
use crate::datatype::Type;
use crate::handle::Handle;
use crate::lenient;
use crate::sync::Lock;

pub const NATIVE: &[u8] = b"native";

pub type Convert<C> =
    unsafe extern "C" fn(*mut c_void, Handle<Type>, C, *mut c_void, i64, *mut c_void) -> c_int;
pub type Extent = unsafe extern "C" fn(Handle<Type>, *mut isize, *mut c_void) -> c_int;

static REGISTERED: Lock<Vec<Arc<dyn Representation>>> = Lock::new(Vec::new());

/// The representation of this name. `None` means "native", which needs no conversion.
pub fn find(name: &[u8]) -> Result<Option<Arc<dyn Representation>>> {
    match name {
        NATIVE => Ok(None),
        b"internal" => Ok(Some(Arc::new(External32(b"internal")))),
        b"external32" => Ok(Some(Arc::new(External32(b"external32")))),
        _ => {
            let found = REGISTERED.lock().iter().find(|it| it.name() == name).cloned();
            let (name, known) = (name.escape_ascii(), "native, internal, external32 or registered");
            ensure!(
                found.is_some(),
                UnsupportedDatarep,
                "datarep is \"{name}\", which is not {known}"
            );
            Ok(found)
        }
    }
}

/// Like [`find`], but takes the standard's names in capitals too, as Fortran programs write them.
pub fn find_for_view(name: &[u8]) -> Result<Option<Arc<dyn Representation>>> {
    find(name).or_else(|error| match name {
        b"NATIVE" | b"INTERNAL" | b"EXTERNAL32" if lenient::is_on() => {
            find(&name.to_ascii_lowercase())
        }
        _ => Err(error),
    })
}

pub fn register<C: Integer>(
    name: &[u8],
    read: Option<Convert<C>>,
    write: Option<Convert<C>>,
    extent: Option<Extent>,
    state: *mut c_void,
) -> Result<()> {
    check_length("datarep", name, [1, MAX_DATAREP_STRING - 1], Class::Arg)?;
    ensure!(find(name).is_err(), DupDatarep, "there is already a \"{}\"", name.escape_ascii());
    let extent = extent.ok_or_else(|| error!(Arg, "extent_fn is a null pointer"))?;
    let new = Registered { name: name.into(), read, write, extent, state: state as usize };
    REGISTERED.lock().push(Arc::new(new));
    Ok(())
}

/// A representation from `MPI_Register_datarep`. Without a conversion function, bytes are copied.
struct Registered<C> {
    name: Vec<u8>,
    read: Option<Convert<C>>,
    write: Option<Convert<C>>,
    extent: Extent,
    state: usize,
}

impl<C: Integer> Registered<C> {
    fn check(&self, code: c_int, function: &str) -> Result<()> {
        let name = self.name.escape_ascii();
        ensure!(
            code == SUCCESS,
            Conversion,
            "the {function} function of \"{name}\" returned {code}"
        );
        Ok(())
    }

    fn check_copy(&self, stored: usize, len: usize) -> Result<()> {
        let name = self.name.escape_ascii();
        ensure!(
            stored == len,
            Conversion,
            "\"{name}\" has no function to turn {len} bytes into {stored}"
        );
        Ok(())
    }

    /// Converts the first `len` packed bytes of the items.
    fn convert(
        &self,
        function: Convert<C>,
        items: &Items,
        len: usize,
        stored: *mut u8,
    ) -> Result<()> {
        let count = items.datatype.elements_in(len as u64).and_then(|it| C::narrow(it as i64));
        let count =
            count.ok_or_else(|| error!(Conversion, "{len} bytes are too many to convert"))?;
        let mut handle = Type::handle_of(items.datatype.clone(), true)?;
        let (address, state) = (ptr::with_exposed_provenance_mut(items.address), self.state as _);
        // SAFETY: the program gave this function for this purpose.
        let code = unsafe { function(address, handle, count, stored.cast(), 0, state) };
        // This fails, harmlessly, for a predefined type.
        drop(crate::datatype::free(&mut handle));
        self.check(code, "conversion")
    }
}

impl<C: Integer> Representation for Registered<C> {
    fn name(&self) -> &[u8] {
        &self.name
    }

    fn size_of(&self, named: Predefined) -> Result<u64> {
        let (handle, mut extent) = (Handle::from_value(named.handle()), 0);
        // SAFETY: the program gave this function for this purpose.
        self.check(unsafe { (self.extent)(handle, &mut extent, self.state as _) }, "extent")?;
        ensure!(extent > 0, Conversion, "the extent function gave {extent} for {}", named.name());
        Ok(extent as u64)
    }

    fn encode(&self, items: &Items, stored: &mut [u8]) -> Result<()> {
        let len = items.buffer.size();
        match self.write {
            Some(function) => self.convert(function, items, len, stored.as_mut_ptr()),
            None => self.check_copy(stored.len(), len).map(|()| items.buffer.read(0, stored)),
        }
    }

    fn decode(&self, stored: &[u8], items: &Items, len: usize) -> Result<()> {
        match self.read {
            Some(function) => self.convert(function, items, len, stored.as_ptr().cast_mut()),
            None => self.check_copy(stored.len(), len).map(|()| items.buffer.write(0, stored)),
        }
    }
}
