//! Direct access to the hardware of many nodes from one process, which only a virtual cluster
//! allows.

use anyhow::{Context, Result};
use k2mpi_bus::Bus;
use k2mpi_k2h::Board;
use k2mpi_node::{Attachment, LockFile, NodeSet};
use k2mpi_topology::{NodeId, NodePlan, Topology};

/// A set of nodes that a tool can program without agents: a [`Simulation`](crate::Simulation), or a
/// dry run's wrapper around one.
pub trait Boards {
    /// The bus of each node.
    type Bus: Bus + Clone + Send + Sync + 'static;

    /// The bus of `node`.
    fn bus(&self, node: NodeId) -> Self::Bus;

    /// The hardware settings, which are the same for every node.
    fn settings(&self) -> Board;

    /// The lock file in which the users of `node` are recorded.
    fn lock_file(&self, node: NodeId) -> LockFile;

    /// Fails if the model has detected a misuse of the hardware on one of `nodes`.
    fn check(&self, _nodes: &[NodeId]) -> Result<()> {
        Ok(())
    }

    /// Waits for the jobs that are starting on the nodes, and holds off others while `self` lasts.
    fn exclude_starting_jobs(&self) -> Result<()> {
        Ok(())
    }

    /// Attaches to each plan's node and begins to apply the plan. No node is touched unless all are
    /// available.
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
            k2mpi_node::forget_repair(&self.bus(node), &plan, &self.lock_file(node))
                .with_context(refusal(node))?;
            let attachment =
                Attachment::new(self.bus(node), plan, self.settings(), self.lock_file(node), true);
            Ok((node, attachment.with_context(refusal(node))?))
        };
        plans.into_iter().map(begin).collect::<Result<_>>().map(NodeSet)
    }
}
