//! The SRIO half of the check.

use std::collections::{BTreeMap, VecDeque};

use k2mpi_k2h::plan::{FORWARDING_ENTRIES, Forward, NodeId, SrioPlan};

use super::dependencies::Dependencies;
use super::{Checker, Hop, Lost, Walker};
use crate::{Device, LinkKind};

impl Checker<'_> {
    pub(super) fn check_srio(&mut self) {
        let topology = self.topology;
        let walker = Walker::new(topology, self.nodes);
        self.check_ids();
        for node in topology.node_ids() {
            match walker.srio(node) {
                Some(srio) => {
                    self.check_settings(node, srio);
                    self.check_switches(&walker, node, srio);
                }
                None if topology.cabled(LinkKind::Srio, node).next().is_some() => {
                    self.fault(node, "has SRIO links but no ID");
                }
                None => {}
            }
        }

        let mut dependencies = Dependencies::new(topology);
        for &from in self.members {
            self.check_routes_from(&walker, from, &mut dependencies);
        }
        self.summary.loads = dependencies.loads().collect();
        self.check_deadlock(&dependencies);
    }

    pub(super) fn check_deadlock(&mut self, dependencies: &Dependencies) {
        let topology = self.topology;
        if let Some(cycle) = dependencies.cycle() {
            let ports =
                cycle.iter().map(|end| format!("{}:{}", topology.name(end.device), end.port));
            let ports = ports.collect::<Vec<_>>().join(", ");
            self.faults.push(format!("requests can deadlock: {ports} wait for each other"));
        }
    }

    fn check_ids(&mut self) {
        let endpoints = self.topology.endpoints();
        let mut owners: BTreeMap<_, _> =
            endpoints.iter().map(|it| (&it.srio_id, &*it.name)).collect();
        let mut fabric_is_wide = None;
        for plan in self.nodes {
            let (node, Some(SrioPlan { id, wide_ids, .. })) = (plan.node, &plan.srio) else {
                continue;
            };
            if let Some(other) = owners.insert(id, self.topology.name(node)) {
                self.fault(node, format_args!("has the same ID as {other}, {id}"));
            }
            if *id >= all_ones(*wide_ids) {
                self.fault(node, format_args!("ID {id} is reserved, or too wide"));
            }
            if let Some(it) = endpoints.iter().find(|it| it.srio_id >= all_ones(*wide_ids)) {
                self.fault(node, format_args!("its IDs are too narrow for that of {}", it.name));
            }
            if fabric_is_wide.get_or_insert(wide_ids) != &wide_ids {
                self.fault(node, "its IDs have another width than the others'");
            }
            if let Some(fixed) = self.topology.node(node).srio_id.filter(|fixed| fixed != id) {
                self.fault(node, format_args!("has ID {id}, but the file fixes it at {fixed}"));
            }
        }
    }

    fn check_settings(&mut self, node: NodeId, srio: &SrioPlan) {
        let rates = self.topology.rates();
        let cabled = self.topology.cabled(LinkKind::Srio, node).map(|(port, _)| 1 << port).sum();
        if (srio.lanes, srio.megabaud, srio.ports)
            != (rates.srio_lanes, rates.srio_megabaud, cabled)
        {
            self.fault(node, "its SRIO ports are not set up as they are cabled");
        }
        self.summary.most_entries = self.summary.most_entries.max(srio.forward.len());
        self.check_table(node.into(), node.into(), &srio.forward, srio.wide_ids);
        if !srio.routes.is_sorted_by_key(|route| route.to) {
            self.fault(node, "its SRIO routes are not sorted by node");
        }
    }

    /// `node` is the one that writes the table.
    pub(super) fn check_table(
        &mut self,
        node: Device,
        holder: Device,
        table: &[Forward],
        wide_ids: bool,
    ) {
        let entries = table.len();
        if entries > FORWARDING_ENTRIES && holder.node().is_some() {
            self.fault(node, format_args!("needs {entries} entries, and has {FORWARDING_ENTRIES}"));
        }
        let name = self.topology.name(holder);
        let mut ranges: Vec<_> = table.iter().map(|entry| (entry.lo, entry.hi)).collect();
        ranges.sort_unstable();
        if !ranges.is_sorted_by(|(_, hi), (lo, _)| hi < lo) {
            self.fault(node, format_args!("entries of {name} overlap"));
        }
        for &Forward { lo, hi, port } in table {
            if lo > hi || hi >= all_ones(wide_ids) {
                self.fault(node, format_args!("{name} cannot hold the range {lo} to {hi}"));
            }
            if self.topology.far_end(LinkKind::Srio, holder.port(port)).is_none() {
                self.fault(
                    node,
                    format_args!("{name} forwards to port {port}, which has no cable"),
                );
            }
        }
    }

    /// A switch's answers must come back through switches that this node has already programmed.
    fn check_switches(&mut self, walker: &Walker, node: NodeId, srio: &SrioPlan) {
        let mut ready = vec![Device::Node(node)];
        for switch in &srio.switches {
            let Some((id, arrival)) = walker.switch_at(node, &switch.path) else {
                self.fault(node, format_args!("no switch lies at the end of {:?}", switch.path));
                continue;
            };
            let device = Device::Switch(id);
            let name = self.topology.name(device);
            self.check_table(node.into(), device, &switch.forward, srio.wide_ids);
            if walker.table(device) != switch.forward {
                self.fault(node, format_args!("programs {name} differently from another node"));
            }
            let answer = walker.path(device.port(arrival), srio.id, node);
            if !answer.is_ok_and(|hops| hops.iter().all(|hop| ready.contains(&hop.to.device))) {
                self.fault(node, format_args!("cannot hear the answers of {name}"));
            }
            ready.push(device);
        }
    }

    fn check_routes_from(
        &mut self,
        walker: &Walker,
        from: NodeId,
        dependencies: &mut Dependencies,
    ) {
        let topology = self.topology;
        let distances = self.distances(walker, from);
        let mut reachable = 0;
        for &to in self.members.iter().filter(|&&to| to != from) {
            let Some(shortest) = distances[usize::from(to.0)] else { continue };
            let (name, routes) = (topology.name(to), walker.routes(from, to));
            reachable += routes.len();
            let Some(request) = self.follow(walker, from, to, walker.request(from, to)) else {
                continue;
            };
            dependencies.add(&request, 1);
            let mut lengths = vec![request.len()];
            let mut crossed = if routes.len() > 1 { request.clone() } else { Vec::new() };
            for further in walker.requests(from, to).skip(1) {
                let Some(further) = self.follow(walker, from, to, further) else { continue };
                if further.iter().any(|hop| crossed.contains(hop)) {
                    self.fault(from, format_args!("two of its routes to {name} share a link"));
                }
                dependencies.add(&further, 0);
                lengths.push(further.len());
                crossed.extend(further);
            }
            if !routes.iter().map(|route| usize::from(route.hops)).eq(lengths) {
                self.fault(from, format_args!("its route to {name} misstates its length"));
            }
            let back = walker.routes(to, from).len();
            if back > 0 && back != routes.len() {
                self.fault(from, format_args!("has not as many routes to {name} as that has back"));
            }

            let summary = &mut self.summary;
            summary.srio_pairs += 1;
            summary.striped_pairs += u64::from(routes.len() > 1);
            summary.hops += request.len() as u64;
            summary.shortest_hops += shortest;
            if summary.longest.is_none_or(|(_, _, hops)| hops < request.len()) {
                summary.longest = Some((from, to, request.len()));
            }
        }
        for endpoint in topology.endpoint_numbers() {
            if distances[usize::from(endpoint.0)].is_some() {
                reachable += 1;
                self.check_endpoint(walker, from, endpoint, dependencies);
            }
        }
        if walker.srio(from).is_some_and(|srio| srio.routes.len() > reachable) {
            self.fault(from, "has a route to a node that the plan does not join it to");
        }
    }

    fn check_endpoint(
        &mut self,
        walker: &Walker,
        node: NodeId,
        endpoint: NodeId,
        dependencies: &mut Dependencies,
    ) {
        let Some(out) = self.follow(walker, node, endpoint, walker.request(node, endpoint)) else {
            return;
        };
        let Some(back) = self.follow(walker, endpoint, node, walker.request(endpoint, node)) else {
            return;
        };
        let device = self.topology.numbered(endpoint);
        if usize::from(walker.routes(node, endpoint)[0].hops) != out.len() {
            let name = self.topology.name(device);
            self.fault(node, format_args!("its route to {name} misstates its length"));
        }
        dependencies.add(&out, 1);
        dependencies.add(&back, 1);
        let (reached, longest) = self.summary.endpoints.entry(device).or_default();
        (*reached, *longest) = (*reached + 1, out.len().max(back.len()).max(*longest));
    }

    /// Checks that a request arrives, and that its response gets back. Returns the request's hops.
    pub(super) fn follow(
        &mut self,
        walker: &Walker,
        from: NodeId,
        to: NodeId,
        request: Result<Vec<Hop>, Lost>,
    ) -> Option<Vec<Hop>> {
        let (topology, name) = (self.topology, self.topology.name(self.topology.numbered(to)));
        let (packet, lost) = match &request {
            Ok(request) => ("a response from", walker.response(request).err()),
            Err(lost) => ("a request to", Some(*lost)),
        };
        if let Some(lost) = lost {
            self.fault(
                topology.numbered(from),
                format_args!("{packet} {name} {}", lost.describe(topology)),
            );
        }
        request.ok()
    }

    /// The fewest links from `from` to each device, by position.
    fn distances(&self, walker: &Walker, from: NodeId) -> Vec<Option<u64>> {
        let mut distances: Vec<_> = self.topology.devices().map(|_| None).collect();
        let mut pending = VecDeque::from([(Device::Node(from), 0)]);
        while let Some((device, distance)) = pending.pop_front() {
            let known = &mut distances[self.topology.position(device)];
            if known.is_none() {
                *known = Some(distance);
                let onward = walker.neighbours(device).filter(|_| !device.is_endpoint());
                pending.extend(onward.map(|next| (next, distance + 1)));
            }
        }
        distances
    }
}

/// The ID that an unused forwarding entry matches.
fn all_ones(wide_ids: bool) -> u16 {
    if wide_ids { 0xFFFF } else { 0xFF }
}
