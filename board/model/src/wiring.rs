//! What a cluster is made of.

use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

use crate::Kernel;

/// The two kinds of cable.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, FromZeros, strum::Display,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
#[repr(u8)]
pub enum LinkKind {
    /// Serial RapidIO.
    Srio,
    /// Hyperlink.
    Hyperlink,
}

/// Something that has ports. Those of each kind are numbered in the order they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// A K2H.
    Node(usize),
    /// An external SRIO switch.
    Switch(usize),
    /// An SRIO device that never forwards, such as an FPGA.
    Endpoint(usize),
}

/// Devices and the cables between them.
#[derive(Clone, Debug, Default)]
pub struct Wiring {
    /// What every node boots.
    pub kernel: Kernel,
    pub(crate) nodes: Vec<String>,
    pub(crate) switches: Vec<(String, u8)>,
    pub(crate) endpoints: Vec<(String, u16, u8)>,
    pub(crate) links: Vec<(LinkKind, [(Device, u8); 2])>,
}

impl Wiring {
    /// Adds a K2H.
    pub fn node(&mut self, name: &str) -> Device {
        self.nodes.push(name.to_owned());
        Device::Node(self.nodes.len() - 1)
    }

    /// Adds an SRIO switch.
    pub fn switch(&mut self, name: &str, ports: u8) -> Device {
        self.switches.push((name.to_owned(), ports));
        Device::Switch(self.switches.len() - 1)
    }

    /// Adds an SRIO endpoint, which has a fixed `id`.
    pub fn endpoint(&mut self, name: &str, id: u16, ports: u8) -> Device {
        self.endpoints.push((name.to_owned(), id, ports));
        Device::Endpoint(self.endpoints.len() - 1)
    }

    /// Adds a cable between two ports.
    pub fn link(&mut self, kind: LinkKind, a: (Device, u8), b: (Device, u8)) {
        self.links.push((kind, [a, b]));
    }
}
