//! How a rail finds out that writes were lost, and sends its fragments again.

use core::mem;
use core::time::Duration;

use k2mpi_btl::ring::Cursor;
use k2mpi_bus::Bus;

use super::backoff::Backoff;
use super::control::ControlBlock;
use super::fence::Drain;
use super::ring::SendRing;
use super::{Common, Rail};
use crate::path::{PathError, Route, edma_reaches};

/// How long a fragment goes uncredited before the peer is asked about it, while others follow it.
const ACK_REQUEST_AFTER: Duration = Duration::from_secs(1);

/// How long a peer leaves a question unanswered before its node is pinged, and how soon a ping that
/// has failed is repeated.
const PING_AFTER: Duration = Duration::from_millis(2500);
const PING_AGAIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Recovery {
    pub retransmit: Retransmit,
    /// The barrier that direct writes wait for, after an incident.
    pub drain: Option<Drain>,
    error_epoch: u32,
    /// The peer's requests to send everything again that have been met.
    nacks_served: u8,
    wait: Option<CreditWait>,
    silence: Option<Silence>,
    /// At the last review: the credit that was owed, and the number of the peer's note.
    owed: Option<u32>,
    last_serial: u32,
    /// When to say again that the peer has been given up.
    closing: Backoff,
}

/// How far the fragments that were last sent again have got. The peer may have had them already, and
/// a needless copy must not land on a later fragment. So meanwhile no credit frees their room.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Retransmit {
    #[default]
    Idle,
    Sending,
    /// A further repeat waits too, or the credits might never be taken.
    Draining {
        drain: Drain,
        is_due_again: bool,
    },
}

/// A wait for credit. Each pair is for the rail's own ring, and for a borrowed one.
struct CreditWait {
    oldest: [Option<Cursor>; 2],
    ends: [Option<Cursor>; 2],
    since: Duration,
    ack_request: Backoff,
}

/// A time in which the peer shows no sign of anything that is sent to it. It may be computing, but
/// a link beyond this node's port may also be down with nobody to say so.
#[derive(Default)]
struct Silence {
    /// All that its note acknowledges.
    acknowledged: [u32; 4],
    next_ping: Duration,
    has_pinged: bool,
    /// Whether an LSU command has failed meanwhile, and whether one has since the first ping.
    has_failed: bool,
    has_failed_ping: bool,
}

impl Rail {
    /// A number that changes whenever writes may have been lost.
    pub fn error_epoch(&self) -> u32 {
        self.recovery.error_epoch
    }

    /// Counts such an incident.
    pub fn record_loss(&mut self) {
        self.recovery.error_epoch = self.recovery.error_epoch.wrapping_add(1);
        self.recovery.drain = Some(self.fences.new_drain());
        self.fences.on_loss();
    }

    /// Whether a link on the way is down, as an owner says or as a ping has found.
    pub fn has_dead_link(&self) -> bool {
        matches!(self.health, Err(PathError::Port(_) | PathError::Route))
            || self.recovery.silence.as_ref().is_some_and(|it| it.has_failed_ping)
    }

    /// Whether the peer has credited every fragment, and has been sent every credit.
    pub fn is_acked(&self) -> bool {
        let has_pooled = self.pooled_tx().is_some();
        let owes = self.is_usable() && (self.control.is_due || self.rx.owed().is_some());
        matches!(self.path.route, Route::Local) || self.tx.is_credited() && !has_pooled && !owes
    }

    /// Looks at how the path is, and repeats whatever it may have lost. Says whether it works, and
    /// has brought a note since the last review.
    pub fn check_link(&mut self, now: Duration, common: &mut Common<impl Bus>) -> bool {
        self.read_control(common);
        let has_changed = self.update_health(common);
        if has_changed {
            // The peer's owner may have seen nothing, and yet its writes may have been lost too.
            self.control.update().nacks = self.control.own.nacks.wrapping_add(1);
        }
        let is_asked = self.control.theirs.nacks != self.recovery.nacks_served;
        if has_changed || is_asked || self.detect_loss(now, common) {
            (self.recovery.nacks_served, self.recovery.wait) = (self.control.theirs.nacks, None);
            self.control.is_due = true;
            self.record_loss();
            self.retransmit();
            // The cause may be that EDMA does not reach the window. If so, it is not used again.
            if self.health.is_ok() {
                _ = edma_reaches(&self.path, &mut common.engines);
            }
        }
        let last_serial =
            mem::replace(&mut self.recovery.last_serial, self.control.theirs.serial.get());
        self.ping_if_silent(now, common);
        if self.health.is_err() {
            return false;
        }
        if self.fences.time_out(now) {
            // It may be the echo that was lost, and the answer to a probe repeats that.
            self.request_ack();
        }
        self.advance_retransmit(common);
        self.reply_to_ack_request(common);
        self.credit_if_quiet();
        if let Some(pooled) = &mut self.pooled {
            pooled.release_if_idle(&mut self.control, &mut common.pool);
        }
        last_serial != self.recovery.last_serial
            && self.recovery.silence.as_ref().is_none_or(|it| !it.has_failed)
    }

    /// Has the peer told that it has been given up.
    pub fn close(&mut self) {
        self.control.update().is_closed = 1.into();
    }

    pub fn is_closed_by_peer(&self) -> bool {
        self.control.theirs.is_closed != 0
    }

    /// Takes the place of a review once the rail is closed: tells the peer, until it has closed too.
    pub fn check_closed(&mut self, now: Duration, common: &mut Common<impl Bus>) {
        self.control.is_due |= !self.is_closed_by_peer() && self.recovery.closing.expires(now);
        self.update_health(common);
        if self.control.is_due && self.health.is_ok() {
            // After a failure the note is still due.
            _ = self.control.refresh(&self.path, &common.engines);
            _ = self.control.flush(&self.path, &mut common.engines);
        }
    }

    /// Finds out how the path is, and says whether that is news.
    fn update_health(&mut self, common: &Common<impl Bus>) -> bool {
        let health = match (self.path.state(&common.engines), self.pending_error.take()) {
            (Err(error), _) | (_, Some(error)) => Err(error),
            (Ok(epoch), None) => Ok(epoch),
        };
        mem::replace(&mut self.health, health) != health
    }

    /// Has everything uncredited sent again, as soon as the rail is usable.
    fn retransmit(&mut self) {
        if let Retransmit::Draining { is_due_again, .. } = &mut self.recovery.retransmit {
            *is_due_again = true;
            return;
        }
        self.tx.rewind();
        self.pooled.as_mut().and_then(|pooled| pooled.tx_ring_mut()).map(SendRing::rewind);
        if !self.is_flushed() {
            self.recovery.retransmit = Retransmit::Sending;
        }
    }

    /// Moves [`Retransmit`] and the fences on.
    fn advance_retransmit(&mut self, common: &mut Common<impl Bus>) {
        if self.recovery.retransmit == Retransmit::Sending {
            self.flush(&mut common.engines);
            if self.is_flushed() {
                let drain = self.fences.new_drain();
                self.recovery.retransmit = Retransmit::Draining { drain, is_due_again: false };
            }
        }
        // A diagonal's receiver checks its own copy of each fragment, which no late write can reach.
        let needs_drain = matches!(self.path.route, Route::Window { .. } | Route::Srio { .. });
        let is_delivered = |this: &mut Self| match this.recovery.retransmit {
            Retransmit::Draining { drain, .. } => !needs_drain || this.fences.await_drain(drain),
            _ => false,
        };
        if !is_delivered(self) {
            self.advance_fences(false, &mut common.engines);
        }
        if is_delivered(self)
            && let Retransmit::Draining { is_due_again, .. } =
                mem::take(&mut self.recovery.retransmit)
        {
            self.read_control(common);
            if is_due_again {
                self.retransmit();
            }
        }
    }

    /// Finds a loss that nobody reported. Silence proves nothing, so when a fragment goes
    /// uncredited the peer is asked, and it is lost only if the answer does not cover it.
    fn detect_loss(&mut self, now: Duration, common: &mut Common<impl Bus>) -> bool {
        let rings = [Some(&self.tx), self.pooled_tx()];
        let (oldest, ends) =
            (rings.map(|it| it?.oldest_uncredited()), rings.map(|it| Some(it?.end())));
        // The question is a store by the CPU, which could overtake EDMA.
        let is_sent = self.is_flushed() && !self.tx.is_with_edma(&mut common.engines);
        if oldest == [None; 2] || !is_sent || self.recovery.retransmit != Retransmit::Idle {
            self.recovery.wait = None;
            return false;
        }
        self.recovery.wait.take_if(|wait| wait.oldest != oldest);
        let fresh = CreditWait { oldest, ends, since: now, ack_request: Backoff::default() };
        let wait = self.recovery.wait.get_or_insert(fresh);
        if wait.ack_request.has_expired() {
            if self.control.theirs.ack_reply == self.control.own.ack_request {
                return true;
            }
        } else if mem::replace(&mut wait.ends, ends) != ends && now - wait.since < ACK_REQUEST_AFTER
        {
            // Traffic that flows earns its credits unasked.
            wait.ack_request = Backoff::default();
        }
        if wait.ack_request.expires(now) {
            self.request_ack();
        }
        false
    }

    /// Tells a peer that is computing from one that is cut off: its node's hardware answers either way.
    fn ping_if_silent(&mut self, now: Duration, common: &mut Common<impl Bus>) {
        let ControlBlock { credit, pool_credit, fence_ack, ack_reply, .. } = self.control.theirs;
        let acknowledged = [credit.get(), pool_credit.get(), fence_ack.get(), ack_reply.into()];
        let Recovery { silence, wait, retransmit, .. } = &mut *self.recovery;
        let is_waiting =
            wait.is_some() || *retransmit != Retransmit::Idle || !self.fences.is_free();
        silence.take_if(|it| !is_waiting || it.acknowledged != acknowledged);
        if !is_waiting {
            return;
        }
        let fresh = Silence { acknowledged, next_ping: now + PING_AFTER, ..Silence::default() };
        let silence = silence.get_or_insert(fresh);
        if matches!(self.health, Err(PathError::Command(_))) {
            (silence.next_ping, silence.has_failed) = (now + PING_AGAIN, true);
            silence.has_failed_ping = silence.has_pinged;
        } else if self.health.is_ok()
            && now >= silence.next_ping
            && self.path.ping(&mut common.engines)
        {
            (silence.next_ping, silence.has_pinged) = (now + PING_AFTER, true);
        }
    }

    fn request_ack(&mut self) {
        self.control.update().ack_request = self.control.own.ack_request.wrapping_add(1);
    }

    /// Answers such a question, once all that has arrived has been taken.
    fn reply_to_ack_request(&mut self, common: &mut Common<impl Bus>) {
        if self.control.theirs.ack_request == self.control.own.ack_reply {
            return;
        }
        self.expect_traffic();
        if self.poll(common) == Ok(false) && !self.is_fetching() {
            let (ack_request, block) = (self.control.theirs.ack_request, self.control.update());
            (block.ack_reply, block.credit) = (ack_request, self.rx.credit().into());
            if let Some(pooled_rx) = self.pooled.as_mut().and_then(|pooled| pooled.active_rx_mut())
            {
                block.pool_credit = pooled_rx.credit().into();
            }
        }
    }

    /// Credits the last few fragments, once no more have come for a whole review.
    fn credit_if_quiet(&mut self) {
        let owed = self.rx.owed();
        if mem::replace(&mut self.recovery.owed, owed) == owed && owed.is_some() {
            self.control.update().credit = self.rx.credit().into();
        }
    }
}
