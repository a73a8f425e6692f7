//! Ordering the targets so that those which are routed alike have neighbouring IDs, and so share
//! ranges. That is a travelling salesman's problem, solved here by local moves.

use super::random::Random;
use super::routes::Routes;

/// The most stops that are moved elsewhere in one piece.
const LONGEST_MOVE: usize = 4;

/// The distance between each two stops of the tour. One more stop, at distance 0 from all others,
/// stands before the first and after the last.
pub(super) struct TourCosts {
    table: Vec<Vec<i32>>,
}

impl TourCosts {
    pub fn new(stops: usize, measure: impl Fn(usize, usize) -> i32) -> Self {
        let mut table = vec![vec![0; stops + 1]; stops + 1];
        for (a, b) in (0..stops).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let costs = measure(a, b);
            (table[a][b], table[b][a]) = (costs, costs);
        }
        Self { table }
    }

    /// A good order: from a random stop always on to the nearest, and then improved.
    pub fn order(&self, random: &mut Random) -> Vec<usize> {
        let mut order = random.permutation(self.table.len() - 1);
        for next in 1..order.len() {
            let from = &self.table[order[next - 1]];
            let nearest = (next..order.len()).min_by_key(|&at| from[order[at]]).unwrap_or(next);
            order.swap(next, nearest);
        }
        self.improve(&order, |_| false)
    }

    /// A better order, in which pinned stops have kept their places.
    fn improve(&self, order: &[usize], is_pinned: impl Fn(usize) -> bool) -> Vec<usize> {
        let outside = order.len();
        let mut tour = [&[outside], order, &[outside]].concat();
        let pins: Vec<_> =
            (0..tour.len()).filter(|&at| tour[at] == outside || is_pinned(tour[at])).collect();
        for ends in pins.windows(2) {
            let leg = &mut tour[ends[0]..=ends[1]];
            while self.reverse_stretches(leg) | self.move_stretches(leg) {}
        }
        tour[1..=outside].to_vec()
    }

    /// One pass of 2-opt. Returns whether it gained.
    fn reverse_stretches(&self, leg: &mut [usize]) -> bool {
        let table = &self.table;
        let mut gained = false;
        for first in 1..leg.len() - 1 {
            for last in first + 1..leg.len() - 1 {
                let (a, b, c, d) = (leg[first - 1], leg[first], leg[last], leg[last + 1]);
                if table[a][c] + table[b][d] < table[a][b] + table[c][d] {
                    leg[first..=last].reverse();
                    gained = true;
                }
            }
        }
        gained
    }

    /// One pass of Or-opt, which moves a few stops elsewhere. Returns whether it gained.
    fn move_stretches(&self, leg: &mut [usize]) -> bool {
        let table = &self.table;
        let mut gained = false;
        for length in 1..=LONGEST_MOVE {
            for first in 1..leg.len().saturating_sub(length) {
                let end = first + length;
                let (a, b, c, d) = (leg[first - 1], leg[first], leg[end - 1], leg[end]);
                let saved = table[a][b] + table[c][d] - table[a][d];
                let gains = |&at: &usize| {
                    let (x, y) = (leg[at - 1], leg[at]);
                    table[b][x] + table[c][y] - table[x][y] < saved
                };
                match (1..first).chain(end + 1..leg.len()).find(gains) {
                    Some(at) if at < first => leg[at..end].rotate_right(length),
                    Some(at) => leg[first..at].rotate_left(length),
                    None => continue,
                }
                gained = true;
            }
        }
        gained
    }
}

/// Reorders the columns to save entries, most where they are dearest. No route changes.
/// `prices` and `is_pinned` are by vertex. Returns the steps taken.
pub(super) fn renumber(
    routes: &mut Routes,
    prices: &[i64],
    is_pinned: &[bool],
    random: &mut Random,
) -> u64 {
    let dearest = prices.iter().copied().max().unwrap_or(0).max(1);
    let weights: Vec<_> =
        prices.iter().map(|price| 1 + (price * 30_000 / dearest) as u16).collect();
    let last = routes.targets.len() - 1;
    let exits_of = |column: usize| {
        let mut exits: Vec<_> = routes.column(column).iter().map(|cell| cell.forward).collect();
        // The target's own cell is free. Siding with a neighbour, it hides no edge of a range.
        let beside = random.pick(&[column.abs_diff(1).min(last), (column + 1).min(last)]);
        let target = routes.targets[column];
        exits[target] = routes.cell(beside, target).forward;
        exits
    };
    let columns: Vec<_> = routes.columns().map(exits_of).collect();
    let costs = TourCosts::new(columns.len(), |a, b| {
        let cells = columns[a].iter().zip(&columns[b]).zip(&weights);
        cells.map(|((x, y), &weight)| i32::from(if x == y { 0 } else { weight })).sum()
    });
    let order: Vec<_> = routes.columns().collect();
    routes.reorder(&costs.improve(&order, |column| is_pinned[routes.targets[column]]));
    (columns.len() as u64).pow(2) * (8 + weights.len() as u64 / 24)
}
