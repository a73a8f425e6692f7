//! Listing the messages and receives that have not reached their end.

use k2mpi_btl::Peer;

use super::requests::Operation;
use super::{Engine, Envelope};

/// How far one has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// A probe that has found nothing.
    Probing,
    /// A receive that no message has matched.
    Posted,
    /// A receive whose message is still arriving.
    Receiving,
    /// A send that waits for its receive, or for room.
    Sending,
    /// A message that no receive has matched.
    Unexpected,
}

/// One of them: with its other end if that is known, and its size or room in bytes.
pub type UnderWay = (Stage, Option<Peer>, Envelope, u64);

impl Engine {
    /// Whether any message waits for its receive.
    #[inline]
    pub(crate) fn has_unexpected(&self) -> bool {
        !self.protocol.unexpected.is_empty()
    }

    pub(crate) fn under_way(&self) -> impl Iterator<Item = UnderWay> {
        let requests = self.protocol.requests.iter().filter_map(|operation| match operation {
            Operation::Send(it) => {
                Some((Stage::Sending, Some(it.to), it.envelope, it.buffer.size() as u64))
            }
            Operation::Receive(it) => {
                let stage = if it.from.is_some() { Stage::Receiving } else { Stage::Posted };
                Some((stage, it.from.or(it.awaited), it.envelope, it.buffer.size() as u64))
            }
            _ => None,
        });
        let unexpected = self.protocol.unexpected.iter();
        let unexpected =
            unexpected.map(|it| (Stage::Unexpected, Some(it.from), it.head.envelope, it.head.size));
        let probe = self.probing.map(|(peer, pattern)| (Stage::Probing, peer, pattern, 0));
        requests.chain(unexpected).chain(probe)
    }
}
