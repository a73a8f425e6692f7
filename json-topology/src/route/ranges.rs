//! The cheapest forwarding table for one node, by dynamic programming over its columns.

use k2mpi_k2h::plan::FORWARDING_ENTRIES;

use crate::wiring::SRIO_PORTS;

/// The cost of a choice that is ruled out. Sums of it stay far from overflow, as they saturate here.
pub(super) const IMPOSSIBLE: i64 = i64::MAX / 4;

pub(super) const PORTS: usize = SRIO_PORTS as usize;

/// Tables are told apart by their entries: 1 to 8, or more.
const SIZES: usize = FORWARDING_ENTRIES + 1;

/// What a stretch of IDs costs by each of a node's exits.
pub(super) type Costs = [i64; PORTS];

/// What entries cost.
#[derive(Clone, Copy)]
pub(super) struct EntryPrices {
    /// Each entry.
    pub any: i64,
    /// On top of that, each that the hardware does not have.
    pub excess: i64,
}

impl EntryPrices {
    pub fn of_table(self, entries: usize) -> i64 {
        self.any * entries as i64 + self.excess * entries.saturating_sub(FORWARDING_ENTRIES) as i64
    }

    /// The price of opening a range in a table of the size `from`, and the size that it then has.
    fn opening(self, from: usize) -> (i64, usize) {
        let to = (from + 1).min(SIZES - 1);
        (self.any + if to == SIZES - 1 { self.excess } else { 0 }, to)
    }
}

/// The exit for each stretch that makes the sum of `costs` and the entries' prices least.
pub(super) fn cheapest(costs: &[Costs], exits: usize, prices: EntryPrices) -> Vec<usize> {
    // For each stretch: the least cost of a table so far, by its last exit and its size.
    let mut best: Vec<[[i64; SIZES]; PORTS]> = Vec::with_capacity(costs.len());
    let mut last = [[IMPOSSIBLE; SIZES]; PORTS];
    let mut opened = [IMPOSSIBLE; SIZES];
    opened[0] = 0;
    for stretch in costs {
        let mut least = [IMPOSSIBLE; SIZES];
        for (by_size, &cost) in last.iter_mut().zip(&stretch[..exits]) {
            for size in 0..SIZES {
                by_size[size] = (by_size[size].min(opened[size]) + cost).min(IMPOSSIBLE);
                least[size] = least[size].min(by_size[size]);
            }
        }
        best.push(last);
        opened = [IMPOSSIBLE; SIZES];
        for (from, cost) in least.into_iter().enumerate() {
            let (price, to) = prices.opening(from);
            opened[to] = opened[to].min(cost + price);
        }
    }

    let states = || (0..exits).flat_map(|exit| (0..SIZES).map(move |size| (exit, size)));
    let (mut exit, mut size) =
        states().min_by_key(|&(exit, size)| last[exit][size]).unwrap_or((0, 0));
    let mut choices = vec![exit; costs.len()];
    for index in (1..costs.len()).rev() {
        let (earlier, so_far) = (&best[index - 1], best[index][exit][size] - costs[index][exit]);
        if earlier[exit][size] != so_far {
            let leads_here = |&(exit, from): &(usize, usize)| {
                prices.opening(from) == (so_far - earlier[exit][from], size)
            };
            (exit, size) = states().find(leads_here).expect("each cost came from some state");
        }
        choices[index - 1] = exit;
    }
    choices
}
