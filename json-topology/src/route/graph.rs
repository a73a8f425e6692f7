//! One connected SRIO network, numbered densely for the planner's inner loops.
//!
//! A *channel* is one direction of a link. A *turn* is a channel into a vertex followed by a
//! channel out of it.

use std::collections::VecDeque;
use std::ops::Range;

use k2mpi_k2h::plan::NodeId;

use crate::{Device, Topology};

pub(super) struct Graph {
    pub vertices: Vec<Vertex>,
    pub channels: Vec<Channel>,
    /// The two channels of each turn.
    pub turns: Vec<(usize, usize)>,
    /// The vertices that tables must lead to: members, and nodes that may program a switch.
    pub targets: Vec<usize>,
}

pub(super) struct Vertex {
    pub device: Device,
    /// Whether it sends to the other members.
    pub is_member: bool,
    /// The channels that leave it, in port order.
    pub exits: Range<usize>,
}

impl Vertex {
    /// A switch has a route for every ID, so only nodes can run out of entries.
    pub fn is_switch(&self) -> bool {
        self.device.is_switch()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Channel {
    pub port: u8,
    /// The vertex that it leads to.
    pub head: usize,
    /// The other direction of its link.
    pub reverse: usize,
    /// Added to a channel out of `head`, this gives the number of that turn.
    turn_base: usize,
}

impl Graph {
    /// The graph of a `network` of nodes and switches, and of its endpoints. Each of those is a
    /// leaf, so that no route can pass through it. `members` is sorted.
    pub fn new(topology: &Topology, network: &[Device], members: &[NodeId]) -> Self {
        let neighbours = network.iter().flat_map(|&device| topology.routed_ports(device));
        let endpoints = neighbours.map(|(_, far)| far.device).filter(|it| it.is_endpoint());
        let mut devices: Vec<_> = network.iter().copied().chain(endpoints).collect();
        devices.sort_unstable();
        let mut ends = Vec::new();
        let mut vertices = Vec::new();
        for &device in &devices {
            let first = ends.len();
            let cabled = topology
                .routed_ports(device)
                .filter(|(_, far)| devices.binary_search(&far.device).is_ok());
            ends.extend(cabled.map(|(port, far)| (device.port(port), far)));
            let is_member =
                topology.number(device).is_some_and(|it| members.binary_search(&it).is_ok());
            vertices.push(Vertex { device, is_member, exits: first..ends.len() });
        }
        let mut graph =
            Self { vertices, channels: Vec::new(), turns: Vec::new(), targets: Vec::new() };
        for (index, (near, far)) in ends.iter().enumerate() {
            let head = devices.partition_point(|&device| device < far.device);
            let exits = graph.exits(head);
            graph.channels.push(Channel {
                port: near.port,
                head,
                reverse: ends.partition_point(|(end, _)| end < far),
                turn_base: graph.turns.len().wrapping_sub(exits.start),
            });
            graph.turns.extend(exits.map(|exit| (index, exit)));
        }
        let is_target = |&index: &usize| {
            let beside_switch = graph.neighbours(index).any(|it| graph.vertices[it].is_switch());
            graph.vertices[index].is_member || (beside_switch && devices[index].node().is_some())
        };
        graph.targets = (0..devices.len()).filter(is_target).collect();
        graph
    }

    pub fn exits(&self, vertex: usize) -> Range<usize> {
        self.vertices[vertex].exits.clone()
    }

    /// The channel that leaves `vertex` by `port`.
    pub fn exit(&self, vertex: usize, port: u8) -> Option<usize> {
        self.exits(vertex).find(|&exit| self.channels[exit].port == port)
    }

    pub fn head(&self, channel: usize) -> usize {
        self.channels[channel].head
    }

    pub fn tail(&self, channel: usize) -> usize {
        self.head(self.reverse(channel))
    }

    pub fn reverse(&self, channel: usize) -> usize {
        self.channels[channel].reverse
    }

    pub fn turn(&self, entrance: usize, exit: usize) -> usize {
        self.channels[entrance].turn_base.wrapping_add(exit)
    }

    /// The turns along a path of channels.
    pub fn turns_of(&self, path: &[usize]) -> impl Iterator<Item = usize> {
        path.windows(2).map(|pair| self.turn(pair[0], pair[1]))
    }

    /// Each turn out of `channel`, with the channel that it leads to.
    pub fn turns_after(&self, channel: usize) -> impl Iterator<Item = (usize, usize)> {
        self.exits(self.head(channel)).map(move |next| (self.turn(channel, next), next))
    }

    /// Each turn into `channel`, with the channel that it comes from.
    pub fn turns_before(&self, channel: usize) -> impl Iterator<Item = (usize, usize)> {
        let entrances = self.exits(self.tail(channel)).map(|it| self.reverse(it));
        entrances.map(move |entrance| (self.turn(entrance, channel), entrance))
    }

    pub fn is_u_turn(&self, turn: usize) -> bool {
        let (entrance, exit) = self.turns[turn];
        exit == self.reverse(entrance)
    }

    pub fn neighbours(&self, vertex: usize) -> impl Iterator<Item = usize> {
        self.exits(vertex).map(|exit| self.head(exit))
    }

    pub fn is_tree(&self) -> bool {
        self.channels.len() == 2 * (self.vertices.len() - 1)
    }

    /// The fewest hops between `origin` and each vertex.
    pub fn distances(&self, origin: usize) -> Vec<u16> {
        let mut distances = vec![u16::MAX; self.vertices.len()];
        distances[origin] = 0;
        let mut pending = VecDeque::from([origin]);
        while let Some(vertex) = pending.pop_front() {
            for next in self.neighbours(vertex) {
                if distances[next] == u16::MAX {
                    distances[next] = distances[vertex] + 1;
                    pending.push_back(next);
                }
            }
        }
        distances
    }

    /// The sum of the distances from `origin` to the members.
    pub fn remoteness(&self, origin: usize) -> u64 {
        let distances = self.distances(origin).into_iter().zip(&self.vertices);
        distances.filter(|(_, vertex)| vertex.is_member).map(|(hops, _)| u64::from(hops)).sum()
    }
}
