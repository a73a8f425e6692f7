//! Datatype constructors as values. They are checked and compiled, and kept for
//! `MPI_Type_get_contents`.

use alloc::vec::Vec;
use core::slice::from_ref;

use super::arrays::{Darray, Subarray};
use super::blocks::{Blocks, valid_length};
use super::typemap::Typemap;
use super::{Datatype, Predefined};
use crate::{Result, ensure, error};

/// One of the standard's constructors with its arguments: a datatype's envelope and contents.
///
/// Strides and displacements count extents of the old type `of`, or bytes where the variant's
/// name begins with `H`, and in `Struct`.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the standard's arguments")]
pub enum Constructor {
    /// A predefined type.
    Named(Predefined),
    /// `MPI_Type_dup`.
    Dup(Datatype),
    /// `MPI_Type_contiguous`.
    Contiguous { count: i64, of: Datatype },
    /// `MPI_Type_vector`: evenly spaced blocks of one length.
    Vector { count: i64, length: i64, stride: i64, of: Datatype },
    /// `MPI_Type_create_hvector`: evenly spaced blocks of one length.
    Hvector { count: i64, length: i64, stride: i64, of: Datatype },
    /// `MPI_Type_indexed`: blocks of any lengths, anywhere.
    Indexed { lengths: Vec<i64>, displacements: Vec<i64>, of: Datatype },
    /// `MPI_Type_create_hindexed`: blocks of any lengths, anywhere.
    Hindexed { lengths: Vec<i64>, displacements: Vec<i64>, of: Datatype },
    /// `MPI_Type_create_indexed_block`: blocks of one length, anywhere.
    IndexedBlock { length: i64, displacements: Vec<i64>, of: Datatype },
    /// `MPI_Type_create_hindexed_block`: blocks of one length, anywhere.
    HindexedBlock { length: i64, displacements: Vec<i64>, of: Datatype },
    /// `MPI_Type_create_struct`. The extent is padded as for a C struct.
    Struct { lengths: Vec<i64>, displacements: Vec<i64>, types: Vec<Datatype> },
    /// `MPI_Type_create_subarray`.
    Subarray { shape: Subarray, of: Datatype },
    /// `MPI_Type_create_darray`.
    Darray { shape: Darray, of: Datatype },
    /// `MPI_Type_create_resized`. The bounds are in bytes.
    Resized { lower_bound: i64, extent: i64, of: Datatype },
    /// Fortran's `REAL` with at least so many decimal digits and such an exponent range.
    FortranReal { precision: Option<i32>, range: Option<i32> },
    /// Fortran's `COMPLEX`, likewise.
    FortranComplex { precision: Option<i32>, range: Option<i32> },
    /// Fortran's `INTEGER` with at least `range` decimal digits.
    FortranInteger { range: i32 },
}

impl Constructor {
    /// The datatypes among the arguments.
    pub fn old_types(&self) -> &[Datatype] {
        match self {
            Self::Named(_)
            | Self::FortranReal { .. }
            | Self::FortranComplex { .. }
            | Self::FortranInteger { .. } => &[],
            Self::Struct { types, .. } => types,
            Self::Dup(of)
            | Self::Contiguous { of, .. }
            | Self::Vector { of, .. }
            | Self::Hvector { of, .. }
            | Self::Indexed { of, .. }
            | Self::Hindexed { of, .. }
            | Self::IndexedBlock { of, .. }
            | Self::HindexedBlock { of, .. }
            | Self::Subarray { of, .. }
            | Self::Darray { of, .. }
            | Self::Resized { of, .. } => from_ref(of),
        }
    }

    /// The type map, and the predefined type of all its data if there is just one.
    pub(super) fn compile(&self) -> Result<(Typemap, Option<Predefined>)> {
        let alias = |named: Predefined| Ok((named.datatype().map().clone(), Some(named)));
        let map = match self {
            Self::Named(named) => return alias(*named),
            Self::FortranReal { precision, range } => return alias(real(*precision, *range)?.0),
            Self::FortranComplex { precision, range } => return alias(real(*precision, *range)?.1),
            Self::FortranInteger { range } => return alias(integer(*range)?),
            Self::Dup(of) => of.map().clone(),
            Self::Contiguous { count, of } => of.map().array(valid_count(*count)?)?,
            Self::Vector { count, length, stride, of } => {
                block(of, *length)?.repeated(valid_count(*count)?, of.map().extents(*stride)?)?
            }
            Self::Hvector { count, length, stride, of } => {
                block(of, *length)?.repeated(valid_count(*count)?, *stride)?
            }
            Self::Indexed { lengths, displacements, of } => {
                varied(lengths, displacements, from_ref(of))?.compile(of.extent())?
            }
            Self::Hindexed { lengths, displacements, of } => {
                varied(lengths, displacements, from_ref(of))?.compile_at_addresses(usize::BITS)?
            }
            Self::IndexedBlock { length, displacements, of } => {
                equal(length, displacements, of)?.compile(of.extent())?
            }
            Self::HindexedBlock { length, displacements, of } => {
                equal(length, displacements, of)?.compile_at_addresses(usize::BITS)?
            }
            Self::Struct { lengths, displacements, types } => {
                let (blocks, given) = (lengths.len(), types.len());
                ensure!(blocks == given, Arg, "{blocks} blocks need as many types, not {given}");
                varied(lengths, displacements, types)?
                    .compile_at_addresses(usize::BITS)?
                    .padded()?
            }
            Self::Subarray { shape, of } => shape.compile(of.map())?,
            Self::Darray { shape, of } => shape.compile(of.map())?,
            Self::Resized { lower_bound, extent, of } => {
                of.map().clone().resized(*lower_bound, *extent)?
            }
        };
        let mut kinds = self.members(map.bounds.size).map(|(of, _)| of.uniform());
        let uniform = kinds.next().flatten().filter(|&first| kinds.all(|kind| kind == Some(first)));
        Ok((map, uniform))
    }

    /// The type signature, as pairs of an old type and a count, given that the new type has `size`
    /// bytes. Pairs with no data are left out.
    pub(super) fn members(&self, size: i64) -> impl Iterator<Item = (&Datatype, u64)> {
        let with_data = self.old_types().iter().enumerate().filter(|(_, of)| of.size() > 0);
        with_data
            .map(move |(index, of)| match self {
                Self::Struct { lengths, .. } => (of, lengths[index] as u64),
                _ => (of, size as u64 / of.size()),
            })
            .filter(|&(_, count)| count > 0)
    }
}

fn valid_count(count: i64) -> Result<i64> {
    ensure!(count >= 0, Count, "the count is {count}, but must not be negative");
    Ok(count)
}

fn block(of: &Datatype, length: i64) -> Result<Typemap> {
    of.map().array(valid_length(length)?)
}

fn varied<'a>(
    lengths: &'a [i64],
    displacements: &'a [i64],
    types: &'a [Datatype],
) -> Result<Blocks<'a>> {
    let (blocks, given) = (lengths.len(), displacements.len());
    ensure!(blocks == given, Arg, "{blocks} blocks need as many displacements, not {given}");
    Ok(Blocks { lengths, displacements, types })
}

fn equal<'a>(length: &'a i64, displacements: &'a [i64], of: &'a Datatype) -> Result<Blocks<'a>> {
    valid_length(*length)?;
    Ok(Blocks { lengths: from_ref(length), displacements, types: from_ref(of) })
}

/// The narrowest real type, and its complex, that meets the demands.
fn real(precision: Option<i32>, range: Option<i32>) -> Result<(Predefined, Predefined)> {
    ensure!(precision.or(range).is_some(), Arg, "a precision or an exponent range is needed");
    match (precision.unwrap_or(0), range.unwrap_or(0)) {
        (..=6, ..=37) => Ok((Predefined::Real4, Predefined::Complex8)),
        (..=15, ..=307) => Ok((Predefined::Real8, Predefined::Complex16)),
        // gfortran's kind 10.
        (..=18, ..=4931) if cfg!(target_arch = "x86_64") => {
            Ok((Predefined::LongDouble, Predefined::CLongDoubleComplex))
        }
        (..=33, ..=4931) => Ok((Predefined::Real16, Predefined::Complex32)),
        (precision, range) => Err(error!(
            Arg,
            "no real type has precision {precision} and range {range}; the widest has 33 and 4931"
        )),
    }
}

fn integer(range: i32) -> Result<Predefined> {
    match range {
        ..=2 => Ok(Predefined::Integer1),
        3..=4 => Ok(Predefined::Integer2),
        5..=9 => Ok(Predefined::Integer4),
        10..=18 => Ok(Predefined::Integer8),
        19..=38 => Ok(Predefined::Integer16),
        _ => Err(error!(Arg, "no integer type has range {range}; the widest has 38")),
    }
}
