//! The sender's side of a tunnel: a rail's writes as datagrams, which the peer's CPU carries out.
//!
//! A tunnel stands in for a path that the hardware no longer has. `btl/tunnel.rs` sends the
//! datagrams, through other ranks or over another BTL. The rail above treats them as it does any
//! posted write, so its rings, fences and RDMA go on from where they were.
//!
//! A datagram can arrive long after the rail has taken another path. So each carries a [`Stamp`], by
//! which the receiver drops it once a fence has declared all earlier writes to be over.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::slice;

use k2mpi_btl::{Peer, RESERVED_PREFIX};
use k2mpi_bus::BusAddress;
use k2mpi_k2h::plan::ARENA_BYTES;
use litemap::LiteMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::MappedRange;

/// Bare metal has no other BTL, and no room for the code.
pub const HAS_TUNNELS: bool = cfg!(not(target_os = "none"));

/// While routes change, relays may disagree and pass a datagram round. This bounds that.
const MOST_RELAYS: u16 = 256;

/// What takes a tunnel's datagrams to the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Carrier {
    /// The rails to and between other ranks of the job.
    Relays,
    /// The fallback BTL.
    Fallback,
}

/// When a write was made: the serial number of the rail's latest fence, and its count of failovers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub fence: u32,
    pub failovers: u16,
}

/// The start of a datagram. Only ranks of one job read it, and they are all little-endian.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    prefix: [u8; 4],
    pub from: u32,
    pub to: u32,
    /// The sender's checksum key on the rail, which names that.
    pub key: u32,
    /// The bus address, on the receiver's node, of the bytes that follow.
    pub address: u32,
    fence: u32,
    failovers: u16,
    pub relays_left: u16,
}

impl Header {
    /// The header and the bytes of `fragment`, if it is a datagram.
    pub fn parse(fragment: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(fragment).ok().filter(|(it, _)| it.prefix == RESERVED_PREFIX)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { fence: self.fence, failovers: self.failovers }
    }
}

/// A write that waits for its carrier. It leaves in as many datagrams as that needs.
pub struct Write {
    pub header: Header,
    pub bytes: Vec<u8>,
    pub sent: usize,
}

/// A rail that is tunnelled.
pub struct Tunnel {
    pub from: Peer,
    pub to: Peer,
    /// The bus address of the peer's arena, and the Hyperlink window by which the rail knows that.
    pub arena: BusAddress,
    pub window: Option<BusAddress>,
    pub stamp: Stamp,
}

/// A rank's tunnels, and the writes that it has yet to send or to relay.
#[derive(Default)]
pub struct Tunnels {
    /// By key.
    pub open: LiteMap<u32, Tunnel>,
    /// By final receiver. No queue is empty. A rail's credits and fences bound what it has here.
    pub queues: LiteMap<(Peer, Carrier), VecDeque<Write>>,
}

impl Tunnels {
    #[inline]
    pub fn is_active(&self) -> bool {
        HAS_TUNNELS && !(self.open.is_empty() && self.queues.is_empty())
    }

    /// Queues a copy of `range` for the tunnel `key`.
    pub fn write(&mut self, key: u32, carrier: Carrier, range: MappedRange) {
        let Tunnel { from, to, arena, window, stamp } = self.open[&key];
        let offset = window.map(|window| range.remote.0.wrapping_sub(window.0));
        let address = offset.filter(|&it| it < ARENA_BYTES).map_or(range.remote, |it| arena + it);
        let header = Header {
            prefix: RESERVED_PREFIX,
            from: from.0,
            to: to.0,
            key,
            address: address.0,
            fence: stamp.fence,
            failovers: stamp.failovers,
            relays_left: MOST_RELAYS,
        };
        let (start, len) = (range.local.cpu().as_ptr(), range.local.size() as usize);
        // SAFETY: these are bytes that the rank is sending, so nothing writes them meanwhile.
        self.push(carrier, header, unsafe { slice::from_raw_parts(start, len) }.to_vec());
    }

    pub fn push(&mut self, carrier: Carrier, header: Header, bytes: Vec<u8>) {
        let queue = self.queues.entry((Peer(header.to), carrier)).or_default();
        queue.push_back(Write { header, bytes, sent: 0 });
    }

    /// Closes the tunnel `key`, and drops its unsent writes as a link that goes down does.
    pub fn close(&mut self, key: u32) {
        self.open.remove(&key);
        self.queues.iter_mut().for_each(|(_, queue)| queue.retain(|it| it.header.key != key));
        self.queues.retain(|_, queue| !queue.is_empty());
    }
}
