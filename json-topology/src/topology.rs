//! A validated fabric, and the questions that can be asked of it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;

use k2mpi_k2h::plan::{NodeId, SrioMap};

use crate::builtin::BUILTINS;
use crate::error::suggestion;
use crate::{
    Device, Diagnostic, End, Endpoint, EndpointId, Error, Link, LinkKind, Node, Rates, Switch,
    SwitchId, Wiring, format, read,
};

/// A fabric whose names are unique, and whose links are known at both ends.
#[derive(Clone, Debug)]
pub struct Topology {
    pub(crate) origin: String,
    pub(crate) wiring: Wiring,
    pub(crate) declares_hyperlink: bool,
    pub(crate) warnings: Vec<Diagnostic>,
    pub(crate) left_out: BTreeSet<Device>,
    far_ends: BTreeMap<(LinkKind, End), End>,
    /// Both ends of each [private cable](Self::is_private).
    private_ends: BTreeSet<End>,
}

impl Topology {
    /// Reads a file or, if there is none of that name, takes the built-in topology.
    pub fn load(file_or_builtin: impl AsRef<Path>) -> Result<Self, Error> {
        let path = file_or_builtin.as_ref();
        let origin = path.display().to_string();
        if !path.is_file()
            && let Some((name, text)) = BUILTINS.iter().find(|(name, _)| *name == origin)
        {
            return Self::parse(name, text.as_bytes());
        }
        match read::file(path) {
            Ok(bytes) => Self::parse(&origin, &bytes),
            Err(Error::Unreadable { cause, .. })
                if cause.kind() == ErrorKind::NotFound && !origin.contains('/') =>
            {
                Err(Error::Argument(format!(
                    "{origin}: no such file, and no built-in topology ({}) has that name{}",
                    Self::builtin_names().collect::<Vec<_>>().join(", "),
                    suggestion(origin.trim_end_matches(".json"), Self::builtin_names()),
                )))
            }
            Err(error) => Err(error),
        }
    }

    /// Reads the contents of a topology file. Messages call it `origin`.
    pub fn parse(origin: &str, bytes: &[u8]) -> Result<Self, Error> {
        read::topology(origin, bytes)
    }

    /// Validates `wiring`, by the same rules as a file.
    pub fn new(wiring: Wiring) -> Result<Self, Error> {
        Self::parse("wiring", format::to_json(&wiring)?.as_bytes())
    }

    pub(crate) fn assemble(origin: &str, wiring: Wiring, declares_hyperlink: bool) -> Self {
        let mut topology = Self {
            origin: origin.to_owned(),
            wiring,
            declares_hyperlink,
            warnings: Vec::new(),
            left_out: BTreeSet::new(),
            far_ends: BTreeMap::new(),
            private_ends: BTreeSet::new(),
        };
        topology.retain_links(|_| true);
        topology
    }

    /// The usable links of a map. A map has no names, so devices are called by their numbers.
    pub(crate) fn of_map(map: &SrioMap, usable: &[bool]) -> Self {
        let (nodes, first_switch) = (map.nodes() as u16, map.ids.len() as u16);
        let device =
            |number: u16| match (number.checked_sub(nodes), number.checked_sub(first_switch)) {
                (None, _) => Device::Node(NodeId(number)),
                (Some(endpoint), None) => Device::Endpoint(EndpointId(endpoint)),
                (_, Some(switch)) => Device::Switch(SwitchId(switch)),
            };
        let links = map.links.iter().zip(usable).filter(|(_, usable)| **usable).map(|(it, _)| {
            let ends = [device(it.from).port(it.port), device(it.to).port(it.to_port)];
            Link { kind: LinkKind::Srio, ends }
        });
        let switches = first_switch..map.links.last().map_or(0, |link| link.from + 1);
        let switch =
            |number| Switch { name: format!("switch {}", number - first_switch), ports: u8::MAX };
        let endpoint = |(number, id): (u16, &Option<u16>)| Endpoint {
            name: format!("endpoint {number}"),
            srio_id: id.unwrap_or(u16::MAX),
            ports: u8::MAX,
        };
        let wiring = Wiring {
            rates: Rates::default(),
            nodes: (0..nodes).map(|number| Node::new("", &format!("node {number}"))).collect(),
            endpoints: (0..).zip(&map.ids[map.nodes()..]).map(endpoint).collect(),
            switches: switches.map(switch).collect(),
            links: links.filter(|link| link.ends[0] < link.ends[1]).collect(),
        };
        Self::assemble("the fabric", wiring, false)
    }

    pub(crate) fn retain_links(&mut self, keep: impl FnMut(&Link) -> bool) {
        self.wiring.links.retain(keep);
        self.far_ends = (self.links().iter())
            .flat_map(|link| link.directions().map(|(near, far)| ((link.kind, near), far)))
            .collect();
        self.private_ends = self.find_private_ends();
    }

    fn find_private_ends(&self) -> BTreeSet<End> {
        let mut ends = BTreeSet::new();
        if self.endpoints().is_empty() {
            return ends;
        }
        let networks = self.components(&[LinkKind::Srio]);
        for endpoint in self.devices().filter(|it| it.is_endpoint()) {
            let mut entered = BTreeSet::new();
            for (port, far) in self.cabled(LinkKind::Srio, endpoint) {
                let network = networks.iter().position(|it| it.binary_search(&far.device).is_ok());
                if !entered.insert(network) {
                    ends.extend([endpoint.port(port), far]);
                }
            }
        }
        ends
    }

    /// Whether the SRIO cable at `end` is *private*: no table leads over it, so only a node at its
    /// other end uses it. Of an endpoint's cables into one network, all but the first are.
    pub(crate) fn is_private(&self, end: End) -> bool {
        self.private_ends.contains(&end)
    }

    /// A device's SRIO ports that tables may lead to, each with its far end.
    pub(crate) fn routed_ports(&self, device: Device) -> impl Iterator<Item = (u8, End)> {
        self.cabled(LinkKind::Srio, device).filter(|&(_, far)| !self.is_private(far))
    }

    /// The names that [`load`](Self::load) knows.
    pub fn builtin_names() -> impl Iterator<Item = &'static str> {
        BUILTINS.iter().map(|&(name, _)| name)
    }

    /// Takes hostnames from TI's `srio_hosts` table.
    pub fn with_hosts(mut self, srio_hosts: impl AsRef<Path>) -> Result<Self, Error> {
        let path = srio_hosts.as_ref();
        read::hosts(&path.display().to_string(), &read::file(path)?, &mut self.wiring.nodes)?;
        Ok(self)
    }

    /// The topology as a file.
    pub fn to_json(&self) -> String {
        format::to_json(&self.wiring).expect("a topology's links are all on ports of its own")
    }

    /// The file or built-in name that it came from.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The ambiguities in the file, and how each was resolved.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// Its parts. Links are sorted, and each has its lower end first.
    pub fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    /// How wide and fast the links are.
    pub fn rates(&self) -> Rates {
        self.wiring.rates
    }

    /// Whether any node has a `hyperlink` key. If none has, the file says nothing of Hyperlink.
    pub fn declares_hyperlink(&self) -> bool {
        self.declares_hyperlink
    }

    /// The nodes in file order, indexed by [`NodeId`].
    pub fn nodes(&self) -> &[Node] {
        &self.wiring.nodes
    }

    /// The number of a node's module. Modules count from 0, in the order in which the file meets them.
    pub fn module_number(&self, node: NodeId) -> u32 {
        let module = &self.node(node).module;
        let earlier = self.nodes().iter().map(|it| &it.module).take_while(|&it| it != module);
        earlier.collect::<BTreeSet<_>>().len() as u32
    }

    /// Every node's ID, in file order.
    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes().len() as u16).map(NodeId)
    }

    /// One node.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes()[usize::from(id.0)]
    }

    /// The node that has this name or hostname.
    pub fn find_node(&self, name: &str) -> Result<NodeId, Error> {
        let by_name = || self.node_ids().find(|&id| self.node(id).name == name);
        let by_hostname =
            || self.node_ids().find(|&id| self.node(id).hostname.eq_ignore_ascii_case(name));
        by_name().or_else(by_hostname).ok_or_else(|| {
            let known = self.nodes().iter().flat_map(|node| [&*node.name, &*node.hostname]);
            let hint = suggestion(name, known);
            Error::Argument(format!("{} has no node called \"{name}\"{hint}", self.origin))
        })
    }

    /// The switches in file order, indexed by [`SwitchId`].
    pub fn switches(&self) -> &[Switch] {
        &self.wiring.switches
    }

    /// The endpoints in file order, indexed by [`EndpointId`].
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.wiring.endpoints
    }

    /// The numbers by which plans know the endpoints. They follow the nodes' own.
    pub fn endpoint_numbers(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        let first = self.nodes().len() as u16;
        (first..first + self.endpoints().len() as u16).map(NodeId)
    }

    /// The node or endpoint that plans know by `number`.
    pub fn numbered(&self, number: NodeId) -> Device {
        let endpoint = number.0.checked_sub(self.nodes().len() as u16);
        endpoint.map_or(Device::Node(number), |it| Device::Endpoint(EndpointId(it)))
    }

    /// The number by which plans know a node or an endpoint.
    pub(crate) fn number(&self, device: Device) -> Option<NodeId> {
        (!device.is_switch()).then(|| NodeId(self.position(device) as u16))
    }

    /// The name of each node and endpoint, by its number.
    pub fn names_by_number(&self) -> Vec<String> {
        let devices = self.devices().filter(|it| !it.is_switch());
        devices.map(|device| self.name(device).to_owned()).collect()
    }

    /// All nodes, then all endpoints, then all switches.
    pub fn devices(&self) -> impl Iterator<Item = Device> + use<> {
        let switches = (0..self.switches().len() as u16).map(|id| Device::Switch(SwitchId(id)));
        let endpoints =
            (0..self.endpoints().len() as u16).map(|id| Device::Endpoint(EndpointId(id)));
        self.node_ids().map(Device::Node).chain(endpoints).chain(switches)
    }

    /// Where `device` comes in [`devices`](Self::devices).
    pub(crate) fn position(&self, device: Device) -> usize {
        match device {
            Device::Node(NodeId(id)) => id.into(),
            Device::Endpoint(EndpointId(id)) => self.nodes().len() + usize::from(id),
            Device::Switch(SwitchId(id)) => {
                self.nodes().len() + self.endpoints().len() + usize::from(id)
            }
        }
    }

    /// What the file calls a device.
    pub fn name(&self, device: impl Into<Device>) -> &str {
        match device.into() {
            Device::Node(id) => &self.node(id).name,
            Device::Endpoint(EndpointId(id)) => &self.endpoints()[usize::from(id)].name,
            Device::Switch(SwitchId(id)) => &self.switches()[usize::from(id)].name,
        }
    }

    /// Whether [`without`](Self::without) has taken it out.
    pub fn is_left_out(&self, device: impl Into<Device>) -> bool {
        self.left_out.contains(&device.into())
    }

    /// Each cable, once.
    pub fn links(&self) -> &[Link] {
        &self.wiring.links
    }

    /// What a port is cabled to.
    pub fn far_end(&self, kind: LinkKind, near: End) -> Option<End> {
        self.far_ends.get(&(kind, near)).copied()
    }

    /// A device's cabled ports in rising order, each with its far end.
    pub fn cabled(
        &self,
        kind: LinkKind,
        device: impl Into<Device>,
    ) -> impl Iterator<Item = (u8, End)> {
        let device = device.into();
        let ports = (kind, device.port(0))..=(kind, device.port(u8::MAX));
        self.far_ends.range(ports).map(|(&(_, near), &far)| (near.port, far))
    }

    /// The connected components under links of these kinds, largest first. Endpoints join nothing,
    /// and are in none.
    pub(crate) fn components(&self, kinds: &[LinkKind]) -> Vec<Vec<Device>> {
        let mut seen = self.left_out.clone();
        seen.extend(self.devices().filter(|it| it.is_endpoint()));
        let mut components = Vec::new();
        for first in self.devices() {
            if !seen.insert(first) {
                continue;
            }
            let (mut component, mut pending) = (Vec::new(), vec![first]);
            while let Some(device) = pending.pop() {
                component.push(device);
                let ends = kinds.iter().flat_map(|&kind| self.cabled(kind, device));
                pending.extend(ends.map(|(_, far)| far.device).filter(|&far| seen.insert(far)));
            }
            component.sort_unstable();
            components.push(component);
        }
        components.sort_by_key(|component| std::cmp::Reverse(component.len()));
        components
    }
}
