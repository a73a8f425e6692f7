//! `MPI_Bcast`. Costs are for p ranks and n bytes.
//!
//! A rank's buffer may be longer than the root's, but the algorithm depends on the root's size. So
//! each rank's first message comes by the algorithm for short data, whatever the size. If that
//! algorithm is the chosen one, the message is the data, and its length gives the size. Otherwise it
//! is an *announcement* of the size, and the data follows. A rank that finds the size to be less than
//! its own goes on with a new schedule for that size: see [`Step::CheckSize`](crate::coll::Step).
//!
//! On a known fabric, where [estimates](super::method) choose, an announcement likewise goes wherever
//! short data would: through every phase of a hierarchy, and through shared memory.

use core::cmp::Ordering;
use core::ops::Range;

use super::Member::{Local, Remote};
use super::tree::Tree;
use super::{Algorithm, Builder, Family, Role, share};
use crate::coll::fabric::HAS_FABRIC;
use crate::coll::schedule::ANNOUNCEMENT_BYTES;
use crate::coll::{Collective, Component, Locality, Root};
use crate::{Buffer, Result};

/// The pipeline's segment: long enough to hide a rendezvous, and short enough to stay in the cache
/// until it is forwarded.
const SEGMENT: usize = 128 * 1024;

/// The segment between modules. Their links are slow, and shorter segments fill a chain sooner.
const MODULE_SEGMENT: usize = 32 * 1024;

/// From this many bytes for each module, filling a chain of modules costs less than the repeated
/// link crossings of a tree.
const CHAIN_BYTES_PER_MODULE: usize = 8 * 1024;

impl Builder<'_> {
    /// On an intercommunicator the root sends to the remote rank 0, which broadcasts in its group.
    pub fn bcast(&mut self, data: &Buffer, role: Role) -> Result<()> {
        self.steps.is_exact = true;
        match role {
            Role::Intra(root) => return self.announced_bcast(data, root),
            Role::InterRoot => self.steps.send(Remote(0), data),
            Role::RemoteRoot(root) => {
                if self.rank == 0 {
                    self.steps.recv_and_check_size(Remote(root), data);
                }
                return self.announced_bcast(data, 0);
            }
            Role::Idle => {}
        }
        Ok(())
    }

    /// Whether these steps only announce the size, and another algorithm's carry the data.
    pub(super) fn only_announces(&self) -> bool {
        HAS_FABRIC && self.steps.bcast.as_ref().is_some_and(|call| call.only_announces)
    }

    /// Builds a broadcast's phase in shared memory, if an announcement could come in place of the
    /// data. Otherwise returns false.
    pub(super) fn announced_shm_bcast(&mut self, call: &Collective) -> Result<bool> {
        let applies = HAS_FABRIC && self.steps.bcast.as_ref().is_some_and(|call| call.is_on_fabric);
        let (data, root) = match call {
            Collective::Bcast { data, root: Root::Rank(root), .. }
                if applies && data.size() > 0 =>
            {
                (data, *root)
            }
            _ => return Ok(false),
        };
        let is_announced = self.only_announces() || data.size() == ANNOUNCEMENT_BYTES;
        if self.rank == root {
            let data =
                if is_announced { self.steps.announcement(data.size())? } else { data.clone() };
            self.steps.shm_collective(&Collective::Bcast {
                data,
                root: root.into(),
                is_exact: true,
            });
        } else {
            self.steps.recv_in_shm_and_check_size(root.into(), data);
        }
        // Every size takes one step in shared memory, so that a rank with too little room stays in
        // step. Data that is as long as an announcement therefore follows it in messages.
        if is_announced && !self.only_announces() {
            self.intra_bcast(data, root)?;
        }
        Ok(true)
    }

    /// Broadcasts in the local group, so that the first message gives each rank the root's size. A
    /// phase of another collective has no need of that.
    fn announced_bcast(&mut self, data: &Buffer, root: usize) -> Result<()> {
        let size = data.size();
        if self.steps.bcast.is_none() || size == 0 || self.size == 1 {
            return self.intra_bcast(data, root);
        }
        // The user may have forced an algorithm that splits the data.
        let short = match self.choose(Family::Bcast, 1, None) {
            whole @ (Algorithm::Linear | Algorithm::Tree) => whole,
            splitting => self.choose(Family::Bcast, 1, Some(splitting)),
        };
        let is_announced = match size.cmp(&ANNOUNCEMENT_BYTES) {
            Ordering::Less => false,
            Ordering::Equal => true,
            Ordering::Greater => {
                self.only_announces()
                    || self.suits_two_chains(size)
                    || self.choose(Family::Bcast, size, None) != short
            }
        };
        let first = if is_announced { self.steps.announcement(size)? } else { data.clone() };
        match short {
            Algorithm::Linear if self.rank == root => self.send_to_all(&first),
            Algorithm::Linear => self.steps.recv_and_check_size(Local(root), data),
            _ => {
                let tree = Tree::new(self.rank, self.size, root);
                if let Some(parent) = tree.parent {
                    self.steps.recv_and_check_size(Local(parent), data);
                }
                tree.children()
                    .iter()
                    .for_each(|child| self.steps.send(Local(child.start), &first));
            }
        }
        self.steps.algorithm = Some(short);
        if is_announced { self.intra_bcast(data, root) } else { Ok(()) }
    }

    fn send_to_all(&mut self, data: &Buffer) {
        (1..self.size).for_each(|i| self.steps.send(Local(self.ahead(i)), data));
    }

    fn suits_two_chains(&self, bytes: usize) -> bool {
        matches!(self.locality, Locality::Modules)
            && bytes / self.size >= CHAIN_BYTES_PER_MODULE
            && self.tuning.prefers(Component::Hierarchical, Family::Bcast)
    }

    /// Broadcasts in the local group. Very few ranks use the linear algorithm, in which the root
    /// sends p - 1 messages. Among more ranks, short data goes down a binomial tree: log p rounds
    /// of n bytes.
    pub fn intra_bcast(&mut self, data: &Buffer, root: usize) -> Result<()> {
        if self.only_announces() {
            return Ok(());
        }
        if self.suits_two_chains(data.size()) {
            return self.packed_bcast(data, root, Self::two_chain_bcast);
        }
        match self.choose(Family::Bcast, data.size(), None) {
            Algorithm::Linear if self.rank == root => self.send_to_all(data),
            Algorithm::Linear => self.steps.recv(Local(root), data),
            Algorithm::Tree => self.binomial_scatter(root, &|_| data.clone()),
            Algorithm::Pipeline => self.packed_bcast(data, root, Self::pipeline_bcast)?,
            _ => self.packed_bcast(data, root, Self::scatter_allgather_bcast)?,
        }
        Ok(())
    }

    /// Binomial scatter: each rank receives the `part` for its subtree's ranks, and sends each
    /// child the part for the child's subtree. If `part` is always the whole, this is a broadcast.
    pub fn binomial_scatter(&mut self, root: usize, part: &dyn Fn(Range<usize>) -> Buffer) {
        let tree = Tree::new(self.rank, self.size, root);
        if let Some(parent) = tree.parent {
            self.steps.recv(Local(parent), &part(tree.span.clone()));
            self.steps.wait();
        }
        for child in tree.children() {
            self.steps.send(Local(child.start), &part(child));
        }
        self.steps.wait();
    }

    /// Runs a `bcast` that splits the data at any byte. Ranks may use different datatypes, so
    /// non-contiguous data is packed first.
    fn packed_bcast(
        &mut self,
        data: &Buffer,
        root: usize,
        bcast: fn(&mut Self, &Buffer, usize),
    ) -> Result<()> {
        let packed = match data.contiguous() {
            Some(_) => data.clone(),
            None => self.steps.scratch(data.size())?,
        };
        if self.rank == root {
            self.steps.copy(data, &packed);
        }
        bcast(self, &packed, root);
        if self.rank != root {
            self.steps.copy(&packed, data);
        }
        Ok(())
    }

    /// Binomial scatter, then ring allgather (van de Geijn), for long messages. log p + p - 1
    /// rounds. The root sends 2n bytes, where a tree's root sends n log p.
    fn scatter_allgather_bcast(&mut self, data: &Buffer, root: usize) {
        let size = self.size;
        self.begin(Algorithm::ScatterAllgather, [data.size().min(size)]);
        let part = |ranks: Range<usize>| data.slice(share(data.size(), size, ranks));
        self.binomial_scatter(root, &part);
        // No rank is sent what the scatter already gave it, so the root's buffer is only read.
        let (next, previous) = (self.ahead(1), self.behind(1));
        let [mine, theirs] = [self.rank, next].map(|rank| Tree::new(rank, size, root).span);
        for round in 0..size - 1 {
            let (outgoing, incoming) = (self.behind(round), self.behind(round + 1));
            if !theirs.contains(&outgoing) {
                self.steps.send(Local(next), &part(outgoing..outgoing + 1));
            }
            if !mine.contains(&incoming) {
                self.steps.recv(Local(previous), &part(incoming..incoming + 1));
            }
            self.steps.wait();
        }
    }

    /// A pipelined chain, for very long messages. Each rank sends n bytes, and the chain takes p
    /// segments to fill.
    fn pipeline_bcast(&mut self, data: &Buffer, root: usize) {
        let previous = (self.rank != root).then(|| self.behind(1));
        let next = Some(self.ahead(1)).filter(|&next| next != root);
        self.forward_segments(data, SEGMENT, previous, [next, None]);
    }

    /// Two pipelined chains, from the root down to rank 0 and up to the last rank, for long
    /// messages among the modules' leaders. If the modules are cabled in a row, no link carries a
    /// byte twice.
    fn two_chain_bcast(&mut self, data: &Buffer, root: usize) {
        let rank = self.rank;
        let (below, above) = (rank.checked_sub(1), Some(rank + 1).filter(|&it| it < self.size));
        let (previous, next) = match rank.cmp(&root) {
            Ordering::Less => (above, [below, None]),
            Ordering::Equal => (None, [below, above]),
            Ordering::Greater => (below, [above, None]),
        };
        self.forward_segments(data, MODULE_SEGMENT, previous, next);
    }

    /// One rank's part in a chain: it forwards each segment while the next one arrives.
    fn forward_segments(
        &mut self,
        data: &Buffer,
        each: usize,
        from: Option<usize>,
        to: [Option<usize>; 2],
    ) {
        self.begin(Algorithm::Pipeline, [each, data.size().div_ceil(each)]);
        for start in (0..data.size()).step_by(each) {
            let segment = data.slice(start..data.size().min(start + each));
            from.into_iter().for_each(|from| self.steps.recv(Local(from), &segment));
            self.steps.wait();
            to.into_iter().flatten().for_each(|to| self.steps.send(Local(to), &segment));
        }
    }
}
