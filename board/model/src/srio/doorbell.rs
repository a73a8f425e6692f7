//! Doorbells that arrive: their latches, and the interrupt that those are routed to.

use super::lsu::Code;
use super::network::Packet;
use super::{DOORBELL_ICSR, Srio};
use crate::bits::{bit, field};
use crate::fault::Checked;
use crate::flow::Request;
use crate::link::Payload;
use crate::machine::Machine;
use crate::{Device, gic};

const DOORBELL_ICRR: u32 = 0x0200;
const INTERRUPT_CTL: u32 = 0x0264;
const INTDST_RATE_DIS: u32 = 0x0310;

/// The one general interrupt that has a line here.
const INTDST: u32 = 2;

impl Srio {
    /// Whether a latch that is set is routed to that interrupt. With pacing on, it never fires.
    fn is_ringing(&self) -> bool {
        let is_ringing = |doorbell: u32| {
            let (register, latch) = (doorbell / 16, doorbell % 16);
            let routes = self.register(DOORBELL_ICRR + 0xC * register + 4 * (latch / 8));
            bit(self.register(DOORBELL_ICSR + 0x10 * register), latch)
                && routes >> (4 * (latch % 8)) & 0xF == INTDST
        };
        bit(self.register(INTERRUPT_CTL), 0)
            && bit(self.register(INTDST_RATE_DIS), INTDST)
            && (0..64).any(is_ringing)
    }
}

impl Machine<'_> {
    /// Sends a doorbell, and returns its completion code.
    pub(super) fn srio_doorbell(&mut self, request: Request, info: u32) -> Checked<Code> {
        let payload = Payload::Write(0);
        let Some(at) = self.deliver(request, payload)? else { return Ok(Code::TimedOut) };
        let code = match at.device() {
            Device::Node(node) => self.ring_node(node, info),
            Device::Endpoint(endpoint) => self.ring_endpoint(endpoint, request, info),
            Device::Switch(_) => Code::ErrorResponse,
        };
        let is_answered = self.respond(at, request, Packet::Request(payload))?;
        Ok(if is_answered { code } else { Code::TimedOut })
    }

    /// Whether a latch that is still set takes a doorbell or refuses it is unknown, so both happen.
    pub(super) fn ring_node(&mut self, node: usize, info: u32) -> Code {
        if info & !0x6F != 0 {
            return Code::ErrorResponse;
        }
        let srio = &mut self.nodes[node].srio;
        let (latches, latch) = (DOORBELL_ICSR + 0x10 * field(info, 6, 5), field(info, 3, 0));
        if bit(srio.register(latches), latch) {
            return if self.events.random(2) == 0 { Code::Retry } else { Code::Success };
        }
        let was_ringing = srio.is_ringing();
        *srio.register_mut(latches) |= 1 << latch;
        if !was_ringing && srio.is_ringing() {
            self.raise_interrupt(node, gic::SRIO_INTDST2);
        }
        Code::Success
    }
}
