//! The decision table: which flat algorithm serves which call.
//!
//! The switch-over points come from counting rounds and bytes; they are not measurements. All ranks
//! of a call must choose the same algorithm, so the choice depends only on what all of them know.

use core::fmt;

use super::{Algorithm, Family, Tuning};
use crate::{Result, error};

const KIB: usize = 1024;
const ANY: usize = usize::MAX;

/// From this many bytes, a call on a known fabric goes over its trees.
const LEAST_TREE_BYTES: usize = 256 * KIB;

/// Where each rank has a block, each block is a message at every rank, and has trees of its own to
/// be packed. So blocks must be this long, and no more than so many.
const LEAST_TREE_BLOCK: usize = 2 * KIB;
const MOST_TREE_BLOCKS: usize = 1024;

/// An item of a reduction cannot be cut, and a longer one than this would not be pipelined.
const LONGEST_TREE_ITEM: usize = 32 * KIB;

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
        use Family::*;
        let has_trees = matches!(self, Bcast | Reduce | Allreduce | ReduceScatter | Allgather);
        let flat = rules.iter().enumerate().filter(is_new).map(|(_, rule)| rule.0);
        flat.chain(has_trees.then_some(Algorithm::MultiTree))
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
    /// Whether a call should go by [`Algorithm::MultiTree`] if it can. Its whole vector has `bytes`,
    /// and can be cut at multiples of `item`.
    pub(super) fn chooses_trees(
        &self,
        family: Family,
        ranks: usize,
        bytes: usize,
        item: usize,
    ) -> bool {
        let blocks =
            if matches!(family, Family::Allgather | Family::ReduceScatter) { ranks } else { 1 };
        let pays = bytes >= LEAST_TREE_BYTES.max(blocks * LEAST_TREE_BLOCK)
            && blocks <= MOST_TREE_BLOCKS
            && item <= LONGEST_TREE_ITEM;
        self.forced[family as usize].map_or(pays, |forced| forced == Algorithm::MultiTree)
    }

    /// The algorithm for a call that does not go over trees, skipping one that is `unusable` with its arguments.
    #[inline]
    pub(super) fn choose(
        &self,
        family: Family,
        ranks: usize,
        bytes: usize,
        unusable: Option<Algorithm>,
    ) -> Algorithm {
        let fitting = family.rules().iter().filter(|rule| ranks <= rule.1 && bytes <= rule.2);
        let forced = self.forced[family as usize].filter(|&it| it != Algorithm::MultiTree);
        let mut choices = forced.into_iter().chain(fitting.map(|rule| rule.0));
        choices.find(|&choice| Some(choice) != unusable).expect("the last rule fits every call")
    }
}
