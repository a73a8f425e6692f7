//! `latency_tree`: short broadcasts and reductions over [one tree](LatencyTree) of the fabric.
//!
//! The call is [hierarchical](super::hierarchical), with a group for each host. This file has the
//! phase among the hosts' leaders, in which rank i is on host i.

use super::Member::Local;
use super::{Algorithm, Builder, Collective};
use crate::coll::fabric::{Flow, LatencyTree, Wiring};
use crate::coll::schedule::ANNOUNCEMENT_BYTES;
use crate::coll::{Locality, Root};
use crate::{Buffer, Result};

impl Builder<'_> {
    /// Builds `call`, or returns false if it has a reduction that does not commute.
    pub fn latency_tree(&mut self, wiring: &Wiring, call: &Collective) -> Result<bool> {
        let hosts = &wiring.groups;
        let has_shm = matches!(self.locality, Locality::Hierarchical { level, has_shm: true }
            if level.node_of(self.rank) == hosts.group(hosts.group_of(self.rank)));
        if call.commutes() {
            self.hierarchical(hosts, has_shm, Locality::Hosts(wiring), call)?;
        }
        Ok(call.commutes())
    }

    pub fn among_hosts(&mut self, wiring: &Wiring, call: &Collective) -> Result<()> {
        use Collective::*;
        match call {
            Bcast { data, root: Root::Rank(root), .. } => {
                let tree = wiring.latency_tree(Flow::Down, Some(*root));
                // The first message gives the size, as in every broadcast.
                let is_first = self.steps.bcast.is_some();
                let is_announced = is_first && data.size() == ANNOUNCEMENT_BYTES;
                if is_announced || self.only_announces() {
                    let announcement = self.steps.announcement(data.size())?;
                    self.pass_down(&tree, data, &announcement, true);
                }
                if !self.only_announces() {
                    self.pass_down(&tree, data, data, is_first && !is_announced);
                }
            }
            Reduce { send, recv, root: Root::Rank(root), .. } => {
                let tree = wiring.latency_tree(Flow::Up, Some(*root));
                let result = (self.rank == *root).then_some(recv);
                self.pass_up(&tree, send.as_ref().unwrap_or(recv), result)?;
            }
            Allreduce { recv, .. } => {
                let up = wiring.latency_tree(Flow::Up, None);
                self.pass_up(&up, recv, Some(recv))?;
                self.pass_down(
                    &wiring.latency_tree(Flow::Down, Some(up.root())),
                    recv,
                    recv,
                    false,
                );
            }
            _ => unreachable!("no other call has a latency tree"),
        }
        Ok(())
    }

    /// Receives `into` a buffer, and then sends `data` on.
    fn pass_down(&mut self, tree: &LatencyTree, into: &Buffer, data: &Buffer, checks_size: bool) {
        self.steps.is_exact = true;
        match tree.parent(self.rank) {
            Some(parent) if checks_size => self.steps.recv_and_check_size(Local(parent), into),
            Some(parent) => self.steps.recv(Local(parent), into),
            None => {}
        }
        self.steps.wait();
        tree.children(self.rank).for_each(|child| self.steps.send(Local(child), data));
    }

    fn pass_up(&mut self, tree: &LatencyTree, own: &Buffer, work: Option<&Buffer>) -> Result<()> {
        self.begin(Algorithm::LatencyTree, []);
        let mut children = tree.children(self.rank).rev().peekable();
        let work = match work {
            Some(work) => work.clone(),
            None if children.peek().is_none() => own.clone(),
            None => self.steps.operand(own.size())?,
        };
        let mut partial = own;
        for child in children {
            self.steps.recv_and_reduce(child, false, partial, &work)?;
            partial = &work;
        }
        tree.parent(self.rank).inspect(|&parent| self.steps.send(Local(parent), partial));
        self.steps.wait();
        Ok(())
    }
}
