//! Barriers.

use super::Member::{Local, Remote};
use super::tree::Tree;
use super::{Algorithm, Builder, Family};

impl Builder<'_> {
    pub(super) fn barrier(&mut self) {
        if self.remote_size.is_some() {
            return self.tree_barrier();
        }
        match self.choose(Family::Barrier, 0, None) {
            Algorithm::Tree => self.tree_barrier(),
            _ => self.dissemination_barrier(),
        }
    }

    /// After each round, a rank has heard of twice as many arrivals. p log p messages.
    fn dissemination_barrier(&mut self) {
        for distance in self.doublings() {
            self.steps.signal(Local(self.ahead(distance)));
            self.steps.recv_signal(Local(self.behind(distance)));
            self.steps.wait();
        }
    }

    /// Up the tree and down again: twice the rounds, but 2p messages. Two groups meet at the top.
    fn tree_barrier(&mut self) {
        self.fan_in();
        if self.rank == 0 && self.remote_size.is_some() {
            self.steps.signal(Remote(0));
            self.steps.recv_signal(Remote(0));
        }
        self.fan_out();
    }

    /// Lets rank 0 know that all have arrived.
    pub(super) fn fan_in(&mut self) {
        let tree = Tree::new(self.rank, self.size, 0);
        tree.children().iter().for_each(|child| self.steps.recv_signal(Local(child.start)));
        self.steps.wait();
        tree.parent.into_iter().for_each(|parent| self.steps.signal(Local(parent)));
    }

    /// Lets all know that rank 0 has.
    pub(super) fn fan_out(&mut self) {
        let tree = Tree::new(self.rank, self.size, 0);
        tree.parent.into_iter().for_each(|parent| self.steps.recv_signal(Local(parent)));
        self.steps.wait();
        tree.children().iter().for_each(|child| self.steps.signal(Local(child.start)));
    }
}
