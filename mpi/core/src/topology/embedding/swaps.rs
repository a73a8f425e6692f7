//! Improves an order by swapping the ranks of two processes, or of two hosts.
//!
//! This is the breakout method. A link is *overloaded* while it is as busy as the busiest link of
//! the best order so far. Each round tries to move ranks whose messages cross such links, and a link
//! that stays overloaded costs more in each round, until it pays to load others instead.

use alloc::vec;
use alloc::vec::Vec;

use super::loads::{Loads, square};
use super::{Problem, Random, grouped};

/// The steps of the search, for each pair of processes and at most.
const EFFORT_PER_PAIR: usize = 1 << 10;
const EFFORT: usize = 1 << 25;

/// The swaps that a round tries, for each process and at most.
const TRIES_PER_PROCESS: usize = 2;
const MOST_TRIES: usize = 1024;

/// The best order met on the way from `order`.
pub(super) fn improved(
    problem: &Problem,
    loads: &mut Loads,
    random: &mut Random,
    order: Vec<usize>,
) -> Vec<usize> {
    let mut best = (loads.set(&order), order.clone());
    let mut search = Search::new(problem, order);
    let mut prices = Prices { limit: 0, weights: vec![1; loads.by_link().len()] };
    let processes = problem.sites.len();
    let effort = processes.saturating_mul(processes).saturating_mul(EFFORT_PER_PAIR);
    let (end, mut pairs) = (loads.steps + effort.min(EFFORT), Vec::new());
    while loads.steps < end && best.0.busiest > 1 {
        prices.start_round(loads, best.0.busiest - 1);
        let ranks = search.ranks_crossing(loads, prices.limit);
        for _ in 0..(TRIES_PER_PROCESS * processes).min(MOST_TRIES) {
            let rank = random.pick(&ranks).unwrap_or(0);
            search.choose(rank, random, &mut pairs);
            loads.steps += 8;
            pairs.iter().for_each(|&(a, b)| search.swap_with_messages(loads, a, b));
            let rise = prices.rise(loads);
            // Small rises let the search drift among orders that are nearly as good.
            let is_kept = rise <= i64::from(prices.limit / 8);
            loads.settle(is_kept);
            if !is_kept {
                pairs.iter().for_each(|&(a, b)| search.swap(a, b));
            } else if rise < 0
                && let score = loads.score()
                && score < best.0
            {
                best = (score, search.order.clone());
            }
        }
    }
    best.1
}

struct Prices {
    /// A link with more load than this is overloaded.
    limit: i32,
    /// By link: one more than the rounds in which it has been overloaded.
    weights: Vec<i32>,
}

impl Prices {
    fn start_round(&mut self, loads: &mut Loads, limit: i32) {
        self.limit = limit;
        for (weight, &load) in self.weights.iter_mut().zip(loads.by_link()) {
            *weight += i32::from(load > limit);
        }
        loads.steps += self.weights.len();
    }

    /// What the move that is being tried would cost. Links within the limit count a little too.
    fn rise(&self, loads: &Loads) -> i64 {
        let limit = self.limit;
        let overload = |load: i32| if load > limit { load - limit + limit / 4 } else { 0 };
        let (mut overloads, mut squares) = (0, 0);
        for (link, before, after) in loads.changes() {
            overloads +=
                i64::from(overload(after) - overload(before)) * i64::from(self.weights[link]);
            squares += square(after) - square(before);
        }
        overloads + squares / (4 * i64::from(limit))
    }
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    /// By rank: its process.
    order: Vec<usize>,
    /// By process: its rank, if it has one.
    ranks: Vec<Option<usize>>,
    hosts: Groups,
    modules: Groups,
}

/// The processes, divided up.
struct Groups {
    members: Vec<Vec<usize>>,
    /// By process: its place in `members`.
    places: Vec<usize>,
}

impl Groups {
    fn new<K: Ord>(keys: impl ExactSizeIterator<Item = K>) -> Self {
        let mut places = vec![0; keys.len()];
        let members = grouped(keys);
        for (place, group) in members.iter().enumerate() {
            group.iter().for_each(|&process| places[process] = place);
        }
        Self { members, places }
    }

    fn around(&self, process: usize) -> &[usize] {
        &self.members[self.places[process]]
    }
}

impl<'a> Search<'a> {
    fn new(problem: &'a Problem<'a>, order: Vec<usize>) -> Self {
        let mut ranks = vec![None; problem.sites.len()];
        order.iter().enumerate().for_each(|(rank, &process)| ranks[process] = Some(rank));
        let hosts = Groups::new(problem.sites.iter().map(|site| site.host));
        let modules = Groups::new(problem.sites.iter().map(|site| site.module));
        Self { problem, order, ranks, hosts, modules }
    }

    /// The ranks at both ends of each message that crosses a link with a load over `limit`.
    fn ranks_crossing(&self, loads: &mut Loads, limit: i32) -> Vec<usize> {
        let lists = self.problem.neighbors.iter().enumerate();
        let edges = lists.flat_map(|(from, list)| list.iter().map(move |&to| [from, to]));
        let crosses = |ends: &[usize; 2]| {
            loads.crosses_more_than(self.order[ends[0]], self.order[ends[1]], limit)
        };
        edges.filter(crosses).flatten().collect()
    }

    /// Fills `pairs` with processes to swap so that `rank` moves. None is named twice. A rank gains
    /// mostly by a short move, so it seldom goes further than a few steps in the grid take it.
    fn choose(&self, rank: usize, random: &mut Random, pairs: &mut Vec<(usize, usize)>) {
        let mut near = rank;
        for _ in 0..random.below(4) {
            near = random.pick(&self.problem.neighbors[near]).unwrap_or(near);
        }
        let (a, near) = (self.order[rank], self.order[near]);
        let b = match random.below(32) {
            0 => random.below(self.ranks.len()),
            1..8 => random.pick(self.modules.around(near)).unwrap_or(near),
            _ => random.pick(self.hosts.around(near)).unwrap_or(near),
        };
        pairs.clear();
        if self.hosts.places[a] == self.hosts.places[b] {
            return;
        }
        match random.below(4) {
            0 => pairs.extend(
                self.hosts.around(a).iter().copied().zip(self.hosts.around(b).iter().copied()),
            ),
            _ => pairs.push((a, b)),
        }
    }

    fn swap_with_messages(&mut self, loads: &mut Loads, a: usize, b: usize) {
        self.add_messages(loads, [a, b], -1);
        self.swap(a, b);
        self.add_messages(loads, [a, b], 1);
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.ranks.swap(a, b);
        for process in [a, b] {
            if let Some(rank) = self.ranks[process] {
                self.order[rank] = process;
            }
        }
    }

    /// Those between the two are left out: a swap only exchanges their directions.
    fn add_messages(&self, loads: &mut Loads, pair: [usize; 2], messages: i32) {
        for process in pair {
            let Some(rank) = self.ranks[process] else { continue };
            let others = self.problem.neighbors[rank].iter().map(|&it| self.order[it]);
            for other in others.filter(|it| !pair.contains(it)) {
                loads.add(process, other, messages);
                loads.add(other, process, messages);
            }
        }
    }
}
