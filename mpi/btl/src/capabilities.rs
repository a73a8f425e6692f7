//! The optional parts of a BTL. An empty `impl` of either trait means "not supported".

use core::time::Duration;

use crate::{Btl, BtlAttr, LinkError, Peer, Rdma};

/// The first bytes of an eager fragment, which hold the message's envelope. A BTL only copies and
/// compares them.
pub type MatchHeader = [u8; 16];

/// Sends and receives a short message in one call. After a refusal nothing has changed, and the PML
/// takes the general path.
///
/// These methods carry data, so they never bypass a wrapper. It must implement this trait itself.
pub trait FastPath {
    /// Sends `header` and `payload` as one fragment, if it can leave immediately. Together they are
    /// at most [`BtlAttr::max_fragment`] bytes.
    fn sendi(&mut self, _to: Peer, _header: &MatchHeader, _payload: &[u8]) -> bool {
        false
    }

    /// Consumes the next fragment of `from`, if it starts with `header` and the rest fits in
    /// `payload`. Copies the rest there and returns its length. Polls up to `polls` more times for
    /// a fragment that has not arrived yet. If a link has torn that very fragment, the refusal may
    /// leave junk where its bytes belong.
    fn try_receive(
        &mut self,
        _from: Peer,
        _header: &MatchHeader,
        _payload: &mut [u8],
        _polls: u32,
    ) -> Option<usize> {
        None
    }
}

/// Features that only some BTLs have.
///
/// Each default passes the call on to [`Capabilities::inner`], or if there is none, answers for a
/// BTL without the feature. So a wrapper implements `inner` and only the methods that it changes.
/// It keeps all other features of the BTL inside, including any that are added later.
///
/// A wrapper may thus pass on a peer that only it has connected. `fragment_limit` and `wake` must
/// answer for such a peer as their defaults do.
pub trait Capabilities {
    /// The BTL that this one wraps.
    fn inner(&mut self) -> Option<&mut dyn Btl> {
        None
    }

    /// Buffer-to-buffer transfers.
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.inner()?.rdma()
    }

    /// Sets up an endpoint through a gateway, for a `peer` that no BTL reaches directly. The peer
    /// does the same.
    fn connect_via_gateway(&mut self, peer: Peer) -> Option<BtlAttr> {
        self.inner()?.connect_via_gateway(peer)
    }

    /// The longest fragment that fits at present, for a BTL whose buffers grow and shrink. It is
    /// never below [`MIN_FRAGMENT`](crate::MIN_FRAGMENT). [`BtlAttr::max_fragment`] applies too.
    fn fragment_limit(&mut self, to: Peer) -> usize {
        self.inner().map_or(usize::MAX, |btl| btl.fragment_limit(to))
    }

    /// False while a fragment committed to `to` is still queued here, and needs more calls of
    /// [`Btl::peek`] in order to leave. No send to that peer completes meanwhile.
    fn is_drained(&mut self, to: Peer) -> bool {
        self.inner().is_none_or(|btl| btl.is_drained(to))
    }

    /// Called before the rank sleeps. Returns how soon it must poll again, or `None` if this BTL
    /// will wake it.
    fn sleep_limit(&mut self) -> Option<Duration> {
        self.inner()?.sleep_limit()
    }

    /// Wakes a peer on this node, after a write to shared memory that it may be waiting for.
    /// Returns false if this BTL cannot. Shared-memory collectives run only among peers that can
    /// wake each other.
    fn wake(&mut self, peer: Peer) -> bool {
        self.inner().is_some_and(|btl| btl.wake(peer))
    }

    /// Runs the timers and retransmissions of [`Btl::peek`], and fails as it does, but leaves
    /// incoming fragments in place. The progress thread calls this at intervals.
    fn retransmit(&mut self) -> Result<(), LinkError> {
        self.inner().map_or(Ok(()), |btl| btl.retransmit())
    }

    /// False while a lossy link has yet to acknowledge something. The BTL then needs [`Btl::peek`]
    /// or [`Capabilities::retransmit`] now and then, even if the program makes no more MPI calls.
    fn is_acknowledged(&mut self) -> bool {
        self.inner().is_none_or(|btl| btl.is_acknowledged())
    }

    /// Whether the BTL does in software what a link has done, for this rank or for others. It then
    /// needs [`Btl::peek`] promptly, even if the program makes no MPI calls.
    fn is_relaying(&mut self) -> bool {
        self.inner().is_some_and(|btl| btl.is_relaying())
    }

    /// The number of retransmissions to `to` so far.
    fn resends(&mut self, to: Peer) -> u64 {
        self.inner().map_or(0, |btl| btl.resends(to))
    }
}
