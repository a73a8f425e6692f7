//! Per-peer state: the queue of packets that wait for the BTL, and credit-based flow control.
//!
//! A receiver gives each sender an equal share of `pml_unexpected_limit` as credit. Eager bytes cost
//! credit, which the receiver returns in batches once receives have matched them. A sender that has
//! run out falls back to rendezvous. So a receiver's memory is bounded, apart from the RTSs, yet a
//! message whose receive is posted always gets through.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::ops::{Index, IndexMut};

use k2mpi_btl::{MatchHeader, Peer, RemoteKey};

use super::pipeline::{Bounce, Inbound};
use super::wire::{Control, Rts, Transfer};
use super::{MessageId, RequestId, Route};

const UNREACHABLE: usize = usize::MAX;

/// Roughly what a receiver spends on an unexpected message, besides its bytes.
const MESSAGE_OVERHEAD: u32 = 192;

/// The bytes that an unexpected message holds with no allocation, and so at no further cost.
pub const INLINE_BYTES: usize = 40;

/// The credit that sending `bytes` eagerly takes, until a receive matches them.
#[inline]
pub const fn credit_cost(bytes: usize) -> u32 {
    bytes as u32 + MESSAGE_OVERHEAD
}

impl Rts {
    /// An RTS with up to [`INLINE_BYTES`] is free, so that a sender without credit can always be
    /// matched. What bounds their number is that each such send stays incomplete until its CTS.
    pub fn credit_cost(&self) -> u32 {
        let eager = self.eager_bytes as usize;
        if eager <= INLINE_BYTES && self.send.is_some() { 0 } else { credit_cost(eager) }
    }
}

/// An entry in a peer's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outgoing {
    /// A send's RTS, and the eager bytes that follow it.
    Rts(RequestId),
    /// The gap that a cancelled RTS has left.
    Cancelled,
    Control(Control),
    /// The CTS for a sender that can put. The flush adds the remote key, since it takes the BTL to
    /// make one, and the BTL is borrowed while a fragment is being handled.
    RdmaCts(Transfer),
    /// No packet: a piece of this length has landed, or with none the sender has declined. This and
    /// the next wait here because they too need the BTL.
    Landed(Transfer, Option<usize>),
    /// No packet: a sender is done with its bounce buffer.
    Free(Bounce),
    /// A FIN_ACK. The receive completes when this has been sent.
    FinAck(Transfer),
}

/// What a receiver has cleared a send to do.
#[derive(Clone, Copy, Debug)]
pub enum Clearance {
    /// Send the rest in data packets.
    Data,
    /// Put the whole message.
    Put(RemoteKey),
    /// Put its next piece, of at most so many bytes.
    Piece(usize, RemoteKey),
}

/// Where the eager bytes that follow an RTS belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EagerTarget {
    Receive(RequestId),
    Unexpected(MessageId),
}

#[derive(Default)]
pub struct PeerState {
    /// The index of the BTL that reaches the peer; out of range if none does.
    pub btl: usize,
    /// For a rank of this node, the index of another BTL whose DMA engine can copy to it.
    pub node_dma: Option<usize>,
    pub max_fragment: usize,
    /// The longest message that is one eager fragment.
    max_single: usize,
    /// The most bytes of a message that are sent before its CTS.
    pub eager_limit: usize,
    /// The credit that this rank started with.
    pub budget: u32,
    /// The credit that this rank has left for sending to the peer.
    pub credit: u32,
    /// The credit that this rank has yet to return to the peer.
    owed: u32,
    /// Credit is returned once more than this is owed.
    return_threshold: u32,
    /// Sent in order, since MPI forbids messages to overtake.
    pub queue: VecDeque<Outgoing>,
    /// How many entries have ever left the queue, which gives each entry a fixed position.
    dequeued: usize,
    /// The sends that have had their CTS and have bytes left. They move only while the queue is
    /// empty, so that nothing waits behind a long message.
    pub cleared: VecDeque<(Transfer, Clearance)>,
    /// The receives that take the RDMA pipeline. Only the first is under way.
    pub inbound: VecDeque<Inbound>,
    /// Sends whose last bytes the BTL has taken, but has not yet got onto the wire.
    pub draining: Vec<RequestId>,
    pub in_backlog: bool,
    /// The target and number of the eager bytes still due from the peer's latest RTS.
    pub eager_due: Option<(EagerTarget, usize)>,
}

impl PeerState {
    /// A peer for which this rank holds `own_budget` bytes of unexpected messages.
    pub fn new(route: Option<&Route>, own_budget: u32) -> Self {
        let Some(&Route { index, attr, budget, .. }) = route else { return Self::unreachable() };
        let eager_limit = attr.eager_limit.min(budget as usize / 2);
        Self {
            btl: index,
            max_fragment: attr.max_fragment,
            max_single: eager_limit.min(attr.max_fragment - size_of::<MatchHeader>()),
            eager_limit,
            budget,
            credit: budget,
            return_threshold: own_budget / 4,
            ..Self::default()
        }
    }

    pub fn unreachable() -> Self {
        Self { btl: UNREACHABLE, return_threshold: u32::MAX, ..Self::default() }
    }

    /// The credit that would be left after sending `len` bytes now, as one eager fragment. `None` if
    /// they are too many, would overtake the queue, or lack credit.
    #[inline(always)]
    pub fn credit_after_eager(&self, len: usize) -> Option<u32> {
        if len > self.max_single || !self.queue.is_empty() {
            return None;
        }
        self.credit.checked_sub(credit_cost(len))
    }

    /// The position that the next entry in the queue will have.
    pub fn next_position(&self) -> usize {
        self.dequeued.wrapping_add(self.queue.len())
    }

    pub fn dequeue(&mut self) {
        self.queue.pop_front();
        self.dequeued = self.dequeued.wrapping_add(1);
    }

    /// Removes the entry at `position` in constant time, and moves no other.
    pub fn cancel(&mut self, position: usize) {
        self.queue[position.wrapping_sub(self.dequeued)] = Outgoing::Cancelled;
        while self.queue.back() == Some(&Outgoing::Cancelled) {
            self.queue.pop_back();
        }
    }

    /// Records that a message which cost the peer `credit` has been matched. Says whether it is time
    /// to return credit.
    #[inline(always)]
    pub fn owe_credit(&mut self, credit: u32) -> bool {
        self.owed = self.owed.wrapping_add(credit);
        self.owed > self.return_threshold
    }
}

pub struct Peers {
    /// By [`Peer::index`].
    pub states: Vec<PeerState>,
    /// The peers that have something queued or cleared.
    pub backlog: Vec<Peer>,
}

impl Peers {
    /// The number that a new peer would get.
    pub fn next(&self) -> Peer {
        Peer(self.states.len() as u32)
    }

    /// Queues `item`, unless it is an answer to a peer that has since been lost.
    pub fn enqueue(&mut self, to: Peer, item: Outgoing) {
        if self[to].btl != UNREACHABLE {
            self.backlogged(to).queue.push_back(item);
        }
    }

    pub fn enqueue_cleared(&mut self, to: Peer, transfer: Transfer, clearance: Clearance) {
        self.backlogged(to).cleared.push_back((transfer, clearance));
    }

    /// Like [`PeerState::owe_credit`], and queues the credit packet when it is time to.
    #[inline(always)]
    pub fn return_credit(&mut self, peer: Peer, credit: u32) {
        if self[peer].owe_credit(credit) {
            let owed = mem::take(&mut self[peer].owed);
            self.enqueue(peer, Outgoing::Control(Control::Credit(owed)));
        }
    }

    fn backlogged(&mut self, peer: Peer) -> &mut PeerState {
        let state = &mut self.states[peer.index()];
        if !mem::replace(&mut state.in_backlog, true) {
            self.backlog.push(peer);
        }
        state
    }
}

impl Index<Peer> for Peers {
    type Output = PeerState;

    #[inline]
    fn index(&self, peer: Peer) -> &PeerState {
        &self.states[peer.index()]
    }
}

impl IndexMut<Peer> for Peers {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut PeerState {
        &mut self.states[peer.index()]
    }
}
