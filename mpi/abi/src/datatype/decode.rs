//! Questions about a datatype: its bounds, and how it was made.

use alloc::vec::Vec;
use core::ffi::{c_int, c_void};

use k2mpi_core::datatype::{Constructor, Darray, Distribution, Order, Subarray};
use k2mpi_core::{Datatype, Result, ensure};

use super::Type;
use crate::constants::*;
use crate::handle::Handle;

pub fn extent(datatype: &Datatype) -> Result<(i64, i64)> {
    Ok((datatype.lower_bound(), datatype.extent()))
}

pub fn true_extent(datatype: &Datatype) -> Result<(i64, i64)> {
    Ok((datatype.true_lower_bound(), datatype.true_extent()))
}

pub fn address(location: *const c_void) -> Result<isize> {
    Ok(location.expose_provenance().cast_signed())
}

pub fn add_addresses(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn subtract_addresses(first: isize, second: isize) -> isize {
    first.wrapping_sub(second)
}

pub fn envelope(datatype: &Datatype) -> Result<(usize, usize, usize, c_int)> {
    check_not_large(datatype)?;
    let (integers, addresses, _, types, combiner) = large_envelope(datatype)?;
    Ok((integers, addresses, types, combiner))
}

pub fn large_envelope(datatype: &Datatype) -> Result<(usize, usize, usize, usize, c_int)> {
    let (combiner, Numbers { integers, addresses, counts, .. }) = Numbers::of(datatype);
    let types = datatype.constructor().old_types().len();
    Ok((integers.len(), addresses.len(), counts.len(), types, combiner))
}

pub fn contents(
    datatype: &Datatype,
    integers: &mut [c_int],
    addresses: &mut [isize],
    types: &mut [Handle<Type>],
) -> Result<()> {
    check_not_large(datatype)?;
    large_contents(datatype, integers, addresses, &mut [], types)
}

pub fn large_contents(
    datatype: &Datatype,
    integers: &mut [c_int],
    addresses: &mut [isize],
    counts: &mut [i64],
    types: &mut [Handle<Type>],
) -> Result<()> {
    ensure!(
        datatype.predefined().is_none(),
        Type,
        "{datatype} is predefined, so it has no contents"
    );
    let (_, numbers) = Numbers::of(datatype);
    room(integers, &numbers.integers, "integers")?.copy_from_slice(&numbers.integers);
    room(addresses, &numbers.addresses, "addresses")?.copy_from_slice(&numbers.addresses);
    room(counts, &numbers.counts, "large counts")?.copy_from_slice(&numbers.counts);
    let old_types = datatype.constructor().old_types();
    for (handle, old) in room(types, old_types, "datatypes")?.iter_mut().zip(old_types) {
        *handle = Type::handle_of(old.clone(), true)?;
    }
    Ok(())
}

fn check_not_large(datatype: &Datatype) -> Result<()> {
    let large = datatype.has_large_counts();
    ensure!(
        !large,
        Type,
        "a `_c` function made the datatype, so only a `_c` function can decode it"
    );
    Ok(())
}

fn room<'a, T, U>(array: &'a mut [T], values: &[U], what: &str) -> Result<&'a mut [T]> {
    let (given, needed) = (array.len(), values.len());
    ensure!(
        given >= needed,
        Arg,
        "there is room for {given} {what}, but the datatype has {needed}"
    );
    Ok(&mut array[..needed])
}

/// A constructor's numeric arguments, grouped by C type as `MPI_Type_get_contents` returns them.
/// They came from those types, so the casts back cannot overflow.
#[derive(Default)]
struct Numbers {
    large: bool,
    integers: Vec<c_int>,
    addresses: Vec<isize>,
    counts: Vec<i64>,
}

impl Numbers {
    /// The combiner, and the numbers.
    fn of(datatype: &Datatype) -> (c_int, Self) {
        use Constructor::*;
        let mut numbers = Self { large: datatype.has_large_counts(), ..Self::default() };
        let given = |value: &Option<i32>| value.unwrap_or(UNDEFINED);
        let n = &mut numbers;
        let (combiner, _) = match datatype.constructor() {
            Named(_) => (COMBINER_NAMED, n),
            Dup(_) => (COMBINER_DUP, n),
            Contiguous { count, .. } => (COMBINER_CONTIGUOUS, n.counts(&[*count])),
            Vector { count, length, stride, .. } => {
                (COMBINER_VECTOR, n.counts(&[*count, *length, *stride]))
            }
            Hvector { count, length, stride, .. } => {
                (COMBINER_HVECTOR, n.counts(&[*count, *length]).bytes(&[*stride]))
            }
            Indexed { lengths, displacements, .. } => {
                (COMBINER_INDEXED, n.blocks(lengths).counts(displacements))
            }
            Hindexed { lengths, displacements, .. } => {
                (COMBINER_HINDEXED, n.blocks(lengths).bytes(displacements))
            }
            Struct { lengths, displacements, .. } => {
                (COMBINER_STRUCT, n.blocks(lengths).bytes(displacements))
            }
            IndexedBlock { length, displacements: at, .. } => {
                (COMBINER_INDEXED_BLOCK, n.counts(&[at.len() as i64, *length]).counts(at))
            }
            HindexedBlock { length, displacements: at, .. } => {
                (COMBINER_HINDEXED_BLOCK, n.counts(&[at.len() as i64, *length]).bytes(at))
            }
            Subarray { shape, .. } => (COMBINER_SUBARRAY, n.subarray(shape)),
            Darray { shape, .. } => (COMBINER_DARRAY, n.darray(shape)),
            Resized { lower_bound, extent, .. } => {
                (COMBINER_RESIZED, n.bytes(&[*lower_bound, *extent]))
            }
            FortranReal { precision, range } => {
                (COMBINER_F90_REAL, n.ints([precision, range].map(given)))
            }
            FortranComplex { precision, range } => {
                (COMBINER_F90_COMPLEX, n.ints([precision, range].map(given)))
            }
            FortranInteger { range } => (COMBINER_F90_INTEGER, n.ints([*range])),
        };
        (combiner, numbers)
    }

    fn ints(&mut self, values: impl IntoIterator<Item = c_int>) -> &mut Self {
        self.integers.extend(values);
        self
    }

    fn counts<'a>(&mut self, values: impl IntoIterator<Item = &'a i64>) -> &mut Self {
        if !self.large {
            return self.ints(values.into_iter().map(|&value| value as c_int));
        }
        self.counts.extend(values);
        self
    }

    fn bytes(&mut self, values: &[i64]) -> &mut Self {
        if self.large {
            return self.counts(values);
        }
        self.addresses.extend(values.iter().map(|&value| value as isize));
        self
    }

    fn blocks(&mut self, lengths: &[i64]) -> &mut Self {
        self.counts(&[lengths.len() as i64]).counts(lengths)
    }

    fn order(&mut self, order: Order) -> &mut Self {
        self.ints([if order == Order::RowMajor { ORDER_C } else { ORDER_FORTRAN }])
    }

    fn subarray(&mut self, Subarray { axes, order }: &Subarray) -> &mut Self {
        self.ints([axes.len() as c_int])
            .counts(axes.iter().map(|axis| &axis.size))
            .counts(axes.iter().map(|axis| &axis.length))
            .counts(axes.iter().map(|axis| &axis.start))
            .order(*order)
    }

    fn darray(&mut self, Darray { processes, rank, axes, order }: &Darray) -> &mut Self {
        self.ints([*processes as c_int, *rank as c_int, axes.len() as c_int])
            .counts(axes.iter().map(|axis| &axis.size))
            .ints(axes.iter().map(|axis| match axis.distribution {
                Distribution::None => DISTRIBUTE_NONE,
                Distribution::Block => DISTRIBUTE_BLOCK,
                Distribution::Cyclic => DISTRIBUTE_CYCLIC,
            }))
            .ints(axes.iter().map(|axis| axis.block.map_or(DISTRIBUTE_DFLT_DARG, |n| n as c_int)))
            .ints(axes.iter().map(|axis| axis.processes as c_int))
            .order(*order)
    }
}
