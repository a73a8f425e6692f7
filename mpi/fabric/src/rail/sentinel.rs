//! Sentinels: the evidence that a Hyperlink stayed up while an RDMA chunk crossed it.
//!
//! A link that drops and retrains may lose writes and latch no error. So EDMA writes one word, a
//! *sentinel*, before each chunk and another after it. They go to the end of the peer's inbox, not
//! to the user's buffer. One trigger queues all three transfers, so only the chunk lies between the
//! two sentinels, however busy EDMA is.
//!
//! This assumes that a link which drops stays down for longer than a chunk takes. It then cannot
//! lose part of a chunk and spare both sentinels.

use k2mpi_btl::ring::checksum;
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_edma::Transfer;
use zerocopy::IntoBytes;

use super::slot::SlotPair;
use crate::path::{Engines, Path, PathError};

/// The two sentinels of one chunk.
const PAIR_BYTES: u32 = 8;

/// The most rows in a chunk. Each row is a packet, so short rows take far longer than their bytes
/// suggest.
const CHUNK_ROWS: u16 = 4 << 10;

/// Sentinels are read back in blocks of this size, which never straddle two window segments.
const READ_BYTES: u32 = 32;

/// The chunks that one fence covers.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    pub number: u32,
    pub chunks: u32,
}

/// The sentinel areas of a rail's slots. Batches alternate between the two halves of an area, so
/// that one can be written while the last is checked.
pub struct Sentinels {
    /// Only the sentinel areas. Each half of the outbox's starts with the word that EDMA copies.
    slots: SlotPair,
    /// On a diagonal, the peer's area in the relay.
    relay: Option<BusAddress>,
    pub open: Batch,
}

impl Sentinels {
    pub fn new(mut slots: SlotPair, relay: Option<BusAddress>, bytes: u32) -> Self {
        let end = slots.outbox.local.size();
        slots.outbox = slots.outbox.part(end - bytes..end);
        slots.inbox = slots.inbox.slice(end - bytes, bytes).expect("both slots have one size");
        Self { slots, relay: relay.map(|slot| slot + (end - bytes)), open: Batch::default() }
    }

    /// Has EDMA make a transfer, or its first rows, between two sentinels. Returns the bytes
    /// started, or `None` if EDMA or the open batch is full.
    pub fn write(
        &mut self,
        transfer: Transfer,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<Option<u32>, PathError> {
        let half = self.half(self.open);
        let source = self.slots.outbox.part(half..half + 4).local;
        if self.open.chunks == 0 {
            source.store_unmaintained(0, word(self.slots.tx_key, self.open));
            path.outbound.clean(&engines.bus, source);
        }
        let ends = (source.bus(), self.slots.outbox.remote + half);
        let started = self.start(transfer, ends, self.open, path, engines)?;
        self.open.chunks += u32::from(started.is_some());
        Ok(started)
    }

    /// The same for a transfer from a relay, as the next chunk of `batch`. Its sentinels are copies
    /// of the first that the peer wrote there, so they arrive only while reads get through.
    pub fn read(
        &self,
        transfer: Transfer,
        batch: Batch,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<Option<u32>, PathError> {
        let (relay, half) = (self.relay.expect("only a diagonal reads"), self.half(batch));
        self.start(transfer, (relay + half, self.slots.inbox.bus() + half), batch, path, engines)
    }

    fn start(
        &self,
        transfer: Transfer,
        (source, area): (BusAddress, BusAddress),
        batch: Batch,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<Option<u32>, PathError> {
        let used = PAIR_BYTES * batch.chunks;
        let sentinel = |at| Transfer::contiguous(source, area + at, 4);
        let chunk = Transfer { rows: transfer.rows.min(CHUNK_ROWS), ..transfer };
        let has_started = used < self.slots.inbox.size() / 2
            && path.start_group(engines, &[sentinel(used), chunk, sentinel(used + 4)])?;
        Ok(has_started.then(|| u32::from(chunk.row_bytes) * u32::from(chunk.rows)))
    }

    /// Ends the open batch, and returns it.
    pub fn close(&mut self) -> Batch {
        let next = Batch { number: self.open.number.wrapping_add(1), chunks: 0 };
        core::mem::replace(&mut self.open, next)
    }

    /// On the receiver: whether all the sentinels of a batch are in the inbox.
    pub fn have_arrived(&self, batch: Batch, path: &Path, bus: &impl Bus) -> bool {
        let bytes = PAIR_BYTES.saturating_mul(batch.chunks);
        self.slots.inbox.slice(self.half(batch), bytes).is_some_and(|memory| {
            path.inbound.invalidate(bus, memory);
            let right = word(self.slots.rx_key, batch);
            (0..bytes).step_by(4).all(|at| memory.load_unmaintained(at) == right)
        })
    }

    /// Erases those sentinels, so that more chunks can be [read](Self::read) as the same batch.
    pub fn erase(&self, batch: Batch, path: &Path, bus: &impl Bus) {
        let (bytes, wrong) = (PAIR_BYTES * batch.chunks, !word(self.slots.rx_key, batch));
        let memory = self.slots.inbox.slice(self.half(batch), bytes).expect("they were written");
        (0..bytes).step_by(4).for_each(|at| memory.store_unmaintained(at, wrong));
        path.inbound.clean(bus, memory);
    }

    /// On the sender: whether they have all arrived, by reading through the window.
    pub fn read_back(
        &self,
        batch: Batch,
        path: &Path,
        engines: &Engines<impl Bus>,
    ) -> Result<bool, PathError> {
        self.check_remote((self.slots.outbox.remote, self.slots.tx_key), batch, path, engines)
    }

    /// On a diagonal's receiver: whether they have all arrived in the relay.
    pub fn are_in_relay(
        &self,
        batch: Batch,
        path: &Path,
        engines: &Engines<impl Bus>,
    ) -> Result<bool, PathError> {
        let fits = |_: &_| batch.chunks <= self.slots.inbox.size() / 2 / PAIR_BYTES;
        let Some(area) = self.relay.filter(fits) else { return Ok(false) };
        self.check_remote((area, self.slots.rx_key), batch, path, engines)
    }

    fn check_remote(
        &self,
        (area, key): (BusAddress, u32),
        batch: Batch,
        path: &Path,
        engines: &Engines<impl Bus>,
    ) -> Result<bool, PathError> {
        let (bytes, right) = (PAIR_BYTES * batch.chunks, word(key, batch));
        for at in (0..bytes).step_by(READ_BYTES as usize) {
            let mut words = [0_u32; READ_BYTES as usize / 4];
            let words = &mut words[..(bytes - at).min(READ_BYTES) as usize / 4];
            path.read(engines, area + self.half(batch) + at, words.as_mut_bytes())?;
            if words.iter().any(|&word| word != right) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn half(&self, batch: Batch) -> u32 {
        batch.number % 2 * (self.slots.inbox.size() / 2)
    }
}

/// A batch's sentinel value, which differs from what earlier batches and earlier jobs left there.
fn word(key: u32, batch: Batch) -> u32 {
    checksum(key, &batch.number.to_le_bytes())
}
