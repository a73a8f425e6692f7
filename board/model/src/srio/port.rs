//! An SRIO port: training, acknowledgement IDs, and the stopped states that errors lead to.
//!
//! Each packet carries an ackID, which its receiver must be expecting. An unexpected ackID, as
//! after a partner's reset, stops both ends. A packet lost on a dead link stops its sender. A
//! switch or an endpoint is assumed to recover its own side.

use zerocopy::FromZeros;

use super::SubBlock;
use crate::bits::{Access, bit, field, flag};
use crate::event_queue::{Task, Unit};
use crate::fault::{Checked, read_only, unknown_register, violation};
use crate::link::{LinkEnd, NodePort};
use crate::machine::Machine;
use crate::serdes::Phy;
use crate::{Behaviour, Device};

// In each port's block of 0x20 bytes, here and in a switch.
pub const LM_REQ: u32 = 0x00;
pub const LM_RESP: u32 = 0x04;
pub const ACKID_STAT: u32 = 0x08;
pub const CTL2: u32 = 0x14;
pub const ERR_STAT: u32 = 0x18;
pub const CTL: u32 = 0x1C;

// In ERR_STAT.
const PORT_ERROR: u32 = 1 << 2;
pub const INPUT_STOPPED: u32 = 1 << 8;
/// Stopped, and "error encountered".
const INPUT_ERROR: u32 = INPUT_STOPPED | 1 << 9;
pub const OUTPUT_STOPPED: u32 = 1 << 16;
/// Stopped, and "error encountered".
const OUTPUT_ERROR: u32 = OUTPUT_STOPPED | 1 << 17;
const CLEARED_BY_WRITING: u32 = 0x0712_0214;

/// In LM_REQ.
const INPUT_STATUS: u32 = 4;
/// The control symbol for packet-not-accepted together with an input-status request.
const NOT_ACCEPTED_AND_INPUT_STATUS: u32 = 0x2003_F044;

/// Short control symbols have room for five bits.
const ACK_IDS: u64 = 32;

/// CTL2: the enable bit of each rate, slowest first.
const RATE_ENABLES: [u32; 4] = [24, 22, 20, 18];

#[derive(FromZeros)]
#[repr(C)]
pub struct Port {
    control: u32,
    control2: u32,
    errors: u32,
    link_response: u32,
    inbound_id: u32,
    outbound_id: u32,
}

impl Port {
    /// Whether it has an error that software has not acknowledged.
    pub fn has_new_error(&self) -> bool {
        self.errors & CLEARED_BY_WRITING != 0
    }

    /// Whether more than maintenance packets may come in.
    pub fn admits_requests(&self) -> bool {
        bit(self.control, 21) && !bit(self.control, 1)
    }

    /// Whether more than maintenance packets may go out.
    pub fn sends_requests(&self) -> bool {
        bit(self.control, 22) && !bit(self.control, 1)
    }
}

/// ERR_STAT of a port with no errors: PORT_OK, or else uninitialised.
pub fn status(is_up: bool) -> u32 {
    if is_up { 2 } else { 1 }
}

impl Machine<'_> {
    fn port_at(&mut self, end: LinkEnd) -> Option<&mut Port> {
        let Device::Node(node) = end.device() else { return None };
        Some(&mut self.nodes[node].srio.ports[end.port()])
    }

    /// The far end of a port's link, if that is up.
    pub(super) fn partner(&self, node: usize, port: usize) -> Option<LinkEnd> {
        self.live(self.nodes[node].srio_links[port]).map(|side| self.far_end(side))
    }

    /// The far end, if it also answers control symbols.
    fn living_partner(&self, node: usize, port: usize) -> Option<LinkEnd> {
        let far = self.partner(node, port).filter(|_| !self.is_dead(Device::Node(node)));
        far.filter(|far| !self.is_dead(far.device()))
    }

    /// `offset` counts from the first port's registers.
    pub(super) fn srio_port(&mut self, node: usize, offset: u32, access: Access) -> Checked<u32> {
        let (port, offset) = (offset as usize / 0x20, offset % 0x20);
        let is_up = self.partner(node, port).is_some();
        let width = self.nodes[node].srio.lanes(port).len();
        let this = &mut self.nodes[node].srio.ports[port];
        match (offset, access) {
            (LM_REQ, Access::Write(INPUT_STATUS)) => self.request_input_status(node, port),
            (LM_REQ, Access::Write(_)) => {
                violation!("the model knows only the input-status request")
            }
            (LM_REQ, Access::Read) => {}
            (LM_RESP, _) => return read_only(access, std::mem::take(&mut this.link_response)),
            (ACKID_STAT, Access::Read) => {
                return Ok(this.inbound_id << 24 | this.outbound_id << 8 | this.outbound_id);
            }
            (ACKID_STAT, Access::Write(ids)) => {
                (this.inbound_id, this.outbound_id) = (field(ids, 28, 24), field(ids, 4, 0));
            }
            (CTL2, _) => {
                let control = field(access.plain(&mut this.control2), 27, 0);
                let fastest = RATE_ENABLES.iter().rposition(|&enable| bit(control, enable));
                let selected = fastest.filter(|_| is_up).map_or(0, |rate| rate as u32 + 1);
                return Ok(control | selected << 28);
            }
            (ERR_STAT, Access::Read) => return Ok(status(is_up) | this.errors),
            (ERR_STAT, Access::Write(bits)) => this.errors &= !(bits & CLEARED_BY_WRITING),
            (CTL, _) => {
                let control = field(access.plain(&mut this.control), 26, 0);
                return Ok(control | [0, 0, 3, 0, 2][width] << 27);
            }
            _ => unknown_register()?,
        }
        Ok(0)
    }

    /// Sends a control symbol of software's choosing.
    pub(super) fn send_symbol(&mut self, node: usize, port: usize, access: Access) -> Checked<u32> {
        if access != Access::Write(NOT_ACCEPTED_AND_INPUT_STATUS) {
            violation!("the model knows only the symbol {NOT_ACCEPTED_AND_INPUT_STATUS:#X}");
        }
        self.request_input_status(node, port);
        // On packet-not-accepted, the partner sends its own input-status request.
        match self.living_partner(node, port).map(|far| (far.device(), far.port())) {
            Some((Device::Node(peer), peer_port)) => self.request_input_status(peer, peer_port),
            Some(_) => self.nodes[node].srio.ports[port].errors &= !INPUT_STOPPED,
            None => {}
        }
        Ok(0)
    }

    /// Restarts the partner's input, and this port's output if the two agree on the next ackID.
    fn request_input_status(&mut self, node: usize, port: usize) {
        let Some(far) = self.living_partner(node, port) else { return };
        let expected = self.port_at(far).map(|partner| {
            partner.errors &= !INPUT_STOPPED;
            partner.inbound_id
        });
        let this = &mut self.nodes[node].srio.ports[port];
        let expected = expected.unwrap_or(this.outbound_id);
        // Valid, and the partner's input is in its normal state.
        this.link_response = 1 << 31 | expected << 5 | 0x10;
        this.errors = this.errors & !OUTPUT_STOPPED | flag(expected != this.outbound_id, 2);
        self.signal_port_event(Device::Node(node));
    }

    pub fn stop_port(&mut self, node: usize, port: usize) {
        self.record_error(LinkEnd::new(Device::Node(node), port), OUTPUT_ERROR);
        if let Some(far) = self.partner(node, port) {
            self.record_error(far, INPUT_ERROR);
        }
    }

    /// A packet goes unacknowledged, since the link is down. Behind a switch, the receiver finds
    /// its ackID missing.
    pub(super) fn lose_packet(&mut self, from: LinkEnd, to: LinkEnd) {
        match from.device() {
            _ if self.behaviours.has(Behaviour::SelfRecoveringPorts) => {}
            Device::Node(_) => self.record_error(from, OUTPUT_ERROR),
            Device::Switch(_) | Device::Endpoint(_) => self.record_error(to, INPUT_ERROR),
        }
    }

    fn record_error(&mut self, end: LinkEnd, errors: u32) {
        self.port_at(end).into_iter().for_each(|port| port.errors |= errors);
        self.signal_port_event(end.device());
    }

    /// Interrupts a node's kernel, if one of its ports has an error and is set up to.
    pub fn signal_port_event(&mut self, device: Device) {
        if let Device::Node(node) = device {
            self.schedule(Task::new(Unit::Interrupt, node, 0));
        }
    }

    /// Whether the port `to` accepts `packets` from its partner. If so, both advance their ackIDs.
    pub(super) fn transmit(&mut self, from: LinkEnd, to: LinkEnd, packets: u64) -> bool {
        let sending =
            |port: &mut Port| (port.errors & (OUTPUT_STOPPED | PORT_ERROR), port.outbound_id);
        let sender = self.port_at(from).map(sending);
        let receiver = self.port_at(to).map(|port| (port.errors & INPUT_STOPPED, port.inbound_id));
        if [sender, receiver].iter().flatten().any(|&(errors, _)| errors != 0) {
            return false;
        }
        if let (Some((_, sent)), Some((_, expected)), Device::Node(node)) =
            (sender, receiver, from.device())
            && sent != expected
        {
            self.stop_port(node, from.port());
            return false;
        }
        let advance = |id: &mut u32| *id = ((u64::from(*id) + packets) % ACK_IDS) as u32;
        self.port_at(from).into_iter().for_each(|port| advance(&mut port.outbound_id));
        self.port_at(to).into_iter().for_each(|port| advance(&mut port.inbound_id));
        true
    }

    pub fn srio_ends_agree(&self, ends: [LinkEnd; 2]) -> bool {
        // Any other device adapts to whatever it meets.
        let capabilities = ends.map(|end| end.node_port().map(|at| self.capabilities(at)));
        match capabilities {
            [Some(None), _] | [_, Some(None)] => false,
            [Some(Some(a)), Some(Some(b))] => a.0 == b.0 && a.1 & b.1 != 0,
            _ => true,
        }
    }

    /// The SerDes's rate divider and the enabled rates, if a port is ready to train.
    fn capabilities(&self, NodePort { node, port }: NodePort) -> Option<(u32, u32)> {
        let node = &self.nodes[node];
        let (srio, lanes) = (&node.srio, node.srio.lanes(port));
        let rates = srio.ports[port].control2 & RATE_ENABLES.iter().map(|n| 1 << n).sum::<u32>();
        let is_ready = node.psc.is_on(Phy::Srio)
            && srio.is_booted()
            && srio.is_enabled(SubBlock::FirstPort, port)
            && !bit(srio.ports[port].control, 23)
            && !lanes.is_empty()
            && rates != 0;
        let divider = node.serdes[Phy::Srio as usize].rate(lanes).filter(|_| is_ready)?;
        Some((divider, rates))
    }
}
