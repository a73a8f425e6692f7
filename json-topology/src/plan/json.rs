//! A plan as JSON. Scripts depend on these keys: more may be added, and none may change.

use k2mpi_k2h::plan::{Forward, HyperlinkPlan, NodeId, Segment, SrioPlan, SrioRoute};
use serde::{Serialize, Serializer};

use super::Plan;
use crate::Device;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct File<'a> {
    format: u32,
    digest: String,
    nodes: Vec<Node<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    switches: Vec<Switch<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    endpoints: Vec<Endpoint<'a>>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    hostname: &'a str,
    srio: Option<Srio<'a>>,
    hyperlink: Option<Hyperlink<'a>>,
}

#[derive(Serialize)]
struct Srio<'a> {
    id: u16,
    id_bits: u8,
    forward: &'a [Forward],
    #[serde(serialize_with = "as_object")]
    send: Vec<(&'a str, u8)>,
    #[serde(serialize_with = "as_object", skip_serializing_if = "Vec::is_empty")]
    stripes: Vec<(&'a str, Vec<u8>)>,
}

#[derive(Serialize)]
struct Switch<'a> {
    name: &'a str,
    programmed_by: &'a str,
    forward: &'a [Forward],
}

#[derive(Serialize)]
struct Endpoint<'a> {
    name: &'a str,
    id: u16,
    #[serde(serialize_with = "as_object")]
    send: Vec<(&'a str, u8)>,
}

#[derive(Serialize)]
struct Hyperlink<'a> {
    ports: Vec<Port<'a>>,
    routes: Vec<Route<'a>>,
    unreachable: Vec<&'a str>,
}

#[derive(Serialize)]
struct Port<'a> {
    port: u8,
    peer: &'a str,
    peer_port: u8,
    segments: &'a [Segment],
}

#[derive(Serialize)]
struct Route<'a> {
    to: &'a str,
    port: u8,
    window: u32,
    segment: u32,
    relay: Option<&'a str>,
}

fn as_object<S: Serializer>(
    pairs: &[(&str, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

impl Plan {
    /// The plan of its [participants](Self::participants), a node to a line.
    pub fn to_json(&self) -> String {
        let topology = &self.topology;
        let walker = self.walker();
        let node = |id| Node {
            name: topology.name(id),
            hostname: &topology.node(id).hostname,
            srio: self.node(id).srio.as_ref().map(|plan| self.srio_json(plan)),
            hyperlink: self.node(id).hyperlink.as_ref().map(|plan| self.hyperlink_json(id, plan)),
        };
        let switch = |device| {
            let Device::Switch(id) = device else { return None };
            let programmed_by = topology.name(walker.programmer(id)?);
            let (name, forward) = (topology.name(device), walker.table(device));
            Some(Switch { name, programmed_by, forward })
        };
        let endpoint = |(number, about): (NodeId, &crate::Endpoint)| {
            let port = |&to: &NodeId| {
                Some((topology.name(to), walker.request(number, to).ok()?[0].from.port))
            };
            let name = topology.name(topology.numbered(number));
            Endpoint {
                name,
                id: about.srio_id,
                send: self.members.iter().filter_map(port).collect(),
            }
        };
        let file = File {
            format: VERSION,
            digest: format!("{:016x}", self.digest()),
            nodes: self.participants().into_iter().map(node).collect(),
            switches: topology.devices().filter_map(switch).collect(),
            endpoints: topology
                .endpoint_numbers()
                .zip(topology.endpoints())
                .map(endpoint)
                .collect(),
        };
        crate::json::lines(&file, &["nodes", "switches", "endpoints"])
    }

    fn srio_json<'a>(&'a self, plan: &'a SrioPlan) -> Srio<'a> {
        let by_node = plan.routes.chunk_by(|a, b| a.to == b.to);
        let name = |routes: &[SrioRoute]| self.topology.name(self.topology.numbered(routes[0].to));
        let ports =
            |routes: &[SrioRoute]| (name(routes), routes.iter().map(|it| it.port).collect());
        Srio {
            id: plan.id,
            id_bits: if plan.wide_ids { 16 } else { 8 },
            forward: &plan.forward,
            send: by_node.clone().map(|routes| (name(routes), routes[0].port)).collect(),
            stripes: by_node.filter(|routes| routes.len() > 1).map(ports).collect(),
        }
    }

    fn hyperlink_json<'a>(&'a self, node: NodeId, plan: &'a HyperlinkPlan) -> Hyperlink<'a> {
        let name = |node| self.topology.name(node);
        let cabled = (0..).zip(&plan.ports).filter_map(|(port, it)| Some((port, it.as_ref()?)));
        let ports = cabled.map(|(port, it)| Port {
            port,
            peer: name(it.peer),
            peer_port: it.peer_port,
            segments: &it.segments,
        });
        let routes = plan.routes.iter().map(|route| Route {
            to: name(route.to),
            port: route.port,
            window: route.window,
            segment: super::segments(route).start,
            relay: route.relay.map(name),
        });
        Hyperlink {
            ports: ports.collect(),
            routes: routes.collect(),
            unreachable: self.beyond_hyperlink(node).map(name).collect(),
        }
    }
}
