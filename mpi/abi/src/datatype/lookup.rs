//! Predefined datatypes that are found by their properties rather than by name.

use alloc::vec::Vec;
use core::ffi::c_int;

use k2mpi_core::datatype::Constructor;
use k2mpi_core::{Datatype, Predefined, Result, ensure, error};

use super::Type;
use crate::constants::{TYPECLASS_COMPLEX, TYPECLASS_INTEGER, TYPECLASS_REAL, UNDEFINED};
use crate::handle::Handle;
use crate::sync::Lock;

/// Which constructor made a Fortran type, and from what.
type Key = (Kind, Option<i32>, Option<i32>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    Real,
    Complex,
}

/// The same arguments always give the same handle, which is never freed.
static FORTRAN_TYPES: Lock<Vec<(Key, Handle<Type>)>> = Lock::new(Vec::new());

fn key(datatype: &Datatype) -> Option<Key> {
    match *datatype.constructor() {
        Constructor::FortranInteger { range } => Some((Kind::Integer, None, Some(range))),
        Constructor::FortranReal { precision, range } => Some((Kind::Real, precision, range)),
        Constructor::FortranComplex { precision, range } => Some((Kind::Complex, precision, range)),
        _ => None,
    }
}

/// The handle of a type that the program may not free, or `None` for any other.
pub fn permanent(datatype: &Datatype) -> Result<Option<Handle<Type>>> {
    let Some(key) = key(datatype) else {
        return Ok(datatype.predefined().map(|named| Handle::from_value(named.handle())));
    };
    let mut known = FORTRAN_TYPES.lock();
    if let Some(&(_, handle)) = known.iter().find(|(other, _)| *other == key) {
        return Ok(Some(handle));
    }
    let handle = Handle::new(Type::new(datatype.clone(), true))?;
    known.push((key, handle));
    Ok(Some(handle))
}

pub fn check_not_f90(datatype: &Datatype) -> Result<()> {
    ensure!(
        key(datatype).is_none(),
        Type,
        "a type from MPI_Type_create_f90_* counts as predefined"
    );
    Ok(())
}

fn given(value: c_int) -> Option<i32> {
    (value != UNDEFINED).then_some(value)
}

pub fn fortran_integer(range: c_int) -> Result<Datatype> {
    Datatype::new(Constructor::FortranInteger { range })
}

pub fn fortran_real(precision: c_int, range: c_int) -> Result<Datatype> {
    Datatype::new(Constructor::FortranReal { precision: given(precision), range: given(range) })
}

pub fn fortran_complex(precision: c_int, range: c_int) -> Result<Datatype> {
    Datatype::new(Constructor::FortranComplex { precision: given(precision), range: given(range) })
}

pub fn by_size(class: c_int, size: c_int) -> Result<Datatype> {
    use Predefined::*;
    let candidates: &[Predefined] = match class {
        TYPECLASS_INTEGER => &[Integer1, Integer2, Integer4, Integer8, Integer16],
        TYPECLASS_REAL => &[Real2, Real4, Real8, Real16],
        TYPECLASS_COMPLEX => &[Complex4, Complex8, Complex16, Complex32],
        _ => {
            return Err(error!(
                Arg,
                "typeclass is {class}, but must be MPI_TYPECLASS_INTEGER, _REAL or _COMPLEX"
            ));
        }
    };
    let types = || candidates.iter().map(|named| named.datatype());
    types().find(|datatype| datatype.size() == size as u64).ok_or_else(|| {
        let sizes: Vec<_> = types().map(|datatype| datatype.size()).collect();
        error!(Arg, "size is {size}, but the types of that class have sizes {sizes:?}")
    })
}

/// The standard lets a library have no pair types but the named ones.
pub fn pair(value: &Datatype, index: &Datatype) -> Result<Option<Datatype>> {
    let members = value.predefined().zip(index.predefined());
    Ok(members.and_then(|(value, index)| value.paired_with(index)).map(Predefined::datatype))
}
