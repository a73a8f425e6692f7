//! The RDMA writes on one rail, from queued to delivered.
//!
//! Writes are cut into *chunks*, and leave in *batches* with a fence behind each. One batch grows
//! while the batch before it waits for its fence to be acknowledged:
//!
//! ```text
//! waiting --- send_chunk ---> open --- close_batch ---> fenced --- verify ---> delivered
//!    ^                         |                          |
//!    +-------- rewind ---------+--------------------------+
//! ```
//!
//! A batch is delivered only on the [`Evidence`] that suits its path. After a failed check, or any
//! other sign of a loss on the rail, both batches are rewound and sent again:
//!
//! ```text
//! sender                                           receiver
//!   |== chunk 1 =====================================>|
//!   |== chunk 2 ======X  (the link drops briefly)     |
//!   |-- fence --------------------------------------->|  a sentinel is missing
//!   |<- ack: failed ----------------------------------|
//!   |-- drain fence --------------------------------->|
//!   |<- ack ------------------------------------------|  no old write is in flight
//!   |== chunks 1 and 2, fence =======================>|
//!   |<- ack: passed ----------------------------------|
//! ```
//!
//! Without the drain, a late write from the first attempt could arrive after the receiver has
//! reused the buffer.
//!
//! A fence also asks the receiver for what the next chunks need: a buffer segment, or marks. If no
//! chunk can leave without that, the fence goes behind an empty batch.

use alloc::collections::VecDeque;
use core::mem;
use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::segments::SegmentRequest;
use k2mpi_srio::SLOT_NUMBERS;

use super::marks;
use super::span::Span;
use crate::path::{DmaTicket, Engines, Evidence, PathError, Route};
use crate::rail::{Common, FenceCheck, PASSED, Rail};

/// How much of a buffer one fence has marked. The next asks once less than this is left.
const MARKED_BYTES: u32 = 1 << 20;

/// After this many failed attempts in a row, the writes move to another rail.
const FAILURES_ON_ONE_RAIL: u8 = 3;

/// A batch that waits for its fence to be acknowledged.
struct FencedBatch {
    spans: VecDeque<Span>,
    fence: u64,
    /// The fence outcome that means delivered.
    expected: u32,
    /// What else the fence asks for.
    segment: Option<SegmentRequest>,
    marks: Range<u32>,
}

#[derive(Default)]
pub struct RailQueue {
    fenced: Option<FencedBatch>,
    /// Sent since that batch's fence.
    open: VecDeque<Span>,
    /// Not yet sent.
    waiting: VecDeque<Span>,
    /// Up to where the receiver has marked the message's span, if that is marked.
    marked_to: u32,
    /// The rail's error epoch when the batches were sent. If it has changed, they must be sent
    /// again.
    error_epoch: u32,
    /// Whether writes from a failed attempt may still be in flight.
    has_stale_writes: bool,
    /// The attempts that have failed since a batch was last delivered.
    failures: u8,
    /// Whether any attempt has ever failed.
    has_failed: bool,
    last_dma: DmaTicket,
    /// The dummy LSU commands issued since the last chunk. See [`Self::is_locally_complete`].
    padding: u8,
}

impl RailQueue {
    pub fn new(rail: &Rail) -> Self {
        Self { error_epoch: rail.error_epoch(), ..Self::default() }
    }

    pub fn push(&mut self, span: Span) {
        if span.is_marked {
            self.marked_to = span.bytes.start;
        }
        self.waiting.push_back(span);
    }

    /// Everything that is not yet delivered, in order.
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.fenced.iter().flat_map(|batch| &batch.spans).chain(&self.open).chain(&self.waiting)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.is_in_flight()
    }

    fn is_in_flight(&self) -> bool {
        self.fenced.is_some() || !self.open.is_empty()
    }

    /// Advances the rail's fence, and returns whether the fenced batch has an outcome.
    pub fn poll(&mut self, rail: &mut Rail, common: &mut Common<impl Bus>) -> bool {
        // An idle rail still advances its self-test, to be ready for the next transfer.
        if self.is_empty() && !rail.fences.is_testing() {
            return false;
        }
        rail.read_control(common);
        // A put's target may be computing, so the sender may check for itself. A message's receiver
        // has to poll anyway.
        rail.advance_fences(self.spans().any(|span| span.ticket.is_some()), &mut common.engines);
        self.fenced.as_ref().is_some_and(|batch| rail.fences.outcome(batch.fence).is_some())
    }

    /// Whether the fenced batch is delivered, or `None` if that is not yet known or it has no data.
    /// Every LSU failure from before the acknowledgement must already have been reported to the rail.
    pub fn verify(&mut self, rail: &mut Rail, engines: &mut Engines<impl Bus>) -> Option<bool> {
        let batch = self.fenced.as_ref().filter(|_| self.error_epoch == rail.error_epoch())?;
        if rail.fences.outcome(batch.fence)? != batch.expected {
            rail.record_loss();
            return Some(false);
        }
        // The node monitor counts an error before it clears the register, so read the registers
        // first.
        if rail.path.has_latched_error(engines) || !rail.is_unchanged(engines) {
            return None;
        }
        if let (Some(request), Route::Window { port, .. }) = (batch.segment, rail.path.route) {
            engines.segments[usize::from(port)].confirm(request);
        }
        self.marked_to = self.marked_to.max(batch.marks.end);
        // An empty batch is no sign that the rail carries data again.
        self.failures = if batch.spans.is_empty() { self.failures } else { 0 };
        self.fenced.take().map(|batch| !batch.spans.is_empty()).filter(|&has_data| has_data)
    }

    /// Rewinds after a loss, and sends what the engines have room for. `arena` is the bus address
    /// of the peer's arena.
    pub fn send(&mut self, arena: BusAddress, rail: &mut Rail, engines: &mut Engines<impl Bus>) {
        if mem::replace(&mut self.error_epoch, rail.error_epoch()) != rail.error_epoch() {
            self.rewind(rail);
        }
        if self.waiting.is_empty() && self.open.is_empty() || !rail.may_start_rdma(engines) {
            return;
        }
        self.has_stale_writes = false;
        if let Err(error) = self.send_chunks(arena, rail, engines) {
            rail.report_error(error);
        }
    }

    /// Whether another rail should take over.
    pub fn should_move(&self, rail: &Rail) -> bool {
        let is_unfit = !rail.can_rdma() || self.failures >= FAILURES_ON_ONE_RAIL;
        is_unfit && !self.waiting.is_empty() && !self.is_in_flight()
    }

    /// Whether another rail may take over, since no write can still arrive by this one.
    pub fn may_move(&mut self, rail: &mut Rail, engines: &mut Engines<impl Bus>) -> bool {
        // No drain can cross a dead link, but the link's recovery drops whatever it holds. A late
        // write to a relay is harmless.
        !self.has_stale_writes
            || rail.is_drain_acked()
            || (rail.has_dead_link() || rail.path.is_relay())
                && self.is_locally_complete(rail, engines)
    }

    /// Moves all unsent writes to another rail's queue.
    pub fn move_to(&mut self, other: &mut Self) {
        self.waiting.drain(..).for_each(|span| other.push(Span { is_marked: false, ..span }));
        (self.has_stale_writes, self.failures) = (false, 0);
    }

    /// Whether nothing that this rail has been given can still reach the peer's buffers.
    pub fn is_drained(&self, rail: &mut Rail) -> bool {
        self.is_empty() || !self.is_in_flight() && rail.is_drain_acked()
    }

    /// Whether the engine and the port have finished with every chunk that they were given.
    pub fn is_locally_complete(&mut self, rail: &Rail, engines: &mut Engines<impl Bus>) -> bool {
        if !self.has_stale_writes && !self.is_in_flight() {
            return true;
        }
        if rail.path.is_hyperlink() {
            return engines.have_ended_up_to(self.last_dma) && !rail.path.is_pending(engines);
        }
        // A rank that shares the LSU can overwrite a result before it is read. But the LSU runs
        // commands in order, so once it has accepted as many more as it has slots, ours have ended.
        if engines.has_commands_for(rail.path.to) && usize::from(self.padding) < SLOT_NUMBERS {
            self.padding += u8::from(rail.pad_lsu(engines));
            return false;
        }
        true
    }

    /// Puts both batches back at the front of `waiting`.
    fn rewind(&mut self, rail: &mut Rail) {
        let was_in_flight = self.is_in_flight();
        let fenced = self.fenced.take().into_iter().flat_map(|batch| batch.spans);
        fenced.chain(self.open.drain(..)).rev().for_each(|span| self.waiting.push_front(span));
        // Marks serve one attempt on one path. They also fail if the data happens to hold one.
        self.waiting.iter_mut().for_each(|span| span.is_marked = false);
        if !was_in_flight {
            return;
        }
        rail.fences.sentinels.close();
        (self.has_stale_writes, self.has_failed) = (true, true);
        self.failures = self.failures.saturating_add(1);
    }

    fn send_chunks(
        &mut self,
        arena: BusAddress,
        rail: &mut Rail,
        engines: &mut Engines<impl Bus>,
    ) -> Result<(), PathError> {
        let evidence = rail.path.evidence(engines);
        loop {
            // Fence early, so that the peer's check overlaps the rest of the transfer.
            if evidence == Evidence::Checksum {
                self.close_batch(arena, rail, engines)?;
            }
            if !self.send_chunk(evidence, arena, rail, engines)? {
                return self.close_batch(arena, rail, engines);
            }
        }
    }

    /// Sends the next chunk as part of the open batch. Returns false if there is none, or no room.
    fn send_chunk(
        &mut self,
        evidence: Evidence,
        arena: BusAddress,
        rail: &mut Rail,
        engines: &mut Engines<impl Bus>,
    ) -> Result<bool, PathError> {
        let (is_in_flight, is_first) = (self.is_in_flight(), self.open.is_empty());
        let Some(span) = self.waiting.front_mut() else { return Ok(false) };
        let last = self.open.back_mut().filter(|last| span.follows(last));
        let goes_alone = match evidence {
            // A checksum may have failed because a later put overwrote the bytes. So from then on,
            // puts go one at a time.
            Evidence::Checksum => self.has_failed && span.ticket.is_some() && is_in_flight,
            // A staging area holds one span.
            Evidence::Relayed => !is_first,
            Evidence::Sentinels | Evidence::Responses => false,
        };
        let sent = match evidence {
            _ if goes_alone && last.is_none() => None,
            // A tunnel copies all that it is given, so its batches are of one chunk.
            _ if rail.path.is_tunnel() && !is_first => None,
            Evidence::Sentinels => span.write_to_window(arena, rail, engines)?,
            Evidence::Relayed => {
                let first = last.as_ref().map_or(span.bytes.start, |last| last.bytes.start);
                span.write_to_relay(first, rail, engines)?
            }
            _ => {
                let end = if span.is_marked { self.marked_to } else { span.bytes.end };
                span.write_by_lsu(end, &rail.path, engines)?
            }
        };
        let Some(bytes) = sent else { return Ok(false) };
        (self.last_dma, self.padding) = (engines.last_dma(), 0);

        let end = span.bytes.start + bytes;
        match last {
            Some(last) => last.bytes.end = end,
            None => self.open.push_back(Span { bytes: span.bytes.start..end, ..*span }),
        }
        span.bytes.start = end;
        self.waiting.pop_front_if(|span| span.bytes.is_empty());
        Ok(true)
    }

    /// Sends a fence behind the open batch, unless the rail already has a fence outstanding or there
    /// is nothing to ask.
    fn close_batch(
        &mut self,
        arena: BusAddress,
        rail: &mut Rail,
        engines: &mut Engines<impl Bus>,
    ) -> Result<(), PathError> {
        if self.fenced.is_some() || !rail.fences.is_free() {
            return Ok(());
        }
        let next = self.waiting.front();
        let segment = next.and_then(|span| span.request_segment(arena, &rail.path, engines));
        let marks = self.next_marks();
        let request = next.filter(|_| segment.is_some() || !marks.is_empty());
        let (span, bytes) = match (self.open.front(), request) {
            (Some(first), _) => (first, first.bytes.clone()),
            (None, Some(next)) => (next, 0..0),
            (None, None) => return Ok(()),
        };
        let (target, evidence) = (span.target, rail.path.evidence(engines));
        let check = match evidence {
            Evidence::Sentinels => FenceCheck::Sentinels(rail.fences.sentinels.close()),
            Evidence::Relayed => {
                let batch = rail.fences.sentinels.close();
                let staged = rail.staging.half(batch.number).start;
                FenceCheck::Relayed { batch, staged, target, bytes: bytes.clone() }
            }
            Evidence::Responses => FenceCheck::Nothing,
            Evidence::Checksum if span.is_marked => {
                FenceCheck::Marks { target, bytes: bytes.clone(), next: marks.clone() }
            }
            Evidence::Checksum => FenceCheck::Bytes(target, bytes.clone()),
        };
        let fence = rail.fences.begin(check, segment, engines);
        let sent = rail.fences.send(&rail.path, engines);
        rail.wake_for_fence(engines);
        // A checksum covers one span.
        let (expected, count) = match evidence {
            Evidence::Checksum => (span.checksum(bytes), self.open.len().min(1)),
            _ => (PASSED, self.open.len()),
        };
        let spans = self.open.drain(..count).collect();
        self.fenced = Some(FencedBatch { spans, fence, expected, segment, marks });
        sent
    }

    /// The bytes that the next fence should have marked, if any.
    fn next_marks(&self) -> Range<u32> {
        let is_due = |span: &&Span| {
            span.is_marked
                && self.marked_to - span.bytes.start < MARKED_BYTES
                && self.open.front().is_none_or(|first| first.is_marked)
        };
        let Some(span) = self.waiting.front().filter(is_due) else { return 0..0 };
        self.marked_to..match span.bytes.end - self.marked_to {
            ..=MARKED_BYTES => span.bytes.end,
            _ => marks::cut_before(span.target, self.marked_to + MARKED_BYTES),
        }
    }
}
