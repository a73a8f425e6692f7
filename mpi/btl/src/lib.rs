//! Byte transfer layers (BTLs): what the core asks of a transport, and the ring that most share.
//!
//! # Start-up
//! Each rank publishes the [`Btl::address`] of each of its BTLs. For every peer the core asks each
//! BTL for its [`Btl::reach`], and calls [`Btl::connect`] on the one of least latency.
//!
//! # Fragments
//! A fragment is a run of bytes whose meaning is the core's business. Between two ranks, fragments
//! arrive whole, once and in order. They are written and read in place: [`Btl::reserve`] then
//! [`Btl::commit`] to send, [`Btl::peek`] then [`Btl::release`] to receive. No other call on the
//! same BTL comes between the two of a pair. Through [`Btl::peek_with`], a BTL may first move part of
//! a fragment to a [`Sink`], and then shows only the rest.
//!
//! # Progress
//! No call blocks. A full link answers `None`, and the core tries again after it has polled. The
//! core always releases what it peeks, so a link stays full only while its far end is outside MPI.
//!
//! # Failure
//! A BTL that has lost one peer for good says so once, with [`LinkError::lost`] from [`Btl::peek`],
//! and goes on serving the others. By then it uses no buffer on that peer's behalf, shows no more of
//! its fragments, and the peer can no longer write to memory that was exposed to it. Until then,
//! calls towards the peer just find no room. Any other error stops the whole rank.

#![no_std]

extern crate alloc;

mod direct;
pub mod gateway;
mod loopback;
mod prefetch;
pub mod ring;
mod sink;
mod windows;

// The ring takes these from here, so that a model checker can stand in for them.
use core::sync::atomic as sync;

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::time::Duration;

pub use direct::{Direct, RdmaCounters, RemoteKey, StridedBuffer};
pub use loopback::Loopback;
pub use prefetch::prefetch;
pub use sink::{DataHeader, Sink};
pub use windows::{CompletionMode, PutSource, StoreStatus, StridedRange, Windows};

/// A process, by its place in this rank's table of peers. The job's own ranks come first, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// The place as an index.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a BTL offers towards one peer. Both ends of a pair must report the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BtlAttr {
    /// A nominal one-way time, which only serves to rank the BTLs.
    pub latency: Duration,
    /// A nominal rate, in bytes a microsecond.
    pub bandwidth: u32,
    /// The longest fragment; at least [`MIN_FRAGMENT`].
    pub max_fragment: usize,
    /// The longest message worth sending before its receive is known to be posted.
    pub eager_limit: usize,
}

/// Every BTL carries fragments of this length.
pub const MIN_FRAGMENT: usize = 256;

/// The first bytes of a fragment, by which the core knows a message that it is waiting for.
pub type MatchHeader = [u8; 16];

/// A fragment that has arrived, still in the transport's memory.
#[derive(Debug)]
pub struct Fragment<'a> {
    /// Its sender.
    pub from: Peer,
    /// What the sender wrote.
    pub bytes: &'a [u8],
}

/// A transport, or its way to one peer, has failed for good. The text names the link or peer, and the cause.
// One word wide, so that the results of the fast path fit in registers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.cause)]
pub struct LinkError(Box<Failure>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Failure {
    cause: String,
    lost_peer: Option<Peer>,
    was_all_delivered: bool,
}

impl LinkError {
    /// A failure of the whole transport.
    #[cold]
    pub fn new(cause: impl Display) -> Self {
        Self(Box::new(Failure {
            cause: cause.to_string(),
            lost_peer: None,
            was_all_delivered: false,
        }))
    }

    /// The loss of one peer. The crate's documentation says what it promises.
    #[cold]
    pub fn lost(peer: Peer, cause: impl Display) -> Self {
        let mut error = Self::new(cause);
        error.0.lost_peer = Some(peer);
        error
    }

    /// Says whether the lost peer is known to have had every fragment that was committed to it.
    #[must_use]
    pub fn with_all_delivered(mut self, was_all_delivered: bool) -> Self {
        self.0.was_all_delivered = was_all_delivered;
        self
    }

    /// Whether that is known.
    pub fn was_all_delivered(&self) -> bool {
        self.0.was_all_delivered
    }

    /// The peer that is lost, unless the whole transport has failed.
    pub fn lost_peer(&self) -> Option<Peer> {
        self.0.lost_peer
    }
}

/// A transport. The crate's documentation gives the rules.
pub trait Btl: Send {
    /// The name by which `--mca btl` knows it.
    fn name(&self) -> &'static str;

    /// The part of that name that serves a connected peer, where one BTL drives several kinds of link.
    fn name_towards(&self, _peer: Peer) -> &'static str {
        self.name()
    }

    /// What the same BTL in another rank needs in order to reach this one.
    fn address(&self) -> Vec<u8>;

    /// What this BTL offers towards the rank that published `address`, if it reaches it at all.
    fn reach(&self, address: &[u8]) -> Option<BtlAttr>;

    /// A nominal time for a short message to that rank, if this BTL can tell near from far better
    /// than [`BtlAttr::latency`] does. The two ends may differ. Process topologies are laid out by it.
    fn distance(&self, _address: &[u8]) -> Option<Duration> {
        None
    }

    /// Makes this BTL the way to `peer`. The peer does likewise, but perhaps later: it may find
    /// fragments already waiting.
    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError>;

    /// Makes this BTL the way to a `peer` that none reaches by its address, if it knows a way round.
    /// The peer does likewise.
    fn detour(&mut self, _peer: Peer) -> Option<BtlAttr> {
        None
    }

    /// The longest fragment that fits just now, if that can be less than [`BtlAttr::max_fragment`].
    /// It is never below [`MIN_FRAGMENT`].
    fn fragment_limit(&mut self, _to: Peer) -> usize {
        usize::MAX
    }

    /// Lends room for a fragment of exactly `len` bytes (at least 1), or `None` if the link is full.
    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError>;

    /// Sends the fragment just reserved. Unless [`Btl::is_drained`] says otherwise, it arrives with
    /// no further call.
    fn commit(&mut self, to: Peer) -> Result<(), LinkError>;

    /// Reserves, fills and commits a fragment of two parts, and says whether there was room. A BTL
    /// that can send from where they lie is spared the copy.
    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        send_by_copy(self, to, header, payload)
    }

    /// Does any background work, and shows the next fragment of some peer. No peer is starved.
    fn peek(&mut self) -> Result<Option<Fragment<'_>>, LinkError>;

    /// Like [`Btl::peek`]. A BTL that would otherwise copy a payload twice may move it to `sink`.
    fn peek_with(&mut self, _sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        self.peek()
    }

    /// Gives back the room of the fragment just shown.
    fn release(&mut self) -> Result<(), LinkError>;

    /// A shortcut that a BTL may offer: sends `label` and `payload` as one fragment, if it can leave
    /// at once. The two together are within [`BtlAttr::max_fragment`].
    fn sendi(&mut self, _to: Peer, _label: &MatchHeader, _payload: &[u8]) -> bool {
        false
    }

    /// Another: if the next fragment of `from` is there, or comes within `polls` more looks, starts
    /// with `label`, and the rest fits in `payload`, takes it and gives the length of that rest.
    fn try_receive(
        &mut self,
        _from: Peer,
        _label: &MatchHeader,
        _payload: &mut [u8],
        _polls: u32,
    ) -> Option<usize> {
        None
    }

    /// False while something committed to `to` still needs [`Btl::peek`] to be called in order to
    /// leave. No send to that peer completes meanwhile.
    fn is_drained(&self, _to: Peer) -> bool {
        true
    }

    /// Whether its links can lose what was committed, which it then sends again when it is polled.
    fn is_lossy(&self) -> bool {
        false
    }

    /// False while something that it was given lacks evidence of delivery. It then needs
    /// [`Btl::peek`] or [`Btl::mend`] now and then, even if the program makes no more calls.
    fn is_settled(&self) -> bool {
        true
    }

    /// Does the background work of [`Btl::peek`], and fails as that does, but leaves what has
    /// arrived where it is. Some time has passed since the last call.
    fn mend(&mut self) -> Result<(), LinkError> {
        Ok(())
    }

    /// Transfers from buffer to buffer, if this BTL has them.
    fn direct(&mut self) -> Option<&mut dyn Direct> {
        None
    }

    /// One-sided writes, if this BTL has them.
    fn windows(&mut self) -> Option<&mut dyn Windows> {
        None
    }

    /// Ends the sleep of a peer that shares memory with this rank, and has something to find there.
    /// Says whether this BTL can. Collectives only use shared memory between peers for which it can.
    fn wake(&mut self, _peer: Peer) -> bool {
        false
    }

    /// How often it has repeated what a link to `to` may have lost.
    fn resends(&self, _to: Peer) -> u64 {
        0
    }

    /// How long the rank may sleep before it must poll again; `None` if this BTL will wake it.
    fn sleep_limit(&self) -> Option<Duration> {
        None
    }
}

fn send_by_copy(
    btl: &mut (impl Btl + ?Sized),
    to: Peer,
    header: &[u8],
    payload: &[u8],
) -> Result<bool, LinkError> {
    let Some(room) = btl.reserve(to, header.len() + payload.len())? else { return Ok(false) };
    let (first, second) = room.split_at_mut(header.len());
    first.copy_from_slice(header);
    second.copy_from_slice(payload);
    btl.commit(to).map(|()| true)
}
