//! Ways out of a violation that no single vertex can find, because several must change at once.
//!
//! Each lays a new path to a target through the fabric, rewriting tables where it has to, and
//! keeps it only if the whole change gains.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::random::Random;
use super::ranges::EntryPrices;
use super::traffic::{HOP, LoadedRoutes};

const SENDERS_TRIED: usize = 8;
const MERGES_TRIED: usize = 3;

pub(super) struct Repair<'t, 'a> {
    traffic: &'t mut LoadedRoutes<'a>,
    /// By vertex.
    prices: Vec<EntryPrices>,
    /// By vertex.
    entries: Vec<usize>,
    /// The cells that the present trial has rewritten: column, vertex and former exit.
    undo: Vec<(usize, usize, usize)>,
}

impl<'t, 'a> Repair<'t, 'a> {
    pub fn new(traffic: &'t mut LoadedRoutes<'a>, prices: Vec<EntryPrices>) -> Self {
        let entries = (0..prices.len()).map(|vertex| traffic.routes.entries(vertex)).collect();
        traffic.steps += (prices.len() * traffic.routes.targets.len()) as u64;
        Self { traffic, prices, entries, undo: Vec::new() }
    }

    /// Looks for other paths for some of the requests that take `turn`.
    pub fn clear_turn(&mut self, turn: usize, random: &mut Random) {
        let graph = self.traffic.graph;
        let (entrance, exit) = graph.turns[turn];
        let vertex = graph.head(entrance);
        let mut tries = SENDERS_TRIED;
        for column in random.permutation(self.traffic.routes.targets.len()) {
            while tries > 0
                && self.traffic.routes.targets[column] != vertex
                && usize::from(self.traffic.routes.cell(column, vertex).forward) == exit
                && self.traffic.arrivals(column, graph.reverse(entrance)).1 > 0
            {
                tries -= 1;
                if !self.resend(column, self.some_sender(column, entrance, random)) {
                    break;
                }
            }
        }
    }

    /// The sender of one of the column's requests on `channel`, which carries some.
    fn some_sender(&self, column: usize, mut channel: usize, random: &mut Random) -> usize {
        let LoadedRoutes { graph, routes, .. } = &*self.traffic;
        loop {
            let vertex = graph.tail(channel);
            if routes.sends(graph, vertex, column)
                && usize::from(routes.cell(column, vertex).send) == channel
            {
                return vertex;
            }
            let arrivals = graph.exits(vertex).map(|side| self.traffic.arrivals(column, side));
            let used: Vec<_> = arrivals.filter(|&(_, count)| count > 0).collect();
            channel = random.pick(&used).0;
        }
    }

    fn resend(&mut self, column: usize, sender: usize) -> bool {
        let Some(path) = self.cheapest_path(column, sender, None) else { return false };
        let old = self.traffic.routes.cell(column, sender).send.into();
        let change =
            self.install_path(column, &path[1..]) + self.traffic.set_send(column, sender, path[0]);
        if change >= 0 {
            self.traffic.set_send(column, sender, old);
        }
        self.commit_if_better(change)
    }

    /// Tries to do without one of a vertex's narrow ranges, by widening the one beside it.
    pub fn drop_range(&mut self, vertex: usize, random: &mut Random) {
        let row: Vec<_> = self.traffic.routes.row(vertex).collect();
        let ranges: Vec<_> = row.chunk_by(|a, b| a.1 == b.1).collect();
        let pairs = ranges.windows(2).flat_map(|pair| [(pair[0], pair[1]), (pair[1], pair[0])]);
        let mut merges: Vec<_> = pairs.collect();
        merges.sort_by_cached_key(|(narrow, _)| narrow.len() * (1 + random.below(4)));
        for (narrow, wide) in merges.into_iter().take(MERGES_TRIED) {
            let mut columns: Vec<_> = narrow.iter().map(|&(column, _)| column).collect();
            if narrow[0].0 < wide[0].0 {
                columns.reverse();
            }
            let change = columns.into_iter().try_fold(0, |change, column| {
                let path = self.cheapest_path(column, vertex, Some(wide[0].1))?;
                Some(change + self.install_path(column, &path))
            });
            if self.commit_if_better(change.unwrap_or(0)) {
                return;
            }
        }
    }

    /// Ends a trial: keeps it if it gained, and says so.
    fn commit_if_better(&mut self, change: i64) -> bool {
        let undo = std::mem::take(&mut self.undo);
        if change >= 0 {
            for (column, vertex, exit) in undo.into_iter().rev() {
                self.rewrite(column, vertex, exit);
            }
        }
        change < 0
    }

    /// Makes the tables follow `path`. Working back from the target, no loop can arise on the way.
    fn install_path(&mut self, column: usize, path: &[usize]) -> i64 {
        let mut change = 0;
        for &exit in path.iter().rev() {
            let vertex = self.traffic.graph.tail(exit);
            let old = self.traffic.routes.cell(column, vertex).forward.into();
            if old != exit {
                self.undo.push((column, vertex, old));
                change += self.rewrite(column, vertex, exit);
            }
        }
        change
    }

    fn rewrite(&mut self, column: usize, vertex: usize, exit: usize) -> i64 {
        let (entries, price) = self.entries_with(column, vertex, exit);
        self.entries[vertex] = entries;
        price + self.traffic.set_forward(column, vertex, exit)
    }

    /// A table's entries if one cell were changed, and the change in their price.
    fn entries_with(&self, column: usize, vertex: usize, exit: usize) -> (usize, i64) {
        let routes = &self.traffic.routes;
        let counts = |&at: &usize| routes.targets[at] != vertex;
        let beside = [(0..column).rfind(counts), (column + 1..routes.targets.len()).find(counts)];
        let edges = |exit: usize| {
            let differs = |&at: &usize| usize::from(routes.cell(at, vertex).forward) != exit;
            beside.into_iter().flatten().filter(differs).count()
        };
        let (now, prices) = (self.entries[vertex], self.prices[vertex]);
        let entries = now + edges(exit) - edges(routes.cell(column, vertex).forward.into());
        (entries, prices.of_table(entries) - prices.of_table(now))
    }

    /// About what it would cost others if `vertex` forwarded the column by `exit`.
    fn disturbance(&self, column: usize, vertex: usize, exit: usize) -> i64 {
        let traffic = &*self.traffic;
        let cell = traffic.routes.cell(column, vertex);
        if usize::from(cell.forward) == exit {
            return 0;
        }
        let arrivals = traffic.graph.exits(vertex).map(|side| traffic.arrivals(column, side));
        let penalty = |(entrance, count)| {
            i64::from(count) * traffic.penalties[traffic.graph.turn(entrance, exit)]
        };
        let penalties: i64 = if cell.transit > 0 { arrivals.map(penalty).sum() } else { 0 };
        penalties + HOP * i64::from(cell.transit) + self.entries_with(column, vertex, exit).1.max(0)
    }

    /// Dijkstra's search over channels, from `origin` by `first` or by any exit.
    fn cheapest_path(
        &mut self,
        column: usize,
        origin: usize,
        first: Option<usize>,
    ) -> Option<Vec<usize>> {
        let graph = self.traffic.graph;
        let mut came_from: Vec<Option<usize>> = vec![None; graph.channels.len()];
        let starts = graph.exits(origin).filter(|&exit| first.is_none_or(|first| first == exit));
        let mut pending: BinaryHeap<_> = starts.map(|exit| Reverse((0, exit, exit))).collect();
        let mut channel = loop {
            let Reverse((cost, channel, before)) = pending.pop()?;
            let vertex = graph.head(channel);
            if vertex == origin || came_from[channel].is_some() {
                continue;
            }
            came_from[channel] = Some(before);
            if vertex == self.traffic.routes.targets[column] {
                break channel;
            }
            for (turn, exit) in graph.turns_after(channel) {
                if came_from[exit].is_none() && exit != graph.reverse(channel) {
                    let step =
                        HOP + self.traffic.penalties[turn] + self.disturbance(column, vertex, exit);
                    pending.push(Reverse((cost + step, exit, channel)));
                    self.traffic.steps += 25;
                }
            }
        };
        // A table has one exit for an ID, so where the path meets itself, the loop is cut out.
        let mut path = vec![channel];
        while let Some(before) = came_from[channel].filter(|&before| before != channel) {
            channel = before;
            match path.iter().position(|&later| graph.tail(later) == graph.tail(channel)) {
                Some(later) => path.truncate(later + 1),
                None => path.push(channel),
            }
        }
        path.reverse();
        Some(path)
    }
}
