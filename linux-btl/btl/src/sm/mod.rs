//! The `sm` BTL: a [ring](k2mpi_btl::ring) in shared memory for each ordered pair of a node's
//! ranks.
//!
//! A short message is one cache line, written by the sender and polled by the receiver. Neither
//! allocates, takes a lock or calls the kernel, unless the receiver has gone to sleep. Very long
//! messages may bypass the ring, and be copied once by the kernel (CMA).

mod cma;
#[cfg(target_arch = "x86_64")]
mod copy;
mod cpu_vendor;
mod process;
mod segment;

use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k2mpi_btl::ring::{Coherent, Consumer, Credit, INLINE_PAYLOAD, Producer};
use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, MatchHeader, Peer, Rdma, Sink,
    StridedBuffer,
};

use crate::Doorbell;
pub use cma::default_direct_threshold;
use segment::PairHeader;
pub use segment::Segment;

/// Fragments of this size let the receiver copy one out while the sender copies the next in.
const PIPELINE_BYTES: usize = 16 << 10;

/// The transport between the ranks of a node.
#[derive(Debug)]
pub struct Sm {
    endpoints: Vec<Endpoint>,
    /// For each peer, its index in `endpoints`.
    indices: Vec<u32>,
    /// The endpoint polled last. After `peek`, it holds the fragment returned.
    current: usize,
    slot: usize,
    doorbells: Vec<Doorbell>,
    direct_threshold: Option<usize>,
    /// The receive buffers exposed to CMA, each with its sender.
    exposed: Vec<(Peer, StridedBuffer)>,
    /// Peers read this by CMA, to check that they have attached to the right process.
    cookie: Box<u64>,
    segment: Segment,
}

#[derive(Debug)]
struct Endpoint {
    peer: Peer,
    outgoing: Producer<Coherent>,
    incoming: Consumer<Coherent>,
    /// The headers of the outgoing and the incoming direction.
    to: Shared,
    from: Shared,
    /// The peer's slot in the segment. With 16 bits an endpoint has 128 bytes, and the fast path
    /// finds it with one shift.
    slot: u16,
    /// Whether the peer was still reading its half of a chunk when this rank had written the other.
    is_reading: bool,
    doorbell: Doorbell,
}

impl Sm {
    /// The BTL for the local rank `slot` of `segment`. `doorbells` has one for each slot.
    ///
    /// # Safety
    /// No other `Sm` may ever be given the same slot of the same segment.
    pub unsafe fn new(segment: Segment, slot: usize, doorbells: Vec<Doorbell>) -> Self {
        assert!(slot < segment.ranks() && doorbells.len() == segment.ranks());
        Self {
            endpoints: Vec::new(),
            indices: Vec::new(),
            current: 0,
            slot,
            doorbells,
            direct_threshold: None,
            exposed: Vec::new(),
            cookie: Box::new(segment.cookie(slot)),
            segment,
        }
    }

    /// Uses CMA, where the kernel allows it, for messages of at least `shortest` bytes.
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
    fn endpoint(&mut self, peer: Peer) -> &mut Endpoint {
        self.find(peer).expect("the PML only uses peers that it has connected")
    }

    #[inline(always)]
    fn find(&mut self, peer: Peer) -> Option<&mut Endpoint> {
        self.endpoints.get_mut(*self.indices.get(peer.index())? as usize)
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
        let not_local = || LinkError::new(format_args!("sm: rank {} is not on this node", peer.0));
        let slot = self.slot_at(address).ok_or_else(not_local)?;
        let geometry = self.segment.geometry();
        let (to, to_ring) = self.segment.pair(self.slot, slot);
        let (from, from_ring) = self.segment.pair(slot, self.slot);
        // SAFETY: the segment began as zeros and lives as long as the rings. Only this rank holds
        // these ends of them.
        let (outgoing, incoming) =
            unsafe { (Producer::new(to_ring, geometry), Consumer::new(from_ring, geometry)) };
        let (to, from) = (Shared(to), Shared(from));
        to.get().cma.identify(&self.cookie);
        self.indices.resize(self.indices.len().max(peer.index() + 1), u32::MAX);
        self.indices[peer.index()] = self.endpoints.len() as u32;
        self.endpoints.push(Endpoint {
            peer,
            outgoing,
            incoming,
            to,
            from,
            slot: slot.try_into().map_err(|_| not_local())?,
            is_reading: false,
            doorbell: self.doorbells[slot].clone(),
        });
        Ok(())
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        let Endpoint { outgoing, to, .. } = self.endpoint(to);
        Ok(outgoing.reserve(len, || Credit::from_word(to.get().credit.load(Ordering::Acquire))))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        let endpoint = self.endpoint(to);
        endpoint.outgoing.publish();
        endpoint.doorbell.ring();
        Ok(())
    }

    #[cfg(target_arch = "x86_64")]
    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        k2mpi_btl::send_with(self, to, header, payload, copy::copy_to_ring)
    }

    fn peek(&mut self, _: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        if !self.exposed.is_empty() {
            self.take_offers();
        }
        for _ in 0..self.endpoints.len() {
            self.current =
                if self.current + 1 < self.endpoints.len() { self.current + 1 } else { 0 };
            let Endpoint { peer, incoming, .. } = &mut self.endpoints[self.current];
            let from = *peer;
            let garbled = |cause| LinkError::new(format_args!("sm: from rank {}, {cause}", from.0));
            if incoming.poll().map_err(garbled)? {
                let bytes = self.endpoints[self.current].incoming.fragment();
                return Ok(Some(Fragment { from, bytes }));
            }
        }
        Ok(None)
    }

    fn release(&mut self) -> Result<(), LinkError> {
        let endpoint = &mut self.endpoints[self.current];
        endpoint.incoming.release().into_iter().for_each(|credit| endpoint.return_credit(credit));
        Ok(())
    }
}

impl Capabilities for Sm {
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.direct_threshold.is_some().then_some(self)
    }

    fn wake(&mut self, peer: Peer) -> bool {
        self.find(peer).map(|endpoint| endpoint.doorbell.ring()).is_some()
    }
}

impl FastPath for Sm {
    fn sendi(&mut self, to: Peer, header: &MatchHeader, payload: &[u8]) -> bool {
        let Some(endpoint) = self.find(to) else { return false };
        let sent = endpoint.outgoing.push_inline(header, payload);
        if sent {
            endpoint.doorbell.ring();
        }
        sent
    }

    fn try_receive(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        let endpoint = self.find(from)?;
        match endpoint.incoming.take_inline(header, payload, polls) {
            Some((len, credit)) => {
                credit.into_iter().for_each(|credit| endpoint.return_credit(credit));
                Some(len)
            }
            None if payload.len() > INLINE_PAYLOAD => endpoint.take_from_body(header, payload),
            None => None,
        }
    }
}

impl Endpoint {
    #[inline(never)]
    fn take_from_body(&mut self, header: &MatchHeader, payload: &mut [u8]) -> Option<usize> {
        self.incoming.poll().ok().filter(|&found| found)?;
        let rest = self.incoming.fragment().strip_prefix(header)?;
        let len = rest.len();
        payload.get_mut(..len)?.copy_from_slice(rest);
        self.incoming.release().into_iter().for_each(|credit| self.return_credit(credit));
        Some(len)
    }

    #[inline]
    fn return_credit(&self, credit: Credit) {
        self.from.get().credit.store(credit.word(), Ordering::Release);
        self.doorbell.ring();
    }
}

/// A reference to a header in the segment.
#[derive(Debug)]
struct Shared(NonNull<PairHeader>);

// SAFETY: the pointer is only used as a shared reference to atomics.
unsafe impl Send for Shared {}

impl Shared {
    #[inline]
    fn get(&self) -> &PairHeader {
        // SAFETY: the `Sm` that holds these holds its segment too.
        unsafe { self.0.as_ref() }
    }
}
