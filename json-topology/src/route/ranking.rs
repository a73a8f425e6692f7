//! A ranking of the channels, and the shortest paths that only ever climb in it.
//!
//! Such paths cannot deadlock. Their lengths are kept up to date as channels are moved, since
//! [`anneal`](super::anneal) tries hundreds of thousands of moves.

use std::collections::BinaryHeap;

use super::graph::Graph;

/// Distances to 32 targets. The compiler turns loops over a block into vector instructions.
type Block = [u8; 32];

/// Also any distance too long for a byte.
const UNREACHABLE: u8 = u8::MAX;

pub(super) struct Ranking<'a> {
    graph: &'a Graph,
    /// By channel.
    ranks: Vec<usize>,
    /// Blocks in a row, which has a byte for each target.
    blocks: usize,
    /// A row for each channel: the hops of the shortest climbing path that starts with it.
    distances: Vec<Block>,
    /// A row for each vertex: zero for itself and in the padding, otherwise all ones.
    others: Vec<Block>,
    /// By vertex: the hops of its paths to all targets.
    hops: Vec<u32>,
    /// The work done so far.
    pub steps: u64,

    /// Channels whose rows may be out of date, with their ranks.
    pending: BinaryHeap<(usize, usize)>,
    is_pending: Vec<bool>,
    row: Vec<Block>,
    undo: Undo,
}

/// What the last move overwrote.
#[derive(Default)]
struct Undo {
    channels: Vec<usize>,
    rows: Vec<Block>,
    hops: Vec<(usize, u32)>,
    /// By vertex.
    has_hops: Vec<bool>,
}

impl<'a> Ranking<'a> {
    pub fn new(graph: &'a Graph, ranks: Vec<usize>) -> Self {
        let blocks = graph.targets.len().div_ceil(size_of::<Block>());
        let mut others = vec![Block::default(); graph.vertices.len() * blocks];
        for (vertex, row) in others.chunks_mut(blocks).enumerate() {
            for (mask, &target) in row.as_flattened_mut().iter_mut().zip(&graph.targets) {
                *mask = if target == vertex { 0 } else { u8::MAX };
            }
        }
        let mut ranking = Self {
            graph,
            ranks,
            blocks,
            distances: vec![Block::default(); graph.channels.len() * blocks],
            others,
            hops: vec![0; graph.vertices.len()],
            steps: 0,
            pending: BinaryHeap::new(),
            is_pending: vec![false; graph.channels.len()],
            row: vec![Block::default(); blocks],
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
    pub fn distance(&self, channel: usize, target: usize) -> u8 {
        self.distances[channel * self.blocks..].as_flattened()[target]
    }

    /// The hops of all paths, if there is one from every vertex to every target.
    pub fn total_hops(&self) -> Option<u64> {
        let graph = self.graph;
        let reaches_all = |vertex: usize| {
            graph.targets.iter().enumerate().all(|(index, &target)| {
                target == vertex
                    || graph.exits(vertex).any(|it| self.distance(it, index) < UNREACHABLE)
            })
        };
        let total = self.hops.iter().map(|&hops| u64::from(hops)).sum();
        (0..graph.vertices.len()).all(reaches_all).then_some(total)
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
        self.steps += 8 + (exits.len() * (1 + self.blocks)) as u64;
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
            self.row.as_flattened_mut().iter_mut().for_each(|hops| *hops = hops.saturating_add(1));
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
            let add = |sums: [u16; 32], block: &Block| {
                std::array::from_fn(|lane| sums[lane] + u16::from(block[lane]))
            };
            self.hops[vertex] = self.row.iter().fold([0; 32], add).into_iter().map(u32::from).sum();
            added += i64::from(self.hops[vertex]) - i64::from(before);
        }
        added
    }
}
