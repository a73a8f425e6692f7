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

use alloc::collections::VecDeque;
use core::mem;
use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_srio::{Operation, SLOT_NUMBERS};

use crate::DmaMemory;
use crate::path::{DmaTicket, Engines, Evidence, PathError, Shape, next_run, next_transfer};
use crate::rail::{FenceCheck, PASSED, Rail};

/// The most that one EDMA transfer or LSU command moves, so that other peers' fragments get a turn.
/// It also bounds the time between two sentinels.
const CHUNK_BYTES: u32 = 256 << 10;

/// After this many failed attempts in a row, the writes move to another rail.
const FAILURES_ON_ONE_RAIL: u8 = 3;

/// A byte range of a message or of a one-sided put.
#[derive(Clone)]
pub struct Span {
    /// The put's ticket, or `None` for a message.
    pub ticket: Option<u64>,
    pub source: Shape,
    /// The memory that holds `source`.
    pub memory: DmaMemory,
    /// In the peer's own bus addresses.
    pub target: Shape,
    /// The part of both shapes to move, in packed order.
    pub bytes: Range<u32>,
}

/// A batch that waits for its fence to be acknowledged.
struct FencedBatch {
    spans: VecDeque<Span>,
    fence: u64,
    /// The fence outcome that means delivered.
    expected: u32,
}

#[derive(Default)]
pub struct RailQueue {
    fenced: Option<FencedBatch>,
    /// Sent since that batch's fence.
    open: VecDeque<Span>,
    /// Not yet sent.
    waiting: VecDeque<Span>,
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
    pub fn push(&mut self, span: Span) {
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
    pub fn poll(&mut self, rail: &mut Rail, engines: &mut Engines<impl Bus>) -> bool {
        // An idle rail still advances its self-test, to be ready for the next transfer.
        if self.is_empty() && !rail.fences.is_testing() {
            return false;
        }
        // A put's target may be computing, so the sender may check for itself. A message's receiver
        // has to poll anyway.
        rail.advance_fences(self.spans().any(|span| span.ticket.is_some()), engines);
        self.fenced.as_ref().is_some_and(|batch| rail.fences.outcome(batch.fence).is_some())
    }

    /// Whether the fenced batch is delivered, or `None` if that is not yet known. Every LSU failure
    /// from before the acknowledgement must already have been reported to the rail.
    pub fn verify(&mut self, rail: &mut Rail, engines: &Engines<impl Bus>) -> Option<bool> {
        let batch = self.fenced.as_ref().filter(|_| self.error_epoch == rail.error_epoch())?;
        if rail.fences.outcome(batch.fence)? != batch.expected {
            rail.record_loss();
            return Some(false);
        }
        // The node monitor counts an error before it clears the register, so read the registers
        // first.
        (!rail.path.has_latched_error(engines) && rail.is_unchanged(engines)).then(|| {
            (self.fenced, self.failures) = (None, 0);
            true
        })
    }

    /// Rewinds after a loss, and sends what the engines have room for. `arena` is the bus address
    /// of the peer's arena.
    pub fn send(&mut self, arena: BusAddress, rail: &mut Rail, engines: &mut Engines<impl Bus>) {
        if mem::replace(&mut self.error_epoch, rail.error_epoch()) != rail.error_epoch() {
            self.rewind(rail);
        }
        if self.is_empty() || !rail.may_start_rdma(engines) {
            return;
        }
        self.has_stale_writes = false;
        if let Err(error) = self.send_chunks(arena, rail, engines) {
            rail.report_error(error);
        }
    }

    /// Whether another rail should take over. It may do so only once no write can still arrive by
    /// this one.
    pub fn should_move(&mut self, rail: &mut Rail, engines: &mut Engines<impl Bus>) -> bool {
        let is_unfit = !rail.can_rdma() || self.failures >= FAILURES_ON_ONE_RAIL;
        if !is_unfit || self.waiting.is_empty() || self.is_in_flight() {
            return false;
        }
        // No drain can cross a dead link, but the link's recovery drops whatever it holds.
        !self.has_stale_writes
            || rail.is_drain_acked()
            || rail.has_dead_link() && self.is_locally_complete(rail, engines)
    }

    /// Moves all unsent writes to another rail's queue.
    pub fn move_to(&mut self, other: &mut Self) {
        other.waiting.append(&mut self.waiting);
        (self.has_stale_writes, self.failures) = (false, 0);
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
        if !self.is_in_flight() {
            return;
        }
        let fenced = self.fenced.take().into_iter().flat_map(|batch| batch.spans);
        fenced.chain(self.open.drain(..)).rev().for_each(|span| self.waiting.push_front(span));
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
            // Fence early, so that the peer's checksum overlaps the rest of the transfer.
            if evidence == Evidence::Checksum {
                self.close_batch(rail, engines)?;
            }
            if !self.send_chunk(evidence, arena, rail, engines)? {
                return self.close_batch(rail, engines);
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
        let Some(span) = self.waiting.front_mut() else { return Ok(false) };
        let follows =
            |last: &&mut Span| (last.ticket, last.bytes.end) == (span.ticket, span.bytes.start);
        let is_in_flight = self.fenced.is_some() || !self.open.is_empty();
        let last = self.open.back_mut().filter(follows);
        // A checksum may have failed because a later put overwrote the bytes. So from then on, puts
        // go one at a time.
        let goes_alone = evidence == Evidence::Checksum && self.has_failed && span.ticket.is_some();
        if goes_alone && is_in_flight && last.is_none() {
            return Ok(false);
        }

        let (source, path) = (span.source, &rail.path);
        let target = span.target.moved(arena, path.locate(arena, 0));
        let chunk = span.bytes.start..span.bytes.end.min(span.bytes.start + CHUNK_BYTES);
        let sent = if evidence == Evidence::Sentinels {
            rail.fences.sentinels.write(next_transfer(source, target, chunk), path, engines)?
        } else {
            let is_answered = evidence == Evidence::Responses;
            let operation = if is_answered { Operation::AnsweredWrite } else { Operation::Write };
            let run @ (.., bytes) = next_run(source, target, chunk);
            engines.rdma_source = span.memory;
            path.start_lsu(engines, operation, run)?.then_some(bytes)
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

    /// Sends a fence behind the open batch, unless the rail already has a fence outstanding.
    fn close_batch(
        &mut self,
        rail: &mut Rail,
        engines: &mut Engines<impl Bus>,
    ) -> Result<(), PathError> {
        let may_close = self.fenced.is_none() && rail.fences.is_free();
        let Some(first) = self.open.front().filter(|_| may_close) else { return Ok(()) };
        let evidence = rail.path.evidence(engines);
        let check = match evidence {
            Evidence::Sentinels => FenceCheck::Sentinels(rail.fences.sentinels.close()),
            Evidence::Responses => FenceCheck::Nothing,
            Evidence::Checksum => FenceCheck::Bytes(first.target, first.bytes.clone()),
        };
        let fence = rail.fences.begin(check, engines);
        let sent = rail.fences.send(&rail.path, engines);
        // A checksum covers one span.
        let (expected, count) = match evidence {
            Evidence::Checksum => {
                (first.source.checksum(first.memory, first.bytes.clone(), |_| ()), 1)
            }
            _ => (PASSED, self.open.len()),
        };
        self.fenced =
            Some(FencedBatch { spans: self.open.drain(..count).collect(), fence, expected });
        sent
    }
}
