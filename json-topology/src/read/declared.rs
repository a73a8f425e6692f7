//! Reads each device's own declaration from the tree. `resolve` then compares them with each other.

use std::collections::BTreeMap;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use super::source::SourceFile;
use super::values::{Fields, Located, clipped, plain_key, scalar};
use crate::error::suggestion;
use crate::format::{self, keys};
use crate::wiring::{HYPERLINK_PORTS, SRIO_PORTS};
use crate::{LinkKind, Rates, limits};

#[derive(Default)]
pub(super) struct Declared {
    pub rates: Rates,
    /// Where the file gives the rate of Hyperlink.
    pub hyperlink_rate_at: usize,
    pub cartridges: Vec<Located<String>>,
    pub nodes: Vec<Node>,
    pub endpoints: Vec<Endpoint>,
    pub switches: Vec<Device>,
    pub hyperlink: bool,
    /// Some device could not be read, so a peer that seems unknown may be that one.
    pub incomplete: bool,
}

pub(super) struct Node {
    pub device: Device,
    pub cartridge: String,
    pub hostname: Option<Located<String>>,
    pub module: Option<String>,
    pub srio_id: Option<Located<u16>>,
}

pub(super) struct Endpoint {
    pub device: Device,
    /// Absent only if the file has a problem there.
    pub srio_id: Option<Located<u16>>,
}

pub(super) struct Device {
    pub name: Located<String>,
    /// Every port that it mentions.
    pub ports: BTreeMap<(LinkKind, u8), Located<Option<Peer>>>,
    /// Part of it could not be read, so a link that it seems to lack may be there.
    pub incomplete: bool,
}

pub(super) struct Peer {
    pub name: String,
    pub port: Option<u8>,
}

pub(super) fn read(source: &SourceFile, tree: &Value) -> Option<Declared> {
    let file_keys = keys::<format::File>();
    let file = source.fields(tree, "a topology", &file_keys)?;
    if let Some(value) = file.get("format") {
        let version = source.integer(value, "format", u16::MAX)?;
        if u32::from(version) != format::VERSION {
            source.problem(value.start(), || {
                format!("the file has format {version}, and this k2mpi reads {}", format::VERSION)
            });
            return None;
        }
    }
    let (rates, hyperlink_rate_at) = rates(source, &file);
    let incomplete = file.has_unknown_keys();
    let declared = Declared { rates, hyperlink_rate_at, incomplete, ..Declared::default() };
    let mut reader = Reader { source, node_keys: keys::<format::Node>(), declared };
    let cartridges = file.require("cartridges")?;
    reader.cartridges(source.list(cartridges, "cartridges")?)?;
    if let Some(switches) = file.get("switches") {
        reader.switches(source.list(switches, "switches")?)?;
    }
    if let Some(endpoints) = file.get("endpoints") {
        reader.endpoints(source.list(endpoints, "endpoints")?)?;
    }
    if reader.declared.nodes.is_empty() && source.is_clean() {
        source.problem(cartridges.start(), || "the topology has no nodes".into());
    }
    Some(reader.declared)
}

fn rates(source: &SourceFile, file: &Fields) -> (Rates, usize) {
    let mut rates = Rates::default();
    let megabaud = |settings: &Fields, choices: &[f64]| {
        let gbaud = source.one_of(settings.get("gbaud")?, "gbaud", choices)?;
        Some((gbaud * 1000.0) as u16)
    };
    let srio_keys = keys::<format::Srio>();
    if let Some(srio) = file.get("srio").and_then(|it| source.fields(it, "srio", &srio_keys)) {
        let lanes =
            srio.get("lanes").and_then(|it| source.one_of(it, "lanes", &format::SRIO_LANES));
        rates.srio_lanes = lanes.unwrap_or(rates.srio_lanes);
        rates.srio_megabaud = megabaud(&srio, &format::SRIO_GBAUD).unwrap_or(rates.srio_megabaud);
    }
    let hyperlink_keys = keys::<format::Hyperlink>();
    let hyperlink =
        file.get("hyperlink").and_then(|it| source.fields(it, "hyperlink", &hyperlink_keys));
    if let Some(rate) = hyperlink.as_ref().and_then(|it| megabaud(it, &format::HYPERLINK_GBAUD)) {
        rates.hyperlink_megabaud = rate;
    }
    (rates, hyperlink.and_then(|it| it.get("gbaud")).map_or(0, |it| it.start()))
}

struct Reader<'a> {
    source: &'a SourceFile,
    node_keys: Vec<String>,
    declared: Declared,
}

impl Reader<'_> {
    /// Gives up at the limit on nodes.
    fn cartridges(&mut self, cartridges: &[Value]) -> Option<()> {
        let source = self.source;
        let cartridge_keys = keys::<format::Cartridge>();
        for value in cartridges {
            let fields = source.fields(value, "a cartridge", &cartridge_keys);
            let require = |key| fields.as_ref()?.require(key);
            let name = require("name").and_then(|it| source.name(it, "the cartridge name"));
            let nodes = require("nodes").and_then(|it| source.list(it, "nodes"));
            self.declared.incomplete |= nodes.is_none();
            for value in nodes.unwrap_or_default() {
                self.within_limit(value, self.declared.nodes.len(), limits::NODES, "nodes")?;
                match self.node(value, name.as_ref().map_or("", |name| &name.value)) {
                    Some(node) => self.declared.nodes.push(node),
                    None => self.declared.incomplete = true,
                }
            }
            self.declared.cartridges.extend(name);
        }
        Some(())
    }

    /// Gives up at the limit on switches.
    fn switches(&mut self, switches: &[Value]) -> Option<()> {
        let switch_keys = keys::<format::Switch>();
        for value in switches {
            self.within_limit(value, self.declared.switches.len(), limits::SWITCHES, "switches")?;
            let switch = self.source.fields(value, "a switch", &switch_keys).and_then(|fields| {
                let mut device = self.device(&fields, "the switch name")?;
                let ports = fields.require("connections");
                self.ports(&mut device, LinkKind::Srio, ports, limits::SWITCH_PORTS);
                Some(device)
            });
            self.declared.incomplete |= switch.is_none();
            self.declared.switches.extend(switch);
        }
        Some(())
    }

    /// Gives up at the limit on endpoints.
    fn endpoints(&mut self, endpoints: &[Value]) -> Option<()> {
        let endpoint_keys = keys::<format::Endpoint>();
        for value in endpoints {
            let (count, nodes) = (self.declared.endpoints.len(), self.declared.nodes.len());
            self.within_limit(value, count, limits::ENDPOINTS, "endpoints")?;
            self.within_limit(value, nodes + count, limits::NODES, "nodes and endpoints")?;
            let endpoint =
                self.source.fields(value, "an endpoint", &endpoint_keys).and_then(|fields| {
                    let mut device = self.device(&fields, "the endpoint name")?;
                    let ports = fields.require("connections");
                    device.incomplete |= ports.is_none();
                    self.ports(&mut device, LinkKind::Srio, ports, limits::ENDPOINT_PORTS);
                    Some(Endpoint {
                        device,
                        srio_id: fields.require("srio_id").and_then(|id| self.srio_id(id)),
                    })
                });
            self.declared.incomplete |= endpoint.is_none();
            self.declared.endpoints.extend(endpoint);
        }
        Some(())
    }

    fn within_limit(&self, next: &Value, count: usize, limit: usize, what: &str) -> Option<()> {
        if count == limit {
            self.source.problem(next.start(), || format!("over the limit of {limit} {what}"));
        }
        (count < limit).then_some(())
    }

    fn node(&mut self, value: &Value, cartridge: &str) -> Option<Node> {
        let source = self.source;
        let fields = source.fields(value, "a node", &self.node_keys)?;
        self.declared.hyperlink |= fields.get("hyperlink").is_some();
        let mut device = self.device(&fields, "the node name")?;
        self.ports(&mut device, LinkKind::Srio, fields.get("connections"), SRIO_PORTS);
        self.ports(&mut device, LinkKind::Hyperlink, fields.get("hyperlink"), HYPERLINK_PORTS);
        let name = |key, what| source.name(fields.get(key)?, what);
        Some(Node {
            device,
            cartridge: cartridge.to_owned(),
            hostname: name("hostname", "the hostname"),
            module: name("module", "the module name").map(|module| module.value),
            srio_id: fields.get("srio_id").and_then(|id| self.srio_id(id)),
        })
    }

    fn srio_id(&self, id: &Value) -> Option<Located<u16>> {
        // An unused forwarding entry matches the all-ones ID.
        Some(Located { value: self.source.integer(id, "srio_id", u16::MAX - 1)?, at: id.start() })
    }

    fn device(&self, fields: &Fields, what: &str) -> Option<Device> {
        let name = self.source.name(fields.require("name")?, what)?;
        Some(Device { name, ports: BTreeMap::new(), incomplete: fields.has_unknown_keys() })
    }

    fn ports(&self, device: &mut Device, kind: LinkKind, list: Option<&Value>, count: u8) {
        let Some(list) = list else { return };
        let elements = self.source.list(list, "the ports");
        device.incomplete |= elements.is_none();
        let given = elements.unwrap_or_default().iter();
        for element in given.filter(|element| !matches!(element, Value::NullKeyword(_))) {
            let Some(object) = self.source.object(element, "a port") else {
                device.incomplete = true;
                continue;
            };
            for property in &object.properties {
                let key = Located { value: property.name.as_str(), at: property.name.start() };
                let understood = self.port(device, kind, key, &property.value, count).is_some();
                device.incomplete |= !understood;
            }
        }
    }

    fn port(
        &self,
        device: &mut Device,
        kind: LinkKind,
        key: Located<&str>,
        peer: &Value,
        count: u8,
    ) -> Option<()> {
        let name = &device.name.value;
        let number = plain_key(key.value).strip_prefix("port").and_then(|n| n.parse::<u32>().ok());
        let Some(port) = number.and_then(|n| u8::try_from(n).ok()).filter(|&n| n < count) else {
            self.source.problem(key.at, || {
                let (word, last) = (clipped(key.value), count - 1);
                let known: Vec<_> = (0..count).map(|port| format!("port{port}")).collect();
                let hint = suggestion(word, known.iter().map(String::as_str));
                match number {
                    Some(n) => format!("{name} has no {kind} port {n}: they are 0 to {last}"),
                    None => format!("unknown key {word:?} where port0 to port{last} belong{hint}"),
                }
            });
            return None;
        };
        if device.ports.contains_key(&(kind, port)) {
            self.source.problem(key.at, || format!("{kind} port {port} of {name} is repeated"));
            return None;
        }
        device.ports.insert((kind, port), Located { value: self.peer(peer)?, at: peer.start() });
        Some(())
    }

    /// `Some(None)` is a port with no cable.
    fn peer(&self, value: &Value) -> Option<Option<Peer>> {
        let text = if matches!(value, Value::NullKeyword(_)) { Some("") } else { scalar(value) };
        let peer = text.and_then(|text| {
            if text.is_empty() || text.eq_ignore_ascii_case("none") {
                return Some(None);
            }
            let (name, port) = match text.split_once(':') {
                Some((name, port)) => {
                    (name, Some(plain_key(port).trim_start_matches("port").parse().ok()?))
                }
                None => (text, None),
            };
            Some(Some(Peer { name: name.trim().to_owned(), port }))
        });
        if peer.is_none() {
            self.source.mismatch(value, "a peer", r#""NAME", "NAME:PORT" or "none""#);
        }
        peer
    }
}
