//! Ordered sets of processes.

use alloc::vec::Vec;

use super::address::narrow;
use crate::{Likeness, Result};

/// An ordered set of processes, from which to [`create`](super::Communicator::create) a
/// communicator: an `MPI_Group`.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// let even = world.group().include((0..world.size()).step_by(2))?;
/// let comm = world.create(&even)?;
/// assert_eq!(comm.is_some(), world.rank() % 2 == 0);
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Group")]
#[derive(Clone, Debug)]
pub struct Group(pub(super) crate::Group);

fn narrowed(ranks: impl IntoIterator<Item = usize>) -> Vec<i32> {
    ranks.into_iter().map(narrow).collect()
}

impl Group {
    /// The number of members (`MPI_Group_size`).
    #[doc(alias = "MPI_Group_size")]
    pub fn size(&self) -> usize {
        self.0.size() as usize
    }

    /// The rank in `other` of this group's member `rank`, if it is in both
    /// (`MPI_Group_translate_ranks`).
    #[doc(alias = "MPI_Group_translate_ranks")]
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        Ok(other.0.rank_of(self.0.member(narrow(rank))?).map(|rank| rank as usize))
    }

    /// Whether the two have the same members, and in the same order (`MPI_Group_compare`).
    #[doc(alias = "MPI_Group_compare")]
    pub fn compare(&self, other: &Self) -> Likeness {
        self.0.compare(&other.0)
    }

    /// The members at `ranks`, in that order (`MPI_Group_incl`).
    #[doc(alias = "MPI_Group_incl")]
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.0.include(&narrowed(ranks)).map(Self)
    }

    /// All members but those at `ranks` (`MPI_Group_excl`).
    #[doc(alias = "MPI_Group_excl")]
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.0.exclude(&narrowed(ranks)).map(Self)
    }

    /// These members, and then the other members of `other` (`MPI_Group_union`).
    #[doc(alias = "MPI_Group_union")]
    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    /// The members that are in `other` too (`MPI_Group_intersection`).
    #[doc(alias = "MPI_Group_intersection")]
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    /// The members that are not in `other` (`MPI_Group_difference`).
    #[doc(alias = "MPI_Group_difference")]
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }
}
