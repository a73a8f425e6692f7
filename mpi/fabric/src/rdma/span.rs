//! A part of a transfer, and how its next chunk is started on each kind of path.

use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_edma::Transfer;
use k2mpi_k2h::coherence::Coherence;
use k2mpi_k2h::plan::ARENA_BYTES;
use k2mpi_k2h::segments::SegmentRequest;
use k2mpi_srio::Operation;

use super::{LocalBuffer, marks};
use crate::DmaMemory;
use crate::path::{
    Engines, Evidence, MappedRange, Path, PathError, Route, Shape, next_run, next_transfer,
    room_in_segment,
};
use crate::rail::{PASSED, Rail};

/// The most that one EDMA transfer or LSU command moves, so that other peers' fragments get a turn.
/// It also bounds the time between two sentinels.
const CHUNK_BYTES: u32 = 256 << 10;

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
    /// Whether [marks] are its evidence of delivery.
    pub is_marked: bool,
}

/// Each `write` method starts the span's first bytes, and returns how many. `None` means that they
/// must wait.
impl Span {
    /// Whether it continues `last`, so that one check can cover both.
    pub fn follows(&self, last: &Self) -> bool {
        (last.ticket, last.is_marked, last.bytes.end)
            == (self.ticket, self.is_marked, self.bytes.start)
    }

    /// Writes to a Hyperlink neighbour, whose arena has the bus address `arena`.
    pub fn write_to_window(
        &self,
        arena: BusAddress,
        rail: &mut Rail,
        engines: &mut Engines<impl Bus>,
    ) -> Result<Option<u32>, PathError> {
        let Route::Window { port, window } = rail.path.route else { return Ok(None) };
        let transfer = next_transfer(self.source, self.target, self.chunk(self.bytes.end));
        let fixed = offset_in(arena, transfer.to).map(|offset| window + offset);
        let Some(to) = fixed.or_else(|| engines.segments[usize::from(port)].reserve(transfer.to))
        else {
            return Ok(None);
        };
        let sent = rail.fences.sentinels.write(Transfer { to, ..transfer }, &rail.path, engines)?;
        if let (Some(bytes), None) = (sent, fixed) {
            let next = self.address_after(bytes);
            engines.segments[usize::from(port)].note_chunk(transfer.to, next);
        }
        Ok(sent)
    }

    /// The request for a segment that the span needs now, or else will need next.
    pub fn request_segment(
        &self,
        arena: BusAddress,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Option<SegmentRequest> {
        let Route::Window { port, .. } = path.route else { return None };
        let is_outside = |&address: &BusAddress| offset_in(arena, address).is_none();
        let (now, segments) =
            (self.address_after(0).filter(is_outside)?, &mut engines.segments[usize::from(port)]);
        if segments.reserve(now).is_none() {
            return segments.request(now, &engines.bus);
        }
        let is_contiguous = self.target.run_count() == 1;
        let next = self.address_after(room_in_segment(now)).filter(|_| is_contiguous);
        segments.request_ahead(next.filter(is_outside)?)
    }

    /// Writes to a relay, as part of a batch that starts with the byte `first`.
    pub fn write_to_relay(
        &self,
        first: u32,
        rail: &mut Rail,
        engines: &mut Engines<impl Bus>,
    ) -> Result<Option<u32>, PathError> {
        let half = rail.staging.half(rail.fences.sentinels.open.number);
        let staged = Shape::part_at(rail.path.locate(BusAddress(0), half.start), first);
        let chunk = self.chunk(first.saturating_add(half.len() as u32));
        if chunk.is_empty() {
            return Ok(None);
        }
        rail.fences.sentinels.write(next_transfer(self.source, staged, chunk), &rail.path, engines)
    }

    /// Writes over SRIO, no further than `end`.
    pub fn write_by_lsu(
        &self,
        end: u32,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<Option<u32>, PathError> {
        let (from, remote, bytes) = next_run(self.source, self.target, self.chunk(end));
        let bytes = if self.is_marked { marks::command_bytes(remote, bytes) } else { bytes };
        let local = self.memory.at(from, bytes).expect("a source lies in its memory");
        let is_answered = path.evidence(engines) == Evidence::Responses;
        let operation = if is_answered { Operation::AnsweredWrite } else { Operation::Write };
        let has_started =
            bytes > 0 && path.start_lsu(engines, operation, MappedRange { local, remote })?;
        Ok(has_started.then_some(bytes))
    }

    /// The checksum that the receiver must find for some of its `bytes`.
    pub fn checksum(&self, bytes: Range<u32>) -> u32 {
        let (shape, coherence) = (self.source, Coherence::Snooped);
        let source = LocalBuffer { shape, memory: self.memory, ends: None, coherence };
        match self.is_marked {
            true => marks::checksum_outside_blocks(&source, self.target, bytes),
            false => source.checksum(PASSED, bytes),
        }
    }

    fn chunk(&self, end: u32) -> Range<u32> {
        let Range { start, end: own_end } = self.bytes;
        start..end.min(own_end).min(start.saturating_add(CHUNK_BYTES))
    }

    /// The target's address so many `bytes` into the span, if the span is longer than that.
    fn address_after(&self, bytes: u32) -> Option<BusAddress> {
        (bytes < self.bytes.end - self.bytes.start)
            .then(|| self.target.at(self.bytes.start + bytes).0)
    }
}

fn offset_in(arena: BusAddress, address: BusAddress) -> Option<u32> {
    Some(address.0.wrapping_sub(arena.0)).filter(|&offset| offset < ARENA_BYTES)
}
