//! Traffic counters for each peer, for MPI_T and the profile. They cost nothing until somebody asks
//! for them: only then is each BTL wrapped in one that counts. For a rank that has a
//! [trace](super::trace), that BTL also records the messages of the fast path.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, DataHeader, FastPath, Fragment, LinkError, MatchHeader, Peer, Sink,
};

use super::trace::{self, Trace};
use super::wire::Packet;
use crate::{Lock, Mode, Mpi};

/// What a rank has exchanged with one peer. Bytes in fragments include the PML's headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerStats {
    /// The bytes of the fragments sent.
    pub bytes_sent: u64,
    /// The bytes of the fragments received.
    pub bytes_received: u64,
    /// The bytes of messages put by RDMA.
    pub bytes_direct: u64,
    /// The fragments copied into the BTL or out of it.
    pub copies: u64,
    /// The fragments that found the BTL full, and had to be tried again.
    pub retries: u64,
    /// How often the BTL retransmitted what a link may have lost.
    pub resends: u64,
    /// Whether the latest fragment found the BTL full, so that it counts as only one retry.
    is_stalled: bool,
}

/// The stats of each peer. They outlast the BTLs, so that they can be read after `MPI_Finalize`.
#[derive(Clone)]
pub(super) struct Counters(Arc<Lock<Vec<PeerStats>>>, Option<Trace>);

impl Mpi {
    /// The traffic since this was first called, with each peer that has had any.
    pub fn peer_stats(self) -> Vec<(Peer, PeerStats)> {
        let engine = &mut *self.engine();
        let counters = engine.counters.get_or_insert_with(|| {
            let counters =
                Counters(Arc::new(self.new_lock(Vec::new())), engine.protocol.requests.trace);
            let wrap = |btl| counting(btl, Some(&counters));
            engine.btls = mem::take(&mut engine.btls).into_iter().map(wrap).collect();
            counters
        });
        engine.btls.iter_mut().for_each(|btl| counters.collect_resends(&mut **btl));
        let all = (0..).map(Peer).zip(counters.0.lock().clone());
        all.filter(|(_, stats)| *stats != PeerStats::default()).collect()
    }
}

/// Wraps `inner` so that it counts its traffic, if there are counters.
pub(super) fn counting(inner: Box<dyn Btl>, counters: Option<&Counters>) -> Box<dyn Btl> {
    match counters {
        Some(counters) => Box::new(CountingBtl { inner, counters: counters.clone() }),
        None => inner,
    }
}

impl Counters {
    fn update(&self, peer: Peer, change: impl FnOnce(&mut PeerStats)) {
        let mut all = self.0.lock();
        if all.len() <= peer.index() {
            all.resize(peer.index() + 1, PeerStats::default());
        }
        change(&mut all[peer.index()]);
    }

    /// Counts an attempt to send a fragment of `len` bytes.
    fn count_send(&self, to: Peer, len: usize, is_sent: bool) {
        self.update(to, |it| {
            it.bytes_sent += if is_sent { len as u64 } else { 0 };
            it.copies += u64::from(is_sent);
            it.retries += u64::from(!is_sent && !it.is_stalled);
            it.is_stalled = !is_sent;
        });
    }

    fn count_receive(&self, from: Peer, len: usize) {
        self.update(from, |it| {
            it.bytes_received += len as u64;
            it.copies += 1;
        });
    }

    /// Counts bytes put by RDMA, which do not pass through the wrapper.
    #[cold]
    pub fn count_put(&self, to: Peer, len: usize) {
        self.update(to, |it| it.bytes_direct += len as u64);
    }

    fn collect_resends(&self, btl: &mut dyn Btl) {
        for (peer, stats) in (0..).map(Peer).zip(self.0.lock().iter_mut()) {
            stats.resends = stats.resends.max(btl.resends(peer));
        }
    }
}

struct CountingBtl {
    inner: Box<dyn Btl>,
    counters: Counters,
}

impl Drop for CountingBtl {
    fn drop(&mut self) {
        self.counters.collect_resends(&mut *self.inner);
    }
}

// The default `send` would hide the inner BTL's own.
#[deny(clippy::missing_trait_methods)]
impl Btl for CountingBtl {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn address(&self) -> Vec<u8> {
        self.inner.address()
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        self.inner.query(address)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError> {
        self.inner.connect(peer, address)
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        let room = self.inner.reserve(to, len)?;
        self.counters.count_send(to, len, room.is_some());
        Ok(room)
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        self.inner.commit(to)
    }

    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        let is_sent = self.inner.send(to, header, payload)?;
        self.counters.count_send(to, header.len() + payload.len(), is_sent);
        Ok(is_sent)
    }

    fn peek(&mut self, sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        let count = |&Fragment { from, bytes }: &Fragment| {
            self.counters.count_receive(from, bytes.len());
            trace::with(self.counters.1, |it| match Packet::parse(bytes) {
                Some(Packet::Eager(envelope, _)) => it.arrive(from, envelope),
                Some(Packet::Rts(rts, _)) => it.arrive(from, rts.envelope),
                _ => {}
            });
        };
        Ok(self.inner.peek(&mut CountingSink { sink, counters: &self.counters })?.inspect(count))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        self.inner.release()
    }
}

impl FastPath for CountingBtl {
    fn sendi(&mut self, to: Peer, header: &MatchHeader, payload: &[u8]) -> bool {
        let is_sent = self.inner.sendi(to, header, payload);
        if is_sent {
            self.counters.count_send(to, header.len() + payload.len(), true);
            trace::with(self.counters.1, |it| {
                let (envelope, _) = Packet::parse_eager(header)?;
                it.send(to, envelope, payload.len(), Mode::Standard, None);
                Some(())
            });
        }
        is_sent
    }

    fn try_receive(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        let len = self.inner.try_receive(from, header, payload, polls)?;
        self.counters.count_receive(from, header.len() + len);
        trace::with(self.counters.1, |it| {
            Packet::parse_eager(header).map(|(envelope, _)| it.receive(Some(from), envelope, None))
        });
        Some(len)
    }
}

impl Capabilities for CountingBtl {
    fn inner(&mut self) -> Option<&mut dyn Btl> {
        Some(&mut *self.inner)
    }
}

/// Counts the bytes that a BTL reads straight into a receive buffer.
struct CountingSink<'a> {
    sink: &'a mut dyn Sink,
    counters: &'a Counters,
}

impl Sink for CountingSink<'_> {
    fn buffer(&mut self, from: Peer, header: &DataHeader) -> Option<&mut [u8]> {
        self.sink.buffer(from, header)
    }

    fn takes_unchecked(&mut self, from: Peer, header: &DataHeader) -> bool {
        self.sink.takes_unchecked(from, header)
    }

    fn advance(&mut self, from: Peer, header: &DataHeader, len: usize) {
        self.counters.update(from, |it| it.bytes_received += len as u64);
        self.sink.advance(from, header, len);
    }
}
