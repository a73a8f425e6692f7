//! What is cabled to what, as plain data.

use std::fmt;

use k2mpi_k2h::plan::NodeId;
use serde::Deserialize;

/// The SRIO ports of a K2H, when each link has one lane.
pub const SRIO_PORTS: u8 = 4;

/// The Hyperlink ports of a K2H.
pub const HYPERLINK_PORTS: u8 = 2;

/// A fabric's parts, not yet validated. [`Topology::new`](crate::Topology::new) does that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    /// How wide and fast the links are.
    pub rates: Rates,
    /// The SoCs, indexed by [`NodeId`]. Those of one cartridge stand together.
    pub nodes: Vec<Node>,
    /// The SRIO devices that are not K2Hs, indexed by [`EndpointId`].
    pub endpoints: Vec<Endpoint>,
    /// The external SRIO switches, indexed by [`SwitchId`].
    pub switches: Vec<Switch>,
    /// Each cable, once.
    pub links: Vec<Link>,
}

/// The width and speed that all links of a kind share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rates {
    /// Lanes in an SRIO link: 1, 2 or 4.
    pub srio_lanes: u8,
    /// The rate of an SRIO lane.
    pub srio_megabaud: u16,
    /// The rate of each of Hyperlink's four lanes.
    pub hyperlink_megabaud: u16,
}

impl Default for Rates {
    fn default() -> Self {
        Self { srio_lanes: 1, srio_megabaud: 3125, hyperlink_megabaud: 6250 }
    }
}

impl Rates {
    /// The SRIO ports that a node has in this lane mode. A port is named after its first lane.
    pub fn srio_ports(self) -> impl Iterator<Item = u8> {
        (0..SRIO_PORTS).step_by(self.srio_lanes.max(1).into())
    }
}

/// One SoC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// What the topology file calls it.
    pub name: String,
    /// The cartridge that lists it.
    pub cartridge: String,
    /// What the network calls it.
    pub hostname: String,
    /// The group of close neighbours that it belongs to.
    pub module: String,
    /// Its SRIO device ID, if the planner may not choose.
    pub srio_id: Option<u16>,
}

impl Node {
    /// A node with every optional property at its default.
    pub fn new(cartridge: &str, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            cartridge: cartridge.to_owned(),
            hostname: name.to_owned(),
            module: cartridge.to_owned(),
            srio_id: None,
        }
    }
}

/// An SRIO device that is not a K2H, such as an FPGA. It never forwards, and nothing programs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// What the topology file calls it.
    pub name: String,
    /// Its SRIO device ID.
    pub srio_id: u16,
    /// How many ports it has, cabled or not.
    pub ports: u8,
}

/// An endpoint's position in the topology file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId(pub u16);

/// An external SRIO switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    /// What the topology file calls it.
    pub name: String,
    /// How many ports it has, cabled or not.
    pub ports: u8,
}

/// A switch's position in the topology file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchId(pub u16);

/// Something that has ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Device {
    /// An SoC.
    Node(NodeId),
    /// An endpoint.
    Endpoint(EndpointId),
    /// An external switch.
    Switch(SwitchId),
}

impl Device {
    /// The node, if this is one.
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Node(node) => Some(node),
            Self::Endpoint(_) | Self::Switch(_) => None,
        }
    }

    /// Whether this is an endpoint.
    pub fn is_endpoint(self) -> bool {
        matches!(self, Self::Endpoint(_))
    }

    /// Whether this is a switch.
    pub fn is_switch(self) -> bool {
        matches!(self, Self::Switch(_))
    }

    /// One of its ports.
    pub fn port(self, port: u8) -> End {
        End { device: self, port }
    }
}

impl From<NodeId> for Device {
    fn from(node: NodeId) -> Self {
        Self::Node(node)
    }
}

/// One end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    /// What it plugs into.
    pub device: Device,
    /// Which port.
    pub port: u8,
}

/// The two interconnects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkKind {
    /// Serial RapidIO.
    Srio,
    /// TI's point-to-point bus extension.
    Hyperlink,
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Srio => "srio",
            Self::Hyperlink => "hyperlink",
        })
    }
}

/// A cable, which carries both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    /// Its interconnect.
    pub kind: LinkKind,
    /// Its ends.
    pub ends: [End; 2],
}

impl Link {
    /// The link seen from each end: (near, far).
    pub fn directions(&self) -> [(End, End); 2] {
        let [a, b] = self.ends;
        [(a, b), (b, a)]
    }

    /// Whether it runs between these two.
    pub fn joins(&self, a: Device, b: Device) -> bool {
        self.directions().iter().any(|(near, far)| near.device == a && far.device == b)
    }
}
