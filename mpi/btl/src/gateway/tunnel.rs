//! A rank's side: a BTL that also reaches the ranks beyond its gateways.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;
use core::ptr::NonNull;
use core::time::Duration;

use super::WINDOW;
use super::trunk::{HEADER, Kind, Piece, Trunk, cost, garbled};
use crate::{
    Btl, BtlAttr, Direct, Fragment, LinkError, MatchHeader, Peer, Sink, Windows, send_by_copy,
};

/// With its header, this fits the usual fragment of every transport, and so is seldom cut.
const MAX_FRAGMENT: usize = (16 << 10) - HEADER;

/// A BTL with trunks. What it does for its own peers is unchanged.
pub struct Tunnel {
    btl: Box<dyn Btl>,
    /// Each with what to call the way through it.
    trunks: Vec<(Trunk, &'static str)>,
    /// The ranks that a gateway could serve, and those that it does.
    offers: BTreeMap<Peer, (usize, BtlAttr)>,
    beyond: BTreeMap<Peer, Pair>,
    reserved: Vec<u8>,
    /// The sender of the fragment on show, if that was put together here.
    assembled: Option<Peer>,
}

struct Pair {
    trunk: usize,
    credit: u32,
    /// The pieces so far of a fragment that was cut.
    partial: Vec<u8>,
}

impl Tunnel {
    /// `btl`, with no trunk yet.
    pub fn new(btl: Box<dyn Btl>) -> Self {
        let (trunks, offers, beyond, reserved) = Default::default();
        Self { btl, trunks, offers, beyond, reserved, assembled: None }
    }

    /// Adds a trunk, and the ranks for which it is the way if there is no other. Each comes with the
    /// latency and bandwidth of that way, on which both ends must agree.
    pub fn add(
        &mut self,
        (trunk, name): (Trunk, &'static str),
        ranks: impl IntoIterator<Item = (Peer, Duration, u32)>,
    ) {
        for (rank, latency, bandwidth) in ranks {
            let reach =
                BtlAttr { latency, bandwidth, max_fragment: MAX_FRAGMENT, eager_limit: 16 << 10 };
            self.offers.insert(rank, (self.trunks.len(), reach));
        }
        self.trunks.push((trunk, name));
    }

    fn flush(&mut self) -> Result<(), LinkError> {
        for (trunk, _) in &mut self.trunks {
            while trunk.send_next(&mut *self.btl)?.is_some() {}
        }
        Ok(())
    }
}

/// The loss of a gateway is that of all beyond it, and the gateway then ends the job.
fn widen(trunks: &[(Trunk, &str)], error: LinkError) -> LinkError {
    let is_gateway = trunks.iter().any(|(trunk, _)| Some(trunk.to) == error.lost_peer());
    if is_gateway { LinkError::new(error) } else { error }
}

// A method left to its default would change what the ranks on this side do.
#[deny(clippy::missing_trait_methods)]
impl Btl for Tunnel {
    fn name(&self) -> &'static str {
        self.btl.name()
    }

    fn name_towards(&self, peer: Peer) -> &'static str {
        let pair = self.beyond.get(&peer);
        pair.map_or_else(|| self.btl.name_towards(peer), |pair| self.trunks[pair.trunk].1)
    }

    fn address(&self) -> Vec<u8> {
        self.btl.address()
    }

    fn reach(&self, address: &[u8]) -> Option<BtlAttr> {
        self.btl.reach(address)
    }

    fn distance(&self, address: &[u8]) -> Option<Duration> {
        self.btl.distance(address)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError> {
        self.btl.connect(peer, address)
    }

    fn detour(&mut self, peer: Peer) -> Option<BtlAttr> {
        let (trunk, reach) = self.offers.remove(&peer)?;
        self.beyond.insert(peer, Pair { trunk, credit: WINDOW, partial: Vec::new() });
        Some(reach)
    }

    fn fragment_limit(&mut self, to: Peer) -> usize {
        if self.beyond.contains_key(&to) { usize::MAX } else { self.btl.fragment_limit(to) }
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        let Some(pair) = self.beyond.get(&to) else { return self.btl.reserve(to, len) };
        if pair.credit < cost(Kind::Last, len) || !self.trunks[pair.trunk].0.is_idle() {
            return Ok(None);
        }
        self.reserved.resize(len, 0);
        Ok(Some(&mut self.reserved))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        let Some(pair) = self.beyond.get_mut(&to) else { return self.btl.commit(to) };
        pair.credit -= cost(Kind::Last, self.reserved.len());
        let (trunk, _) = &mut self.trunks[pair.trunk];
        trunk.push(Piece { far: to, kind: Kind::Last, bytes: mem::take(&mut self.reserved) });
        self.reserved = trunk.send_next(&mut *self.btl)?.map(|it| it.bytes).unwrap_or_default();
        Ok(())
    }

    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        match self.beyond.contains_key(&to) {
            true => send_by_copy(self, to, header, payload),
            false => self.btl.send(to, header, payload),
        }
    }

    fn peek(&mut self) -> Result<Option<Fragment<'_>>, LinkError> {
        self.flush()?;
        while let Some(Fragment { from, bytes }) =
            self.btl.peek().map_err(|it| widen(&self.trunks, it))?
        {
            // SAFETY: the bytes stay until the release, and are not used past it. This only tells the
            // compiler so, which cannot see that the paths that return are not those that go on.
            let bytes = unsafe { NonNull::from(bytes).as_ref() };
            if self.trunks.iter().all(|(trunk, _)| trunk.to != from) {
                return Ok(Some(Fragment { from, bytes }));
            }
            let Piece { far, kind, bytes } = Piece::parse(bytes).ok_or_else(|| garbled(from))?;
            let pair = self.beyond.get_mut(&far).ok_or_else(|| garbled(from))?;
            match kind {
                Kind::Last if pair.partial.is_empty() => {
                    return Ok(Some(Fragment { from: far, bytes }));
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
                self.assembled = Some(far);
                break;
            }
        }
        Ok(self.assembled.map(|from| Fragment { from, bytes: &self.beyond[&from].partial }))
    }

    /// The sink must not see the pieces on a trunk, so it is shown nothing.
    fn peek_with(&mut self, _sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        self.peek()
    }

    fn release(&mut self) -> Result<(), LinkError> {
        let Some(pair) = self.assembled.take().and_then(|from| self.beyond.get_mut(&from)) else {
            return self.btl.release();
        };
        pair.partial.clear();
        Ok(())
    }

    fn sendi(&mut self, to: Peer, label: &MatchHeader, payload: &[u8]) -> bool {
        !self.beyond.contains_key(&to) && self.btl.sendi(to, label, payload)
    }

    fn try_receive(
        &mut self,
        from: Peer,
        label: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        let is_near = !self.beyond.contains_key(&from);
        is_near.then(|| self.btl.try_receive(from, label, payload, polls))?
    }

    fn is_drained(&self, to: Peer) -> bool {
        match self.beyond.get(&to).map(|pair| &self.trunks[pair.trunk].0) {
            Some(trunk) => trunk.is_idle() && self.btl.is_drained(trunk.to),
            None => self.btl.is_drained(to),
        }
    }

    fn is_lossy(&self) -> bool {
        self.btl.is_lossy()
    }

    fn is_settled(&self) -> bool {
        self.btl.is_settled()
    }

    fn mend(&mut self) -> Result<(), LinkError> {
        self.btl.mend().map_err(|it| widen(&self.trunks, it))
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        self.btl.direct()
    }

    fn windows(&mut self) -> Option<&mut dyn Windows> {
        self.btl.windows()
    }

    fn wake(&mut self, peer: Peer) -> bool {
        !self.beyond.contains_key(&peer) && self.btl.wake(peer)
    }

    fn resends(&self, to: Peer) -> u64 {
        self.btl.resends(self.beyond.get(&to).map_or(to, |pair| self.trunks[pair.trunk].0.to))
    }

    fn sleep_limit(&self) -> Option<Duration> {
        self.btl.sleep_limit()
    }
}
