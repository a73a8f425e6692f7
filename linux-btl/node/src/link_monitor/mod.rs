//! The link monitor, which `mpirun` runs for a job.
//!
//! A node sees only its own ports, but an SRIO route may cross links between other nodes. So each
//! agent reports its ports to `mpirun`, which works out which routes are broken, and sends every
//! agent a [`RouteStatus`] to publish to its ranks.

mod routes;

use std::collections::BTreeSet;

use k2mpi_bus::Bus;
use k2mpi_k2h::plan::{NodePlan, SrioRoute};
use k2mpi_k2h::{LinkState, Port, Reach, Status};
use k2mpi_topology::{Link, NodeId, Plan, Topology};
use serde::{Deserialize, Serialize};

pub use routes::{JobRoutes, ports_of};

/// Tracks the links that one job uses.
pub struct LinkMonitor {
    plan: Plan,
    job: BTreeSet<NodeId>,
    /// The links that the job uses, and the state of their ends at the last poll.
    links: Vec<(Link, Vec<LinkState>)>,
    has_polled: bool,
}

/// What the state of the links means for the SRIO routes between pairs of the job's nodes.
#[derive(Serialize, Deserialize)]
pub struct RouteStatus {
    job: BTreeSet<NodeId>,
    /// The pairs whose route crosses a link that is down.
    down: BTreeSet<(NodeId, NodeId)>,
    /// The pairs whose route crosses a link that has just failed or recovered.
    changed: BTreeSet<(NodeId, NodeId)>,
}

impl LinkMonitor {
    /// A monitor of `links`, for a job whose ranks are on the nodes `job`.
    pub fn new(plan: Plan, job: impl IntoIterator<Item = NodeId>, links: Vec<Link>) -> Self {
        let links = links.into_iter().map(|link| (link, Vec::new())).collect();
        Self { plan, job: job.into_iter().collect(), links, has_polled: false }
    }

    /// The plan of the whole fabric.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Compares each link with the last poll, and passes `report` a line for the user about each
    /// change. `state` gives the state of a port, if it is known. Returns what the nodes must be
    /// told, if anything.
    pub fn poll(
        &mut self,
        state: impl Fn(NodeId, Port) -> Option<LinkState>,
        mut report: impl FnMut(String),
    ) -> Option<RouteStatus> {
        let is_first_poll = !std::mem::replace(&mut self.has_polled, true);
        let mut changed = Vec::new();
        for (link, before) in &mut self.links {
            let now: Vec<_> = ports_of(link).filter_map(|(node, port)| state(node, port)).collect();
            let change = match (is_up(before), is_up(&now)) {
                (true, true) if is_first_poll || now == *before => None,
                (true, true) => Some("failed, and has been recovered"),
                (true, false) => Some("is down"),
                (false, true) => Some("is up again"),
                (false, false) => None,
            };
            if let Some(change) = change {
                report(format!("mpirun: {} {change}", describe_link(self.plan.topology(), link)));
                changed.push(*link);
            }
            *before = now;
        }
        (is_first_poll || !changed.is_empty()).then(|| {
            let routes = JobRoutes::new(&self.plan, self.job.iter().copied());
            let dead = self.links.iter().filter(|(_, states)| !is_up(states));
            let down = routes.crossing(&Vec::from_iter(dead.map(|&(link, _)| link)));
            RouteStatus { job: self.job.clone(), down, changed: routes.crossing(&changed) }
        })
    }
}

impl RouteStatus {
    /// Writes the state of the routes from `plan`'s node into its status area, if the job has ranks there.
    pub fn publish(&self, plan: &NodePlan, status: &Status<'_, impl Bus>) {
        let (node, routes) = (plan.node, plan.srio.iter().flat_map(|srio| &srio.routes));
        let is_used = |to| self.job.contains(&node) && self.job.contains(&to);
        for &SrioRoute { to, port, hops, .. } in routes.filter(|route| is_used(route.to)) {
            // However briefly a link was down, ranks must learn that writes may have been lost.
            if self.changed.contains(&(node, to)) {
                status.set_route(to, port, 0);
            }
            status.set_route(to, port, if self.down.contains(&(node, to)) { 0 } else { hops });
            status.set_reach(to, Reach::NoPath);
        }
    }
}

fn is_up(ends: &[LinkState]) -> bool {
    ends.iter().all(|end| end.is_up())
}

/// Names a link in a message to the user.
pub fn describe_link(topology: &Topology, link: &Link) -> String {
    let [a, b] = link.ends.map(|end| format!("{} (port {})", topology.name(end.device), end.port));
    format!("the {} link between {a} and {b}", link.kind)
}
