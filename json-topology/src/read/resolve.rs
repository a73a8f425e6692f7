//! Comparing the devices' declarations: unique names, links with two ends, one whole fabric.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Display;

use super::declared::{self, Declared};
use super::source::SourceFile;
use super::values::clipped;
use crate::error::{some_of, suggestion};
use crate::{
    Device, Diagnostic, End, Endpoint, EndpointId, Link, LinkKind, Node, NodeId, Switch, SwitchId,
    Topology, Wiring, limits,
};

/// A link as one of its ends declares it.
#[derive(Clone, Copy)]
struct HalfLink {
    port: u8,
    far_port: Option<u8>,
    at: usize,
}

/// Keyed by the link's kind, the declaring device, and its peer.
type HalfLinks = BTreeMap<(LinkKind, Device, Device), Vec<HalfLink>>;

pub(super) fn resolve(source: &SourceFile, declared: Declared) -> Topology {
    let nodes =
        declared.nodes.iter().zip(0..).map(|(it, id)| (Device::Node(NodeId(id)), &it.device));
    let switches =
        declared.switches.iter().zip(0..).map(|(it, id)| (Device::Switch(SwitchId(id)), it));
    let endpoints = declared.endpoints.iter().zip(0..);
    let endpoints = endpoints.map(|(it, id)| (Device::Endpoint(EndpointId(id)), &it.device));
    let devices = nodes.chain(endpoints).chain(switches).collect();
    let mut resolver = Resolver { source, declared: &declared, devices, warnings: Vec::new() };

    if declared.rates.hyperlink_megabaud > 6250 {
        let message = "TI advises at most 6.25 Gbaud for Hyperlink; k2mpi can use a faster link \
                       that is already up, but cannot start one";
        resolver.warnings.push(source.diagnostic(declared.hyperlink_rate_at, message.into()));
    }
    let by_name = resolver.unique_names();
    let halves = resolver.halves(&by_name);
    let wiring = Wiring {
        rates: declared.rates,
        nodes: declared.nodes.iter().map(node).collect(),
        endpoints: declared.endpoints.iter().map(endpoint).collect(),
        switches: declared.switches.iter().map(switch).collect(),
        links: resolver.links(&halves),
    };
    if wiring.links.len() > limits::LINKS {
        source.problem(0, || format!("over the limit of {} links", limits::LINKS));
    }
    let mut topology = Topology::assemble(&source.origin, wiring, declared.hyperlink);
    resolver.check_connected(&topology, &halves);
    resolver.check_endpoints_are_cabled(&halves);
    topology.warnings = resolver.warnings;
    topology
}

fn node(declared: &declared::Node) -> Node {
    let plain = Node::new(&declared.cartridge, &declared.device.name.value);
    Node {
        hostname: declared.hostname.as_ref().map_or(plain.hostname, |it| it.value.clone()),
        module: declared.module.clone().unwrap_or(plain.module),
        srio_id: declared.srio_id.map(|id| id.value),
        ..plain
    }
}

fn endpoint(declared::Endpoint { device, srio_id }: &declared::Endpoint) -> Endpoint {
    let srio_id = srio_id.map_or(0, |id| id.value);
    Endpoint { name: device.name.value.clone(), srio_id, ports: port_count(device) }
}

fn switch(declared: &declared::Device) -> Switch {
    Switch { name: declared.name.value.clone(), ports: port_count(declared) }
}

fn port_count(declared: &declared::Device) -> u8 {
    declared.ports.keys().map(|&(_, port)| port + 1).max().unwrap_or(0)
}

struct Resolver<'a> {
    source: &'a SourceFile,
    declared: &'a Declared,
    devices: BTreeMap<Device, &'a declared::Device>,
    warnings: Vec<Diagnostic>,
}

impl<'a> Resolver<'a> {
    fn name(&self, device: Device) -> &'a str {
        &self.devices[&device].name.value
    }

    /// Reports each of `items` (a value and its place) that an earlier one has already taken.
    fn unique<T: Ord + Display>(&self, what: &str, items: impl Iterator<Item = (T, usize)>) {
        let mut first_places = BTreeMap::new();
        for (item, at) in items {
            match first_places.entry(item) {
                Entry::Vacant(free) => drop(free.insert(at)),
                Entry::Occupied(first) => self.source.problem(at, || {
                    let (item, line) = (first.key(), self.source.line(*first.get()));
                    format!("the {what} {item} is repeated: line {line} has it too")
                }),
            }
        }
    }

    fn unique_names(&self) -> BTreeMap<&'a str, Device> {
        let Declared { cartridges, nodes, endpoints, .. } = self.declared;
        self.unique("cartridge name", cartridges.iter().map(|it| (&it.value, it.at)));
        self.unique("name", self.devices.values().map(|it| (&it.name.value, it.name.at)));
        let ids = nodes
            .iter()
            .map(|it| it.srio_id)
            .chain(endpoints.iter().map(|it| it.srio_id))
            .flatten();
        self.unique("srio_id", ids.map(|it| (it.value, it.at)));
        let by_name: BTreeMap<_, _> =
            self.devices.keys().rev().map(|&device| (self.name(device), device)).collect();

        let hostnames = nodes.iter().filter_map(|node| Some((node, node.hostname.as_ref()?)));
        self.unique("hostname", hostnames.clone().map(|(_, it)| (it.value.to_lowercase(), it.at)));
        for (node, host) in hostnames {
            if host.value != node.device.name.value && by_name.contains_key(&*host.value) {
                let message = || format!("the hostname {} is the name of another node", host.value);
                self.source.problem(host.at, message);
            }
        }
        by_name
    }

    fn halves(&self, by_name: &BTreeMap<&str, Device>) -> HalfLinks {
        let rates = self.declared.rates;
        let mut halves = HalfLinks::new();
        for (&device, declared) in &self.devices {
            let name = self.name(device);
            if by_name[name] != device {
                continue;
            }
            for (&(kind, port), placed) in &declared.ports {
                let (Some(peer), at) = (&placed.value, placed.at) else { continue };
                let on_soc = kind == LinkKind::Srio && device.node().is_some();
                if on_soc && !rates.srio_ports().any(|exists| exists == port) {
                    self.source.problem(at, || {
                        let lanes = rates.srio_lanes;
                        let has = if lanes == 2 { "ports 0 and 2" } else { "port 0" };
                        format!("{name} has no port {port}: with {lanes} lanes a link, only {has}")
                    });
                }
                match by_name.get(&*peer.name) {
                    None if self.declared.incomplete => {}
                    None => self.source.problem(at, || {
                        let hint = suggestion(&peer.name, by_name.keys().copied());
                        format!("unknown peer {:?}{hint}", clipped(&peer.name))
                    }),
                    Some(&far) if far == device => {
                        self.source.problem(at, || format!("{name} is cabled to itself"));
                    }
                    Some(far) if kind == LinkKind::Hyperlink && far.node().is_none() => {
                        let what = if far.is_switch() { "a switch" } else { "an endpoint" };
                        let message = || format!("{} is {what}: it has no Hyperlink", peer.name);
                        self.source.problem(at, message);
                    }
                    Some(Device::Endpoint(_)) if device.is_endpoint() => {
                        self.source.problem(at, || {
                            format!("no node can use a link between the endpoints {name} and {}; leave it out", peer.name)
                        });
                    }
                    Some(&far) => {
                        let half = HalfLink { port, far_port: peer.port, at };
                        halves.entry((kind, device, far)).or_default().push(half);
                    }
                }
            }
        }
        halves
    }

    /// Pairs each half-link with one from the far end.
    fn links(&mut self, halves: &HalfLinks) -> Vec<Link> {
        let mut links = Vec::new();
        for (&(kind, a, b), ours) in halves {
            let theirs = halves.get(&(kind, b, a));
            if b < a && theirs.is_some() {
                continue;
            }
            let (mut ours, mut theirs) = (ours.clone(), theirs.cloned().unwrap_or_default());
            let link =
                |x: HalfLink, y: HalfLink| Link { kind, ends: [a.port(x.port), b.port(y.port)] };
            let named = |x: HalfLink, y: HalfLink| x.far_port.is_some() || y.far_port.is_some();
            links.extend(take_pairs(&mut ours, &mut theirs, named).map(|(x, y)| link(x, y)));
            let guessed: Vec<_> = take_pairs(&mut ours, &mut theirs, |_, _| true).collect();
            if let [(first, far), _, ..] = guessed[..] {
                let (a, b) = (self.name(a), self.name(b));
                let message = format!(
                    "several {kind} links join {a} and {b}, and are paired in port order; \
                     write \"{b}:{}\" to name a far port",
                    far.port
                );
                self.warnings.push(self.source.diagnostic(first.at, message));
            }
            links.extend(guessed.into_iter().map(|(x, y)| link(x, y)));
            ours.iter().for_each(|half| self.one_sided(kind, a.port(half.port), b, half));
            theirs.iter().for_each(|half| self.one_sided(kind, b.port(half.port), a, half));
        }
        links.sort_unstable();
        links
    }

    fn one_sided(&self, kind: LinkKind, near: End, far: Device, half: &HalfLink) {
        if self.devices[&far].incomplete {
            return;
        }
        self.source.problem(half.at, || {
            let (name, port, peer) = (self.name(near.device), near.port, self.name(far));
            let line = self.source.line(self.devices[&far].name.at);
            let which = half.far_port.map_or_else(String::new, |far| format!(" on port {far}"));
            format!(
                "only one end declares this link: {kind} port {port} of {name} names {peer}, \
                 but {peer} (line {line}) has no link back to it{which}"
            )
        });
    }

    /// Reports parts that no link joins to the rest. A faulty link has been reported already, so it
    /// counts as a link here.
    fn check_connected(&self, topology: &Topology, halves: &HalfLinks) {
        let unread = self.declared.incomplete || self.devices.values().any(|it| it.incomplete);
        let components = topology.components(&[LinkKind::Srio, LinkKind::Hyperlink]);
        let [main, others @ ..] = &components[..] else { return };
        for component in others.iter().filter(|_| !unread) {
            let inside = |device| component.binary_search(device).is_ok();
            let repeats_name = |&device: &Device| {
                self.devices.range(..device).any(|(_, it)| it.name.value == self.name(device))
            };
            let (to_endpoints, faulty): (Vec<&(_, Device, Device)>, Vec<_>) = (halves.keys())
                .filter(|(_, a, b)| inside(a) != inside(b))
                .partition(|(_, a, b)| a.is_endpoint() || b.is_endpoint());
            if !faulty.is_empty() || component.iter().any(repeats_name) {
                continue;
            }
            self.source.problem(self.devices[&component[0]].name.at, || {
                let names = some_of(component.iter().map(|&device| self.name(device)));
                let rest = self.name(main[0]);
                let note = if to_endpoints.is_empty() { "" } else { " (endpoints never forward)" };
                format!("the fabric is disconnected: no links lead from {names} to {rest}{note}")
            });
        }
    }

    fn check_endpoints_are_cabled(&self, halves: &HalfLinks) {
        for (&device, declared) in self.devices.iter().filter(|(it, _)| it.is_endpoint()) {
            let names_a_peer = declared.ports.values().any(|it| it.value.is_some());
            if !names_a_peer && !declared.incomplete && halves.keys().all(|it| it.2 != device) {
                let message = || format!("the endpoint {} has no link", self.name(device));
                self.source.problem(declared.name.at, message);
            }
        }
    }
}

/// Removes the pairs that agree on their ports and are `wanted`, lowest ports first.
fn take_pairs(
    ours: &mut Vec<HalfLink>,
    theirs: &mut Vec<HalfLink>,
    wanted: impl Fn(HalfLink, HalfLink) -> bool,
) -> std::vec::IntoIter<(HalfLink, HalfLink)> {
    let allows = |x: HalfLink, y: HalfLink| x.far_port.is_none_or(|port| port == y.port);
    let mut pairs = Vec::new();
    ours.retain(|&x| {
        let partner = theirs.iter().position(|&y| allows(x, y) && allows(y, x) && wanted(x, y));
        pairs.extend(partner.map(|index| (x, theirs.remove(index))));
        partner.is_none()
    });
    pairs.into_iter()
}
