//! A ranking of the channels, and the shortest paths that only ever climb in it.
//!
//! Such paths cannot deadlock. Their lengths are kept up to date as channels are moved, since
//! [`anneal`](super::anneal) tries hundreds of thousands of moves.

use std::collections::BinaryHeap;

use super::graph::Graph;
use super::traffic::HOP;

/// Targets in a block. The compiler turns loops over them into vector instructions.
const LANES: usize = 32;

/// A distance for each target.
type Block<D> = [D; LANES];

/// The length of a path. `u8` counts hops, and is the quicker. `i16` has room for fractions of a
/// hop, so that a congested channel can be longer than others.
pub(super) trait Distance: Copy + Ord + Default + Into<i64> {
    /// The length of a channel that is not congested.
    const HOP: Self;
    /// Also any distance over 255 hops.
    const UNREACHABLE: Self;

    fn plus(self, length: Self) -> Self;
    fn sum(row: &[Block<Self>]) -> u32;
}

impl Distance for u8 {
    const HOP: Self = 1;
    const UNREACHABLE: Self = 255;

    fn plus(self, length: Self) -> Self {
        self.saturating_add(length)
    }

    fn sum(row: &[Block<Self>]) -> u32 {
        let add = |sums: Block<u16>, block: &Block<u8>| {
            std::array::from_fn(|lane| sums[lane] + u16::from(block[lane]))
        };
        row.iter().fold([0; LANES], add).into_iter().map(u32::from).sum()
    }
}

// Nothing overflows here, and checks for it would keep the loops from being vectorised.
impl Distance for i16 {
    const HOP: Self = 64;
    const UNREACHABLE: Self = 255 * Self::HOP;

    fn plus(self, length: Self) -> Self {
        self.wrapping_add(length).min(Self::UNREACHABLE)
    }

    fn sum(row: &[Block<Self>]) -> u32 {
        row.as_flattened().iter().map(|&it| i32::from(it)).fold(0, i32::wrapping_add) as u32
    }
}

pub(super) struct Ranking<'a, D> {
    graph: &'a Graph,
    /// By channel.
    ranks: Vec<usize>,
    /// By channel.
    lengths: Vec<D>,
    /// Blocks in a row, which has a distance for each target.
    blocks: usize,
    /// A row for each channel: the length of the shortest climbing path that starts with it.
    distances: Vec<Block<D>>,
    /// A row for each vertex: zero for itself and in the padding, otherwise unreachable.
    others: Vec<Block<D>>,
    /// By vertex: the length of its paths to all targets.
    hops: Vec<u32>,
    /// The work done so far.
    pub steps: u64,

    /// Channels whose rows may be out of date, with their ranks.
    pending: BinaryHeap<(usize, usize)>,
    is_pending: Vec<bool>,
    row: Vec<Block<D>>,
    undo: Undo<D>,
}

/// What the last move overwrote.
#[derive(Default)]
struct Undo<D> {
    channels: Vec<usize>,
    rows: Vec<Block<D>>,
    hops: Vec<(usize, u32)>,
    /// By vertex.
    has_hops: Vec<bool>,
}

impl<'a, D: Distance> Ranking<'a, D> {
    pub fn new(graph: &'a Graph, ranks: Vec<usize>) -> Self {
        let blocks = graph.targets.len().div_ceil(LANES);
        let mut others = vec![[D::default(); LANES]; graph.vertices.len() * blocks];
        for (vertex, row) in others.chunks_mut(blocks).enumerate() {
            for (mask, &target) in row.as_flattened_mut().iter_mut().zip(&graph.targets) {
                *mask = if target == vertex { D::default() } else { D::UNREACHABLE };
            }
        }
        let mut ranking = Self {
            graph,
            ranks,
            lengths: vec![D::HOP; graph.channels.len()],
            blocks,
            distances: vec![[D::default(); LANES]; graph.channels.len() * blocks],
            others,
            hops: vec![0; graph.vertices.len()],
            steps: 0,
            pending: BinaryHeap::new(),
            is_pending: vec![false; graph.channels.len()],
            row: vec![[D::default(); LANES]; blocks],
            undo: Undo { has_hops: vec![false; graph.vertices.len()], ..Undo::default() },
        };
        (0..graph.channels.len()).for_each(|channel| ranking.invalidate(channel));
        ranking.update();
        ranking
    }

    pub fn ranks(&self) -> &[usize] {
        &self.ranks
    }

    /// `target` counts among the graph's targets.
    pub fn distance(&self, channel: usize, target: usize) -> D {
        self.distances[channel * self.blocks..].as_flattened()[target]
    }

    /// The hops of all paths, if there is one from every vertex to every target.
    pub fn total_hops(&self) -> Option<u64> {
        let graph = self.graph;
        let reaches_all = |vertex: usize| {
            graph.targets.iter().enumerate().all(|(index, &target)| {
                target == vertex
                    || graph.exits(vertex).any(|it| self.distance(it, index) < D::UNREACHABLE)
            })
        };
        let total: u64 = self.hops.iter().map(|&hops| u64::from(hops)).sum();
        (0..graph.vertices.len())
            .all(reaches_all)
            .then_some(total / Into::<i64>::into(D::HOP) as u64)
    }

    /// The channels, lowest first.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.ranks.len()).collect();
        order.sort_by_key(|&channel| self.ranks[channel]);
        order
    }

    /// Changes a rank in a way that allows and forbids no turn.
    pub fn nudge(&mut self, channel: usize, rank: usize) {
        self.ranks[channel] = rank;
    }

    /// Changes a rank, unless that adds more than `tolerance` hops; then it returns how many.
    pub fn try_move(&mut self, channel: usize, rank: usize, tolerance: i64) -> Result<(), i64> {
        let old = std::mem::replace(&mut self.ranks[channel], rank);
        self.invalidate(channel);
        for (_, before) in self.graph.turns_before(channel) {
            if (self.ranks[before] < old) != (self.ranks[before] < rank) {
                self.invalidate(before);
            }
        }
        let added = self.update();
        if added <= tolerance {
            return Ok(());
        }
        self.ranks[channel] = old;
        for (&channel, row) in self.undo.channels.iter().zip(self.undo.rows.chunks(self.blocks)) {
            self.distances[channel * self.blocks..][..self.blocks].copy_from_slice(row);
        }
        self.undo.hops.iter().for_each(|&(vertex, hops)| self.hops[vertex] = hops);
        Err(added)
    }

    fn invalidate(&mut self, channel: usize) {
        if !std::mem::replace(&mut self.is_pending[channel], true) {
            self.pending.push((self.ranks[channel], channel));
        }
    }

    /// Sets `row` to the distances from `vertex`, by those of its exits that count.
    fn distances_from(&mut self, vertex: usize, counts: impl Fn(usize, usize) -> bool) {
        self.row.copy_from_slice(&self.others[vertex * self.blocks..][..self.blocks]);
        let exits = self.graph.exits(vertex);
        self.steps += 8 + (exits.len() * (1 + self.blocks * (1 + size_of::<D>()) / 2)) as u64;
        for exit in exits.filter(|&exit| counts(exit, self.ranks[exit])) {
            for (least, block) in self.row.iter_mut().zip(&self.distances[exit * self.blocks..]) {
                *least = std::array::from_fn(|lane| least[lane].min(block[lane]));
            }
        }
    }

    /// Recomputes rows from the highest rank down, so each only once. Returns the hops added.
    fn update(&mut self) -> i64 {
        let graph = self.graph;
        self.undo.channels.clear();
        self.undo.rows.clear();
        self.undo.hops.clear();
        while let Some((rank, channel)) = self.pending.pop() {
            self.is_pending[channel] = false;
            let reverse = graph.reverse(channel);
            self.distances_from(graph.head(channel), |exit, next| next > rank && exit != reverse);
            let length = self.lengths[channel];
            self.row.as_flattened_mut().iter_mut().for_each(|it| *it = it.plus(length));
            let present = &mut self.distances[channel * self.blocks..][..self.blocks];
            if present == self.row {
                continue;
            }
            self.undo.channels.push(channel);
            self.undo.rows.extend_from_slice(present);
            present.copy_from_slice(&self.row);
            for (_, before) in graph.turns_before(channel) {
                if self.ranks[before] < rank && before != reverse {
                    self.invalidate(before);
                }
            }
            let tail = graph.tail(channel);
            if !std::mem::replace(&mut self.undo.has_hops[tail], true) {
                self.undo.hops.push((tail, self.hops[tail]));
            }
        }
        let mut added = 0;
        for index in 0..self.undo.hops.len() {
            let (vertex, before) = self.undo.hops[index];
            self.undo.has_hops[vertex] = false;
            self.distances_from(vertex, |_, _| true);
            self.hops[vertex] = D::sum(&self.row);
            added += i64::from(self.hops[vertex]) - i64::from(before);
        }
        added / Into::<i64>::into(D::HOP)
    }
}

impl Ranking<'_, i16> {
    /// Makes each channel as long as its price says, so that paths avoid the dear ones.
    pub fn set_prices(&mut self, prices: &[i64]) {
        for (channel, price) in prices.iter().enumerate() {
            self.lengths[channel] = (price * i64::from(i16::HOP) / HOP) as i16;
            self.invalidate(channel);
        }
        self.update();
    }

    /// By channel: the paths that use it, of one from every vertex to every target.
    pub fn loads(&mut self) -> Vec<u32> {
        let (graph, blocks) = (self.graph, self.blocks);
        let mut paths = vec![[0_i16; LANES]; self.distances.len()];
        let mut waiting = vec![[0_i16; LANES]; blocks];
        for vertex in 0..graph.vertices.len() {
            self.distances_from(vertex, |_, _| true);
            let distances = self.row.as_flattened().iter();
            waiting
                .as_flattened_mut()
                .iter_mut()
                .zip(distances)
                .for_each(|(count, &distance)| *count = distance.min(1));
            graph.exits(vertex).for_each(|exit| self.send(&mut waiting, exit, &mut paths));
        }
        let mut loads = vec![0; self.ranks.len()];
        for channel in self.order() {
            waiting.copy_from_slice(&paths[channel * blocks..][..blocks]);
            loads[channel] = waiting.as_flattened().iter().map(|&count| count as u32).sum();
            let (rank, reverse) = (self.ranks[channel], graph.reverse(channel));
            let climbs = |exit, next| next > rank && exit != reverse;
            self.distances_from(graph.head(channel), climbs);
            for exit in graph.exits(graph.head(channel)).filter(|&it| climbs(it, self.ranks[it])) {
                self.send(&mut waiting, exit, &mut paths);
            }
        }
        loads
    }

    /// Moves to `exit` the waiting paths for which it is as short as `row` says.
    fn send(&self, waiting: &mut [Block<i16>], exit: usize, paths: &mut [Block<i16>]) {
        let by_exit = self.distances[exit * self.blocks..].as_flattened();
        let counts = waiting
            .as_flattened_mut()
            .iter_mut()
            .zip(paths[exit * self.blocks..].as_flattened_mut());
        for ((waiting, sent), (distance, least)) in
            counts.zip(by_exit.iter().zip(self.row.as_flattened()))
        {
            let count = if distance == least { *waiting } else { 0 };
            (*waiting, *sent) = (waiting.wrapping_sub(count), sent.wrapping_add(count));
        }
    }
}
