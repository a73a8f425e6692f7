//! The topology file as types: the source of its JSON Schema, and of the files that we write.
//!
//! Reading does not go through these types, because it keeps positions and carries on after an
//! error. It does take the keys that it knows from their schema, so the two cannot drift apart.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::wiring::{HYPERLINK_PORTS, SRIO_PORTS};
use crate::{Device, End, EndpointId, Error, LinkKind, NodeId, Rates, SwitchId, Wiring};

/// The version of the format that this build reads and writes.
pub(crate) const VERSION: u32 = 1;

/// The widths that an SRIO link can have.
pub(crate) const SRIO_LANES: [u8; 3] = [1, 2, 4];

/// The rates that the SRIO SerDes has settings for.
pub(crate) const SRIO_GBAUD: [f64; 4] = [1.25, 2.5, 3.125, 5.0];

/// The rates that the Hyperlink SerDes has settings for.
pub(crate) const HYPERLINK_GBAUD: [f64; 5] = [3.125, 5.0, 6.25, 10.0, 12.5];

/// How a cluster of K2H SoCs is cabled.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "k2mpi topology", deny_unknown_fields)]
pub(crate) struct File<'a> {
    /// Where an editor finds this schema.
    #[serde(rename = "$schema", skip_serializing_if = "Option::is_none")]
    schema: Option<&'a str>,
    /// The version of this format.
    #[schemars(range(min = 1, max = VERSION))]
    format: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    srio: Option<Srio>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hyperlink: Option<Hyperlink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    switches: Option<Vec<Switch<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    endpoints: Option<Vec<Endpoint<'a>>>,
    cartridges: Vec<Cartridge<'a>>,
}

/// The settings of all SRIO links.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Srio {
    /// Lanes a link. A node has ports 0 to 3 with one (the default), 0 and 2 with two, 0 with four.
    #[schemars(extend("enum" = SRIO_LANES))]
    lanes: Option<u8>,
    /// The rate of a lane; 3.125 by default.
    #[schemars(extend("enum" = SRIO_GBAUD))]
    gbaud: Option<f64>,
}

/// The settings of all Hyperlinks.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Hyperlink {
    /// The rate of each of the four lanes; 6.25 by default.
    #[schemars(extend("enum" = HYPERLINK_GBAUD))]
    gbaud: Option<f64>,
}

/// An external SRIO switch.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Switch<'a> {
    name: &'a str,
    connections: Vec<Port>,
}

/// An SRIO device that is not a K2H, such as an FPGA. It never forwards, and nothing programs it.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Endpoint<'a> {
    name: &'a str,
    /// The SRIO device ID that it has.
    #[schemars(range(max = 0xFFFE))]
    srio_id: u16,
    connections: Vec<Port>,
}

/// A board and the SoCs on it.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Cartridge<'a> {
    name: &'a str,
    nodes: Vec<Node<'a>>,
}

/// One SoC.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Node<'a> {
    name: &'a str,
    /// Its SRIO ports, 0 to 3.
    connections: Option<Vec<Port>>,
    /// Its Hyperlink ports, 0 and 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    hyperlink: Option<Vec<Port>>,
    /// Its name on the network; by default, `name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<&'a str>,
    /// Its SRIO device ID; by default, one that the planner picks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 0xFFFE))]
    srio_id: Option<u16>,
    /// Its group of close neighbours; by default, its cartridge.
    #[serde(skip_serializing_if = "Option::is_none")]
    module: Option<&'a str>,
}

/// A port and what it is cabled to: "none", "NAME", or "NAME:PORT" to give the far port too.
#[derive(Serialize, JsonSchema)]
#[schemars(extend("propertyNames" = {"pattern": "^port[0-9]+$"}))]
struct Port(BTreeMap<String, Option<String>>);

/// The JSON Schema of a topology file.
pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(File).as_value())
}

/// The keys that an object of type `T` may have.
pub(crate) fn keys<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let properties = schema.get("properties").and_then(|value| value.as_object());
    properties.into_iter().flat_map(|map| map.keys().cloned()).collect()
}

/// Writes a topology file, a node to a line.
pub(crate) fn to_json(wiring: &Wiring) -> Result<String, Error> {
    Ok(crate::json::lines(
        &Writer::new(wiring)?.file(),
        &["switches", "endpoints", "cartridges", "nodes"],
    ))
}

struct Writer<'a> {
    wiring: &'a Wiring,
    peers: BTreeMap<(LinkKind, End), String>,
}

impl<'a> Writer<'a> {
    fn new(wiring: &'a Wiring) -> Result<Self, Error> {
        let mut cables = BTreeMap::new();
        let directions =
            || wiring.links.iter().flat_map(|link| link.directions().map(|ends| (link.kind, ends)));
        for (kind, (near, far)) in directions() {
            *cables.entry((kind, near.device, far.device)).or_insert(0) += 1;
        }
        let mut writer = Self { wiring, peers: BTreeMap::new() };
        for (kind, (near, far)) in directions() {
            let name = writer.owner(kind, far)?;
            let parallel = cables[&(kind, near.device, far.device)] > 1;
            let peer = if parallel { format!("{name}:{}", far.port) } else { name.to_owned() };
            if writer.peers.insert((kind, near), peer).is_some() {
                let (name, port) = (writer.owner(kind, near)?, near.port);
                return Err(Error::Argument(format!("{name} has two {kind} links on port {port}")));
            }
        }
        Ok(writer)
    }

    /// The name of the device that has this port.
    fn owner(&self, kind: LinkKind, end: End) -> Result<&'a str, Error> {
        let Wiring { nodes, endpoints, switches, .. } = self.wiring;
        let name = match end.device {
            Device::Node(NodeId(id)) => nodes.get(usize::from(id)).map(|node| &*node.name),
            Device::Endpoint(EndpointId(id)) => endpoints.get(usize::from(id)).map(|it| &*it.name),
            Device::Switch(SwitchId(id)) => switches.get(usize::from(id)).map(|it| &*it.name),
        };
        let name = name.filter(|_| end.port < self.port_count(kind, end.device));
        name.ok_or_else(|| Error::Argument(format!("a {kind} link ends nowhere: {end:?}")))
    }

    fn port_count(&self, kind: LinkKind, device: Device) -> u8 {
        match (kind, device) {
            (LinkKind::Srio, Device::Node(_)) => SRIO_PORTS,
            (LinkKind::Srio, Device::Endpoint(id)) => {
                self.wiring.endpoints[usize::from(id.0)].ports
            }
            (LinkKind::Srio, Device::Switch(id)) => self.wiring.switches[usize::from(id.0)].ports,
            (LinkKind::Hyperlink, Device::Node(_)) => HYPERLINK_PORTS,
            (LinkKind::Hyperlink, _) => 0,
        }
    }

    fn ports(&self, kind: LinkKind, device: Device) -> Vec<Port> {
        let port = |port| {
            let peer = self.peers.get(&(kind, device.port(port))).map_or("none", |peer| peer);
            Port(BTreeMap::from([(format!("port{port}"), Some(peer.to_owned()))]))
        };
        (0..self.port_count(kind, device)).map(port).collect()
    }

    fn file(&self) -> File<'a> {
        let Wiring { rates, nodes, endpoints, switches, links } = self.wiring;
        let any_hyperlink = links.iter().any(|link| link.kind == LinkKind::Hyperlink);
        let mut cartridges: Vec<Cartridge> = Vec::new();
        for (node, id) in nodes.iter().zip(0..=u16::MAX) {
            let device = Device::Node(NodeId(id));
            let entry = Node {
                name: &node.name,
                connections: Some(self.ports(LinkKind::Srio, device)),
                hyperlink: any_hyperlink.then(|| self.ports(LinkKind::Hyperlink, device)),
                hostname: (node.hostname != node.name).then_some(&*node.hostname),
                srio_id: node.srio_id,
                module: (node.module != node.cartridge).then_some(&*node.module),
            };
            match cartridges.last_mut() {
                Some(last) if last.name == node.cartridge => last.nodes.push(entry),
                _ => cartridges.push(Cartridge { name: &node.cartridge, nodes: vec![entry] }),
            }
        }
        let switches = switches.iter().zip(0..=u16::MAX).map(|(switch, id)| Switch {
            name: &switch.name,
            connections: self.ports(LinkKind::Srio, Device::Switch(SwitchId(id))),
        });
        let endpoints = endpoints.iter().zip(0..=u16::MAX).map(|(endpoint, id)| Endpoint {
            name: &endpoint.name,
            srio_id: endpoint.srio_id,
            connections: self.ports(LinkKind::Srio, Device::Endpoint(EndpointId(id))),
        });
        let usual = Rates::default();
        let gbaud = |megabaud| Some(f64::from(megabaud) / 1000.0);
        File {
            schema: None,
            format: Some(VERSION),
            srio: (rates.srio_lanes != usual.srio_lanes
                || rates.srio_megabaud != usual.srio_megabaud)
                .then(|| Srio { lanes: Some(rates.srio_lanes), gbaud: gbaud(rates.srio_megabaud) }),
            hyperlink: (rates.hyperlink_megabaud != usual.hyperlink_megabaud)
                .then(|| Hyperlink { gbaud: gbaud(rates.hyperlink_megabaud) }),
            switches: Some(switches.collect::<Vec<_>>()).filter(|all| !all.is_empty()),
            endpoints: Some(endpoints.collect::<Vec<_>>()).filter(|all| !all.is_empty()),
            cartridges,
        }
    }
}
