//! Process topologies: grids and graphs laid over a communicator's ranks.

mod cartesian;
mod graph;
mod placement;

use alloc::vec::Vec;

pub use cartesian::{Axis, Cartesian, balanced_dimensions};
pub use graph::{Adjacency, Edge, Graph, Neighbor};
pub use placement::place;

/// Who is next to whom in a communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A grid or torus.
    Cartesian(Cartesian),
    /// A graph that every rank knows in full.
    Graph(Graph),
    /// A graph of which each rank knows its own edges.
    Distributed(Adjacency),
}

/// A rank's partners in a neighbourhood collective, in the order of its blocks. `None` lies beyond
/// the edge of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbors {
    /// Those that it receives from.
    pub sources: Vec<Option<usize>>,
    /// Those that it sends to.
    pub destinations: Vec<Option<usize>>,
}

impl Topology {
    /// The neighbours of the caller, whose rank is `rank`.
    pub fn neighbors(&self, rank: usize) -> Neighbors {
        let both = |ranks: Vec<_>| Neighbors { sources: ranks.clone(), destinations: ranks };
        let ranks = |ends: &[Neighbor]| ends.iter().map(|end| Some(end.rank)).collect();
        match self {
            Self::Cartesian(grid) => both(grid.neighbors(rank).collect()),
            Self::Graph(graph) => both(graph.lists()[rank].iter().copied().map(Some).collect()),
            Self::Distributed(own) => {
                Neighbors { sources: ranks(&own.sources), destinations: ranks(&own.destinations) }
            }
        }
    }

    /// What it is called in messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Cartesian(_) => "a Cartesian topology",
            Self::Graph(_) => "a graph topology",
            Self::Distributed(_) => "a distributed graph topology",
        }
    }
}
