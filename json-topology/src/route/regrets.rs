//! Reordering the targets while the tables may give way.
//!
//! A cell's *regret* for an exit is what that exit costs more than its best. An order of the columns
//! costs the regrets and entries of the cheapest tables for it. Unlike [`numbering`](super::numbering),
//! this sees that two columns make good neighbours if they differ only where it hardly matters.

use std::ops::Range;

use super::graph::Graph;
use super::random::Random;
use super::ranges::{Costs, PORTS};
use super::traffic::HOP;

/// Nodes in a block. The compiler turns loops over them into vector instructions.
const LANES: usize = 16;

/// Costs are kept in this unit, and up to so many of it that sums of them fit 16 bits.
const UNIT: i64 = HOP / 8;
const MOST_UNITS: i64 = 8000;

/// A move brings together two targets that are at most this many hops apart.
const FARTHEST_PARTNER: usize = 5;

/// A cost for each exit, then for each node.
type Block = [[i16; LANES]; PORTS];

pub(super) struct Regrets {
    /// The blocks of each column.
    columns: Vec<Vec<Block>>,
    /// The price of an entry, for each node of each block.
    prices: Vec<[i16; LANES]>,
    /// The work done so far.
    pub steps: u64,
}

/// The cheapest tables for the first so many columns from one end of the order.
struct Prefixes {
    /// By length: what they cost.
    totals: Vec<i64>,
    /// Blocks for each length: how much more it costs to go on by each exit.
    ends: Vec<Block>,
}

fn units(cost: i64) -> i16 {
    (cost / UNIT).min(MOST_UNITS) as i16
}

impl Regrets {
    pub fn new(graph: &Graph) -> Self {
        let blocks = graph.vertices.len().div_ceil(LANES);
        let columns = vec![vec![Block::default(); blocks]; graph.targets.len()];
        Self { columns, prices: vec![[0; LANES]; blocks], steps: 0 }
    }

    pub fn set_costs(&mut self, column: usize, node: usize, costs: &Costs) {
        let least = costs.iter().copied().min().unwrap_or(0);
        for (by_node, cost) in self.columns[column][node / LANES].iter_mut().zip(costs) {
            by_node[node % LANES] = units(cost - least);
        }
    }

    pub fn set_entry_price(&mut self, node: usize, price: i64) {
        self.prices[node / LANES][node % LANES] = units(price);
    }

    /// Tries so many moves, each of which may lose up to `tolerance`. Returns the new order of the
    /// columns, whose `targets` these are.
    pub fn reorder(
        &mut self,
        graph: &Graph,
        targets: &[usize],
        moves: usize,
        tolerance: i64,
        random: &mut Random,
    ) -> Vec<usize> {
        let (count, blocks) = (targets.len(), self.prices.len());
        let mut order: Vec<_> = (0..count).collect();
        let mut end = vec![Block::default(); blocks];
        let [mut left, mut right] =
            [(); 2].map(|()| Prefixes { totals: vec![0], ends: end.clone() });
        self.grow(&mut left, order.iter());
        let mut present = left.totals[count];
        let mut moved = Vec::new();
        // Going along the order, most of the prefixes stay true from one move to the next.
        for place in (0..moves).map(|it| it * count / moves) {
            let near = wander(graph, targets[order[place]], random);
            let partner = order.iter().position(|&it| targets[it] == near).unwrap_or(place);
            self.steps += 20 + count as u64 / 8;
            let Some(span) = propose(&order, place, partner, &mut moved, random) else { continue };
            self.grow(&mut left, order[..span.start].iter());
            self.grow(&mut right, order[span.end..].iter().rev());
            let after = count - span.end;
            let mut total = left.totals[span.start] + right.totals[after];
            end.copy_from_slice(&left.ends[span.start * blocks..][..blocks]);
            for &column in &moved {
                total += append(&mut end, &self.columns[column], &self.prices);
            }
            total += append(&mut end, &right.ends[after * blocks..], &self.prices);
            self.steps += (3 * (span.len() + 2) * blocks) as u64;
            if (total - present) * UNIT < random.below(tolerance as usize + 1) as i64 {
                present = total;
                for (prefixes, length) in [(&mut left, span.start), (&mut right, after)] {
                    prefixes.totals.truncate(length + 1);
                    prefixes.ends.truncate((length + 1) * blocks);
                }
                order[span].copy_from_slice(&moved);
            }
        }
        order
    }

    /// Adds the prefixes of `columns` that are missing.
    fn grow<'c>(&mut self, prefixes: &mut Prefixes, columns: impl Iterator<Item = &'c usize>) {
        let blocks = self.prices.len();
        for (length, &column) in columns.enumerate().skip(prefixes.totals.len() - 1) {
            prefixes.ends.extend_from_within(length * blocks..);
            let end = &mut prefixes.ends[(length + 1) * blocks..];
            let added = append(end, &self.columns[column], &self.prices);
            prefixes.totals.push(prefixes.totals[length] + added);
            self.steps += 4 * blocks as u64;
        }
    }
}

/// One step of Viterbi's algorithm, for every node's table. Returns the cost that the column adds.
fn append(end: &mut [Block], column: &[Block], prices: &[[i16; LANES]]) -> i64 {
    // Nothing overflows here, and checks for it would keep the loop from being vectorised.
    let mut totals = [0_i32; LANES];
    for ((end, regrets), prices) in end.iter_mut().zip(column).zip(prices) {
        for lane in 0..LANES {
            let sums: [i16; PORTS] =
                std::array::from_fn(|port| end[port][lane].wrapping_add(regrets[port][lane]));
            let least = sums.into_iter().fold(i16::MAX, i16::min);
            for port in 0..PORTS {
                end[port][lane] = sums[port].wrapping_sub(least).min(prices[lane]);
            }
            totals[lane] = totals[lane].wrapping_add(least.into());
        }
    }
    totals.into_iter().fold(0, i32::wrapping_add).into()
}

/// The end of a short random walk.
fn wander(graph: &Graph, origin: usize, random: &mut Random) -> usize {
    (0..=random.below(FARTHEST_PARTNER)).fold(origin, |vertex, _| {
        let exits = graph.exits(vertex);
        graph.head(exits.start + random.below(exits.len()))
    })
}

/// Picks a span of `order` between two places, and sets `moved` to it either reversed, or with a few
/// columns taken from one end to the other.
fn propose(
    order: &[usize],
    place: usize,
    partner: usize,
    moved: &mut Vec<usize>,
    random: &mut Random,
) -> Option<Range<usize>> {
    let (low, high) = (place.min(partner), place.max(partner));
    let (mut start, mut end) = random.pick(&[(low + 1, high + 1), (low, high), (low, high + 1)]);
    let reverses = random.below(4) == 0;
    if reverses && random.below(8) == 0 {
        (start, end) = random.pick(&[(0, end), (start, order.len())]);
    }
    if end < start + 2 {
        return None;
    }
    moved.clear();
    moved.extend_from_slice(&order[start..end]);
    if reverses {
        moved.reverse();
        return Some(start..end);
    }
    let longest = random.pick(&[2, 4, 8, 16]).min(moved.len() - 1);
    let length = 1 + random.below(longest);
    let piece = if random.below(2) == 0 {
        moved.rotate_right(length);
        &mut moved[..length]
    } else {
        moved.rotate_left(length);
        &mut moved[end - start - length..]
    };
    if random.below(2) == 0 {
        piece.reverse();
    }
    Some(start..end)
}
