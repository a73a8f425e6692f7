//! The search's main move: a vertex takes the cheapest routes, while all others keep theirs.

use std::ops::Range;

use super::ranges::{self, Costs, EntryPrices, IMPOSSIBLE};
use super::traffic::{HOP, LoadedRoutes};

/// The most that a cell counts for by itself, so that no idle cells outweigh a real request's penalty.
const MOST_IDLE_BIAS: i64 = 30 * HOP;

/// Rechooses the table of `vertex`, and the first hop of its own requests, for a window of the
/// columns. Returns the window in which it gained enough for its neighbours to look again.
pub(super) fn reroute(
    traffic: &mut LoadedRoutes,
    vertex: usize,
    window: Range<usize>,
    prices: EntryPrices,
) -> Range<usize> {
    let mut costs_by_exit = ExitCosts::new(traffic, vertex, window);
    if traffic.graph.vertices[vertex].is_switch() {
        costs_by_exit.choose_switch_routes(traffic);
    } else {
        costs_by_exit.choose_ranges(traffic, prices);
        costs_by_exit.choose_first_hops(traffic);
    }
    costs_by_exit.gained
}

/// The least window that holds both. `other` is not empty.
pub(super) fn hull(window: &Range<usize>, other: Range<usize>) -> Range<usize> {
    if window.is_empty() { other } else { window.start.min(other.start)..window.end.max(other.end) }
}

/// What each exit of a vertex costs, for each column of a window.
struct ExitCosts {
    vertex: usize,
    exits: Range<usize>,
    window: Range<usize>,
    costs_by_exit: Vec<ExitCost>,
    gained: Range<usize>,
}

#[derive(Clone, Copy)]
struct ExitCost {
    /// For one request, from the exit onwards.
    onward: i64,
    /// For all the requests in transit.
    transit: i64,
    /// A small cost for a worse exit, whatever the load. A cell that no request uses must still
    /// point somewhere good, or no request ever will use it.
    idle_bias: i64,
}

impl ExitCost {
    const LOOP: Self = Self { onward: IMPOSSIBLE, transit: IMPOSSIBLE, idle_bias: 0 };

    fn total(&self) -> i64 {
        self.transit + self.idle_bias
    }
}

impl ExitCosts {
    fn new(traffic: &mut LoadedRoutes, vertex: usize, window: Range<usize>) -> Self {
        let graph = traffic.graph;
        let exits = graph.exits(vertex);
        let mut costs_by_exit = vec![ExitCost::LOOP; window.len() * exits.len()];
        for (column, costs_by_exit) in window.clone().zip(costs_by_exit.chunks_mut(exits.len())) {
            if traffic.routes.targets[column] == vertex {
                continue;
            }
            let transit = i64::from(traffic.routes.cell(column, vertex).transit);
            let mut least = IMPOSSIBLE;
            for (exit, exit_cost) in exits.clone().zip(costs_by_exit.iter_mut()) {
                if let Some(onward) = traffic.cost(column, vertex, exit) {
                    *exit_cost = ExitCost { onward, transit: transit * onward, idle_bias: 0 };
                    least = least.min(onward);
                }
            }
            costs_by_exit
                .iter_mut()
                .for_each(|it| it.idle_bias = (it.onward - least).min(MOST_IDLE_BIAS));
            let present = usize::from(traffic.routes.cell(column, vertex).forward);
            for (_, other) in
                exits.clone().zip(costs_by_exit.iter_mut()).filter(|it| it.0 != present)
            {
                other.idle_bias += traffic.inertia * (1 + transit);
            }
            let sides = exits.clone().filter(|_| transit > 0);
            for (entrance, count) in
                sides.map(|it| traffic.arrivals(column, it)).filter(|it| it.1 > 0)
            {
                for (exit, exit_cost) in exits.clone().zip(costs_by_exit.iter_mut()) {
                    exit_cost.transit +=
                        i64::from(count) * traffic.penalties[graph.turn(entrance, exit)];
                }
            }
        }
        traffic.steps += 50 + 4 * costs_by_exit.len() as u64;
        Self { vertex, exits, window, costs_by_exit, gained: 0..0 }
    }

    fn of(&self, column: usize) -> &[ExitCost] {
        &self.costs_by_exit[(column - self.window.start) * self.exits.len()..][..self.exits.len()]
    }

    fn by(&self, column: usize, exit: usize) -> ExitCost {
        self.of(column)[exit - self.exits.start]
    }

    /// An exit that beats `present` by `measure`, and all others too.
    fn better(
        &self,
        column: usize,
        present: usize,
        measure: fn(&ExitCost) -> i64,
    ) -> Option<usize> {
        let best = self.exits.clone().min_by_key(|&exit| measure(&self.by(column, exit)))?;
        (measure(&self.by(column, best)) < measure(&self.by(column, present))).then_some(best)
    }

    fn note_gain(&mut self, column: usize, gain: i64) {
        if gain > HOP / 2 {
            self.gained = hull(&self.gained, column..column + 1);
        }
    }

    /// The exits were costed at the prices before any change. A change that moves many requests
    /// raises the prices where they go, so it is undone unless it still gains.
    fn try_changes(
        &mut self,
        traffic: &mut LoadedRoutes,
        changes: &[(usize, usize)],
        mut cost: i64,
    ) {
        let mut former = Vec::with_capacity(changes.len());
        for &(column, exit) in changes {
            let old = traffic.routes.cell(column, self.vertex).forward.into();
            cost += self.by(column, exit).idle_bias - self.by(column, old).idle_bias;
            cost += traffic.set_forward(column, self.vertex, exit);
            former.push(old);
        }
        for (&(column, exit), old) in changes.iter().zip(former) {
            if cost > 0 {
                traffic.set_forward(column, self.vertex, old);
            } else {
                self.note_gain(
                    column,
                    self.by(column, old).total() - self.by(column, exit).total(),
                );
            }
        }
    }

    fn choose_switch_routes(&mut self, traffic: &mut LoadedRoutes) {
        for column in self.window.clone() {
            let present = traffic.routes.cell(column, self.vertex).forward.into();
            if let Some(exit) = self.better(column, present, ExitCost::total) {
                self.try_changes(traffic, &[(column, exit)], 0);
            }
        }
    }

    fn choose_ranges(&mut self, traffic: &mut LoadedRoutes, prices: EntryPrices) {
        // A column in the window is a stretch of its own. Outside it, each range stays as it is.
        let mut stretches: Vec<(usize, usize)> = Vec::with_capacity(self.window.len() + 16);
        let mut costs: Vec<Costs> = Vec::with_capacity(stretches.capacity());
        for (column, exit) in traffic.routes.row(self.vertex) {
            let mut cost = Costs::default().map(|_| IMPOSSIBLE);
            if self.window.contains(&column) {
                cost.iter_mut().zip(self.of(column)).for_each(|(cost, it)| *cost = it.total());
            } else if stretches
                .last()
                .is_some_and(|&(at, it)| it == exit && !self.window.contains(&at))
            {
                continue;
            } else {
                cost[exit - self.exits.start] = 0;
            }
            stretches.push((column, exit));
            costs.push(cost);
        }
        traffic.steps += (traffic.routes.targets.len() + 4 * self.exits.len() * costs.len()) as u64;

        let choices = ranges::cheapest(&costs, self.exits.len(), prices);
        let before = prices.of_table(stretches.chunk_by(|a, b| a.1 == b.1).count());
        let after = prices.of_table(choices.chunk_by(|a, b| a == b).count());
        let mut changes = Vec::new();
        for ((column, old), choice) in stretches.into_iter().zip(choices) {
            let exit = self.exits.start + choice;
            changes.extend((exit != old).then_some((column, exit)));
        }
        self.try_changes(traffic, &changes, after - before);
    }

    fn choose_first_hops(&mut self, traffic: &mut LoadedRoutes) {
        for column in self.window.clone() {
            let present = traffic.routes.cell(column, self.vertex).send.into();
            if traffic.routes.sends(traffic.graph, self.vertex, column)
                && let Some(exit) = self.better(column, present, |exit_cost| exit_cost.onward)
            {
                let cost = traffic.set_send(column, self.vertex, exit);
                if cost > 0 {
                    traffic.set_send(column, self.vertex, present);
                }
                self.note_gain(column, -cost / 2);
            }
        }
    }
}
