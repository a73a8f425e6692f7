//! `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`. Costs are for p ranks, each of which sends
//! n bytes in all.

use super::Member::Local;
use super::{Algorithm, Blocks, Builder, Family};
use crate::{Buffer, Result};

/// How many partners the linear algorithm has in flight. This bounds the matching queues.
const WINDOW: usize = 32;

impl Builder<'_> {
    pub fn alltoall(&mut self, send: Option<&Blocks>, recv: &Blocks) -> Result<()> {
        recv.check(self.partners())?;
        if send.is_none() && self.remote_size.is_none() {
            self.steps.algorithm = Some(Algorithm::Pairwise);
            return self.alltoall_in_place(recv);
        }
        let send = self.not_in_place(send)?;
        send.check(self.partners())?;
        if self.remote_size.is_some() {
            self.pairwise_alltoall(send, recv, WINDOW);
            return Ok(());
        }
        let (outgoing, incoming) = (send.get(self.rank, self.size), recv.get(self.rank, self.size));
        self.start_own_block(&outgoing, &incoming)?;
        // With varied blocks there is no block size that all ranks know.
        let (block, unusable) = match (send, recv) {
            (Blocks::Even(_), Blocks::Even(_)) if outgoing.size() <= incoming.size() => {
                (incoming.size(), None)
            }
            _ => (0, Some(Algorithm::Bruck)),
        };
        match self.choose(Family::Alltoall, block, unusable) {
            Algorithm::Bruck => self.bruck_alltoall(send, recv, block)?,
            Algorithm::Pairwise => self.pairwise_alltoall(send, recv, 1),
            _ => self.pairwise_alltoall(send, recv, WINDOW),
        }
        Ok(())
    }

    /// Sends to rank + d and receives from rank - d for every distance d, with `window` distances
    /// in each round. p - 1 messages, n bytes.
    ///
    /// A window of 1 is the pairwise exchange, for long blocks. [`WINDOW`] gives the linear
    /// algorithm, for medium blocks, few ranks and intercommunicators.
    fn pairwise_alltoall(&mut self, send: &Blocks, recv: &Blocks, window: usize) {
        let (rank, partners) = (self.rank, self.partners());
        let (modulus, nearest) = (self.size.max(partners), usize::from(self.remote_size.is_none()));
        for first in (nearest..modulus).step_by(window) {
            let distances = first..modulus.min(first + window);
            for to in distances.clone().map(|d| (rank + d) % modulus).filter(|&to| to < partners) {
                self.steps.send(self.partner(to), &send.get(to, partners));
            }
            for from in distances.map(|d| (rank + modulus - d) % modulus).filter(|&r| r < partners)
            {
                self.steps.recv(self.partner(from), &recv.get(from, partners));
            }
            self.steps.wait();
        }
    }

    /// Pairwise exchange for `MPI_IN_PLACE`. In round `i`, the two ranks whose sum is `i` modulo p
    /// swap blocks, so scratch memory for one block is enough. p rounds, n bytes.
    fn alltoall_in_place(&mut self, blocks: &Blocks) -> Result<()> {
        let (rank, size) = (self.rank, self.size);
        let partners = (0..size).map(|round| (round + size - rank) % size).filter(|&p| p != rank);
        let longest = partners.clone().map(|partner| blocks.get(partner, size).size()).max();
        let scratch = self.steps.scratch(longest.unwrap_or(0))?;
        for partner in partners {
            let block = blocks.get(partner, size);
            let outgoing = scratch.slice(0..block.size());
            self.steps.copy(&block, &outgoing);
            self.steps.send(Local(partner), &outgoing);
            self.steps.recv(Local(partner), &block);
            self.steps.wait();
        }
        Ok(())
    }

    /// Bruck's algorithm, for short equal blocks among many ranks. ceil(log p) rounds of n/2 bytes.
    ///
    /// A block for the rank `d` ahead makes one hop for each set bit of `d`, packed with all other
    /// blocks that make that hop. Between hops it is stored in the receive block of the rank `d`
    /// behind. That rank's own block arrives there with its last hop, so no rotation is needed.
    fn bruck_alltoall(&mut self, send: &Blocks, recv: &Blocks, block: usize) -> Result<()> {
        self.begin(Algorithm::Bruck, []);
        let size = self.size;
        let outgoing = self.steps.scratch(size / 2 * block)?;
        let incoming = self.steps.scratch(size / 2 * block)?;
        let slot = |packed: &Buffer, slot: usize| packed.slice(slot * block..(slot + 1) * block);
        for hop in self.doublings() {
            let moving = (hop..size).filter(|distance| distance & hop != 0);
            for (i, distance) in moving.clone().enumerate() {
                let source = match distance & (hop - 1) {
                    0 => send.get(self.ahead(distance), size),
                    _ => recv.get(self.behind(distance), size),
                };
                self.steps.copy(&source, &slot(&outgoing, i));
            }
            let packed = 0..moving.clone().count() * block;
            self.steps.send(Local(self.ahead(hop)), &outgoing.slice(packed.clone()));
            self.steps.recv(Local(self.behind(hop)), &incoming.slice(packed));
            self.steps.wait();
            for (i, distance) in moving.enumerate() {
                self.steps.copy(&slot(&incoming, i), &recv.get(self.behind(distance), size));
            }
        }
        Ok(())
    }
}
