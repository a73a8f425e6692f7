//! Which pairs some routes can serve within the rules, and by which first hops.

use k2mpi_k2h::plan::{Forward, NodeId, Routing};

use super::start::Old;
use crate::route::graph::Graph;
use crate::route::routes::Routes;
use crate::route::stripes::{self, Stripes};

/// A request keeps its first port unless another saves more than this many hops.
const TOLERATED_DETOUR: usize = 2;

pub(super) struct Pairs<'a> {
    pub graph: &'a Graph,
    pub routes: &'a Routes,
    /// By column, then vertex: whether the table has no room for the cell.
    pub is_dropped: Vec<Vec<bool>>,
    /// By column, then vertex: whether some packet needs the cell.
    pub is_used: Vec<Vec<bool>>,
    /// By column, then vertex.
    first_hops: Vec<Vec<Option<usize>>>,
    stripes: Stripes,
}

/// The ranges that a table gives up to fit into `room` entries: the requests and columns of each.
pub(super) fn lightest_runs(routes: &Routes, vertex: usize, room: usize) -> Vec<(u64, Vec<usize>)> {
    let row: Vec<_> = routes.row(vertex).collect();
    let weigh = |run: &[(usize, usize)]| {
        let columns: Vec<_> = run.iter().map(|&(column, _)| column).collect();
        (columns.iter().map(|&it| u64::from(routes.cell(it, vertex).transit)).sum(), columns)
    };
    let mut runs: Vec<_> = row.chunk_by(|a, b| a.1 == b.1).map(weigh).collect();
    runs.sort_unstable();
    runs.truncate(runs.len().saturating_sub(room));
    runs
}

impl<'a> Pairs<'a> {
    /// `room` has the entries that each node may fill.
    pub fn new(
        graph: &'a Graph,
        routes: &'a Routes,
        allowed: &[bool],
        room: &[usize],
        old: &Old,
    ) -> Self {
        let (rows, columns) = (graph.vertices.len(), routes.targets.len());
        let mut pairs = Self {
            graph,
            routes,
            is_dropped: vec![vec![false; rows]; columns],
            is_used: vec![vec![false; rows]; columns],
            first_hops: vec![vec![None; rows]; columns],
            stripes: Stripes::new(),
        };
        for vertex in (0..rows).filter(|&it| !graph.vertices[it].is_switch()) {
            let dropped = lightest_runs(routes, vertex, room[vertex]);
            for column in dropped.into_iter().flat_map(|(_, columns)| columns) {
                pairs.is_dropped[column][vertex] = true;
            }
        }

        let mut taken = vec![false; graph.turns.len()];
        for near in routes.columns() {
            for far in (0..near).filter(|&far| routes.sends(graph, routes.targets[near], far)) {
                let first_hop = |from, to| pairs.first_hop(from, to, allowed, old);
                if let (Some(out), Some(back)) = (first_hop(near, far), first_hop(far, near)) {
                    for (from, to, exit) in [(near, far, out), (far, near, back)] {
                        pairs.first_hops[to][routes.targets[from]] = Some(exit);
                        let request = pairs.mark_used(from, to, exit);
                        graph.turns_of(&request).for_each(|turn| taken[turn] = true);
                    }
                }
            }
        }
        pairs.stripes = stripes::find(graph, routes, &taken);
        // The nodes beside a switch may program it, and must then hear its answers. Stripes take
        // such paths too.
        for column in routes.columns() {
            let is_switch = |vertex: usize| graph.vertices[vertex].is_switch();
            for switch in (0..rows).filter(|&it| is_switch(it)) {
                let path = routes.path(graph, column, routes.cell(column, switch).forward.into());
                let first_node = path.map(|it| graph.head(it)).find(|&it| !is_switch(it));
                pairs.is_used[column][switch] |= first_node == Some(routes.targets[column]);
            }
        }
        pairs
    }

    /// The best exit for requests from one column's target to another's, if any obeys the rules.
    fn first_hop(&self, from: usize, to: usize, allowed: &[bool], old: &Old) -> Option<usize> {
        let (graph, routes, sender) = (self.graph, self.routes, self.routes.targets[from]);
        let rank = |exit: usize| {
            let (mut hops, mut last) = (1, exit);
            for next in routes.path(graph, to, exit).skip(1) {
                let vertex = graph.head(last);
                if vertex == sender
                    || self.is_dropped[to][vertex]
                    || !allowed[graph.turn(last, next)]
                {
                    return None;
                }
                (hops, last) = (hops + 1, next);
            }
            let mut response = routes.path(graph, from, graph.reverse(last));
            let is_new = hops > 1 && !old.sent_by(graph, to, exit);
            let cost = hops + TOLERATED_DETOUR * usize::from(is_new);
            let is_planned = exit == usize::from(routes.cell(to, sender).send);
            response.all(|channel| !self.is_dropped[from][graph.head(channel)]).then_some((
                cost,
                is_new,
                !is_planned,
                exit,
            ))
        };
        graph.exits(sender).filter_map(rank).min().map(|(.., exit)| exit)
    }

    /// Marks the cells that a request and its response need. Returns the request's channels.
    fn mark_used(&mut self, from: usize, to: usize, exit: usize) -> Vec<usize> {
        let (graph, routes) = (self.graph, self.routes);
        let request: Vec<_> = routes.path(graph, to, exit).collect();
        request.iter().for_each(|&channel| self.is_used[to][graph.head(channel)] = true);
        let response = routes.path(graph, from, graph.reverse(request[request.len() - 1]));
        response.for_each(|channel| self.is_used[from][graph.head(channel)] = true);
        request
    }

    /// `tables` is by vertex.
    pub fn add_to(&self, routing: &mut Routing, old: &Old, tables: Vec<Vec<Forward>>) {
        for (vertex, (&device, table)) in old.devices.iter().zip(tables).enumerate() {
            routing.forward.extend(table.into_iter().map(|entry| (device, entry)));
            let mut sends = Vec::new();
            for (column, &id) in self.routes.ids.iter().enumerate() {
                let single = self.first_hops[column][vertex].as_slice();
                let exits = self.stripes.get(&(vertex, column)).map_or(single, |it| it);
                sends.extend(exits.iter().map(|&exit| (self.graph.channels[exit].port, id)));
            }
            sends.sort_unstable();
            sends
                .into_iter()
                .for_each(|(port, id)| routing.add_first_port(NodeId(device), id, port));
        }
        routing.forward.sort_by_key(|&(device, _)| device);
    }
}
