//! `multi_tree`: long broadcasts, reductions and allgathers over [packed trees](crate::coll::fabric).
//!
//! Each block of data is divided among the trees of its root, into [`Stream`]s. A broadcast or an
//! allgather sends them down their trees, a reduce or a reduce-scatter combines them on the way up,
//! and an allreduce does both. The trees and the order of children depend only on the ranks' places,
//! so the same call always gives the same bits.
//!
//! On a node with several ranks, one *leads* each stream: it talks to the other nodes, and the rest
//! hang below it in a binary tree. They take turns to lead, which spreads the copying over the cores.

use alloc::vec::Vec;
use core::ops::Range;

use super::streams::{Place, Stream};
use super::{Algorithm, Builder, Collective, distinct};
use crate::coll::fabric::{Flow, Packing, SegmentBytes, Tree, Wiring};
use crate::coll::{Hierarchy, Root};
use crate::{Buffer, Result};

/// Data that starts or ends at one rank.
struct Block {
    /// That rank. In an allreduce it is whichever leads at the root of each tree.
    root: Option<usize>,
    /// As in a [`Stream`].
    operand: Buffer,
    result: Option<Buffer>,
}

impl Block {
    fn new(root: Option<usize>, operand: &Buffer, result: Option<&Buffer>) -> Self {
        Self { root, operand: operand.clone(), result: result.cloned() }
    }

    fn size(&self) -> usize {
        self.operand.size()
    }
}

impl Builder<'_> {
    /// Builds `call`, or returns false if trees cannot serve it. A broadcast must have been announced.
    pub fn multi_tree(&mut self, wiring: &Wiring, call: &Collective) -> Result<bool> {
        use Collective::*;
        let (Some(demand), Some((_, bytes @ 1..))) = (wiring.demand(call), call.vector()) else {
            return Ok(false);
        };
        let Some(packing) = wiring.packing(&demand) else { return Ok(false) };
        let item = call.reduction().map_or(1, |_| self.item_size());
        let (me, size) = (self.rank, self.size);
        // A result that must wait until no operand is needed, and where it then goes.
        let mut deferred = None;
        let blocks = match call {
            Bcast { data, root: Root::Rank(root), .. } => {
                Vec::from([Block::new(Some(*root), data, Some(data))])
            }
            Allgather { send, recv } => {
                let mut own = recv.get(me, size);
                match send {
                    Some(send) if send.size() != own.size() => self.copy_own_block(send, &own)?,
                    Some(send) if self.start_own_block(send, &own)? => own = send.clone(),
                    _ => {}
                }
                self.steps.refine_fingerprint(recv.varied_sizes());
                let block = |rank, data| Block::new(Some(rank), &data, Some(&data));
                let data = |rank| if rank == me { own.clone() } else { recv.get(rank, size) };
                (0..size).map(|rank| block(rank, data(rank))).collect()
            }
            Reduce { send, recv, root: Root::Rank(root), .. } => {
                let operand = self.rooted_operands(send.as_ref(), recv, *root)?;
                Vec::from([Block::new(Some(*root), operand, (me == *root).then_some(recv))])
            }
            Allreduce { send, recv, .. } => {
                Vec::from([Block::new(None, self.operands(send.as_ref(), recv)?, Some(recv))])
            }
            ReduceScatter { send, recv, counts, .. } => {
                let whole = send.as_ref().unwrap_or(recv);
                send.as_ref().map_or(Ok(()), |send| distinct(send, recv))?;
                let starts = self.block_starts(whole, recv, counts.as_deref())?;
                self.steps.refine_fingerprint(counts.iter().flatten().copied());
                let mut result = recv.slice(0..starts[me + 1] - starts[me]);
                if send.is_none() {
                    result = self.steps.operand(result.size())?;
                    deferred = Some((result.clone(), recv));
                }
                let block = |rank: usize| {
                    let operand = whole.slice(starts[rank]..starts[rank + 1]);
                    Block::new(Some(rank), &operand, (rank == me).then_some(&result))
                };
                (0..size).map(block).collect()
            }
            _ => unreachable!("no other call has a demand"),
        };
        let layout = Layout {
            packing: &packing,
            hosts: &wiring.groups,
            rank: me,
            local_height: local_depth(wiring.most_ranks() - 1),
            item,
            segment: wiring.segment_bytes(&packing, bytes),
        };
        let streams = layout.streams(&blocks, demand.flow);
        self.begin(Algorithm::MultiTree, streams.iter().map(|stream| stream.segments));
        self.pipeline(&streams, demand.flow)?;
        self.steps.wait();
        deferred.inspect(|(result, recv)| self.steps.copy(result, recv));
        Ok(true)
    }
}

/// What decides one rank's streams.
struct Layout<'a> {
    packing: &'a Packing,
    hosts: &'a Hierarchy,
    rank: usize,
    /// The most levels below a leader.
    local_height: usize,
    /// Data is cut only at multiples of this.
    item: usize,
    segment: SegmentBytes,
}

impl Layout<'_> {
    /// `blocks` has one block, or one for each rank.
    fn streams(&self, blocks: &[Block], flow: Flow) -> Vec<Stream> {
        let mut streams = Vec::new();
        let share_data = |a: &Tree, b: &Tree| flow == Flow::UpAndDown || a.root == b.root;
        for trees in self.packing.trees.chunk_by(share_data) {
            let ranks = if blocks.len() == 1 { &[0] } else { self.hosts.group(trees[0].root) };
            let total: u64 = ranks.iter().map(|&rank| blocks[rank].size() as u64).sum();
            let shares: u64 = trees.iter().map(|tree| tree.shares as u64).sum();
            // The host's blocks are laid end to end, and each tree takes the next stretch.
            let mut taken = 0;
            for tree in trees {
                let start = total * taken / shares;
                taken += tree.shares as u64;
                let (end, mut offset) = (total * taken / shares, 0);
                let host_place = self.host_place(tree);
                for block in ranks.iter().map(|&rank| &blocks[rank]) {
                    let within = |at: u64| at.saturating_sub(offset).min(block.size() as u64);
                    let range = within(start) as usize..within(end) as usize;
                    let place = || self.rank_place(tree, &host_place, block.root, streams.len());
                    streams.extend(self.stream(block, range, place));
                    offset += block.size() as u64;
                }
            }
        }
        let longest = streams.iter().map(|stream| stream.range.len()).max().unwrap_or(0);
        let rounds = longest.div_ceil(self.segment.usual);
        streams.iter_mut().for_each(|stream| stream.segments = stream.segments.min(rounds));
        streams
    }

    /// The stream for about this `range` of a block, unless that is empty.
    fn stream(
        &self,
        block: &Block,
        range: Range<usize>,
        place: impl Fn() -> Place,
    ) -> Option<Stream> {
        // DMA writes straight into a buffer only if it has its cache lines to itself.
        const LINE: usize = 64;
        let lines = self.item.saturating_mul(LINE >> self.item.trailing_zeros().min(LINE.ilog2()));
        let is_fine = lines <= block.size().min(self.segment.usual) / 64;
        let grain = if is_fine { lines } else { self.item };
        let round = |at: usize| if at == block.size() { at } else { at - at % grain };
        let range = round(range.start)..round(range.end);
        (!range.is_empty()).then(|| Stream {
            place: place(),
            operand: block.operand.clone(),
            result: block.result.clone(),
            segments: (range.len() / self.segment.least.max(grain)).max(1),
            range,
            grain,
        })
    }

    /// The place of this rank's host among the hosts of `tree`.
    fn host_place(&self, tree: &Tree) -> Place {
        let host = self.hosts.group_of(self.rank);
        let parent = |&host: &usize| (host != tree.root).then(|| usize::from(tree.parents[host]));
        Place {
            parent: parent(&host),
            children: (0..tree.parents.len()).filter(|it| parent(it) == Some(host)).collect(),
            depth: core::iter::successors(parent(&host), parent).count(),
            height: tree.height,
        }
    }

    /// This rank's place in the stream numbered `turn`, if its host has `host_place`.
    fn rank_place(
        &self,
        tree: &Tree,
        host_place: &Place,
        root: Option<usize>,
        turn: usize,
    ) -> Place {
        let leader = |host: usize| {
            let ranks = self.hosts.group(host);
            root.filter(|_| host == tree.root).unwrap_or(ranks[turn % ranks.len()])
        };
        // The node's ranks are numbered from the leader, and the parent of number i is number i / 2.
        let host = self.hosts.group_of(self.rank);
        let ranks = self.hosts.group(host);
        let [first, own] = [leader(host), self.rank].map(|it| ranks.partition_point(|&r| r < it));
        let own = (own + ranks.len() - first) % ranks.len();
        let numbered = |number: usize| ranks[(first + number) % ranks.len()];
        let remote = host_place.children.iter().filter(|_| own == 0).map(|&child| leader(child));
        let local = (2 * own).max(1)..ranks.len().min(2 * own + 2);
        Place {
            parent: if own == 0 { host_place.parent.map(leader) } else { Some(numbered(own / 2)) },
            children: remote.chain(local.map(numbered)).collect(),
            depth: host_place.depth + local_depth(own),
            height: host_place.height + self.local_height,
        }
    }
}

/// How many levels the node's rank with this number is below the leader.
fn local_depth(number: usize) -> usize {
    (usize::BITS - number.leading_zeros()) as usize
}
