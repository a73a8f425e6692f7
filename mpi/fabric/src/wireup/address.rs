//! The modex address that a rank publishes. It tells each peer where in the rank's memory to write.

use alloc::vec::Vec;

use k2mpi_k2h::plan::NodeId;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::rail::Slots;

/// "K2F", and the version of the address, the rings and the control blocks.
pub const FORMAT: u32 = 0x4B32_4606;

/// The first byte of an encoded [`PathId::Srio`].
const SRIO: u8 = 3;

/// A rank's address.
#[derive(Clone, Debug)]
pub struct Address {
    pub header: Header,
    /// One for each path to the rank's own node, and to the nodes that Hyperlink reaches. Then
    /// one for each SRIO route to a distant node, besides its first.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub format: U32,
    /// The digest of the plan.
    pub fabric: U64,
    pub rank: U32,
    pub ranks: U32,
    /// Seeds the rank's checksums. It differs from the keys of the lease's earlier users.
    pub key: U32,
    /// The bus address of the node's arena.
    pub arena: U32,
    pub eager_limit: U32,
    pub fragment_bytes: U32,
    /// The kinds of route by which the rank can be woken, as `btl/sleep.rs` numbers them.
    pub wake_routes: U32,
    /// The SRIO inboxes for the ranks of all nodes that are not near, in rank order.
    pub distant: Slots,
    /// The pooled inboxes that those ranks may request.
    pub pool: Slots,
}

/// One path between this rank and the ranks of a node.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    pub node: U16,
    pub id: [u8; 4],
    /// A slot for each of that node's ranks. These are this rank's inboxes, except on a diagonal,
    /// where they are the slots in the relay's arena that this rank writes.
    pub slots: Slots,
}

/// Names a path in a way that is the same at both of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathId {
    Local,
    /// The Hyperlink on this port of the lower-numbered node.
    Direct(u8),
    Relay(NodeId),
    /// The pair's SRIO route of this number.
    Srio(u8),
}

impl PathId {
    pub fn encode(self) -> [u8; 4] {
        match self {
            Self::Local => [0; 4],
            Self::Direct(port) => [1, port, 0, 0],
            Self::Relay(NodeId(via)) => [2, 0, via as u8, (via >> 8) as u8],
            Self::Srio(route) => [SRIO, route, 0, 0],
        }
    }
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        [self.header.as_bytes(), self.entries.as_bytes()].concat()
    }

    /// `None` unless the bytes are an address of this version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (header, rest) = Header::read_from_prefix(bytes).ok()?;
        let entries = <[Entry]>::ref_from_bytes(rest).ok()?.to_vec();
        (header.format == FORMAT).then_some(Self { header, entries })
    }

    /// The slots for the ranks of `node` on the path `id`.
    pub fn slots(&self, node: NodeId, id: PathId) -> Option<Slots> {
        let entry =
            self.entries.iter().find(|entry| entry.node == node.0 && entry.id == id.encode());
        entry.map(|entry| entry.slots)
    }

    /// The rank's own node, and those that Hyperlink reaches. A node's entries are adjacent.
    pub fn near_nodes(&self) -> impl Iterator<Item = NodeId> {
        let firsts = self.entries.chunk_by(|a, b| a.node == b.node).map(|entries| entries[0]);
        firsts.filter(|first| first.id[0] != SRIO).map(|first| NodeId(first.node.get()))
    }
}
