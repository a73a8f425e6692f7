//! Posted writes: bytes that have left their source and have yet to land in the target's memory.
//!
//! A *flow* is the writes of one source through one port. They land in order, a packet at a time.
//! Flows advance independently, and so overtake each other. A write is routed only when it lands,
//! through the tables and links as they are by then. A write may be *torn*: it lands in two steps,
//! which divide a packet.
//!
//! With [`Behaviour::ReorderedWrites`], half of the writes go instead to a delayed queue, and
//! whatever follows them in their flow overtakes them, reads included.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use zerocopy::FromZeros;

use crate::event_queue::{Task, Unit};
use crate::link::{PACKET_BYTES, Payload};
use crate::machine::Machine;
use crate::msmc::SystemMaster;
use crate::srio::Transport;
use crate::{Behaviour, DmaAddress, LinkKind};

/// The number of queues for each kind of link. Flows that share a queue are more ordered than on
/// hardware.
const QUEUES: usize = 16;
pub const FLOWS: usize = 2 * QUEUES;

/// The longest write. Engines split their transfers to fit.
pub const BURST_BYTES: usize = 8 << 10;

/// A flow that would hold more than this lands what it has, much as a full FIFO stalls its source.
const FLOW_BYTES: usize = 2 * BURST_BYTES;
const FLOW_WRITES: usize = 64;

/// One write in this many is torn.
const TEAR_ODDS: u32 = 8;

/// How long the delayed queues wait, in nanoseconds. A write of several packets must still be
/// missing when ranks on a busy host have agreed that it has landed. A shorter one waits less, or
/// every message would take as long.
const LONG_HOLD: u64 = 40_000_000;
const SHORT_HOLD: u64 = 4_000_000;

/// The addressing fields of a request.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct RequestHeader {
    /// The address on the wire.
    pub address: u32,
    /// For SRIO only.
    pub transport: Transport,
    pub kind: LinkKind,
    pub port: u8,
    /// The LSU that sent it; for Hyperlink, 0 for the CPU and more for EDMA.
    pub source: u8,
    /// Whether it is an SWRITE.
    pub is_streaming: bool,
}

/// A request that a node has issued.
#[derive(Clone, Copy)]
pub struct Request {
    pub node: usize,
    pub header: RequestHeader,
}

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Write {
    header: RequestHeader,
    /// Where its bytes lie in the flow's buffer.
    start: u32,
    len: u32,
}

/// What is left of a flow's first write after a tear.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Remainder {
    node: u32,
    offset: u32,
    /// The missing part of the torn packet.
    gap: [u32; 2],
    /// The start of the packets behind it.
    rest: u32,
    is_pending: bool,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Flow {
    /// The writes `landed..posted` are in flight. Both return to 0 when the flow empties, which
    /// keeps it within a few cache lines.
    landed: u32,
    posted: u32,
    remainder: Remainder,
    writes: [Write; FLOW_WRITES],
    bytes: [u8; FLOW_BYTES],
}

impl Flow {
    pub fn is_empty(&self) -> bool {
        self.landed >= self.posted
    }

    /// Whether any of its writes in flight is for that port.
    pub fn leaves_by(&self, kind: LinkKind, port: usize) -> bool {
        let mut in_flight = self.writes[..self.posted as usize].iter().skip(self.landed as usize);
        in_flight.any(|write| write.header.kind == kind && usize::from(write.header.port) == port)
    }

    fn used(&self) -> usize {
        let last = self.writes[..self.posted as usize].last();
        last.map_or(0, |last| (last.start + last.len) as usize)
    }

    pub fn clear(&mut self) {
        self.remainder.is_pending = false;
        self.posted = 0;
        // In the opposite order, a process killed in between would bring old writes back.
        compiler_fence(Ordering::SeqCst);
        self.landed = 0;
    }
}

impl Machine<'_> {
    /// The queue of the flow that a write belongs to.
    fn flow_of(&self, header: &RequestHeader) -> usize {
        let [source, port, priority] =
            [header.source, header.port, header.transport.priority].map(usize::from);
        let flow = match header.kind {
            _ if self.behaviours.has(Behaviour::OrderedPorts) => port,
            LinkKind::Hyperlink => 2 * source + port,
            LinkKind::Srio => {
                7 * source + 5 * port + 3 * priority + usize::from(header.transport.destination)
            }
        };
        // The other queues are then the delayed ones.
        let queues =
            if self.behaviours.has(Behaviour::ReorderedWrites) { QUEUES / 4 } else { QUEUES };
        header.kind as usize * QUEUES + flow % queues
    }

    /// The queue that a write of `len` bytes joins, and how long that waits if it is empty.
    fn queue_for(&mut self, header: &RequestHeader, len: usize) -> (usize, u64) {
        let index = self.flow_of(header);
        if !self.behaviours.has(Behaviour::ReorderedWrites) || self.events.random(2) == 0 {
            (index, 0)
        } else if len <= PACKET_BYTES {
            (index + QUEUES / 4, SHORT_HOLD)
        } else {
            (index + QUEUES / 2, LONG_HOLD)
        }
    }

    /// Posts a write of at most [`BURST_BYTES`], which `fill` supplies.
    pub fn post(&mut self, request: Request, len: usize, fill: impl FnOnce(&mut [u8])) {
        let Request { node, header } = request;
        let (index, hold) = self.queue_for(&header, len);
        let flow = &self.nodes[node].flows[index];
        if flow.is_empty() || flow.posted as usize == FLOW_WRITES || flow.used() + len > FLOW_BYTES
        {
            self.drain(node, index);
        }
        let flow = &mut self.nodes[node].flows[index];
        let start = flow.used();
        fill(&mut flow.bytes[start..start + len]);
        flow.writes[flow.posted as usize] = Write { header, start: start as u32, len: len as u32 };
        // A process killed before this point has posted nothing.
        compiler_fence(Ordering::SeqCst);
        flow.posted += 1;
        let is_from_cpu = header.kind == LinkKind::Hyperlink && header.source == 0;
        if self.behaviours.has(Behaviour::LateCompletion) && !is_from_cpu {
            self.drain(node, index);
        } else {
            self.events.add(Task::new(Unit::Flow, node, index), self.now + hold);
        }
    }

    /// Lands the earlier writes of `request`'s flow, as a read or an answered write forces.
    pub fn flush_before(&mut self, request: Request) {
        self.drain(request.node, self.flow_of(&request.header));
    }

    fn drain(&mut self, node: usize, index: usize) {
        while !self.nodes[node].flows[index].is_empty() {
            self.land(node, index, false);
        }
        self.nodes[node].flows[index].clear();
    }

    pub fn step_flow(&mut self, node: usize, index: usize) {
        let tear =
            self.events.random(TEAR_ODDS) == 0 && !self.behaviours.has(Behaviour::WholePackets);
        self.land(node, index, tear);
    }

    /// Lands the flow's first write, or with `tear` only some of it.
    fn land(&mut self, node: usize, index: usize, tear: bool) {
        let flow = &self.nodes[node].flows[index];
        let (write, remainder) = (flow.writes[flow.landed as usize], flow.remainder);
        if remainder.is_pending {
            let to = DmaAddress { node: remainder.node as usize, offset: remainder.offset };
            let parts = [remainder.gap[0]..remainder.gap[1], remainder.rest..write.len];
            self.write_parts(node, index, to, &parts);
        } else {
            let (request, payload) =
                (Request { node, header: write.header }, Payload::Write(write.len as usize));
            let target = match write.header.kind {
                LinkKind::Hyperlink => {
                    let bytes = &flow.bytes[write.start as usize..][..write.len as usize];
                    let word = bytes.try_into().ok().map(u32::from_le_bytes);
                    self.arrive_by_hyperlink(request, payload, word)
                }
                LinkKind::Srio => self.arrive_by_srio(request, payload, |machine| {
                    let bytes = &machine.nodes[node].flows[index].bytes;
                    bytes[write.start as usize..][..write.len as usize].to_vec()
                }),
            };
            match self.check(node, target).flatten() {
                Some(to) if tear => return self.tear(node, index, to, write.len),
                Some(to) => {
                    self.write_parts(node, index, to, &[Range { start: 0, end: write.len }])
                }
                None => {}
            }
        }
        let flow = &mut self.nodes[node].flows[index];
        flow.remainder.is_pending = false;
        compiler_fence(Ordering::SeqCst);
        flow.landed += 1;
    }

    /// Lands the packets before a random byte, and the part of its own packet on one side of it.
    fn tear(&mut self, node: usize, index: usize, to: DmaAddress, len: u32) {
        let at = self.events.random(len);
        let packet = at - at % PACKET_BYTES as u32;
        let rest = len.min(packet + PACKET_BYTES as u32);
        let (front, back) = (packet..at, at..rest);
        let (early, gap) = if self.events.random(2) == 0 { (front, back) } else { (back, front) };
        let gap = [gap.start, gap.end];
        self.write_parts(node, index, to, &[0..packet, early]);
        let remainder = &mut self.nodes[node].flows[index].remainder;
        *remainder =
            Remainder { node: to.node as u32, offset: to.offset, gap, rest, is_pending: false };
        compiler_fence(Ordering::SeqCst);
        remainder.is_pending = true;
    }

    /// Copies parts of the flow's first write into memory.
    fn write_parts(&mut self, node: usize, index: usize, to: DmaAddress, parts: &[Range<u32>]) {
        let flow = &self.nodes[node].flows[index];
        let write = flow.writes[flow.landed as usize];
        let bytes = &flow.bytes[write.start as usize..];
        let master = match write.header.kind {
            LinkKind::Hyperlink => SystemMaster::Hyperlink,
            LinkKind::Srio => SystemMaster::Srio,
        };
        for part in parts {
            let at = to.plus(part.start as usize);
            self.arenas.write(master, at, &bytes[part.start as usize..part.end as usize]);
        }
    }
}
