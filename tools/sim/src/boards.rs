//! The nodes whose hardware this process can reach: one board, or a whole virtual cluster.

use anyhow::{Context, Result};
use k2mpi_bus::Bus;
use k2mpi_k2h::Board;
use k2mpi_node::{Attachment, LockFile, NodeSet};
use k2mpi_topology::{NodeId, NodePlan, Topology};

pub trait Boards {
    type Bus: Bus + Clone + Send + Sync + 'static;

    /// The way to a node's hardware.
    fn bus(&self, node: NodeId) -> Self::Bus;

    /// What all the nodes are like.
    fn settings(&self) -> Board;

    /// Where a node's users are recorded.
    fn lock_file(&self, node: NodeId) -> LockFile;

    /// Fails if the hardware of one of `nodes` has a complaint about its software. Silicon has none.
    fn check(&self, _nodes: &[NodeId]) -> Result<()> {
        Ok(())
    }

    /// Waits for the jobs that are starting on the nodes, and holds off others while `self` lasts.
    fn exclude_starting_jobs(&self) -> Result<()> {
        Ok(())
    }

    /// Begins to apply each plan to its node. None is touched unless all can be had.
    fn occupy(&self, topology: &Topology, plans: Vec<NodePlan>) -> Result<NodeSet<Self::Bus>> {
        self.exclude_starting_jobs()?;
        let refusal = |node| move || format!("cannot provision {}", topology.name(node));
        for plan in &plans {
            let (bus, lock_file) = (self.bus(plan.node), self.lock_file(plan.node));
            k2mpi_node::check_plan_applies(&bus, plan, &lock_file)
                .with_context(refusal(plan.node))?;
        }
        let begin = |plan: NodePlan| {
            let node = plan.node;
            let attachment =
                Attachment::begin(self.bus(node), plan, self.settings(), self.lock_file(node));
            Ok((node, attachment.with_context(refusal(node))?))
        };
        plans.into_iter().map(begin).collect::<Result<_>>().map(NodeSet)
    }
}
