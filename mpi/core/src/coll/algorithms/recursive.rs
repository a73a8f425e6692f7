//! Recursive doubling and recursive halving: reductions between partners whose numbers differ in
//! one bit. Costs are for p ranks and n bytes.
//!
//! Partners are taken at rising distances, so operands are always combined in rank order. These
//! algorithms therefore serve non-commutative operations, and give every rank the same bits.

use core::ops::Range;

use super::Member::Local;
use super::{Algorithm, Builder};
use crate::{Buffer, Result};

/// The largest power of two of the ranks, numbered as the corners of a hypercube. If there are more
/// ranks than corners, the first ranks form pairs, and one rank of each pair acts for both. That
/// costs two more rounds.
#[derive(Clone, Copy)]
struct Hypercube {
    corners: usize,
    pairs: usize,
    /// A rank that must be a corner. In every other pair the lower rank is the corner.
    root: usize,
}

impl Hypercube {
    fn new(size: usize, root: usize) -> Self {
        let corners = 1 << size.ilog2();
        Self { corners, pairs: size - corners, root }
    }

    fn corner_of(self, rank: usize) -> usize {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    fn rank_at(self, corner: usize) -> usize {
        match corner < self.pairs {
            true if self.root / 2 == corner => self.root,
            true => 2 * corner,
            false => corner + self.pairs,
        }
    }

    /// The other rank of `rank`'s pair.
    fn pair_partner(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    fn has(self, rank: usize) -> bool {
        self.rank_at(self.corner_of(rank)) == rank
    }

    fn dimensions(self) -> Range<u32> {
        0..self.corners.ilog2()
    }

    fn partner(self, rank: usize, dimension: u32) -> usize {
        self.rank_at(self.corner_of(rank) ^ (1 << dimension))
    }

    /// Which of `count` items `rank` is still responsible for after so many `halvings`.
    fn items(self, rank: usize, count: usize, halvings: u32) -> Range<usize> {
        (0..halvings).fold(0..count, |items, dimension| {
            let middle = items.start + items.len() / 2;
            match self.corner_of(rank) >> dimension & 1 {
                0 => items.start..middle,
                _ => middle..items.end,
            }
        })
    }
}

impl Builder<'_> {
    /// Recursive doubling, for short messages: partners swap and combine their whole partial
    /// results. log p rounds of n bytes.
    pub fn recursive_doubling_allreduce(&mut self, send: &Buffer, recv: &Buffer) -> Result<()> {
        let cube = Hypercube::new(self.size, 0);
        if let Some(mut partial) = self.fold_pairs(cube, send, recv)? {
            for dimension in cube.dimensions() {
                let partner = cube.partner(self.rank, dimension);
                self.steps.send(Local(partner), partial);
                self.steps.recv_and_reduce(partner, partner < self.rank, partial, recv)?;
                partial = recv;
            }
            self.steps.copy(partial, recv);
        }
        self.unfold_pairs(cube, recv);
        Ok(())
    }

    /// Rabenseifner's algorithm (`recursive_halving`), for long messages: a reduce-scatter by
    /// recursive halving, then a gather to `root`, or an allgather if there is none, by recursive
    /// doubling. The result is in `work`. 2 log p rounds, 2n bytes.
    pub fn rabenseifner_reduce(
        &mut self,
        send: &Buffer,
        work: &Buffer,
        root: Option<usize>,
    ) -> Result<()> {
        let (rank, cube) = (self.rank, Hypercube::new(self.size, root.unwrap_or(0)));
        let item = self.item_size();
        self.begin(Algorithm::RecursiveHalving, [self.size.min(send.size() / item)]);
        let part = |of: &Buffer, rank: usize, dimension: u32| {
            let items = cube.items(rank, of.size() / item, dimension + 1);
            of.slice(items.start * item..items.end * item)
        };
        if let Some(mut partial) = self.fold_pairs(cube, send, work)? {
            for dimension in cube.dimensions() {
                let partner = cube.partner(rank, dimension);
                self.steps.send(Local(partner), &part(partial, partner, dimension));
                let (mine, out) = (part(partial, rank, dimension), part(work, rank, dimension));
                self.steps.recv_and_reduce(partner, partner < rank, &mine, &out)?;
                partial = work;
            }
            self.steps.copy(partial, work);
            for dimension in cube.dimensions().rev() {
                let partner = cube.partner(rank, dimension);
                let collects = |rank| {
                    let differing_bits =
                        |root| (cube.corner_of(root) ^ cube.corner_of(rank)) >> dimension;
                    root.is_none_or(|root| differing_bits(root) == 0)
                };
                if collects(partner) {
                    self.steps.send(Local(partner), &part(work, rank, dimension));
                }
                if collects(rank) {
                    self.steps.recv(Local(partner), &part(work, partner, dimension));
                }
                self.steps.wait();
            }
        }
        if root.is_none() {
            self.unfold_pairs(cube, work);
        }
        Ok(())
    }

    /// Combines the operands of each pair. At a corner, returns the buffer that then holds the
    /// rank's partial result.
    fn fold_pairs<'b>(
        &mut self,
        cube: Hypercube,
        send: &'b Buffer,
        work: &'b Buffer,
    ) -> Result<Option<&'b Buffer>> {
        let Some(pair_partner) = cube.pair_partner(self.rank) else { return Ok(Some(send)) };
        if cube.has(self.rank) {
            self.steps.recv_and_reduce(pair_partner, pair_partner < self.rank, send, work)?;
            return Ok(Some(work));
        }
        self.steps.send(Local(pair_partner), send);
        self.steps.wait();
        Ok(None)
    }

    /// Sends the result to the ranks that are not corners.
    fn unfold_pairs(&mut self, cube: Hypercube, result: &Buffer) {
        match cube.pair_partner(self.rank) {
            Some(pair_partner) if cube.has(self.rank) => {
                self.steps.send(Local(pair_partner), result)
            }
            Some(pair_partner) => self.steps.recv(Local(pair_partner), result),
            None => {}
        }
    }
}
