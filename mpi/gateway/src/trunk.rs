//! The connection between a rank and a gateway, and the format of its segments.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use k2mpi_btl::{Btl, BtlAttr, LinkError, Peer};

/// A segment starts with two little-endian words: the remote rank, and the [`Kind`].
pub const HEADER: usize = 8;

/// Roughly the memory that a gateway spends on a queued fragment, besides its bytes.
const OVERHEAD: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The end of a fragment, or all of it.
    Last,
    /// An earlier part of a fragment.
    More,
    /// From the gateway: one word, the additional bytes that may be sent to the remote rank.
    Credit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment<B> {
    pub remote: Peer,
    pub kind: Kind,
    pub bytes: B,
}

/// The credit that a segment of `len` bytes uses. Cutting a fragment does not change its total.
pub fn cost(kind: Kind, len: usize) -> u32 {
    match kind {
        Kind::Last => len as u32 + OVERHEAD,
        Kind::More => len as u32,
        Kind::Credit => 0,
    }
}

impl<'a> Segment<&'a [u8]> {
    pub fn parse(fragment: &'a [u8]) -> Option<Self> {
        let (&remote, rest) = fragment.split_first_chunk()?;
        let (&kind, bytes) = rest.split_first_chunk()?;
        let kind = *[Kind::Last, Kind::More, Kind::Credit].get(u32::from_le_bytes(kind) as usize)?;
        Some(Self { remote: Peer(u32::from_le_bytes(remote)), kind, bytes })
    }
}

/// One end of a trunk.
#[derive(Debug)]
pub struct Trunk {
    pub(crate) to: Peer,
    pub(crate) attr: BtlAttr,
    queue: VecDeque<Segment<Vec<u8>>>,
    /// How much of the first queued segment has been sent.
    sent: usize,
}

impl Trunk {
    /// The trunk to `to`, over a BTL that is connected to it with these attributes.
    pub fn new(to: Peer, attr: BtlAttr) -> Self {
        Self { to, attr, queue: VecDeque::new(), sent: 0 }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn push(&mut self, segment: Segment<Vec<u8>>) {
        self.queue.push_back(segment);
    }

    /// Sends what it can of the first queued segment, and returns it once all of it has been sent.
    pub(crate) fn send_next(
        &mut self,
        btl: &mut dyn Btl,
    ) -> Result<Option<Segment<Vec<u8>>>, LinkError> {
        while let Some(Segment { remote, kind, bytes }) = self.queue.front() {
            let rest = &bytes[self.sent..];
            let len =
                rest.len().min(self.attr.max_fragment.min(btl.fragment_limit(self.to)) - HEADER);
            let Some(buffer) = btl.reserve(self.to, HEADER + len)? else { break };
            let kind = if len == rest.len() { *kind } else { Kind::More };
            buffer[..HEADER]
                .copy_from_slice([remote.0, kind as u32].map(u32::to_le_bytes).as_flattened());
            buffer[HEADER..].copy_from_slice(&rest[..len]);
            btl.commit(self.to)?;
            self.sent += len;
            if len == rest.len() {
                self.sent = 0;
                return Ok(self.queue.pop_front());
            }
        }
        Ok(None)
    }
}

#[cold]
pub fn garbled(from: Peer) -> LinkError {
    LinkError::new(format_args!("a segment from process {} is garbled", from.0))
}
