//! All the rails to one peer, as one ordered stream.
//!
//! With one rail a bond adds nothing. With more, each fragment ends in its number, and the
//! receiver takes whichever rail has the next.
//!
//! **Striping.** The rails take turns, each with a fragment in proportion to its bandwidth, so
//! that all finish together and none waits for another's to be read. A fragment shorter than its
//! turn's ends a message, and the next message starts on the widest rail.
//!
//! **Failover.** What a failed rail has not had credited is sent again on the others, behind
//! fragments with later numbers. The sender says so in its notes, and the receiver sets those
//! aside to get at what follows. If the rail comes back it repeats the same fragments, to bring
//! its ring into step, and the receiver drops what it has already had.
//!
//! **Giving up.** A bond whose peer has been cut off for too long is closed. It answers no fence
//! from then on, and a sender needs such an answer after any outage, so no direct write can follow.
//! If a link comes back, the peer is told, and closes its own.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem;
use core::time::Duration;

use k2mpi_btl::ring::Garbled;
use k2mpi_btl::{LinkError, MIN_FRAGMENT, MatchHeader, Peer};
use k2mpi_bus::{Bus, BusAddress};
use litemap::LiteMap;

use crate::path::Engines;
use crate::rail::{Common, Rail, Received};

/// The size of a fragment's number.
pub const SEQUENCE_BYTES: usize = 4;

/// A peer that has been reachable for this long has recovered, and is not merely flapping.
const RECOVERED: Duration = Duration::from_millis(500);

/// The time that owners may take to find a link again and say so, which is no part of its outage.
const RECOVERY: Duration = Duration::from_millis(750);

/// More fragments than all the rails of a bond can hold.
const IN_FLIGHT: u32 = 1 << 16;

/// What holds for all the rails of a bond.
pub struct EndpointAttr {
    pub max_fragment: usize,
    pub stripe: bool,
    /// The bus address of the peer's arena.
    pub arena: BusAddress,
    /// This rank's, and the peer's.
    pub keys: (u32, u32),
}

pub struct Endpoint {
    pub peer: Peer,
    /// The widest first.
    pub rails: Vec<Rail>,
    pub attr: EndpointAttr,
    /// The rail of least latency.
    fastest: usize,
    /// The rail whose turn it is to take a long fragment.
    turn: usize,
    /// The rail that has lent room, and the turn that follows if the room is used.
    reserved: (usize, usize),
    /// The rail that the latest fragment came by.
    last_rail: usize,
    /// Whether the fragment on show is that rail's, and not one that was set aside.
    is_in_rail: bool,
    sent: u32,
    expected: u32,
    /// The fragments of failed rails that have yet to be sent again, in order.
    failover: VecDeque<Vec<u8>>,
    /// Fragments that came before their turn, and stood in the way of such orphans.
    out_of_order: LiteMap<u32, Vec<u8>>,
    cut_off: Option<CutOff>,
    is_open: bool,
    /// Why the endpoint was closed, until the PML has been told.
    pub close_cause: Option<LinkError>,
}

/// A time in which no rail has worked.
struct CutOff {
    /// How much of it the rank has watched.
    observed: Duration,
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
            cut_off: None,
            is_open: true,
            close_cause: None,
        }
    }

    /// The longest fragment that suits just now.
    pub fn fragment_limit(&mut self, common: &mut Common<impl Bus>) -> usize {
        if let [only] = &mut self.rails[..] {
            return only.max_fragment(common) as usize;
        }
        self.usable_from(self.turn).map_or(self.attr.max_fragment, |rail| self.share(rail))
    }

    /// Whether a fragment of `len` bytes keeps to the limits.
    #[inline]
    pub fn fits(&mut self, len: usize) -> bool {
        (1..=self.attr.max_fragment).contains(&len) && self.rails[0].fits(len)
    }

    #[inline]
    pub fn reserve(&mut self, len: usize, common: &mut Common<impl Bus>) -> Option<&mut [u8]> {
        if !self.is_open() {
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
    pub fn commit(&mut self, engines: &mut Engines<impl Bus>) {
        let rail;
        (rail, self.turn) = self.reserved;
        self.sent = self.sent.wrapping_add(1);
        self.rails[rail].commit(engines);
        self.expect_traffic();
    }

    /// Has the rail of least latency take a short fragment at once, and gives that rail.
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

    /// Takes the next fragment if it is short, starts with `header`, and has come the way that the
    /// last one did. The caller must [give](Self::give) any credit.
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

    /// Whether [`Self::fragment`] has one to show.
    #[inline]
    pub fn poll(&mut self, common: &mut Common<impl Bus>) -> Result<bool, Garbled> {
        if let [only] = &mut self.rails[..] {
            self.is_in_rail = true;
            return only.poll(common);
        }
        self.is_in_rail = false;
        if self.out_of_order.contains_key(&self.expected) {
            return Ok(true);
        }
        let mut is_missing = false;
        for (index, rail) in self.rails.iter_mut().enumerate() {
            while rail.poll(common)? {
                let sequence =
                    sequence_of(rail.fragment()).ok_or(Garbled(rail.fragment().len() as u32))?;
                let ahead = sequence.wrapping_sub(self.expected);
                if ahead == 0 {
                    // The other rails are polled all the same, so that their fetches overlap.
                    if !mem::replace(&mut self.is_in_rail, true) {
                        self.last_rail = index;
                    }
                    break;
                }
                if ahead < IN_FLIGHT {
                    let reordered = rail.reordered_below().wrapping_sub(self.expected);
                    if !(ahead + 1..IN_FLIGHT).contains(&reordered) {
                        is_missing = true;
                        break;
                    }
                    self.out_of_order.insert(sequence, rail.fragment().to_vec());
                }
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

    pub fn expect_traffic(&mut self) {
        self.rails.iter_mut().for_each(Rail::expect_traffic);
    }

    /// Whether [`Self::flush`] or a review has anything to do.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        let has_work = |rail: &Rail| rail.has_backlog() || rail.has_error();
        self.is_open() && (!self.failover.is_empty() || self.rails_in_service().any(has_work))
    }

    /// Whether every fragment has left.
    pub fn is_drained(&self) -> bool {
        !self.is_open() || self.failover.is_empty() && self.rails_in_service().all(Rail::is_flushed)
    }

    /// Whether each end knows what the other has taken.
    pub fn is_acked(&self) -> bool {
        match self.is_open {
            true => self.failover.is_empty() && self.rails_in_service().all(Rail::is_acked),
            false => self.close_cause.is_none(),
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Gives the peer up for good.
    pub fn close(&mut self, cause: LinkError) {
        self.close_cause = Some(cause.with_all_delivered(self.is_acked()));
        self.is_open = false;
        self.rails.iter_mut().for_each(Rail::close);
    }

    /// Takes note that the peer has been let go on writing, so that patience starts afresh.
    pub fn reset_patience(&mut self) {
        self.cut_off = None;
    }

    /// Sends what is waiting, as far as there is room.
    pub fn flush(&mut self, common: &mut Common<impl Bus>) {
        self.rails.iter_mut().for_each(|rail| rail.flush(&mut common.engines));
        while let (Some(fragment), Some(rail)) = (self.failover.front(), self.usable_from(0)) {
            let Some(room) = self.rails[rail].reserve(fragment.len(), common) else { break };
            room.copy_from_slice(fragment);
            self.rails[rail].commit(&mut common.engines);
            self.failover.pop_front();
        }
    }

    /// Reviews each rail, and moves the fragments of any that has failed. False if the peer has
    /// been cut off for longer than `patience`.
    pub fn check_links(
        &mut self,
        now: Duration,
        patience: Duration,
        common: &mut Common<impl Bus>,
    ) -> bool {
        let mut is_alive = false;
        for rail in 0..self.rails.len() {
            let was_up = self.rails[rail].error().is_none();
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
        // While the rank was computing, the link may have been back.
        it.observed += (now - mem::replace(&mut it.last_seen, now)).min(limit / 8);
        it.observed < limit
    }

    /// Whether the last review found no rail to use.
    pub fn is_cut_off(&self) -> bool {
        self.rails.iter().all(|rail| rail.error().is_some())
    }

    fn is_multi_rail(&self) -> bool {
        self.rails.len() > 1
    }

    /// The rails whose fragments are still theirs to send.
    fn rails_in_service(&self) -> impl Iterator<Item = &Rail> {
        self.rails.iter().filter(|rail| !self.is_multi_rail() || rail.error().is_none())
    }

    /// The first usable rail from `start` on, going round.
    fn usable_from(&self, start: usize) -> Option<usize> {
        (start..self.rails.len()).chain(0..start).find(|&rail| self.rails[rail].is_usable())
    }

    /// The length of a rail's fragments when it has its turn.
    fn share(&self, rail: usize) -> usize {
        let bandwidth = |rail: usize| u64::from(self.rails[rail].path.bandwidth.max(1));
        let widest = self.usable_from(0).unwrap_or(rail);
        ((self.attr.max_fragment as u64 * bandwidth(rail) / bandwidth(widest)) as usize)
            .max(MIN_FRAGMENT)
    }

    /// The rail for a fragment, and the turn after it.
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

    #[cold]
    fn fail_over(&mut self, rail: usize) {
        let mut oldest_first = LiteMap::<_, _>::new();
        for fragment in self.failover.drain(..).chain(self.rails[rail].uncredited().map(Vec::from))
        {
            let age = sequence_of(&fragment).map_or(0, |sequence| self.sent.wrapping_sub(sequence));
            // A ring can keep an uncredited fragment while far more pass it on another rail.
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
