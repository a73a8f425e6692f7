//! Broadcasts.

use core::cmp::Ordering;
use core::ops::Range;

use super::Member::{Local, Remote};
use super::tree::Tree;
use super::{Algorithm, Builder, Component, Family, Role, Spread, share};
use crate::{Buffer, Result};

/// Long enough to hide a rendezvous, and short enough to stay in cache until it is passed on.
const SEGMENT: usize = 128 * 1024;

/// Between modules links are slow, so a chain is filled with shorter ones.
const MODULE_SEGMENT: usize = 32 * 1024;

/// With this many bytes for each module, filling that chain costs less than a tree's repeats.
const CHAIN_BYTES: usize = 8 * 1024;

impl Builder<'_> {
    pub(super) fn bcast(&mut self, data: &Buffer, role: Role) -> Result<()> {
        self.steps.set_exact();
        match role {
            Role::Within(root) => return self.bcast_within(data, root),
            Role::Root => self.steps.send(Remote(0), data),
            Role::Facing(root) => {
                if self.rank == 0 {
                    self.steps.recv(Remote(root), data);
                    self.steps.wait();
                }
                return self.bcast_within(data, 0);
            }
            Role::Idle => {}
        }
        Ok(())
    }

    pub(super) fn bcast_within(&mut self, data: &Buffer, root: usize) -> Result<()> {
        if matches!(self.spread, Spread::Modules)
            && data.size() / self.size >= CHAIN_BYTES
            && self.tuning.prefers(Component::Hierarchical, Family::Bcast)
        {
            return self.in_bytes(data, root, Self::outward_bcast);
        }
        match self.choose(Family::Bcast, data.size(), None) {
            Algorithm::Linear if self.rank == root => {
                (1..self.size).for_each(|i| self.steps.send(Local(self.ahead(i)), data));
            }
            Algorithm::Linear => self.steps.recv(Local(root), data),
            Algorithm::Tree => self.down_tree(root, &|_| data.clone()),
            Algorithm::Pipeline => self.in_bytes(data, root, Self::pipeline_bcast)?,
            _ => self.in_bytes(data, root, Self::scatter_allgather_bcast)?,
        }
        Ok(())
    }

    /// Each rank gets the `part` for its subtree, and passes on those for its children's.
    pub(super) fn down_tree(&mut self, root: usize, part: &dyn Fn(Range<usize>) -> Buffer) {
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

    /// Runs a broadcast that cuts the data anywhere. Ranks may use different datatypes, so only
    /// the packed form has cuts that suit them all.
    fn in_bytes(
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

    /// The root sends 2n bytes where a tree's sends n log p.
    fn scatter_allgather_bcast(&mut self, data: &Buffer, root: usize) {
        let size = self.size;
        self.cut(Algorithm::ScatterAllgather, [data.size().min(size)]);
        let part = |ranks: Range<usize>| data.slice(share(data.size(), size, ranks));
        self.down_tree(root, &part);
        // Nobody is sent what the scatter gave it, so the root's buffer is only read.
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

    /// Every rank sends n bytes once, and the chain takes p segments to fill.
    fn pipeline_bcast(&mut self, data: &Buffer, root: usize) {
        let previous = (self.rank != root).then(|| self.behind(1));
        let next = Some(self.ahead(1)).filter(|&next| next != root);
        self.pass_on(data, SEGMENT, previous, [next, None]);
    }

    /// Two chains, from the root to either end. Where modules stand in a row, no link between them
    /// carries a byte twice.
    fn outward_bcast(&mut self, data: &Buffer, root: usize) {
        let rank = self.rank;
        let (below, above) = (rank.checked_sub(1), Some(rank + 1).filter(|&it| it < self.size));
        let (previous, next) = match rank.cmp(&root) {
            Ordering::Less => (above, [below, None]),
            Ordering::Equal => (None, [below, above]),
            Ordering::Greater => (below, [above, None]),
        };
        self.pass_on(data, MODULE_SEGMENT, previous, next);
    }

    /// Sends each segment on while the one after it arrives.
    fn pass_on(&mut self, data: &Buffer, each: usize, from: Option<usize>, to: [Option<usize>; 2]) {
        self.cut(Algorithm::Pipeline, [each, data.size().div_ceil(each)]);
        for start in (0..data.size()).step_by(each) {
            let segment = data.slice(start..data.size().min(start + each));
            from.into_iter().for_each(|from| self.steps.recv(Local(from), &segment));
            self.steps.wait();
            to.into_iter().flatten().for_each(|to| self.steps.send(Local(to), &segment));
        }
    }
}
