//! The constructors and accessors of communicators with a process topology.
//!
//! A topology's edges join ranks, not processes. If the program allows reordering and the user has
//! turned it on, rank 0 chooses each process's new rank. A grid is laid along the fabric's links. For
//! a graph, or where the links are not known, it goes by the BTL latency between each pair.

use alloc::vec;
use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::coll::{Blocks, Collective, Root};
use crate::comm::buffer_of;
use crate::network::Network;
use crate::topology::{Adjacency, Cartesian, Edge, Graph, Neighbor, Site, Topology, embed, place};
use crate::{Comm, Error, Result, ensure, error};

/// Firmware never reorders. A constant that says so keeps the search out of its code.
const CAN_EMBED: bool = cfg!(not(target_os = "none"));

/// One end of an edge, as sent to the rank at that end.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct EdgeEnd {
    /// Nonzero if the edge starts at this end.
    is_outgoing: u32,
    /// The rank at the other end.
    other: u32,
    weight: u32,
}

fn end(is_outgoing: bool, other: usize, weight: u32) -> EdgeEnd {
    EdgeEnd { is_outgoing: is_outgoing.into(), other: other as u32, weight }
}

impl Comm {
    /// The topology, which must be Cartesian.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(self.wrong_topology("a Cartesian")),
        }
    }

    /// The topology, which must be a graph.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(self.wrong_topology("a graph")),
        }
    }

    /// This rank's edges in the topology, which must be a distributed graph.
    pub fn adjacency(&self) -> Result<&Adjacency> {
        match self.topology() {
            Some(Topology::Distributed(own)) => Ok(own),
            _ => Err(self.wrong_topology("a distributed graph")),
        }
    }

    fn wrong_topology(&self, wanted: &str) -> Error {
        let found = self.topology().map_or("no topology", Topology::kind);
        error!(Topology, "the communicator has {found}, but needs {wanted} one")
    }

    /// `MPI_Cart_create`. Processes that the grid has no room for get no communicator.
    pub fn create_cartesian(&self, grid: Cartesian, reorder: bool) -> Result<Option<Self>> {
        let comm = if CAN_EMBED && let Some((network, sites)) = self.sites_to_reorder(reorder) {
            self.embedded(&grid, network, &sites)?
        } else {
            self.reordered(grid.size(), self.reorders(reorder).then(|| grid.edges()))?
        };
        Ok(comm.map(|comm| comm.with_topology(Some(Topology::Cartesian(grid).into()))))
    }

    /// `MPI_Cart_sub`: splits a grid into grids of the dimensions to `keep`.
    pub fn split_cartesian(&self, keep: &[bool]) -> Result<Self> {
        let (grid, copy) = self.cartesian()?.sub(self.rank() as usize, keep)?;
        let comm = self.split(Some(copy as i32), self.rank())?.expect("it gave a colour");
        Ok(comm.with_topology(Some(Topology::Cartesian(grid).into())))
    }

    /// `MPI_Graph_create`. Processes that the graph has no room for get no communicator.
    pub fn create_graph(&self, graph: Graph, reorder: bool) -> Result<Option<Self>> {
        let comm = self.reordered(graph.size(), self.reorders(reorder).then(|| graph.edges()))?;
        Ok(comm.map(|comm| comm.with_topology(Some(Topology::Graph(graph).into()))))
    }

    /// `MPI_Dist_graph_create`: each rank may give any of the `edges`.
    pub fn create_distributed(
        &self,
        edges: &[Edge],
        weighted: bool,
        reorder: bool,
    ) -> Result<Self> {
        let comm = self.reordered_distributed(edges, self.reorders(reorder))?;
        let ends = edges.iter().flat_map(|&Edge { from, to, weight }| {
            [(from, end(true, to, weight)), (to, end(false, from, weight))]
        });
        comm.with_edge_ends(ends, weighted)
    }

    /// `MPI_Dist_graph_create_adjacent`: each rank gives its `own` edges.
    pub fn create_adjacent(&self, own: Adjacency, reorder: bool) -> Result<Self> {
        let (from, reorder) = (self.rank() as usize, self.reorders(reorder));
        self.check_ends(own.sources.iter().map(|source| source.rank))?;
        let edge = |&Neighbor { rank: to, weight }| Edge { from, to, weight };
        let outgoing: Vec<_> = own.destinations.iter().map(edge).collect();
        let comm = self.reordered_distributed(&outgoing, reorder)?;
        if !reorder {
            return Ok(comm.with_topology(Some(Topology::Distributed(own).into())));
        }
        let ends = [(false, &own.sources), (true, &own.destinations)].map(|(outgoing, list)| {
            list.iter().map(move |other| (from, end(outgoing, other.rank, other.weight)))
        });
        comm.with_edge_ends(ends.into_iter().flatten(), own.weighted)
    }

    /// `MPI_Cart_map`: the rank that this process would have in `grid`. The call is local, so each
    /// caller makes the whole search, and ranks move only if the links are known.
    pub fn rank_in_grid(&self, grid: &Cartesian) -> Result<Option<i32>> {
        let given = self.rank_within(grid.size())?;
        if CAN_EMBED && let Some((network, sites)) = self.sites_to_reorder(true) {
            let order = embed(grid, network, &sites);
            return Ok(order.iter().position(|&it| it == self.rank() as usize).map(|it| it as i32));
        }
        Ok(given)
    }

    /// `MPI_Graph_map`: this process's rank in a topology of `size` ranks, without reordering.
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

    /// Many programs allow reordering but rely on keeping their ranks, so the user must ask too.
    fn reorders(&self, is_allowed: bool) -> bool {
        is_allowed && self.mpi().config().reorder
    }

    /// The fabric and where each process is on it, if ranks may move and all are on it. Every
    /// member gets the same answer.
    fn sites_to_reorder(&self, is_allowed: bool) -> Option<(&'static Network, Vec<Site>)> {
        let mpi = self.mpi();
        let network = mpi.runtime().network().filter(|_| self.reorders(is_allowed))?;
        let site = |&peer| Some(Site { module: mpi.module_of(peer), host: network.host_of(peer)? });
        Some((network, self.group().members().iter().map(site).collect::<Option<_>>()?))
    }

    /// A communicator of the ranks of `grid`, laid along `network`. Only rank 0 searches, since
    /// ranks may outnumber cores.
    fn embedded(
        &self,
        grid: &Cartesian,
        network: &Network,
        sites: &[Site],
    ) -> Result<Option<Self>> {
        self.rank_within(grid.size())?;
        let mut order: Vec<i32> = match self.rank() {
            0 => embed(grid, network, sites).into_iter().map(|it| it as i32).collect(),
            _ => vec![0; grid.size()],
        };
        // SAFETY: the vector is only lent for this blocking call.
        unsafe {
            let data = buffer_of(&mut order);
            self.collective(&Collective::Bcast { data, root: Root::Rank(0), is_exact: true })?;
        }
        let rank = order.iter().position(|&it| it == self.rank());
        self.split(rank.map(|_| 0), rank.unwrap_or(0) as i32)
    }

    fn check_ends(&self, mut ranks: impl Iterator<Item = usize>) -> Result<()> {
        let last = self.size() as usize - 1;
        let out_of_range =
            |rank| error!(Rank, "an edge names rank {rank}, but ranks run from 0 to {last}");
        ranks.find(|&rank| rank > last).map(out_of_range).map_or(Ok(()), Err)
    }

    /// A communicator of `size` ranks. If `edges` are given it is reordered to suit those of rank
    /// 0.
    fn reordered(
        &self,
        size: usize,
        edges: Option<impl Iterator<Item = Edge>>,
    ) -> Result<Option<Self>> {
        self.rank_within(size)?;
        let rank = edges.map_or(Ok(self.rank()), |edges| self.best_rank(edges))?;
        self.split(((rank as usize) < size).then_some(0), rank)
    }

    /// Like [`Comm::reordered`], for a graph over all ranks, each of which has some of the edges.
    fn reordered_distributed(&self, edges: &[Edge], reorder: bool) -> Result<Self> {
        let size = self.size() as usize;
        self.rank_within(size)?;
        self.check_ends(edges.iter().flat_map(|edge| [edge.from, edge.to]))?;
        let items = edges.iter().map(|edge| (0, [edge.from as u32, edge.to as u32, edge.weight]));
        let all = reorder.then(|| self.alltoall_items(items)).transpose()?;
        let edge =
            |[from, to, weight]: [u32; 3]| Edge { from: from as usize, to: to as usize, weight };
        let comm = self.reordered(size, all.map(|all| all.into_iter().map(edge)))?;
        Ok(comm.expect("there is room for all"))
    }

    /// This process's new rank. Rank 0 gathers the latencies, places the ranks, and tells each
    /// process.
    fn best_rank(&self, edges: impl Iterator<Item = Edge>) -> Result<i32> {
        let (mpi, size) = (self.mpi(), self.size() as usize);
        let distance = |&peer| {
            let nanoseconds = mpi
                .route(peer)
                .map(|route| route.attr.distance.unwrap_or(route.attr.latency).as_nanos());
            nanoseconds.and_then(|time| time.try_into().ok()).unwrap_or(u32::MAX)
        };
        let table =
            self.alltoall_items(self.group().members().iter().map(|peer| (0, distance(peer))))?;
        let order = match self.rank() {
            0 => place(size, edges, |a, b| table[a * size + b].saturating_add(table[b * size + a])),
            _ => Vec::new(),
        };
        let ranks = self.alltoall_items(order.into_iter().zip(0i32..))?;
        ranks.first().copied().ok_or_else(|| error!(Intern, "rank 0 sent no new rank"))
    }

    /// Sends each of `ends` to its rank, and makes those received the topology.
    fn with_edge_ends(
        self,
        ends: impl Iterator<Item = (usize, EdgeEnd)>,
        weighted: bool,
    ) -> Result<Self> {
        let mut own = Adjacency { weighted, ..Adjacency::default() };
        for EdgeEnd { is_outgoing, other, weight } in self.alltoall_items(ends)? {
            let list = if is_outgoing != 0 { &mut own.destinations } else { &mut own.sources };
            list.push(Neighbor { rank: other as usize, weight });
        }
        Ok(self.with_topology(Some(Topology::Distributed(own).into())))
    }

    /// Sends each item to its rank. Returns the items received, in the order of their senders'
    /// ranks.
    fn alltoall_items<T>(&self, items: impl Iterator<Item = (usize, T)>) -> Result<Vec<T>>
    where
        T: FromBytes + IntoBytes + Immutable + Clone,
    {
        let size = self.size() as usize;
        let mut outgoing = vec![Vec::new(); size];
        items.for_each(|(rank, item)| outgoing[rank].push(item));
        let mut counts: Vec<_> = outgoing.iter().map(|items| items.len() as u64).collect();
        // SAFETY: each vector is only lent for the blocking call that it is given to.
        unsafe {
            let recv = Blocks::Even(buffer_of(&mut counts));
            self.collective(&Collective::Alltoall { send: None, recv })?;
            let mut incoming: Vec<_> =
                counts.iter().map(|&count| vec![T::new_zeroed(); count as usize]).collect();
            let [send, recv] = [&mut outgoing, &mut incoming].map(|lists| {
                Blocks::Varied(lists.iter_mut().map(|items| buffer_of(items)).collect())
            });
            self.collective(&Collective::Alltoall { send: Some(send), recv })?;
            Ok(incoming.concat())
        }
    }
}
