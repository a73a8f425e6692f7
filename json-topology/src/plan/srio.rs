//! SRIO's part of a plan: the routing cut into each node's share, and a programmer for each switch.

use std::collections::{BTreeMap, VecDeque};

use k2mpi_k2h::plan::{NodeId, SrioPlan, SwitchPlan};

use crate::route::Routing;
use crate::{Device, LinkKind, Topology};

/// An unused forwarding entry matches the all-ones ID, so no node may have it.
const LAST_NARROW_ID: u16 = 0xFE;

/// Each node's share, in file order.
pub(super) fn plans(topology: &Topology, routing: &Routing) -> Vec<Option<SrioPlan>> {
    let rates = topology.rates();
    let endpoint_ids = topology.endpoints().iter().map(|endpoint| &endpoint.srio_id);
    let wide_ids = routing.ids.iter().flatten().chain(endpoint_ids).any(|&id| id > LAST_NARROW_ID);
    let mut switches = programmers(topology, routing);
    let share = |node: NodeId| {
        let index = usize::from(node.0);
        Some(SrioPlan {
            id: routing.ids[index]?,
            wide_ids,
            lanes: rates.srio_lanes,
            megabaud: rates.srio_megabaud,
            ports: topology.cabled(LinkKind::Srio, node).map(|(port, _)| 1 << port).sum(),
            forward: routing.tables[index].clone(),
            routes: routing.routes[index].clone(),
            switches: switches.remove(&node).unwrap_or_default(),
        })
    };
    topology.node_ids().map(share).collect()
}

/// Gives each switch to the first node that can program it.
fn programmers(topology: &Topology, routing: &Routing) -> BTreeMap<NodeId, Vec<SwitchPlan>> {
    let table = |switch| &routing.tables[topology.position(switch)];
    let mut unclaimed: Vec<_> = topology.devices().filter(|it| it.is_switch()).collect();
    unclaimed.retain(|&switch| !table(switch).is_empty());
    let mut programmers = BTreeMap::new();
    for node in topology.node_ids() {
        let reached = switches_in_reach(topology, routing, node);
        let wanted: Vec<_> = reached.iter().filter(|(it, _)| unclaimed.contains(it)).collect();
        // It programs those on the way too, so as not to wait for another node.
        let on_the_way = |path: &[u8]| wanted.iter().any(|(_, longer)| longer.starts_with(path));
        let own = reached.iter().filter(|(_, path)| on_the_way(path));
        let plan = |(switch, path): &(Device, Vec<u8>)| SwitchPlan {
            path: path.clone(),
            forward: table(*switch).clone(),
        };
        programmers.insert(node, own.map(plan).collect());
        unclaimed.retain(|switch| reached.iter().all(|(it, _)| it != switch));
    }
    programmers
}

/// The switches that `node`'s maintenance packets can reach, nearest first, each with its path.
///
/// A K2H takes maintenance packets for itself, so a path has only switches on it. The answer comes
/// back by those switches' tables, so the path is their route to `node`, reversed.
fn switches_in_reach(
    topology: &Topology,
    routing: &Routing,
    node: NodeId,
) -> Vec<(Device, Vec<u8>)> {
    let mut reached = Vec::new();
    let Some(id) = routing.ids[usize::from(node.0)] else { return reached };
    let mut pending = VecDeque::from([(Device::Node(node), Vec::new())]);
    while let Some((device, path)) = pending.pop_front() {
        for (port, far) in topology.cabled(LinkKind::Srio, device) {
            let mut table = routing.tables[topology.position(far.device)].iter();
            if far.device.is_switch()
                && table.any(|entry| entry.port == far.port && (entry.lo..=entry.hi).contains(&id))
            {
                let path = [&path[..], &[port]].concat();
                pending.push_back((far.device, path.clone()));
                reached.push((far.device, path));
            }
        }
    }
    reached
}
