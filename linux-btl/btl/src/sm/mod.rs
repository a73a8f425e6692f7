//! The `sm` BTL: a ring in shared memory for each ordered pair of a node's ranks.
//!
//! A short message is one cache line, written by the sender and polled by the receiver. Neither
//! allocates, takes a lock or calls the kernel, unless the receiver has gone to sleep.

mod attach;
mod direct;
#[cfg(target_arch = "x86_64")]
mod fill;
mod maker;
mod segment;

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use k2mpi_btl::ring::{Coherent, Consumer, Credit, INLINE_PAYLOAD, Producer};
use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, MatchHeader, Peer, Rdma, Sink,
    StridedBuffer,
};

use crate::Doorbell;
use direct::Desk;
pub use direct::default_direct_threshold;
pub use segment::Segment;

/// Pieces of this size let the receiver copy one out while the sender copies the next in.
const PIPELINE_BYTES: usize = 16 << 10;

/// The transport between the ranks of a node.
#[derive(Debug)]
pub struct Sm {
    neighbours: Vec<Neighbour>,
    /// For each peer, its place in `neighbours`.
    places: Vec<u32>,
    /// The neighbour polled last: after `peek`, the one whose fragment is on show.
    turn: usize,
    slot: usize,
    doorbells: Vec<Doorbell>,
    direct_threshold: Option<usize>,
    /// The receives that the kernel is filling, each with its sender.
    exposed: Vec<(Peer, StridedBuffer)>,
    /// What a neighbour finds in this process if it has attached to the right one.
    badge: Box<u64>,
    segment: Segment,
}

#[derive(Debug)]
struct Neighbour {
    peer: Peer,
    outgoing: Producer<Coherent>,
    incoming: Consumer<Coherent>,
    their_credit: Shared<AtomicU32>,
    our_credit: Shared<AtomicU32>,
    their_desk: Shared<Desk>,
    our_desk: Shared<Desk>,
    badge: u64,
    /// Whether it was still copying its half when this rank had written the other.
    is_helping: bool,
    doorbell: Doorbell,
}

impl Sm {
    /// The transport for the rank that holds `slot` in `segment`. `doorbells` has one for each slot.
    ///
    /// # Safety
    /// No other `Sm` may ever be given the same slot of the same segment.
    pub unsafe fn new(segment: Segment, slot: usize, doorbells: Vec<Doorbell>) -> Self {
        assert!(slot < segment.ranks() && doorbells.len() == segment.ranks());
        Self {
            neighbours: Vec::new(),
            places: Vec::new(),
            turn: 0,
            slot,
            doorbells,
            direct_threshold: None,
            exposed: Vec::new(),
            badge: Box::new(segment.badge(slot)),
            segment,
        }
    }

    /// Has the kernel copy messages of at least `shortest` bytes from buffer to buffer, where it may.
    #[must_use]
    pub fn with_direct_threshold(self, shortest: Option<usize>) -> Self {
        Self { direct_threshold: shortest, ..self }
    }

    /// The slot of another rank in the same segment.
    fn slot_at(&self, address: &[u8]) -> Option<usize> {
        let slot = address.strip_prefix(&self.segment.id().to_le_bytes())?;
        let slot = u32::from_le_bytes(slot.try_into().ok()?) as usize;
        (slot != self.slot && slot < self.segment.ranks()).then_some(slot)
    }

    #[inline]
    fn neighbour(&mut self, peer: Peer) -> &mut Neighbour {
        self.find(peer).expect("the core only uses peers that it has connected")
    }

    #[inline(always)]
    fn find(&mut self, peer: Peer) -> Option<&mut Neighbour> {
        self.neighbours.get_mut(*self.places.get(peer.index())? as usize)
    }
}

impl Btl for Sm {
    fn name(&self) -> &'static str {
        "sm"
    }

    fn address(&self) -> Vec<u8> {
        [&self.segment.id().to_le_bytes()[..], &(self.slot as u32).to_le_bytes()].concat()
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        let longest = self.segment.geometry().max_fragment() as usize;
        self.slot_at(address).map(|_| BtlAttr {
            name: self.name(),
            latency: Duration::from_nanos(200),
            bandwidth: 5000,
            max_fragment: longest.min(PIPELINE_BYTES),
            eager_limit: longest.max(16 << 10),
            ..BtlAttr::default()
        })
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError> {
        let apart = || LinkError::new(format_args!("sm: rank {} is not on this node", peer.0));
        let slot = self.slot_at(address).ok_or_else(apart)?;
        let geometry = self.segment.geometry();
        let to = self.segment.channel(self.slot, slot);
        let from = self.segment.channel(slot, self.slot);
        // SAFETY: the segment began as zeros and lives as long as the rings. Only this rank holds
        // these ends of them.
        let (outgoing, incoming) =
            unsafe { (Producer::new(to.image, geometry), Consumer::new(from.image, geometry)) };
        let our_desk = Shared(to.desk);
        our_desk.get().introduce(&self.badge);
        self.places.resize(self.places.len().max(peer.index() + 1), u32::MAX);
        self.places[peer.index()] = self.neighbours.len() as u32;
        self.neighbours.push(Neighbour {
            peer,
            outgoing,
            incoming,
            their_credit: Shared(to.credit),
            our_credit: Shared(from.credit),
            their_desk: Shared(from.desk),
            our_desk,
            badge: self.segment.badge(slot),
            is_helping: false,
            doorbell: self.doorbells[slot].clone(),
        });
        Ok(())
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        let Neighbour { outgoing, their_credit, .. } = self.neighbour(to);
        Ok(outgoing.reserve(len, || Credit::from_word(their_credit.get().load(Ordering::Acquire))))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        let neighbour = self.neighbour(to);
        neighbour.outgoing.publish();
        neighbour.doorbell.ring();
        Ok(())
    }

    #[cfg(target_arch = "x86_64")]
    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        k2mpi_btl::send_with(self, to, header, payload, fill::fill)
    }

    fn peek(&mut self, _: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        if !self.exposed.is_empty() {
            self.take_offers();
        }
        for _ in 0..self.neighbours.len() {
            self.turn = if self.turn + 1 < self.neighbours.len() { self.turn + 1 } else { 0 };
            let Neighbour { peer, incoming, .. } = &mut self.neighbours[self.turn];
            let from = *peer;
            let garbled = |cause| LinkError::new(format_args!("sm: from rank {}, {cause}", from.0));
            if incoming.poll().map_err(garbled)? {
                let bytes = self.neighbours[self.turn].incoming.fragment();
                return Ok(Some(Fragment { from, bytes }));
            }
        }
        Ok(None)
    }

    fn release(&mut self) -> Result<(), LinkError> {
        let neighbour = &mut self.neighbours[self.turn];
        neighbour.incoming.release().into_iter().for_each(|credit| neighbour.give(credit));
        Ok(())
    }
}

impl Capabilities for Sm {
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.direct_threshold.is_some().then_some(self)
    }

    fn wake(&mut self, peer: Peer) -> bool {
        self.find(peer).map(|neighbour| neighbour.doorbell.ring()).is_some()
    }
}

impl FastPath for Sm {
    fn sendi(&mut self, to: Peer, label: &MatchHeader, payload: &[u8]) -> bool {
        let Some(neighbour) = self.find(to) else { return false };
        let sent = neighbour.outgoing.push_inline(label, payload);
        if sent {
            neighbour.doorbell.ring();
        }
        sent
    }

    fn try_receive(
        &mut self,
        from: Peer,
        label: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        let neighbour = self.find(from)?;
        match neighbour.incoming.take_inline(label, payload, polls) {
            Some((len, credit)) => {
                credit.into_iter().for_each(|credit| neighbour.give(credit));
                Some(len)
            }
            None if payload.len() > INLINE_PAYLOAD => neighbour.take_from_body(label, payload),
            None => None,
        }
    }
}

impl Neighbour {
    #[inline(never)]
    fn take_from_body(&mut self, label: &MatchHeader, payload: &mut [u8]) -> Option<usize> {
        self.incoming.poll().ok().filter(|&found| found)?;
        let rest = self.incoming.fragment().strip_prefix(label)?;
        let len = rest.len();
        payload.get_mut(..len)?.copy_from_slice(rest);
        self.incoming.release().into_iter().for_each(|credit| self.give(credit));
        Some(len)
    }

    #[inline]
    fn give(&self, credit: Credit) {
        self.our_credit.get().store(credit.word(), Ordering::Release);
        self.doorbell.ring();
    }
}

/// Atomics in the segment.
#[derive(Debug)]
struct Shared<T>(NonNull<T>);

// SAFETY: the pointer is only used as a shared reference.
unsafe impl<T: Sync> Send for Shared<T> {}

impl<T> Shared<T> {
    #[inline]
    fn get(&self) -> &T {
        // SAFETY: the `Sm` that holds these holds its segment too.
        unsafe { self.0.as_ref() }
    }
}
