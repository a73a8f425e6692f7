//! Compares a node's probed state with the topology and the plan.

use std::collections::BTreeMap;

use k2mpi_k2h::Port;
use k2mpi_topology::{Device, End, LinkKind, NodeId, Plan, Topology};

use super::finding::Finding;
use super::probe::{FabricState, FarEnd};

const PROVISION: &str = "restart the service with this topology file, or run `k2mpi provision`";
const CABLE: &str =
    "check the cable, that the far end is provisioned, and both ends' SerDes tables";

/// Checks a node for which there is no topology file.
pub fn unplanned(fabric: &FabricState) -> Vec<Finding> {
    let mut findings =
        Vec::from_iter(Port::all().filter_map(|port| far_end_finding(fabric, port, None)));
    if fabric.stamp.is_none() {
        findings.push(Finding::fail("the node holds no plan", "start the service"));
    } else if findings.is_empty() {
        let cause = fabric.port(Port::Hyperlink(0)).err().unwrap_or_default();
        findings
            .push(Finding::fail(format_args!("no port is up (Hyperlink port 0: {cause})"), CABLE));
    }
    findings
}

/// Checks that `node` is provisioned and cabled as `plan` says.
pub fn planned(fabric: &FabricState, plan: &Plan, node: NodeId) -> Vec<Finding> {
    let topology = plan.topology();
    let mut findings = vec![identity(fabric, plan, node)];
    if let (Some(srio), Some(_)) = (&plan.node(node).srio, fabric.stamp) {
        let table = fabric.repaired.as_ref().unwrap_or(&srio.forward);
        findings.push(match (fabric.srio_id, &fabric.forward) == (Some(srio.id), table) {
            true if *table != srio.forward => {
                Finding::ok("its forwarding table is that of the last repair")
            }
            true => Finding::ok("its SRIO ID and forwarding table are as planned"),
            false => Finding::fail("its SRIO ID or forwarding table is not as planned", PROVISION),
        });
    }
    for port in Port::all() {
        let (kind, near) = end_of(node, port);
        findings.extend(match topology.far_end(kind, near) {
            Some(far) => Some(cable(fabric, topology, port, far)),
            None if kind == LinkKind::Hyperlink && !topology.declares_hyperlink() => {
                far_end_finding(fabric, port, Some(topology))
            }
            None => far_end_finding(fabric, port, Some(topology)).map(|it| {
                Finding::warn(
                    format_args!("{}, which the topology does not say", it.what),
                    "add the link to the file",
                )
            }),
        });
    }
    findings
}

/// What the nodes route SRIO round, each once, with the time since the first of them learnt of it.
pub fn outages<'a>(fabrics: impl Iterator<Item = &'a FabricState>) -> Vec<Finding> {
    let mut ages = BTreeMap::new();
    for (what, age) in fabrics.flat_map(|fabric| &fabric.outages) {
        let oldest = ages.entry(what).or_insert(0);
        *oldest = u64::max(*oldest, *age);
    }
    let finding = |(what, age): (_, u64)| {
        let (hours, minutes, seconds) = (age / 3600, age / 60 % 60, age % 60);
        Finding::warn(
            format_args!(
                "SRIO is routed around {what}, since {hours}:{minutes:02}:{seconds:02} ago"
            ),
            "mend it; it is used again once it has stayed up",
        )
    };
    ages.into_iter().map(finding).collect()
}

/// Checks that the node holds this plan, under this node ID.
pub fn identity(fabric: &FabricState, plan: &Plan, node: NodeId) -> Finding {
    let (name, digest) = (plan.topology().name(node), plan.digest());
    match fabric.stamp {
        None => Finding::fail("the node holds no plan", PROVISION),
        Some(stamp) if stamp == (node, digest) => {
            Finding::ok(format_args!("it is {name} of plan {digest:016x}"))
        }
        Some((NodeId(number), held)) => Finding::fail(
            format_args!(
                "it is node {number} of plan {held:016x}, not {name} of plan {digest:016x}"
            ),
            PROVISION,
        ),
    }
}

/// Checks that `port` is up and leads to `far`.
pub fn cable(fabric: &FabricState, topology: &Topology, port: Port, far: End) -> Finding {
    let expected = match far.device {
        Device::Node(node) => FarEnd::Node(node, far.port),
        Device::Endpoint(it) => {
            FarEnd::Endpoint(topology.endpoints()[usize::from(it.0)].srio_id, far.port)
        }
        Device::Switch(_) => FarEnd::Switch(far.port),
    };
    let wanted = format!("{} port {}", topology.name(far.device), far.port);
    match fabric.port(port) {
        Err(cause) => Finding::fail(format_args!("{port}, to {wanted}, is down: {cause}"), CABLE),
        Ok(found) if found == expected => Finding::ok(format_args!("{port} leads to {wanted}")),
        Ok(FarEnd::Unknown) => Finding::fail(
            format_args!("{port} is up, but {wanted} does not answer"),
            "provision both ends",
        ),
        Ok(found) => Finding::fail(
            format_args!("{port} leads to {}, not to {wanted}", describe(found, Some(topology))),
            "move the cable or correct the file; `k2mpi topo discover` prints the wiring",
        ),
    }
}

/// Says where a port leads, if it is up.
fn far_end_finding(
    fabric: &FabricState,
    port: Port,
    topology: Option<&Topology>,
) -> Option<Finding> {
    let far = describe(fabric.port(port).ok()?, topology);
    Some(Finding::ok(format_args!("{port} leads to {far}")))
}

fn describe(far: FarEnd, topology: Option<&Topology>) -> String {
    match far {
        FarEnd::Node(node, port) => {
            match topology.and_then(|it| it.nodes().get(usize::from(node.0))) {
                Some(known) => format!("{} port {port}", known.name),
                None => format!("node {} port {port}", node.0),
            }
        }
        FarEnd::Endpoint(id, port) => format!("port {port} of an endpoint with SRIO ID {id}"),
        FarEnd::Switch(port) => format!("port {port} of a switch"),
        FarEnd::Unknown => "a device that does not say what it is".into(),
    }
}

fn end_of(node: NodeId, port: Port) -> (LinkKind, End) {
    match port {
        Port::Hyperlink(port) => (LinkKind::Hyperlink, Device::Node(node).port(port)),
        Port::Srio(port) => (LinkKind::Srio, Device::Node(node).port(port)),
    }
}
