//! Waking a peer that sleeps, since a write that arrives does not.
//!
//! A rank that is about to sleep sends its peer a new *sleep token*. After each write, a sender looks
//! at the last token that it has got, which is one load from its own memory. If it has not answered
//! that token, it does so, and interrupts the peer's node.
//!
//! ```text
//! receiver                                   sender
//!   about to sleep  |--------- token 7 -------->|
//!                   |<-------- fragment --------|  7 is new
//!   woken           |<-- answer 7, interrupt ---|
//!                   |<-------- fragment --------|  7 is answered: nothing more
//!   about to sleep  |--------- token 8 -------->|
//! ```
//!
//! A token stands until it is answered, and the first stands from the start. So a sleep costs a write
//! only to those peers that have written since the last.
//!
//! A diagonal's tokens lie in the relay, which is slow to read. So they come with an interrupt, and the
//! sender looks at the count of its node's interrupts instead.
//!
//! A token can cross a fragment, an interrupt can overtake one, and a link can lose any of them. So
//! every sleep still has a limit (`btl/sleep.rs`), and a token is repeated if the peer writes without
//! answering it.

use alloc::boxed::Box;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::Coherence;
use zerocopy::IntoBytes;

use super::slot::{SlotPair, WAKE_WORDS};
use super::{Rail, RailPlan};
use crate::interrupts::{HAS_INTERRUPTS, Interrupts};
use crate::path::{Engines, Path, PathError, Route};

/// A token is its writer's key plus a count below this. Any other word is left from an earlier job.
const TOKENS: u32 = 1 << 16;

/// What a [`SleepWatch`] points to if it has no word to watch.
static CONSTANT: AtomicU32 = AtomicU32::new(0);

/// A word that changes when the peer may have sent a token.
pub struct SleepWatch {
    word: &'static AtomicU32,
    seen: u32,
}

impl SleepWatch {
    /// For a peer that is never woken.
    pub fn none() -> Self {
        Self { word: &CONSTANT, seen: 0 }
    }
}

/// One end's state.
pub struct Waker {
    interrupts: &'static dyn Interrupts,
    /// The peer's number among the ranks of its node.
    peer_index: u32,
    /// Whether doorbells may cross forwarders.
    may_forward: bool,
    /// Whether the rail's present path is one on which both ends go by their clocks.
    is_suspended: bool,
    /// What the rail's [`SleepWatch`] watches otherwise.
    word: &'static AtomicU32,
    slots: SlotPair,
    relay: Option<BusAddress>,
    /// This end's last token, and the peer's that it has last answered.
    token: u32,
    answer: u32,
    /// How much had come from the peer when that token was sent.
    received: [u32; 2],
    /// Whether the two words have yet to be sent, and whether an interrupt must follow them.
    is_due: bool,
    needs_interrupt: bool,
}

impl Waker {
    /// The peer's token and answer.
    fn read(&self, path: &Path, engines: &Engines<impl Bus>) -> Result<[u32; 2], PathError> {
        let mut words = [0_u32; 2];
        match self.relay {
            Some(relay) => path.read(engines, relay + WAKE_WORDS.start, words.as_mut_bytes())?,
            None => {
                let memory = self.slots.wake_words();
                path.inbound.invalidate(&engines.bus, memory);
                words = [0, 4].map(|offset| memory.load_unmaintained(offset));
            }
        }
        let (key, [token, answer]) = (self.slots.rx_key, words);
        Ok([if token.wrapping_sub(key) < TOKENS { token } else { key }, answer])
    }

    /// Sends this end's words, if they are due and the engines have room.
    fn flush(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<(), PathError> {
        if !self.is_due {
            return Ok(());
        }
        let range = self.slots.outbox.part(WAKE_WORDS);
        // SAFETY: the words are aligned, and lie in an outbox, which only this thread writes.
        unsafe { range.local.cpu().cast().write_volatile([self.token, self.answer]) };
        let is_sent = match self.needs_interrupt {
            true => path.push_and_interrupt(engines, range, self.token ^ self.answer)?,
            false => path.push(engines, range)?,
        };
        if self.needs_interrupt && path.port().is_none() {
            self.interrupts.wake_on_node(self.peer_index);
        }
        (self.is_due, self.needs_interrupt) = (!is_sent, self.needs_interrupt && !is_sent);
        Ok(())
    }
}

impl Rail {
    /// Starts the protocol. The peer, which is number `peer_index` on its node, must do so too.
    pub fn enable_waking(
        &mut self,
        RailPlan { slots, relay, .. }: RailPlan,
        (interrupts, peer_index): (&'static dyn Interrupts, u32),
        may_forward: bool,
        bus: &impl Bus,
    ) {
        // SAFETY: the word is aligned, the CPU only reads it, and its memory outlasts the rail.
        let in_memory = |at: core::ptr::NonNull<u8>| unsafe { at.cast::<AtomicU32>().as_ref() };
        let word = match (relay, self.path.inbound) {
            (Some(_), _) => self.path.interrupt_line().and_then(|line| interrupts.count(line)),
            (None, Coherence::Snooped) => Some(in_memory(slots.wake_words().cpu())),
            (None, Coherence::Maintained) => bus.uncached_view(slots.wake_words()).map(in_memory),
        };
        self.waker = Some(Box::new(Waker {
            interrupts,
            peer_index,
            may_forward,
            is_suspended: true,
            word: word.unwrap_or(&CONSTANT),
            slots,
            relay,
            token: slots.tx_key,
            answer: !slots.rx_key,
            received: self.received(),
            is_due: false,
            needs_interrupt: false,
        }));
        self.resume_waking();
    }

    /// Leaves both ends to their clocks, until the route changes.
    pub fn suspend_waking(&mut self) {
        if let Some(waker) = self.waker.as_mut().filter(|_| HAS_INTERRUPTS) {
            (waker.is_suspended, waker.is_due) = (true, false);
            self.sleep_watch = SleepWatch::none();
        }
    }

    /// Goes on with the protocol if the rail's present path allows it, and else suspends it.
    pub(super) fn resume_waking(&mut self) {
        let Some(waker) = self.waker.as_mut().filter(|_| HAS_INTERRUPTS) else { return };
        match self.path.route {
            Route::Tunnel { .. } => self.suspend_waking(),
            Route::Srio { hops: 2.., .. } if !waker.may_forward => self.suspend_waking(),
            _ => {
                waker.is_suspended = false;
                self.sleep_watch = SleepWatch { word: waker.word, seen: !waker.word.load(Relaxed) };
            }
        }
    }

    /// Interrupts the peer's node once, so that its ranks see that the interrupt works.
    pub fn prove_interrupt(&mut self, engines: &mut Engines<impl Bus>) {
        self.with_waker(engines, |waker, _, _| {
            (waker.is_due, waker.needs_interrupt) = (true, true);
            Ok(())
        });
    }

    /// Whether the peer will wake this rank, by an interrupt that has been seen to work.
    pub fn is_woken(&self) -> bool {
        self.waker.as_ref().is_some_and(|waker| {
            let has_fired =
                |line| waker.interrupts.count(line).is_some_and(|it| it.load(Relaxed) > 0);
            !waker.is_suspended && self.path.interrupt_line().is_none_or(has_fired)
        })
    }

    /// Whether [`Self::wake_peer`] may have anything to do.
    #[inline(always)]
    pub fn may_peer_sleep(&self) -> bool {
        HAS_INTERRUPTS && self.sleep_watch.word.load(Relaxed) != self.sleep_watch.seen
    }

    /// Wakes the peer if it has gone to sleep. Call it after any write that the peer must act on.
    #[inline]
    pub fn wake_peer(&mut self, engines: &mut Engines<impl Bus>) {
        if self.may_peer_sleep() && self.is_usable() {
            self.answer_token(engines);
        }
    }

    #[cold]
    fn answer_token(&mut self, engines: &mut Engines<impl Bus>) {
        // With no word to watch, every write must look at the token itself.
        if !core::ptr::eq(self.sleep_watch.word, &CONSTANT) {
            self.sleep_watch.seen = self.sleep_watch.word.load(Relaxed);
        }
        self.with_waker(engines, |waker, path, engines| {
            let [token, _] = waker.read(path, engines)?;
            if token != waker.answer {
                (waker.answer, waker.is_due, waker.needs_interrupt) = (token, true, true);
            }
            Ok(())
        });
    }

    /// Sends the peer a new token unless one stands, and says whether it did.
    pub fn announce_sleep(&mut self, engines: &mut Engines<impl Bus>) -> bool {
        let (received, mut is_new) = (self.received(), false);
        self.with_waker(engines, |waker, path, engines| {
            is_new = waker.received != received || waker.read(path, engines)?[1] == waker.token;
            if is_new {
                let key = waker.slots.tx_key;
                waker.token = key.wrapping_add((waker.token.wrapping_sub(key) + 1) % TOKENS);
                (waker.received, waker.is_due) = (received, true);
                waker.needs_interrupt |= waker.relay.is_some();
            }
            Ok(())
        });
        is_new
    }

    /// Whether a token or an answer is waiting for room in the LSU.
    #[inline]
    pub(super) fn has_wake_backlog(&self) -> bool {
        HAS_INTERRUPTS && self.waker.as_ref().is_some_and(|waker| waker.is_due)
    }

    #[cold]
    pub(super) fn flush_wake_backlog(&mut self, engines: &mut Engines<impl Bus>) {
        self.with_waker(engines, |_, _, _| Ok(()));
    }

    /// Runs `work` if the rail is usable and has a waker, and sends what is then due.
    fn with_waker<B: Bus>(
        &mut self,
        engines: &mut Engines<B>,
        work: impl FnOnce(&mut Waker, &Path, &Engines<B>) -> Result<(), PathError>,
    ) {
        if HAS_INTERRUPTS
            && self.is_usable()
            && let Some(waker) = self.waker.as_mut().filter(|waker| !waker.is_suspended)
        {
            let done = work(waker, &self.path, engines);
            self.pending_error = done.and_then(|()| waker.flush(&self.path, engines)).err();
        }
    }

    /// Numbers that change when fragments or control blocks come from the peer.
    fn received(&self) -> [u32; 2] {
        [self.rx.position(), self.control.theirs.serial.get()]
    }
}
