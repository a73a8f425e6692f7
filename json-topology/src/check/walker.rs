//! Follows a packet as the hardware would.
//!
//! A sender picks its first port. From there a node consumes its own ID, and every device sends
//! other IDs where its table says. A response leaves by the port on which its request arrived.
//!
//! An endpoint forwards nothing, and sends to a node by the port on which that node's requests
//! arrive. Here it goes by its [number](Topology::endpoint_numbers).

use std::collections::BTreeMap;

use k2mpi_k2h::plan::{Forward, NodeId, NodePlan, Routing, SrioPlan, SrioRoute};

use crate::{Device, End, LinkKind, SwitchId, Topology};

/// The crossing of one SRIO link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    /// The port that the packet leaves by.
    pub from: End,
    /// The port that it comes in on.
    pub to: End,
}

/// Why a packet does not arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    /// The sender knows no way there.
    NoRoute,
    /// No entry of this device matches its ID.
    NoEntry(Device),
    /// It is sent out of a port with no cable.
    NoCable(End),
    /// It circles for ever, through this device.
    Loop(Device),
    /// This other node has its ID.
    Taken(NodeId),
    /// It enters this endpoint, which has another ID.
    DeadEnd(Device),
}

impl Lost {
    /// The rest of a sentence that begins with the packet.
    pub fn describe(self, topology: &Topology) -> String {
        match self {
            Self::NoRoute => "has no route".to_owned(),
            Self::NoEntry(device) => format!("matches no entry of {}", topology.name(device)),
            Self::NoCable(End { device, port }) => {
                format!("leaves {} by port {port}, which has no cable", topology.name(device))
            }
            Self::Loop(device) => format!("loops through {}", topology.name(device)),
            Self::Taken(node) => format!("is consumed by {}", topology.name(node)),
            Self::DeadEnd(device) => {
                format!("ends at {}, which never forwards", topology.name(device))
            }
        }
    }
}

/// A fabric with its tables loaded.
pub struct Walker<'a> {
    topology: &'a Topology,
    nodes: &'a [NodePlan],
    /// By number.
    ids: Vec<Option<u16>>,
    /// By device position, then port.
    far_ends: Vec<Vec<Option<End>>>,
    /// By device position.
    tables: Vec<&'a [Forward]>,
    programmers: BTreeMap<SwitchId, NodeId>,
    /// The routes that have replaced the nodes' own, if any have.
    routing: Option<&'a Routing>,
}

impl<'a> Walker<'a> {
    /// `nodes` has one entry for each node of `topology`.
    pub(crate) fn new(topology: &'a Topology, nodes: &'a [NodePlan]) -> Self {
        let ids = nodes.iter().map(|plan| Some(plan.srio.as_ref()?.id));
        let ids = ids.chain(topology.endpoints().iter().map(|it| Some(it.srio_id))).collect();
        let tables = topology.devices().map(|_| &[][..]).collect();
        let mut walker = Self { nodes, ..Self::with_tables(topology, ids, tables) };
        for plan in nodes.iter().rev() {
            let Some(srio) = &plan.srio else { continue };
            walker.tables[usize::from(plan.node.0)] = &srio.forward;
            for switch in &srio.switches {
                if let Some((id, _)) = walker.switch_at(plan.node, &switch.path) {
                    walker.tables[topology.position(Device::Switch(id))] = &switch.forward;
                    walker.programmers.insert(id, plan.node);
                }
            }
        }
        walker
    }

    /// One that knows no node's own routes.
    pub(super) fn with_tables(
        topology: &'a Topology,
        ids: Vec<Option<u16>>,
        tables: Vec<&'a [Forward]>,
    ) -> Self {
        let far_ends = topology.devices().map(|device| {
            let mut ends = Vec::new();
            for (port, far) in topology.cabled(LinkKind::Srio, device) {
                ends.resize(port.into(), None);
                ends.push(Some(far));
            }
            ends
        });
        let far_ends = far_ends.collect();
        Self {
            topology,
            nodes: &[],
            ids,
            far_ends,
            tables,
            programmers: BTreeMap::new(),
            routing: None,
        }
    }

    /// The same fabric once it has taken another `routing`. `tables` has that's table for each device.
    pub fn rerouted(self, routing: &'a Routing, tables: &'a [Vec<Forward>]) -> Self {
        let tables = tables.iter().map(Vec::as_slice).collect();
        Self { tables, routing: Some(routing), ..self }
    }

    /// The hops of a request, by the pair's first route.
    pub fn request(&self, from: NodeId, to: NodeId) -> Result<Vec<Hop>, Lost> {
        self.requests(from, to).next().unwrap_or(Err(Lost::NoRoute))
    }

    /// The hops of a request by each of the pair's routes.
    pub fn requests(
        &self,
        from: NodeId,
        to: NodeId,
    ) -> impl Iterator<Item = Result<Vec<Hop>, Lost>> {
        let is_from_endpoint = self.topology.numbered(from).is_endpoint();
        let (from, to) = if is_from_endpoint { (to, from) } else { (from, to) };
        let planned = self.routes(from, to).iter().filter(|_| self.routing.is_none());
        let id = self.routing.zip(self.ids[usize::from(to.0)]);
        let repaired = id
            .into_iter()
            .flat_map(move |(it, id)| it.first_ports(from, id).map(move |port| (port, id)));
        let starts = planned.map(|it| (it.port, it.id)).chain(repaired);
        starts.map(move |(port, id)| {
            let hops = self.path(self.topology.numbered(from).port(port), id, to)?;
            if is_from_endpoint { self.response(&hops) } else { Ok(hops) }
        })
    }

    /// The hops of the response to the request that took this path.
    pub fn response(&self, request: &[Hop]) -> Result<Vec<Hop>, Lost> {
        let (Some(first), Some(last)) = (request.first(), request.last()) else {
            return Err(Lost::NoRoute);
        };
        let requester = self.topology.number(first.from.device).ok_or(Lost::NoRoute)?;
        self.path(last.to, self.ids[usize::from(requester.0)].ok_or(Lost::NoRoute)?, requester)
    }

    /// The table that a device holds.
    pub fn table(&self, device: Device) -> &'a [Forward] {
        self.tables[self.topology.position(device)]
    }

    /// The first node that programs a switch.
    pub fn programmer(&self, switch: SwitchId) -> Option<NodeId> {
        self.programmers.get(&switch).copied()
    }

    pub(super) fn srio(&self, node: NodeId) -> Option<&'a SrioPlan> {
        self.nodes.get(usize::from(node.0))?.srio.as_ref()
    }

    pub(super) fn routes(&self, from: NodeId, to: NodeId) -> &'a [SrioRoute] {
        self.srio(from).map_or(&[], |srio| srio.routes_to(to))
    }

    /// The switch at the end of a maintenance path, and its port of arrival.
    pub(super) fn switch_at(&self, node: NodeId, path: &[u8]) -> Option<(SwitchId, u8)> {
        let mut reached = None;
        for &port in path {
            let here = reached.map_or(Device::Node(node), |(id, _)| Device::Switch(id));
            let far = self.far_end(here.port(port))?;
            let Device::Switch(id) = far.device else { return None };
            reached = Some((id, far.port));
        }
        reached
    }

    fn far_end(&self, near: End) -> Option<End> {
        *self.far_ends[self.topology.position(near.device)].get(usize::from(near.port))?
    }

    pub(super) fn neighbours(&self, device: Device) -> impl Iterator<Item = Device> {
        self.far_ends[self.topology.position(device)].iter().flatten().map(|end| end.device)
    }

    pub(super) fn path(&self, start: End, id: u16, owner: NodeId) -> Result<Vec<Hop>, Lost> {
        let mut hops = Vec::with_capacity(32);
        let mut from = start;
        // A device always sends an ID the same way, so more hops than devices is a loop.
        while hops.len() <= self.tables.len() {
            let to = self.far_end(from).ok_or(Lost::NoCable(from))?;
            hops.push(Hop { from, to });
            let taker = self
                .topology
                .number(to.device)
                .filter(|it| self.ids[usize::from(it.0)] == Some(id));
            match taker {
                Some(taker) if taker == owner => return Ok(hops),
                _ if to.device.is_endpoint() => return Err(Lost::DeadEnd(to.device)),
                Some(node) => return Err(Lost::Taken(node)),
                None => {}
            }
            let entry = self.table(to.device).iter().find(|it| (it.lo..=it.hi).contains(&id));
            from = to.device.port(entry.ok_or(Lost::NoEntry(to.device))?.port);
        }
        Err(Lost::Loop(from.device))
    }
}
