//! `MPI_Barrier`. Costs are for p ranks.

use super::Member::{Local, Remote};
use super::tree::Tree;
use super::{Algorithm, Builder, Family};

impl Builder<'_> {
    pub fn barrier(&mut self) {
        if self.remote_size.is_some() {
            return self.tree_barrier();
        }
        match self.choose(Family::Barrier, 0, None) {
            Algorithm::Tree => self.tree_barrier(),
            _ => self.dissemination_barrier(),
        }
    }

    /// Dissemination (`bruck` in the parameters), for up to 64 ranks. Each round doubles the number
    /// of arrivals that a rank knows of. ceil(log p) rounds, p log p messages in all.
    fn dissemination_barrier(&mut self) {
        for distance in self.doublings() {
            self.steps.signal(Local(self.ahead(distance)));
            self.steps.recv_signal(Local(self.behind(distance)));
            self.steps.wait();
        }
    }

    /// Fan-in and fan-out on a binomial tree, for more ranks and for intercommunicators, whose two
    /// roots signal each other in between. 2 log p rounds, but only 2p messages in all.
    fn tree_barrier(&mut self) {
        self.fan_in();
        if self.rank == 0 && self.remote_size.is_some() {
            self.steps.signal(Remote(0));
            self.steps.recv_signal(Remote(0));
        }
        self.fan_out();
    }

    /// Tells rank 0 that all ranks have arrived.
    pub fn fan_in(&mut self) {
        let tree = Tree::new(self.rank, self.size, 0);
        tree.children().iter().for_each(|child| self.steps.recv_signal(Local(child.start)));
        self.steps.wait();
        tree.parent.into_iter().for_each(|parent| self.steps.signal(Local(parent)));
    }

    /// Tells all ranks that rank 0 has arrived.
    pub fn fan_out(&mut self) {
        let tree = Tree::new(self.rank, self.size, 0);
        tree.parent.into_iter().for_each(|parent| self.steps.recv_signal(Local(parent)));
        self.steps.wait();
        tree.children().iter().for_each(|child| self.steps.signal(Local(child.start)));
    }
}
