//! The commonest case, in as few instructions as possible: a whole message that needs no queue
//! and no search. Each function does all of it or nothing, and cannot fail.

use k2mpi_btl::Peer;

use super::peers::charge;
use super::wire::WholeHeader;
use super::{Engine, Envelope, RequestId};
use crate::{Buffer, Status};

impl Engine {
    /// Sends `bytes` if that can be done at once.
    #[inline(always)]
    pub(crate) fn sendi(&mut self, to: Peer, envelope: Envelope, bytes: &[u8]) -> bool {
        if let Some(peer) = self.protocol.peers.get_mut(to)
            && bytes.len() <= peer.max_whole
            && peer.queue.is_empty()
            && let Some(credit) = peer.credit.checked_sub(charge(bytes.len()))
            && let Some(btl) = self.btls.get_mut(peer.btl)
            && btl.sendi(to, &WholeHeader::label(envelope), bytes)
        {
            peer.credit = credit;
            return true;
        }
        false
    }

    /// Receives the message `envelope` if no other receive can want it, and it is the next to come
    /// from its sender within `polls` looks. Gives its size.
    #[inline(always)]
    pub(crate) fn try_receive(
        &mut self,
        from: Peer,
        envelope: Envelope,
        room: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        self.fast_receives_left = self.fast_receives_left.checked_sub(1)?;
        let protocol = &mut self.protocol;
        if !protocol.posted.is_empty() || !protocol.unexpected.is_empty() {
            return None;
        }
        let peer = protocol.peers.get_mut(from)?;
        let label = WholeHeader::label(envelope);
        let size = self.btls.get_mut(peer.btl)?.try_receive(from, &label, room, polls)?;
        if peer.earn(charge(size)) {
            self.refund_now(from);
        }
        Some(size)
    }

    /// Posts a receive, if no message has come that it might take.
    #[inline(always)]
    pub(crate) fn try_post(
        &mut self,
        from: Peer,
        pattern: Envelope,
        buffer: impl FnOnce() -> Buffer,
    ) -> Option<RequestId> {
        let is_reachable = self.protocol.peers.get_mut(from)?.btl < self.btls.len();
        (is_reachable && self.protocol.unexpected.is_empty()).then(
            #[inline(always)]
            || self.protocol.post(Some(from), pattern, buffer),
        )
    }

    /// Like [`Engine::take`], for a request that has ended well.
    #[inline(always)]
    pub(crate) fn try_take(&mut self, id: RequestId) -> Option<Status> {
        self.protocol.requests.take_success(id)
    }

    #[cold]
    fn refund_now(&mut self, peer: Peer) {
        self.protocol.peers.refund(peer, 0);
        // The message has arrived whatever happens here, and a failure is kept for the next call.
        let _ = self.flush_now();
    }
}
