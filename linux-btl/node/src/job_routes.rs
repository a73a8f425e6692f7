//! The nodes, links and switches that a job's traffic depends on.

use std::collections::BTreeSet;

use k2mpi_k2h::Port;
use k2mpi_k2h::plan::NodeId;
use k2mpi_topology::{Device, Link, LinkKind, Plan, Topology};

/// The part of a plan that joins the nodes of one job.
pub struct JobRoutes<'a> {
    plan: &'a Plan,
    job: BTreeSet<NodeId>,
}

impl<'a> JobRoutes<'a> {
    /// The routes of a job whose ranks are on the nodes `job`.
    pub fn new(plan: &'a Plan, job: impl IntoIterator<Item = NodeId>) -> Self {
        Self { plan, job: job.into_iter().collect() }
    }

    /// The job's nodes, and those that forward, relay or program a switch for it.
    pub fn nodes(&self) -> BTreeSet<NodeId> {
        let job = Vec::from_iter(self.job.iter().copied());
        self.plan.helpers(&job).into_iter().chain(job).collect()
    }

    /// The nodes that SRIO's responses enter.
    pub fn response_nodes(&self) -> BTreeSet<NodeId> {
        let walker = self.plan.walker();
        let response = |(from, to)| walker.response(&walker.request(from, to).ok()?).ok();
        self.pairs().filter_map(response).flatten().filter_map(|hop| hop.to.device.node()).collect()
    }

    /// The links that the job's traffic may cross.
    pub fn links(&self) -> Vec<Link> {
        let (topology, walker) = (self.plan.topology(), self.plan.walker());
        let mut used = BTreeSet::new();
        for (from, to) in self.pairs() {
            let hops = walker.request(from, to).unwrap_or_default();
            used.extend(hops.iter().map(|hop| (LinkKind::Srio, hop.from)));
        }
        // Each node adds its first Hyperlink hop. The second hop of a diagonal is the first hop of
        // the route back.
        for &node in &self.job {
            let routes = self.plan.node(node).hyperlink.iter().flat_map(|plan| &plan.routes);
            let ports = routes.filter(|route| self.job.contains(&route.to)).map(|route| route.port);
            used.extend(ports.map(|port| (LinkKind::Hyperlink, Device::Node(node).port(port))));
        }
        let is_used = |link: &&Link| link.ends.iter().any(|&end| used.contains(&(link.kind, end)));
        topology.links().iter().filter(is_used).copied().collect()
    }

    /// The ports by which nodes program the switches that the job may use.
    pub fn switch_ports(&self) -> BTreeSet<(NodeId, Port)> {
        let ports = |node| {
            let switches = self.plan.node(node).srio.iter().flat_map(|srio| &srio.switches);
            switches.map(move |switch| (node, Port::Srio(switch.path[0])))
        };
        self.nodes().into_iter().flat_map(ports).collect()
    }

    /// Every ordered pair of the job's nodes, and of one of them and an endpoint.
    fn pairs(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        let others =
            |from| self.job.iter().filter(move |&&to| to != from).map(move |&to| (from, to));
        let with_endpoints = |node| {
            self.plan.topology().endpoint_numbers().flat_map(move |it| [(node, it), (it, node)])
        };
        self.job.iter().copied().flat_map(move |node| others(node).chain(with_endpoints(node)))
    }
}

/// The node ports at the ends of `link`. An end at another device is left out.
pub fn ports_of(link: &Link) -> impl Iterator<Item = (NodeId, Port)> + use<> {
    let port = match link.kind {
        LinkKind::Srio => Port::Srio,
        LinkKind::Hyperlink => Port::Hyperlink,
    };
    link.ends.into_iter().filter_map(move |end| Some((end.device.node()?, port(end.port))))
}

/// Names a link in a message to the user.
pub fn describe_link(topology: &Topology, link: &Link) -> String {
    let [a, b] = link.ends.map(|end| format!("{} (port {})", topology.name(end.device), end.port));
    format!("the {} link between {a} and {b}", link.kind)
}
