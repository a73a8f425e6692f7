//! What an algorithm knows of its communicator.

use super::fabric::Wiring;
use super::{Locality, Member, Root, Tuning};
use crate::topology::{Neighbors, Topology};
use crate::{Result, error};

/// The ranks that take part in a collective: a communicator, or a subset of it in one phase of a
/// hierarchical algorithm. A schedule depends on nothing but its call and its team.
#[derive(Clone, Copy, Debug)]
pub struct Team<'a> {
    /// The caller's rank in its group.
    pub rank: usize,
    /// The size of that group.
    pub size: usize,
    /// The size of the other group, if this is an intercommunicator.
    pub remote_size: Option<usize>,
    /// The communicator's process topology.
    pub topology: Option<&'a Topology>,
    /// How the ranks are placed on nodes and modules.
    pub locality: Locality<'a>,
    /// Where the ranks are on the fabric, if they span nodes of one that is known.
    pub wiring: Option<&'a Wiring>,
    /// Whether nodes with several ranks would usually have shared memory for the call. Unlike what
    /// the locality says, this is the same at every rank.
    pub expects_shm: bool,
    /// The user's priorities and forced algorithms.
    pub tuning: &'a Tuning,
}

/// The caller's part in a rooted collective.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A rank of an intracommunicator, with this root.
    Intra(usize),
    /// The root on an intercommunicator (`MPI_ROOT`).
    InterRoot,
    /// A rank of an intercommunicator whose remote group has this root.
    RemoteRoot(usize),
    /// Another rank of the root's group on an intercommunicator (`MPI_PROC_NULL`).
    Idle,
}

impl Team<'_> {
    /// How many processes a collective exchanges blocks with.
    #[inline]
    pub fn partners(&self) -> usize {
        self.remote_size.unwrap_or(self.size)
    }

    pub(super) fn partner(&self, rank: usize) -> Member {
        if self.remote_size.is_some() { Member::Remote(rank) } else { Member::Local(rank) }
    }

    /// The rank `distance` after the caller, modulo the size. `distance` is at most the size.
    pub(super) fn ahead(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size { rank } else { rank - self.size }
    }

    pub(super) fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    /// The powers of two below the size.
    pub(super) fn doublings(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|power| 1 << power)
    }

    /// Whether the caller is `root`.
    #[inline]
    pub fn is_root(&self, root: Root) -> bool {
        root == if self.remote_size.is_some() { Root::Caller } else { Root::Rank(self.rank) }
    }

    /// The caller's neighbours. Fails if there is no topology.
    pub fn neighbors(&self) -> Result<Neighbors> {
        let topology = self.topology.ok_or_else(|| {
            error!(Topology, "a neighbourhood collective needs a communicator with a topology")
        })?;
        Ok(topology.neighbors(self.rank))
    }

    pub(super) fn role(&self, root: Root) -> Result<Role> {
        let last = self.partners() - 1;
        match (root, self.remote_size) {
            (Root::Rank(root), _) if root > last => {
                Err(error!(Root, "the root is {root}, but must be a rank from 0 to {last}"))
            }
            (Root::Rank(root), None) => Ok(Role::Intra(root)),
            (Root::Rank(root), Some(_)) => Ok(Role::RemoteRoot(root)),
            (Root::Caller, Some(_)) => Ok(Role::InterRoot),
            (Root::Sibling, Some(_)) => Ok(Role::Idle),
            _ => Err(error!(Root, "an intracommunicator's root is a rank from 0 to {last}")),
        }
    }

    pub(super) fn not_in_place<'b, T>(&self, buffer: Option<&'b T>) -> Result<&'b T> {
        buffer.ok_or_else(|| error!(Buffer, "nothing works in place on an intercommunicator"))
    }
}
