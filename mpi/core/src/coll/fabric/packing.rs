//! Packs spanning trees into an [`Overlay`], so that the busiest link is busy for the least time.
//!
//! Each link has a *penalty* that rises steeply with the time for which it is busy. Trees are added
//! one by one, each grown by Prim's algorithm along the edges that add the least penalty. Then each
//! in turn is taken out and grown again among the others, for a few passes. This is the method of
//! Plotkin, Shmoys and Tardos for fractional packing, cut down to a few trees.
//!
//! Every rank packs for itself. They get the same trees, because the only arithmetic on floats is
//! that which IEEE 754 fixes to the last bit.

use alloc::boxed::Box;
use alloc::collections::BinaryHeap;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::cache::Cached;
use super::overlay::Overlay;
use super::{Demand, Flow};
use crate::costs::Costs;

/// The trees that share one root's data, or an allreduce's. With more, the links can be loaded more
/// evenly, but the messages are shorter and the packing takes longer.
const TREES: usize = 24;

/// Beyond this many hosts, half as many trees are used.
const MANY_HOSTS: usize = 64;

/// The passes after the first, and the edges that they may look at in all.
const PASSES: usize = 4;
const EFFORT: usize = 150_000;

/// The penalty for each level between a host and its root, against about 1 for an edge on the
/// busiest link. A deep tree is slow to fill.
const DEPTH_PENALTY: f64 = 0.02;

/// A host's cores copy all that it sends and receives, so a host has a penalty too. Its time counts
/// this much against a link's, since RDMA and further ranks may lighten it.
const HOST_WEIGHT: f64 = 0.6;

/// However fast the links, a host with a parent and one child in every tree is penalised no more than a
/// link with this fraction of the busiest one's load.
const MOST_CHAIN_LOAD: f64 = 0.8;

/// Trees that each span all hosts, and carry a share of the data.
#[derive(Debug)]
pub struct Packing {
    /// Those of one root are adjacent.
    pub trees: Vec<Tree>,
    /// The microseconds for which the busiest link is busy, for each byte of all the data.
    pub(super) busiest: f64,
    /// The microseconds that a byte takes on the slowest edge in use.
    pub(super) slowest: f64,
    /// By host: how many parents and children it has, averaged over the trees by their weights.
    degrees: Vec<[f64; 2]>,
}

#[derive(Debug)]
pub struct Tree {
    pub root: usize,
    /// By host. The root is its own parent.
    pub parents: Box<[u16]>,
    /// The most edges between the root and a host.
    pub height: usize,
    /// Its share of the data, in proportion to those of the other trees with the same data.
    pub shares: usize,
}

/// A tree while it may still change.
#[derive(Clone)]
struct Draft {
    root: usize,
    /// Its fraction of all the data.
    weight: f64,
    /// Each leads away from the root, and comes after the edge to its tail.
    edges: Vec<u32>,
}

#[derive(Clone)]
struct Packer<'a> {
    overlay: &'a Overlay,
    flow: Flow,
    /// How long each link is busy.
    busy: Vec<f64>,
    /// As in a [`Packing`].
    degrees: Vec<[f64; 2]>,
    /// As from [`Flow::work`].
    work: [f64; 2],
    /// What turns those into loads, of which the busiest link's is about 1.
    link_scale: f64,
    host_scale: f64,
    /// By host, in the tree that is being grown or weighed.
    depths: Vec<Option<u16>>,
}

impl Packing {
    pub(super) fn new(overlay: &Overlay, demand: &Demand, costs: &Costs) -> Self {
        let hosts = overlay.host_count();
        let mut drafts = drafts(demand, hosts);
        let mut packer = Packer {
            overlay,
            flow: demand.flow,
            busy: vec![0.0; overlay.link_count],
            degrees: vec![[0.0; 2]; hosts],
            work: demand.flow.work(costs),
            link_scale: 0.0,
            host_scale: 0.0,
            depths: vec![None; hosts],
        };
        let mut packed = 0.0;
        for draft in &mut drafts {
            packed += draft.weight;
            packer.rescale(packed, draft.weight);
            packer.grow(draft);
        }
        for _ in 0..PASSES.min(EFFORT / (drafts.len() * overlay.edge_count())) {
            packer.rescale(1.0, 0.0);
            if !drafts.iter_mut().fold(false, |changed, draft| packer.improve(draft) | changed) {
                break;
            }
        }
        if demand.flow == Flow::Down && demand.roots.len() == 1 {
            packer.keep_one_if_enough(&mut drafts);
        }
        let used = drafts.iter().flat_map(|it| &it.edges).map(|&edge| edge as usize);
        let times = used.flat_map(|edge| packer.ways(edge)).flat_map(|edge| overlay.uses(edge));
        Self {
            busiest: greatest(packer.busy.iter().copied()),
            slowest: greatest(times.map(|it| it.1)),
            trees: finish(overlay, &drafts),
            degrees: packer.degrees,
        }
    }

    /// The most edges between a root and a host.
    pub fn height(&self) -> usize {
        self.trees.iter().map(|tree| tree.height).max().unwrap_or(0)
    }

    /// The most that one host spends on each byte of the data, if an edge to its parent and one to a
    /// child have these `costs`.
    pub(super) fn busiest_host(&self, [parent, child]: [f64; 2]) -> f64 {
        greatest(self.degrees.iter().map(|it| it[0] * parent + it[1] * child))
    }
}

impl Cached for Packing {
    fn heap_bytes(&self) -> usize {
        let trees = self.trees.iter().map(|tree| size_of::<Tree>() + size_of_val(&*tree.parents));
        trees.sum::<usize>() + size_of_val(&*self.degrees)
    }
}

/// The trees to be grown. Roots take turns, so that none has first choice of all the links.
fn drafts(demand: &Demand, hosts: usize) -> Vec<Draft> {
    let draft = |root, weight| Draft { root, weight, edges: Vec::new() };
    let count = if hosts > MANY_HOSTS { TREES / 2 } else { TREES };
    if demand.roots.is_empty() {
        return (0..count).map(|index| draft(index * hosts / count, 1.0 / count as f64)).collect();
    }
    // Each of several roots has only a few trees, which leaves less freedom.
    let count = if demand.roots.len() > 1 { 2 * count } else { count };
    let total: usize = demand.roots.iter().map(|it| usize::from(it.1)).sum();
    let of_root = |turn: usize, &(root, weight): &(u16, u16)| {
        let own = (count * usize::from(weight)).div_ceil(total);
        (turn < own).then(|| draft(root.into(), f64::from(weight) / total as f64 / own as f64))
    };
    let turn = |turn| demand.roots.iter().filter_map(move |root| of_root(turn, root));
    (0..count).flat_map(turn).collect()
}

/// Sorts the trees by root, and merges those that are the same.
fn finish(overlay: &Overlay, drafts: &[Draft]) -> Vec<Tree> {
    let mut trees = Vec::<Tree>::new();
    for &Draft { root, ref edges, .. } in drafts {
        let mut parents: Box<[_]> = vec![root as u16; overlay.host_count()].into();
        let mut depths = vec![0; overlay.host_count()];
        for &edge in edges {
            let (parent, child) = (overlay.tail(edge as usize), overlay.head(edge as usize));
            (parents[child], depths[child]) = (parent as u16, depths[parent] + 1);
        }
        let height = depths.into_iter().max().unwrap_or(0);
        match trees.iter_mut().find(|tree| tree.root == root && tree.parents == parents) {
            Some(same) => same.shares += 1,
            None => {
                let place = trees.partition_point(|tree| tree.root <= root);
                trees.insert(place, Tree { root, parents, height, shares: 1 });
            }
        }
    }
    trees
}

impl Packer<'_> {
    /// The edges that data takes, where a tree has `edge`.
    fn ways(&self, edge: usize) -> impl Iterator<Item = usize> + use<> {
        let flips = match self.flow {
            Flow::Down => 0..1,
            Flow::Up => 1..2,
            Flow::UpAndDown => 0..2,
        };
        flips.map(move |flip| edge ^ flip)
    }

    /// Sets the scales for trees that carry `packed` of the data, the last `more` of which is still
    /// to be added.
    fn rescale(&mut self, packed: f64, more: f64) {
        let edges = 0..self.overlay.edge_count();
        let busiest = match packed > more {
            true => greatest(self.busy.iter().copied()) * packed / (packed - more),
            false => more * greatest(edges.flat_map(|it| self.overlay.uses(it)).map(|it| it.1)),
        };
        self.link_scale = 1.0 / busiest;
        let chain = packed * (self.work[0] + self.work[1]);
        self.host_scale = (HOST_WEIGHT * self.link_scale).min(MOST_CHAIN_LOAD / chain);
    }

    /// Where one link must carry everything, one tree may do as well as all. The others then only add
    /// detours, so this keeps the one with the least traffic.
    fn keep_one_if_enough(&mut self, drafts: &mut Vec<Draft>) {
        let busiest = greatest(self.busy.iter().copied()) * 1.000_001;
        let alone = |draft: &Draft| {
            let mut packer = self.clone();
            packer.busy.fill(0.0);
            packer.degrees.fill([0.0; 2]);
            draft.edges.iter().for_each(|&edge| packer.load(edge as usize, 1.0));
            let work = packer.degrees.iter().map(|it| it[0] * self.work[0] + it[1] * self.work[1]);
            let is_enough = greatest(work.chain(packer.busy.iter().copied())) <= busiest;
            is_enough.then(|| (packer, Draft { weight: 1.0, ..draft.clone() }))
        };
        let traffic = |(packer, _): &(Self, Draft)| packer.busy.iter().sum::<f64>().to_bits();
        if let Some((packer, draft)) = drafts.iter().filter_map(alone).min_by_key(traffic) {
            (*self, *drafts) = (packer, vec![draft]);
        }
    }

    /// Grows `draft` anew, and keeps the better of the two. Says whether that is the new one.
    fn improve(&mut self, draft: &mut Draft) -> bool {
        let before = self.remove(draft);
        let mut other = Draft { edges: Vec::new(), ..*draft };
        // The margin keeps rounding from passing for an improvement.
        if self.grow(&mut other) < before * 0.999_999 {
            *draft = other;
            return true;
        }
        self.remove(&other);
        draft.edges.iter().for_each(|&edge| self.load(edge as usize, draft.weight));
        false
    }

    /// Takes a tree's load off the links, and returns the penalty that it had added.
    fn remove(&mut self, draft: &Draft) -> f64 {
        self.depths[draft.root] = Some(0);
        let mut total = 0.0;
        for edge in draft.edges.iter().map(|&edge| edge as usize) {
            self.load(edge, -draft.weight);
            total += self.penalty(edge, draft.weight);
            self.attach(edge);
        }
        total
    }

    /// Gives an empty tree its edges, loads the links, and returns the penalty that this adds.
    fn grow(&mut self, draft: &mut Draft) -> f64 {
        let (overlay, mut total) = (self.overlay, 0.0);
        self.depths.fill(None);
        self.depths[draft.root] = Some(0);
        // The bits of a float that is not negative sort as it does.
        let mut frontier = BinaryHeap::new();
        let mut newest = Some(draft.root);
        while draft.edges.len() + 1 < overlay.host_count() {
            for &edge in newest.take().map_or(&[][..], |host| &overlay.exits[host]) {
                if self.depths[overlay.head(edge)].is_none() {
                    frontier.push(Reverse((self.penalty(edge, draft.weight).to_bits(), edge)));
                }
            }
            let Reverse((known, edge)) = frontier.pop().expect("an overlay is connected");
            if self.depths[overlay.head(edge)].is_some() {
                continue;
            }
            // The tree's newer edges may share a link or a parent with this one.
            let penalty = self.penalty(edge, draft.weight);
            if penalty.to_bits() > known {
                frontier.push(Reverse((penalty.to_bits(), edge)));
                continue;
            }
            self.load(edge, draft.weight);
            self.attach(edge);
            draft.edges.push(edge as u32);
            (total, newest) = (total + penalty, Some(overlay.head(edge)));
        }
        total
    }

    fn attach(&mut self, edge: usize) {
        self.depths[self.overlay.head(edge)] =
            self.depths[self.overlay.tail(edge)].map(|it| it + 1);
    }

    fn load(&mut self, edge: usize, weight: f64) {
        for edge in self.ways(edge) {
            self.overlay
                .uses(edge)
                .iter()
                .for_each(|&(link, time)| self.busy[link] += weight * time);
        }
        self.degrees[self.overlay.head(edge)][0] += weight;
        self.degrees[self.overlay.tail(edge)][1] += weight;
    }

    /// What giving `edge` to a tree of this weight would add to the penalties.
    fn penalty(&self, edge: usize, weight: f64) -> f64 {
        let rise = |now: f64, more: f64, scale: f64| {
            eighth_power((now + more) * scale) - eighth_power(now * scale)
        };
        let [parents, children] = self.degrees[self.overlay.tail(edge)];
        let work = parents * self.work[0] + children * self.work[1];
        let mut sum = rise(work, weight * self.work[1], self.host_scale);
        for edge in self.ways(edge) {
            for &(link, time) in self.overlay.uses(edge) {
                sum += rise(self.busy[link], weight * time, self.link_scale);
            }
        }
        let depth = self.depths[self.overlay.tail(edge)].unwrap_or(0) + 1;
        sum / (32.0 * weight) + DEPTH_PENALTY * f64::from(depth)
    }
}

fn eighth_power(x: f64) -> f64 {
    let fourth = (x * x) * (x * x);
    fourth * fourth
}

fn greatest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, f64::max)
}
