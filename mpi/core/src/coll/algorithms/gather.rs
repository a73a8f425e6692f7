//! `MPI_Gather` and `MPI_Scatter`, which mirror each other, and their `v` forms.
//!
//! For p ranks and n bytes in all, the linear algorithm has the root exchange p - 1 messages and n
//! bytes. The binomial tree takes log p rounds, but forwards blocks through scratch memory, so it
//! is only chosen for short equal blocks among more than 8 ranks.

use core::ops::Range;

use super::Member::{Local, Remote};
use super::tree::Tree;
use super::{Algorithm, Blocks, Builder, Family, Member, Role, Schedule};
use crate::{Buffer, Result, ensure, error};

/// [`Schedule::send`] or [`Schedule::recv`].
type Transfer = fn(&mut Schedule, Member, &Buffer);

/// Returns the blocks of a range of ranks, as one buffer.
trait Parts: Fn(Range<usize>) -> Buffer {}

impl<F: Fn(Range<usize>) -> Buffer> Parts for F {}

impl Builder<'_> {
    pub fn gather(&mut self, send: Option<&Buffer>, recv: &Blocks, role: Role) -> Result<()> {
        let mine = self.own_block(send, recv, role)?;
        if role == Role::Intra(self.rank) && send.is_some() {
            let place = recv.get(self.rank, self.size);
            self.copy_own_block(&mine, &place)?;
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

    pub fn scatter(&mut self, send: &Blocks, recv: Option<&Buffer>, role: Role) -> Result<()> {
        let mine = self.own_block(recv, send, role)?;
        match self.tree_parts(Family::Scatter, &mine, send, role)? {
            None => self.linear(&mine, send, role, Schedule::send, Schedule::recv),
            Some((root, part)) => {
                self.binomial_scatter(root, &part);
                if self.rank != root {
                    self.steps.copy(&part(self.rank..self.rank + 1), &mine);
                }
            }
        }
        if role == Role::Intra(self.rank) && recv.is_some() {
            // Programs also receive into another rank's block, which must then leave first.
            if (0..self.size).any(|rank| send.get(rank, self.size).aliases(&mine)) {
                self.steps.wait();
            }
            let block = send.get(self.rank, self.size);
            self.copy_own_block(&block, &mine)?;
        }
        Ok(())
    }

    /// Checks the root's blocks, and returns this rank's block, which for `MPI_IN_PLACE` is among
    /// them.
    fn own_block(&self, own: Option<&Buffer>, all: &Blocks, role: Role) -> Result<Buffer> {
        let is_root = role == Role::Intra(self.rank);
        if is_root || role == Role::InterRoot {
            all.check(self.partners())?;
        }
        match own {
            Some(own) => Ok(own.clone()),
            None if is_root => Ok(all.get(self.rank, self.size)),
            None => {
                let unused = matches!(role, Role::InterRoot | Role::Idle);
                ensure!(unused, Buffer, "only an intracommunicator's root may work in place");
                Ok(Buffer::EMPTY)
            }
        }
    }

    /// The linear algorithm. `at_root` and `at_leaf` give the direction.
    fn linear(
        &mut self,
        mine: &Buffer,
        all: &Blocks,
        role: Role,
        at_root: Transfer,
        at_leaf: Transfer,
    ) {
        match role {
            Role::Intra(root) if root != self.rank => at_leaf(self.steps, Local(root), mine),
            Role::RemoteRoot(root) => at_leaf(self.steps, Remote(root), mine),
            Role::Intra(_) | Role::InterRoot => {
                for rank in (0..self.partners()).filter(|&rank| role != Role::Intra(rank)) {
                    let (partner, block) = (self.partner(rank), all.get(rank, self.partners()));
                    at_root(self.steps, partner, &block);
                }
            }
            Role::Idle => {}
        }
    }

    /// If the binomial tree is chosen, returns its root and the blocks of this rank's subtree.
    fn tree_parts(
        &mut self,
        family: Family,
        mine: &Buffer,
        all: &Blocks,
        role: Role,
    ) -> Result<Option<(usize, impl Parts + use<>)>> {
        let (Role::Intra(root), Blocks::Even(whole)) = (role, all) else { return Ok(None) };
        let block = if self.rank == root { whole.size() / self.size } else { mine.size() };
        if self.choose(family, block, None) != Algorithm::Tree {
            return Ok(None);
        }
        self.begin(Algorithm::Tree, []);
        let span = Tree::new(self.rank, self.size, root).span;
        let ranks = span.len();
        let too_long = || error!(Count, "{ranks} blocks of {block} bytes exceed the address space");
        let memory = match ranks {
            _ if self.rank == root => whole.clone(),
            1 => mine.clone(),
            _ => self.steps.scratch(block.checked_mul(ranks).ok_or_else(too_long)?)?,
        };
        let offset = move |rank: usize| (rank - span.start) * block;
        let part = move |ranks: Range<usize>| memory.slice(offset(ranks.start)..offset(ranks.end));
        Ok(Some((root, part)))
    }
}
