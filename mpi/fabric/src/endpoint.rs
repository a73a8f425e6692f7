//! An endpoint: all the rails to one peer, combined into one ordered stream of fragments.
//!
//! With one rail, the endpoint only forwards calls. With several, it appends a sequence number to
//! each fragment, and the receiver takes the next number from whichever rail has it.
//!
//! **Striping.** The rails take turns. Each gets a fragment whose length is in proportion to its
//! bandwidth, so that all finish together. A fragment that is shorter than its rail's share ends a
//! message, and the next message starts on the rail of most bandwidth. Short fragments take the
//! rail of least latency.
//!
//! **Failover.** When a rail fails, its uncredited fragments are sent again on another rail. There
//! they queue behind fragments with higher numbers. The sender announces this in its control
//! blocks, and the receiver then buffers the early fragments in order to reach the missing ones:
//!
//! ```text
//! sender                                      receiver, expecting 5
//!   |-- rail A: 5 ----X  (link down)             |
//!   |-- rail B: 6 ------------------------------>|  6 stays in the ring
//!   |   link check: A has failed                 |
//!   |-- rail B: control, reordered_below = 7 --->|  6 moves to out_of_order
//!   |-- rail B: 5 ------------------------------>|  delivers 5, then 6
//!   |   A is up again                            |
//!   |-- rail A: 5 ------------------------------>|  drops the duplicate
//! ```
//!
//! A rail that recovers retransmits those fragments too, since that brings its ring back into step.
//!
//! **Closing.** If no rail works for too long, the endpoint is closed and the peer is reported
//! lost. A closed endpoint acknowledges no fence. After any outage a sender needs such an
//! acknowledgement before it may resume RDMA, so the peer can no longer write to this rank's
//! buffers. If a link comes back, the peer is told, and closes its own endpoint.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem;
use core::time::Duration;

use k2mpi_btl::ring::Garbled;
use k2mpi_btl::{LinkError, MIN_FRAGMENT, MatchHeader, Peer};
use k2mpi_bus::{Bus, BusAddress};
use litemap::LiteMap;

use crate::path::{Carrier, Engines, Route};
use crate::rail::{Common, Payload, Rail, ReceiveRing, Received, TunnelOffer};

/// The size of the sequence number that ends each fragment of a multi-rail endpoint.
pub const SEQUENCE_BYTES: usize = 4;

/// After this long with a working rail, an outage is over. A shorter gap counts as flapping.
const RECOVERED: Duration = Duration::from_millis(500);

/// Added to the patience: the time that node monitors may need to notice that a link is back.
const RECOVERY: Duration = Duration::from_millis(750);

/// While the owners repair a route, time counts this much more slowly against the patience. They
/// bound a repair themselves, so this matters only if they have died.
const REPAIR_ALLOWANCE: u32 = 16;

/// More fragments than all of an endpoint's rings can hold. A sequence number that seems further
/// ahead than this is an old one.
const IN_FLIGHT: u32 = 1 << 16;

/// The settings that apply to all of an endpoint's rails.
pub struct EndpointAttr {
    pub max_fragment: usize,
    pub stripe: bool,
    /// The bus address of the peer's arena.
    pub arena: BusAddress,
    /// This rank's checksum seed and the peer's. A rank's remote keys are checked with its seed.
    pub keys: (u32, u32),
}

pub struct Endpoint {
    pub peer: Peer,
    /// In order of falling bandwidth.
    pub rails: Vec<Rail>,
    pub attr: EndpointAttr,
    /// The rail of least latency.
    fastest: usize,
    /// The rail whose turn it is to carry a long fragment.
    turn: usize,
    /// The rail of the current reservation, and the value of `turn` once that is committed.
    reserved: (usize, usize),
    /// The rail on which the latest fragment arrived.
    last_rail: usize,
    /// Whether the current fragment is in that rail's ring, rather than in `out_of_order`.
    is_in_rail: bool,
    /// The next sequence number to send.
    sent: u32,
    /// The next sequence number to deliver.
    expected: u32,
    /// Copies of the fragments of failed rails that have yet to be sent again, oldest first.
    failover: VecDeque<Vec<u8>>,
    /// Fragments that arrived ahead of retransmitted ones, by sequence number.
    out_of_order: LiteMap<u32, Vec<u8>>,
    /// The highest number of RDMA failovers in any of the peer's fences.
    pub peer_failovers: u16,
    cut_off: Option<CutOff>,
    pub is_open: bool,
    /// Why the endpoint was closed, until the PML has been told.
    pub close_cause: Option<LinkError>,
}

/// A period in which no rail has worked.
struct CutOff {
    /// How much of the period this rank has spent polling.
    observed: Duration,
    /// The time of the last link check that found no rail.
    last_seen: Duration,
}

impl Endpoint {
    pub fn new(peer: Peer, rails: Vec<Rail>, attr: EndpointAttr) -> Self {
        Self {
            peer,
            fastest: (0..rails.len()).min_by_key(|&rail| rails[rail].path.latency()).unwrap_or(0),
            rails,
            attr,
            turn: 0,
            reserved: (0, 0),
            last_rail: 0,
            is_in_rail: false,
            sent: 0,
            expected: 0,
            failover: VecDeque::new(),
            out_of_order: LiteMap::new(),
            peer_failovers: 0,
            cut_off: None,
            is_open: true,
            close_cause: None,
        }
    }

    /// The best length for the next fragment: the share of the rail whose turn it is.
    pub fn fragment_limit(&mut self, common: &mut Common<impl Bus>) -> usize {
        if let [only] = &mut self.rails[..] {
            return only.max_fragment(common) as usize;
        }
        self.usable_from(self.turn).map_or(self.attr.max_fragment, |rail| self.share(rail))
    }

    /// Whether a fragment of `len` bytes is within the size limits.
    #[inline]
    pub fn fits(&mut self, len: usize) -> bool {
        (1..=self.attr.max_fragment).contains(&len) && self.rails[0].fits(len)
    }

    /// Picks a rail, and reserves `len` bytes in its outbox. Fragments that await failover go
    /// first.
    #[inline]
    pub fn reserve(&mut self, len: usize, common: &mut Common<impl Bus>) -> Option<&mut [u8]> {
        if !self.is_open {
            return None;
        }
        if !self.is_multi_rail() {
            return self.rails[0].reserve(len, common);
        }
        if !self.failover.is_empty() {
            return None;
        }
        self.reserved = self.choose(len)?;
        let room = self.rails[self.reserved.0].reserve(len + SEQUENCE_BYTES, common)?;
        let (fragment, sequence) = room.split_at_mut(len);
        sequence.copy_from_slice(&self.sent.to_le_bytes());
        Some(fragment)
    }

    #[inline]
    pub fn commit(&mut self, payload: Payload<'_>, engines: &mut Engines<impl Bus>) {
        let rail;
        (rail, self.turn) = self.reserved;
        self.sent = self.sent.wrapping_add(1);
        self.rails[rail].commit(payload, engines);
        self.expect_traffic();
    }

    /// The fast path: sends a short fragment immediately on the rail of least latency, and returns
    /// that rail.
    #[inline(always)]
    pub fn sendi(
        &mut self,
        header: &MatchHeader,
        payload: &[u8],
        engines: &mut Engines<impl Bus>,
    ) -> Option<&Rail> {
        if self.rails.len() != 1 {
            return self.sendi_multi_rail(header, payload, engines);
        }
        let only = &mut self.rails[0];
        only.sendi((header, payload, None), engines).then_some(only)
    }

    #[inline(never)]
    fn sendi_multi_rail(
        &mut self,
        header: &MatchHeader,
        payload: &[u8],
        engines: &mut Engines<impl Bus>,
    ) -> Option<&Rail> {
        let rail = self.rails.get_mut(self.fastest).filter(|_| self.failover.is_empty())?;
        rail.sendi((header, payload, Some(self.sent)), engines).then(|| {
            self.sent = self.sent.wrapping_add(1);
            &*rail
        })
    }

    /// The rail that [`Self::sendi`] uses.
    pub fn fastest_rail(&mut self) -> &mut Rail {
        &mut self.rails[self.fastest]
    }

    /// The fast path: takes the next fragment if it is short, starts with `header`, and is on the
    /// same rail as the last. The caller must [return](Self::return_credit) any credit.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        header: &MatchHeader,
        payload: &mut [u8],
        bus: &impl Bus,
    ) -> Option<Received> {
        match &mut self.rails[..] {
            [only] => only.try_receive((header, payload, None), bus),
            _ => self.try_receive_multi_rail(header, payload, bus),
        }
    }

    #[inline(never)]
    fn try_receive_multi_rail(
        &mut self,
        header: &MatchHeader,
        payload: &mut [u8],
        bus: &impl Bus,
    ) -> Option<Received> {
        let sequence = Some(self.out_of_order.is_empty().then_some(self.expected)?);
        let received =
            self.rails.get_mut(self.last_rail)?.try_receive((header, payload, sequence), bus)?;
        self.expected = self.expected.wrapping_add(1);
        Some(received)
    }

    pub fn return_credit(&mut self, credit: u32, common: &mut Common<impl Bus>) {
        self.rails[self.last_rail].return_credit(credit, common);
    }

    /// Whether the next fragment in sequence is ready for [`Self::fragment`]. If it is in a ring,
    /// `check` gets that ring and the fragment's length, and says whether it is whole.
    #[inline]
    pub fn poll(
        &mut self,
        common: &mut Common<impl Bus>,
        mut check: impl FnMut(&mut ReceiveRing, usize) -> bool,
    ) -> Result<bool, Garbled> {
        if let [only] = &mut self.rails[..] {
            self.is_in_rail = true;
            return Ok(only.poll(common)? && {
                let ring = only.active_rx();
                check(ring, ring.found_len())
            });
        }
        self.is_in_rail = false;
        if self.out_of_order.contains_key(&self.expected) {
            return Ok(true);
        }
        let mut is_missing = false;
        for (index, rail) in self.rails.iter_mut().enumerate() {
            while rail.poll(common)? {
                let (reordered_below, ring) = (rail.reordered_below(), rail.active_rx());
                let len = ring.found_len();
                let sequence = u32::from_le_bytes(ring.tail().ok_or(Garbled(len as u32))?);
                let ahead = sequence.wrapping_sub(self.expected);
                if ahead == 0 {
                    // Go on to poll the other rails, so that their reads from relays overlap. And
                    // if this fragment is torn, a failover may have put a whole one there.
                    if !self.is_in_rail && check(ring, len - SEQUENCE_BYTES) {
                        (self.is_in_rail, self.last_rail) = (true, index);
                    }
                    break;
                }
                // An early fragment is buffered only if the peer has announced a failover that
                // covers it.
                let (is_early, reordered) =
                    (ahead < IN_FLIGHT, reordered_below.wrapping_sub(self.expected));
                if is_early && !(ahead + 1..IN_FLIGHT).contains(&reordered) {
                    is_missing = true;
                    break;
                }
                if !ring.check() {
                    break;
                }
                if is_early {
                    self.out_of_order.insert(sequence, ring.fragment().to_vec());
                }
                // The fragment is now buffered, or else is a duplicate.
                rail.release(common);
            }
        }
        if is_missing {
            self.expect_traffic();
        }
        Ok(self.is_in_rail)
    }

    #[inline]
    pub fn fragment(&self) -> &[u8] {
        let bytes = match self.is_in_rail {
            true => self.rails[self.last_rail].fragment(),
            false => &self.out_of_order[&self.expected],
        };
        &bytes[..bytes.len() - if self.is_multi_rail() { SEQUENCE_BYTES } else { 0 }]
    }

    #[inline]
    pub fn release(&mut self, common: &mut Common<impl Bus>) {
        match self.is_in_rail {
            true => self.rails[self.last_rail].release(common),
            false => drop(self.out_of_order.remove(&self.expected)),
        }
        self.expected = self.expected.wrapping_add(1);
    }

    /// Makes diagonal rails poll their relays eagerly again.
    pub fn expect_traffic(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.rx.expect_traffic());
    }

    /// Whether [`Self::flush`] or a link check has work to do.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        let has_work = |rail: &Rail| rail.has_backlog() || rail.has_error();
        self.is_open && (!self.failover.is_empty() || self.rails_in_service().any(has_work))
    }

    /// Whether every fragment has been handed to the hardware.
    pub fn is_drained(&self) -> bool {
        !self.is_open || self.failover.is_empty() && self.rails_in_service().all(Rail::is_flushed)
    }

    /// Whether every fragment has been credited, in both directions.
    pub fn is_acked(&self) -> bool {
        match self.is_open {
            true => self.failover.is_empty() && self.rails_in_service().all(Rail::is_acked),
            false => self.close_cause.is_none(),
        }
    }

    /// Closes the endpoint for good. The next link check reports `cause` to the PML.
    pub fn close(&mut self, cause: LinkError) {
        self.close_cause = Some(cause.with_all_delivered(self.is_acked()));
        self.is_open = false;
        self.rails.iter_mut().for_each(Rail::close);
    }

    /// Restarts the patience timer. A fence acknowledgement lets the peer resume RDMA, so the peer
    /// must not be reported lost just after one.
    pub fn reset_patience(&mut self) {
        self.cut_off = None;
    }

    /// Sends whatever is queued, as far as the rings and the engines have room.
    pub fn flush(&mut self, common: &mut Common<impl Bus>) {
        self.rails.iter_mut().for_each(|rail| rail.flush(&mut common.engines));
        while let (Some(fragment), Some(rail)) = (self.failover.front(), self.usable_from(0)) {
            let Some(_) = self.rails[rail].reserve(fragment.len(), common) else { break };
            self.rails[rail].commit((0, fragment), &mut common.engines);
            self.failover.pop_front();
        }
    }

    /// Whether the plan gives it an SRIO rail.
    pub fn has_srio(&self) -> bool {
        self.rails.iter().any(|rail| matches!(rail.rerouting.planned, Route::Srio { .. }))
    }

    /// What carries its tunnels, if it has any.
    pub fn carrier(&self) -> Option<Carrier> {
        self.rails.iter().find_map(|rail| match rail.path.route {
            Route::Tunnel { carrier, .. } => Some(carrier),
            _ => None,
        })
    }

    /// For how long this rank has seen no rail work.
    pub fn cut_off_for(&self) -> Duration {
        self.cut_off.as_ref().map_or(Duration::ZERO, |it| it.observed)
    }

    /// Moves a rail towards its best path. Both ends must tunnel the same rails: the SRIO ones, or
    /// if there are none, those to a Hyperlink neighbour.
    pub fn follow_routes(
        &mut self,
        rail: usize,
        offer: Option<TunnelOffer>,
        now: Duration,
        engines: &mut Engines<impl Bus>,
    ) {
        let offer = offer.filter(|_| match self.rails[rail].rerouting.planned {
            Route::Srio { .. } => true,
            Route::Window { .. } => !self.has_srio(),
            _ => false,
        });
        self.rails[rail].follow_routes(offer, now, engines);
    }

    /// Checks each rail, and fails over from any that has just gone down. Returns false if no rail
    /// has worked for longer than `patience`.
    pub fn check_links(
        &mut self,
        now: Duration,
        (patience, is_repairing): (Duration, bool),
        offer: Option<TunnelOffer>,
        common: &mut Common<impl Bus>,
    ) -> bool {
        let mut is_alive = false;
        for rail in 0..self.rails.len() {
            let was_up = self.rails[rail].error().is_none();
            self.follow_routes(rail, offer, now, &mut common.engines);
            is_alive |= self.rails[rail].check_link(now, common);
            if was_up && self.rails[rail].error().is_some() && self.is_multi_rail() {
                self.fail_over(rail);
            }
        }
        if !self.is_cut_off() {
            self.cut_off.take_if(|it| is_alive || now - it.last_seen >= RECOVERED);
            return true;
        }
        let limit = patience.saturating_add(RECOVERY);
        let it = self.cut_off.get_or_insert(CutOff { observed: Duration::ZERO, last_seen: now });
        // A long gap between checks counts for little: the link may have been up during it.
        let gap = (now - mem::replace(&mut it.last_seen, now)).min(limit / 8);
        it.observed += if is_repairing { gap / REPAIR_ALLOWANCE } else { gap };
        it.observed < limit
    }

    /// Whether the last link check found every rail down.
    pub fn is_cut_off(&self) -> bool {
        self.rails.iter().all(|rail| rail.error().is_some())
    }

    fn is_multi_rail(&self) -> bool {
        self.rails.len() > 1
    }

    /// The rails whose fragments have not been failed over to others.
    fn rails_in_service(&self) -> impl Iterator<Item = &Rail> {
        self.rails.iter().filter(|rail| !self.is_multi_rail() || rail.error().is_none())
    }

    /// The first usable rail from `start` on, wrapping round.
    fn usable_from(&self, start: usize) -> Option<usize> {
        (start..self.rails.len()).chain(0..start).find(|&rail| self.rails[rail].is_usable())
    }

    /// The fragment length for a rail's turn, in proportion to its bandwidth.
    fn share(&self, rail: usize) -> usize {
        let bandwidth = |rail: usize| u64::from(self.rails[rail].path.bandwidth.max(1));
        let widest = self.usable_from(0).unwrap_or(rail);
        ((self.attr.max_fragment as u64 * bandwidth(rail) / bandwidth(widest)) as usize)
            .max(MIN_FRAGMENT)
    }

    /// The rail for a fragment of `len` bytes, and the next value of `turn`.
    fn choose(&self, len: usize) -> Option<(usize, usize)> {
        let current = self.usable_from(self.turn)?;
        let share = self.share(current);
        if len == share && self.attr.stripe {
            Some((current, (current + 1) % self.rails.len()))
        } else if len <= MIN_FRAGMENT {
            let usable = self.rails.iter().enumerate().filter(|(_, rail)| rail.is_usable());
            Some((usable.min_by_key(|(_, rail)| rail.path.latency())?.0, self.turn))
        } else {
            Some((if len < share { current } else { self.usable_from(0)? }, 0))
        }
    }

    /// Queues copies of a failed rail's uncredited fragments for the other rails.
    #[cold]
    fn fail_over(&mut self, rail: usize) {
        let mut oldest_first = LiteMap::<_, _>::new();
        // A multi-rail endpoint has no pooled rings, so these are all.
        let uncredited = self.rails[rail].tx.uncredited().map(Vec::from);
        for fragment in self.failover.drain(..).chain(uncredited) {
            let age = sequence_of(&fragment).map_or(0, |sequence| self.sent.wrapping_sub(sequence));
            // Credits come in batches, so a ring can still hold a fragment that was delivered long
            // ago.
            if age < IN_FLIGHT {
                oldest_first.insert(Reverse(age), fragment);
            }
        }
        self.failover = oldest_first.into_iter().map(|(_, fragment)| fragment).collect();
        self.rails.iter_mut().for_each(|rail| rail.announce_failover(self.sent));
    }
}

fn sequence_of(fragment: &[u8]) -> Option<u32> {
    fragment.last_chunk::<SEQUENCE_BYTES>().copied().map(u32::from_le_bytes)
}
