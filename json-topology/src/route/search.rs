//! Spending a budget of steps on attempts, and keeping the best routes that obey the rules.

use super::anneal::{anneal, anneal_balanced};
use super::fitting::{self, Fitting};
use super::graph::Graph;
use super::ids::Ids;
use super::negotiation::{Negotiation, OpeningPrices};
use super::random::Random;
use super::ranking::{Distance, Ranking};
use super::routes::Routes;
use super::traffic::{HOP, LoadedRoutes};
use super::tree::Tree;
use super::{product, shortest, turns};
use crate::Effort;

/// A negotiation that has not ended after this many rounds is given up.
const MOST_ROUNDS: i64 = 250;

/// Polishing ends after this many rounds in a row with no gain worth having.
const IDLE_ROUNDS: u32 = 3;

/// A negotiation takes about this many steps for each cell of the routes.
const NEGOTIATION_STEPS: u64 = 6000;

/// The opening prices for routes that start with many violations.
const OPENING: OpeningPrices =
    OpeningPrices { penalty: 4 * HOP, excess_entry: 2 * HOP, congestion: 12, protected_rounds: 15 };

/// The opening prices for routes that a fitting has left with a few.
const CLOSING: OpeningPrices = OpeningPrices {
    penalty: 30 * HOP,
    excess_entry: 100 * HOP,
    congestion: 12,
    protected_rounds: 0,
};

/// With fewer targets, tables are seldom full, and many quick attempts beat one fitting.
const FEWEST_FITTED_TARGETS: usize = 32;

/// The fittings are worth starting only with a budget of this many steps for each cell.
const FITTING_STEPS: u64 = 100_000;

/// The rankings that are annealed for fitting, and how many of the best are fitted.
const RANKINGS: u64 = 10;
const FITTINGS: u64 = 3;

/// How often the best routes are then fitted again, from halfway.
const REFITTINGS: u64 = 3;

/// A table that could not be made to fit.
pub(super) struct Overfull {
    pub vertex: usize,
    pub entries: usize,
}

/// The best routes found. Only fixed IDs can leave it with none.
pub(super) fn search(graph: &Graph, ids: &Ids, effort: Effort) -> Result<Routes, Overfull> {
    let remoteness: Vec<_> = (0..graph.vertices.len()).map(|it| graph.remoteness(it)).collect();
    let members = remoteness.iter().zip(&graph.vertices).filter(|(_, vertex)| vertex.is_member);
    let is_pinned: Vec<_> = graph.vertices.iter().map(|it| ids.of(it.device).is_some()).collect();
    let mut search = Search {
        graph,
        ids,
        is_pinned: &is_pinned,
        shortest_hops: members.map(|(hops, _)| hops).sum(),
        random: Random::new(0),
        budget: Budget::new(graph, effort),
        steps: 0,
        best: None,
        overfull: Overfull { vertex: 0, entries: 0 },
    };
    let centre = (0..remoteness.len()).min_by_key(|&vertex| remoteness[vertex]).unwrap_or(0);
    let tree = Tree::grow(graph, centre, &mut search.random);
    search.run(&tree, effort);
    search.best.map(|best| best.routes).ok_or(search.overfull)
}

/// In steps, of which a desktop core takes a few hundred million a second.
#[derive(Clone, Copy)]
struct Budget {
    /// No attempt starts after this many.
    total: u64,
    /// For each annealing.
    annealing: u64,
    /// Each annealing's moves for each channel, if its steps allow.
    sweeps: u64,
}

impl Budget {
    fn new(graph: &Graph, effort: Effort) -> Self {
        let cells = (graph.vertices.len() * graph.targets.len()) as u64;
        let (steps_per_cell, most, annealings, sweeps) = match effort {
            Effort::Low => (200, 200_000_000, 1, 0),
            Effort::Normal => (32_000, 2_000_000_000, 4, 600),
            Effort::High => (480_000, 16_000_000_000, 20, 1500),
        };
        let total = (cells * steps_per_cell).min(most);
        Self { total, annealing: total / annealings, sweeps }
    }
}

/// Less is better. Routes that are all shortest beat any others; then 1% of hops is worth 16% of the
/// busiest channel's load.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    has_detours: bool,
    cost: u128,
}

struct Candidate {
    score: Score,
    routes: Routes,
    allowed: Vec<bool>,
}

struct Search<'a> {
    graph: &'a Graph,
    ids: &'a Ids,
    is_pinned: &'a [bool],
    shortest_hops: u64,
    random: Random,
    budget: Budget,
    steps: u64,
    best: Option<Candidate>,
    /// From the last attempt that ended with one.
    overfull: Overfull,
}

impl<'a> Search<'a> {
    fn run(&mut self, tree: &Tree, effort: Effort) {
        let graph = self.graph;
        let up_down = tree.up_down_ranks(graph);
        let mut first =
            self.open(tree.routes(graph, self.ids), turns::climbing(graph, &up_down), OPENING);
        if graph.is_tree() {
            self.keep_if_best(&first);
            return self.close(&first);
        }
        if first.violations.count() == 0 {
            self.polish(&mut first);
            self.close(&first);
        } else {
            // Fixed IDs spoil the tree. Some plan matters more than a quick answer.
            self.budget =
                Budget::new(graph, if effort == Effort::Low { Effort::Normal } else { effort });
            self.negotiate(first);
        }

        let cells = (graph.vertices.len() * graph.targets.len()) as u64;
        if cells * NEGOTIATION_STEPS > self.budget.total {
            return;
        }
        if effort == Effort::High
            && graph.targets.len() >= FEWEST_FITTED_TARGETS
            && cells * FITTING_STEPS <= self.budget.total
            && !self.is_pinned.contains(&true)
            && !graph.vertices.iter().any(|vertex| vertex.is_switch())
        {
            self.fit_best_rankings(&up_down);
        }
        let mut dimension_order = product::dimension_order(graph, &up_down);
        while self.steps < self.budget.total {
            if self.best.is_none() || self.steps < self.budget.total / 5 * 3 {
                self.restart(tree, &up_down);
            } else if let Some(ranks) = dimension_order.take() {
                let ranking = Ranking::<u8>::new(graph, ranks);
                if ranking.total_hops().is_some() {
                    let (routes, allowed) = self.shortest_routes(&ranking);
                    self.negotiate(self.open(routes, allowed, OPENING));
                }
            } else {
                self.perturb_best();
            }
        }
    }

    /// `ranking` must leave a path from every vertex to every target. Also returns its turns.
    fn shortest_routes(&mut self, ranking: &Ranking<impl Distance>) -> (Routes, Vec<bool>) {
        let routes = shortest::routes(self.graph, ranking, self.ids, &mut self.random);
        (routes, turns::climbing(self.graph, ranking.ranks()))
    }

    fn restart(&mut self, tree: &Tree, up_down: &[usize]) {
        let (graph, Budget { sweeps, annealing, .. }) = (self.graph, self.budget);
        let plain = Ranking::new(graph, up_down.to_vec());
        let mut annealed = Ranking::new(graph, up_down.to_vec());
        anneal(graph, &mut annealed, sweeps, annealing, &mut self.random);
        self.steps += annealed.steps;
        let rankings = [annealed, plain].into_iter().filter_map(|it| Some((it.total_hops()?, it)));
        let (routes, allowed) = match rankings.min_by_key(|&(hops, _)| hops) {
            Some((_, ranking)) => self.shortest_routes(&ranking),
            // Its paths are too long for a ranking to measure.
            None => (tree.routes(graph, self.ids), turns::climbing(graph, up_down)),
        };
        self.negotiate(self.open(routes, allowed, OPENING));
    }

    /// Spends most of the budget on a few slow attempts, which suits a large network.
    fn fit_best_rankings(&mut self, up_down: &[usize]) {
        let (graph, budget) = (self.graph, self.budget);
        let mut rankings = Vec::new();
        for _ in 0..RANKINGS {
            let mut ranking = Ranking::new(graph, up_down.to_vec());
            let steps = budget.total / 3 / RANKINGS;
            let mut loads =
                anneal_balanced(graph, &mut ranking, budget.sweeps, steps, &mut self.random);
            self.steps += ranking.steps;
            // Tables will shift the loads a little, so the few greatest say more than the one.
            loads.sort_unstable();
            let load = loads.get(loads.len() * 49 / 50).copied().unwrap_or(0);
            let hops = loads.iter().map(|&it| u64::from(it)).sum();
            if ranking.total_hops().is_some() {
                rankings.push((self.score(hops, load.into()).cost, ranking));
            }
        }
        rankings.sort_by_key(|&(cost, _)| cost);
        let share = budget.total / 5 * 2 / (2 * FITTINGS + REFITTINGS);
        for (_, ranking) in rankings.iter().take(FITTINGS as usize) {
            let (routes, allowed) = self.shortest_routes(ranking);
            self.fit(Fitting::new(graph, routes, allowed), 0, 2 * share);
        }
        for _ in 0..REFITTINGS {
            let Some(Candidate { routes, allowed, .. }) = &self.best else { return };
            self.fit(
                Fitting::new(graph, routes.clone(), allowed.clone()),
                fitting::STAGES / 2,
                share,
            );
        }
    }

    fn fit(&mut self, mut fitting: Fitting<'a>, first_stage: i64, steps: u64) {
        let routes = fitting.run(first_stage, steps, &mut self.random);
        self.steps += fitting.steps();
        let mut negotiation = Negotiation::new(routes, fitting.allowed, self.is_pinned, CLOSING);
        if negotiation.violations.count() == 0 {
            self.polish(&mut negotiation);
            self.close(&negotiation);
        } else {
            self.negotiate(negotiation);
        }
    }

    fn perturb_best(&mut self) {
        let Some(best) = &self.best else { return };
        let opening = OpeningPrices {
            penalty: self.random.pick(&[HOP / 2, 3 * HOP, 8 * HOP, 16 * HOP]),
            excess_entry: self.random.pick(&[30 * HOP, 100 * HOP, 300 * HOP]),
            congestion: self.random.pick(&[4, 8, 12]),
            protected_rounds: 0,
        };
        self.negotiate(self.open(best.routes.clone(), best.allowed.clone(), opening));
    }

    fn open(&self, routes: Routes, allowed: Vec<bool>, opening: OpeningPrices) -> Negotiation<'a> {
        Negotiation::new(LoadedRoutes::new(self.graph, routes), allowed, self.is_pinned, opening)
    }

    /// An attempt may overrun the budget by half, since one that is cut short gains nothing.
    fn may_go_on(&self, negotiation: &Negotiation) -> bool {
        self.steps + negotiation.traffic.steps < self.budget.total / 2 * 3
    }

    fn negotiate(&mut self, mut negotiation: Negotiation) {
        while negotiation.round < MOST_ROUNDS && self.may_go_on(&negotiation) {
            negotiation.run_round(&mut self.random);
            if negotiation.violations.count() == 0 {
                self.polish(&mut negotiation);
                break;
            }
        }
        self.close(&negotiation);
    }

    /// Improves routes that obey the rules, without leaving them.
    fn polish(&mut self, negotiation: &mut Negotiation) {
        let mut lowest = self.keep_if_best(negotiation).cost;
        let mut idle = 0;
        while idle < IDLE_ROUNDS && self.may_go_on(negotiation) {
            negotiation.forbid_violations();
            negotiation.run_round(&mut self.random);
            let cost = self.keep_if_best(negotiation).cost;
            idle = if cost < lowest - lowest / 500 { 0 } else { idle + 1 };
            lowest = lowest.min(cost);
        }
    }

    fn close(&mut self, negotiation: &Negotiation) {
        let Negotiation { traffic, violations, .. } = negotiation;
        self.steps += traffic.steps;
        let needs = violations.tables.iter().rev().map(|&it| (it, traffic.routes.entries(it)));
        if let Some((vertex, entries)) = needs.max_by_key(|&(_, entries)| entries) {
            self.overfull = Overfull { vertex, entries };
        }
    }

    fn score(&self, hops: u64, busiest: u64) -> Score {
        let stretched = |cost: u128, _| {
            cost.saturating_mul(hops.into()) / u128::from(self.shortest_hops.max(1))
        };
        Score {
            has_detours: hops > self.shortest_hops,
            cost: (0..16).fold(u128::from(busiest) << 16, stretched),
        }
    }

    fn keep_if_best(&mut self, negotiation: &Negotiation) -> Score {
        let Negotiation { traffic, allowed, violations, .. } = negotiation;
        let score = self.score(traffic.hops(), traffic.busiest());
        if violations.count() == 0
            && self.best.as_ref().is_none_or(|best| score < best.score)
            && traffic.routes.switches_are_programmable(self.graph)
        {
            self.best =
                Some(Candidate { score, routes: traffic.routes.clone(), allowed: allowed.clone() });
        }
        score
    }
}
