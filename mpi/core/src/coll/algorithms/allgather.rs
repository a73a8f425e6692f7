//! `MPI_Allgather` and `MPI_Allgatherv`. Costs are for p ranks and n bytes in all.

use alloc::vec::Vec;

use super::Member::{Local, Remote};
use super::{Algorithm, Blocks, Builder, Family};
use crate::{Buffer, Result};

impl Builder<'_> {
    /// On an intercommunicator every block goes directly to every remote rank.
    pub fn allgather(&mut self, send: Option<&Buffer>, recv: &Blocks) -> Result<()> {
        let count = self.partners();
        recv.check(count)?;
        let block = |rank| recv.get(rank, count);
        if self.remote_size.is_some() {
            let send = self.not_in_place(send)?;
            (0..count).for_each(|i| self.steps.send(Remote((self.rank + i) % count), send));
            (0..count).for_each(|rank| self.steps.recv(Remote(rank), &block(rank)));
            return Ok(());
        }
        if let Some(send) = send {
            self.copy_own_block(send, &block(self.rank))?;
        }
        let can_double = matches!(recv, Blocks::Even(_)) && count.is_power_of_two();
        let unusable = (!can_double).then_some(Algorithm::RecursiveDoubling);
        match (self.choose(Family::Allgather, recv.total_size(), unusable), recv) {
            (Algorithm::RecursiveDoubling, Blocks::Even(whole)) => {
                self.recursive_doubling_allgather(whole)
            }
            (Algorithm::Bruck, _) => {
                self.begin(Algorithm::Bruck, recv.varied_sizes());
                self.bruck_allgather(&block, recv.total_size())?;
            }
            _ => {
                // An empty block gets no message, so the ranks must agree on which are empty.
                self.begin(Algorithm::Ring, recv.varied_sizes().map(|size| size.min(1)));
                self.ring_allgather(&block);
            }
        }
        Ok(())
    }

    /// Ring, for long messages and for up to 3 ranks. In each round a rank sends the next rank the
    /// `block` that it received last. p - 1 rounds, n bytes.
    pub fn ring_allgather(&mut self, block: &dyn Fn(usize) -> Buffer) {
        for round in 0..self.size - 1 {
            self.steps.send(Local(self.ahead(1)), &block(self.behind(round)));
            self.steps.recv(Local(self.behind(1)), &block(self.behind(round + 1)));
            self.steps.wait();
        }
    }

    /// Recursive doubling, for short messages. It needs equal blocks and a power of two of ranks,
    /// and makes no local copy. log p rounds, n bytes.
    fn recursive_doubling_allgather(&mut self, whole: &Buffer) {
        self.begin(Algorithm::RecursiveDoubling, []);
        let block = whole.size() / self.size;
        for distance in self.doublings() {
            let held_by = |rank: usize| {
                let first = rank & !(distance - 1);
                whole.slice(first * block..(first + distance) * block)
            };
            let partner = self.rank ^ distance;
            self.steps.send(Local(partner), &held_by(self.rank));
            self.steps.recv(Local(partner), &held_by(partner));
            self.steps.wait();
        }
    }

    /// Bruck's algorithm, for short messages where recursive doubling does not apply. It collects
    /// the blocks in scratch memory, starting with this rank's own, and then copies them to their
    /// places. ceil(log p) rounds, n bytes, and a local copy of n bytes.
    fn bruck_allgather(&mut self, block: &dyn Fn(usize) -> Buffer, total: usize) -> Result<()> {
        let rotated = self.steps.scratch(total)?;
        let mut starts = Vec::with_capacity(self.size + 1);
        starts.push(0);
        (0..self.size).for_each(|i| starts.push(starts[i] + block(self.ahead(i)).size()));
        let blocks =
            |first: usize, count: usize| rotated.slice(starts[first]..starts[first + count]);

        self.steps.copy(&block(self.rank), &blocks(0, 1));
        for distance in self.doublings() {
            let count = distance.min(self.size - distance);
            self.steps.send(Local(self.behind(distance)), &blocks(0, count));
            self.steps.recv(Local(self.ahead(distance)), &blocks(distance, count));
            self.steps.wait();
        }
        (1..self.size).for_each(|i| self.steps.copy(&blocks(i, 1), &block(self.ahead(i))));
        Ok(())
    }
}
