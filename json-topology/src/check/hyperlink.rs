//! The Hyperlink half of the check.

use std::collections::BTreeSet;

use k2mpi_k2h::plan::{
    ARENA_BYTES, HYPERLINK_WINDOWS, HyperlinkPlan, HyperlinkPort, HyperlinkRoute, NodeId,
    RELAY_BYTES, SEGMENT_BYTES,
};

use super::Checker;
use crate::{Device, LinkKind};

/// How much of a window is usable. Port 1's base has bit 27 set, so that bit must be masked off.
const WINDOW_BYTES: u32 = 128 << 20;

impl<'a> Checker<'a> {
    pub(super) fn check_hyperlink(&mut self) {
        for node in self.topology.node_ids() {
            for port in [0, 1] {
                self.check_port(node, port);
            }
        }
        for &node in self.members {
            if let Some(plan) = self.hyperlink(node) {
                self.check_hyperlink_routes(node, plan);
            }
        }
    }

    fn hyperlink(&self, node: NodeId) -> Option<&'a HyperlinkPlan> {
        self.nodes.get(usize::from(node.0))?.hyperlink.as_ref()
    }

    fn port(&self, node: NodeId, port: u8) -> Option<&'a HyperlinkPort> {
        self.hyperlink(node)?.ports.get(usize::from(port))?.as_ref()
    }

    fn neighbours(&self, node: NodeId) -> Vec<NodeId> {
        let cabled = self.topology.cabled(LinkKind::Hyperlink, node);
        cabled.filter_map(|(_, far)| far.device.node()).collect()
    }

    fn check_port(&mut self, node: NodeId, port: u8) {
        let cable = self.topology.far_end(LinkKind::Hyperlink, Device::Node(node).port(port));
        let planned = self.port(node, port);
        let rate = self.topology.rates().hyperlink_megabaud;
        if planned.map(|it| Device::Node(it.peer).port(it.peer_port)) != cable
            || self.hyperlink(node).is_some_and(|plan| plan.megabaud != rate)
        {
            self.fault(node, format_args!("Hyperlink port {port} is not set up as it is cabled"));
        }
        let (mut indices, mut offsets) = (BTreeSet::new(), BTreeSet::new());
        for segment in planned.iter().flat_map(|it| &it.segments) {
            let flaw = if !segment.offset.is_multiple_of(SEGMENT_BYTES) {
                "is not aligned"
            } else if segment.offset >= ARENA_BYTES {
                "lies outside the arena"
            } else if u32::from(segment.index) >= WINDOW_BYTES / SEGMENT_BYTES {
                "lies outside the window"
            } else if !indices.insert(segment.index) || !offsets.insert(segment.offset) {
                "overlaps another"
            } else {
                continue;
            };
            let index = segment.index;
            self.fault(node, format_args!("segment {index} of Hyperlink port {port} {flaw}"));
        }
    }

    fn check_hyperlink_routes(&mut self, node: NodeId, plan: &HyperlinkPlan) {
        if !plan.routes.is_sorted_by_key(|route| route.to) {
            self.fault(node, "its Hyperlink routes are not sorted by node");
        }
        for route in &plan.routes {
            if !self.leads_there(node, route) {
                let NodeId(to) = route.to;
                let name =
                    self.topology.nodes().get(usize::from(to)).map_or("nowhere", |it| &it.name);
                self.fault(
                    node,
                    format_args!("its Hyperlink window for {name} shows something else"),
                );
            }
        }
        let adjacent = self.neighbours(node);
        let beyond = adjacent.iter().flat_map(|&relay| self.neighbours(relay));
        let in_reach: BTreeSet<_> = beyond.chain(adjacent.iter().copied()).collect();
        for to in in_reach.into_iter().filter(|to| *to != node && self.members.contains(to)) {
            match plan.routes.iter().find(|route| route.to == to) {
                Some(HyperlinkRoute { relay: None, .. }) => self.summary.hyperlink_adjacent += 1,
                Some(_) => self.summary.hyperlink_relayed += 1,
                None => {
                    let name = self.topology.name(to);
                    self.fault(node, format_args!("has no Hyperlink route to {name}"));
                }
            }
        }
    }

    fn leads_there(&self, node: NodeId, route: &HyperlinkRoute) -> bool {
        let Some(relay) = route.relay else {
            return self.shows(node, route, route.to, ARENA_BYTES);
        };
        let mut far_routes = self.hyperlink(route.to).into_iter().flat_map(|plan| &plan.routes);
        self.shows(node, route, relay, RELAY_BYTES)
            && far_routes.any(|back| {
                (back.to, back.relay) == (node, Some(relay))
                    && self.shows(route.to, back, relay, RELAY_BYTES)
            })
    }

    /// Whether the first `bytes` of `owner`'s arena appear, in order, at the route's window.
    fn shows(&self, node: NodeId, route: &HyperlinkRoute, owner: NodeId, bytes: u32) -> bool {
        let Some(near) = self.port(node, route.port).filter(|it| it.peer == owner) else {
            return false;
        };
        let Some(far) = self.port(owner, near.peer_port) else { return false };
        let start = route.window.wrapping_sub(HYPERLINK_WINDOWS[usize::from(route.port)]);
        (0..bytes).step_by(SEGMENT_BYTES as usize).all(|offset| {
            let address = u64::from(start) + u64::from(offset);
            let lands = |index: u8| u64::from(index) * u64::from(SEGMENT_BYTES) == address;
            far.segments.iter().any(|it| lands(it.index) && it.offset == offset)
        })
    }
}
