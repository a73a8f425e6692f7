//! A node's part of the fabric's routing plan, as plain data. The planner makes it, and bring-up
//! applies it.

use alloc::vec::Vec;

use k2mpi_srio::{Destination, IdSize};
use serde::{Deserialize, Serialize};

use crate::Port;

pub use crate::routing::{Request, Routing, SrioLink, SrioMap};
pub use k2mpi_hyperlink::SEGMENT_BYTES;
pub use k2mpi_srio::FORWARDING_ENTRIES;

/// The size of a node's arena of DMA memory, all of which its Hyperlink neighbours can map.
pub const ARENA_BYTES: u32 = 64 << 20;

/// Each arena starts with relay space, through which the node's two Hyperlink neighbours exchange
/// data.
pub const RELAY_BYTES: u32 = 8 << 20;

/// Where each Hyperlink port's window starts.
pub const HYPERLINK_WINDOWS: [u32; 2] = [0x4000_0000, 0x2800_0000];

/// A node's position in the topology file. In SRIO's routes, the numbers after the last node's
/// stand for the endpoints.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub u16);

/// All that one node needs to know to join the fabric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePlan {
    /// The node itself.
    pub node: NodeId,
    /// A digest of the whole fabric's plan. Nodes work together only if theirs agree.
    pub fabric: u64,
    /// Absent if the node has no SRIO link.
    pub srio: Option<SrioPlan>,
    /// Absent if the node has no Hyperlink.
    pub hyperlink: Option<HyperlinkPlan>,
}

impl NodePlan {
    /// The ports that are cabled.
    pub fn ports(&self) -> impl Iterator<Item = Port> {
        Port::all().filter(|port| match *port {
            Port::Hyperlink(port) => {
                self.hyperlink.as_ref().is_some_and(|it| it.ports[usize::from(port)].is_some())
            }
            Port::Srio(port) => self.srio.as_ref().is_some_and(|it| it.ports & (1 << port) != 0),
        })
    }
}

/// How a node sets up SRIO, and how it reaches the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SrioPlan {
    /// The node's device ID.
    pub id: u16,
    /// Whether the fabric's IDs have 16 bits rather than 8.
    pub wide_ids: bool,
    /// Lanes a link: 1, 2 or 4.
    pub lanes: u8,
    /// The rate of each lane.
    pub megabaud: u16,
    /// Bit p is set if port p is cabled.
    pub ports: u8,
    /// At most [`FORWARDING_ENTRIES`] disjoint ranges.
    pub forward: Vec<Forward>,
    /// Every route to each node and endpoint within reach, in order. Where parallel cables or switches
    /// give a pair several, the n-th of each direction has the same two ports at its ends.
    pub routes: Vec<SrioRoute>,
    /// The external switches that this node programs, nearest first.
    pub switches: Vec<SwitchPlan>,
}

impl SrioPlan {
    /// The bytes that a link carries in a microsecond. Ten baud carry a byte.
    pub fn rate(&self) -> u32 {
        u32::from(self.megabaud) * u32::from(self.lanes) / 10
    }

    /// The size of the fabric's device IDs.
    pub fn id_size(&self) -> IdSize {
        if self.wide_ids { IdSize::Wide } else { IdSize::Narrow }
    }

    /// The routes to `to`, the preferred one first.
    pub fn routes_to(&self, to: NodeId) -> &[SrioRoute] {
        let rest = &self.routes[self.routes.partition_point(|route| route.to < to)..];
        &rest[..rest.partition_point(|route| route.to == to)]
    }

    /// How an LSU addresses the node at the end of `route`.
    pub fn destination(&self, route: &SrioRoute) -> Destination {
        Destination { id: route.id, size: self.id_size(), port: route.port }
    }
}

/// Packets in transit for the IDs `lo..=hi` leave by `port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forward {
    /// The lowest ID.
    pub lo: u16,
    /// The highest ID.
    pub hi: u16,
    /// The way out.
    pub port: u8,
}

impl Forward {
    /// Whether the range holds `id`.
    pub fn covers(self, id: u16) -> bool {
        (self.lo..=self.hi).contains(&id)
    }
}

/// How a node's own requests reach another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SrioRoute {
    /// The destination.
    pub to: NodeId,
    /// Its device ID.
    pub id: u16,
    /// The port that requests leave by.
    pub port: u8,
    /// The links that they cross.
    pub hops: u16,
}

/// An external switch, reached by maintenance packets from the node that programs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SwitchPlan {
    /// The node's port, then the way out of each switch that lies between.
    pub path: Vec<u8>,
    /// The switch's routes, in any number.
    pub forward: Vec<Forward>,
}

/// How a node sets up Hyperlink, and how it reaches the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HyperlinkPlan {
    /// The rate of each of the four lanes.
    pub megabaud: u16,
    /// The ports that are cabled.
    pub ports: [Option<HyperlinkPort>; 2],
    /// Every way to each node within reach, sorted by node, the preferred way first.
    pub routes: Vec<HyperlinkRoute>,
}

/// The node and port at the far end of each of a node's Hyperlink ports.
pub type Neighbours = [Option<(NodeId, u8)>; 2];

impl HyperlinkPlan {
    /// The bytes that a link carries in a microsecond: four lanes, with eight bits of payload in
    /// nine.
    pub fn rate(&self) -> u32 {
        u32::from(self.megabaud) * 4 / 9
    }

    /// The plan of `node`. It needs no search, since each port maps the whole arena.
    ///
    /// Hyperlink does not forward. Two nodes with a common neighbour exchange data through that
    /// neighbour's memory. Nodes that are further apart cannot use Hyperlink.
    pub fn new(node: NodeId, megabaud: u16, neighbours: impl Fn(NodeId) -> Neighbours) -> Self {
        let own = neighbours(node);
        let is_near = |to| to == node || own.iter().flatten().any(|&(peer, _)| peer == to);
        let mut routes = Vec::new();
        for ((port, window), far) in (0..).zip(HYPERLINK_WINDOWS).zip(own) {
            let Some((peer, _)) = far else { continue };
            routes.push(HyperlinkRoute { to: peer, port, relay: None, window });
            let beyond = neighbours(peer).into_iter().flatten().filter(|&(to, _)| !is_near(to));
            let relay = Some(peer);
            routes.extend(beyond.map(|(to, _)| HyperlinkRoute { to, port, relay, window }));
        }
        routes.sort_unstable_by_key(|route| (route.to, route.port));

        let segment = |index| Segment { index: index as u8, offset: index * SEGMENT_BYTES };
        let port = |(peer, peer_port)| HyperlinkPort {
            peer,
            peer_port,
            segments: (0..ARENA_BYTES / SEGMENT_BYTES).map(segment).collect(),
        };
        Self { megabaud, ports: own.map(|far| far.map(port)), routes }
    }
}

/// A cabled Hyperlink port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HyperlinkPort {
    /// The node at the far end.
    pub peer: NodeId,
    /// Its port.
    pub peer_port: u8,
    /// What that node sees of this one's arena.
    pub segments: Vec<Segment>,
}

/// An entry of a port's receive table: [`SEGMENT_BYTES`] of the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The entry, and so the position in the far side's window.
    pub index: u8,
    /// Where in the arena it lands.
    pub offset: u32,
}

/// One way to another node over Hyperlink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HyperlinkRoute {
    /// The destination.
    pub to: NodeId,
    /// The local port.
    pub port: u8,
    /// For a diagonal, the node between, whose relay space carries the data.
    pub relay: Option<NodeId>,
    /// The address at which the destination's arena, or the relay's, appears.
    pub window: u32,
}
