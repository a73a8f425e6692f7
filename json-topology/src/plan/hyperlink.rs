//! Hyperlink's part of a plan. There is nothing to search for: each port shows the whole arena.
//!
//! Hyperlink does not forward. Two nodes with a neighbour in common meet in that neighbour's
//! memory; any further apart cannot use it.

use k2mpi_k2h::plan::{
    ARENA_BYTES, HYPERLINK_WINDOWS, HyperlinkPlan, HyperlinkPort, HyperlinkRoute, NodeId,
    SEGMENT_BYTES, Segment,
};

use crate::{LinkKind, Topology};

/// `members` is sorted.
pub(super) fn plan(topology: &Topology, members: &[NodeId], node: NodeId) -> Option<HyperlinkPlan> {
    let neighbours = |node: NodeId| {
        let cabled = topology.cabled(LinkKind::Hyperlink, node);
        cabled.filter_map(|(port, far)| Some((port, far.device.node()?, far.port)))
    };
    neighbours(node).next()?;

    let mut ports = [None, None];
    let mut routes = Vec::new();
    for (port, peer, peer_port) in neighbours(node) {
        ports[usize::from(port)] = Some(HyperlinkPort { peer, peer_port, segments: whole_arena() });
        let window = HYPERLINK_WINDOWS[usize::from(port)];
        routes.push(HyperlinkRoute { to: peer, port, relay: None, window });
        for (_, to, _) in neighbours(peer) {
            if to != node && neighbours(node).all(|(_, adjacent, _)| adjacent != to) {
                routes.push(HyperlinkRoute { to, port, relay: Some(peer), window });
            }
        }
    }
    let is_member = |node| members.binary_search(&node).is_ok();
    routes.retain(|route| is_member(node) && is_member(route.to));
    routes.sort_by_key(|route| (route.to, route.port));
    Some(HyperlinkPlan { megabaud: topology.rates().hyperlink_megabaud, ports, routes })
}

fn whole_arena() -> Vec<Segment> {
    let segment = |index| Segment { index: index as u8, offset: index * SEGMENT_BYTES };
    (0..ARENA_BYTES / SEGMENT_BYTES).map(segment).collect()
}
