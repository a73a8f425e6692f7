//! Lays a grid along the fabric: chooses each rank's process so that a halo exchange, one message
//! from every rank to each neighbour, puts as little as it can on the busiest link.
//!
//! [`tiling`] makes many orders that follow the shape of the wiring, [`loads`] judges them by the
//! routes that messages really take, and [`swaps`] improves the best. Effort is counted in steps and
//! all arithmetic is on integers, so every rank of every run gets the same order.

mod loads;
mod swaps;
mod tiling;

use alloc::vec::Vec;

use k2mpi_btl::network::Network;
use loads::Loads;
use rand_xoshiro::Xoshiro128PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

use super::Cartesian;

/// Where a process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    /// The number of its module.
    pub module: u32,
    /// Its host in the [`Network`].
    pub host: usize,
}

/// Returns the process that should take each rank of `grid`, as an index into `sites`. There must be
/// enough of them. The order changes only for a less busy busiest link, or for one as busy and less
/// load on the others.
pub fn embed(grid: &Cartesian, network: &Network, sites: &[Site]) -> Vec<usize> {
    let neighbors = (0..grid.size())
        .map(|rank| grid.neighbors(rank).flatten().filter(|&it| it != rank).collect())
        .collect();
    let problem = Problem { grid, network, sites, neighbors };
    let (mut loads, mut random) = (Loads::new(&problem), Random::new());

    let given: Vec<_> = (0..grid.size()).collect();
    let mut best = (loads.set(&given), given);
    if best.0.busiest == 0 {
        return best.1;
    }
    let mut start = best.clone();
    tiling::for_each_order(&problem, &mut random, |order| {
        let score = loads.set(&order);
        // Swaps can relieve a single busy link, but cannot mend a poor whole.
        if score.squares < start.0.squares {
            start = (score, order.clone());
        }
        if score < best.0 {
            best = (score, order);
        }
    });
    let improved = swaps::improved(&problem, &mut loads, &mut random, start.1);
    if loads.set(&improved) < best.0 { improved } else { best.1 }
}

struct Problem<'a> {
    grid: &'a Cartesian,
    network: &'a Network,
    /// By process.
    sites: &'a [Site],
    /// By rank: the other end of each message that it sends. It receives as many from each.
    neighbors: Vec<Vec<usize>>,
}

/// The indices of `keys`, in a group for each key.
fn grouped<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<Vec<usize>> {
    let mut keyed: Vec<_> = keys.zip(0..).collect();
    keyed.sort_unstable();
    keyed.chunk_by(|a, b| a.0 == b.0).map(|group| group.iter().map(|it| it.1).collect()).collect()
}

/// Choices that are the same on 32 and 64 bits.
struct Random(Xoshiro128PlusPlus);

impl Random {
    fn new() -> Self {
        Self(Xoshiro128PlusPlus::seed_from_u64(0))
    }

    fn below(&mut self, count: usize) -> usize {
        ((u64::from(self.0.next_u32()) * count as u64) >> 32) as usize
    }

    fn pick(&mut self, items: &[usize]) -> Option<usize> {
        items.get(self.below(items.len())).copied()
    }
}
