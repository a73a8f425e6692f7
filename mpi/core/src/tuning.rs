//! The user's settings for collectives: the components' priorities, and forced algorithms.
//!
//! They are part of [`Config`](crate::Config), and so lie below [`coll`](crate::coll), whose
//! `selection` module applies them.

/// An algorithm for a collective. Costs are for `p` ranks and `n` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Every block goes directly to its destination, many at a time. A linear scan is a chain.
    Linear,
    /// A binomial tree: log p rounds.
    Tree,
    /// Partners at doubling distances swap all that they have: log p rounds.
    RecursiveDoubling,
    /// Rabenseifner's reduce-scatter by recursive halving, then a gather: 2 log p rounds, 2n bytes.
    RecursiveHalving,
    /// Bruck's algorithm, or for a barrier, dissemination: ceil(log p) rounds for any p.
    Bruck,
    /// Blocks pass from each rank to the next: p - 1 rounds a lap, and no rank sends a byte twice.
    Ring,
    /// Pairwise exchange, with one partner at a time: p - 1 rounds.
    Pairwise,
    /// Van de Geijn's broadcast: a binomial scatter, then a ring allgather.
    ScatterAllgather,
    /// A chain of ranks that forward segments as they arrive.
    Pipeline,
    /// One spanning tree of a fabric's nodes, with the fewest rounds and hops.
    LatencyTree,
    /// Segments pipelined over several spanning trees, which together use all of a fabric's links.
    MultiTree,
}

/// Collectives that share their algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    /// `MPI_Barrier`.
    Barrier,
    /// `MPI_Bcast`.
    Bcast,
    /// `MPI_Gather`. Only the root knows the sizes of `MPI_Gatherv`, so that is always linear.
    Gather,
    /// `MPI_Scatter`, likewise.
    Scatter,
    /// `MPI_Allgather` and `MPI_Allgatherv`.
    Allgather,
    /// `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`. In place, they are always pairwise.
    Alltoall,
    /// `MPI_Reduce`.
    Reduce,
    /// `MPI_Allreduce`.
    Allreduce,
    /// `MPI_Reduce_scatter` and `MPI_Reduce_scatter_block`.
    ReduceScatter,
    /// `MPI_Scan` and `MPI_Exscan`.
    Scan,
}

impl Family {
    /// Every family.
    pub const ALL: [Self; 10] = {
        use Family::*;
        [
            Barrier,
            Bcast,
            Gather,
            Scatter,
            Allgather,
            Alltoall,
            Reduce,
            Allreduce,
            ReduceScatter,
            Scan,
        ]
    };
}

impl Algorithm {
    /// Its name in the `coll_*_algorithm` parameters.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Linear => "linear",
            Self::Tree => "tree",
            Self::RecursiveDoubling => "recursive_doubling",
            Self::RecursiveHalving => "recursive_halving",
            Self::Bruck => "bruck",
            Self::Ring => "ring",
            Self::Pairwise => "pairwise",
            Self::ScatterAllgather => "scatter_allgather",
            Self::Pipeline => "pipeline",
            Self::LatencyTree => "latency_tree",
            Self::MultiTree => "multi_tree",
        }
    }
}

/// A set of algorithms that can take calls from the flat ones, like an Open MPI coll component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// `sm`: within a node, in shared memory.
    SharedMemory,
    /// `hierarch`: in phases by node and by module.
    Hierarchical,
}

/// A [`Component`] is used only if its priority is above that of the flat algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priorities {
    /// The priority of [`Component::SharedMemory`].
    pub shared_memory: u32,
    /// The priority of [`Component::Hierarchical`].
    pub hierarchical: u32,
    /// The priority of the flat algorithms (`tuned`).
    pub flat: u32,
}

impl Default for Priorities {
    fn default() -> Self {
        Self { shared_memory: 50, hierarchical: 40, flat: 30 }
    }
}

/// The user's priorities and forced algorithms. They must be the same at all ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub(crate) forced: [Option<Algorithm>; Family::ALL.len()],
    priorities: Priorities,
}

impl Tuning {
    /// The same, with other priorities.
    #[must_use]
    pub fn with_priorities(self, priorities: Priorities) -> Self {
        Self { priorities, ..self }
    }

    /// The components' priorities.
    pub fn priorities(&self) -> Priorities {
        self.priorities
    }

    /// The algorithm that is forced for `family`.
    pub fn forced(&self, family: Family) -> Option<Algorithm> {
        self.forced[family as usize]
    }

    #[inline]
    pub(crate) fn allows(&self, component: Component) -> bool {
        let Priorities { shared_memory, hierarchical, flat } = self.priorities;
        flat < if component == Component::SharedMemory { shared_memory } else { hierarchical }
    }

    /// Whether `component` may take calls of `family`. It may not if an algorithm is forced.
    #[inline]
    pub(crate) fn prefers(&self, component: Component, family: Family) -> bool {
        self.allows(component) && self.forced[family as usize].is_none()
    }
}
