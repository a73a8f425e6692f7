//! The load that a halo exchange puts on each link, kept up to date as ranks move.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use super::Problem;

/// The load of one whole message on a link of [`ETHERNET_RATE`]. A faster link gets less, since
/// a load is the time that the link is busy.
const MESSAGE: u64 = 1 << 12;

/// In bytes a microsecond. Hosts that no rail joins are taken to talk over Ethernet, on which each
/// has one link out and one in.
const ETHERNET_RATE: u64 = 125;

/// How good an order is. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score {
    pub busiest: i32,
    /// The sum of the loads' squares, which falls as routes get shorter and loads more even.
    pub squares: i64,
}

pub(super) struct Loads<'a> {
    problem: &'a Problem<'a>,
    /// By link: the network's, then Ethernet's.
    loads: Vec<i32>,
    /// By link: what the move that is being tried would add.
    changes: Vec<Option<i32>>,
    /// The links that have a change.
    changed: Vec<u32>,
    /// By sending host: each host that has been asked for, in order, with its part of `shares`.
    routes: Vec<Vec<(usize, Range<usize>)>>,
    /// Links, each with the load that one message puts on it.
    shares: Vec<(u32, i32)>,
    /// The work done so far, in links visited.
    pub steps: usize,
}

impl<'a> Loads<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Self {
        let hosts = problem.network.hosts.len();
        let loads = vec![0; problem.network.links.len() + 2 * hosts];
        let (changes, routes) = (vec![None; loads.len()], vec![Vec::new(); hosts]);
        let (changed, shares) = (Vec::new(), Vec::new());
        Self { problem, loads, changes, changed, routes, shares, steps: 0 }
    }

    /// Starts afresh with each rank on its process in `order`.
    pub fn set(&mut self, order: &[usize]) -> Score {
        self.loads.fill(0);
        for (rank, neighbors) in self.problem.neighbors.iter().enumerate() {
            neighbors.iter().for_each(|&other| self.add(order[rank], order[other], 1));
        }
        self.settle(true);
        self.score()
    }

    pub fn score(&mut self) -> Score {
        self.steps += self.loads.len() / 2;
        let busiest = self.loads.iter().copied().max().unwrap_or(0);
        Score {
            busiest,
            squares: self.loads.iter().map(|&it| square(it)).fold(0, i64::saturating_add),
        }
    }

    pub fn by_link(&self) -> &[i32] {
        &self.loads
    }

    /// Whether a message between two processes crosses a link with a load over `limit`.
    pub fn crosses_more_than(&mut self, from: usize, to: usize, limit: i32) -> bool {
        let route = self.route(from, to);
        self.shares[route].iter().any(|&(link, _)| self.loads[link as usize] > limit)
    }

    /// Adds so many `messages` between two processes to the move that is being tried.
    pub fn add(&mut self, from: usize, to: usize, messages: i32) {
        let route = self.route(from, to);
        for &(link, load) in &self.shares[route] {
            let change = self.changes[link as usize].get_or_insert_with(|| {
                self.changed.push(link);
                0
            });
            *change += messages * load;
        }
    }

    /// Each link that the move touches, with its loads before and after.
    pub fn changes(&self) -> impl Iterator<Item = (usize, i32, i32)> {
        let links = self.changed.iter().map(|&link| link as usize);
        links.map(|it| (it, self.loads[it], self.loads[it] + self.changes[it].unwrap_or(0)))
    }

    /// Makes the move, or forgets it.
    pub fn settle(&mut self, is_made: bool) {
        self.steps += self.changed.len();
        for link in self.changed.drain(..) {
            let change = self.changes[link as usize].take().filter(|_| is_made);
            self.loads[link as usize] += change.unwrap_or(0);
        }
    }

    /// The part of `shares` for a message between two processes.
    fn route(&mut self, from: usize, to: usize) -> Range<usize> {
        let (from, to) = (self.problem.sites[from].host, self.problem.sites[to].host);
        let place =
            self.routes[from].binary_search_by_key(&to, |it| it.0).unwrap_or_else(|place| {
                let route = self.follow(from, to);
                self.routes[from].insert(place, (to, route));
                place
            });
        let route = self.routes[from][place].1.clone();
        self.steps += 4 + route.len();
        route
    }

    /// Appends to `shares` the links between two hosts.
    fn follow(&mut self, from: usize, to: usize) -> Range<usize> {
        let (network, start) = (self.problem.network, self.shares.len());
        let rails = network.rails(from, to);
        let total: u64 = rails.clone().map(|rail| u64::from(rail.bandwidth)).sum();
        for rail in rails {
            let part = (MESSAGE * ETHERNET_RATE * u64::from(rail.bandwidth) / total) as u32;
            let share = |link: usize| (link as u32, (part / network.links[link].rate) as i32);
            self.shares.extend(rail.links().map(share));
        }
        if total == 0 && from != to {
            let links = [2 * from, 2 * to + 1].map(|it| (network.links.len() + it) as u32);
            self.shares.extend(links.map(|link| (link, MESSAGE as i32)));
        }
        // Following the tables is slow beside reading the result.
        self.steps += 8 * (self.shares.len() - start);
        start..self.shares.len()
    }
}

pub(super) fn square(load: i32) -> i64 {
    i64::from(load) * i64::from(load)
}
