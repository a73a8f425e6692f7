//! One-sided puts (`MPI_Put`) by RDMA, into a window that lies in the target's DMA memory.
//!
//! A put takes the same path as the RDMA of a long message (see `rdma.rs`), with no handshake: the
//! window's remote key is known in advance. The engines read the source in place if it is long,
//! contiguous and in DMA memory. Otherwise the CPU first copies it to a bounce buffer from the DMA
//! heap, which is freed once the put is delivered.

use core::ops::Range;
use core::slice;

use k2mpi_btl::{Peer, PutSource, RdmaCounters, RemoteKey, StoreStatus, StridedRange};
use k2mpi_bus::{Bus, BusAddress};

use super::Fabric;
use crate::DmaMemory;
use crate::path::{Evidence, Shape};
use crate::rail::Rail;
use crate::rdma::{RdmaWriter, RmaPut, Span};
use crate::wireup::FORMAT;

/// The largest bounce buffer. A longer put takes several.
const BOUNCE_BYTES: u32 = 64 << 10;

/// The shortest put on a path whose evidence is a checksum. Each checksum costs a round trip, so a
/// shorter put is quicker as an active message. It may also be a flag, which the target could
/// change before the checksum is taken.
const LEAST_SUMMED: u32 = 4 << 10;

/// The most bytes of bounce buffers, and the most puts, that may be outstanding to one peer.
const MAX_BOUNCED: u32 = 8 * BOUNCE_BYTES;
const MAX_PUTS: usize = 64;

impl<B: Bus + Send> Fabric<B> {
    /// The shape of `range`, if it lies in `window` and the engines can write it efficiently.
    fn target_shape(&self, to: Peer, window: &RemoteKey, range: StridedRange) -> Option<Shape> {
        let target = Shape::from_key(window, FORMAT)?.range(range)?;
        // A Hyperlink window shows only the arena.
        let ep = &self.endpoints[self.index_of(to).ok()?];
        let is_in_arena =
            target.start().0.wrapping_sub(ep.attr.arena.0) < k2mpi_k2h::plan::ARENA_BYTES;
        if !is_in_arena && ep.rails.iter().any(|rail| rail.path.is_hyperlink()) {
            return None;
        }
        let is_one_run = target.run_bytes() == target.bytes();
        (self.suits_engines(to, target)? || is_one_run).then_some(target)
    }

    /// Packs some `bytes` of `source` into a new bounce buffer, if the heap has room.
    fn copy_to_bounce(&mut self, source: PutSource<'_>, bytes: Range<u32>) -> Option<DmaMemory> {
        let start = self.rdma.heap.allocate(bytes.len())?;
        // SAFETY: the allocation has that length, and nothing else knows of it yet.
        let room = unsafe { slice::from_raw_parts_mut(start.as_ptr(), bytes.len()) };
        (source.read)(bytes.start as usize, room);
        self.rdma.heap.find(start.as_ptr(), bytes.len())
    }

    /// Starts a put into a window, from byte `done` on.
    ///
    /// # Safety
    /// As for [`k2mpi_btl::Rdma::store`].
    pub(super) unsafe fn start_put(
        &mut self,
        to: Peer,
        window: &RemoteKey,
        range: StridedRange,
        source: PutSource<'_>,
        done: usize,
    ) -> StoreStatus {
        let (Ok(index), Some(target)) = (self.index_of(to), self.target_shape(to, window, range))
        else {
            return StoreStatus::Declined;
        };
        let (done, total) = (done as u32, target.bytes());
        let may_read_in_place = total >= self.config.dma_threshold && done == 0;
        let lendable = source.lendable.filter(|_| may_read_in_place);
        let in_place = lendable
            .and_then(|start| self.memories().find_map(|it| part_of(it, start, total as usize)));
        let needs_checksum =
            |rail: &Rail| rail.path.evidence(&self.common.engines) == Evidence::Checksum;
        if total < LEAST_SUMMED && self.endpoints[index].rails.iter().all(needs_checksum) {
            return StoreStatus::Declined;
        }
        match self.endpoints[index].is_open.then(|| self.passes_self_test(index)).flatten() {
            Some(true) => {}
            Some(false) => return StoreStatus::Declined,
            None => return StoreStatus::Busy,
        }
        let waiting = self.rdma.writers.get(&index).into_iter().flat_map(|it| &it.rma_puts);
        let copied: u32 = waiting.clone().filter_map(|it| it.bounce).map(DmaMemory::size).sum();
        if waiting.count() >= MAX_PUTS || copied >= MAX_BOUNCED {
            return StoreStatus::Busy;
        }
        let bytes = done..if in_place.is_some() { total } else { total.min(done + BOUNCE_BYTES) };
        let Some(memory) = in_place.or_else(|| self.copy_to_bounce(source, bytes.clone())) else {
            let can_wait = !self.rdma.are_rma_puts_delivered();
            return if can_wait { StoreStatus::Busy } else { StoreStatus::Declined };
        };
        self.coherence(index, memory, |path| path.outbound).clean(&self.common.engines.bus, memory);

        let RdmaCounters { direct, copied } = &mut self.rdma.counters;
        *if in_place.is_some() { direct } else { copied } += bytes.len() as u64;

        self.rdma.tickets += 1;
        let (ticket, ep) = (self.rdma.tickets, &mut self.endpoints[index]);
        let writer = self.rdma.writers.entry(index).or_insert_with(|| RdmaWriter::new(ep));
        // A span indexes source and target alike, so the source's shape starts `done` bytes early.
        let source = Shape::run(BusAddress(memory.bus().0 - done), total);
        let put = RmaPut { ticket, bounce: in_place.is_none().then_some(memory) };
        let span = Span { ticket: Some(ticket), source, memory, target, bytes: bytes.clone() };
        writer.add_rma_put(put, span, ep);
        writer.send(ep, &mut self.common.engines);
        StoreStatus::Started { bytes: bytes.len(), ticket, is_lent: in_place.is_some() }
    }
}

fn part_of(memory: DmaMemory, start: *const u8, len: usize) -> Option<DmaMemory> {
    memory.slice(memory.offset_of(start)?, len.try_into().ok()?)
}
