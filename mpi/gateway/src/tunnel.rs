//! The rank's side: a wrapper that extends a BTL to the ranks beyond its gateways.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;
use core::ptr::NonNull;
use core::time::Duration;

use crate::WINDOW;
use crate::trunk::{HEADER, Kind, Segment, Trunk, cost, garbled};
use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, MatchHeader, Peer, Sink, send_with,
};

/// With a segment's header, this fits the usual fragment of every BTL, and so is seldom cut.
const MAX_FRAGMENT: usize = (16 << 10) - HEADER;

/// A BTL that also reaches remote ranks through gateways. Its direct peers see no change.
pub struct Tunnel {
    btl: Box<dyn Btl>,
    trunks: Vec<Trunk>,
    /// The ranks that a gateway could relay to, each with the index of the trunk.
    offers: BTreeMap<Peer, (usize, BtlAttr)>,
    /// The ranks that are relayed.
    relayed: BTreeMap<Peer, RelayedPeer>,
    reserved: Vec<u8>,
    /// The sender of the fragment being peeked, if that was reassembled from several segments.
    assembled: Option<Peer>,
}

/// The state of one relayed peer.
struct RelayedPeer {
    trunk: usize,
    credit: u32,
    /// The segments so far of a fragment that was cut.
    partial: Vec<u8>,
}

impl Tunnel {
    /// Wraps `btl`, with no trunk yet.
    pub fn new(btl: Box<dyn Btl>) -> Self {
        let (trunks, offers, relayed, reserved) = Default::default();
        Self { btl, trunks, offers, relayed, reserved, assembled: None }
    }

    /// Adds a trunk, which messages will call `name`, and the ranks that it can relay to. Each
    /// comes with the latency and bandwidth of the whole route, on which both ends must agree.
    pub fn add(
        &mut self,
        trunk: Trunk,
        name: &'static str,
        ranks: impl IntoIterator<Item = (Peer, Duration, u32)>,
    ) {
        let common = BtlAttr {
            distance: None,
            max_fragment: MAX_FRAGMENT,
            eager_limit: 16 << 10,
            ..trunk.attr
        };
        for (rank, latency, bandwidth) in ranks {
            let attr = BtlAttr { name, latency, bandwidth, ..common };
            self.offers.insert(rank, (self.trunks.len(), attr));
        }
        self.trunks.push(trunk);
    }

    fn flush(&mut self) -> Result<(), LinkError> {
        for trunk in &mut self.trunks {
            while trunk.send_next(&mut *self.btl)?.is_some() {}
        }
        Ok(())
    }
}

/// Losing a gateway loses every rank beyond it, so it counts as a failure of the whole transport.
fn escalate(trunks: &[Trunk], error: LinkError) -> LinkError {
    let is_gateway = trunks.iter().any(|trunk| Some(trunk.to) == error.lost_peer());
    if is_gateway { LinkError::new(error) } else { error }
}

impl Btl for Tunnel {
    fn name(&self) -> &'static str {
        self.btl.name()
    }

    fn address(&self) -> Vec<u8> {
        self.btl.address()
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        self.btl.query(address)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError> {
        self.btl.connect(peer, address)
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        let Some(pair) = self.relayed.get(&to) else { return self.btl.reserve(to, len) };
        if pair.credit < cost(Kind::Last, len) || !self.trunks[pair.trunk].is_idle() {
            return Ok(None);
        }
        self.reserved.resize(len, 0);
        Ok(Some(&mut self.reserved))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        let Some(pair) = self.relayed.get_mut(&to) else { return self.btl.commit(to) };
        pair.credit -= cost(Kind::Last, self.reserved.len());
        let trunk = &mut self.trunks[pair.trunk];
        trunk.push(Segment { remote: to, kind: Kind::Last, bytes: mem::take(&mut self.reserved) });
        self.reserved = trunk.send_next(&mut *self.btl)?.map(|it| it.bytes).unwrap_or_default();
        Ok(())
    }

    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        match self.relayed.contains_key(&to) {
            true => send_with(self, to, header, payload, <[u8]>::copy_from_slice),
            false => self.btl.send(to, header, payload),
        }
    }

    /// The sink is not passed on, since it must not see the segments on a trunk.
    fn peek(&mut self, _: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        self.flush()?;
        while let Some(Fragment { from, bytes }) =
            self.btl.peek(&mut ()).map_err(|it| escalate(&self.trunks, it))?
        {
            // SAFETY: the bytes stay valid until the release, and are not used after it. This only
            // detaches the lifetime: the borrow checker cannot see that the paths that return do
            // not loop.
            let bytes = unsafe { NonNull::from(bytes).as_ref() };
            if self.trunks.iter().all(|trunk| trunk.to != from) {
                return Ok(Some(Fragment { from, bytes }));
            }
            let Segment { remote, kind, bytes } =
                Segment::parse(bytes).ok_or_else(|| garbled(from))?;
            let pair = self.relayed.get_mut(&remote).ok_or_else(|| garbled(from))?;
            match kind {
                Kind::Last if pair.partial.is_empty() => {
                    return Ok(Some(Fragment { from: remote, bytes }));
                }
                Kind::Last | Kind::More => pair.partial.extend_from_slice(bytes),
                Kind::Credit => {
                    let more = bytes.try_into().ok().map(u32::from_le_bytes);
                    let sum = more.and_then(|more| pair.credit.checked_add(more));
                    pair.credit = sum.ok_or_else(|| garbled(from))?;
                }
            }
            self.btl.release()?;
            if kind == Kind::Last {
                self.assembled = Some(remote);
                break;
            }
        }
        Ok(self.assembled.map(|from| Fragment { from, bytes: &self.relayed[&from].partial }))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        let Some(pair) = self.assembled.take().and_then(|from| self.relayed.get_mut(&from)) else {
            return self.btl.release();
        };
        pair.partial.clear();
        Ok(())
    }
}

impl FastPath for Tunnel {
    fn sendi(&mut self, to: Peer, header: &MatchHeader, payload: &[u8]) -> bool {
        !self.relayed.contains_key(&to) && self.btl.sendi(to, header, payload)
    }

    fn try_receive(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        let is_direct = !self.relayed.contains_key(&from);
        is_direct.then(|| self.btl.try_receive(from, header, payload, polls))?
    }
}

impl Capabilities for Tunnel {
    fn inner(&mut self) -> Option<&mut dyn Btl> {
        Some(&mut *self.btl)
    }

    fn connect_via_gateway(&mut self, peer: Peer) -> Option<BtlAttr> {
        let (trunk, attr) = self.offers.remove(&peer)?;
        self.relayed.insert(peer, RelayedPeer { trunk, credit: WINDOW, partial: Vec::new() });
        Some(attr)
    }

    fn fragment_limit(&mut self, to: Peer) -> usize {
        if self.relayed.contains_key(&to) { usize::MAX } else { self.btl.fragment_limit(to) }
    }

    fn is_drained(&mut self, to: Peer) -> bool {
        match self.relayed.get(&to).map(|pair| &self.trunks[pair.trunk]) {
            Some(trunk) => trunk.is_idle() && self.btl.is_drained(trunk.to),
            None => self.btl.is_drained(to),
        }
    }

    fn retransmit(&mut self) -> Result<(), LinkError> {
        self.btl.retransmit().map_err(|it| escalate(&self.trunks, it))
    }

    fn resends(&mut self, to: Peer) -> u64 {
        self.btl.resends(self.relayed.get(&to).map_or(to, |pair| self.trunks[pair.trunk].to))
    }
}
