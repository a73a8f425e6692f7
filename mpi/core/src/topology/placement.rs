//! Rank reordering by distances alone: maps ranks to processes, so that neighbours are close. It
//! serves graphs, and grids whose links are not known.
//!
//! This is the quadratic assignment problem, so the search is a heuristic. It improves both the
//! given order and a greedy one by pairwise swaps, and keeps the better.

use alloc::vec;
use alloc::vec::Vec;

use super::Edge;

/// Roughly how many distances the search may look up, which bounds its time.
const EFFORT: usize = 1 << 22;

/// Returns the process that should take each of `size` ranks. It minimises the sum over `edges` of
/// weight times `distance` as well as it can, and changes the order only if that lowers the sum.
pub fn place(
    size: usize,
    edges: impl IntoIterator<Item = Edge>,
    distance: impl Fn(usize, usize) -> u32,
) -> Vec<usize> {
    let mut links = vec![Vec::new(); size];
    for Edge { from, to, weight } in edges.into_iter().filter(|edge| edge.from != edge.to) {
        links[from].push((to, weight));
        links[to].push((from, weight));
    }
    let search = Search { links, distance };
    let candidates = [(0..size).collect(), search.greedy()].map(|order| search.improved(order));
    let total = |order: &Vec<usize>| (0..size).map(|rank| search.cost(order, rank)).sum::<u128>();
    candidates.into_iter().min_by_key(total).unwrap_or_default()
}

struct Search<D> {
    /// Each rank's neighbours, with weights, whichever way the edges point.
    links: Vec<Vec<(usize, u32)>>,
    distance: D,
}

const UNPLACED: usize = usize::MAX;

impl<D: Fn(usize, usize) -> u32> Search<D> {
    /// The cost of the edges from `rank` to the ranks already placed, if `process` takes it.
    fn cost_at(&self, order: &[usize], rank: usize, process: usize) -> u128 {
        let placed = self.links[rank].iter().filter(|&&(other, _)| order[other] != UNPLACED);
        let cost = |&(other, weight): &(usize, u32)| {
            u128::from(u64::from(weight) * u64::from((self.distance)(process, order[other])))
        };
        placed.map(cost).sum()
    }

    fn cost(&self, order: &[usize], rank: usize) -> u128 {
        self.cost_at(order, rank, order[rank])
    }

    /// Repeatedly takes the rank with the most edge weight to those already placed, and puts it on
    /// the free process that is nearest to them.
    fn greedy(&self) -> Vec<usize> {
        let size = self.links.len();
        let (mut order, mut affinity) = (vec![UNPLACED; size], vec![0u64; size]);
        let mut free: Vec<_> = (0..size).collect();
        while let Some(rank) =
            (0..size).rev().filter(|&r| order[r] == UNPLACED).max_by_key(|&r| affinity[r])
        {
            let nearest = (0..free.len()).min_by_key(|&i| self.cost_at(&order, rank, free[i]));
            order[rank] = free.remove(nearest.unwrap_or(0));
            self.links[rank]
                .iter()
                .for_each(|&(other, weight)| affinity[other] += u64::from(weight));
        }
        order
    }

    /// Swaps pairs for as long as that helps and the effort allows.
    fn improved(&self, mut order: Vec<usize>) -> Vec<usize> {
        let size = order.len();
        let (mut effort, mut without_gain) = (0, 0);
        for a in (0..size).cycle() {
            if without_gain == size || effort > EFFORT {
                break;
            }
            without_gain += 1;
            for b in a + 1..size {
                let before = self.cost(&order, a) + self.cost(&order, b);
                order.swap(a, b);
                if self.cost(&order, a) + self.cost(&order, b) < before {
                    without_gain = 0;
                } else {
                    order.swap(a, b);
                }
                effort += 1 + 2 * (self.links[a].len() + self.links[b].len());
            }
        }
        order
    }
}
