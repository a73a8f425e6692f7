//! Which algorithm serves which call.
//!
//! The switch-over points follow from counting rounds and bytes; they are not measurements. Every
//! rank of a call must choose alike, so a choice depends only on what all of them know.

use core::fmt;

use crate::{Result, error};

const KIB: usize = 1024;
const ANY: usize = usize::MAX;

/// A way to carry out a collective. Costs are for `p` ranks and `n` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Every message goes straight to where it is needed, many at a time.
    Linear,
    /// Down or up a binomial tree: log p rounds.
    Tree,
    /// Partners at doubling distances swap all that they have: log p rounds.
    RecursiveDoubling,
    /// Reduce-scatter by recursive halving, then gather: 2 log p rounds, but only 2n bytes.
    RecursiveHalving,
    /// Each rank sends ahead by doubling distances: log p rounds for any p.
    Bruck,
    /// Blocks pass between neighbours in rank: p - 1 rounds a lap, and no byte is sent twice.
    Ring,
    /// One partner at a time: p - 1 rounds.
    Pairwise,
    /// Scatter down a tree, then allgather round a ring.
    ScatterAllgather,
    /// Segments follow each other along a chain.
    Pipeline,
}

/// Collectives that share their algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// An algorithm, for at most so many ranks and bytes.
type Rule = (Algorithm, usize, usize);

impl Family {
    /// Every one of them.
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

    /// The first rule that fits a call wins. The last fits every call. Bytes are those of one
    /// block for gather, scatter and all-to-all, and otherwise those of the whole.
    #[inline]
    const fn rules(self) -> &'static [Rule] {
        use Algorithm::*;
        match self {
            Self::Barrier => &[(Bruck, 64, ANY), (Tree, ANY, ANY)],
            Self::Bcast => &[
                (Linear, 3, ANY),
                (Linear, 4, 8 * KIB),
                (Tree, ANY, 128 * KIB),
                (ScatterAllgather, ANY, 8192 * KIB),
                (Pipeline, ANY, ANY),
            ],
            Self::Gather | Self::Scatter => {
                &[(Linear, 8, ANY), (Tree, ANY, KIB), (Linear, ANY, ANY)]
            }
            Self::Allgather => &[
                (Ring, 3, ANY),
                (RecursiveDoubling, ANY, 256 * KIB),
                (Bruck, ANY, 64 * KIB),
                (Ring, ANY, ANY),
            ],
            Self::Alltoall => &[
                (Linear, 16, 32 * KIB),
                (Bruck, ANY, 256),
                (Linear, ANY, 32 * KIB),
                (Pairwise, ANY, ANY),
            ],
            Self::Reduce => &[(Tree, 2, ANY), (Tree, ANY, 64 * KIB), (RecursiveHalving, ANY, ANY)],
            Self::Allreduce => &[
                (RecursiveDoubling, 64, 8 * KIB),
                (Tree, ANY, 2 * KIB),
                (RecursiveHalving, ANY, 1024 * KIB),
                (Ring, ANY, ANY),
                (RecursiveHalving, ANY, ANY),
            ],
            Self::ReduceScatter => {
                &[(Ring, 4, ANY), (Tree, ANY, 16 * KIB), (Ring, ANY, ANY), (Tree, ANY, ANY)]
            }
            Self::Scan => &[(Linear, 3, ANY), (RecursiveDoubling, ANY, ANY)],
        }
    }

    /// The algorithms that it has.
    pub fn algorithms(self) -> impl Iterator<Item = Algorithm> {
        let rules = self.rules();
        let is_new = |&(i, rule): &(usize, &Rule)| rules[..i].iter().all(|seen| seen.0 != rule.0);
        rules.iter().enumerate().filter(is_new).map(|(_, rule)| rule.0)
    }

    /// Its algorithm of the given name.
    pub fn algorithm(self, name: &str) -> Result<Algorithm> {
        self.algorithms().find(|algorithm| algorithm.name() == name).ok_or_else(|| {
            let names = fmt::from_fn(|f| self.algorithms().try_for_each(|a| write!(f, " {a}")));
            error!(Arg, "there is no algorithm '{name}'; the choices are:{names}")
        })
    }
}

impl Algorithm {
    /// The name by which settings know it.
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
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of algorithms that can take calls from the flat ones above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// Within a node, in shared memory.
    SharedMemory,
    /// By node and by module.
    Hierarchical,
}

/// A [`Component`] is used only if its priority is above that of the flat algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priorities {
    /// That of [`Component::SharedMemory`].
    pub shared_memory: u32,
    /// That of [`Component::Hierarchical`].
    pub hierarchical: u32,
    /// That of the flat algorithms.
    pub flat: u32,
}

impl Default for Priorities {
    fn default() -> Self {
        Self { shared_memory: 50, hierarchical: 40, flat: 30 }
    }
}

/// What a user has asked of the algorithms. All ranks must have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    forced: [Option<Algorithm>; Family::ALL.len()],
    priorities: Priorities,
}

/// Each algorithm is used for every call of its family that it can serve.
impl FromIterator<(Family, Algorithm)> for Tuning {
    fn from_iter<I: IntoIterator<Item = (Family, Algorithm)>>(choices: I) -> Self {
        let mut tuning = Self::default();
        for (family, algorithm) in choices {
            tuning.forced[family as usize] = family.algorithms().find(|&own| own == algorithm);
        }
        tuning
    }
}

impl Tuning {
    /// The same, with other priorities.
    #[must_use]
    pub fn with_priorities(self, priorities: Priorities) -> Self {
        Self { priorities, ..self }
    }

    #[inline]
    pub(crate) fn allows(&self, component: Component) -> bool {
        let Priorities { shared_memory, hierarchical, flat } = self.priorities;
        flat < if component == Component::SharedMemory { shared_memory } else { hierarchical }
    }

    /// Whether `component` may take calls of `family`. A forced algorithm keeps them.
    #[inline]
    pub(crate) fn prefers(&self, component: Component, family: Family) -> bool {
        self.allows(component) && self.forced[family as usize].is_none()
    }

    /// The algorithm for a call, other than one that is `unfit` for its arguments.
    #[inline]
    pub(crate) fn choose(
        &self,
        family: Family,
        ranks: usize,
        bytes: usize,
        unfit: Option<Algorithm>,
    ) -> Algorithm {
        let fitting = family.rules().iter().filter(|rule| ranks <= rule.1 && bytes <= rule.2);
        let mut choices =
            self.forced[family as usize].into_iter().chain(fitting.map(|rule| rule.0));
        choices.find(|&choice| Some(choice) != unfit).expect("the last rule fits every call")
    }
}
