//! Reductions between partners whose numbers differ in one bit.
//!
//! Partners are taken at rising distances, so operands always meet in rank order: these serve
//! operations that do not commute, and give every rank the same bits.

use core::ops::Range;

use super::Member::Local;
use super::{Algorithm, Builder};
use crate::{Buffer, Result};

/// A power of two of the ranks. To get there, the first few pair up and one acts for both.
#[derive(Clone, Copy)]
struct Cube {
    corners: usize,
    pairs: usize,
    /// A rank that must be a corner. In other pairs, the lower rank is.
    root: usize,
}

impl Cube {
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
    fn mate(self, rank: usize) -> Option<usize> {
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

    /// Which of `count` items `rank` still answers for after so many halvings.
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
    /// log p rounds of n bytes.
    pub(super) fn doubling_allreduce(&mut self, send: &Buffer, recv: &Buffer) -> Result<()> {
        let cube = Cube::new(self.size, 0);
        if let Some(mut partial) = self.enter(cube, send, recv)? {
            for dimension in cube.dimensions() {
                let partner = cube.partner(self.rank, dimension);
                self.steps.send(Local(partner), partial);
                self.steps.recv_and_reduce(partner, partner < self.rank, partial, recv)?;
                partial = recv;
            }
            self.steps.copy(partial, recv);
        }
        self.leave(cube, recv);
        Ok(())
    }

    /// Rabenseifner's method: partners split the work at each round, then retrace their steps to
    /// collect the result in `work`, at `root` or (if there is none) everywhere.
    pub(super) fn halving_reduce(
        &mut self,
        send: &Buffer,
        work: &Buffer,
        root: Option<usize>,
    ) -> Result<()> {
        let (rank, cube) = (self.rank, Cube::new(self.size, root.unwrap_or(0)));
        let item = self.item_size();
        self.cut(Algorithm::RecursiveHalving, [self.size.min(send.size() / item)]);
        let part = |of: &Buffer, rank: usize, dimension: u32| {
            let items = cube.items(rank, of.size() / item, dimension + 1);
            of.slice(items.start * item..items.end * item)
        };
        if let Some(mut partial) = self.enter(cube, send, work)? {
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
                    let astray = |root| (cube.corner_of(root) ^ cube.corner_of(rank)) >> dimension;
                    root.is_none_or(|root| astray(root) == 0)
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
            self.leave(cube, work);
        }
        Ok(())
    }

    /// Joins each pair's operands. At a corner, returns whichever buffer then holds them.
    fn enter<'b>(
        &mut self,
        cube: Cube,
        send: &'b Buffer,
        work: &'b Buffer,
    ) -> Result<Option<&'b Buffer>> {
        let Some(mate) = cube.mate(self.rank) else { return Ok(Some(send)) };
        if cube.has(self.rank) {
            self.steps.recv_and_reduce(mate, mate < self.rank, send, work)?;
            return Ok(Some(work));
        }
        self.steps.send(Local(mate), send);
        self.steps.wait();
        Ok(None)
    }

    /// Gives the result to the ranks that sat out.
    fn leave(&mut self, cube: Cube, result: &Buffer) {
        match cube.mate(self.rank) {
            Some(mate) if cube.has(self.rank) => self.steps.send(Local(mate), result),
            Some(mate) => self.steps.recv(Local(mate), result),
            None => {}
        }
    }
}
