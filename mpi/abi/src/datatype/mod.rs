//! Datatypes.

pub mod construct;
pub mod decode;
pub mod lookup;
pub mod pack;

use core::mem;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::{Datatype, Error, Predefined, Result, error};

use crate::arg::Name;
use crate::constants::DATATYPE_NULL;
use crate::errhandler::{CallObject, Outcome};
use crate::handle::{Handle, Object, object};
use crate::output::Output;
use crate::{attribute, lenient};

/// What an `MPI_Datatype` stands for.
pub struct Type {
    pub datatype: Datatype,
    committed: AtomicBool,
}

/// The predefined types, by their handles' distance from `MPI_DATATYPE_NULL`.
static PREDEFINED: [Option<Type>; 256] = {
    let mut types = [const { None }; _];
    let mut rest = Predefined::ALL;
    while let [named, others @ ..] = rest {
        let place = &mut types[named.handle() - DATATYPE_NULL];
        mem::forget(place.replace(Type::new(named.datatype(), true)));
        rest = others;
    }
    types
};

impl Type {
    const fn new(datatype: Datatype, committed: bool) -> Self {
        Self { datatype, committed: AtomicBool::new(committed) }
    }

    /// A new handle, unless the type has a permanent one.
    pub fn handle_of(datatype: Datatype, committed: bool) -> Result<Handle<Self>> {
        lookup::permanent(&datatype)?
            .map_or_else(|| Handle::new(Self::new(datatype, committed)), Ok)
    }
}

impl Object for Type {
    object!(Type, "datatype", DATATYPE_NULL, Type);

    #[inline]
    fn predefined(value: usize) -> Option<&'static Self> {
        PREDEFINED.get(value.wrapping_sub(DATATYPE_NULL))?.as_ref()
    }

    /// `mpif.h` negates the handles of the real types that the compiler has been told to widen.
    fn unavailable(value: usize) -> Option<Error> {
        let name = Predefined::from_handle(value.wrapping_neg())?.name();
        Some(error!(
            Type,
            "{name} does not fit its Fortran type, which an option such as -fdefault-real-8 has \
             widened; name the size, as MPI_REAL8 does, or keep DOUBLE PRECISION with -fdefault-double-8"
        ))
    }
}

impl Handle<Type> {
    /// The datatype, which must have been committed.
    #[inline]
    pub fn committed<'a>(self, name: Name) -> Result<&'a Datatype> {
        match Type::predefined(self.value()) {
            Some(named) => Ok(&named.datatype),
            None => self.committed_derived(name),
        }
    }

    /// The datatype of a collective's blocks. Open MPI does not check that it has been committed.
    #[inline]
    pub fn of_blocks<'a>(self, name: Name) -> Result<&'a Datatype> {
        self.committed(name).or_else(|error| {
            self.find().filter(|_| lenient::is_on()).map(|it| &it.datatype).ok_or(error)
        })
    }

    #[inline(never)]
    fn committed_derived<'a>(self, name: Name) -> Result<&'a Datatype> {
        let Type { datatype, committed } = self.get(name)?;
        let uncommitted =
            || -> Error { error!(Type, "{name} has not been through MPI_Type_commit") };
        committed.load(Relaxed).then_some(datatype).ok_or_else(uncommitted)
    }
}

impl Output<Handle<Type>> for Datatype {
    fn into_c(self, _: CallObject) -> Result<Handle<Type>> {
        Type::handle_of(self, false)
    }
}

pub fn commit(handle: &mut Handle<Type>) -> Result<()> {
    handle.get(&"datatype")?.committed.store(true, Relaxed);
    Ok(())
}

pub fn dup(old: Handle<Type>) -> Outcome<Handle<Type>> {
    let Type { datatype, committed } = old.get(&"oldtype")?;
    let copy = Datatype::new(k2mpi_core::datatype::Constructor::Dup(datatype.clone()))?;
    attribute::inherit(old, Handle::new(Type::new(copy, committed.load(Relaxed)))?)
}

pub fn free(handle: &mut Handle<Type>) -> Outcome {
    lookup::check_not_f90(&handle.get(&"datatype")?.datatype)?;
    attribute::free(handle, &"datatype").map(drop)
}
