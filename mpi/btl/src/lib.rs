//! The contract between the PML and its transports, the byte transfer layers (BTLs).
//!
//! The PML matches messages and runs the eager and rendezvous protocols. A BTL only moves
//! *fragments*: byte strings that it does not interpret. It implements [`Btl`], and whatever it
//! supports of [`FastPath`], [`Capabilities`] and [`Rdma`]. [`Loopback`], the `self` BTL, is a
//! complete example, and the crate `k2mpi-conformance` tests any BTL against the rules below. The
//! [`ring`] is the queue on which sm, hlink and srio are built.
//!
//! # Start-up, the modex and selection
//! The runtime opens the BTLs that `--mca btl` allows, and gives them to the PML.
//!
//! ```text
//! PML                                 each BTL
//!  |-- name, address ---------------->|
//!  |<=== modex: all ranks exchange their addresses, through the runtime ===>
//!  |-- query(a peer's address) ------>|   its attributes, or "unreachable"
//!  |-- connect(peer, address) ------->|   only on the BTL of least latency
//! ```
//!
//! Ties go by name, so both ends select the same BTL without talking. One BTL carries all of a
//! pair's traffic; any striping over several links happens inside it. If none reaches a peer, the
//! PML tries [`Capabilities::connect_via_gateway`]. A BTL that serves no peer is then dropped.
//!
//! # Ordering
//! From one rank to another, fragments arrive whole, once and in order, so the PML needs no
//! sequence numbers. There is no order between different senders.
//!
//! # Buffer ownership
//! The BTL owns the buffers, and the PML reads and writes fragments in place: [`Btl::reserve`] then
//! [`Btl::commit`] to send, [`Btl::peek`] then [`Btl::release`] to receive. No other call on the
//! same BTL comes between the two of a pair. A BTL keeps no slice that it is passed. Only [`Rdma`]
//! uses a program's memory after a call has returned.
//!
//! # Completion and progress
//! No call waits for a peer's CPU, though the fabric's first RDMA may poll for a few milliseconds
//! in its self-tests. Unlike Open MPI's BTLs, these have no active-message callbacks. The PML's
//! lock serialises all calls. A committed fragment arrives with no further call by the sender, with
//! two exceptions that each need polling:
//! - It may be queued locally, until [`Capabilities::is_drained`]. The PML waits for that before it
//!   completes a send.
//! - A lossy link may drop it, until [`Capabilities::is_acknowledged`]. The BTL keeps a copy, so
//!   the send may complete meanwhile.
//!
//! # Busy
//! A BTL that has no buffer free returns `None` or false, which is not an error. The PML queues the
//! send, and tries again after it has polled. It always releases what it peeks, so a link stays
//! full only while the receiver makes no progress.
//!
//! # Failure
//! A BTL that has lost one peer for good reports that once, as a [`LinkError::lost`] from
//! [`Btl::peek`], and goes on serving the others. By then it uses no buffer on that peer's behalf
//! and returns no more of its fragments, and the peer can no longer write to memory that was
//! exposed to it. Until the report, calls towards that peer are merely busy. Any other error is
//! fatal to the rank. Silence is never a failure, since a peer may be computing.

#![no_std]

extern crate alloc;

mod capabilities;
mod error;
mod loopback;
pub mod network;
mod prefetch;
mod rdma;
pub mod ring;
mod sink;

// The ring imports its atomics through this alias, so that the loom tests can substitute theirs.
use core::sync::atomic as sync;

use alloc::vec::Vec;
use core::time::Duration;

pub use capabilities::{Capabilities, FastPath, MatchHeader};
pub use error::LinkError;
pub use loopback::Loopback;
pub use prefetch::prefetch;
pub use rdma::{
    CompletionMode, PutSource, Rdma, RdmaCounters, RemoteKey, StoreStatus, StridedBuffer,
    StridedRange,
};
pub use sink::{DataHeader, Sink};

/// A process, by its index in this rank's table of peers. The job's own ranks come first, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// The index, for use with a slice.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A BTL's fixed attributes towards one peer.
///
/// Each end of a pair selects a BTL and a protocol by itself, so both must report the same
/// `latency`, `bandwidth`, `max_fragment` and `eager_limit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BtlAttr {
    /// The transport's name in messages to users. A BTL that drives several kinds of link names
    /// only those that lead to this peer.
    pub name: &'static str,
    /// A nominal one-way time, used only to rank the BTLs.
    pub latency: Duration,
    /// A finer estimate of the latency, if the BTL can tell near peers from far ones. Ranks are
    /// mapped onto process topologies by it.
    pub distance: Option<Duration>,
    /// A nominal rate, in bytes per microsecond.
    pub bandwidth: u32,
    /// The longest fragment; at least [`MIN_FRAGMENT`].
    pub max_fragment: usize,
    /// The longest message to send eagerly. Longer ones use the rendezvous protocol.
    pub eager_limit: usize,
    /// Whether the link can drop fragments, so that the BTL needs [`Capabilities::retransmit`].
    pub is_lossy: bool,
}

/// Every BTL carries fragments of this length.
pub const MIN_FRAGMENT: usize = 256;

/// No fragment that a BTL is given may start with these bytes. A BTL can mark its own with them.
pub const RESERVED_PREFIX: [u8; 4] = *b"\xFFk2\xFE";

/// A fragment that has arrived, still in the transport's memory.
#[derive(Debug)]
pub struct Fragment<'a> {
    /// The sender.
    pub from: Peer,
    /// The bytes that the sender wrote.
    pub bytes: &'a [u8],
}

/// What every transport must implement. The crate's documentation gives the rules.
pub trait Btl: FastPath + Capabilities + Send {
    /// The name that tags this BTL's address in the modex.
    fn name(&self) -> &'static str;

    /// This BTL's entry in the modex: what the same BTL in another rank needs to reach this rank.
    fn address(&self) -> Vec<u8>;

    /// The attributes towards the rank that published `address`, or `None` if it is unreachable.
    fn query(&self, address: &[u8]) -> Option<BtlAttr>;

    /// Sets up the endpoint for `peer`. The peer does the same, but perhaps later: it may then find
    /// fragments already waiting.
    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError>;

    /// Returns a buffer for a fragment of exactly `len` bytes (at least 1), or `None` if busy.
    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError>;

    /// Sends the fragment just reserved.
    fn commit(&mut self, to: Peer) -> Result<(), LinkError>;

    /// Sends `header` and `payload` as one fragment, or returns false if busy. A BTL overrides this
    /// if it can do better than to reserve, copy and commit.
    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        send_with(self, to, header, payload, <[u8]>::copy_from_slice)
    }

    /// Makes progress, and returns the next fragment from any peer. No peer is starved.
    ///
    /// A BTL that would otherwise read a payload twice may deliver it to `sink`. Pass `&mut ()` to
    /// get every fragment whole.
    fn peek(&mut self, sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError>;

    /// Frees the buffer of the fragment just peeked.
    fn release(&mut self) -> Result<(), LinkError>;
}

/// [`Btl::send`] by reserve and commit, with `copy(destination, source)` to move the payload.
#[inline]
pub fn send_with(
    btl: &mut (impl Btl + ?Sized),
    to: Peer,
    header: &[u8],
    payload: &[u8],
    copy: impl FnOnce(&mut [u8], &[u8]),
) -> Result<bool, LinkError> {
    let Some(buffer) = btl.reserve(to, header.len() + payload.len())? else { return Ok(false) };
    let (first, second) = buffer.split_at_mut(header.len());
    first.copy_from_slice(header);
    copy(second, payload);
    btl.commit(to).map(|()| true)
}
