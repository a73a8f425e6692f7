//! Counting what the transports carry. A rank pays nothing for it until somebody asks: only then is
//! each BTL wrapped in one that counts.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, DataHeader, FastPath, Fragment, LinkError, MatchHeader, Peer, Sink,
};

use crate::{Lock, Mpi};

/// What a rank has exchanged with one peer. Bytes in fragments include the engine's headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerStats {
    /// The bytes of the fragments sent.
    pub bytes_sent: u64,
    /// The bytes of those received.
    pub bytes_received: u64,
    /// The bytes that went straight from buffer to buffer.
    pub bytes_direct: u64,
    /// The fragments copied into the transport or out of it.
    pub copies: u64,
    /// The fragments that found the link full, and had to be tried again.
    pub retries: u64,
    /// How often the transport repeated what a link may have lost.
    pub resends: u64,
}

/// The counts for each peer. They outlast the transports.
pub(super) type Tally = Arc<Lock<Vec<Account>>>;

#[derive(Clone, Default)]
pub(super) struct Account {
    traffic: PeerStats,
    is_stalled: bool,
}

impl Mpi {
    /// The traffic since this was first called, with each peer that has had any.
    pub fn peer_stats(self) -> Vec<(Peer, PeerStats)> {
        let engine = &mut *self.engine();
        let tally = engine.tally.get_or_insert_with(|| {
            let tally = Arc::new(self.new_lock(Vec::new()));
            let wrap = |btl| metered(btl, Some(&tally));
            engine.btls = mem::take(&mut engine.btls).into_iter().map(wrap).collect();
            tally
        });
        engine.btls.iter_mut().for_each(|btl| collect_resends(tally, &mut **btl));
        let all = tally.lock().clone();
        let all = (0..).map(Peer).zip(all.into_iter().map(|account| account.traffic));
        all.filter(|(_, traffic)| *traffic != PeerStats::default()).collect()
    }
}

/// Has `inner` count in the tally, if there is one.
pub(super) fn metered(inner: Box<dyn Btl>, tally: Option<&Tally>) -> Box<dyn Btl> {
    match tally {
        Some(tally) => Box::new(Metered { inner, tally: tally.clone() }),
        None => inner,
    }
}

/// Counts bytes put by RDMA, which do not pass through the wrapper.
#[cold]
pub(super) fn count_put(tally: &Tally, to: Peer, len: usize) {
    note(tally, to, |it| it.traffic.bytes_direct += len as u64);
}

fn collect_resends(tally: &Tally, btl: &mut dyn Btl) {
    for (peer, Account { traffic, .. }) in (0..).map(Peer).zip(tally.lock().iter_mut()) {
        traffic.resends = traffic.resends.max(btl.resends(peer));
    }
}

fn note(tally: &Tally, peer: Peer, change: impl FnOnce(&mut Account)) {
    let mut all = tally.lock();
    if all.len() <= peer.index() {
        all.resize(peer.index() + 1, Account::default());
    }
    change(&mut all[peer.index()]);
}

impl Account {
    fn send(&mut self, len: usize) {
        self.traffic.bytes_sent += len as u64;
        self.traffic.copies += 1;
        self.is_stalled = false;
    }

    fn stall(&mut self) {
        self.traffic.retries += u64::from(!mem::replace(&mut self.is_stalled, true));
    }

    fn receive(&mut self, len: usize) {
        self.traffic.bytes_received += len as u64;
        self.traffic.copies += 1;
    }
}

struct Metered {
    inner: Box<dyn Btl>,
    tally: Tally,
}

impl Drop for Metered {
    fn drop(&mut self) {
        collect_resends(&self.tally, &mut *self.inner);
    }
}

// The default `send` would hide the inner BTL's own.
#[deny(clippy::missing_trait_methods)]
impl Btl for Metered {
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
        note(&self.tally, to, |it| if room.is_some() { it.send(len) } else { it.stall() });
        Ok(room)
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        self.inner.commit(to)
    }

    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        let (is_sent, len) = (self.inner.send(to, header, payload)?, header.len() + payload.len());
        note(&self.tally, to, |it| if is_sent { it.send(len) } else { it.stall() });
        Ok(is_sent)
    }

    fn peek(&mut self, sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        let count = |it: &Fragment| note(&self.tally, it.from, |from| from.receive(it.bytes.len()));
        Ok(self.inner.peek(&mut MeteredSink { sink, tally: &self.tally })?.inspect(count))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        self.inner.release()
    }
}

impl FastPath for Metered {
    fn sendi(&mut self, to: Peer, label: &MatchHeader, payload: &[u8]) -> bool {
        let is_sent = self.inner.sendi(to, label, payload);
        if is_sent {
            note(&self.tally, to, |it| it.send(label.len() + payload.len()));
        }
        is_sent
    }

    fn try_receive(
        &mut self,
        from: Peer,
        label: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        let len = self.inner.try_receive(from, label, payload, polls)?;
        note(&self.tally, from, |it| it.receive(label.len() + len));
        Some(len)
    }
}

impl Capabilities for Metered {
    fn inner(&mut self) -> Option<&mut dyn Btl> {
        Some(&mut *self.inner)
    }
}

struct MeteredSink<'a> {
    sink: &'a mut dyn Sink,
    tally: &'a Tally,
}

impl Sink for MeteredSink<'_> {
    fn buffer(&mut self, from: Peer, docket: &DataHeader) -> Option<&mut [u8]> {
        self.sink.buffer(from, docket)
    }

    fn advance(&mut self, from: Peer, docket: &DataHeader, len: usize) {
        note(self.tally, from, |it| it.traffic.bytes_received += len as u64);
        self.sink.advance(from, docket, len);
    }
}
