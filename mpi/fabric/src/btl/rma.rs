//! One-sided puts (`MPI_Put`) by RDMA, into a window that lies in the target's DMA memory.
//!
//! A put takes the same path as the RDMA of a long message (see `rdma.rs`), with no handshake: the
//! window's remote key is known in advance. The engines read the source in place if it is long
//! and in DMA memory. Otherwise the CPU first copies it to a bounce buffer from the DMA
//! heap, which is freed once the put is delivered.

use core::ops::Range;
use core::slice;

use k2mpi_btl::{Peer, PutSource, RdmaCounters, RemoteKey, StoreStatus, StridedRange};
use k2mpi_bus::Bus;

use super::Fabric;
use crate::DmaMemory;
use crate::path::{Access, Evidence, Shape};
use crate::rail::Rail;
use crate::rdma::{LocalBuffer, RdmaWriter, RmaPut, Span};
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
    fn target_shape(&self, index: usize, window: &RemoteKey, range: StridedRange) -> Option<Shape> {
        let (window, access) = Shape::from_key(window, FORMAT)?;
        let target = window.range(range).filter(|_| access == Access::Write)?;
        let suits = target.run_count() == 1 || self.suits_engines(index, target);
        (suits && self.reaches(index, target)).then_some(target)
    }

    /// Whether puts to endpoint `index` can go by RDMA, or `None` while self-tests run. They start
    /// on a rail with no relay, which must have passed. No rail may have failed: unlike a message,
    /// a put cannot be handed back if failover leaves it only that one.
    pub(super) fn takes_stores(&mut self, index: usize) -> Option<bool> {
        let (mut result, mut has_relay, mut is_working) = (None, false, false);
        for rail in &mut self.endpoints[index].rails {
            let passes = if rail.path.is_relay() {
                has_relay = true;
                rail.self_test(Evidence::Relayed).filter(|&passes| !passes)
            } else {
                is_working |= rail.is_working();
                rail.passes_self_test(&mut self.common)
            };
            if passes == Some(false) {
                return passes;
            }
            result = result.or(passes);
        }
        if has_relay && !is_working { Some(false) } else { result }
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
        let index = self.index_of(to).ok();
        let Some((index, target)) =
            index.zip(index.and_then(|it| self.target_shape(it, window, range)))
        else {
            return StoreStatus::Declined;
        };
        let (done, total) = (done as u32, target.bytes());
        let may_read_in_place = total >= self.config.dma_threshold && done == 0;
        let lendable = source.lendable.filter(|_| may_read_in_place);
        let suits =
            |&(shape, _): &(Shape, _)| shape.run_count() == 1 || self.suits_engines(index, shape);
        let in_place = lendable.and_then(|data| self.locate(data)).filter(suits);
        let needs_round_trip = |rail: &Rail| {
            matches!(
                rail.path.evidence(&self.common.engines),
                Evidence::Checksum | Evidence::Relayed
            )
        };
        if total < LEAST_SUMMED && self.endpoints[index].rails.iter().all(needs_round_trip) {
            return StoreStatus::Declined;
        }
        match self.endpoints[index].is_open.then(|| self.takes_stores(index)).flatten() {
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
        let whole = |bounce: DmaMemory| (Shape::run(bounce.bus(), bounce.size()), bounce);
        let found = in_place.or_else(|| self.copy_to_bounce(source, bytes.clone()).map(whole));
        let Some((shape, memory)) = found else {
            let can_wait = !self.rdma.are_rma_puts_delivered();
            return if can_wait { StoreStatus::Busy } else { StoreStatus::Declined };
        };
        let coherence = self.coherence(index, memory, |path| path.outbound);
        LocalBuffer { shape, memory, ends: None, coherence }.clean(&self.common.engines.bus);

        let RdmaCounters { direct, copied } = &mut self.rdma.counters;
        *if in_place.is_some() { direct } else { copied } += bytes.len() as u64;

        self.rdma.tickets += 1;
        let (ticket, ep) = (self.rdma.tickets, &mut self.endpoints[index]);
        let writer = self.rdma.writers.entry(index).or_insert_with(|| RdmaWriter::new(ep));
        // A span indexes source and target alike.
        let source = if in_place.is_some() { shape } else { Shape::part_at(memory.bus(), done) };
        let put = RmaPut { ticket, bounce: in_place.is_none().then_some(memory) };
        let span = Span {
            ticket: Some(ticket),
            source,
            memory,
            target,
            bytes: bytes.clone(),
            is_marked: false,
        };
        writer.add_rma_put(put, span, ep);
        writer.send(ep, &mut self.common.engines);
        StoreStatus::Started { bytes: bytes.len(), ticket, is_lent: in_place.is_some() }
    }
}
