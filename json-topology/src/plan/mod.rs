//! A whole fabric's plan: put together from the SRIO routes and the Hyperlink windows, and checked.

pub(crate) mod cache;
mod digest;
mod hyperlink;
mod json;
mod srio;

use std::collections::BTreeSet;

pub(crate) use hyperlink::segments;
use k2mpi_k2h::plan::{NodeId, NodePlan, SrioLink, SrioMap};
use k2mpi_k2h::plan_file::{self, Entry};

use crate::check::{self, Summary, Walker};
use crate::error::some_of;
use crate::{Device, Error, LinkKind, Topology, route};

/// How long the planner searches. It is counted in steps, so it means the same on every machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Effort {
    /// A first valid plan, little improved.
    Low,
    /// Seconds, for a full chassis.
    #[default]
    Normal,
    /// A minute or so, for a full chassis.
    High,
}

/// What to plan for. Every node of a cluster must use the same options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlanOptions {
    /// How long to search.
    pub effort: Effort,
    /// The nodes that must reach each other, if not all. The rest only forward.
    pub nodes: Option<Vec<NodeId>>,
}

/// What every node of a fabric is to do. It has passed the [`check`].
#[derive(Clone, Debug)]
pub struct Plan {
    topology: Topology,
    members: Vec<NodeId>,
    nodes: Vec<NodePlan>,
    summary: Summary,
}

impl Plan {
    /// Plans `topology`. The result depends on nothing but the arguments.
    pub fn new(topology: &Topology, options: &PlanOptions) -> Result<Self, Error> {
        let members = members(topology, options)?;
        let routing = route::route(topology, &members, options.effort)?;
        Self::assemble(topology, members, &routing)
    }

    /// Reads a plan file, and checks that it plans `topology` for the nodes in `options`.
    pub fn from_bytes(
        topology: &Topology,
        options: &PlanOptions,
        file: &[u8],
    ) -> Result<Self, Error> {
        let nodes = plan_file::decode(file).and_then(|it| it.iter().map(Entry::plan).collect());
        let nodes = nodes.map_err(|error| Error::Argument(error.to_string()))?;
        let plan = Self::checked(topology, members(topology, options)?, nodes)?;
        if plan.digest() != digest::of_plan(topology, &plan.nodes) {
            let origin = topology.origin();
            return Err(Error::Argument(format!("the plan file was not made from {origin}")));
        }
        Ok(plan)
    }

    /// The plan as a [file](k2mpi_k2h::plan_file) that boards and firmware load.
    pub fn to_bytes(&self) -> Vec<u8> {
        let nodes = self.topology.nodes().iter().zip(&self.nodes);
        let nodes: Vec<_> =
            nodes.map(|(node, plan)| (&*node.name, &*node.hostname, plan)).collect();
        plan_file::encode(&nodes)
    }

    fn assemble(
        topology: &Topology,
        members: Vec<NodeId>,
        routing: &route::Routing,
    ) -> Result<Self, Error> {
        let node_plan = |(node, srio)| {
            let hyperlink = hyperlink::plan(topology, &members, node);
            NodePlan { node, fabric: 0, srio, hyperlink }
        };
        let srio = srio::plans(topology, routing);
        let mut nodes: Vec<_> = topology.node_ids().zip(srio).map(node_plan).collect();
        let digest = digest::of_plan(topology, &nodes);
        nodes.iter_mut().for_each(|node| node.fabric = digest);
        Self::checked(topology, members, nodes)
    }

    fn checked(
        topology: &Topology,
        members: Vec<NodeId>,
        nodes: Vec<NodePlan>,
    ) -> Result<Self, Error> {
        let summary = check::check(topology, &nodes, &members)?;
        Ok(Self { topology: topology.clone(), members, nodes, summary })
    }

    /// The fabric that was planned.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The nodes that the plan lets reach each other, in file order.
    pub fn members(&self) -> &[NodeId] {
        &self.members
    }

    /// Each node's part of the plan, indexed by [`NodeId`].
    pub fn nodes(&self) -> &[NodePlan] {
        &self.nodes
    }

    /// One node's part of the plan.
    pub fn node(&self, id: NodeId) -> &NodePlan {
        &self.nodes[usize::from(id.0)]
    }

    /// Tells this plan from one with other wiring or routes. Every [`NodePlan`] carries it as `fabric`.
    pub fn digest(&self) -> u64 {
        self.nodes[0].fabric
    }

    /// What the checker measured.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The members and their [helpers](Self::helpers), in file order.
    pub fn participants(&self) -> Vec<NodeId> {
        let mut nodes = self.members.clone();
        if self.topology.node_ids().filter(|&it| !self.topology.is_left_out(it)).count()
            > nodes.len()
        {
            nodes.extend(self.helpers(&self.members));
            nodes.sort_unstable();
        }
        nodes
    }

    /// The other members that `node` cannot reach over Hyperlink.
    pub fn beyond_hyperlink(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let routes = self.node(node).hyperlink.as_ref().map_or(&[][..], |plan| &plan.routes);
        let others = self.members.iter().copied().filter(move |&other| other != node);
        others.filter(move |&other| routes.iter().all(|route| route.to != other))
    }

    /// Follows packets through the plan's tables.
    pub fn walker(&self) -> Walker<'_> {
        Walker::new(&self.topology, &self.nodes)
    }

    /// The links and tables of every SRIO device.
    pub fn srio_map(&self) -> SrioMap {
        let (topology, walker, mut map) = (&self.topology, self.walker(), SrioMap::default());
        for (from, device) in (0..).zip(topology.devices()) {
            for (port, far) in topology.routed_ports(device) {
                let to = topology.position(far.device) as u16;
                map.links.push(SrioLink { from, port, to, to_port: far.port });
            }
            map.routing.forward.extend(walker.table(device).iter().map(|&entry| (from, entry)));
        }
        map.ids.extend(self.nodes.iter().map(|plan| Some(plan.srio.as_ref()?.id)));
        map.ids.extend(topology.endpoints().iter().map(|endpoint| Some(endpoint.srio_id)));
        map.endpoints = topology.endpoints().len() as u16;
        let mut add = |from: NodeId, mut first_ports: Vec<(u8, u16)>| {
            first_ports
                .retain(|&(port, _)| !topology.is_private(topology.numbered(from).port(port)));
            first_ports.sort_unstable();
            first_ports
                .into_iter()
                .for_each(|(port, id)| map.routing.add_first_port(from, id, port));
        };
        for NodePlan { node, srio, .. } in &self.nodes {
            let routes = srio.iter().flat_map(|srio| &srio.routes);
            add(*node, routes.map(|route| (route.port, route.id)).collect());
        }
        for endpoint in topology.endpoint_numbers() {
            let first_port = |&to: &NodeId| {
                Some((
                    walker.request(endpoint, to).ok()?[0].from.port,
                    self.node(to).srio.as_ref()?.id,
                ))
            };
            add(endpoint, self.members.iter().filter_map(first_port).collect());
        }
        map
    }

    /// The nodes outside `job` that it needs provisioned, in file order: those that forward its
    /// requests or their responses, program a switch on the way, or relay a Hyperlink diagonal.
    /// Any job may use the endpoints, so the ways to and from those count too.
    pub fn helpers(&self, job: &[NodeId]) -> Vec<NodeId> {
        let job: BTreeSet<_> = job.iter().copied().collect();
        let walker = self.walker();
        let mut needed = BTreeSet::new();
        for &from in &job {
            let with_endpoints =
                self.topology.endpoint_numbers().flat_map(|it| [(from, it), (it, from)]);
            let pairs = job.iter().map(|&to| (from, to)).chain(with_endpoints);
            for request in pairs.flat_map(|(from, to)| walker.requests(from, to)).flatten() {
                let response = walker.response(&request).unwrap_or_default();
                needed.extend(request.iter().chain(&response).map(|hop| hop.to.device));
            }
            let routes = self.node(from).hyperlink.iter().flat_map(|plan| &plan.routes);
            let relays = routes.filter(|route| job.contains(&route.to)).filter_map(|it| it.relay);
            needed.extend(relays.map(Device::Node));
        }
        let in_charge = |device| match device {
            Device::Node(node) => Some(node),
            Device::Endpoint(_) => None,
            Device::Switch(switch) => walker.programmer(switch),
        };
        let needed: BTreeSet<_> = needed.into_iter().filter_map(in_charge).collect();
        needed.difference(&job).copied().collect()
    }
}

/// The nodes to plan for, once it is certain that links hold them together.
fn members(topology: &Topology, options: &PlanOptions) -> Result<Vec<NodeId>, Error> {
    let mut members = options.nodes.clone().unwrap_or_else(|| {
        topology.node_ids().filter(|&node| !topology.is_left_out(node)).collect()
    });
    members.sort_unstable();
    members.dedup();
    if let Some(&node) = members.iter().find(|&&node| topology.is_left_out(node)) {
        let name = topology.name(node);
        return Err(Error::Argument(format!("{name} is both wanted and left out")));
    }
    let components = topology.components(&[LinkKind::Srio, LinkKind::Hyperlink]);
    let mut groups = components.iter().map(|component| {
        let nodes = component.iter().filter_map(|device| device.node());
        nodes.filter(|node| members.binary_search(node).is_ok()).collect::<Vec<_>>()
    });
    let Some(main) = groups.find(|group| !group.is_empty()) else {
        return Err(Error::Argument("no node is left to plan for".into()));
    };
    let cut_off: Vec<_> = groups.flatten().map(|node| topology.name(node)).collect();
    if !cut_off.is_empty() {
        return Err(Error::Unroutable(format!(
            "what is left of {} is disconnected: no links lead from {} to {}; leave those out too",
            topology.origin(),
            some_of(cut_off),
            topology.name(main[0]),
        )));
    }
    Ok(members)
}
