//! How a job's ranks learn which node each is on, before they lease anything.
//!
//! Each step is an allgather, in which ranks that are not on a K2H take part too.
//!
//! ```text
//! always                            each rank's NodeReport
//! if a node has jobs in doubt       which of those jobs have ended on each node; then a barrier
//! if no file gives the wiring       where each node's Hyperlink ports lead
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::{Result, ensure};
use k2mpi_k2h::plan::{HyperlinkPlan, Neighbours, NodeId};
use k2mpi_node::{Assignment, JobId, NodeSession};
use serde::{Deserialize, Serialize};

use crate::process::Process;

/// What a rank tells the others about its node.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeReport {
    node: NodeId,
    /// The digest of the plan. Only nodes with the same plan can use the links between them.
    fabric: u64,
    name: String,
    /// Whether the node's Hyperlink wiring must be probed.
    probes: bool,
    /// The dead jobs whose leases the node still holds, because they may not have ended elsewhere.
    doubts: Vec<JobId>,
}

impl NodeReport {
    pub fn new(session: &NodeSession) -> io::Result<Self> {
        let Assignment { plan, name, probes, .. } = session.config.assignment.clone();
        let doubts = session.jobs_in_doubt()?;
        Ok(Self { node: plan.node, fabric: plan.fabric, name, probes, doubts })
    }
}

/// Where each rank of the job is.
pub struct RankMap {
    /// By rank. `None` for a rank that has not attached to a node.
    reports: Vec<Option<NodeReport>>,
    /// By rank, where its node's Hyperlink ports lead. Empty if no node probes.
    probed: Vec<Option<Neighbours>>,
}

impl RankMap {
    pub fn gather(process: &Process, own: Option<NodeReport>) -> Result<Self> {
        Ok(Self { reports: process.allgather(&own)?, probed: Vec::new() })
    }

    /// Has each node say which of the jobs in doubt have ended there, and frees the leases that
    /// this allows. Returns whether any node had doubts.
    pub fn resolve_doubts(&self, process: &Process, session: Option<&NodeSession>) -> Result<bool> {
        let asked = BTreeSet::from_iter(self.reports.iter().flatten().flat_map(|it| &it.doubts));
        if asked.is_empty() {
            return Ok(false);
        }
        let own = session.map(|it| it.ended_here(asked.into_iter().copied())).transpose()?;
        let answers = process.allgather(&own.unwrap_or_default())?;
        let has_ended = |job, node: &str| {
            let mut ranks = self.reports.iter().zip(&answers).filter(|(_, it)| it.contains(&job));
            ranks.any(|(report, _)| report.as_ref().is_some_and(|it| it.name == node))
        };
        session.map_or(Ok(()), |it| it.note_ended_elsewhere(has_ended))?;
        Ok(true)
    }

    /// Collects where the Hyperlink ports lead, if any node does not know its wiring.
    pub fn probe_cables(&mut self, process: &Process, session: Option<&NodeSession>) -> Result<()> {
        if self.reports.iter().flatten().any(|report| report.probes) {
            let hlink = process.params.btl.allows("hlink");
            self.probed = process.allgather(&session.and_then(|it| it.probe(hlink)))?;
        }
        Ok(())
    }

    /// The names of the job's K2H nodes, other than `own`.
    pub fn other_nodes(&self, own: &str) -> Vec<String> {
        let names = self.reports.iter().flatten().map(|it| &it.name).filter(|&name| name != own);
        BTreeSet::from_iter(names).into_iter().cloned().collect()
    }

    /// The node of each rank.
    pub fn nodes(&self) -> Vec<NodeId> {
        self.reports.iter().map(|it| it.as_ref().map_or(Assignment::NOBODY, |it| it.node)).collect()
    }

    /// Fills in what no topology file has given this node: other nodes' names, and Hyperlink
    /// routes.
    pub fn complete(&self, Assignment { plan, names, probes, .. }: &mut Assignment) -> Result<()> {
        let mut found = BTreeMap::new();
        for (rank, report) in self.reports.iter().enumerate() {
            if let Some(report) = report.as_ref().filter(|it| it.fabric == plan.fabric) {
                add_name(names, report)?;
                let neighbours = self.probed.get(rank).copied().flatten().unwrap_or_default();
                found.entry(report.node).or_insert(neighbours);
            }
        }
        if *probes {
            let megabaud = plan.hyperlink.as_ref().map_or(0, |open| open.megabaud);
            let cables = cables(&found);
            let neighbours = |node| [0, 1].map(|port| cables.get(&(node, port)).copied());
            let probed = HyperlinkPlan::new(plan.node, megabaud, neighbours);
            plan.hyperlink = Some(probed).filter(|probed| !probed.routes.is_empty());
        }
        Ok(())
    }
}

/// Enters a node's name at its number. Numbers that are hashed from host names may collide.
fn add_name(names: &mut Vec<String>, report: &NodeReport) -> Result<()> {
    let index = usize::from(report.node.0);
    names.resize(names.len().max(index + 1), String::new());
    let (known, name) = (&mut names[index], &report.name);
    let is_free = known.is_empty() || known == name;
    ensure!(is_free, "{known} and {name} take the same node number; give a topology file");
    known.clone_from(name);
    Ok(())
}

/// The far end of each port whose cable the job can rely on. A cable between two of its nodes
/// counts only if both have seen it, so that every rank arrives at the same wiring.
fn cables(found: &BTreeMap<NodeId, Neighbours>) -> BTreeMap<(NodeId, u8), (NodeId, u8)> {
    let mut cables = BTreeMap::new();
    for (&node, neighbours) in found {
        for (port, far) in (0..).zip(neighbours).filter_map(|(port, far)| Some((port, (*far)?))) {
            let agrees =
                |theirs: &Neighbours| theirs.get(usize::from(far.1)) == Some(&Some((node, port)));
            if far.0 != node && found.get(&far.0).is_none_or(agrees) {
                cables.extend([((node, port), far), (far, (node, port))]);
            }
        }
    }
    cables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cable_counts_unless_a_node_of_the_job_denies_it() {
        let [a, b, outsider] = [1, 2, 3].map(NodeId);
        let found = [(a, [Some((b, 1)), Some((outsider, 0))]), (b, [None, None])];
        let expected = [((a, 1), (outsider, 0)), ((outsider, 0), (a, 1))];
        assert_eq!(cables(&found.into()), expected.into());
        assert_eq!(cables(&[found[0], (b, [None, Some((a, 0))])].into()).len(), 4);
    }
}
