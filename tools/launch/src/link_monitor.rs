//! Watching a job's links. A node sees only its own ports, so `mpirun` tells it of the rest.

use std::collections::BTreeSet;

use crate::routes::{Routes, ports_of};
use k2mpi_bus::Bus;
use k2mpi_k2h::{LinkState, Port, Status};
use k2mpi_topology::{Link, NodeId, Plan, Topology};
use serde::{Deserialize, Serialize};

pub struct LinkMonitor {
    plan: Plan,
    job: BTreeSet<NodeId>,
    /// The links that the job uses, and the state of their ends at the last look.
    links: Vec<(Link, Vec<LinkState>)>,
    has_looked: bool,
}

/// What the state of the links means for the SRIO routes between pairs of the job's nodes.
#[derive(Serialize, Deserialize)]
pub struct RouteStatus {
    job: BTreeSet<NodeId>,
    /// Those that cross a dead link.
    parted: BTreeSet<(NodeId, NodeId)>,
    /// Those that cross one which has just changed.
    shaken: BTreeSet<(NodeId, NodeId)>,
}

impl LinkMonitor {
    pub fn new(plan: Plan, job: impl IntoIterator<Item = NodeId>, links: Vec<Link>) -> Self {
        let links = links.into_iter().map(|link| (link, Vec::new())).collect();
        Self { plan, job: job.into_iter().collect(), links, has_looked: false }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Has `say` tell the user what has happened to the links, and gives what the nodes must be
    /// told, if anything. `state` is that of a port, where that is known.
    pub fn look(
        &mut self,
        state: impl Fn(NodeId, Port) -> Option<LinkState>,
        mut say: impl FnMut(String),
    ) -> Option<RouteStatus> {
        let is_first_look = !std::mem::replace(&mut self.has_looked, true);
        let mut changed = Vec::new();
        for (link, before) in &mut self.links {
            let now: Vec<_> = ports_of(link).filter_map(|(node, port)| state(node, port)).collect();
            let news = match (is_up(before), is_up(&now)) {
                (true, true) if is_first_look || now == *before => None,
                (true, true) => Some("failed, and has been recovered"),
                (true, false) => Some("is down"),
                (false, true) => Some("is up again"),
                (false, false) => None,
            };
            if let Some(news) = news {
                say(format!("mpirun: {} {news}", describe(self.plan.topology(), link)));
                changed.push(*link);
            }
            *before = now;
        }
        (is_first_look || !changed.is_empty()).then(|| {
            let routes = Routes::new(&self.plan, self.job.iter().copied());
            let dead = self.links.iter().filter(|(_, states)| !is_up(states));
            let parted = routes.crossing(&Vec::from_iter(dead.map(|&(link, _)| link)));
            RouteStatus { job: self.job.clone(), parted, shaken: routes.crossing(&changed) }
        })
    }
}

impl RouteStatus {
    /// Tells the ranks of `node`, if the job has any there.
    pub fn publish(&self, node: NodeId, status: &Status<'_, impl Bus>) {
        for &to in self.job.iter().filter(|&&to| to != node && self.job.contains(&node)) {
            // However briefly a link was down, ranks must learn that writes may have been lost.
            if self.shaken.contains(&(node, to)) {
                status.set_route(to, false);
            }
            status.set_route(to, !self.parted.contains(&(node, to)));
        }
    }
}

fn is_up(ends: &[LinkState]) -> bool {
    ends.iter().all(|end| end.is_up())
}

/// What messages call a link.
pub fn describe(topology: &Topology, link: &Link) -> String {
    let [a, b] = link.ends.map(|end| format!("{} (port {})", topology.name(end.device), end.port));
    format!("the {} link between {a} and {b}", link.kind)
}
