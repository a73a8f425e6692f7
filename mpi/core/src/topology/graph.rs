//! Graph and distributed-graph topologies.

use alloc::vec::Vec;

use crate::{Result, ensure};

/// A directed edge between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The rank that sends.
    pub from: usize,
    /// The rank that receives.
    pub to: usize,
    /// How much traffic it carries, compared with the others.
    pub weight: u32,
}

/// A graph, as each rank's list of neighbours. A neighbour may be listed twice, or be the rank itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    lists: Vec<Vec<usize>>,
}

impl Graph {
    /// Fails if a neighbour is not in the graph.
    pub fn new(lists: Vec<Vec<usize>>) -> Result<Self> {
        let graph = Self { lists };
        let size = graph.size();
        for Edge { from, to, .. } in graph.edges() {
            ensure!(to < size, Arg, "node {from} has neighbour {to}, but there are {size} nodes");
        }
        Ok(graph)
    }

    /// The number of processes in the graph.
    pub fn size(&self) -> usize {
        self.lists.len()
    }

    /// Each rank's neighbours (`MPI_Graph_neighbors`).
    pub fn lists(&self) -> &[Vec<usize>] {
        &self.lists
    }

    /// An edge from each process to each of its neighbours.
    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        let lists = self.lists.iter().enumerate();
        lists.flat_map(|(from, list)| list.iter().map(move |&to| Edge { from, to, weight: 1 }))
    }
}

/// The far end of one of a rank's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbor {
    /// The neighbour's rank.
    pub rank: usize,
    /// The edge's weight; 1 in a graph without weights.
    pub weight: u32,
}

/// One rank's edges in a distributed graph (`MPI_Dist_graph_neighbors`).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Adjacency {
    /// The ranks at which its incoming edges start.
    pub sources: Vec<Neighbor>,
    /// The ranks at which its outgoing edges end.
    pub destinations: Vec<Neighbor>,
    /// Whether the graph was given weights.
    pub weighted: bool,
}
