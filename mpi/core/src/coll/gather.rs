//! Gathers and scatters, which mirror each other.

use core::ops::Range;

use super::Member::{Local, Remote};
use super::tree::Tree;
use super::{Algorithm, Blocks, Builder, Family, Member, Role, Schedule};
use crate::{Buffer, Result, ensure, error};

/// [`Schedule::send`] or [`Schedule::recv`].
type Transfer = fn(&mut Schedule, Member, &Buffer);

/// Finds the blocks of a range of ranks.
trait Parts: Fn(Range<usize>) -> Buffer {}

impl<F: Fn(Range<usize>) -> Buffer> Parts for F {}

impl Builder<'_> {
    pub(super) fn gather(
        &mut self,
        send: Option<&Buffer>,
        recv: &Blocks,
        role: Role,
    ) -> Result<()> {
        let mine = self.own_block(send, recv, role)?;
        if role == Role::Within(self.rank) && send.is_some() {
            let place = recv.get(self.rank, self.size);
            self.keep(&mine, &place)?;
        }
        let Some((root, part)) = self.tree_parts(Family::Gather, &mine, recv, role)? else {
            self.linear(&mine, recv, role, Schedule::recv, Schedule::send);
            return Ok(());
        };
        let tree = Tree::new(self.rank, self.size, root);
        if self.rank != root {
            self.steps.copy(&mine, &part(self.rank..self.rank + 1));
        }
        for child in tree.children().into_iter().rev() {
            self.steps.recv(Local(child.start), &part(child));
        }
        self.steps.wait();
        if let Some(parent) = tree.parent {
            self.steps.send(Local(parent), &part(tree.span));
        }
        Ok(())
    }

    pub(super) fn scatter(
        &mut self,
        send: &Blocks,
        recv: Option<&Buffer>,
        role: Role,
    ) -> Result<()> {
        let mine = self.own_block(recv, send, role)?;
        match self.tree_parts(Family::Scatter, &mine, send, role)? {
            None => self.linear(&mine, send, role, Schedule::send, Schedule::recv),
            Some((root, part)) => {
                self.down_tree(root, &part);
                if self.rank != root {
                    self.steps.copy(&part(self.rank..self.rank + 1), &mine);
                }
            }
        }
        if role == Role::Within(self.rank) && recv.is_some() {
            let block = send.get(self.rank, self.size);
            self.keep(&block, &mine)?;
        }
        Ok(())
    }

    /// Checks the root's blocks, and returns this rank's own, wherever that is.
    fn own_block(&self, own: Option<&Buffer>, all: &Blocks, role: Role) -> Result<Buffer> {
        let is_root = role == Role::Within(self.rank);
        if is_root || role == Role::Root {
            all.check(self.partners())?;
        }
        match own {
            Some(own) => Ok(own.clone()),
            None if is_root => Ok(all.get(self.rank, self.size)),
            None => {
                let unused = matches!(role, Role::Root | Role::Idle);
                ensure!(unused, Buffer, "only an intracommunicator's root may work in place");
                Ok(Buffer::EMPTY)
            }
        }
    }

    fn linear(
        &mut self,
        mine: &Buffer,
        all: &Blocks,
        role: Role,
        at_root: Transfer,
        at_leaf: Transfer,
    ) {
        match role {
            Role::Within(root) if root != self.rank => at_leaf(self.steps, Local(root), mine),
            Role::Facing(root) => at_leaf(self.steps, Remote(root), mine),
            Role::Within(_) | Role::Root => {
                for rank in (0..self.partners()).filter(|&rank| role != Role::Within(rank)) {
                    let (partner, block) = (self.partner(rank), all.get(rank, self.partners()));
                    at_root(self.steps, partner, &block);
                }
            }
            Role::Idle => {}
        }
    }

    /// If a tree is to be used: its root, and where the blocks of any part of this rank's subtree lie.
    fn tree_parts(
        &mut self,
        family: Family,
        mine: &Buffer,
        all: &Blocks,
        role: Role,
    ) -> Result<Option<(usize, impl Parts + use<>)>> {
        let (Role::Within(root), Blocks::Even(whole)) = (role, all) else { return Ok(None) };
        let block = if self.rank == root { whole.size() / self.size } else { mine.size() };
        if self.choose(family, block, None) != Algorithm::Tree {
            return Ok(None);
        }
        self.cut(Algorithm::Tree, []);
        let span = Tree::new(self.rank, self.size, root).span;
        let memory = match span.len() {
            _ if self.rank == root => whole.clone(),
            1 => mine.clone(),
            ranks => self.steps.scratch(block.checked_mul(ranks).ok_or_else(|| {
                error!(Count, "{ranks} blocks of {block} bytes exceed the address space")
            })?)?,
        };
        let offset = move |rank: usize| (rank - span.start) * block;
        Ok(Some((root, move |ranks: Range<usize>| {
            memory.slice(offset(ranks.start)..offset(ranks.end))
        })))
    }
}
