//! Links: their ends, whether they have trained, and what they have carried.

use zerocopy::FromZeros;

use crate::cut::{Cables, Cuts};
use crate::event_queue::{Task, Unit};
use crate::machine::Machine;
use crate::{Device, Error, LinkKind};

/// The most data in an SRIO packet, and in a Hyperlink write burst.
pub const PACKET_BYTES: usize = 256;

#[derive(Clone, Copy, FromZeros)]
#[repr(u8)]
enum DeviceKind {
    Node,
    Switch,
    Endpoint,
}

/// A port of a device.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct LinkEnd {
    index: u32,
    kind: DeviceKind,
    port: u8,
}

impl LinkEnd {
    pub fn new(device: Device, port: usize) -> Self {
        let (kind, index) = match device {
            Device::Node(index) => (DeviceKind::Node, index),
            Device::Switch(index) => (DeviceKind::Switch, index),
            Device::Endpoint(index) => (DeviceKind::Endpoint, index),
        };
        Self { index: index as u32, kind, port: port as u8 }
    }

    pub fn device(self) -> Device {
        let index = self.index as usize;
        match self.kind {
            DeviceKind::Node => Device::Node(index),
            DeviceKind::Switch => Device::Switch(index),
            DeviceKind::Endpoint => Device::Endpoint(index),
        }
    }

    /// `None` for any other device's port.
    pub fn node_port(self) -> Option<NodePort> {
        let Device::Node(node) = self.device() else { return None };
        Some(NodePort { node, port: self.port() })
    }

    pub fn port(self) -> usize {
        self.port.into()
    }
}

/// A port of a node.
#[derive(Clone, Copy)]
pub struct NodePort {
    pub node: usize,
    pub port: usize,
}

/// The link, if any, that is attached to a port.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct Attachment {
    link: u32,
    side: u8,
    is_cabled: bool,
}

impl Attachment {
    pub fn side(self) -> Option<LinkSide> {
        self.is_cabled.then_some(LinkSide { link: self.link as usize, side: self.side.into() })
    }
}

/// One side of a link.
#[derive(Clone, Copy)]
pub struct LinkSide {
    pub link: usize,
    pub side: usize,
}

/// The direction and length of a request's data.
#[derive(Clone, Copy)]
pub enum Payload {
    Write(usize),
    Read(usize),
}

impl Payload {
    pub fn len(self) -> usize {
        let (Self::Write(len) | Self::Read(len)) = self;
        len
    }

    pub fn packets(self) -> u64 {
        self.len().div_ceil(PACKET_BYTES).max(1) as u64
    }
}

#[derive(FromZeros)]
#[repr(C)]
pub struct LinkCounters {
    pub write_bytes: u64,
    pub read_bytes: u64,
    pub packets: u64,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Link {
    /// For each requesting side.
    pub traffic: [LinkCounters; 2],
    pub ends: [LinkEnd; 2],
    pub kind: LinkKind,
    pub is_cut: bool,
    pub is_up: bool,
    pub cuts: Cuts,
}

impl Machine<'_> {
    /// Counts a request that leaves by `from`.
    pub fn carry(&mut self, from: LinkSide, payload: Payload) {
        let (traffic, bytes) =
            (&mut self.links[from.link].traffic[from.side], payload.len() as u64);
        match payload {
            Payload::Write(_) => traffic.write_bytes += bytes,
            Payload::Read(_) => traffic.read_bytes += bytes,
        }
        traffic.packets += payload.packets();
        self.count_towards_cuts(from.link, bytes);
    }

    /// The link at each SRIO port of `device`.
    pub fn srio_attachments(&mut self, device: Device) -> &mut [Attachment] {
        match device {
            Device::Node(node) => &mut self.nodes[node].srio_links,
            Device::Switch(switch) => self.switches[switch].attachments(),
            Device::Endpoint(endpoint) => self.endpoints[endpoint].attachments(),
        }
    }

    /// Attaches link number `link` to its two ports.
    pub fn connect(
        &mut self,
        link: usize,
        kind: LinkKind,
        ends: [LinkEnd; 2],
    ) -> Result<(), Error> {
        for (side, end) in ends.into_iter().enumerate() {
            let attachments: &mut [Attachment] = match (end.device(), kind) {
                (device, LinkKind::Srio) => self.srio_attachments(device),
                (Device::Node(node), LinkKind::Hyperlink) => &mut self.nodes[node].hyperlink_links,
                (_, LinkKind::Hyperlink) => &mut [],
            };
            let Some(free) = attachments.get_mut(end.port()).filter(|it| !it.is_cabled) else {
                let device = self.name(end.device()).to_string();
                return Err(Error::Port { device, kind, port: end.port });
            };
            *free = Attachment { link: link as u32, side: side as u8, is_cabled: true };
        }
        self.links[link].kind = kind;
        self.links[link].ends = ends;
        self.retrain(link);
        Ok(())
    }

    /// The numbers of the links that a [`Cables`] selects.
    pub fn find_links(&self, Cables { kind, ends }: Cables<'_>) -> Result<Vec<usize>, Error> {
        let is_at = |end: LinkEnd, (name, port): (&str, Option<u8>)| {
            self.name(end.device()).to_string() == name && port.is_none_or(|port| port == end.port)
        };
        let is_from = |a, b| is_at(a, ends[0]) && is_at(b, ends[1]);
        let joins = |[a, b]: [LinkEnd; 2]| is_from(a, b) || is_from(b, a);
        let is_selected = |&it: &usize| self.links[it].kind == kind && joins(self.links[it].ends);
        let found: Vec<_> = (0..self.links.len()).filter(is_selected).collect();
        if found.is_empty() {
            let [a, b] = ends.map(|(name, port)| {
                port.map_or_else(|| name.to_owned(), |port| format!("port {port} of {name}"))
            });
            return Err(Error::NoLink { kind, a, b });
        }
        Ok(found)
    }

    pub fn far_end(&self, near: LinkSide) -> LinkEnd {
        self.links[near.link].ends[1 - near.side]
    }

    /// The port's side of its link, if the link is up.
    pub fn live(&self, attachment: Attachment) -> Option<LinkSide> {
        attachment.side().filter(|side| self.links[side.link].is_up)
    }

    /// Whether both ends are set up so that the link can work.
    pub fn can_train(&self, link: usize) -> bool {
        let Link { kind, ends, is_cut, .. } = self.links[link];
        match kind {
            _ if is_cut || ends.iter().any(|end| self.holds_link_down(end.device(), kind)) => false,
            LinkKind::Srio => self.srio_ends_agree(ends),
            LinkKind::Hyperlink => self.hyperlink_ends_agree(ends),
        }
    }

    /// Drops the link at once, or starts to train it, as its ends now dictate.
    pub fn retrain(&mut self, link: usize) {
        if !self.can_train(link) {
            self.links[link].is_up = false;
        }
        self.schedule(Task::new(Unit::Link, link, 0));
    }

    pub fn finish_training(&mut self, link: usize) {
        self.links[link].is_up = true;
        self.links[link].ends.into_iter().for_each(|end| self.signal_port_event(end.device()));
    }

    /// Retrains the links of `node`, after a change to a control that they depend on.
    pub fn retrain_node(&mut self, node: usize) {
        let (srio, hyperlink) = (self.nodes[node].srio_links, self.nodes[node].hyperlink_links);
        for side in srio.into_iter().chain(hyperlink).filter_map(Attachment::side) {
            self.retrain(side.link);
        }
    }
}
