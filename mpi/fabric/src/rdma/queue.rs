//! The direct writes that one rail carries: the machine that sends them until they have landed.
//!
//! They leave in *batches*, each with a [fence](crate::fence) behind it. One batch grows while the one
//! before waits for its answer. A batch has landed only on the [`Evidence`] that suits its path.
//! Otherwise both go again, once a barrier has shown that nothing of theirs is still on its way.

use alloc::collections::VecDeque;
use core::mem;
use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_srio::{Operation, SLOT_NUMBERS};

use crate::DmaMemory;
use crate::path::{DmaTicket, Engines, Evidence, PathError, Shape, next_run, next_transfer};
use crate::rail::{FenceCheck, PASSED, Rail};

/// The most that one transfer or command moves, so that other peers' fragments get a turn. It also
/// bounds the time between two [sentinels](crate::sentinel).
const CHUNK_BYTES: u32 = 256 << 10;

/// After so many failures in a row, another rail is tried.
const FAILURES_ON_ONE_RAIL: u8 = 3;

/// Some bytes of a message or of a store.
#[derive(Clone)]
pub struct Span {
    /// The store's; `None` for a message.
    pub ticket: Option<u64>,
    pub source: Shape,
    /// What `source` lies in.
    pub memory: DmaMemory,
    /// In the peer's own bus addresses.
    pub target: Shape,
    /// The part of both that it moves, in packed order.
    pub bytes: Range<u32>,
}

/// A batch that waits for the answer to its fence.
struct FencedBatch {
    spans: VecDeque<Span>,
    fence: u64,
    /// The outcome that shows that it has landed.
    expected: u32,
}

#[derive(Default)]
pub struct RailQueue {
    fenced: Option<FencedBatch>,
    /// What has left since that fence.
    open: VecDeque<Span>,
    waiting: VecDeque<Span>,
    /// The rail's count of incidents when these left.
    error_epoch: u32,
    /// Whether something from a failed attempt may still be on its way.
    has_stale_writes: bool,
    /// The attempts that have failed since a batch last landed.
    failures: u8,
    /// Whether any has failed at all.
    has_failed: bool,
    last_dma: DmaTicket,
    /// The commands that have been given to the LSU only to see it finish the last piece.
    padding: u8,
}

impl RailQueue {
    pub fn push(&mut self, span: Span) {
        self.waiting.push_back(span);
    }

    /// All that has not landed, in order.
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.fenced.iter().flat_map(|batch| &batch.spans).chain(&self.open).chain(&self.waiting)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.is_in_flight()
    }

    fn is_in_flight(&self) -> bool {
        self.fenced.is_some() || !self.open.is_empty()
    }

    /// Looks for the answer to the rail's fence, and says whether a batch has one.
    pub fn poll(&mut self, rail: &mut Rail, engines: &mut Engines<impl Bus>) -> bool {
        // A rail on trial has no part in this transfer, but should be ready for the next.
        if self.is_empty() && !rail.fences.is_testing() {
            return false;
        }
        // The target of a store may be computing, whereas that of a message has to poll anyway.
        rail.advance_fences(self.spans().any(|span| span.ticket.is_some()), engines);
        self.fenced.as_ref().is_some_and(|batch| rail.fences.outcome(batch.fence).is_some())
    }

    /// Judges the batch that has an answer: whether it has landed, if that can be told yet. Every
    /// failure of an LSU command before the answer must have been reported to the rail.
    pub fn verify(&mut self, rail: &mut Rail, engines: &Engines<impl Bus>) -> Option<bool> {
        let batch = self.fenced.as_ref().filter(|_| self.error_epoch == rail.error_epoch())?;
        if rail.fences.outcome(batch.fence)? != batch.expected {
            rail.record_loss();
            return Some(false);
        }
        // The owner counts an error before it clears it, so the registers are read first.
        (!rail.path.has_latched_error(engines) && rail.is_unchanged(engines)).then(|| {
            (self.fenced, self.failures) = (None, 0);
            true
        })
    }

    /// Sends what the engines have room for. The peer's arena is at its bus address `arena`.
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

    /// Whether another rail should take over. One may, once nothing can land by this one any more.
    pub fn should_move(&mut self, rail: &mut Rail, engines: &mut Engines<impl Bus>) -> bool {
        let is_unfit = !rail.can_rdma() || self.failures >= FAILURES_ON_ONE_RAIL;
        if !is_unfit || self.waiting.is_empty() || self.is_in_flight() {
            return false;
        }
        // No barrier can pass a dead link, but what the link holds is dropped as it is recovered.
        !self.has_stale_writes
            || rail.is_drain_acked()
            || rail.has_dead_link() && self.is_locally_complete(rail, engines)
    }

    /// Hands all that waits to another rail's queue.
    pub fn move_to(&mut self, other: &mut Self) {
        other.waiting.append(&mut self.waiting);
        (self.has_stale_writes, self.failures) = (false, 0);
    }

    /// Whether the engine and the port have done with every piece that they were given.
    pub fn is_locally_complete(&mut self, rail: &Rail, engines: &mut Engines<impl Bus>) -> bool {
        if !self.has_stale_writes && !self.is_in_flight() {
            return true;
        }
        if rail.path.is_hyperlink() {
            return engines.have_ended_up_to(self.last_dma) && !rail.path.is_pending(engines);
        }
        // A rank that shares the LSU can overwrite a result before it is read. But the LSU runs
        // its commands in order, so once it has taken more than it holds, the earlier have ended.
        if engines.has_commands_for(rail.path.to) && usize::from(self.padding) < SLOT_NUMBERS {
            self.padding += u8::from(rail.pad_lsu(engines));
            return false;
        }
        true
    }

    /// Has all that has left sent again.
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
            // The sooner that the peer can start on a checksum, the more of it overlaps the transfer.
            if evidence == Evidence::Checksum {
                self.close_batch(rail, engines)?;
            }
            if !self.send_chunk(evidence, arena, rail, engines)? {
                return self.close_batch(rail, engines);
            }
        }
    }

    /// Adds the next piece to the open batch, and says whether there was one, and room for it.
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
        // A checksum may have failed because a later store overwrote the bytes.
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

    /// Puts a fence behind the open batch, unless one is out.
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
