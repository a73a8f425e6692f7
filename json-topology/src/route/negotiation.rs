//! Negotiated routing: drives the routes to obey the two hard rules (no forbidden turn, no overfull
//! table) by making each violation ever more expensive.
//!
//! Each round puts a penalty on the forbidden turns, and a price on each table entry beyond the
//! hardware's. Then the vertices reroute. Whatever still violates a rule costs more in the next
//! round, until some traffic moves away. PathFinder routes FPGAs in the same way.

use std::collections::VecDeque;
use std::ops::Range;

use super::random::Random;
use super::ranges::EntryPrices;
use super::repair::Repair;
use super::reroute::{hull, reroute};
use super::traffic::{HOP, LoadedRoutes};
use super::{numbering, turns};

/// A penalty that no saving makes up for.
const PROHIBITIVE_PENALTY: i64 = HOP << 18;
const PROHIBITIVE_ENTRY: i64 = PROHIBITIVE_PENALTY << 10;

/// What any entry costs. It keeps tables tidy, which leaves room in them.
const ENTRY_PRICE: i64 = HOP * 3 / 4;

/// Penalties rise together up to this. Beyond it, differences steer stuck requests to untried turns.
const HIGHEST_COMMON_PENALTY: i64 = 60 * HOP;

/// After this many rounds the overall shape of the routes is fixed, and prices rise faster.
const OPENING_ROUNDS: i64 = 25;

/// Later, all prices are halved this often, so that old violations do not block new solutions.
const DECAY_ROUNDS: i64 = 16;

/// How often a vertex may reroute in one round, on average.
const MOST_VISITS: usize = 6;

/// The prices that a negotiation opens with. The lower they are, the more it may change.
#[derive(Clone, Copy)]
pub(super) struct OpeningPrices {
    /// For a request to take a turn that is not allowed.
    pub penalty: i64,
    /// For an entry that a node lacks.
    pub excess_entry: i64,
    /// How much congestion counts, in percent of hops.
    pub congestion: u64,
    /// The rounds before an allowed turn can be displaced.
    pub protected_rounds: i64,
}

/// What breaks the rules.
#[derive(Default)]
pub(super) struct Violations {
    /// Turns that are taken and not allowed.
    pub turns: Vec<usize>,
    /// Vertices that need too many entries.
    pub tables: Vec<usize>,
}

impl Violations {
    pub fn count(&self) -> usize {
        self.turns.len() + self.tables.len()
    }
}

pub(super) struct Negotiation<'a> {
    pub traffic: LoadedRoutes<'a>,
    /// By turn. They form no cycle.
    pub allowed: Vec<bool>,
    pub violations: Violations,
    pub round: i64,
    opening: OpeningPrices,
    /// By vertex: whether its ID is fixed.
    is_pinned: &'a [bool],
    /// By turn: its own penalty, which counts where it exceeds the common one.
    penalties: Vec<i64>,
    /// By turn: the requests that took it in the last round, if it was not allowed.
    violating_loads: Vec<Option<u32>>,
    /// By vertex: the price of each entry that it lacks.
    excess_prices: Vec<i64>,
}

impl<'a> Negotiation<'a> {
    pub fn new(
        traffic: LoadedRoutes<'a>,
        allowed: Vec<bool>,
        is_pinned: &'a [bool],
        opening: OpeningPrices,
    ) -> Self {
        let mut negotiation = Self {
            traffic,
            violations: Violations::default(),
            round: 0,
            opening,
            is_pinned,
            penalties: vec![0; allowed.len()],
            violating_loads: vec![None; allowed.len()],
            excess_prices: vec![opening.excess_entry; is_pinned.len()],
            allowed,
        };
        negotiation.find_violations();
        negotiation
    }

    /// For routes whose shape is settled: prices rise fast, and only vertices near violations move.
    pub fn skip_opening(&mut self) {
        self.round = 2 * OPENING_ROUNDS;
    }

    /// From now on no gain is worth a violation.
    pub fn forbid_violations(&mut self) {
        self.opening.penalty = PROHIBITIVE_PENALTY;
        self.opening.protected_rounds = 0;
        self.excess_prices.fill(PROHIBITIVE_ENTRY);
    }

    pub fn run_round(&mut self, random: &mut Random) {
        let graph = self.traffic.graph;
        self.round += 1;
        self.raise_prices();
        self.traffic.price_congestion(self.opening.congestion);
        if !self.violations.tables.is_empty() && self.is_pinned.contains(&false) {
            let routes = &mut self.traffic.routes;
            self.traffic.steps +=
                numbering::renumber(routes, &self.excess_prices, self.is_pinned, random);
        }
        let few = (1..=graph.vertices.len().max(40) / 6).contains(&self.violations.count());
        if few && self.round > OPENING_ROUNDS / 2 {
            self.repair(random);
        }
        let windows = if few && self.round > OPENING_ROUNDS {
            self.around_violations()
        } else {
            self.everywhere(random)
        };
        self.reroute(windows, random);
        self.choose_turns(random);
        self.find_violations();
    }

    fn penalty(&self, turn: usize) -> i64 {
        self.penalties[turn].max(self.opening.penalty)
    }

    fn entry_prices(&self, vertex: usize) -> EntryPrices {
        if self.traffic.graph.vertices[vertex].is_switch() {
            return EntryPrices { any: 0, excess: 0 };
        }
        EntryPrices { any: ENTRY_PRICE, excess: self.excess_prices[vertex] }
    }

    fn raise_prices(&mut self) {
        let raised = |price: i64, percent: i64| price + price * percent / 100;
        let acceleration = (3 * (self.round - OPENING_ROUNDS)).clamp(0, 80);
        if self.opening.penalty < HIGHEST_COMMON_PENALTY {
            self.opening.penalty = raised(self.opening.penalty, 12);
        }
        if self.round > 2 * DECAY_ROUNDS && self.round % DECAY_ROUNDS == 0 {
            self.penalties.iter_mut().for_each(|penalty| *penalty /= 2);
            self.excess_prices
                .iter_mut()
                .for_each(|it| *it = self.opening.excess_entry.max(*it / 2));
        }
        for &vertex in &self.violations.tables {
            let price = &mut self.excess_prices[vertex];
            *price = raised(*price, 20 + acceleration).min(PROHIBITIVE_ENTRY);
        }
        for (turn, &allowed) in self.allowed.iter().enumerate() {
            // A turn whose traffic is draining is given time.
            let now = (!allowed).then_some(self.traffic.turn_loads[turn]);
            let before = std::mem::replace(&mut self.violating_loads[turn], now);
            if now.zip(before).is_some_and(|(now, before)| now > 0 && now >= before) {
                self.penalties[turn] =
                    raised(self.penalty(turn), 30 + acceleration).min(PROHIBITIVE_PENALTY);
            }
            self.traffic.penalties[turn] = if allowed { 0 } else { self.penalty(turn) };
        }
    }

    fn repair(&mut self, random: &mut Random) {
        let prices = (0..self.is_pinned.len()).map(|vertex| self.entry_prices(vertex)).collect();
        let mut repair = Repair::new(&mut self.traffic, prices);
        self.violations.turns.iter().for_each(|&turn| repair.clear_turn(turn, random));
        self.violations.tables.iter().for_each(|&vertex| repair.drop_range(vertex, random));
    }

    /// A window for every vertex. Moving all columns at once can overshoot where moving some gains.
    fn everywhere(&self, random: &mut Random) -> Vec<Range<usize>> {
        let columns = self.traffic.routes.targets.len();
        let window = |_| {
            let width = columns.div_ceil(random.pick(&[1, 1, 2, 4]));
            let end =
                if width == columns { columns } else { 1 + random.below(columns + width - 1) };
            end.saturating_sub(width)..end.min(columns)
        };
        self.is_pinned.iter().map(window).collect()
    }

    /// Full windows within two hops of a violation, and none elsewhere.
    fn around_violations(&self) -> Vec<Range<usize>> {
        let graph = self.traffic.graph;
        let mut windows = vec![0..0; graph.vertices.len()];
        let turning = self.violations.turns.iter().map(|&turn| graph.head(graph.turns[turn].0));
        let near = turning
            .chain(self.violations.tables.iter().copied())
            .flat_map(|it| graph.neighbours(it));
        for vertex in near.flat_map(|it| graph.neighbours(it).chain([it])) {
            windows[vertex] = self.traffic.routes.columns();
        }
        windows
    }

    /// Each vertex reroutes in its window, and again wherever a neighbour has gained.
    fn reroute(&mut self, mut windows: Vec<Range<usize>>, random: &mut Random) {
        let mut queue = VecDeque::from(random.permutation(windows.len()));
        queue.retain(|&vertex| !windows[vertex].is_empty());
        for _ in 0..MOST_VISITS * windows.len() {
            let Some(vertex) = queue.pop_front() else { break };
            let (window, prices) =
                (std::mem::take(&mut windows[vertex]), self.entry_prices(vertex));
            let gained = reroute(&mut self.traffic, vertex, window, prices);
            for next in self.traffic.graph.neighbours(vertex).filter(|_| !gained.is_empty()) {
                if windows[next].is_empty() {
                    queue.push_back(next);
                }
                windows[next] = hull(&windows[next], gained.clone());
            }
        }
    }

    fn choose_turns(&mut self, random: &mut Random) {
        let weight = |turn| i64::from(self.traffic.turn_loads[turn]) * self.penalty(turn);
        let weights: Vec<_> = (0..self.allowed.len()).map(weight).collect();
        let choose =
            if self.round < self.opening.protected_rounds { turns::extend } else { turns::revise };
        self.allowed =
            choose(self.traffic.graph, &self.allowed, &weights, random, &mut self.traffic.steps);
    }

    fn find_violations(&mut self) {
        let LoadedRoutes { graph, routes, turn_loads, steps, .. } = &mut self.traffic;
        self.violations = Violations {
            turns: (0..turn_loads.len())
                .filter(|&it| turn_loads[it] > 0 && !self.allowed[it])
                .collect(),
            tables: (0..graph.vertices.len()).filter(|&it| routes.excess(graph, it) > 0).collect(),
        };
        *steps += (graph.vertices.len() * graph.targets.len()) as u64;
    }
}
