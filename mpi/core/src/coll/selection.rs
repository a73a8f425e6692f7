//! The decision table: which flat algorithm serves a call that has no [estimates](super::fabric).
//!
//! The switch-over points come from counting rounds and bytes; they are not measurements. All ranks
//! of a call must choose the same algorithm, so the choice depends only on what all of them know.

use core::fmt;

use super::{Algorithm, Family, Tuning};
use crate::{Result, error};

const KIB: usize = 1024;
const ANY: usize = usize::MAX;

/// An algorithm, with the most ranks and the most bytes that it is chosen for.
type Rule = (Algorithm, usize, usize);

impl Family {
    /// The first rule that fits a call is used, and the last fits every call. The bytes are those
    /// of one block for gather, scatter and all-to-all, and otherwise those of the whole buffer.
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

    /// The family's algorithms.
    pub fn algorithms(self) -> impl Iterator<Item = Algorithm> {
        let rules = self.rules();
        let is_new = |&(i, rule): &(usize, &Rule)| rules[..i].iter().all(|seen| seen.0 != rule.0);
        let flat = rules.iter().enumerate().filter(is_new).map(|(_, rule)| rule.0);
        flat.chain(self.fabric_algorithms().iter().copied())
    }

    /// Those of its algorithms that need a known fabric.
    #[inline]
    const fn fabric_algorithms(self) -> &'static [Algorithm] {
        use Algorithm::{LatencyTree, MultiTree};
        match self {
            Self::Bcast | Self::Reduce | Self::Allreduce => &[LatencyTree, MultiTree],
            Self::Allgather | Self::ReduceScatter => &[MultiTree],
            _ => &[],
        }
    }

    /// The family's algorithm called `name`.
    pub fn algorithm(self, name: &str) -> Result<Algorithm> {
        self.algorithms().find(|algorithm| algorithm.name() == name).ok_or_else(|| {
            let names =
                fmt::from_fn(|f| self.algorithms().try_for_each(|a| write!(f, " {}", a.name())));
            error!(Arg, "there is no algorithm '{name}'; the choices are:{names}")
        })
    }
}

/// Forces each algorithm for every call of its family that it can serve.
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
    /// The same, with `algorithm` forced for `family`, or none.
    pub(super) fn with(mut self, family: Family, algorithm: Option<Algorithm>) -> Self {
        self.forced[family as usize] = algorithm;
        self
    }

    /// The flat algorithm for a call, skipping one that is `unusable` with its arguments.
    #[inline]
    pub(super) fn choose(
        &self,
        family: Family,
        ranks: usize,
        bytes: usize,
        unusable: Option<Algorithm>,
    ) -> Algorithm {
        let fitting = family.rules().iter().filter(|rule| ranks <= rule.1 && bytes <= rule.2);
        let forced =
            self.forced[family as usize].filter(|it| !family.fabric_algorithms().contains(it));
        let mut choices = forced.into_iter().chain(fitting.map(|rule| rule.0));
        choices.find(|&choice| Some(choice) != unusable).expect("the last rule fits every call")
    }
}
