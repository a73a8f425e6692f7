//! The paths between nodes, as the plan and each pair's transport make them.

use std::collections::BTreeMap;

use k2mpi_core::costs::{Costs, LinkCosts};
use k2mpi_runtime::control::THROUGH_GATEWAY;
use k2mpi_topology::check::Walker;
use k2mpi_topology::{Device, End, LinkKind, NodeId, Plan, Topology};

use super::event_queue::{Time, nanos};
use super::network::{Medium, Network, Path};

/// The network of a topology.
pub struct Routes {
    pub network: Network,
    costs: Costs,
    srio: LinkCosts,
    hyperlink: LinkCosts,
    /// The link that leaves each port.
    cables: BTreeMap<(LinkKind, End), usize>,
    /// By node: the Ethernet out of it, the Ethernet into it, and a gateway's core on it.
    of_nodes: Vec<[usize; 3]>,
}

impl Routes {
    pub fn new(topology: &Topology, costs: &Costs) -> Self {
        let (mut network, mut cables, rates) =
            (Network::default(), BTreeMap::new(), topology.rates());
        let srio = costs.srio(rates.srio_lanes, rates.srio_megabaud);
        let hyperlink = costs.hyperlink(rates.hyperlink_megabaud);
        for link in topology.links() {
            let medium =
                Medium::Packets(if link.kind == LinkKind::Srio { srio } else { hyperlink });
            for (near, far) in link.directions() {
                let [from, to] = [near, far].map(|end| topology.name(end.device));
                let name = format!("the {} link from {from}:{} to {to}", link.kind, near.port);
                cables.insert((link.kind, near), network.add_link(name, medium));
            }
        }
        let ethernet = Medium::Store { rate: costs.tcp_rate, delay: 0 };
        // A gateway checks each byte, and then copies it with a new checksum.
        let passes =
            1.0 / f64::from(costs.summed_copy_rate()) + 1.0 / f64::from(costs.checksum_rate);
        let delay = nanos(costs.receive_ns) + nanos(costs.send_ns);
        let gateway = Medium::Store { rate: (passes.recip() as u32).max(1), delay };
        let of_nodes = topology.nodes().iter().map(|node| {
            [("Ethernet from", ethernet), ("Ethernet to", ethernet), ("gateway on", gateway)]
                .map(|(what, medium)| network.add_link(format!("the {what} {}", node.name), medium))
        });
        let of_nodes = of_nodes.collect();
        Self { network, costs: costs.clone(), srio, hyperlink, cables, of_nodes }
    }

    /// For how long the link that leaves a port has been in use.
    pub fn busy_time(&self, port: (LinkKind, End)) -> Time {
        self.cables.get(&port).map_or(0, |&link| self.network.links[link].busy)
    }

    /// The paths between two ranks, widest first. There is at least one. `ends` has the node of each,
    /// and its name for the transport between them.
    pub fn paths(&self, plan: &Plan, walker: &Walker, ends: [(NodeId, &str); 2]) -> Vec<Path> {
        let [(from, outward), (to, inward)] = ends;
        let through = outward.split_once(THROUGH_GATEWAY).and_then(|(first, gateway)| {
            let (second, _) = inward.split_once(THROUGH_GATEWAY)?;
            Some((first, plan.topology().find_node(gateway).ok()?, second))
        });
        let Some((first, gateway, second)) = through else {
            return self.direct_paths(plan, walker, from, to, outward);
        };
        let mut path = self.direct_paths(plan, walker, from, gateway, first).swap_remove(0);
        let rest = self.direct_paths(plan, walker, gateway, to, second).swap_remove(0);
        path.links.push(self.of_nodes[usize::from(gateway.0)][2]);
        path.links.extend(rest.links);
        path.latency += rest.setup + rest.latency;
        vec![path]
    }

    fn direct_paths(
        &self,
        plan: &Plan,
        walker: &Walker,
        from: NodeId,
        to: NodeId,
        transport: &str,
    ) -> Vec<Path> {
        let uses = |name| from != to && transport.split('+').any(|it| it == name);
        let mut paths = Vec::new();
        if uses("hlink") {
            let routes = plan.node(from).hyperlink.iter().flat_map(|it| &it.routes);
            for route in routes.filter(|it| it.to == to) {
                let leaving = |node, port| (LinkKind::Hyperlink, Device::Node(node).port(port));
                let first = leaving(from, route.port);
                let far = plan.topology().far_end(first.0, first.1);
                let second = route.relay.zip(far).map(|(relay, far)| leaving(relay, 1 - far.port));
                paths.push(self.path(self.hyperlink, [first].into_iter().chain(second)));
                // The BTL gives a diagonal half as much, since its receiver must read.
                paths.last_mut().into_iter().for_each(|it| it.weight /= it.links.len() as u64);
            }
        }
        for hops in walker.requests(from, to).flatten().filter(|_| uses("srio")) {
            paths.push(Path {
                first_packet: Some((self.srio.packet_bytes, self.costs.srio_first_packet_rate)),
                needs_checksums: hops.len() > 1,
                ..self.path(self.srio, hops.iter().map(|hop| (LinkKind::Srio, hop.from)))
            });
        }
        if paths.is_empty() {
            let [out, into] = [from, to].map(|node| self.of_nodes[usize::from(node.0)]);
            let links = if from == to { Vec::new() } else { vec![out[0], into[1]] };
            let latency = match transport {
                "self" => 0,
                "tcp" => self.costs.tcp_latency_ns,
                // A pair that has lost its route is tunnelled.
                _ if from != to => self.costs.tcp_latency_ns,
                _ => self.costs.sm_latency_ns,
            };
            paths.push(Path { links, latency: nanos(latency), weight: 1, ..Path::default() });
        }
        paths.sort_by_key(|it| std::cmp::Reverse(it.weight));
        paths
    }

    fn path(&self, costs: LinkCosts, ports: impl Iterator<Item = (LinkKind, End)>) -> Path {
        Path {
            links: ports.map(|port| self.cables[&port]).collect(),
            setup: nanos(costs.setup_ns),
            latency: nanos(costs.latency_ns),
            weight: 2 * u64::from(costs.rate()),
            ..Path::default()
        }
    }
}
