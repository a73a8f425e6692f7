//! The link check: how a rail detects lost writes, and retransmits its fragments.
//!
//! A fragment stays in the outbox until the receiver credits it. The sender retransmits all
//! uncredited fragments (go-back-N) when:
//! - the path's state has changed since the last check, for instance because a link went down and
//!   up;
//! - the peer has seen such a change, and sent a NACK;
//! - a fragment stays uncredited, and the peer's reply to an *ack request* shows that it is
//!   missing.
//!
//! A time-out alone causes no retransmission, since the receiver may be computing. This is the
//! third case:
//!
//! ```text
//! sender                                           receiver
//!   |-- fragment 1 ---------------------------------->|
//!   |-- fragment 2 ---X  (lost, and nobody notices)   |
//!   |   no credit for 40 ms                           |
//!   |-- control: ack_request ------------------------>|  consumes all that it has
//!   |<- control: ack_reply, credit for 1 -------------|
//!   |   2 is still uncredited after a reply           |
//!   |-- fragment 2 ---------------------------------->|
//!   |-- drain fence --------------------------------->|
//!   |<- control: fence_ack, credit for 2 -------------|
//!   |   takes credits again                           |
//! ```
//!
//! The receiver may already have a retransmitted fragment. Such a duplicate must not arrive late
//! and overwrite a newer fragment, so the sender reuses no ring space until the drain completes.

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

/// How long a fragment may stay uncredited before an ack request, while later ones are still being
/// sent.
const ACK_REQUEST_AFTER: Duration = Duration::from_secs(1);

/// How long a peer may stay silent before its node is pinged, and how soon a failed ping is
/// repeated.
const PING_AFTER: Duration = Duration::from_millis(2500);
const PING_AGAIN: Duration = Duration::from_millis(100);

/// The state that link checks keep for one rail.
#[derive(Default)]
pub struct Recovery {
    pub retransmit: Retransmit,
    /// The drain that RDMA writes wait for, after a loss.
    pub drain: Option<Drain>,
    error_epoch: u32,
    /// The peer's count of NACKs at the last retransmission.
    nacks_served: u8,
    wait: Option<CreditWait>,
    silence: Option<Silence>,
    /// The credit that was owed to the peer at the last link check.
    owed: Option<u32>,
    /// The serial number of the peer's control block at the last link check.
    last_serial: u32,
    /// When to tell the peer again that the endpoint is closed.
    closing: Backoff,
}

/// How far a retransmission has got. Credits are applied only when it is `Idle`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Retransmit {
    #[default]
    Idle,
    Sending,
    /// All is sent, and the drain is awaited. A further retransmission waits too, or else credits
    /// might never be applied.
    Draining {
        drain: Drain,
        is_due_again: bool,
    },
}

/// A wait for credit. Each array has an entry for the rail's own ring, and one for the pooled ring.
struct CreditWait {
    oldest: [Option<Cursor>; 2],
    ends: [Option<Cursor>; 2],
    since: Duration,
    ack_request: Backoff,
}

/// A period in which the peer acknowledges nothing. It may be computing, or a link beyond this
/// node's port may be down with no node monitor to report it.
#[derive(Default)]
struct Silence {
    /// The acknowledgement fields of the peer's control block. Any change ends the silence.
    acknowledged: [u32; 4],
    next_ping: Duration,
    has_pinged: bool,
    /// Whether an LSU command has failed during the silence, and whether one has since the first
    /// ping.
    has_failed: bool,
    has_failed_ping: bool,
}

impl Rail {
    /// A counter that rises whenever writes may have been lost.
    pub fn error_epoch(&self) -> u32 {
        self.recovery.error_epoch
    }

    /// Starts a new error epoch. RDMA then rewinds, and waits for a drain.
    pub fn record_loss(&mut self) {
        self.recovery.error_epoch = self.recovery.error_epoch.wrapping_add(1);
        self.recovery.drain = Some(self.fences.new_drain());
        self.fences.on_loss();
    }

    /// Whether a link on the path is down, according to a node monitor or a failed ping.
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

    /// Checks the path, retransmits whatever it may have lost, and answers the peer's requests.
    /// Returns whether the rail works and has brought a new control block since the last check.
    pub fn check_link(&mut self, now: Duration, common: &mut Common<impl Bus>) -> bool {
        self.read_control(common);
        let has_changed = self.update_health(common);
        if has_changed {
            // The peer's writes may have been lost too, even if its node monitor saw nothing.
            self.control.update().nacks = self.control.own.nacks.wrapping_add(1);
        }
        let is_asked = self.control.theirs.nacks != self.recovery.nacks_served;
        if has_changed || is_asked || self.detect_loss(now, common) {
            (self.recovery.nacks_served, self.recovery.wait) = (self.control.theirs.nacks, None);
            self.control.is_due = true;
            self.record_loss();
            self.retransmit();
            if let Route::Window { port, .. } = self.path.route {
                common.engines.segments[usize::from(port)].clear();
            }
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
            // The acknowledgement may be what was lost. The reply to an ack request repeats it.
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

    /// Marks the control block to tell the peer that this endpoint is closed.
    pub fn close(&mut self) {
        self.control.update().is_closed = 1.into();
    }

    pub fn is_closed_by_peer(&self) -> bool {
        self.control.theirs.is_closed != 0
    }

    /// The link check of a closed rail: keeps telling the peer, until the peer has closed too.
    pub fn check_closed(&mut self, now: Duration, common: &mut Common<impl Bus>) {
        self.control.is_due |= !self.is_closed_by_peer() && self.recovery.closing.expires(now);
        self.update_health(common);
        if self.control.is_due && self.health.is_ok() {
            // Errors can be ignored: the control block stays due.
            _ = self.control.refresh(&self.path, &common.engines);
            _ = self.control.flush(&self.path, &mut common.engines);
        }
    }

    /// Reads the path's state, and returns whether it has changed.
    fn update_health(&mut self, common: &Common<impl Bus>) -> bool {
        let health = match (self.path.state(&common.engines), self.pending_error.take()) {
            (Err(error), _) | (_, Some(error)) => Err(error),
            (Ok(epoch), None) => Ok(epoch),
        };
        mem::replace(&mut self.health, health) != health
    }

    /// Rewinds the send rings, so that everything uncredited is sent again once the rail is usable.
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

    /// Advances the [`Retransmit`] state, and the fences.
    fn advance_retransmit(&mut self, common: &mut Common<impl Bus>) {
        if self.recovery.retransmit == Retransmit::Sending {
            self.flush(&mut common.engines);
            if self.is_flushed() {
                let drain = self.fences.new_drain();
                self.recovery.retransmit = Retransmit::Draining { drain, is_due_again: false };
            }
        }
        // A diagonal needs no drain: its receiver checks a private copy, which no late write can
        // reach.
        let needs_drain = !matches!(self.path.route, Route::Local | Route::Relay { .. });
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

    /// Detects a loss that nobody reported. Sends an ack request when a fragment stays uncredited,
    /// and returns true if the reply still does not credit it.
    fn detect_loss(&mut self, now: Duration, common: &mut Common<impl Bus>) -> bool {
        let rings = [Some(&self.tx), self.pooled_tx()];
        let (oldest, ends) =
            (rings.map(|it| it?.oldest_uncredited()), rings.map(|it| Some(it?.end())));
        // The ack request is a CPU store, which could overtake a fragment that EDMA is sending.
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
            // While fragments flow, credits come without a request.
            wait.ack_request = Backoff::default();
        }
        if wait.ack_request.expires(now) {
            self.request_ack();
        }
        false
    }

    /// Pings a silent peer's node, to tell a dead route from a rank that is computing. The node's
    /// hardware answers in the second case.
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

    /// Replies to an ack request, once every fragment that has arrived has been consumed.
    fn reply_to_ack_request(&mut self, common: &mut Common<impl Bus>) {
        if self.control.theirs.ack_request == self.control.own.ack_reply {
            return;
        }
        self.rx.expect_traffic();
        let has_fragment = self.poll(common).map(|found| found && self.active_rx().check());
        if has_fragment == Ok(false) && !self.is_fetching() {
            let (ack_request, block) = (self.control.theirs.ack_request, self.control.update());
            (block.ack_reply, block.credit) = (ack_request, self.rx.credit().into());
            if let Some(pooled_rx) = self.pooled.as_mut().and_then(|pooled| pooled.active_rx_mut())
            {
                block.pool_credit = pooled_rx.credit().into();
            }
        }
    }

    /// Credits the last few fragments, once no more have been consumed between two link checks.
    fn credit_if_quiet(&mut self) {
        let owed = self.rx.owed();
        if mem::replace(&mut self.recovery.owed, owed) == owed && owed.is_some() {
            self.control.update().credit = self.rx.credit().into();
        }
    }
}
