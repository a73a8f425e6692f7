//! RDMA across a diagonal, with EDMA at both ends.
//!
//! Hyperlink does not forward, and the node between may run no rank. So the sender writes each batch
//! to a *staging area* in the relay's memory, and the receiver *fetches* it from there. Batches
//! alternate between the two halves of the area, so that one is written while the last is fetched.
//!
//! ```text
//! sender                          relay                          receiver
//!   |== sentinel, chunk, sentinel ==>|                               |
//!   |-- fence ---------------------->|<------------------------------|  reads it, and the sentinels
//!   |== the next batch =============>|== sentinel, chunk, sentinel =>|  into the user's buffer
//!   |------------------------------->|<- control block: ack ---------|
//! ```
//!
//! Only the receiver's own EDMA writes to its buffer, so a late write of the sender's is harmless.

use core::ops::Range;

use k2mpi_btl::ring::LINE;
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::plan::RELAY_BYTES;

use super::sentinel::Batch;
use super::{Fence, FenceCheck, Rail};
use crate::path::{DmaTicket, Engines, LEAST_RUN, Shape, next_transfer};

/// The most in one batch. The receiver starts on a batch only once it is all in the relay.
const LONGEST_BATCH: u32 = 256 << 10;

/// A rail's staging area, as offsets in the relay's arena.
#[derive(Clone, Copy, Debug, Default)]
pub struct Staging {
    start: u32,
    half_bytes: u32,
}

impl Staging {
    /// An area of at most `bytes`.
    pub fn new(start: u32, bytes: u32) -> Self {
        Self { start, half_bytes: (bytes / 2 / LINE * LINE).min(LONGEST_BATCH) }
    }

    /// One of an array of such areas.
    pub fn nth(self, index: u32) -> Self {
        Self { start: self.start + 2 * index * self.half_bytes, ..self }
    }

    pub fn is_usable(self) -> bool {
        self.half_bytes >= LEAST_RUN
    }

    /// The half for the batch with this `number`.
    pub fn half(self, number: u32) -> Range<u32> {
        let start = self.start + number % 2 * self.half_bytes;
        start..start + self.half_bytes
    }
}

/// A batch on its way from the relay into a buffer.
pub struct Fetch {
    fence: Fence,
    source: Shape,
    target: Shape,
    /// What has not been started.
    bytes: Range<u32>,
    has_failed: bool,
    /// The chunks that have been started, and whose sentinels have not been checked.
    unchecked: Batch,
    last_dma: DmaTicket,
    error_epoch: u32,
}

impl Rail {
    pub fn has_fetch(&self) -> bool {
        self.fences.fetch.is_some()
    }

    /// Begins to fetch the batch that `fence` names, whose target must be open to the peer. Returns
    /// false if the batch is not all in the relay.
    pub fn begin_fetch(&mut self, fence: &Fence, engines: &Engines<impl Bus>) -> bool {
        let FenceCheck::Relayed { batch, staged, target, ref bytes } = fence.check else {
            return false;
        };
        let is_whole = self.fences.sentinels.are_in_relay(batch, &self.path, engines);
        let is_inside = staged.saturating_add(bytes.len() as u32) <= RELAY_BYTES;
        if is_whole.map_err(|error| self.report_error(error)) != Ok(true) || !is_inside {
            return false;
        }
        self.fences.fetch = Some(Fetch {
            fence: fence.clone(),
            source: Shape::part_at(self.path.locate(BusAddress(0), staged), bytes.start),
            target,
            bytes: bytes.clone(),
            has_failed: false,
            unchecked: Batch { chunks: 0, ..batch },
            last_dma: DmaTicket::default(),
            error_epoch: self.error_epoch(),
        });
        true
    }

    /// Advances the fetch. Once it is over, returns its fence and the outcome for that.
    pub fn advance_fetch(&mut self, engines: &mut Engines<impl Bus>) -> Option<(Fence, u32)> {
        let mut fetch = self.fences.fetch.take()?;
        fetch.has_failed |= !self.is_usable() || fetch.error_epoch != self.error_epoch();
        self.start_reads(&mut fetch, engines);
        if engines.have_ended_up_to(fetch.last_dma) && self.check_reads(&mut fetch, engines) {
            return Some((fetch.fence, u32::from(!fetch.has_failed)));
        }
        self.fences.fetch = Some(fetch);
        None
    }

    /// Drops the fetch, if there is one. Returns false while EDMA may still write for it.
    pub fn cancel_fetch(&mut self, engines: &mut Engines<impl Bus>) -> bool {
        self.fences.fetch.take_if(|fetch| engines.have_ended_up_to(fetch.last_dma));
        !self.has_fetch()
    }

    fn start_reads(&mut self, fetch: &mut Fetch, engines: &mut Engines<impl Bus>) {
        while !fetch.has_failed && !fetch.bytes.is_empty() {
            let transfer = next_transfer(fetch.source, fetch.target, fetch.bytes.clone());
            match self.fences.sentinels.read(transfer, fetch.unchecked, &self.path, engines) {
                Ok(Some(bytes)) => {
                    fetch.bytes.start += bytes;
                    fetch.unchecked.chunks += 1;
                    fetch.last_dma = engines.last_dma();
                }
                Ok(None) => return,
                Err(error) => {
                    self.report_error(error);
                    fetch.has_failed = true;
                }
            }
        }
    }

    /// Checks the chunks that were started, which have all ended. Returns whether the fetch is over.
    fn check_reads(&self, fetch: &mut Fetch, engines: &Engines<impl Bus>) -> bool {
        let (sentinels, bus) = (&self.fences.sentinels, &engines.bus);
        if fetch.has_failed {
            return true;
        }
        // The next link check then fails the fetch. If it failed now, so would every retry until the
        // node's owner has cleared the error.
        if self.path.has_latched_error(engines) {
            return false;
        }
        fetch.has_failed = !sentinels.have_arrived(fetch.unchecked, &self.path, bus);
        if !fetch.has_failed && !fetch.bytes.is_empty() {
            sentinels.erase(fetch.unchecked, &self.path, bus);
            fetch.unchecked.chunks = 0;
            return false;
        }
        fetch.has_failed || self.is_unchanged(engines)
    }
}
