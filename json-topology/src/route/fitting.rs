//! Fitting a large network's routes into its tables slowly, while the numbering is annealed.
//!
//! Like a [`negotiation`](super::negotiation), it raises the price of breaking a rule. But a node
//! weighs its exits by their [`onward`](super::onward) costs, and the targets are reordered by their
//! [`regrets`](super::regrets). That takes several times as long, and loses far fewer hops.
//! It is for networks with no switch and no fixed ID.

use k2mpi_k2h::plan::FORWARDING_ENTRIES;

use super::congestion::CongestionPrices;
use super::graph::Graph;
use super::onward::OnwardCosts;
use super::random::Random;
use super::ranges::{self, Costs, EntryPrices};
use super::regrets::Regrets;
use super::routes::Routes;
use super::traffic::{HOP, LoadedRoutes};
use super::turns;

/// The steps are shared evenly among this many stages.
pub(super) const STAGES: i64 = 32;

/// Until this stage, no allowed turn is displaced.
const PROTECTED_STAGES: i64 = 3;

/// The numbering has cooled by this stage. From here on, prices come down less and less.
const COLD_STAGE: i64 = 25;

/// Routes that still break a rule after the last stage get up to this many more.
const CLOSING_STAGES: i64 = 6;

/// The moves of the numbering in each round, for each target.
const MOVES_PER_TARGET: usize = 16;

const LOWEST_PENALTY: i64 = 4 * HOP;
const HIGHEST_PENALTY: i64 = 128 * HOP;

/// The price of congestion goes with this power of the load, and is this percentage of the hops'.
const CONGESTION_POWER: u32 = 16;
const CONGESTION_PERCENT: i64 = 8;

/// What any entry costs.
const ENTRY_PRICE: i64 = HOP / 2;

/// What changes from stage to stage.
struct Schedule {
    /// What a move of the numbering may lose.
    tolerance: i64,
    highest_entry_price: i64,
    /// From 100 down to 0: how far prices still fall where no rule is broken.
    lenience: i64,
    /// In percent: how much a price rises in a round where a rule is broken.
    rise: i64,
    displaces_turns: bool,
}

impl Schedule {
    /// What an entry is worth grows with the number of targets, so prices are in proportion to it.
    fn new(stage: i64, targets: i64) -> Self {
        let heat = (COLD_STAGE - stage).max(0);
        Self {
            tolerance: targets * HOP * 2 / 3 * heat / COLD_STAGE,
            highest_entry_price: (0..stage).fold(targets * HOP / 22, |it, _| it + it / 8),
            lenience: (100 * (STAGES - stage) / (STAGES - COLD_STAGE)).clamp(0, 100),
            rise: if stage < STAGES { 10 } else { 20 },
            displaces_turns: stage >= PROTECTED_STAGES,
        }
    }
}

pub(super) struct Fitting<'a> {
    graph: &'a Graph,
    onward: OnwardCosts<'a>,
    regrets: Regrets,
    congestion: CongestionPrices,
    /// By turn. They form no cycle.
    pub allowed: Vec<bool>,
    /// By turn: its penalty while it is not allowed.
    penalties: Vec<i64>,
    /// By node: the price of each entry that it lacks.
    entry_prices: Vec<i64>,
    steps: u64,
}

impl<'a> Fitting<'a> {
    pub fn new(graph: &'a Graph, routes: Routes, allowed: Vec<bool>) -> Self {
        let opening = Schedule::new(0, graph.targets.len() as i64);
        Self {
            graph,
            onward: OnwardCosts::new(graph, routes),
            regrets: Regrets::new(graph),
            congestion: CongestionPrices::new(
                graph.channels.len(),
                CONGESTION_POWER,
                CONGESTION_PERCENT,
            ),
            penalties: vec![LOWEST_PENALTY; allowed.len()],
            allowed,
            entry_prices: vec![opening.highest_entry_price; graph.vertices.len()],
            steps: 0,
        }
    }

    /// The work done so far.
    pub fn steps(&self) -> u64 {
        self.steps + self.onward.steps + self.regrets.steps
    }

    /// Runs from `first_stage` on, for about `steps`. The routes may then still break a rule or two.
    pub fn run(&mut self, first_stage: i64, steps: u64, random: &mut Random) -> LoadedRoutes<'a> {
        loop {
            let stage = first_stage + (self.steps() * (STAGES - first_stage) as u64 / steps) as i64;
            let schedule = Schedule::new(stage, self.graph.targets.len() as i64);
            self.reprice();
            let traffic = LoadedRoutes::new(self.graph, self.onward.routes.clone());
            self.steps += traffic.steps / 2;
            self.choose_turns(&traffic.turn_loads, &schedule, random);
            if stage >= STAGES + CLOSING_STAGES || (stage >= STAGES && self.obeys_rules(&traffic)) {
                return traffic;
            }
            self.congestion.follow(&traffic.loads);
            self.reprice();
            let mean_price = self.entry_prices.iter().sum::<i64>() / self.entry_prices.len() as i64;
            for node in random.permutation(self.graph.vertices.len()) {
                self.choose_ranges(node, &schedule);
                // Even a table with room to spare has little, so no entry may look free.
                self.regrets.set_entry_price(node, self.entry_prices[node] + mean_price / 2);
            }
            let targets = &self.onward.routes.targets;
            let moves = MOVES_PER_TARGET * targets.len();
            let order =
                self.regrets.reorder(self.graph, targets, moves, schedule.tolerance, random);
            self.onward.routes.reorder(&order);
        }
    }

    fn reprice(&mut self) {
        let penalty = |(&allowed, &penalty)| if allowed { 0 } else { penalty };
        self.onward.reprice(
            &self.congestion.prices,
            self.allowed.iter().zip(&self.penalties).map(penalty),
        );
    }

    fn obeys_rules(&self, traffic: &LoadedRoutes) -> bool {
        traffic.turn_loads.iter().zip(&self.allowed).all(|(&load, &allowed)| load == 0 || allowed)
            && (0..self.graph.vertices.len()).all(|it| traffic.routes.excess(self.graph, it) == 0)
    }

    /// Allows the turns that are worth most, and raises the penalties of the others that are taken.
    fn choose_turns(&mut self, loads: &[u32], schedule: &Schedule, random: &mut Random) {
        let weights: Vec<_> =
            loads.iter().zip(&self.penalties).map(|(&load, it)| i64::from(load) * it).collect();
        let choose = if schedule.displaces_turns { turns::revise } else { turns::extend };
        self.allowed = choose(self.graph, &self.allowed, &weights, random, &mut self.steps);
        let lowest = LOWEST_PENALTY * (300 - 2 * schedule.lenience) / 100;
        for ((penalty, &allowed), &load) in self.penalties.iter_mut().zip(&self.allowed).zip(loads)
        {
            let percent = if load > 0 && !allowed { 2 * schedule.rise } else { -1 };
            *penalty = (*penalty + *penalty * percent / 100).clamp(lowest, HIGHEST_PENALTY);
        }
    }

    fn choose_ranges(&mut self, node: usize, schedule: &Schedule) {
        let exits = self.graph.exits(node);
        let mut costs = Vec::with_capacity(self.graph.targets.len());
        for column in self.onward.routes.columns() {
            if self.onward.routes.targets[column] == node {
                self.regrets.set_costs(column, node, &Costs::default());
            } else {
                let by_exit = self.onward.by_exit(column, node);
                self.regrets.set_costs(column, node, &by_exit);
                costs.push(by_exit);
            }
        }
        // While part of the price falls on every entry, tables keep room for the numbering to move.
        let price = &mut self.entry_prices[node];
        let on_all = *price * schedule.lenience / 200;
        let prices = EntryPrices { any: ENTRY_PRICE + on_all, excess: *price - on_all };
        let choices = ranges::cheapest(&costs, exits.len(), prices);
        self.steps += (6 * exits.len() * costs.len()) as u64;

        let is_overfull = choices.chunk_by(|a, b| a == b).count() > FORWARDING_ENTRIES;
        let permille = if is_overfull { 10 * schedule.rise } else { -schedule.lenience / 2 };
        *price =
            (*price + *price * permille / 1000).clamp(ENTRY_PRICE, schedule.highest_entry_price);
        let row: Vec<_> = self.onward.routes.row(node).collect();
        for ((column, old), port) in row.into_iter().zip(choices) {
            if old != exits.start + port {
                self.onward.set_forward(column, node, port);
            }
        }
    }
}
