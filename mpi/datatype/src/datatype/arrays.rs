//! The type maps of `MPI_Type_create_subarray` and `MPI_Type_create_darray`.

use alloc::vec::Vec;

use super::typemap::{Typemap, checked};
use crate::{Result, ensure};

/// Which index of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last, as in C and Rust.
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

/// The arguments of `MPI_Type_create_subarray`: a rectangular block of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subarray {
    /// The block's place in each dimension.
    pub axes: Vec<Slice>,
    /// How the array is stored.
    pub order: Order,
}

/// One dimension of a [`Subarray`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The length of the whole array.
    pub size: i64,
    /// The block's first index.
    pub start: i64,
    /// The block's length.
    pub length: i64,
}

/// The arguments of `MPI_Type_create_darray`: one process's share of an array that is distributed
/// over a row-major grid of processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Darray {
    /// The number of processes in the grid.
    pub processes: i64,
    /// The process whose share this is.
    pub rank: i64,
    /// How each dimension is distributed.
    pub axes: Vec<Deal>,
    /// How the array is stored.
    pub order: Order,
}

/// One dimension of a [`Darray`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deal {
    /// The length of the whole array.
    pub size: i64,
    /// The distribution.
    pub distribution: Distribution,
    /// The length of a block, or `None` for `MPI_DISTRIBUTE_DFLT_DARG`.
    pub block: Option<i64>,
    /// The length of the process grid in this dimension.
    pub processes: i64,
}

/// How one dimension of an array is distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// `MPI_DISTRIBUTE_NONE`: the dimension is not distributed.
    None,
    /// `MPI_DISTRIBUTE_BLOCK`: each process has at most one block, by default an even share.
    Block,
    /// `MPI_DISTRIBUTE_CYCLIC`: blocks go to the processes in turn. By default a block is one
    /// element.
    Cyclic,
}

/// Builds from the fastest dimension outwards. `select` is given a dimension and one of its
/// elements, and returns the part wanted and the dimension's whole length.
fn nest(
    element: &Typemap,
    dimensions: usize,
    order: Order,
    select: impl Fn(usize, &Typemap) -> Result<(Typemap, i64)>,
) -> Result<Typemap> {
    ensure!(dimensions > 0, Dims, "an array needs at least one dimension");
    (0..dimensions).try_fold(element.clone(), |element, depth| {
        let axis = if order == Order::RowMajor { dimensions - 1 - depth } else { depth };
        let (part, size) = select(axis, &element)?;
        part.resized(0, element.extents(size)?)
    })
}

impl Subarray {
    pub(super) fn compile(&self, element: &Typemap) -> Result<Typemap> {
        nest(element, self.axes.len(), self.order, |axis, element| {
            let Slice { size, start, length } = self.axes[axis];
            ensure!(
                start >= 0 && (0..=size).contains(&length) && start <= size - length,
                Arg,
                "in dimension {axis}, {length} elements from index {start} do not lie within the \
                 array's {size}"
            );
            Ok((element.array(length)?.shifted(element.extents(start)?)?, size))
        })
    }
}

impl Darray {
    pub(super) fn compile(&self, element: &Typemap) -> Result<Typemap> {
        let Self { processes, rank, ref axes, order } = *self;
        let grid = |axes: &[Deal]| {
            let grow = |grid: i64, axis: &Deal| grid.saturating_mul(axis.processes.max(0));
            axes.iter().fold(1, grow)
        };
        ensure!(
            (0..processes).contains(&rank),
            Rank,
            "rank {rank} is not among the grid's {processes} processes"
        );
        let places = grid(axes);
        ensure!(
            places == processes,
            Arg,
            "the grid's lengths must be positive and multiply to {processes}, not {places}"
        );
        nest(element, axes.len(), order, |axis, element| {
            let dimension = &axes[axis];
            let place = rank / grid(&axes[axis + 1..]) % dimension.processes;
            Ok((dimension.share(dimension.block_length(axis)?, place, element)?, dimension.size))
        })
    }
}

impl Deal {
    fn block_length(&self, axis: usize) -> Result<i64> {
        let Self { size, processes, .. } = *self;
        ensure!(size >= 0, Arg, "dimension {axis} has length {size}, which is negative");
        let even_share = (size as u64).div_ceil(processes as u64).max(1) as i64;
        let least = match self.distribution {
            Distribution::None => {
                ensure!(
                    processes == 1,
                    Arg,
                    "dimension {axis} is not distributed, so it needs 1 process, not {processes}"
                );
                return Ok(even_share);
            }
            Distribution::Block => even_share,
            Distribution::Cyclic => 1,
        };
        let block = self.block.unwrap_or(least);
        ensure!(
            block >= least,
            Arg,
            "dimension {axis} has blocks of {block}, but needs blocks of at least {least}"
        );
        Ok(block)
    }

    /// The share of the process at index `place`. Every distribution is cyclic with a suitable
    /// block, so a share is some whole blocks and then perhaps a short one.
    fn share(&self, block: i64, place: i64, element: &Typemap) -> Result<Typemap> {
        let cycle = checked(block.checked_mul(self.processes))?;
        let first = (block * place).min(self.size);
        let (cycles, rest) = ((self.size - first) / cycle, (self.size - first) % cycle);
        let (whole, short) = if rest >= block { (cycles + 1, 0) } else { (cycles, rest) };
        let blocks = element.array(block)?.repeated(whole, element.extents(cycle)?);
        let tail = element.array(short)?.shifted(element.extents(cycles * cycle)?);
        Typemap::joined([blocks, tail])?.shifted(element.extents(first)?)
    }
}
