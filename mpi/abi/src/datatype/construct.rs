//! The datatype constructors. Each serves its `int` function and its `_c` form.

use alloc::vec::Vec;
use core::ffi::c_int;

use k2mpi_core::datatype::{Constructor, Darray, Deal, Distribution, Order, Slice, Subarray};
use k2mpi_core::{Datatype, Result, error};

use super::Type;
use crate::arg::{self, Integer};
use crate::constants::{
    DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG, DISTRIBUTE_NONE, ORDER_C,
    ORDER_FORTRAN,
};
use crate::handle::Handle;

/// `C` is the type of any argument that differs in the `_c` form.
fn build<C: Integer>(constructor: Constructor) -> Result<Datatype> {
    Datatype::with_large_counts(constructor, C::IS_LARGE)
}

fn widened(values: &[impl Integer]) -> Vec<i64> {
    values.iter().map(|value| value.widen()).collect()
}

pub fn contiguous<C: Integer>(count: C, of: &Datatype) -> Result<Datatype> {
    build::<C>(Constructor::Contiguous { count: count.widen(), of: of.clone() })
}

pub fn vector<C: Integer>(count: C, length: C, stride: C, of: &Datatype) -> Result<Datatype> {
    let [count, length, stride] = [count, length, stride].map(C::widen);
    build::<C>(Constructor::Vector { count, length, stride, of: of.clone() })
}

pub fn hvector<C: Integer>(
    count: C,
    length: C,
    stride: impl Integer,
    of: &Datatype,
) -> Result<Datatype> {
    let (count, length, stride) = (count.widen(), length.widen(), stride.widen());
    build::<C>(Constructor::Hvector { count, length, stride, of: of.clone() })
}

pub fn indexed<C: Integer>(lengths: &[C], displs: &[C], of: &Datatype) -> Result<Datatype> {
    let (lengths, displacements) = (widened(lengths), widened(displs));
    build::<C>(Constructor::Indexed { lengths, displacements, of: of.clone() })
}

pub fn hindexed<C: Integer>(
    lengths: &[C],
    displs: &[impl Integer],
    of: &Datatype,
) -> Result<Datatype> {
    let (lengths, displacements) = (widened(lengths), widened(displs));
    build::<C>(Constructor::Hindexed { lengths, displacements, of: of.clone() })
}

pub fn indexed_block<C: Integer>(length: C, displs: &[C], of: &Datatype) -> Result<Datatype> {
    let (length, displacements) = (length.widen(), widened(displs));
    build::<C>(Constructor::IndexedBlock { length, displacements, of: of.clone() })
}

pub fn hindexed_block<C: Integer>(
    length: C,
    displs: &[impl Integer],
    of: &Datatype,
) -> Result<Datatype> {
    let (length, displacements) = (length.widen(), widened(displs));
    build::<C>(Constructor::HindexedBlock { length, displacements, of: of.clone() })
}

pub fn structure<C: Integer>(
    lengths: &[C],
    displs: &[impl Integer],
    types: &[Handle<Type>],
) -> Result<Datatype> {
    let types = types.iter().map(|&handle| arg::datatype(handle, &"one of the types").cloned());
    let (lengths, displacements) = (widened(lengths), widened(displs));
    build::<C>(Constructor::Struct { lengths, displacements, types: types.collect::<Result<_>>()? })
}

pub fn subarray<C: Integer>(
    sizes: &[C],
    lengths: &[C],
    starts: &[C],
    order: c_int,
    of: &Datatype,
) -> Result<Datatype> {
    let axis = |i: usize| Slice {
        size: sizes[i].widen(),
        start: starts[i].widen(),
        length: lengths[i].widen(),
    };
    let shape =
        Subarray { axes: (0..sizes.len()).map(axis).collect(), order: storage_order(order)? };
    build::<C>(Constructor::Subarray { shape, of: of.clone() })
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn darray<C: Integer>(
    processes: c_int,
    rank: c_int,
    sizes: &[C],
    distributions: &[c_int],
    blocks: &[c_int],
    grid: &[c_int],
    order: c_int,
    of: &Datatype,
) -> Result<Datatype> {
    let axis = |i: usize| {
        let block = (blocks[i] != DISTRIBUTE_DFLT_DARG).then_some(blocks[i].into());
        let distribution = distribution(distributions[i])?;
        Ok(Deal { size: sizes[i].widen(), distribution, block, processes: grid[i].into() })
    };
    let (axes, order) = ((0..sizes.len()).map(axis).collect::<Result<_>>()?, storage_order(order)?);
    let shape = Darray { processes: processes.into(), rank: rank.into(), axes, order };
    build::<C>(Constructor::Darray { shape, of: of.clone() })
}

pub fn resized<C: Integer>(of: &Datatype, lower_bound: C, extent: C) -> Result<Datatype> {
    let (lower_bound, extent) = (lower_bound.widen(), extent.widen());
    build::<C>(Constructor::Resized { lower_bound, extent, of: of.clone() })
}

fn storage_order(order: c_int) -> Result<Order> {
    match order {
        ORDER_C => Ok(Order::RowMajor),
        ORDER_FORTRAN => Ok(Order::ColumnMajor),
        _ => Err(error!(Arg, "order is {order}, but must be MPI_ORDER_C or MPI_ORDER_FORTRAN")),
    }
}

fn distribution(value: c_int) -> Result<Distribution> {
    match value {
        DISTRIBUTE_NONE => Ok(Distribution::None),
        DISTRIBUTE_BLOCK => Ok(Distribution::Block),
        DISTRIBUTE_CYCLIC => Ok(Distribution::Cyclic),
        _ => Err(error!(
            Arg,
            "a distribution is {value}, but must be MPI_DISTRIBUTE_NONE, _BLOCK or _CYCLIC"
        )),
    }
}
