//! Communicators, and how to make new ones.

use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::address::narrow;
use super::{Group, OneThread, Request, Scope};
use crate::topology::{Adjacency, Cartesian, Edge, Graph, Topology};
use crate::{Comm, Likeness, Result};

/// A group of processes, with ranks from 0 and a message space of their own: an `MPI_Comm`.
///
/// Clones are the same communicator, which is freed when the last is dropped. Every rank must make
/// the collective calls in the same order, and those include the calls that make communicators.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// let parity = world.rank() % 2;
/// let half = world.split(Some(parity as i32), 0)?.expect("this rank gave a colour");
/// let members = half.allgather(world.rank())?;
/// assert!(members.iter().all(|rank| rank % 2 == parity));
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Comm")]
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

    /// This process's rank (`MPI_Comm_rank`).
    #[doc(alias = "MPI_Comm_rank")]
    pub fn rank(&self) -> usize {
        self.comm.rank() as usize
    }

    /// The number of processes (`MPI_Comm_size`). For an intercommunicator, it counts the local
    /// group.
    #[doc(alias = "MPI_Comm_size")]
    pub fn size(&self) -> usize {
        self.comm.size() as usize
    }

    /// The processes, in rank order (`MPI_Comm_group`).
    #[doc(alias = "MPI_Comm_group")]
    pub fn group(&self) -> Group {
        Group(self.comm.group().clone())
    }

    /// The remote group, if this is an intercommunicator (`MPI_Comm_remote_group`).
    #[doc(alias = "MPI_Comm_remote_group")]
    pub fn remote_group(&self) -> Option<Group> {
        self.comm.remote_group().cloned().map(Group)
    }

    /// Whether the two are the same communicator, or have the same processes (`MPI_Comm_compare`).
    #[doc(alias = "MPI_Comm_compare")]
    pub fn compare(&self, other: &Self) -> Likeness {
        self.comm.compare(&other.comm)
    }

    /// A communicator with the same processes and topology, whose messages never match this one's
    /// (`MPI_Comm_dup`).
    #[doc(alias = "MPI_Comm_dup")]
    pub fn duplicate(&self) -> Result<Self> {
        self.comm.duplicate().map(Self::new)
    }

    /// Starts to [`duplicate`](Self::duplicate) (`MPI_Comm_idup`). The request's data is the copy,
    /// which is leaked unless you wait for the request.
    #[doc(alias = "MPI_Comm_idup")]
    pub fn start_duplicate<'s>(&self, scope: &Scope<'s, '_>) -> Request<'s, Self> {
        let (copy, request) = self.comm.start_duplicate();
        scope.adopt(self.comm.mpi(), request, MaybeUninit::new(Self::new(copy)))
    }

    /// A communicator for each `colour`, ordered by `key` and then by rank (`MPI_Comm_split`). A
    /// rank that gives no colour gets `None`.
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&self, colour: Option<i32>, key: i32) -> Result<Option<Self>> {
        Ok(self.comm.split(colour, key)?.map(Self::new))
    }

    /// A communicator for each node, of the ranks that can share memory there:
    /// `MPI_Comm_split_type` with `MPI_COMM_TYPE_SHARED`.
    #[doc(alias = "MPI_Comm_split_type", alias = "MPI_COMM_TYPE_SHARED")]
    pub fn split_by_node(&self) -> Result<Option<Self>> {
        Ok(self.comm.split_by_node(true, 0)?.map(Self::new))
    }

    /// A communicator for each module, which is a cartridge unless the topology file says
    /// otherwise: `MPI_Comm_split_type` by hardware.
    #[doc(alias = "MPI_Comm_split_type")]
    pub fn split_by_module(&self) -> Result<Option<Self>> {
        Ok(self.comm.split_by_module(0)?.map(Self::new))
    }

    /// A communicator of `group` (`MPI_Comm_create`). Every rank must call this, and those outside
    /// the group get `None`.
    #[doc(alias = "MPI_Comm_create")]
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.comm.create(&group.0)?.map(Self::new))
    }

    /// As [`create`](Self::create), but only the members need call it, all with the same `tag`
    /// (`MPI_Comm_create_group`).
    #[doc(alias = "MPI_Comm_create_group")]
    pub fn create_among(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        Ok(self.comm.create_among(&group.0, tag)?.map(Self::new))
    }

    /// An intercommunicator with another group (`MPI_Intercomm_create`). This group's `leader`
    /// reaches the other group's leader as rank `remote_leader` of `bridge`. Both leaders give the
    /// same `tag`.
    #[doc(alias = "MPI_Intercomm_create")]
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

    /// Both groups of an intercommunicator as one (`MPI_Intercomm_merge`). The group that gives
    /// `high` comes second.
    #[doc(alias = "MPI_Intercomm_merge")]
    pub fn merge(&self, high: bool) -> Result<Self> {
        self.comm.merge(high).map(Self::new)
    }
}

/// # Process topologies
/// With `reorder`, processes may be given the ranks that put neighbours nearest each other.
impl<M> Communicator<M> {
    /// The communicator's topology, if it has one (`MPI_Topo_test`).
    #[doc(alias = "MPI_Topo_test")]
    pub fn topology(&self) -> Option<&Topology> {
        self.comm.topology()
    }

    /// The communicator's grid (`MPI_Cart_get`). Fails unless the topology is Cartesian.
    #[doc(alias = "MPI_Cart_get")]
    pub fn cartesian(&self) -> Result<&Cartesian> {
        self.comm.cartesian()
    }

    /// The ranks `distance` behind and ahead along one `dimension` of the grid (`MPI_Cart_shift`).
    /// A place beyond an edge is `None`.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn shift(&self, dimension: usize, distance: i32) -> Result<(Option<usize>, Option<usize>)> {
        self.cartesian()?.shift(self.rank(), dimension, distance)
    }

    /// A communicator laid out as `grid` (`MPI_Cart_create`). Processes beyond the grid's size get
    /// `None`.
    ///
    /// ```
    /// # use k2mpi::*;
    /// # let process = init()?;
    /// # let world = process.world();
    /// use k2mpi::topology::{Axis, Cartesian};
    ///
    /// let axis = Axis { length: world.size(), periodic: true };
    /// let ring = world.create_cartesian(Cartesian::new(vec![axis])?, false)?.unwrap();
    /// let (left, right) = ring.shift(0, 1)?;
    /// let mut token = ring.rank();
    /// ring.run(Call::exchange(InPlace, right, &mut token, left, 0))?;
    /// assert_eq!(Some(token), left);
    /// # process.finalize()?;
    /// # Result::Ok(())
    /// ```
    #[doc(alias = "MPI_Cart_create")]
    pub fn create_cartesian(&self, grid: Cartesian, reorder: bool) -> Result<Option<Self>> {
        Ok(self.comm.create_cartesian(grid, reorder)?.map(Self::new))
    }

    /// Splits a grid into grids of the dimensions to `keep` (`MPI_Cart_sub`).
    #[doc(alias = "MPI_Cart_sub")]
    pub fn split_cartesian(&self, keep: &[bool]) -> Result<Self> {
        self.comm.split_cartesian(keep).map(Self::new)
    }

    /// A communicator laid out as `graph` (`MPI_Graph_create`). Processes beyond the graph's size
    /// get `None`.
    #[doc(alias = "MPI_Graph_create")]
    pub fn create_graph(&self, graph: Graph, reorder: bool) -> Result<Option<Self>> {
        Ok(self.comm.create_graph(graph, reorder)?.map(Self::new))
    }

    /// A communicator whose graph is the union of the `edges` that all ranks give
    /// (`MPI_Dist_graph_create`). A rank may give edges between any ranks.
    #[doc(alias = "MPI_Dist_graph_create")]
    pub fn create_distributed(&self, edges: &[Edge], reorder: bool) -> Result<Self> {
        self.comm.create_distributed(edges, true, reorder).map(Self::new)
    }

    /// A communicator for whose graph each rank gives its `own` neighbours
    /// (`MPI_Dist_graph_create_adjacent`).
    #[doc(alias = "MPI_Dist_graph_create_adjacent")]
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
