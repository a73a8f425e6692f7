//! What the engine keeps for each peer: what waits to go, and how much may be sent unasked.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use k2mpi_btl::{Peer, RemoteKey};

use super::RequestId;
use super::matching::MessageId;
use super::wire::{Control, Head, WHOLE_HEADER};
use crate::Route;

const UNREACHABLE: usize = usize::MAX;

/// Roughly what a receiver spends on an unexpected message, besides its bytes.
const MESSAGE_OVERHEAD: u32 = 192;

/// The bytes that an unexpected message holds with no allocation, and so at no further cost.
pub const INLINE_BYTES: usize = 40;

/// The credit that pushing `bytes` takes, until a receive matches them.
#[inline]
pub const fn charge(bytes: usize) -> u32 {
    bytes as u32 + MESSAGE_OVERHEAD
}

impl Head {
    /// A request to send is free, with up to [`INLINE_BYTES`], so that a sender out of credit can
    /// always be matched. What bounds those is that each send waits for its answer.
    pub fn charge(&self) -> u32 {
        let pushed = self.pushed as usize;
        if pushed <= INLINE_BYTES && self.token.is_some() { 0 } else { charge(pushed) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outgoing {
    /// A send's head, and the bytes pushed behind it.
    Announcement(RequestId),
    /// The gap that a cancelled announcement has left.
    Withdrawn,
    Control(Control),
    /// The answer to a send that could be put. What it says is settled when the BTL is at hand.
    Offer {
        send: RequestId,
        receive: RequestId,
    },
    /// The last word on a message that was put.
    Confirmation {
        send: RequestId,
        receive: RequestId,
    },
}

/// An accepted send.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub send: RequestId,
    pub receive: RequestId,
    /// The receive's buffer, if the bytes are to be put there.
    pub region: Option<RemoteKey>,
}

/// Where the bytes pushed behind a peer's latest head belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inflow {
    Receive(RequestId),
    Unexpected(MessageId),
}

#[derive(Debug, Default)]
pub struct PeerState {
    /// The index of the BTL that reaches it; past them all if none does.
    pub btl: usize,
    pub max_fragment: usize,
    /// The longest message that goes as one whole packet.
    pub max_whole: usize,
    pub eager_limit: usize,
    /// What this rank could push at first.
    pub budget: u32,
    /// What this rank may still push.
    pub credit: u32,
    /// What the peer has earned back, but not been told of.
    owed: u32,
    /// Credit goes back in sums of at least this.
    refund_at: u32,
    /// In order, since messages must be matched in the order of their sends.
    pub queue: VecDeque<Outgoing>,
    /// The place of the queue's first item. Places count all that have ever been in it.
    first_place: usize,
    /// These yield to the queue, so that nothing waits behind a long message.
    pub streams: VecDeque<Stream>,
    /// Sends whose last bytes the BTL has taken, but not yet let go.
    pub departing: Vec<RequestId>,
    pub in_backlog: bool,
    /// With the number of bytes still to come.
    pub inflow: Option<(Inflow, usize)>,
}

impl PeerState {
    /// A peer for which this rank holds `own_budget` bytes of unexpected messages.
    pub fn new(route: Option<&Route>, own_budget: u32) -> Self {
        let Some(&Route { index, reach, budget, .. }) = route else { return Self::unreachable() };
        let eager_limit = reach.eager_limit.min(budget as usize / 2);
        Self {
            btl: index,
            max_fragment: reach.max_fragment,
            max_whole: eager_limit.min(reach.max_fragment - WHOLE_HEADER),
            eager_limit,
            budget,
            credit: budget,
            refund_at: own_budget / 4,
            ..Self::default()
        }
    }

    pub fn unreachable() -> Self {
        Self { btl: UNREACHABLE, refund_at: u32::MAX, ..Self::default() }
    }

    /// The place that the next item in the queue will have.
    pub fn next_place(&self) -> usize {
        self.first_place.wrapping_add(self.queue.len())
    }

    /// Removes the queue's first item.
    pub fn dequeue(&mut self) {
        self.queue.pop_front();
        self.first_place = self.first_place.wrapping_add(1);
    }

    /// Removes the item at `place`, and moves no other.
    pub fn withdraw(&mut self, place: usize) {
        self.queue[place.wrapping_sub(self.first_place)] = Outgoing::Withdrawn;
        while self.queue.back() == Some(&Outgoing::Withdrawn) {
            self.queue.pop_back();
        }
    }

    /// Notes that a message which cost this much credit has been matched, and says whether a
    /// refund is due.
    #[inline(always)]
    pub fn earn(&mut self, credit: u32) -> bool {
        self.owed = self.owed.wrapping_add(credit);
        self.owed > self.refund_at
    }
}

#[derive(Debug)]
pub struct Peers {
    states: Vec<PeerState>,
    /// The peers for which something waits to go.
    pub backlog: Vec<Peer>,
}

impl Peers {
    pub fn new(states: Vec<PeerState>) -> Self {
        Self { backlog: Vec::with_capacity(states.len()), states }
    }

    /// The peer that [`Peers::push`] would add.
    pub fn next(&self) -> Peer {
        Peer(self.states.len() as u32)
    }

    pub fn push(&mut self, state: PeerState) {
        self.states.push(state);
    }

    #[inline(always)]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut PeerState> {
        self.states.get_mut(peer.index())
    }

    /// Queues `item`, unless it is an answer to a peer that has since been lost.
    pub fn enqueue(&mut self, to: Peer, item: Outgoing) {
        if self[to].btl != UNREACHABLE {
            self.backlogged(to).queue.push_back(item);
        }
    }

    pub fn stream(&mut self, to: Peer, stream: Stream) {
        self.backlogged(to).streams.push_back(stream);
    }

    /// Like [`PeerState::earn`], and queues the refund if it is due.
    #[inline(always)]
    pub fn refund(&mut self, peer: Peer, credit: u32) {
        if self[peer].earn(credit) {
            let owed = core::mem::take(&mut self[peer].owed);
            self.enqueue(peer, Outgoing::Control(Control::Credit(owed)));
        }
    }

    /// Makes every peer unreachable.
    pub fn cut_off(&mut self) {
        self.states.fill_with(PeerState::unreachable);
        self.backlog.clear();
    }

    fn backlogged(&mut self, peer: Peer) -> &mut PeerState {
        let state = &mut self.states[peer.index()];
        if !core::mem::replace(&mut state.in_backlog, true) {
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
