//! Process topologies.

use alloc::vec::Vec;
use core::ffi::c_int;
use core::iter::zip;

use k2mpi_core::topology::{
    Adjacency, Axis, Cartesian, Edge, Graph, Neighbor, Topology, balanced_dimensions,
};
use k2mpi_core::{Comm, PROC_NULL, Result, ensure, error};

use crate::arg::{self, Array, ArrayMut, Name};
use crate::constants::{CART, DIST_GRAPH, GRAPH, UNWEIGHTED, WEIGHTS_EMPTY};

pub fn kind(comm: &Comm) -> Result<Option<c_int>> {
    Ok(comm.topology().map(|topology| match topology {
        Topology::Cartesian(_) => CART,
        Topology::Graph(_) => GRAPH,
        Topology::Distributed(_) => DIST_GRAPH,
    }))
}

/// Stores as many of `values` as there is room for.
fn fill(array: &mut [c_int], values: impl IntoIterator<Item = usize>) {
    zip(array, values).for_each(|(slot, value)| *slot = value as c_int);
}

fn lengths(dims: &[c_int]) -> Result<Vec<usize>> {
    let length = |(i, &length): (usize, &c_int)| {
        usize::try_from(length)
            .map_err(|_| error!(Dims, "dims[{i}] is {length}, but must not be negative"))
    };
    dims.iter().enumerate().map(length).collect()
}

fn rank(value: c_int) -> Result<usize> {
    value.try_into().map_err(|_| error!(Rank, "a rank is {value}, but must not be negative"))
}

pub fn balance(processes: usize, dims: &mut [c_int]) -> Result<()> {
    let mut lengths = lengths(dims)?;
    balanced_dimensions(processes, &mut lengths).map(|()| fill(dims, lengths))
}

fn grid(dims: &[c_int], periods: &[c_int]) -> Result<Cartesian> {
    let axis = |(length, &periodic)| Axis { length, periodic: periodic != 0 };
    Cartesian::new(zip(lengths(dims)?, periods).map(axis).collect())
}

pub fn cart_create(
    comm: &Comm,
    dims: &[c_int],
    periods: &[c_int],
    reorder: bool,
) -> Result<Option<Comm>> {
    comm.create_cartesian(grid(dims, periods)?, reorder)
}

pub fn cart_map(comm: &Comm, dims: &[c_int], periods: &[c_int]) -> Result<Option<c_int>> {
    // A grid with an empty axis has no room for any rank.
    if dims.contains(&0) { comm.rank_within(0) } else { comm.rank_in_grid(&grid(dims, periods)?) }
}

pub fn cart_sub(comm: &Comm, keep: Array<c_int>) -> Result<Comm> {
    let keep: Vec<_> = keep.take(cart_dimensions(comm)?)?.iter().map(|&flag| flag != 0).collect();
    comm.split_cartesian(&keep)
}

pub fn cart_dimensions(comm: &Comm) -> Result<usize> {
    Ok(comm.cartesian()?.axes().len())
}

pub fn cart_get(
    comm: &Comm,
    dims: &mut [c_int],
    periods: &mut [c_int],
    coordinates: &mut [c_int],
) -> Result<()> {
    cart_coordinates(comm, comm.rank(), coordinates)?;
    let axes = comm.cartesian()?.axes();
    fill(dims, axes.iter().map(|axis| axis.length));
    fill(periods, axes.iter().map(|axis| axis.periodic.into()));
    Ok(())
}

pub fn cart_rank(comm: &Comm, coordinates: Array<c_int>) -> Result<usize> {
    let coordinates = coordinates.take(cart_dimensions(comm)?)?;
    comm.cartesian()?.rank_at(&coordinates.iter().map(|&at| at.into()).collect::<Vec<_>>())
}

pub fn cart_coordinates(comm: &Comm, of: c_int, coordinates: &mut [c_int]) -> Result<()> {
    let (room, needed) = (coordinates.len(), cart_dimensions(comm)?);
    ensure!(room >= needed, Arg, "maxdims is {room}, but the grid has {needed} dimensions");
    fill(coordinates, comm.cartesian()?.coordinates(rank(of)?)?);
    Ok(())
}

pub fn cart_shift(comm: &Comm, dimension: usize, distance: c_int) -> Result<(c_int, c_int)> {
    let (behind, ahead) = comm.cartesian()?.shift(comm.rank() as usize, dimension, distance)?;
    Ok([behind, ahead].map(|rank| rank.map_or(PROC_NULL, |rank| rank as c_int)).into())
}

/// `ends` says where each node's list stops in `edges`.
fn graph(ends: &[c_int], edges: Array<c_int>) -> Result<Graph> {
    let mut start = 0;
    let list = |(node, &end): (usize, &c_int)| {
        ensure!(end >= start, Arg, "index[{node}] is {end}, but must be at least {start}");
        let list = &edges.take(end as usize)?[start as usize..];
        start = end;
        list.iter().map(|&neighbor| arg::natural(neighbor, &"one of the edges")).collect()
    };
    Graph::new(ends.iter().enumerate().map(list).collect::<Result<_>>()?)
}

pub fn graph_create(
    comm: &Comm,
    ends: &[c_int],
    edges: Array<c_int>,
    reorder: bool,
) -> Result<Option<Comm>> {
    comm.create_graph(graph(ends, edges)?, reorder)
}

pub fn graph_map(comm: &Comm, ends: &[c_int], edges: Array<c_int>) -> Result<Option<c_int>> {
    comm.rank_within(graph(ends, edges)?.size())
}

pub fn graph_dimensions(comm: &Comm) -> Result<(usize, usize)> {
    comm.graph().map(|graph| (graph.size(), graph.edges().count()))
}

pub fn graph_get(comm: &Comm, ends: &mut [c_int], edges: &mut [c_int]) -> Result<()> {
    let graph = comm.graph()?;
    let mut end = 0;
    for (slot, list) in zip(ends, graph.lists()) {
        end += list.len() as c_int;
        *slot = end;
    }
    fill(edges, graph.edges().map(|edge| edge.to));
    Ok(())
}

fn graph_list(comm: &Comm, node: c_int) -> Result<&Vec<usize>> {
    let graph = comm.graph()?;
    let unknown = || error!(Rank, "rank {node} is not among the graph's {}", graph.size());
    graph.lists().get(node as usize).ok_or_else(unknown)
}

pub fn graph_degree(comm: &Comm, node: c_int) -> Result<usize> {
    graph_list(comm, node).map(Vec::len)
}

pub fn graph_neighbors(comm: &Comm, node: c_int, neighbors: &mut [c_int]) -> Result<()> {
    graph_list(comm, node).map(|list| fill(neighbors, list.iter().copied()))
}

/// Pairs `ranks` with their weights, which are 1 if `MPI_UNWEIGHTED`.
unsafe fn weighted(ranks: &[c_int], weights: *const c_int, name: Name) -> Result<Vec<Neighbor>> {
    let count = ranks.len();
    let weights = match weights.addr() {
        UNWEIGHTED => &[],
        WEIGHTS_EMPTY if count > 0 => {
            return Err(error!(Arg, "{name} is MPI_WEIGHTS_EMPTY, but there are {count} edges"));
        }
        // SAFETY: the C caller gives a weight for each edge.
        _ => unsafe { Array::new(weights, name) }.take(count)?,
    };
    let neighbor = |(i, &far): (usize, &c_int)| {
        let weight = arg::natural(*weights.get(i).unwrap_or(&1), &"a weight")? as u32;
        Ok(Neighbor { rank: rank(far)?, weight })
    };
    ranks.iter().enumerate().map(neighbor).collect()
}

pub unsafe fn distributed_create(
    comm: &Comm,
    sources: &[c_int],
    degrees: &[c_int],
    destinations: Array<c_int>,
    weights: *const c_int,
    reorder: bool,
) -> Result<Comm> {
    let mut starts = Vec::new();
    for (&source, &degree) in zip(sources, degrees) {
        starts.extend(core::iter::repeat_n(rank(source)?, arg::natural(degree, &"a degree")?));
    }
    // SAFETY: these are the C caller's.
    let ends = unsafe { weighted(destinations.take(starts.len())?, weights, &"weights") }?;
    let edge = |(from, Neighbor { rank: to, weight })| Edge { from, to, weight };
    let edges: Vec<_> = zip(starts, ends).map(edge).collect();
    comm.create_distributed(&edges, weights.addr() != UNWEIGHTED, reorder)
}

pub unsafe fn adjacent_create(
    comm: &Comm,
    sources: &[c_int],
    source_weights: *const c_int,
    destinations: &[c_int],
    destination_weights: *const c_int,
    reorder: bool,
) -> Result<Comm> {
    // SAFETY: these are the C caller's.
    let own = unsafe {
        Adjacency {
            sources: weighted(sources, source_weights, &"sourceweights")?,
            destinations: weighted(destinations, destination_weights, &"destweights")?,
            weighted: source_weights.addr() != UNWEIGHTED
                || destination_weights.addr() != UNWEIGHTED,
        }
    };
    comm.create_adjacent(own, reorder)
}

pub fn distributed_degrees(comm: &Comm) -> Result<(usize, usize, bool)> {
    comm.adjacency().map(|own| (own.sources.len(), own.destinations.len(), own.weighted))
}

pub unsafe fn distributed_neighbors(
    comm: &Comm,
    sources: &mut [c_int],
    source_weights: *mut c_int,
    destinations: &mut [c_int],
    destination_weights: *mut c_int,
) -> Result<()> {
    let own = comm.adjacency()?;
    let sides = [
        (&own.sources, sources, source_weights, &"sourceweights"),
        (&own.destinations, destinations, destination_weights, &"destweights"),
    ];
    for (neighbors, ranks, weights, name) in sides {
        fill(ranks, neighbors.iter().map(|far| far.rank));
        if own.weighted && ![UNWEIGHTED, WEIGHTS_EMPTY].contains(&weights.addr()) {
            // SAFETY: the C caller has as much room for weights as for ranks.
            let weights =
                unsafe { ArrayMut::new(weights, name) }.take(ranks.len().min(neighbors.len()))?;
            fill(weights, neighbors.iter().map(|far| far.weight as usize));
        }
    }
    Ok(())
}
