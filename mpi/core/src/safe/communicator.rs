//! Communicators, and how to make new ones.

use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::address::narrow;
use super::{Group, OneThread, Request, Scope};
use crate::topology::{Adjacency, Cartesian, Edge, Graph, Topology};
use crate::{Comm, Likeness, Result};

/// Some processes, numbered from 0, with a space of messages of their own.
///
/// Clones are the same communicator. Every rank must make the calls that are collective, which
/// include those that make communicators, in the same order.
pub struct Communicator<M = OneThread> {
    pub(super) comm: Comm,
    threads: PhantomData<M>,
}

impl<M> Communicator<M> {
    pub(super) fn new(comm: Comm) -> Self {
        Self { comm, threads: PhantomData }
    }

    /// The same communicator in the untyped layer.
    ///
    /// # Safety
    /// Unless `M` is [`AnyThread`](super::AnyThread), nothing made from it may be used on another thread.
    pub unsafe fn as_untyped(&self) -> &Comm {
        &self.comm
    }

    /// This process's number.
    pub fn rank(&self) -> usize {
        self.comm.rank() as usize
    }

    /// How many processes there are; of an intercommunicator, on this side.
    pub fn size(&self) -> usize {
        self.comm.size() as usize
    }

    /// Those processes.
    pub fn group(&self) -> Group {
        Group(self.comm.group().clone())
    }

    /// The other side, if this is an intercommunicator.
    pub fn remote_group(&self) -> Option<Group> {
        self.comm.remote_group().cloned().map(Group)
    }

    /// Whether the two are one, or have the same processes.
    pub fn compare(&self, other: &Self) -> Likeness {
        self.comm.compare(&other.comm)
    }

    /// The same processes and topology, with messages that never meet this one's.
    pub fn duplicate(&self) -> Result<Self> {
        self.comm.duplicate().map(Self::new)
    }

    /// Starts to [`duplicate`](Self::duplicate). The request's data is the copy, which is leaked
    /// unless you wait for it.
    pub fn start_duplicate<'s>(&self, scope: &Scope<'s, '_>) -> Request<'s, Self> {
        let (copy, request) = self.comm.start_duplicate();
        scope.adopt(self.comm.mpi(), request, MaybeUninit::new(Self::new(copy)))
    }

    /// A communicator for each colour, ordered by key and then by rank. A rank that gives no
    /// colour gets none.
    pub fn split(&self, colour: Option<i32>, key: i32) -> Result<Option<Self>> {
        Ok(self.comm.split(colour, key)?.map(Self::new))
    }

    /// A communicator for each node, of the ranks that could share memory there.
    pub fn split_by_node(&self) -> Result<Option<Self>> {
        Ok(self.comm.split_by_node(true, 0)?.map(Self::new))
    }

    /// A communicator for each module: a cartridge, unless the topology says otherwise.
    pub fn split_by_module(&self) -> Result<Option<Self>> {
        Ok(self.comm.split_by_module(0)?.map(Self::new))
    }

    /// A communicator of `group`, for its members. Every rank must call this.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.comm.create(&group.0)?.map(Self::new))
    }

    /// As [`create`](Self::create), but only the members need call it, all with one `tag`.
    pub fn create_among(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        Ok(self.comm.create_among(&group.0, tag)?.map(Self::new))
    }

    /// An intercommunicator with another group. This one's `leader` reaches the other's as rank
    /// `remote_leader` of `bridge`, and both give the same `tag`.
    pub fn join(
        &self,
        leader: usize,
        bridge: &Self,
        remote_leader: usize,
        tag: i32,
    ) -> Result<Self> {
        self.comm
            .join(narrow(leader), Some((&bridge.comm, narrow(remote_leader), tag)))
            .map(Self::new)
    }

    /// Both sides of an intercommunicator as one group. The side that says `high` comes second.
    pub fn merge(&self, high: bool) -> Result<Self> {
        self.comm.merge(high).map(Self::new)
    }
}

/// # Process topologies
/// With `reorder`, processes take the ranks that put neighbours nearest each other.
impl<M> Communicator<M> {
    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.comm.topology()
    }

    /// Its topology, which must be a grid.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        self.comm.cartesian()
    }

    /// The ranks `distance` behind and ahead along one `dimension` of its grid; `None` beyond an edge.
    pub fn shift(&self, dimension: usize, distance: i32) -> Result<(Option<usize>, Option<usize>)> {
        self.cartesian()?.shift(self.rank(), dimension, distance)
    }

    /// A communicator laid out as `grid`. Processes that it has no room for get none.
    pub fn create_cartesian(&self, grid: Cartesian, reorder: bool) -> Result<Option<Self>> {
        Ok(self.comm.create_cartesian(grid, reorder)?.map(Self::new))
    }

    /// Splits a grid into grids of the dimensions to `keep`.
    pub fn split_cartesian(&self, keep: &[bool]) -> Result<Self> {
        self.comm.split_cartesian(keep).map(Self::new)
    }

    /// A communicator laid out as `graph`. Processes that it has no room for get none.
    pub fn create_graph(&self, graph: Graph, reorder: bool) -> Result<Option<Self>> {
        Ok(self.comm.create_graph(graph, reorder)?.map(Self::new))
    }

    /// A communicator whose graph has the `edges` that all ranks give, whoever they join.
    pub fn create_distributed(&self, edges: &[Edge], reorder: bool) -> Result<Self> {
        self.comm.create_distributed(edges, true, reorder).map(Self::new)
    }

    /// A communicator whose graph each rank gives its `own` part of.
    pub fn create_adjacent(&self, own: Adjacency, reorder: bool) -> Result<Self> {
        self.comm.create_adjacent(own, reorder).map(Self::new)
    }
}

impl<M> Clone for Communicator<M> {
    fn clone(&self) -> Self {
        Self::new(self.comm.clone())
    }
}

impl<M> fmt::Debug for Communicator<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.comm.fmt(f)
    }
}
