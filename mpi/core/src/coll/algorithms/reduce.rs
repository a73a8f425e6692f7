//! `MPI_Reduce`, `MPI_Allreduce` and `MPI_Reduce_scatter`. Costs are for p ranks and n bytes.
//!
//! No algorithm depends on the order in which messages arrive, so the same call on the same data
//! always gives the same bits.

use alloc::vec::Vec;
use core::ops::Range;

use super::Member::{Local, Remote};
use super::tree::Tree;
use super::{Algorithm, Builder, Family, Role, distinct, share};
use crate::{Buffer, Result, ensure, error};

impl Builder<'_> {
    /// On an intercommunicator the remote group reduces to its rank 0, which sends to the root.
    pub fn reduce(&mut self, send: Option<&Buffer>, recv: &Buffer, role: Role) -> Result<()> {
        match role {
            Role::Intra(root) => {
                let send = self.rooted_operands(send, recv, root)?;
                self.intra_reduce(send, (root == self.rank).then_some(recv), root)?;
            }
            Role::InterRoot => self.steps.recv(Remote(0), recv),
            Role::RemoteRoot(root) => {
                let result = self.intra_reduce(self.not_in_place(send)?, None, 0)?;
                if self.rank == 0 {
                    self.steps.send(Remote(root), &result);
                }
            }
            Role::Idle => {}
        }
        Ok(())
    }

    /// Besides the algorithms of [`super::recursive`], this has two:
    ///
    /// - Ring, for very long messages and a commutative operation: a ring reduce-scatter, then a
    ///   ring allgather. 2(p - 1) rounds, 2n bytes.
    /// - Binomial reduce, then broadcast, for short messages among many ranks. 2 log p rounds, but
    ///   only 2p messages in all.
    pub fn allreduce(&mut self, send: Option<&Buffer>, recv: &Buffer) -> Result<()> {
        if self.remote_size.is_some() {
            self.inter_reduce(self.not_in_place(send)?, recv)?;
            return self.intra_bcast(recv, 0);
        }
        let send = self.operands(send, recv)?;
        match self.choose(Family::Allreduce, recv.size(), self.ring_if_noncommutative()) {
            Algorithm::RecursiveDoubling => return self.recursive_doubling_allreduce(send, recv),
            Algorithm::RecursiveHalving => return self.rabenseifner_reduce(send, recv, None),
            Algorithm::Ring => {
                let (item, size) = (self.item_size(), self.size);
                self.begin(Algorithm::Ring, [size.min(send.size() / item)]);
                let block = |of: &Buffer, rank: usize| {
                    let items = share(of.size() / item, size, rank..rank + 1);
                    of.slice(items.start * item..items.end * item)
                };
                self.ring_reduce_scatter(&|rank| block(send, rank), &|rank, _| block(recv, rank))?;
                self.ring_allgather(&|rank| block(recv, rank));
            }
            _ => {
                self.binomial_reduce(send, Some(recv), 0)?;
                self.binomial_scatter(0, &|_| recv.clone());
            }
        }
        Ok(())
    }

    /// `counts` gives each rank's number of result items; `None` means equal shares.
    ///
    /// A commutative operation uses the ring for long messages and for up to 4 ranks. Otherwise a
    /// binomial reduce to rank 0 is followed by a binomial scatter: 2 log p rounds.
    pub fn reduce_scatter(
        &mut self,
        send: Option<&Buffer>,
        recv: &Buffer,
        counts: Option<&[usize]>,
    ) -> Result<()> {
        let is_intra = self.remote_size.is_none();
        let whole = if is_intra { send.unwrap_or(recv) } else { self.not_in_place(send)? };
        send.map_or(Ok(()), |send| distinct(send, recv))?;
        let starts = self.block_starts(whole, recv, counts)?;
        let bytes = |ranks: Range<usize>| starts[ranks.start]..starts[ranks.end];
        let (rank, size) = (self.rank, self.size);
        let mine = bytes(rank..rank + 1).len();

        // In place, the result may overlap any operand, so it is copied to `recv` last.
        let unusable = self.ring_if_noncommutative();
        let shape = counts.unwrap_or_default().iter().copied();
        let result = if is_intra
            && self.choose(Family::ReduceScatter, whole.size(), unusable) == Algorithm::Ring
        {
            self.begin(Algorithm::Ring, shape);
            let block = |rank: usize| whole.slice(bytes(rank..rank + 1));
            let longest = (0..size).map(|rank| block(rank).size()).max().unwrap_or(0);
            let scratch_rounds = (size.max(2) - 1) - usize::from(send.is_some());
            let scratch = (0..scratch_rounds.min(2)).map(|_| self.steps.operand(longest));
            let scratch = scratch.collect::<Result<Vec<_>>>()?;
            let partial = |rank, round: usize| {
                let memory = if round < scratch_rounds { &scratch[round % 2] } else { recv };
                memory.slice(0..block(rank).size())
            };
            self.ring_reduce_scatter(&block, &partial)?
        } else {
            self.begin(Algorithm::Tree, shape);
            let span = Tree::new(rank, size, 0).span;
            let held = self.steps.operand(bytes(span.clone()).len())?;
            match is_intra {
                true => drop(self.binomial_reduce(whole, (rank == 0).then_some(&held), 0)?),
                false => self.inter_reduce(whole, &held)?,
            }
            let offset = |rank: usize| starts[rank] - starts[span.start];
            self.binomial_scatter(0, &|ranks| held.slice(offset(ranks.start)..offset(ranks.end)));
            held.slice(0..mine)
        };
        self.steps.copy(&result, recv);
        Ok(())
    }

    /// The offset of each rank's block in `whole`, and then the end of the last. This rank's block
    /// must fit in `recv`.
    pub fn block_starts(
        &self,
        whole: &Buffer,
        recv: &Buffer,
        counts: Option<&[usize]>,
    ) -> Result<Vec<usize>> {
        let (size, total) = (self.size, whole.size());
        let item = self.steps.reduction().datatype().size() as usize;
        let given = counts.map_or(size, <[_]>::len);
        ensure!(given == size, Count, "{size} ranks need as many counts, not {given}");
        let mut starts = Vec::with_capacity(size + 1);
        starts.push(0usize);
        for rank in 0..size {
            let count = counts.map_or(total / item.max(1) / size, |counts| counts[rank]);
            starts.push(starts[rank].saturating_add(count.saturating_mul(item)));
        }
        let sum = starts[size];
        ensure!(
            sum == total,
            Count,
            "the {size} ranks' blocks make {sum} bytes, but the data has {total}"
        );
        let (mine, room) = (starts[self.rank + 1] - starts[self.rank], recv.size());
        ensure!(mine <= room, Count, "this rank's {mine} bytes do not fit its buffer of {room}");
        Ok(starts)
    }

    /// This rank's operands: `send`, which must be as long as `recv`, or else `recv` in place.
    pub fn operands<'b>(&self, send: Option<&'b Buffer>, recv: &'b Buffer) -> Result<&'b Buffer> {
        let Some(send) = send else { return Ok(recv) };
        distinct(send, recv)?;
        let (given, room) = (send.size(), recv.size());
        ensure!(
            given == room,
            Count,
            "{given} bytes of operands need a result as long, not {room}"
        );
        Ok(send)
    }

    /// Like [`Self::operands`], when only `root` has a result.
    pub fn rooted_operands<'b>(
        &self,
        send: Option<&'b Buffer>,
        recv: &'b Buffer,
        root: usize,
    ) -> Result<&'b Buffer> {
        if self.rank == root {
            return self.operands(send, recv);
        }
        send.ok_or_else(|| error!(Buffer, "only the root, rank {root}, may work in place"))
    }

    /// The packed size of one item of the datatype. Operands may only be split between items.
    pub fn item_size(&self) -> usize {
        (self.steps.reduction().datatype().size() as usize).max(1)
    }

    fn ring_if_noncommutative(&self) -> Option<Algorithm> {
        (!self.steps.reduction().is_commutative()).then_some(Algorithm::Ring)
    }

    /// Reduces within each group of an intercommunicator. The two ranks 0 then swap their results.
    fn inter_reduce(&mut self, send: &Buffer, theirs: &Buffer) -> Result<()> {
        let ours = self.intra_reduce(send, None, 0)?;
        if self.rank == 0 {
            self.steps.send(Remote(0), &ours);
            self.steps.recv(Remote(0), theirs);
            self.steps.wait();
        }
        Ok(())
    }

    /// Reduces in the local group, in `work` or else in scratch memory. At the root, returns the
    /// buffer that holds the result.
    fn intra_reduce(
        &mut self,
        send: &Buffer,
        work: Option<&Buffer>,
        root: usize,
    ) -> Result<Buffer> {
        if self.choose(Family::Reduce, send.size(), None) == Algorithm::Tree {
            return self.binomial_reduce(send, work, root);
        }
        let work = work.cloned().map_or_else(|| self.steps.operand(send.size()), Ok)?;
        self.rabenseifner_reduce(send, &work, Some(root))?;
        Ok(work)
    }

    /// Binomial tree, for short messages. It combines in rank order. log p rounds of n bytes.
    fn binomial_reduce(
        &mut self,
        send: &Buffer,
        work: Option<&Buffer>,
        root: usize,
    ) -> Result<Buffer> {
        let tree = Tree::new(self.rank, self.size, root);
        let work = match work {
            _ if tree.span.len() == 1 && tree.parent.is_some() => send.clone(),
            Some(work) => work.clone(),
            None => self.steps.operand(send.size())?,
        };
        let mut partial = send;
        for child in tree.children().iter().rev().map(|child| child.start) {
            self.steps.recv_and_reduce(child, child < self.rank, partial, &work)?;
            partial = &work;
        }
        match tree.parent {
            Some(parent) => self.steps.send(Local(parent), partial),
            None => self.steps.copy(partial, &work),
        }
        self.steps.wait();
        Ok(work)
    }

    /// Ring reduce-scatter, for a commutative operation. Each block goes once round the ring, is
    /// combined with each rank's `operand`, and ends at its own rank, where it is returned.
    /// `partial` gives the memory for a block after a given round. p - 1 rounds, n bytes.
    fn ring_reduce_scatter(
        &mut self,
        operand: &dyn Fn(usize) -> Buffer,
        partial: &dyn Fn(usize, usize) -> Buffer,
    ) -> Result<Buffer> {
        let mut held = operand(self.behind(1));
        if self.size == 1 {
            self.steps.copy(&held, &partial(0, 0));
        }
        for round in 0..self.size - 1 {
            let block = self.behind(round + 2);
            self.steps.send(Local(self.ahead(1)), &held);
            held = partial(block, round);
            self.steps.recv_and_reduce(self.behind(1), false, &operand(block), &held)?;
        }
        Ok(held)
    }
}
