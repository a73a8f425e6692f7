//! SRIO routing: each port admits a packet, and its device then forwards or consumes it.

use std::ops::RangeInclusive;

use zerocopy::FromZeros;

use super::lsu::Code;
use super::{
    BASE_ID, BRR_CTL, CONFIGURATION, EM_DEV_PW_EN, ERR_EN, LOCAL_ERR_EN, PER_SET_CNTL, PF_8B_CNTL,
    PF_16B_CNTL, SP_RATE_EN, Srio, SubBlock, TLM_SP_CONTROL, TLM_SP_STATUS,
};
use crate::bits::{Access, bit, field};
use crate::fault::{Checked, Context, violation};
use crate::flow::Request;
use crate::link::{LinkEnd, NodePort, Payload};
use crate::machine::Machine;
use crate::msmc::SystemMaster;
use crate::{Behaviour, Device, DmaAddress};

/// The transport fields of a packet.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct Transport {
    pub destination: u16,
    pub source: u16,
    pub priority: u8,
    pub has_wide_ids: bool,
}

/// The kinds of packet that are routed differently.
#[derive(Clone, Copy)]
pub enum Packet {
    Request(Payload),
    Maintenance {
        hops: u8,
        payload: Payload,
    },
    /// The response to `packets` request packets.
    Response {
        packets: u64,
        is_maintenance: bool,
    },
}

impl Packet {
    fn is_maintenance(self) -> bool {
        matches!(self, Self::Maintenance { .. } | Self::Response { is_maintenance: true, .. })
    }

    fn count(self) -> u64 {
        match self {
            Self::Request(payload) | Self::Maintenance { payload, .. } => payload.packets(),
            Self::Response { packets, .. } => packets,
        }
    }
}

/// What a device does with a packet that has come in.
pub enum Routing {
    Consume,
    Forward(usize),
    Discard,
}

/// The IDs and the port of the forwarding entry with these values of PF_16B_CNTL and PF_8B_CNTL.
pub(super) fn entry(wide: u32, narrow: u32, has_wide_ids: bool) -> (RangeInclusive<u16>, u8) {
    let [lo, hi] = match has_wide_ids {
        true => [field(wide, 15, 0), field(wide, 31, 16)],
        false => [field(narrow, 7, 0), field(narrow, 15, 8)],
    };
    (lo as u16..=hi as u16, field(narrow, 17, 16) as u8)
}

impl Srio {
    pub(super) fn own_id(&self, wide: bool) -> u16 {
        let ids = self.register(BASE_ID);
        (if wide { field(ids, 15, 0) } else { field(ids, 23, 16) }) as u16
    }

    /// Whether a base routing register makes the destination one of the node's own IDs.
    fn has_alias(&self, port: usize, transport: Transport, is_maintenance: bool) -> bool {
        let id_bits = if transport.has_wide_ids { 0xFFFF } else { 0xFF };
        (0..16).any(|n| {
            let at = BRR_CTL + 0x80 * (n / 4) + 0x10 * (n % 4);
            let (control, pattern) = (self.register(at), self.register(at + 4));
            bit(control, 31)
                && (n as usize / 4 == port || !bit(control, 24))
                && (!is_maintenance || bit(control, 26))
                && (pattern >> 16 ^ u32::from(transport.destination)) & pattern & id_bits == 0
        })
    }

    fn admit(&mut self, port: usize, transport: Transport, packet: Packet) -> Checked<Routing> {
        let admission = self.register(TLM_SP_CONTROL + 0x80 * port as u32);
        let is_maintenance_request = matches!(packet, Packet::Maintenance { .. });
        if !packet.is_maintenance() && !self.ports[port].admits_requests() {
            Ok(Routing::Discard)
        } else if transport.destination == self.own_id(transport.has_wide_ids)
            || (is_maintenance_request && bit(admission, 20))
            || self.has_alias(port, transport, is_maintenance_request)
        {
            Ok(Routing::Consume)
        } else if !bit(admission, 21) {
            *self.register_mut(TLM_SP_STATUS + 0x80 * port as u32) |= 1 << 20;
            Ok(Routing::Discard)
        } else if bit(self.register(PER_SET_CNTL), 27) {
            Ok(Routing::Consume)
        } else {
            self.check_forwarding(port)?;
            self.look_up(transport)
        }
    }

    /// TI's driver changes these settings whenever it forwards, and does not say why.
    fn check_forwarding(&self, port: usize) -> Checked {
        let reporting = [ERR_EN, LOCAL_ERR_EN, EM_DEV_PW_EN, SP_RATE_EN + 0x40 * port as u32];
        if reporting.into_iter().any(|register| self.register(register) != 0) {
            violation!("forwarding is not known to work with error detection or port-writes on");
        } else if ![8, 21].into_iter().all(|n| bit(self.register(PER_SET_CNTL), n)) {
            violation!("forwarding is not known to work without bits 8 and 21 of PER_SET_CNTL");
        }
        Ok(())
    }

    fn look_up(&self, transport: Transport) -> Checked<Routing> {
        let id = transport.destination;
        let mut ports = (0..8).filter_map(|n| {
            let (wide, narrow) =
                (self.register(PF_16B_CNTL + 8 * n), self.register(PF_8B_CNTL + 8 * n));
            let (ids, port) = entry(wide, narrow, transport.has_wide_ids);
            ids.contains(&id).then_some(usize::from(port))
        });
        match ports.next() {
            Some(port) if ports.any(|other| other != port) => {
                violation!(
                    "forwarding entries (PF_CNTL) overlap at ID {id}, and none is known to win"
                )
            }
            Some(port) => Ok(Routing::Forward(port)),
            None => Ok(Routing::Discard),
        }
    }

    /// Whether the logical layer serves requests.
    fn is_serving(&self) -> bool {
        self.logical_layer_is_on() && self.is_enabled(SubBlock::Inbound, 0)
    }
}

impl Request {
    /// The port by which it leaves.
    fn port(self) -> LinkEnd {
        LinkEnd::new(Device::Node(self.node), self.header.port.into())
    }
}

impl Machine<'_> {
    /// Sends a packet out of the port `from`, and finds the port by which it enters whatever device
    /// consumes it. `None` if it is lost.
    fn route(
        &mut self,
        mut from: LinkEnd,
        transport: Transport,
        mut packet: Packet,
    ) -> Checked<Option<LinkEnd>> {
        // A packet that has entered more ports than there are has entered one twice.
        for _ in 0..=2 * self.links.len() {
            let Some(at) = self.cross_srio(from, packet) else { return Ok(None) };
            let routing = match at.device() {
                device if self.is_dead(device) => Ok(Routing::Discard),
                Device::Node(node) => self.nodes[node].srio.admit(at.port(), transport, packet),
                Device::Switch(switch) => Ok(self.switches[switch].admit(transport, &mut packet)),
                Device::Endpoint(endpoint) => Ok(self.endpoints[endpoint].admit(transport, packet)),
            };
            match routing.during(format_args!("at {}", self.name(at.device())))? {
                Routing::Consume => return Ok(Some(at)),
                Routing::Discard => return Ok(None),
                Routing::Forward(port) => from = LinkEnd::new(at.device(), port),
            }
            if let Device::Node(node) = at.device() {
                self.nodes[node].counts.forwarded_packets += packet.count();
            }
        }
        let (id, place) = (transport.destination, self.name(from.device()));
        violation!(
            "forwarding entries (PF_CNTL) send ID {id} round a loop through {place} for ever"
        )
    }

    fn cross_srio(&mut self, from: LinkEnd, packet: Packet) -> Option<LinkEnd> {
        let attachment = match from.device() {
            device if self.is_dead(device) => return None,
            Device::Node(node) => {
                let node = &self.nodes[node];
                let may_leave =
                    packet.is_maintenance() || node.srio.ports[from.port()].sends_requests();
                may_leave.then_some(node.srio_links[from.port()])?
            }
            device => *self.srio_attachments(device).get(from.port())?,
        };
        let side = attachment.side()?;
        let to = self.far_end(side);
        if !self.links[side.link].is_up {
            self.lose_packet(from, to);
            return None;
        }
        if !self.transmit(from, to, packet.count()) {
            return None;
        }
        // Maintenance packets are the owners' probes and set-up, and no job's traffic.
        if let Packet::Request(payload) = packet {
            self.carry(side, payload);
        }
        Some(to)
    }

    /// Whether the response to a node's `request` gets back to it.
    pub(super) fn respond(
        &mut self,
        from: LinkEnd,
        request: Request,
        packet: Packet,
    ) -> Checked<bool> {
        self.respond_to(Device::Node(request.node), request.header.transport, from, packet)
    }

    /// Whether the response to `packet` gets back to its sender. It leaves by the port at which the
    /// request came in, unless [`Behaviour::RoutedResponses`] is on.
    pub(super) fn respond_to(
        &mut self,
        sender: Device,
        asked: Transport,
        mut from: LinkEnd,
        packet: Packet,
    ) -> Checked<bool> {
        let transport = Transport { destination: asked.source, source: asked.destination, ..asked };
        let response =
            Packet::Response { packets: packet.count(), is_maintenance: packet.is_maintenance() };
        if self.behaviours.has(Behaviour::RoutedResponses)
            && let Device::Node(responder) = from.device()
            && let Routing::Forward(port) = self.nodes[responder].srio.look_up(transport)?
        {
            from = LinkEnd::new(from.device(), port);
        }
        let arrival = self.route(from, transport, response)?;
        Ok(arrival.is_some_and(|at| at.device() == sender))
    }

    /// The port at which a node's request is served, if any.
    pub(super) fn deliver(
        &mut self,
        request: Request,
        payload: Payload,
    ) -> Checked<Option<LinkEnd>> {
        self.deliver_from(request.port(), request.header.transport, payload)
    }

    /// The same for a request that leaves by any device's port.
    pub(super) fn deliver_from(
        &mut self,
        from: LinkEnd,
        transport: Transport,
        payload: Payload,
    ) -> Checked<Option<LinkEnd>> {
        let at = self.route(from, transport, Packet::Request(payload))?;
        Ok(at.filter(|at| at.node_port().is_none_or(|it| self.nodes[it.node].srio.is_serving())))
    }

    fn locate_remote(
        &self,
        target: usize,
        request: Request,
        payload: Payload,
    ) -> Checked<DmaAddress> {
        let place = self.arenas.locate(target, request.header.address, payload.len());
        place.during(format_args!("REG1, at {}", self.nodes[target].name))
    }

    /// The node's memory that a posted write reaches. `None` if it is lost, or if an endpoint has
    /// taken its `bytes`.
    pub fn arrive_by_srio(
        &mut self,
        request: Request,
        payload: Payload,
        bytes: impl FnOnce(&Self) -> Vec<u8>,
    ) -> Checked<Option<DmaAddress>> {
        let place = self.deliver(request, payload).and_then(|at| {
            match at.map(|at| (at.device(), at.port())) {
                Some((Device::Node(node), _)) => {
                    self.locate_remote(node, request, payload).map(Some)
                }
                Some((Device::Endpoint(endpoint), port)) => {
                    let kind = if request.header.is_streaming { "swrite" } else { "nwrite" };
                    self.write_endpoint((endpoint, port), request, kind, &bytes(self)).map(|_| None)
                }
                _ => Ok(None),
            }
        });
        place.during(format_args!("write by SRIO LSU {}", request.header.source))
    }

    /// Sends a read into `bytes`, or a write of them that needs a response.
    pub(super) fn srio_exchange(
        &mut self,
        request: Request,
        payload: Payload,
        bytes: &mut [u8],
    ) -> Checked<Code> {
        let Some(at) = self.deliver(request, payload)? else { return Ok(Code::TimedOut) };
        let code = match (at.device(), payload) {
            (Device::Node(node), _) => {
                let place = self.locate_remote(node, request, payload)?;
                match payload {
                    Payload::Read(_) => self.arenas.read(SystemMaster::Srio, place, bytes),
                    Payload::Write(_) => self.arenas.write(SystemMaster::Srio, place, bytes),
                }
                Code::Success
            }
            (Device::Endpoint(it), Payload::Read(_)) => self.read_endpoint(it, request, bytes),
            (Device::Endpoint(it), Payload::Write(_)) => {
                self.write_endpoint((it, at.port()), request, "nwrite_r", bytes)?
            }
            (Device::Switch(_), _) => Code::ErrorResponse,
        };
        let is_answered = self.respond(at, request, Packet::Request(payload))?;
        Ok(if is_answered { code } else { Code::TimedOut })
    }

    /// Reads or writes another device's configuration register; `None` if no response comes back.
    pub(super) fn srio_maintenance(
        &mut self,
        request: Request,
        hops: u8,
        access: Access,
    ) -> Checked<Option<u32>> {
        let payload = if access == Access::Read { Payload::Read(4) } else { Payload::Write(4) };
        let packet = Packet::Maintenance { hops, payload };
        let Some(at) = self.route(request.port(), request.header.transport, packet)? else {
            return Ok(None);
        };
        let (offset, port) = (field(request.header.address, 23, 0), at.port());
        let value = match at.device() {
            Device::Node(node) => {
                self.srio_register(NodePort { node, port }, CONFIGURATION + offset, access)
            }
            Device::Switch(switch) => self.switch_register(switch, port, offset, access),
            Device::Endpoint(endpoint) => self.endpoint_register(endpoint, port, offset, access),
        };
        let value =
            value.during(format_args!("offset {offset:#X} of {}", self.name(at.device())))?;
        Ok(self.respond(at, request, packet)?.then_some(value))
    }
}
