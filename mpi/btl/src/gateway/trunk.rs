//! The connection between a rank and a gateway, and the pieces on it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::{Btl, LinkError, Peer};

/// A piece starts with two little-endian words: the rank at the far end, and its [`Kind`].
pub const HEADER: usize = 8;

/// Roughly what a gateway spends on a fragment, besides its bytes.
const OVERHEAD: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The end of a fragment, or all of it.
    Last,
    /// An earlier part.
    More,
    /// From the gateway: a word, which says how much more may be sent to the far rank.
    Credit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece<B> {
    pub far: Peer,
    pub kind: Kind,
    pub bytes: B,
}

/// What `len` bytes take of a pair's window. Cutting a fragment does not change its total.
pub fn cost(kind: Kind, len: usize) -> u32 {
    match kind {
        Kind::Last => len as u32 + OVERHEAD,
        Kind::More => len as u32,
        Kind::Credit => 0,
    }
}

impl<'a> Piece<&'a [u8]> {
    pub fn parse(fragment: &'a [u8]) -> Option<Self> {
        let (&far, rest) = fragment.split_first_chunk()?;
        let (&kind, bytes) = rest.split_first_chunk()?;
        let kind = *[Kind::Last, Kind::More, Kind::Credit].get(u32::from_le_bytes(kind) as usize)?;
        Some(Self { far: Peer(u32::from_le_bytes(far)), kind, bytes })
    }
}

/// One end of a trunk.
#[derive(Debug)]
pub struct Trunk {
    pub(super) to: Peer,
    max_fragment: usize,
    queue: VecDeque<Piece<Vec<u8>>>,
    /// How much of the first in the queue has gone.
    sent: usize,
}

impl Trunk {
    /// The trunk to `to`, over a BTL that is connected to it and takes fragments of this length.
    pub fn new(to: Peer, max_fragment: usize) -> Self {
        Self { to, max_fragment, queue: VecDeque::new(), sent: 0 }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn push(&mut self, piece: Piece<Vec<u8>>) {
        self.queue.push_back(piece);
    }

    /// Sends what it can of the first in the queue, and gives it back once all of it has gone.
    pub(super) fn send_next(
        &mut self,
        btl: &mut dyn Btl,
    ) -> Result<Option<Piece<Vec<u8>>>, LinkError> {
        while let Some(Piece { far, kind, bytes }) = self.queue.front() {
            let rest = &bytes[self.sent..];
            let len = rest.len().min(self.max_fragment.min(btl.fragment_limit(self.to)) - HEADER);
            let Some(room) = btl.reserve(self.to, HEADER + len)? else { break };
            let kind = if len == rest.len() { *kind } else { Kind::More };
            room[..HEADER]
                .copy_from_slice([far.0, kind as u32].map(u32::to_le_bytes).as_flattened());
            room[HEADER..].copy_from_slice(&rest[..len]);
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
    LinkError::new(format_args!("a piece from process {} is garbled", from.0))
}
