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

use crate::engines::Engines;
use crate::rail::{Common, Rail};
use crate::ring::Taken;

/// The size of a fragment's number.
pub const NUMBER_BYTES: usize = 4;

/// A peer that has been reachable for this long has recovered, and is not merely flapping.
const RECOVERED: Duration = Duration::from_millis(500);

/// The time that owners may take to find a link again and say so, which is no part of its outage.
const RECOVERY: Duration = Duration::from_millis(750);

/// More fragments than all the rails of a bond can hold.
const IN_FLIGHT: u32 = 1 << 16;

/// What holds for all the rails of a bond.
pub struct Terms {
    pub max_fragment: usize,
    pub stripe: bool,
    /// The bus address of the peer's arena.
    pub arena: BusAddress,
    /// This rank's, and the peer's.
    pub keys: (u32, u32),
}

pub struct Bond {
    pub peer: Peer,
    /// The widest first.
    pub rails: Vec<Rail>,
    pub terms: Terms,
    /// The rail of least latency.
    quickest: usize,
    /// The rail whose turn it is to take a long fragment.
    turn: usize,
    /// The rail that has lent room, and the turn that follows if the room is used.
    reserved: (usize, usize),
    /// The rail that the latest fragment came by.
    latest: usize,
    /// Whether the fragment on show is that rail's, and not one that was set aside.
    is_in_rail: bool,
    sent: u32,
    expected: u32,
    /// The fragments of failed rails that have yet to be sent again, in order.
    orphans: VecDeque<Vec<u8>>,
    /// Fragments that came before their turn, and stood in the way of such orphans.
    set_aside: LiteMap<u32, Vec<u8>>,
    cut_off: Option<CutOff>,
    state: State,
}

/// A time in which no rail has worked.
struct CutOff {
    /// How much of it the rank has watched.
    watched: Duration,
    last_seen: Duration,
}

enum State {
    Open,
    /// The peer has been given up, and the core has yet to hear why.
    Closing(LinkError),
    Closed,
}

impl Bond {
    pub fn new(peer: Peer, rails: Vec<Rail>, terms: Terms) -> Self {
        Self {
            peer,
            quickest: (0..rails.len()).min_by_key(|&rail| rails[rail].path.latency()).unwrap_or(0),
            rails,
            terms,
            turn: 0,
            reserved: (0, 0),
            latest: 0,
            is_in_rail: false,
            sent: 0,
            expected: 0,
            orphans: VecDeque::new(),
            set_aside: LiteMap::new(),
            cut_off: None,
            state: State::Open,
        }
    }

    /// The longest fragment that suits just now.
    pub fn fragment_limit(&mut self, common: &mut Common<impl Bus>) -> usize {
        match &mut self.rails[..] {
            [only] => only.max_fragment(common) as usize,
            _ => {
                self.usable_from(self.turn).map_or(self.terms.max_fragment, |rail| self.share(rail))
            }
        }
    }

    /// Whether a fragment of `len` bytes keeps to the limits.
    #[inline]
    pub fn takes(&mut self, len: usize) -> bool {
        (1..=self.terms.max_fragment).contains(&len) && self.rails[0].takes(len)
    }

    #[inline]
    pub fn reserve(&mut self, len: usize, common: &mut Common<impl Bus>) -> Option<&mut [u8]> {
        if !self.is_open() {
            return None;
        }
        if !self.is_numbered() {
            return self.rails[0].reserve(len, common);
        }
        if !self.orphans.is_empty() {
            return None;
        }
        self.reserved = self.choose(len)?;
        let room = self.rails[self.reserved.0].reserve(len + NUMBER_BYTES, common)?;
        let (fragment, number) = room.split_at_mut(len);
        number.copy_from_slice(&self.sent.to_le_bytes());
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
    pub fn send_at_once(
        &mut self,
        label: &MatchHeader,
        payload: &[u8],
        engines: &mut Engines<impl Bus>,
    ) -> Option<&Rail> {
        if self.rails.len() != 1 {
            return self.send_numbered(label, payload, engines);
        }
        let only = &mut self.rails[0];
        only.send_at_once((label, payload, None), engines).then_some(only)
    }

    #[inline(never)]
    fn send_numbered(
        &mut self,
        label: &MatchHeader,
        payload: &[u8],
        engines: &mut Engines<impl Bus>,
    ) -> Option<&Rail> {
        let rail = self.rails.get_mut(self.quickest).filter(|_| self.orphans.is_empty())?;
        rail.send_at_once((label, payload, Some(self.sent)), engines).then(|| {
            self.sent = self.sent.wrapping_add(1);
            &*rail
        })
    }

    /// Takes the next fragment if it is short, starts with `label`, and has come the way that the
    /// last one did. The caller must [give](Self::give) any credit.
    #[inline(always)]
    pub fn take_at_once(
        &mut self,
        label: &MatchHeader,
        payload: &mut [u8],
        bus: &impl Bus,
    ) -> Option<Taken> {
        match &mut self.rails[..] {
            [only] => only.take_at_once((label, payload, None), bus),
            _ => self.take_numbered(label, payload, bus),
        }
    }

    #[inline(never)]
    fn take_numbered(
        &mut self,
        label: &MatchHeader,
        payload: &mut [u8],
        bus: &impl Bus,
    ) -> Option<Taken> {
        let number = Some(self.set_aside.is_empty().then_some(self.expected)?);
        let taken = self.rails.get_mut(self.latest)?.take_at_once((label, payload, number), bus)?;
        self.expected = self.expected.wrapping_add(1);
        Some(taken)
    }

    pub fn give(&mut self, credit: u32, common: &mut Common<impl Bus>) {
        self.rails[self.latest].give(credit, common);
    }

    /// Whether [`Self::fragment`] has one to show.
    #[inline]
    pub fn poll(&mut self, common: &mut Common<impl Bus>) -> Result<bool, Garbled> {
        if let [only] = &mut self.rails[..] {
            self.is_in_rail = true;
            return only.poll(common);
        }
        self.is_in_rail = false;
        if self.set_aside.contains_key(&self.expected) {
            return Ok(true);
        }
        let mut is_missing = false;
        for (index, rail) in self.rails.iter_mut().enumerate() {
            while rail.poll(common)? {
                let number =
                    number_of(rail.fragment()).ok_or(Garbled(rail.fragment().len() as u32))?;
                let ahead = number.wrapping_sub(self.expected);
                if ahead == 0 {
                    // The other rails are polled all the same, so that their fetches overlap.
                    if !mem::replace(&mut self.is_in_rail, true) {
                        self.latest = index;
                    }
                    break;
                }
                if ahead < IN_FLIGHT {
                    if !(ahead + 1..IN_FLIGHT).contains(&rail.detour().wrapping_sub(self.expected))
                    {
                        is_missing = true;
                        break;
                    }
                    self.set_aside.insert(number, rail.fragment().to_vec());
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
            true => self.rails[self.latest].fragment(),
            false => &self.set_aside[&self.expected],
        };
        &bytes[..bytes.len() - if self.is_numbered() { NUMBER_BYTES } else { 0 }]
    }

    #[inline]
    pub fn release(&mut self, common: &mut Common<impl Bus>) {
        match self.is_in_rail {
            true => self.rails[self.latest].release(common),
            false => drop(self.set_aside.remove(&self.expected)),
        }
        self.expected = self.expected.wrapping_add(1);
    }

    pub fn expect_traffic(&mut self) {
        self.rails.iter_mut().for_each(Rail::expect_traffic);
    }

    /// Whether [`Self::flush`] or a review has anything to do.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        let has_work = |rail: &Rail| rail.has_backlog() || rail.needs_review();
        self.is_open() && (!self.orphans.is_empty() || self.rails_in_service().any(has_work))
    }

    /// Whether every fragment has left.
    pub fn is_drained(&self) -> bool {
        !self.is_open() || self.orphans.is_empty() && self.rails_in_service().all(Rail::is_flushed)
    }

    /// Whether each end knows what the other has taken.
    pub fn is_settled(&self) -> bool {
        match self.state {
            State::Open => self.orphans.is_empty() && self.rails_in_service().all(Rail::is_settled),
            State::Closing(_) => false,
            State::Closed => true,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Gives the peer up for good.
    pub fn close(&mut self, cause: LinkError) {
        self.state = State::Closing(cause.with_all_delivered(self.is_settled()));
        self.rails.iter_mut().for_each(Rail::close);
    }

    /// The reason why it was closed. Only the first call gives it.
    pub fn take_cause(&mut self) -> Option<LinkError> {
        match mem::replace(&mut self.state, State::Closed) {
            State::Closing(cause) => Some(cause),
            state => {
                self.state = state;
                None
            }
        }
    }

    /// Takes note that the peer has been let go on writing, so that patience starts afresh.
    pub fn note_answer(&mut self) {
        self.cut_off = None;
    }

    /// Sends what is waiting, as far as there is room.
    pub fn flush(&mut self, common: &mut Common<impl Bus>) {
        self.rails.iter_mut().for_each(|rail| rail.flush(&mut common.engines));
        while let (Some(orphan), Some(rail)) = (self.orphans.front(), self.usable_from(0)) {
            let Some(room) = self.rails[rail].reserve(orphan.len(), common) else { break };
            room.copy_from_slice(orphan);
            self.rails[rail].commit(&mut common.engines);
            self.orphans.pop_front();
        }
    }

    /// Reviews each rail, and moves the fragments of any that has failed. False if the peer has
    /// been cut off for longer than `patience`.
    pub fn review(
        &mut self,
        now: Duration,
        patience: Duration,
        common: &mut Common<impl Bus>,
    ) -> bool {
        let mut has_heard = false;
        for rail in 0..self.rails.len() {
            let was_up = self.rails[rail].outage().is_none();
            has_heard |= self.rails[rail].review(now, common);
            if was_up && self.rails[rail].outage().is_some() && self.is_numbered() {
                self.abandon(rail);
            }
        }
        if !self.is_cut_off() {
            self.cut_off.take_if(|it| has_heard || now - it.last_seen >= RECOVERED);
            return true;
        }
        let limit = patience.saturating_add(RECOVERY);
        let it = self.cut_off.get_or_insert(CutOff { watched: Duration::ZERO, last_seen: now });
        // While the rank was computing, the link may have been back.
        it.watched += (now - mem::replace(&mut it.last_seen, now)).min(limit / 8);
        it.watched < limit
    }

    /// Whether the last review found no rail to use.
    pub fn is_cut_off(&self) -> bool {
        self.rails.iter().all(|rail| rail.outage().is_some())
    }

    fn is_numbered(&self) -> bool {
        self.rails.len() > 1
    }

    /// The rails whose fragments are still theirs to send.
    fn rails_in_service(&self) -> impl Iterator<Item = &Rail> {
        self.rails.iter().filter(|rail| !self.is_numbered() || rail.outage().is_none())
    }

    /// The first usable rail from `start` on, going round.
    fn usable_from(&self, start: usize) -> Option<usize> {
        (start..self.rails.len()).chain(0..start).find(|&rail| self.rails[rail].is_usable())
    }

    /// The length of a rail's fragments when it has its turn.
    fn share(&self, rail: usize) -> usize {
        let bandwidth = |rail: usize| u64::from(self.rails[rail].path.bandwidth.max(1));
        let widest = self.usable_from(0).unwrap_or(rail);
        ((self.terms.max_fragment as u64 * bandwidth(rail) / bandwidth(widest)) as usize)
            .max(MIN_FRAGMENT)
    }

    /// The rail for a fragment, and the turn after it.
    fn choose(&self, len: usize) -> Option<(usize, usize)> {
        let current = self.usable_from(self.turn)?;
        let share = self.share(current);
        if len == share && self.terms.stripe {
            Some((current, (current + 1) % self.rails.len()))
        } else if len <= MIN_FRAGMENT {
            let usable = self.rails.iter().enumerate().filter(|(_, rail)| rail.is_usable());
            Some((usable.min_by_key(|(_, rail)| rail.path.latency())?.0, self.turn))
        } else {
            Some((if len < share { current } else { self.usable_from(0)? }, 0))
        }
    }

    #[cold]
    fn abandon(&mut self, rail: usize) {
        let mut oldest_first = LiteMap::<_, _>::new();
        for orphan in self.orphans.drain(..).chain(self.rails[rail].uncredited().map(Vec::from)) {
            let age = number_of(&orphan).map_or(0, |number| self.sent.wrapping_sub(number));
            // A ring can keep an uncredited fragment while far more pass it on another rail.
            if age < IN_FLIGHT {
                oldest_first.insert(Reverse(age), orphan);
            }
        }
        self.orphans = oldest_first.into_iter().map(|(_, orphan)| orphan).collect();
        self.rails.iter_mut().for_each(|rail| rail.announce_detour(self.sent));
    }
}

fn number_of(fragment: &[u8]) -> Option<u32> {
    fragment.last_chunk::<NUMBER_BYTES>().copied().map(u32::from_le_bytes)
}
