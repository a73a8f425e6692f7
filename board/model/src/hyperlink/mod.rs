//! A Hyperlink port's registers. Its window is in [`window`].

mod window;

use zerocopy::FromZeros;

pub use self::window::{BusResult, Master, Window};
use crate::bits::{Access, bit, field, flag};
use crate::fault::{Checked, read_only, unknown_register, violation};
use crate::flow::Flow;
use crate::link::{LinkEnd, LinkSide, NodePort, Payload};
use crate::machine::Machine;
use crate::serdes::Phy;
use crate::{LinkKind, gic};

const REV: u32 = 0x00;
const CTL: u32 = 0x04;
const STS: u32 = 0x08;
const INT_PRI_VEC: u32 = 0x0C;
const INT_CLR: u32 = 0x10;
const INT_SET: u32 = 0x14;
const SW_INT: u32 = 0x18;
const TX_SEL_CTL: u32 = 0x1C;
const RX_SEL_CTL: u32 = 0x2C;
const RX_PRIV_IDX: u32 = 0x30;
const RX_PRIV_VAL: u32 = 0x34;
const RX_SEG_IDX: u32 = 0x38;
const RX_SEG_VAL: u32 = 0x3C;
const CHIP_ID_VER: u32 = 0x40;
const PWR: u32 = 0x44;
const RPC: u32 = 0x48;
const ECC_CNTR: u32 = 0x4C;
const LINK_STS: u32 = 0x58;
const INT_CTL_IDX: u32 = 0x60;
const INT_CTL_VAL: u32 = 0x64;
const INT_PTR_IDX: u32 = 0x68;
const INT_PTR_VAL: u32 = 0x6C;
const SERDES_CTL_STS1: u32 = 0x70;
const SERDES_CTL_STS4: u32 = 0x7C;
/// From here on lie the peer's registers.
const REMOTE: u32 = 0x80;

// Bits of CTL.
const RESET: u32 = 0;
const LOOPBACK: u32 = 1;
const SERIAL_STOP: u32 = 2;
const INT2CFG: u32 = 7;
const INTLOCAL: u32 = 14;

// In STS.
const LERROR: u32 = 1 << 7;
const RERROR: u32 = 1 << 8;

#[derive(FromZeros)]
#[repr(C)]
pub struct Hyperlink {
    /// When STS first showed that the link had gone down; 0 if it has not.
    reported_down: u64,
    /// STS has shown the link up since the last reset.
    was_up: bool,
    /// An uncorrectable error has stopped the receiver.
    is_rx_stopped: bool,
    errors: u32,
    pending_vectors: u32,
    /// The registers that merely hold a value, by offset.
    plain: [u32; REMOTE as usize / 4],
    privilege_ids: [u32; 16],
    segments: [u32; 64],
    events: [u32; 64],
    interrupt_pointers: [u32; 16],
}

impl Hyperlink {
    pub fn reset(&mut self) {
        self.zero();
        for (offset, value) in
            [(PWR, 0x0707_0007), (RPC, 0x0400_0400), (SERDES_CTL_STS1, 0x092E_0000)]
        {
            self.plain[offset as usize / 4] = value;
        }
    }

    fn register(&self, offset: u32) -> u32 {
        self.plain[offset as usize / 4]
    }

    fn control(&self, n: u32) -> bool {
        bit(self.register(CTL), n)
    }

    fn set_control(&mut self, value: u32) -> Checked {
        if bit(value, LOOPBACK) {
            violation!("the model has no loopback");
        }
        if bit(value, RESET) != self.control(RESET) && !self.control(SERIAL_STOP) {
            violation!("SERIAL_STOP must be set before RESET changes");
        }
        self.was_up &= !bit(value, RESET);
        self.is_rx_stopped &= !bit(value, RESET);
        self.plain[CTL as usize / 4] = value;
        Ok(())
    }

    /// Serves the registers that depend on nothing outside the port.
    fn access(&mut self, offset: u32, access: Access) -> Checked<u32> {
        let index = |register, high| field(self.plain[register as usize / 4], high, 0) as usize;
        Ok(match (offset, access) {
            (REV, _) => read_only(access, 0x4E90_0101)?,
            (CHIP_ID_VER, _) => read_only(access, 0xB981)?,
            (INT_PRI_VEC, Access::Read) if self.pending_vectors == 0 => 1 << 31,
            (INT_PRI_VEC, Access::Read) => self.pending_vectors.trailing_zeros(),
            (INT_CLR | INT_SET, Access::Read) => self.pending_vectors,
            (INT_PRI_VEC, Access::Write(vector)) => {
                self.set_pending(1 << field(vector, 4, 0), false)
            }
            (INT_CLR, Access::Write(vectors)) => self.set_pending(vectors, false),
            (ECC_CNTR, Access::Write(_)) => {
                Access::Write(0).plain(&mut self.plain[offset as usize / 4])
            }
            (RX_PRIV_VAL, _) => access.plain(&mut self.privilege_ids[index(RX_PRIV_IDX, 3)]) & 0xF,
            (RX_SEG_VAL, _) => access.plain(&mut self.segments[index(RX_SEG_IDX, 5)]) & 0xFFFF_001F,
            (INT_PTR_VAL, _) => access.plain(&mut self.interrupt_pointers[index(INT_PTR_IDX, 3)]),
            (INT_CTL_VAL, _) => match self.events.get_mut(index(INT_CTL_IDX, 7)) {
                Some(event) => access.plain(event),
                None => violation!("INT_CTL_IDX names none of the 64 events"),
            },
            (
                CTL | SW_INT | TX_SEL_CTL | RX_SEL_CTL | RX_PRIV_IDX | RX_SEG_IDX | PWR | RPC
                | ECC_CNTR | INT_CTL_IDX | INT_PTR_IDX | SERDES_CTL_STS1 | SERDES_CTL_STS4,
                _,
            ) => access.plain(&mut self.plain[offset as usize / 4]),
            _ => unknown_register()?,
        })
    }

    pub fn correct_error(&mut self) {
        let counters = &mut self.plain[ECC_CNTR as usize / 4];
        *counters = counters.wrapping_add(1 << 16);
    }

    fn set_pending(&mut self, vectors: u32, pending: bool) -> u32 {
        self.pending_vectors = self.pending_vectors & !vectors | if pending { vectors } else { 0 };
        self.pending_vectors
    }
}

impl Machine<'_> {
    fn hyperlink(&mut self, at: NodePort) -> &mut Hyperlink {
        &mut self.nodes[at.node].hyperlink[at.port]
    }

    pub fn hyperlink_access(&mut self, at: NodePort, offset: u32, access: Access) -> Checked<u32> {
        let powered = self.nodes[at.node].psc.require(Phy::hyperlink(at.port));
        if powered.is_err() && (offset, access) == (REV, Access::Read) {
            // Software reads REV to find out whether the port has power.
            return Ok(0);
        }
        powered?;
        if offset >= REMOTE {
            return self.remote_access(at, offset - REMOTE, access);
        }
        if (offset, access) == (STS, Access::Read)
            && !self.observe_link(at)
            && self.hyperlink(at).reported_down == 0
        {
            self.hyperlink(at).reported_down = self.now;
        }
        self.port_access(at, offset, access)
    }

    fn port_access(&mut self, at: NodePort, offset: u32, access: Access) -> Checked<u32> {
        let is_up = self.live_hyperlink(at).is_some();
        let is_locked = self.nodes[at.node].serdes[at.port].is_locked;
        let leaves_here = |flow: &Flow| flow.leaves_by(LinkKind::Hyperlink, at.port);
        let is_pending = offset == STS && self.nodes[at.node].flows.iter().any(leaves_here);
        let this = self.hyperlink(at);
        match (offset, access) {
            (CTL, Access::Write(value)) => {
                this.set_control(value)?;
                self.control_changed(at.node);
            }
            (STS, Access::Read) => {
                let halted = this.control(RESET) || this.control(SERIAL_STOP) || !is_locked;
                let link = if is_up { 0x0440_0005 } else { 0 };
                let flags = flag(is_pending, 11) | flag(!is_locked, 12) | flag(halted, 13);
                return Ok(link | this.errors | flags);
            }
            (STS, Access::Write(value)) => this.errors &= !(value & (LERROR | RERROR)),
            (LINK_STS, _) => return read_only(access, if is_up { 0xFDF0_BDF0 } else { 0 }),
            (SW_INT, Access::Write(value)) => self.raise_event(at, value)?,
            (INT_SET, Access::Write(vectors)) => self.post_vectors(at, vectors),
            _ => return this.access(offset, access),
        }
        Ok(0)
    }

    /// Reaches the peer's register. Over a link that has just died, writes vanish and reads give 0.
    fn remote_access(&mut self, at: NodePort, offset: u32, access: Access) -> Checked<u32> {
        if self.hyperlink(at).control(SERIAL_STOP) {
            violation!("remote registers answer with a bus error while SERIAL_STOP is set");
        }
        self.require_usable_link(at)?;
        let payload = if access == Access::Read { Payload::Read(4) } else { Payload::Write(4) };
        match self.cross_hyperlink(at, payload) {
            Some(peer) => self.port_access(peer, offset, access),
            None => Ok(0),
        }
    }

    /// Raises a software interrupt, here or at the peer.
    fn raise_event(&mut self, at: NodePort, command: u32) -> Checked {
        let this = self.hyperlink(at);
        let ends_an_interrupt = field(command, 15, 8) != 0;
        let event = this.events.get(field(command, 7, 0) as usize).copied().unwrap_or(0);
        if ends_an_interrupt || !bit(event, 27) {
            return Ok(());
        }
        let target = match this.control(INTLOCAL) {
            true => Some(at),
            false => self.cross_hyperlink(at, Payload::Write(0)),
        };
        if let Some(at) = target {
            let receiver = self.hyperlink(at);
            if !receiver.control(INT2CFG) {
                violation!("the model delivers interrupt packets only to a port with INT2CFG set");
            }
            self.post_vectors(at, 1 << field(event, 4, 0));
        }
        Ok(())
    }

    /// Makes `vectors` pending. Only the first to be so interrupts, until a write of none does again.
    fn post_vectors(&mut self, at: NodePort, vectors: u32) {
        let this = self.hyperlink(at);
        let is_armed = this.pending_vectors == 0 || vectors == 0;
        if this.set_pending(vectors, true) != 0 && is_armed {
            self.raise_interrupt(at.node, gic::HYPERLINK[at.port]);
        }
    }

    /// Gives a port an uncorrectable error, which the port at the `far` end sees as a remote error.
    pub fn stop_receiver(&mut self, at: NodePort, far: Option<LinkEnd>) {
        let this = self.hyperlink(at);
        this.is_rx_stopped = true;
        this.errors |= LERROR;
        this.plain[ECC_CNTR as usize / 4] |= 1;
        if let Some(peer) = far.and_then(LinkEnd::node_port) {
            self.hyperlink(peer).errors |= RERROR;
        }
    }

    /// Records that software has been able to see the link's state, and returns whether it is up.
    fn observe_link(&mut self, at: NodePort) -> bool {
        let is_up = self.live_hyperlink(at).is_some();
        if is_up {
            (self.hyperlink(at).was_up, self.hyperlink(at).reported_down) = (true, 0);
        }
        is_up
    }

    pub fn live_hyperlink(&self, at: NodePort) -> Option<LinkSide> {
        self.live(self.nodes[at.node].hyperlink_links[at.port])
    }

    /// Carries a request to the port at the far end, unless it is lost.
    fn cross_hyperlink(&mut self, at: NodePort, payload: Payload) -> Option<NodePort> {
        let side = self.nodes[at.node].hyperlink_links[at.port].side()?;
        let link = &mut self.links[side.link];
        if !link.is_up {
            link.cuts.has_lost[side.side] |= link.is_cut;
            return None;
        }
        self.carry(side, payload);
        self.far_end(side).node_port().filter(|&peer| !self.hyperlink(peer).is_rx_stopped)
    }

    pub fn hyperlink_ends_agree(&self, ends: [LinkEnd; 2]) -> bool {
        let [a, b] = ends.map(|end| {
            let NodePort { node, port } = end.node_port()?;
            let node = &self.nodes[node];
            let runs = node.psc.is_on(Phy::hyperlink(port)) && !node.hyperlink[port].control(RESET);
            node.serdes[port].rate(0..4).filter(|_| runs)
        });
        a.is_some() && a == b
    }
}
