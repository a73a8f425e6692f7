//! Choosing which process plays which rank of a topology, so that neighbours are near each other.
//!
//! This is the quadratic assignment problem, so the search is a heuristic: it improves both the
//! given order and a greedy one by swaps, and keeps the better.

use alloc::vec;
use alloc::vec::Vec;

use super::Edge;

/// Roughly how many distances the search may look up, which bounds its time.
const EFFORT: usize = 1 << 22;

/// For each of `size` ranks, the process that should play it. The sum over `edges` of weight times
/// `distance` is as low as could be found, and the order changes only if that lowers it.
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
    /// The cost of `rank`'s edges to those already placed, were `process` to play it.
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

    /// Places next the rank most tied to those already placed, on the free process nearest them.
    fn greedy(&self) -> Vec<usize> {
        let size = self.links.len();
        let (mut order, mut ties) = (vec![UNPLACED; size], vec![0u64; size]);
        let mut free: Vec<_> = (0..size).collect();
        while let Some(rank) =
            (0..size).rev().filter(|&r| order[r] == UNPLACED).max_by_key(|&r| ties[r])
        {
            let nearest = (0..free.len()).min_by_key(|&i| self.cost_at(&order, rank, free[i]));
            order[rank] = free.remove(nearest.unwrap_or(0));
            self.links[rank].iter().for_each(|&(other, weight)| ties[other] += u64::from(weight));
        }
        order
    }

    /// Swaps pairs for as long as that helps and the effort allows.
    fn improved(&self, mut order: Vec<usize>) -> Vec<usize> {
        let size = order.len();
        let (mut effort, mut tried_in_vain) = (0, 0);
        for a in (0..size).cycle() {
            if tried_in_vain == size || effort > EFFORT {
                break;
            }
            tried_in_vain += 1;
            for b in a + 1..size {
                let before = self.cost(&order, a) + self.cost(&order, b);
                order.swap(a, b);
                if self.cost(&order, a) + self.cost(&order, b) < before {
                    tried_in_vain = 0;
                } else {
                    order.swap(a, b);
                }
                effort += 1 + 2 * (self.links[a].len() + self.links[b].len());
            }
        }
        order
    }
}
