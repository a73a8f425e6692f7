//! Process topologies: the Cartesian grids and graphs that a communicator's ranks can form.
//!
//! These are plain values, and nothing here communicates. A communicator gets its topology from a
//! constructor such as `create_cartesian`.

mod cartesian;
mod embedding;
mod graph;
mod placement;

use alloc::vec::Vec;

pub use cartesian::{Axis, Cartesian, balanced_dimensions};
pub use embedding::{Site, embed};
pub use graph::{Adjacency, Edge, Graph, Neighbor};
pub use placement::place;

/// A communicator's process topology (`MPI_Topo_test`).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// `MPI_CART`: a grid or torus.
    Cartesian(Cartesian),
    /// `MPI_GRAPH`: a graph that every rank knows in full.
    Graph(Graph),
    /// `MPI_DIST_GRAPH`: a graph of which each rank knows only its own edges.
    Distributed(Adjacency),
}

/// A rank's partners in a neighbourhood collective, in the order of its blocks. `None` stands for
/// `MPI_PROC_NULL`, beyond the edge of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbors {
    /// The ranks that it receives from.
    pub sources: Vec<Option<usize>>,
    /// The ranks that it sends to.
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

    /// The kind of topology, as error messages name it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Cartesian(_) => "a Cartesian topology",
            Self::Graph(_) => "a graph topology",
            Self::Distributed(_) => "a distributed graph topology",
        }
    }
}
