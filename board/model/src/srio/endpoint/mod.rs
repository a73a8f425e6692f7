//! An endpoint: an SRIO device, such as an FPGA, that has a fixed ID and never forwards.
//!
//! It has 1 MiB of addresses. The first 4 KiB are the registers of its [channels](channel), and the
//! rest is memory. It takes every doorbell, and can [`record`] what it is sent.

mod channel;
mod record;
mod stream;

use zerocopy::FromZeros;

use self::channel::{CHANNEL_BYTES, Channel};
use self::record::Recorder;
pub use self::stream::Streams;
use super::claim;
use super::lsu::Code;
use super::network::{Packet, Routing, Transport};
use super::port::{self, CTL, ERR_STAT};
use crate::bits::{Access, element, flag};
use crate::fault::{Checked, read_only, unknown_register};
use crate::flow::Request;
use crate::link::Attachment;
use crate::machine::Machine;
use crate::text::Name;

/// How many streams an endpoint can send at once.
pub const ENDPOINT_CHANNELS: usize = 64;
const REGISTER_BYTES: usize = ENDPOINT_CHANNELS * CHANNEL_BYTES;
const MEMORY_BYTES: usize = (1 << 20) - REGISTER_BYTES;

// The configuration registers of RapidIO's parts 1, 3 and 6.
const IDENTITY: u32 = 0x00;
const ASSEMBLY_INFO: u32 = 0x0C;
const FEATURES: u32 = 0x10;
const PORT_INFO: u32 = 0x14;
const BASE_ID: u32 = 0x60;
const HOST_LOCK: u32 = 0x68;
const COMPONENT_TAG: u32 = 0x6C;
const SERIAL_BLOCK: u32 = 0x100;
const FIRST_PORT: u32 = 0x140;

/// Memory, with 16-bit IDs, extended features and 34-bit addresses.
const ENDPOINT_FEATURES: u32 = 0x4000_0019;
const MULTIPORT: u32 = 27;

#[derive(FromZeros)]
#[repr(C)]
pub struct Endpoint {
    pub name: Name,
    id: u16,
    port_count: u8,
    host_lock: u32,
    component_tag: u32,
    attachments: [Attachment; 255],
    recorder: Recorder,
    channels: [Channel; ENDPOINT_CHANNELS],
    /// For each channel, the process that has a file for it, or 0.
    sources: [u32; ENDPOINT_CHANNELS],
    memory: [u8; MEMORY_BYTES],
}

impl Endpoint {
    pub fn power_on(&mut self, name: &str, id: u16, ports: u8) {
        self.name.set(name);
        (self.id, self.port_count, self.host_lock) = (id, ports, 0xFFFF);
    }

    /// Returns it to the state in which it was powered on.
    pub fn reset(&mut self) {
        (self.host_lock, self.component_tag) = (0xFFFF, 0);
        self.channels.zero();
        self.memory.zero();
    }

    pub fn attachments(&mut self) -> &mut [Attachment] {
        &mut self.attachments[..self.port_count.into()]
    }

    /// It answers a maintenance request whatever its ID, so that it can be discovered.
    pub(super) fn admit(&self, transport: Transport, packet: Packet) -> Routing {
        match transport.destination == self.id || matches!(packet, Packet::Maintenance { .. }) {
            true => Routing::Consume,
            false => Routing::Discard,
        }
    }

    fn memory_at(&mut self, address: u32, len: usize) -> Option<&mut [u8]> {
        self.memory.get_mut((address as usize).checked_sub(REGISTER_BYTES)?..)?.get_mut(..len)
    }

    /// The channel whose registers include `address`, and the offset in them.
    fn channel_at(&mut self, address: u32) -> Option<(&mut Channel, usize)> {
        let (number, offset) = (address as usize / CHANNEL_BYTES, address as usize % CHANNEL_BYTES);
        Some((self.channels.get_mut(number)?, offset))
    }
}

fn response(is_served: bool) -> Code {
    if is_served { Code::Success } else { Code::ErrorResponse }
}

impl Machine<'_> {
    /// Serves an NREAD.
    pub(super) fn read_endpoint(&mut self, at: usize, request: Request, bytes: &mut [u8]) -> Code {
        let (this, address) = (&mut self.endpoints[at], request.header.address);
        if let Some((channel, offset)) = this.channel_at(address) {
            return response(channel.read(offset, bytes, self.now));
        }
        let from = &self.nodes[request.node].name;
        this.recorder.add(format_args!("{from} nread {address:#010x} {}", bytes.len()));
        response(this.memory_at(address, bytes.len()).map(|it| bytes.copy_from_slice(it)).is_some())
    }

    /// Serves a write that came in by `port`. The record calls its `kind` so.
    pub(super) fn write_endpoint(
        &mut self,
        (at, port): (usize, usize),
        request: Request,
        kind: &str,
        bytes: &[u8],
    ) -> Checked<Code> {
        let (this, address) = (&mut self.endpoints[at], request.header.address);
        if let Some((channel, offset)) = this.channel_at(address) {
            return channel.write(offset, bytes, request, port, self.now).map(response);
        }
        let (from, len, data) = (&self.nodes[request.node].name, bytes.len(), record::hex(bytes));
        this.recorder.add(format_args!("{from} {kind} {address:#010x} {len} {data}"));
        Ok(response(this.memory_at(address, len).map(|it| it.copy_from_slice(bytes)).is_some()))
    }

    pub(super) fn ring_endpoint(&mut self, at: usize, request: Request, info: u32) -> Code {
        let from = &self.nodes[request.node].name;
        self.endpoints[at].recorder.add(format_args!("{from} doorbell {info:#06x}"));
        Code::Success
    }

    /// Serves a maintenance request that came in by `ingress`.
    pub(super) fn endpoint_register(
        &mut self,
        at: usize,
        ingress: usize,
        offset: u32,
        access: Access,
    ) -> Checked<u32> {
        let ports = u32::from(self.endpoints[at].port_count);
        if let Some(port) = element(offset, FIRST_PORT + ERR_STAT, ports, 0x20) {
            return Ok(port::status(self.live(self.endpoints[at].attachments[port]).is_some()));
        }
        if element(offset, FIRST_PORT + CTL, ports, 0x20).is_some() {
            return read_only(access, 0x0060_0001);
        }
        let this = &mut self.endpoints[at];
        let id = u32::from(this.id);
        match (offset, access) {
            // No vendor is claimed.
            (IDENTITY, _) => read_only(access, 0x0001_FFFF),
            (ASSEMBLY_INFO, _) => read_only(access, SERIAL_BLOCK),
            (FEATURES, _) => read_only(access, ENDPOINT_FEATURES | flag(ports > 1, MULTIPORT)),
            (PORT_INFO, _) if ports > 1 => read_only(access, ports << 8 | ingress as u32),
            (BASE_ID, _) => read_only(access, (id & 0xFF) << 16 | id),
            (HOST_LOCK, Access::Read) => Ok(this.host_lock),
            (HOST_LOCK, Access::Write(id)) => Ok(claim(&mut this.host_lock, id)),
            (COMPONENT_TAG, _) => Ok(access.plain(&mut this.component_tag)),
            // The last block of extended features: the ports of an end point.
            (SERIAL_BLOCK, _) => read_only(access, 1),
            _ => unknown_register(),
        }
    }
}
