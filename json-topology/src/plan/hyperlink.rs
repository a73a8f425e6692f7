//! Hyperlink's part of a plan.

use k2mpi_k2h::plan::{
    ARENA_BYTES, HYPERLINK_WINDOWS, HyperlinkPlan, HyperlinkRoute, NodeId, RELAY_BYTES,
    SEGMENT_BYTES,
};

use crate::{Device, LinkKind, Topology};

/// `members` is sorted.
pub(super) fn plan(topology: &Topology, members: &[NodeId], node: NodeId) -> Option<HyperlinkPlan> {
    topology.cabled(LinkKind::Hyperlink, node).next()?;
    let neighbour = |node, port| {
        let far = topology.far_end(LinkKind::Hyperlink, Device::Node(node).port(port))?;
        Some((far.device.node()?, far.port))
    };
    let neighbours = |node| [0, 1].map(|port| neighbour(node, port));
    let mut plan = HyperlinkPlan::new(node, topology.rates().hyperlink_megabaud, neighbours);
    let is_member = |node| members.binary_search(&node).is_ok();
    plan.routes.retain(|route| is_member(node) && is_member(route.to));
    Some(plan)
}

/// The far side's segments that a route uses.
pub(crate) fn segments(route: &HyperlinkRoute) -> std::ops::Range<u32> {
    let first = (route.window - HYPERLINK_WINDOWS[usize::from(route.port)]) / SEGMENT_BYTES;
    first..first + if route.relay.is_some() { RELAY_BYTES } else { ARENA_BYTES } / SEGMENT_BYTES
}
