//! Groups: ordered sets of processes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use k2mpi_btl::Peer;

use crate::{PROC_NULL, Result, ensure, error};

/// `MPI_Group`: an ordered set of processes, cheap to clone. A member's rank is its position.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group(Arc<[Peer]>);

/// The result of `MPI_Group_compare` or `MPI_Comm_compare`, from most to least alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// `MPI_IDENT`: the same communicator, or groups of the same members in the same order.
    Identical,
    /// `MPI_CONGRUENT`: different communicators of identical groups.
    Congruent,
    /// `MPI_SIMILAR`: the same members in another order.
    Similar,
    /// `MPI_UNEQUAL`: different members.
    Unequal,
}

/// The ranks `first`, `first + stride`, and so on as far as `last`.
pub type RankRange = [i32; 3];

impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

impl Group {
    /// The members, by rank.
    #[inline]
    pub fn members(&self) -> &[Peer] {
        &self.0
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> i32 {
        self.0.len() as i32
    }

    /// The rank of `peer`, if it is a member.
    pub fn rank_of(&self, peer: Peer) -> Option<i32> {
        self.0.iter().position(|&member| member == peer).map(|rank| rank as i32)
    }

    /// The member at `rank`.
    pub fn member(&self, rank: i32) -> Result<Peer> {
        let size = self.size();
        let member = self.0.get(rank as usize).copied();
        member.ok_or_else(|| error!(Rank, "rank {rank} is not in a group of {size}"))
    }

    /// `MPI_Group_translate_ranks`: the rank in `other` of each of `ranks`, or `None` for a
    /// non-member.
    pub fn translate(&self, ranks: &[i32], other: &Self) -> Result<Vec<Option<i32>>> {
        // A map of `other` pays only for many ranks.
        let there: Option<BTreeMap<_, _>> =
            (ranks.len() > 32).then(|| other.0.iter().copied().zip(0..).collect());
        let find =
            |peer| there.as_ref().map_or_else(|| other.rank_of(peer), |it| it.get(&peer).copied());
        let translate = |&rank| match rank {
            PROC_NULL => Ok(Some(PROC_NULL)),
            _ => self.member(rank).map(find),
        };
        ranks.iter().map(translate).collect()
    }

    /// `MPI_Group_compare`.
    pub fn compare(&self, other: &Self) -> Likeness {
        if self == other {
            Likeness::Identical
        } else if self.set() == other.set() {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    /// `MPI_Group_union`: this group's members, then the remaining members of `other`.
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(other.difference(self).members()).copied().collect()
    }

    /// `MPI_Group_intersection`: the members that are also in `other`.
    pub fn intersection(&self, other: &Self) -> Self {
        let others = other.set();
        self.0.iter().copied().filter(|peer| others.contains(peer)).collect()
    }

    /// `MPI_Group_difference`: the members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        let others = other.set();
        self.0.iter().copied().filter(|peer| !others.contains(peer)).collect()
    }

    /// `MPI_Group_incl`: the members at `ranks`, in that order.
    pub fn include(&self, ranks: &[i32]) -> Result<Self> {
        let mut seen = BTreeSet::new();
        let pick = |&rank| {
            ensure!(seen.insert(rank), Rank, "rank {rank} is listed twice");
            self.member(rank)
        };
        ranks.iter().map(pick).collect()
    }

    /// `MPI_Group_excl`: all members except those at `ranks`.
    pub fn exclude(&self, ranks: &[i32]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// The ranks that `ranges` stand for, to give to [`Group::include`] or [`Group::exclude`].
    pub fn expand(&self, ranges: &[RankRange]) -> Result<Vec<i32>> {
        let mut ranks = Vec::new();
        for &[first, last, stride] in ranges {
            let span = i64::from(last) - i64::from(first);
            ensure!(
                stride != 0 && span * i64::from(stride).signum() >= 0,
                Arg,
                "a stride of {stride} does not lead from rank {first} to rank {last}"
            );
            for step in 0..=span / i64::from(stride) {
                let rank = (i64::from(first) + step * i64::from(stride)) as i32;
                self.member(rank)?;
                ranks.push(rank);
            }
        }
        Ok(ranks)
    }

    fn set(&self) -> BTreeSet<Peer> {
        self.0.iter().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    fn group<const N: usize>(peers: [u32; N]) -> Group {
        peers.into_iter().map(Peer).collect()
    }

    #[test]
    fn set_operations_keep_the_order_of_the_first_group() {
        let (a, b) = (group([4, 2, 7]), group([7, 1, 4]));
        assert_eq!(a.union(&b), group([4, 2, 7, 1]));
        assert_eq!(a.intersection(&b), group([4, 7]));
        assert_eq!(a.difference(&b), group([2]));
        assert_eq!(a.translate(&[0, 1, PROC_NULL], &b).unwrap(), [Some(2), None, Some(PROC_NULL)]);
        assert_eq!(a.compare(&group([2, 4, 7])), Likeness::Similar);
        assert_eq!(a.compare(&b), Likeness::Unequal);
    }

    #[test]
    fn many_ranks_translate_as_few_do() {
        let (all, odd) =
            ((0..100).map(Peer).collect::<Group>(), (0..50).map(|it| Peer(2 * it + 1)).collect());
        let expected: Vec<_> = (0..100).map(|rank| (rank % 2 == 1).then_some(rank / 2)).collect();
        for count in [5, 100] {
            assert_eq!(
                all.translate(&Vec::from_iter(0..count), &odd).unwrap(),
                expected[..count as usize]
            );
        }
    }

    #[test]
    fn ranges_run_either_way_and_may_stop_short_of_their_last() {
        let all = group([0, 1, 2, 3, 4, 5]);
        assert_eq!(all.expand(&[[0, 6, 4], [5, 1, -2]]).unwrap(), [0, 4, 5, 3, 1]);
        assert_eq!(all.exclude(&[0, 4, 5]).unwrap(), group([1, 2, 3]));
    }

    #[test]
    fn bad_ranks_and_ranges_are_refused() {
        let all = group([0, 1, 2]);
        for ranks in [&[3][..], &[-1], &[1, 1]] {
            assert_eq!(all.include(ranks).unwrap_err().class(), Class::Rank);
        }
        assert_eq!(all.expand(&[[0, 2, 0]]).unwrap_err().class(), Class::Arg);
        assert_eq!(all.expand(&[[2, 0, 1]]).unwrap_err().class(), Class::Arg);
        assert_eq!(all.expand(&[[0, i32::MAX, 1]]).unwrap_err().class(), Class::Rank);
    }
}
