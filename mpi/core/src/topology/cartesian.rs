//! Grids and tori. Ranks are numbered in row-major order.

use alloc::vec;
use alloc::vec::Vec;

use super::Edge;
use crate::{Result, ensure, error};

/// One dimension of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of processes along this dimension.
    pub length: usize,
    /// Whether the dimension wraps round.
    pub periodic: bool,
}

impl Axis {
    fn wrapped(self, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.length as i64);
        (self.periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

/// A grid of processes, with any number of dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    axes: Vec<Axis>,
}

impl Cartesian {
    /// Fails if an axis is empty, or there are more points than ranks can number.
    pub fn new(axes: Vec<Axis>) -> Result<Self> {
        let size = axes.iter().fold(1usize, |size, axis| size.saturating_mul(axis.length));
        ensure!(size > 0, Dims, "each dimension of a grid needs a length of at least 1, not 0");
        ensure!(size <= i32::MAX as usize, Dims, "a grid has at most {} points", i32::MAX);
        Ok(Self { axes })
    }

    /// The grid's dimensions (`MPI_Cart_get`).
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// The number of processes in the grid.
    pub fn size(&self) -> usize {
        self.stride(0)
    }

    /// The product of the lengths of the dimensions from `first` on.
    fn stride(&self, first: usize) -> usize {
        self.axes[first..].iter().map(|axis| axis.length).product()
    }

    fn coordinate(&self, rank: usize, dimension: usize) -> usize {
        rank / self.stride(dimension + 1) % self.axes[dimension].length
    }

    /// The coordinates of `rank` (`MPI_Cart_coords`).
    pub fn coordinates(&self, rank: usize) -> Result<Vec<usize>> {
        let size = self.size();
        ensure!(rank < size, Rank, "rank {rank} is not among the grid's {size}");
        Ok((0..self.axes.len()).map(|dimension| self.coordinate(rank, dimension)).collect())
    }

    /// The rank at `coordinates` (`MPI_Cart_rank`). They wrap round in periodic dimensions.
    pub fn rank_at(&self, coordinates: &[i64]) -> Result<usize> {
        self.check_one_each(coordinates.len())?;
        self.axes.iter().zip(coordinates).enumerate().try_fold(0, |rank, (i, (axis, &at))| {
            let last = axis.length - 1;
            let outside = || error!(Arg, "coordinate {i} is {at}, but must be from 0 to {last}");
            Ok(rank * axis.length + axis.wrapped(at).ok_or_else(outside)?)
        })
    }

    /// The source and the destination of a shift by `distance` along `dimension`, as seen by `rank`
    /// (`MPI_Cart_shift`). `None` means beyond the edge.
    pub fn shift(
        &self,
        rank: usize,
        dimension: usize,
        distance: i32,
    ) -> Result<(Option<usize>, Option<usize>)> {
        let (count, distance) = (self.axes.len(), i64::from(distance));
        ensure!(dimension < count, Arg, "dimension {dimension} is not among the grid's {count}");
        Ok((self.step(rank, dimension, -distance), self.step(rank, dimension, distance)))
    }

    fn step(&self, rank: usize, dimension: usize, distance: i64) -> Option<usize> {
        let (here, stride) = (self.coordinate(rank, dimension), self.stride(dimension + 1));
        let there = self.axes[dimension].wrapped(distance + here as i64)?;
        Some(rank - here * stride + there * stride)
    }

    /// The neighbour below and the one above, in each dimension.
    pub(super) fn neighbors(&self, rank: usize) -> impl Iterator<Item = Option<usize>> {
        (0..self.axes.len()).flat_map(move |i| [-1, 1].map(|distance| self.step(rank, i, distance)))
    }

    /// An edge from each process to each of its neighbours.
    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        (0..self.size()).flat_map(|from| {
            self.neighbors(from).flatten().map(move |to| Edge { from, to, weight: 1 })
        })
    }

    /// The sub-grid of the dimensions to `keep`, and a number that identifies the copy of it that
    /// contains `rank` (`MPI_Cart_sub`).
    pub fn sub(&self, rank: usize, keep: &[bool]) -> Result<(Self, usize)> {
        self.check_one_each(keep.len())?;
        let (kept, dropped): (Vec<_>, Vec<_>) = (0..keep.len()).partition(|&i| keep[i]);
        let copy = dropped.iter().map(|&i| self.coordinate(rank, i) * self.stride(i + 1)).sum();
        Ok((Self { axes: kept.iter().map(|&i| self.axes[i]).collect() }, copy))
    }

    fn check_one_each(&self, given: usize) -> Result<()> {
        let count = self.axes.len();
        ensure!(given == count, Dims, "{count} dimensions need as many values, not {given}");
        Ok(())
    }
}

/// Replaces each 0 in `lengths` so that their product is `processes` (`MPI_Dims_create`). The new
/// lengths fall from first to last, and are as close to each other as they can be.
///
/// ```
/// let mut lengths = [0, 3, 0];
/// k2mpi_core::topology::balanced_dimensions(36, &mut lengths)?;
/// assert_eq!(lengths, [4, 3, 3]);
/// # Ok::<(), k2mpi_core::Error>(())
/// ```
pub fn balanced_dimensions(processes: usize, lengths: &mut [usize]) -> Result<()> {
    ensure!(processes > 0, Arg, "a grid needs at least 1 process, not 0");
    let fixed =
        lengths.iter().fold(1usize, |product, &length| product.saturating_mul(length.max(1)));
    let free = lengths.iter().filter(|&&length| length == 0).count();
    ensure!(
        processes.is_multiple_of(fixed) && (free > 0 || fixed == processes),
        Dims,
        "the given lengths make {fixed} points, which cannot be extended to {processes}"
    );
    let rest = processes / fixed;
    let mut divisors: Vec<_> = (1..=rest.isqrt()).filter(|&d| rest.is_multiple_of(d)).collect();
    divisors.extend(divisors.clone().iter().rev().map(|d| rest / d));
    let mut search = Factoring { divisors, trial: Vec::new(), best: vec![rest], count: free };
    search.extend(rest);
    let mut factors = search.best.into_iter();
    for length in lengths.iter_mut().filter(|length| **length == 0) {
        *length = factors.next().unwrap_or(1);
    }
    Ok(())
}

/// A branch-and-bound search for `count` factors, in descending order, with the least *spread*: the
/// largest factor minus the smallest. Lists of factors leave out the 1s.
struct Factoring {
    /// All divisors of the product, in ascending order.
    divisors: Vec<usize>,
    trial: Vec<usize>,
    best: Vec<usize>,
    count: usize,
}

impl Factoring {
    fn spread(&self, factors: &[usize]) -> usize {
        let least = factors.get(self.count.wrapping_sub(1)).unwrap_or(&1);
        factors.first().unwrap_or(&1) - least
    }

    /// Whether `trial` beats `best`. With equal spreads, the one with larger small factors wins.
    fn trial_is_best(&self) -> bool {
        let by_spread = self.spread(&self.best).cmp(&self.spread(&self.trial));
        let by_count = self.trial.len().cmp(&self.best.len());
        by_spread.then(by_count).then(self.trial.iter().rev().cmp(self.best.iter().rev())).is_gt()
    }

    /// Tries each way to finish the trial with factors of `rest`.
    fn extend(&mut self, rest: usize) {
        if rest == 1 && self.trial_is_best() {
            self.best.clone_from(&self.trial);
        }
        let slots = (self.count - self.trial.len()).min(usize::BITS as usize) as u32;
        let limit = self.trial.last().map_or(rest, |&last| last.min(rest));
        for index in 1..self.divisors.partition_point(|&divisor| divisor <= limit) {
            let factor = self.divisors[index];
            // No later factor is greater than this, so it bounds the spread from below.
            if self.trial.first().is_some_and(|first| first - factor > self.spread(&self.best)) {
                continue;
            }
            if factor > 1 && rest.is_multiple_of(factor) && factor.saturating_pow(slots) >= rest {
                self.trial.push(factor);
                self.extend(rest / factor);
                self.trial.pop();
            }
        }
    }
}
