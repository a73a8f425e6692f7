//! The fast path: an eager message of one fragment, with no request, queue, search or allocation.
//!
//! The commonest calls try it first. Each layer has a `fast_path.rs`, which checks only its own part:
//!
//! | Layer | Checks |
//! |---|---|
//! | the C ABI | The handles are valid, and the datatype is predefined and has no gaps |
//! | `comm` | The rank and tag are valid, and not wildcards |
//! | here | No other thread, queued send, posted receive or unexpected message competes; credit |
//! | the BTL | The ring has room; the next fragment has the match header that is expected |
//!
//! Each function does its whole operation or nothing, and reports no error. When it declines, the
//! caller takes the normal path, which finds any error again.

use k2mpi_btl::Peer;

use super::peers::credit_cost;
use super::wire::match_header;
use super::{Engine, Envelope, Mpi, RequestId};
use crate::Buffer;

/// How long a blocking receive polls its sender's BTL alone: a microsecond or two.
const POLLS: u32 = 64;

impl Mpi {
    /// Runs `work` if plain loads and stores can take the engine's lock (see `lock.rs`). So at
    /// `MPI_THREAD_MULTIPLE` there is no fast path, since each call would have to lock, and to wake
    /// the other threads.
    #[inline(always)]
    pub(crate) fn fast_path<R>(self, work: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        self.0.engine.if_biased(work)
    }

    /// Receives the message `envelope` into `room`, if it is the next that `from` sends and it
    /// arrives within a few polls. Returns its size. A task must not call this.
    #[inline(always)]
    pub(crate) fn try_receive(
        self,
        from: Peer,
        envelope: Envelope,
        room: &mut [u8],
    ) -> Option<usize> {
        let polls = if self.should_yield() { 0 } else { POLLS };
        self.fast_path(
            #[inline(always)]
            |it| it.try_receive(from, envelope, room, polls),
        )
    }
}

impl Engine {
    /// Send immediate: writes `bytes` into the BTL as one eager fragment, and says whether it could.
    #[inline(always)]
    pub(crate) fn sendi(&mut self, to: Peer, envelope: Envelope, bytes: &[u8]) -> bool {
        if let Some(peer) = self.protocol.peers.states.get_mut(to.index())
            && let Some(credit) = peer.credit_after_eager(bytes.len())
            && let Some(btl) = self.btls.get_mut(peer.btl)
            && btl.sendi(to, &match_header(envelope), bytes)
        {
            peer.credit = credit;
            return true;
        }
        false
    }

    #[inline(always)]
    fn try_receive(
        &mut self,
        from: Peer,
        envelope: Envelope,
        room: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        self.fast_receives_left = self.fast_receives_left.checked_sub(1)?;
        let protocol = &mut self.protocol;
        // An earlier receive or message might have to be matched first.
        if !protocol.posted.is_empty() || !protocol.unexpected.is_empty() {
            return None;
        }
        let peer = protocol.peers.states.get_mut(from.index())?;
        let header = match_header(envelope);
        let size = self.btls.get_mut(peer.btl)?.try_receive(from, &header, room, polls)?;
        if peer.owe_credit(credit_cost(size)) {
            self.send_credit(from);
        }
        Some(size)
    }

    /// Posts a receive from a reachable peer, if there is no unexpected message to search.
    #[inline(always)]
    pub(crate) fn try_post(
        &mut self,
        from: Peer,
        pattern: Envelope,
        buffer: impl FnOnce() -> Buffer,
    ) -> Option<RequestId> {
        let is_reachable = self.reaches(self.protocol.peers.states.get(from.index())?);
        (is_reachable && self.protocol.unexpected.is_empty()).then(
            #[inline(always)]
            || {
                let id = self.protocol.post(Some(from), pattern, buffer);
                self.trace(move |it| it.receive(Some(from), pattern, Some(id)));
                id
            },
        )
    }

    #[cold]
    fn send_credit(&mut self, peer: Peer) {
        self.protocol.peers.return_credit(peer, 0);
        // The message has arrived whatever happens here, and the next call reports any failure.
        let _ = self.flush_now();
    }
}
