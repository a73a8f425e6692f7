//! All-to-all exchanges.

use super::Member::Local;
use super::{Algorithm, Blocks, Builder, Family};
use crate::{Buffer, Result};

/// How many partners a linear exchange has in flight, which bounds the queues that matching searches.
const WINDOW: usize = 32;

impl Builder<'_> {
    pub(super) fn alltoall(&mut self, send: Option<&Blocks>, recv: &Blocks) -> Result<()> {
        recv.check(self.partners())?;
        if send.is_none() && self.remote_size.is_none() {
            return self.alltoall_in_place(recv);
        }
        let send = self.not_in_place(send)?;
        send.check(self.partners())?;
        if self.remote_size.is_some() {
            self.shifting_alltoall(send, recv, WINDOW);
            return Ok(());
        }
        let (outgoing, incoming) = (send.get(self.rank, self.size), recv.get(self.rank, self.size));
        self.keep(&outgoing, &incoming)?;
        // With varied blocks, no size is known to all.
        let (block, unfit) = match (send, recv) {
            (Blocks::Even(_), Blocks::Even(_)) if outgoing.size() <= incoming.size() => {
                (incoming.size(), None)
            }
            _ => (0, Some(Algorithm::Bruck)),
        };
        match self.choose(Family::Alltoall, block, unfit) {
            Algorithm::Bruck => self.bruck_alltoall(send, recv, block)?,
            Algorithm::Pairwise => self.shifting_alltoall(send, recv, 1),
            _ => self.shifting_alltoall(send, recv, WINDOW),
        }
        Ok(())
    }

    /// Sends ahead and receives from behind by each distance, `window` distances to a round.
    fn shifting_alltoall(&mut self, send: &Blocks, recv: &Blocks, window: usize) {
        let (rank, partners) = (self.rank, self.partners());
        let (circle, nearest) = (self.size.max(partners), usize::from(self.remote_size.is_none()));
        for first in (nearest..circle).step_by(window) {
            let distances = first..circle.min(first + window);
            for to in distances.clone().map(|d| (rank + d) % circle).filter(|&to| to < partners) {
                self.steps.send(self.partner(to), &send.get(to, partners));
            }
            for from in distances.map(|d| (rank + circle - d) % circle).filter(|&r| r < partners) {
                self.steps.recv(self.partner(from), &recv.get(from, partners));
            }
            self.steps.wait();
        }
    }

    /// In round `i`, the ranks that add up to `i` swap blocks. Needs scratch for only one.
    fn alltoall_in_place(&mut self, blocks: &Blocks) -> Result<()> {
        let (rank, size) = (self.rank, self.size);
        let partners = (0..size).map(|round| (round + size - rank) % size).filter(|&p| p != rank);
        let longest = partners.clone().map(|partner| blocks.get(partner, size).size()).max();
        let spare = self.steps.scratch(longest.unwrap_or(0))?;
        for partner in partners {
            let block = blocks.get(partner, size);
            let outgoing = spare.slice(0..block.size());
            self.steps.copy(&block, &outgoing);
            self.steps.send(Local(partner), &outgoing);
            self.steps.recv(Local(partner), &block);
            self.steps.wait();
        }
        Ok(())
    }

    /// A block bound `i` ranks ahead makes one hop for each set bit of `i`, in company with all
    /// others that make that hop. Between hops it rests in the place of the block that comes from
    /// `i` behind, which is where that one arrives by its last.
    fn bruck_alltoall(&mut self, send: &Blocks, recv: &Blocks, block: usize) -> Result<()> {
        self.cut(Algorithm::Bruck, []);
        let size = self.size;
        let outgoing = self.steps.scratch(size / 2 * block)?;
        let incoming = self.steps.scratch(size / 2 * block)?;
        let slot = |bundle: &Buffer, slot: usize| bundle.slice(slot * block..(slot + 1) * block);
        for hop in self.doublings() {
            let travellers = (hop..size).filter(|distance| distance & hop != 0);
            for (i, distance) in travellers.clone().enumerate() {
                let source = match distance & (hop - 1) {
                    0 => send.get(self.ahead(distance), size),
                    _ => recv.get(self.behind(distance), size),
                };
                self.steps.copy(&source, &slot(&outgoing, i));
            }
            let bundle = 0..travellers.clone().count() * block;
            self.steps.send(Local(self.ahead(hop)), &outgoing.slice(bundle.clone()));
            self.steps.recv(Local(self.behind(hop)), &incoming.slice(bundle));
            self.steps.wait();
            for (i, distance) in travellers.enumerate() {
                self.steps.copy(&slot(&incoming, i), &recv.get(self.behind(distance), size));
            }
        }
        Ok(())
    }
}
