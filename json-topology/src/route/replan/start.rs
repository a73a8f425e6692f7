//! The routes that a repair starts from: the old ones, with each broken way joined to a whole one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use k2mpi_k2h::plan::{Forward, NodeId, Request, Routing};

use crate::Topology;
use crate::route::graph::Graph;
use crate::route::routes::Routes;

/// The hops that a request goes out of its way, to avoid a turn that no old request takes.
const NEW_TURN: usize = 4;

/// The old routes, as far as they use the graph's links.
pub(super) struct Old<'a> {
    routing: &'a Routing,
    /// Each target with its ID, by rising ID.
    pub numbering: Vec<(u16, usize)>,
    /// By vertex: its number in the map.
    pub devices: Vec<u16>,
    /// By vertex.
    pub tables: Vec<Vec<Forward>>,
}

impl<'a> Old<'a> {
    pub fn new(topology: &Topology, graph: &Graph, request: &Request<'a>) -> Self {
        let devices: Vec<_> =
            graph.vertices.iter().map(|vertex| topology.position(vertex.device) as u16).collect();
        let id = |&target: &usize| Some((request.map.ids[usize::from(devices[target])]?, target));
        let mut numbering: Vec<_> = graph.targets.iter().filter_map(id).collect();
        numbering.sort_unstable();
        let mut old = Self { routing: request.current, numbering, devices, tables: Vec::new() };

        // The routes in use would never go back to a link that has returned. The first plan's do.
        let first = &request.map.routing;
        let has_returned =
            |exit| old.uses(graph, first, exit) && !old.uses(graph, old.routing, exit);
        if (0..graph.channels.len()).any(has_returned) {
            old.routing = first;
        }
        let table = |(vertex, &device)| {
            let entries = old.routing.table(device);
            entries.filter(|entry| graph.exit(vertex, entry.port).is_some()).collect()
        };
        old.tables = old.devices.iter().enumerate().map(table).collect();
        old
    }

    /// Whether `routing` sends some target's ID along `channel`.
    fn uses(&self, graph: &Graph, routing: &Routing, channel: usize) -> bool {
        let (vertex, port) = (graph.tail(channel), graph.channels[channel].port);
        let device = self.devices[vertex];
        self.numbering.iter().filter(|&&(_, target)| target != vertex).any(|&(id, target)| {
            routing.table(device).any(|entry| entry.port == port && entry.covers(id))
                || (graph.head(channel) == target
                    && graph.vertices[vertex].is_member
                    && routing.first_ports(NodeId(device), id).any(|it| it == port))
        })
    }

    /// The channel that a vertex's table gave to a column.
    pub fn exit(&self, graph: &Graph, column: usize, vertex: usize) -> Option<usize> {
        let id = self.numbering[column].0;
        graph.exit(vertex, self.tables[vertex].iter().find(|entry| entry.covers(id))?.port)
    }

    /// Whether the requests of a channel's vertex for a column left by that channel.
    pub fn sent_by(&self, graph: &Graph, column: usize, channel: usize) -> bool {
        let node = NodeId(self.devices[graph.tail(channel)]);
        let mut ports = self.routing.first_ports(node, self.numbering[column].0);
        ports.any(|port| port == graph.channels[channel].port)
    }

    /// Whole routes, which may break the rules, and the turns of the requests that were not broken.
    pub fn reconnect(&self, graph: &Graph) -> (Routes, Vec<bool>) {
        let mut whole = Vec::new();
        let mut previous = Vec::new();
        let mut routes = Routes::new(&self.numbering, |_| {
            let (exits, is_whole) = self.reconnect_column(graph, whole.len(), &previous);
            whole.push(is_whole);
            previous.clone_from(&exits);
            exits
        });

        let mut kept_turns = vec![false; graph.turns.len()];
        let (mut broken, mut path) = (Vec::new(), Vec::new());
        for (column, is_whole) in whole.iter().enumerate() {
            for vertex in 0..graph.vertices.len() {
                let is_kept =
                    |&it: &usize| is_whole[graph.head(it)] && self.sent_by(graph, column, it);
                if !routes.sends(graph, vertex, column) {
                    continue;
                }
                let Some(exit) = graph.exits(vertex).find(is_kept) else {
                    broken.push((column, vertex));
                    continue;
                };
                routes.column_mut(column)[vertex].send = exit as u16;
                path.clear();
                path.extend(routes.path(graph, column, exit));
                graph.turns_of(&path).for_each(|turn| kept_turns[turn] = true);
            }
        }
        for (column, vertex) in broken {
            let cost = |exit| {
                path.clear();
                path.extend(routes.path(graph, column, exit));
                let new_turns = graph.turns_of(&path).filter(|&turn| !kept_turns[turn]).count();
                let returns = path.iter().any(|&channel| graph.head(channel) == vertex);
                (returns, path.len() + NEW_TURN * new_turns, exit)
            };
            if let Some((_, _, exit)) = graph.exits(vertex).map(cost).min() {
                routes.column_mut(column)[vertex].send = exit as u16;
            }
        }
        (routes, kept_turns)
    }

    /// Each vertex's exit for a column, and whether its old way is whole.
    ///
    /// The tree of ways grows from the target. It takes every old exit that it can. Otherwise it
    /// changes the vertex nearest to a break, since that mends the ways of all those behind it.
    fn reconnect_column(
        &self,
        graph: &Graph,
        column: usize,
        previous: &[usize],
    ) -> (Vec<usize>, Vec<bool>) {
        let (count, target) = (graph.vertices.len(), self.numbering[column].1);
        let old: Vec<_> = (0..count).map(|vertex| self.exit(graph, column, vertex)).collect();
        let hops_to_break = |vertex| {
            let onward = |&at: &usize| Some(graph.head(old[at]?));
            std::iter::successors(Some(vertex), onward).take(count).count()
        };
        let (mut exits, mut hops) = (vec![0; count], vec![None; count]);
        let (mut is_whole, mut changes) = (Vec::new(), BinaryHeap::new());
        let mut joined = vec![target];
        hops[target] = Some(0);
        while !joined.is_empty() {
            let mut explored = 0;
            while let Some(&vertex) = joined.get(explored) {
                explored += 1;
                for entrance in graph.exits(vertex).map(|exit| graph.reverse(exit)) {
                    let behind = graph.tail(entrance);
                    if hops[behind].is_none() && old[behind] == Some(entrance) {
                        (exits[behind], hops[behind]) = (entrance, hops[vertex].map(|it| it + 1));
                        joined.push(behind);
                    }
                }
            }
            if is_whole.is_empty() {
                is_whole = hops.iter().map(Option::is_some).collect();
            }
            for entrance in
                joined.drain(..).flat_map(|it| graph.exits(it)).map(|it| graph.reverse(it))
            {
                let behind = graph.tail(entrance);
                if let (None, Some(onward)) = (hops[behind], hops[graph.head(entrance)]) {
                    // The previous column's exit needs no further entry.
                    let cost = onward + 2 * usize::from(previous.get(behind) != Some(&entrance));
                    changes.push(Reverse((hops_to_break(behind), cost, onward, entrance)));
                }
            }
            while let Some(Reverse((_, _, onward, exit))) = changes.pop() {
                let vertex = graph.tail(exit);
                if hops[vertex].is_none() {
                    (exits[vertex], hops[vertex]) = (exit, Some(onward + 1));
                    joined.push(vertex);
                    break;
                }
            }
        }
        (exits, is_whole)
    }
}
