//! Holding what a node shows against what the topology says.

use k2mpi_k2h::Port;
use k2mpi_topology::{Device, End, LinkKind, NodeId, Plan, Topology};

use super::exam::{Far, Live};
use super::finding::Finding;

const PROVISION: &str = "restart the service with this topology file, or run `k2mpi provision`";
const CABLE: &str =
    "check the cable, that the far end is provisioned, and both ends' SerDes tables";

/// The findings on a node that no topology file describes.
pub fn unplanned(live: &Live) -> Vec<Finding> {
    let mut findings = Vec::from_iter(Port::all().filter_map(|port| sighting(live, port, None)));
    if live.stamp.is_none() {
        findings.push(Finding::bad("the node holds no plan", "start the service"));
    } else if findings.is_empty() {
        let cause = live.port(Port::Hyperlink(0)).err().unwrap_or_default();
        findings
            .push(Finding::bad(format_args!("no port is up (Hyperlink port 0: {cause})"), CABLE));
    }
    findings
}

/// The findings on `node` of `plan`.
pub fn planned(live: &Live, plan: &Plan, node: NodeId) -> Vec<Finding> {
    let topology = plan.topology();
    let mut findings = vec![identity(live, plan, node)];
    if let (Some(srio), Some(_)) = (&plan.node(node).srio, live.stamp) {
        findings.push(match (live.srio_id, &live.forward) == (Some(srio.id), &srio.forward) {
            true => Finding::good("its SRIO ID and forwarding table are as planned"),
            false => Finding::bad("its SRIO ID or forwarding table is not as planned", PROVISION),
        });
    }
    for port in Port::all() {
        let (kind, near) = end_of(node, port);
        findings.extend(match topology.far_end(kind, near) {
            Some(far) => Some(cable(live, topology, port, far)),
            None if kind == LinkKind::Hyperlink && !topology.declares_hyperlink() => {
                sighting(live, port, Some(topology))
            }
            None => sighting(live, port, Some(topology)).map(|it| {
                Finding::doubtful(
                    format_args!("{}, which the topology does not say", it.what),
                    "add the link to the file",
                )
            }),
        });
    }
    findings
}

pub fn identity(live: &Live, plan: &Plan, node: NodeId) -> Finding {
    let (name, digest) = (plan.topology().name(node), plan.digest());
    match live.stamp {
        None => Finding::bad("the node holds no plan", PROVISION),
        Some(stamp) if stamp == (node, digest) => {
            Finding::good(format_args!("it is {name} of plan {digest:016x}"))
        }
        Some((NodeId(number), held)) => Finding::bad(
            format_args!(
                "it is node {number} of plan {held:016x}, not {name} of plan {digest:016x}"
            ),
            PROVISION,
        ),
    }
}

/// Whether `port` is up, and leads to `far`.
pub fn cable(live: &Live, topology: &Topology, port: Port, far: End) -> Finding {
    let expected =
        far.device.node().map_or(Far::Switch(far.port), |node| Far::Node(node, far.port));
    let wanted = format!("{} port {}", topology.name(far.device), far.port);
    match live.port(port) {
        Err(cause) => Finding::bad(format_args!("{port}, to {wanted}, is down: {cause}"), CABLE),
        Ok(found) if found == expected => Finding::good(format_args!("{port} leads to {wanted}")),
        Ok(Far::Unknown) => Finding::bad(
            format_args!("{port} is up, but {wanted} does not answer"),
            "provision both ends",
        ),
        Ok(found) => Finding::bad(
            format_args!("{port} leads to {}, not to {wanted}", describe(found, Some(topology))),
            "move the cable or correct the file; `k2mpi topo discover` prints the wiring",
        ),
    }
}

/// Where a port leads, if it is up.
fn sighting(live: &Live, port: Port, topology: Option<&Topology>) -> Option<Finding> {
    let far = describe(live.port(port).ok()?, topology);
    Some(Finding::good(format_args!("{port} leads to {far}")))
}

fn describe(far: Far, topology: Option<&Topology>) -> String {
    match far {
        Far::Node(node, port) => {
            match topology.and_then(|it| it.nodes().get(usize::from(node.0))) {
                Some(known) => format!("{} port {port}", known.name),
                None => format!("node {} port {port}", node.0),
            }
        }
        Far::Switch(port) => format!("port {port} of a switch"),
        Far::Unknown => "a device that does not say what it is".into(),
    }
}

fn end_of(node: NodeId, port: Port) -> (LinkKind, End) {
    match port {
        Port::Hyperlink(port) => (LinkKind::Hyperlink, Device::Node(node).port(port)),
        Port::Srio(port) => (LinkKind::Srio, Device::Node(node).port(port)),
    }
}
