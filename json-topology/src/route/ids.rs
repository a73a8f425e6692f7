//! Handing out device IDs, around those that the file fixes.

use super::graph::Graph;
use crate::{Device, LinkKind, Topology};

/// IDs of 8 bits, less the all-ones ID that an unused forwarding entry matches.
const NARROW_IDS: usize = 0xFF;
const WIDE_IDS: usize = 0xFFFF;

/// The fabric's IDs so far. All its SRIO networks draw on them, so no two nodes share one.
#[derive(Clone)]
pub(super) struct Ids {
    /// By node.
    pub assigned: Vec<Option<u16>>,
    /// By endpoint.
    fixed: Vec<u16>,
    taken: Vec<bool>,
}

impl Ids {
    pub fn new(topology: &Topology) -> Self {
        let on_srio = |&node: &_| topology.cabled(LinkKind::Srio, node).next().is_some();
        let fixed = |node| topology.node(node).srio_id.filter(|_| on_srio(&node));
        let assigned: Vec<_> = topology.node_ids().map(fixed).collect();
        let fixed: Vec<_> = topology.endpoints().iter().map(|it| it.srio_id).collect();
        let narrow = topology.node_ids().filter(on_srio).count() + fixed.len() <= NARROW_IDS
            && assigned.iter().flatten().chain(&fixed).all(|&id| usize::from(id) < NARROW_IDS);
        let mut taken = vec![false; if narrow { NARROW_IDS } else { WIDE_IDS }];
        assigned.iter().flatten().chain(&fixed).for_each(|&id| taken[usize::from(id)] = true);
        Self { assigned, fixed, taken }
    }

    pub fn of(&self, device: Device) -> Option<u16> {
        match device {
            Device::Node(node) => self.assigned[usize::from(node.0)],
            Device::Endpoint(endpoint) => Some(self.fixed[usize::from(endpoint.0)]),
            Device::Switch(_) => None,
        }
    }

    /// Gives a node `wish`, or the next free ID after it, unless it has one. Returns what it has.
    pub fn assign(&mut self, device: Device, wish: u16) -> u16 {
        let Some(node) = device.node() else { return self.of(device).unwrap_or(wish) };
        *self.assigned[usize::from(node.0)].get_or_insert_with(|| {
            let mut candidates = (usize::from(wish)..self.taken.len()).chain(0..wish.into());
            let id = candidates.find(|&id| !self.taken[id]).expect("there are more IDs than nodes");
            self.taken[id] = true;
            id as u16
        })
    }

    /// IDs for the vertices in `order`, keeping as many of them beside their predecessors as the
    /// fixed IDs allow. Returns each with its ID, by rising ID.
    pub fn propose(&self, graph: &Graph, order: &[usize]) -> Vec<(u16, usize)> {
        let device = |vertex: usize| graph.vertices[vertex].device;
        // Rotating an order splits at most one range in each table.
        let fixed =
            order.iter().enumerate().filter_map(|(at, &it)| Some((self.of(device(it))?, at)));
        let (before, from_lowest) = order.split_at(fixed.min().map_or(0, |(_, at)| at));
        let mut ids = self.clone();
        let mut wish = 0;
        let number = |&vertex: &usize| {
            let id = ids.assign(device(vertex), wish);
            wish = id + 1;
            (id, vertex)
        };
        let mut numbering: Vec<_> = from_lowest.iter().chain(before).map(number).collect();
        numbering.sort_unstable();
        numbering
    }
}
