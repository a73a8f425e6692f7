//! Ordered sets of processes.

use alloc::vec::Vec;

use super::address::narrow;
use crate::{Likeness, Result};

/// An ordered set of processes, from which to [`create`](super::Communicator::create) a communicator.
#[derive(Clone, Debug)]
pub struct Group(pub(super) crate::Group);

fn narrowed(ranks: impl IntoIterator<Item = usize>) -> Vec<i32> {
    ranks.into_iter().map(narrow).collect()
}

impl Group {
    /// How many members it has.
    pub fn size(&self) -> usize {
        self.0.size() as usize
    }

    /// The rank that member `rank` has in `other`, if it is there too.
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        Ok(other.0.rank_of(self.0.member(narrow(rank))?).map(|rank| rank as usize))
    }

    /// Whether the two have the same members, and in the same order.
    pub fn compare(&self, other: &Self) -> Likeness {
        self.0.compare(&other.0)
    }

    /// The members at `ranks`, in that order.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.0.include(&narrowed(ranks)).map(Self)
    }

    /// All members but those at `ranks`.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.0.exclude(&narrowed(ranks)).map(Self)
    }

    /// These members, then the other members of `other`.
    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    /// The members that are in `other` too.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }
}
