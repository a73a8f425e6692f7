//! Orders that follow the shape of the wiring.
//!
//! The grid is cut into *tiles* as large as a module, or as a host, and the processes into *slots* of
//! that size. The tiles are then laid one by one, each in the free slot that is fewest hops from its
//! neighbours. Only the first few choices are open, and the rest follow from them. So if the tiles
//! can match the wiring, some of a few dozen random tries find how.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;

use super::{Problem, Random, grouped};
use crate::topology::Axis;

/// Roughly the most steps for tiles of one size.
const EFFORT: usize = 1 << 22;

/// The tries of one shape of tile, at most.
const MOST_TRIES: usize = 64;

/// The shapes that are looked at, and how many of the most compact are tried.
const SHAPES_LISTED: usize = 32;
const SHAPES_TRIED: usize = 6;

/// Bounds the table of distances, and the time of a single try.
const MOST_SLOTS: usize = 1024;

/// Calls `visit` with orders, each of which has the process of every rank.
pub(super) fn for_each_order(
    problem: &Problem,
    random: &mut Random,
    mut visit: impl FnMut(Vec<usize>),
) {
    let hosts = grouped(problem.sites.iter());
    let modules = hosts.chunk_by(|a, b| problem.sites[a[0]].module == problem.sites[b[0]].module);
    let modules: Vec<_> = modules.map(<[_]>::concat).collect();
    let has_modules = (2..hosts.len()).contains(&modules.len());
    for groups in has_modules.then_some(&modules).into_iter().chain([&hosts]) {
        let size = commonest_size(groups);
        let slots = pieces(groups, size);
        if slots.len() > MOST_SLOTS {
            continue;
        }
        let hops = hops(problem, &slots);
        let mut tilings: Vec<_> =
            shapes(problem.grid.axes(), size).iter().map(|it| Tiling::new(problem, it)).collect();
        tilings.sort_by_key(Tiling::cut);
        tilings.truncate(SHAPES_TRIED);
        let messages: usize = problem.neighbors.iter().map(Vec::len).sum();
        for tiling in &tilings {
            // Laying the tiles, and then judging the order.
            let steps = 2 * tiling.tiles.len() * slots.len() + 16 * messages;
            let tries = (EFFORT / tilings.len() / steps).clamp(1, MOST_TRIES.min(2 * slots.len()));
            for _ in 0..tries {
                visit(tiling.order(problem, &slots, &tiling.laid(&hops, random)));
            }
        }
    }
}

/// The size of group that holds the most processes.
fn commonest_size(groups: &[Vec<usize>]) -> usize {
    let by_size = grouped(groups.iter().map(Vec::len));
    let sizes = by_size.iter().map(|same| (groups[same[0]].len(), same.len()));
    sizes.max_by_key(|&(size, count)| size * count).map_or(1, |it| it.0)
}

/// Cuts each group into pieces of `size`, and then all that is left over. The last may be smaller.
fn pieces(groups: &[Vec<usize>], size: usize) -> Vec<Vec<usize>> {
    let cuts = || groups.iter().map(|group| group.chunks_exact(size));
    let rest: Vec<_> = cuts().flat_map(|it| it.remainder()).copied().collect();
    cuts().flatten().chain(rest.chunks(size)).map(<[_]>::to_vec).collect()
}

/// The fewest links from each slot to each, by any way: the routes do not always take it.
fn hops(problem: &Problem, slots: &[Vec<usize>]) -> Vec<Vec<u8>> {
    let network = problem.network;
    let device = |&process: &usize| usize::from(network.hosts[problem.sites[process].host].device);
    let ends = network.links.iter().map(|link| link.from.max(link.to));
    let devices = ends.chain(network.hosts.iter().map(|it| it.device)).max().unwrap_or(0);
    let mut next = vec![Vec::new(); usize::from(devices) + 1];
    network.links.iter().for_each(|link| next[usize::from(link.from)].push(usize::from(link.to)));
    let from = |slot: &Vec<usize>| {
        let mut hops = vec![u8::MAX; next.len()];
        let mut pending: VecDeque<_> = slot.iter().map(device).collect();
        pending.iter().for_each(|&it| hops[it] = 0);
        while let Some(here) = pending.pop_front() {
            let further = hops[here].saturating_add(1);
            for &there in &next[here] {
                if further < hops[there] {
                    hops[there] = further;
                    pending.push_back(there);
                }
            }
        }
        let nearest =
            |slot: &Vec<usize>| slot.iter().map(|it| hops[device(it)]).fold(u8::MAX, u8::min);
        slots.iter().map(nearest).collect()
    };
    slots.iter().map(from).collect()
}

/// Ways to give a tile of `size` ranks a width along each axis.
fn shapes(axes: &[Axis], size: usize) -> Vec<Vec<usize>> {
    let mut shapes = vec![Vec::new()];
    for (index, axis) in axes.iter().enumerate() {
        let later: usize = axes[index + 1..].iter().map(|it| it.length).product();
        let extended = |shape: &Vec<usize>| {
            let (shape, rest) = (shape.clone(), size / shape.iter().product::<usize>());
            // The last axis takes what is left, even if that is more than its length.
            let widths = if later == 1 { rest..=rest } else { 1..=rest.min(axis.length) };
            widths
                .filter(move |&it| rest.is_multiple_of(it))
                .map(move |it| [&shape[..], &[it]].concat())
        };
        shapes = shapes.iter().flat_map(extended).collect();
        // Keep the widest, which leave least for the last axis.
        shapes.drain(..shapes.len().saturating_sub(SHAPES_LISTED));
    }
    shapes
}

struct Tiling {
    /// Each one's ranks.
    tiles: Vec<Vec<usize>>,
    /// By tile: the tiles beside it, each with the number of messages that it sends there.
    borders: Vec<Vec<(usize, u32)>>,
}

impl Tiling {
    fn new(problem: &Problem, shape: &[usize]) -> Self {
        let block = |mut rank: usize| {
            let (mut block, mut stride) = (0, 1);
            for (axis, width) in problem.grid.axes().iter().zip(shape).rev() {
                block += rank % axis.length / width * stride;
                (rank, stride) = (rank / axis.length, stride * axis.length);
            }
            block
        };
        let ranks = problem.grid.size();
        let tiles = pieces(&grouped((0..ranks).map(block)), shape.iter().product());
        let mut tile_of = vec![0; ranks];
        for (tile, ranks) in tiles.iter().enumerate() {
            ranks.iter().for_each(|&rank| tile_of[rank] = tile);
        }
        let borders = |ranks: &Vec<usize>| {
            let others =
                ranks.iter().flat_map(|&rank| &problem.neighbors[rank]).map(|&it| tile_of[it]);
            let mut others: Vec<_> = others.filter(|&it| it != tile_of[ranks[0]]).collect();
            others.sort_unstable();
            others.chunk_by(|a, b| a == b).map(|same| (same[0], same.len() as u32)).collect()
        };
        Self { borders: tiles.iter().map(borders).collect(), tiles }
    }

    /// The messages between tiles.
    fn cut(&self) -> u32 {
        self.borders.iter().flatten().map(|border| border.1).sum()
    }

    /// Each tile's slot. The next tile to be laid is the one with most neighbours in place, and of
    /// those the one that has waited longest.
    fn laid(&self, hops: &[Vec<u8>], random: &mut Random) -> Vec<usize> {
        let mut slots: Vec<Option<usize>> = vec![None; self.tiles.len()];
        let mut free: Vec<_> = (0..hops.len()).collect();
        (1..free.len()).for_each(|it| free.swap(it, random.below(it + 1)));
        let mut laid_neighbors = vec![0u32; self.tiles.len()];
        let mut waiting = vec![random.below(self.tiles.len())];
        let mut costs = Vec::new();
        while let Some(next) =
            (0..waiting.len()).rev().max_by_key(|&it| laid_neighbors[waiting[it]])
        {
            let tile = waiting.remove(next);
            costs.clear();
            costs.resize(free.len(), 0);
            for &(other, messages) in &self.borders[tile] {
                if let Some(slot) = slots[other] {
                    let hops = free.iter().map(|&it| u32::from(hops[slot][it]));
                    costs.iter_mut().zip(hops).for_each(|(cost, hops)| *cost += messages * hops);
                } else {
                    waiting.extend((laid_neighbors[other] == 0).then_some(other));
                    laid_neighbors[other] += 1;
                }
            }
            let nearest = (0..free.len()).min_by_key(|&it| costs[it]).unwrap_or(0);
            slots[tile] = Some(free.swap_remove(nearest));
        }
        slots.into_iter().map(|slot| slot.expect("a grid is connected")).collect()
    }

    /// Ranks that a smaller slot has no room for take the processes that are left.
    fn order(&self, problem: &Problem, slots: &[Vec<usize>], laid: &[usize]) -> Vec<usize> {
        let mut order = vec![None; problem.grid.size()];
        let mut is_taken = vec![false; problem.sites.len()];
        for (ranks, &slot) in self.tiles.iter().zip(laid) {
            for (&rank, &process) in ranks.iter().zip(&slots[slot]) {
                (order[rank], is_taken[process]) = (Some(process), true);
            }
        }
        let mut left = (0..is_taken.len()).filter(|&it| !is_taken[it]);
        order.into_iter().flat_map(|process| process.or_else(|| left.next())).collect()
    }
}
