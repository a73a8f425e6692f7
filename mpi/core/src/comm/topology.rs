//! Communicators with a process topology.
//!
//! A topology joins ranks. With `reorder`, if the user has turned that on, processes take the ranks
//! that put neighbours closest together, as told by the latency of the transport between each pair.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Comm;
use crate::coll::{Blocks, Collective};
use crate::topology::{Adjacency, Cartesian, Edge, Graph, Neighbor, Topology, place};
use crate::{Buffer, Error, Result, ensure, error};

impl Comm {
    /// Its process topology, if it has one.
    #[inline]
    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_deref()
    }

    /// Its topology, which must be a grid.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(self.lacks("a Cartesian")),
        }
    }

    /// Its topology, which must be a graph known in full.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(self.lacks("a graph")),
        }
    }

    /// This rank's part of its topology, which must be a distributed graph.
    pub fn adjacency(&self) -> Result<&Adjacency> {
        match self.topology() {
            Some(Topology::Distributed(own)) => Ok(own),
            _ => Err(self.lacks("a distributed graph")),
        }
    }

    fn lacks(&self, wanted: &str) -> Error {
        let found = self.topology().map_or("no topology", Topology::kind);
        error!(Topology, "the communicator has {found}, but needs {wanted} one")
    }

    /// A communicator laid out as `grid`. Processes that it has no room for get none.
    pub fn create_cartesian(&self, grid: Cartesian, reorder: bool) -> Result<Option<Self>> {
        let comm = self.arranged(grid.size(), self.reorders(reorder).then(|| grid.edges()))?;
        Ok(comm.map(|comm| comm.with_topology(Some(Topology::Cartesian(grid).into()))))
    }

    /// Splits a grid into grids of the dimensions to `keep`.
    pub fn split_cartesian(&self, keep: &[bool]) -> Result<Self> {
        let (grid, copy) = self.cartesian()?.sub(self.rank() as usize, keep)?;
        let comm = self.split(Some(copy as i32), self.rank())?.expect("it gave a colour");
        Ok(comm.with_topology(Some(Topology::Cartesian(grid).into())))
    }

    /// A communicator laid out as `graph`. Processes that it has no room for get none.
    pub fn create_graph(&self, graph: Graph, reorder: bool) -> Result<Option<Self>> {
        let comm = self.arranged(graph.size(), self.reorders(reorder).then(|| graph.edges()))?;
        Ok(comm.map(|comm| comm.with_topology(Some(Topology::Graph(graph).into()))))
    }

    /// A communicator whose graph has the `edges` that all ranks give, whoever they join.
    pub fn create_distributed(
        &self,
        edges: &[Edge],
        weighted: bool,
        reorder: bool,
    ) -> Result<Self> {
        let comm = self.arranged_by_all(edges, self.reorders(reorder))?;
        let ends = edges.iter().flat_map(|&Edge { from, to, weight }| {
            [(from, End::new(true, to, weight)), (to, End::new(false, from, weight))]
        });
        comm.with_ends(ends, weighted)
    }

    /// A communicator whose graph each rank gives its `own` part of.
    pub fn create_adjacent(&self, own: Adjacency, reorder: bool) -> Result<Self> {
        let (from, reorder) = (self.rank() as usize, self.reorders(reorder));
        self.check_ends(own.sources.iter().map(|source| source.rank))?;
        let edge = |&Neighbor { rank: to, weight }| Edge { from, to, weight };
        let outgoing: Vec<_> = own.destinations.iter().map(edge).collect();
        let comm = self.arranged_by_all(&outgoing, reorder)?;
        if !reorder {
            return Ok(comm.with_topology(Some(Topology::Distributed(own).into())));
        }
        let ends = [(false, &own.sources), (true, &own.destinations)].map(|(outgoing, list)| {
            list.iter().map(move |far| (from, End::new(outgoing, far.rank, far.weight)))
        });
        comm.with_ends(ends.into_iter().flatten(), own.weighted)
    }

    /// This process's rank in a topology of `size` ranks, without reordering.
    pub fn rank_within(&self, size: usize) -> Result<Option<i32>> {
        let room = self.size() as usize;
        ensure!(!self.is_inter(), Comm, "a topology needs an intracommunicator");
        ensure!(
            size <= room,
            Arg,
            "the topology has {size} ranks, but the communicator only {room}"
        );
        Ok(Some(self.rank()).filter(|&rank| (rank as usize) < size))
    }

    pub(super) fn with_topology(mut self, topology: Option<Arc<Topology>>) -> Self {
        Arc::get_mut(&mut self.0).expect("the communicator is new").topology = topology;
        self
    }

    /// Many programs allow reordering and then count on ranks staying put, so the user must ask too.
    fn reorders(&self, is_allowed: bool) -> bool {
        is_allowed && self.mpi().config().reorder
    }

    fn check_ends(&self, mut ranks: impl Iterator<Item = usize>) -> Result<()> {
        let last = self.size() as usize - 1;
        let stray =
            |rank| error!(Rank, "an edge names rank {rank}, but ranks run from 0 to {last}");
        ranks.find(|&rank| rank > last).map(stray).map_or(Ok(()), Err)
    }

    /// A communicator of `size` ranks, reordered to suit the `edges` if there are any. Only those
    /// of rank 0 count.
    fn arranged(
        &self,
        size: usize,
        edges: Option<impl Iterator<Item = Edge>>,
    ) -> Result<Option<Self>> {
        self.rank_within(size)?;
        let rank = edges.map_or(Ok(self.rank()), |edges| self.best_rank(edges))?;
        self.split(((rank as usize) < size).then_some(0), rank)
    }

    /// As [`Comm::arranged`], for a graph over all ranks whose edges are spread among them.
    fn arranged_by_all(&self, edges: &[Edge], reorder: bool) -> Result<Self> {
        let size = self.size() as usize;
        self.rank_within(size)?;
        self.check_ends(edges.iter().flat_map(|edge| [edge.from, edge.to]))?;
        let mail = edges.iter().map(|edge| (0, [edge.from as u32, edge.to as u32, edge.weight]));
        let all = reorder.then(|| self.deliver(mail)).transpose()?;
        let edge =
            |[from, to, weight]: [u32; 3]| Edge { from: from as usize, to: to as usize, weight };
        let comm = self.arranged(size, all.map(|all| all.into_iter().map(edge)))?;
        Ok(comm.expect("there is room for all"))
    }

    fn best_rank(&self, edges: impl Iterator<Item = Edge>) -> Result<i32> {
        let (mpi, size) = (self.mpi(), self.size() as usize);
        let distance = |&peer| {
            let nanoseconds = mpi.route(peer).map(|route| route.distance.as_nanos());
            nanoseconds.and_then(|time| time.try_into().ok()).unwrap_or(u32::MAX)
        };
        let table = self.deliver(self.group().members().iter().map(|peer| (0, distance(peer))))?;
        let order = match self.rank() {
            0 => place(size, edges, |a, b| table[a * size + b].saturating_add(table[b * size + a])),
            _ => Vec::new(),
        };
        let ranks = self.deliver(order.into_iter().zip(0i32..))?;
        ranks.first().copied().ok_or_else(|| error!(Intern, "rank 0 sent no new rank"))
    }

    /// Hands each of `ends` to the rank that it belongs to.
    fn with_ends(self, ends: impl Iterator<Item = (usize, End)>, weighted: bool) -> Result<Self> {
        let mut own = Adjacency { weighted, ..Adjacency::default() };
        for End { outgoing, far, weight } in self.deliver(ends)? {
            let list = if outgoing != 0 { &mut own.destinations } else { &mut own.sources };
            list.push(Neighbor { rank: far as usize, weight });
        }
        Ok(self.with_topology(Some(Topology::Distributed(own).into())))
    }

    /// Sends each item to its rank. Returns those that came, in the order of their senders' ranks.
    fn deliver<T>(&self, mail: impl Iterator<Item = (usize, T)>) -> Result<Vec<T>>
    where
        T: FromBytes + IntoBytes + Immutable + Clone,
    {
        let size = self.size() as usize;
        let mut outgoing = vec![Vec::new(); size];
        mail.for_each(|(rank, item)| outgoing[rank].push(item));
        let mut counts: Vec<_> = outgoing.iter().map(|items| items.len() as u64).collect();
        // SAFETY: each vector is only lent for the blocking call that it is given to.
        unsafe {
            let recv = Blocks::Even(lend(&mut counts));
            self.collective(&Collective::Alltoall { send: None, recv })?;
            let mut incoming: Vec<_> =
                counts.iter().map(|&count| vec![T::new_zeroed(); count as usize]).collect();
            let [send, recv] = [&mut outgoing, &mut incoming]
                .map(|lists| Blocks::Varied(lists.iter_mut().map(|items| lend(items)).collect()));
            self.collective(&Collective::Alltoall { send: Some(send), recv })?;
            Ok(incoming.concat())
        }
    }
}

/// One end of an edge, as it travels to the rank there.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct End {
    outgoing: u32,
    far: u32,
    weight: u32,
}

impl End {
    fn new(outgoing: bool, far: usize, weight: u32) -> Self {
        Self { outgoing: outgoing.into(), far: far as u32, weight }
    }
}

/// # Safety
/// As for [`Buffer::bytes`].
unsafe fn lend<T: FromBytes + IntoBytes>(items: &mut [T]) -> Buffer {
    // SAFETY: passed on to the caller.
    unsafe { Buffer::bytes(items.as_mut_ptr().cast(), size_of_val(items)) }
}
