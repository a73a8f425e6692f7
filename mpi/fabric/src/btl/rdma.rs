//! The `Rdma` trait: long messages from one user buffer to another, with no copy by a CPU.
//!
//! ```text
//! sender                                                 receiver
//! can_put: self-tests  |-------- RTS ------------------->|
//!                      |<------- CTS, remote key --------| expose: clean the buffer
//! put: clean the       |                                 |
//! source, returns 0    |== sentinel, chunk, sentinel ===>| EDMA, through the window,
//!                      |== sentinel, chunk, sentinel ===>| into the user's buffer
//! put: returns 0       |-------- fence ----------------->| poll: check the sentinels
//! verify the batch     |<------- control block: ack -----|
//! put: returns bytes   |-------- FIN ------------------->| unexpose: invalidate
//!                      |<------- FIN_ACK ----------------|
//! ```
//!
//! The PML sends the RTS, CTS, FIN and FIN_ACK as ordinary fragments. Over SRIO the LSU writes the
//! chunks, and the evidence of delivery differs: see `Evidence` in `path/mod.rs`.
//!
//! Both buffers must lie in the ranks' leases. Every rail to the peer must be capable of RDMA, so
//! that any rail can take over from another; that excludes diagonals. Other registered memory can
//! be a source too, and a target over SRIO. A Hyperlink window shows only the arena.

use alloc::string::String;
use core::ptr::NonNull;

use k2mpi_btl::{
    CompletionMode, LinkError, Peer, PutSource, Rdma, RdmaCounters, RemoteKey, StoreStatus,
    StridedBuffer, StridedRange,
};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::Coherence;

use super::Fabric;
use crate::DmaMemory;
use crate::path::{LEAST_RUN, Path, Route, Shape};
use crate::rdma::{Exposed, RdmaState, RdmaWriter, Span};
use crate::wireup::FORMAT;

impl<B: Bus + Send> Fabric<B> {
    /// All the memory that RDMA can use: the heap, and what has been registered.
    pub(super) fn memories(&self) -> impl Iterator<Item = DmaMemory> {
        let RdmaState { heap, registered, .. } = &self.rdma;
        heap.memories().chain(registered.iter().copied())
    }

    fn is_in_arena(&self, memory: DmaMemory) -> bool {
        self.common.engines.arena.at(memory.bus(), memory.size()).is_some()
    }

    /// The cache maintenance that `memory` needs in one `direction`, whichever rail of endpoint
    /// `index` carries it. Snooping has been tested for the arena, and the pool is like it.
    pub(super) fn coherence(
        &self,
        index: usize,
        memory: DmaMemory,
        direction: fn(&Path) -> Coherence,
    ) -> Coherence {
        let rails = self.endpoints[index].rails.iter().map(|rail| direction(&rail.path));
        let is_tested =
            self.is_in_arena(memory) || self.rdma.heap.memory_at(memory.bus()).is_some();
        let all = rails.reduce(Coherence::and).filter(|_| is_tested);
        all.unwrap_or(Coherence::Maintained)
    }

    /// Whether endpoint `index` may start RDMA, or `None` while its self-tests run. One rail must
    /// have passed, and none may have failed, since failover can move a write to any rail.
    pub(super) fn passes_self_test(&mut self, index: usize) -> Option<bool> {
        let (ep, mut result) = (&mut self.endpoints[index], None);
        for rail in &mut ep.rails {
            match rail.passes_self_test(&mut self.common) {
                Some(false) => return Some(false),
                passes => result = result.or(passes),
            }
        }
        result
    }

    /// The peer's endpoint index, the buffer's shape, and the memory that holds the buffer. `None`
    /// if RDMA cannot move it efficiently.
    fn rdma_shape(&self, peer: Peer, strided: StridedBuffer) -> Option<(usize, Shape, DmaMemory)> {
        let (shape, memory) = self.memories().find_map(|it| Some((Shape::of(strided, it)?, it)))?;
        self.suits_engines(peer, shape)?.then_some((self.index_of(peer).ok()?, shape, memory))
    }

    /// Whether the DMA engines move `shape` efficiently. `None` if RDMA cannot reach `peer` at all.
    pub(super) fn suits_engines(&self, peer: Peer, shape: Shape) -> Option<bool> {
        let has_edma = self.completion_mode(peer)? == CompletionMode::OriginPolls;
        Some(shape.run_bytes() >= LEAST_RUN || has_edma && shape.suits_edma())
    }
}

impl<B: Bus + Send> Rdma for Fabric<B> {
    fn is_dma(&self) -> bool {
        true
    }

    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        self.rdma.heap.allocate(len)
    }

    fn allocate_at(&mut self, start: NonNull<u8>, len: usize) -> bool {
        self.rdma.heap.allocate_at(start, len)
    }

    fn free(&mut self, memory: NonNull<u8>) -> bool {
        self.rdma.heap.free(memory)
    }

    fn bus_address(&self, byte: NonNull<u8>) -> Option<u32> {
        Some(self.rdma.heap.find(byte.as_ptr(), 1)?.bus().0)
    }

    fn explain_shortage(&mut self, len: usize) -> Option<String> {
        Some(self.rdma.heap.pool()?.explain_shortage(len))
    }

    fn has_remote_peers(&self) -> bool {
        let nodes = &self.wireup.placement.nodes;
        nodes.iter().any(|&node| node != nodes[0])
    }

    unsafe fn register(&mut self, start: NonNull<u8>, len: u32, bus: u32) {
        // SAFETY: the caller's promise.
        self.rdma.registered.push(unsafe { DmaMemory::new(start, BusAddress(bus), len) });
    }

    fn deregister(&mut self, start: NonNull<u8>) {
        self.rdma.registered.retain(|memory| memory.cpu() != start);
    }

    fn counters(&self) -> RdmaCounters {
        self.rdma.counters
    }

    fn can_put(&mut self, to: Peer, source: StridedBuffer) -> bool {
        let is_long = |(_, shape, _): &(_, Shape, _)| shape.bytes() >= self.config.direct_threshold;
        let Some((index, ..)) = self.rdma_shape(to, source).filter(is_long) else { return false };
        // SRIO's order test needs the peer to poll, which the RTS will make it do. So offer RDMA
        // now, and decline later if the test fails.
        let is_srio = !self.endpoints[index].rails.iter().any(|rail| rail.path.is_hyperlink());
        self.passes_self_test(index).unwrap_or(is_srio)
    }

    fn has_declined(&mut self, to: Peer) -> bool {
        self.index_of(to).is_ok_and(|index| {
            self.endpoints[index].is_open
                && !self.rdma.has_message_for(index)
                && self.passes_self_test(index) == Some(false)
        })
    }

    unsafe fn expose(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        let (index, shape, memory) = self.rdma_shape(from, target)?;
        let mut rails = self.endpoints[index].rails.iter();
        if !self.is_in_arena(memory) && rails.any(|rail| rail.path.is_hyperlink()) {
            return None;
        }
        // If the buffer shares a cache line, the program could dirty that line meanwhile, and its
        // write-back would overwrite the received data.
        let coherence = self.coherence(index, memory, |path| path.inbound);
        if coherence == Coherence::Maintained && !shape.has_own_lines(&self.rdma.heap) {
            return None;
        }
        // No dirty line may be written back over what arrives.
        shape.runs(memory).for_each(|run| coherence.clean(&self.common.engines.bus, run));
        let buffer = Exposed { shape, memory, coherence };
        self.rdma.exposed.entry(index).or_default().push_back(buffer);
        Some(shape.to_key(self.endpoints[index].attr.keys.0))
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> Result<usize, LinkError> {
        let refusal = |why| LinkError::new(format_args!("cannot put to rank {}: {why}", to.0));
        let (index, source, memory) =
            self.rdma_shape(to, source).ok_or_else(|| refusal("DMA cannot read the source"))?;
        let ep = &self.endpoints[index];
        let target = Shape::from_key(target, ep.attr.keys.1)
            .ok_or_else(|| refusal("the target is garbled"))?;
        let left = (source.bytes() as usize).saturating_sub(offset);
        if target.bytes() < source.bytes() || left == 0 {
            return Err(refusal("the bytes do not lie inside both buffers"));
        }

        if !ep.is_open
            || !self.rdma.has_message_for(index) && self.passes_self_test(index) != Some(true)
        {
            return Ok(0);
        }

        let ep = &self.endpoints[index];
        let coherence = self.coherence(index, memory, |path| path.outbound);
        let writer = self.rdma.writers.entry(index).or_insert_with(|| RdmaWriter::new(ep));
        // The first call starts the transfer. The PML repeats the call until the transfer is
        // complete.
        match writer.message {
            None => {
                source.runs(memory).for_each(|run| coherence.clean(&self.common.engines.bus, run));
                let bytes = offset as u32..source.bytes();
                let whole = Span { ticket: None, source, memory, target, bytes };
                writer.add_message(whole, ep);
                self.advance_writer(index);
            }
            Some(message) if message == (source, target) && writer.is_delivered(None) => {
                writer.message = None;
                if writer.is_empty() {
                    self.rdma.writers.remove(&index);
                }
                self.rdma.counters.direct += left as u64;
                return Ok(left);
            }
            Some(_) => {}
        }
        Ok(0)
    }

    fn unexpose(&mut self, from: Peer, target: StridedBuffer) {
        let Some((index, shape, _)) = self.rdma_shape(from, target) else { return };
        let Some(buffers) = self.rdma.exposed.get_mut(&index) else { return };
        let found = buffers.iter().position(|it| it.shape == shape);
        if let Some(Exposed { memory, coherence, .. }) = found.and_then(|it| buffers.remove(it)) {
            shape.runs(memory).for_each(|run| coherence.invalidate(&self.common.engines.bus, run));
        }
        if buffers.is_empty() {
            self.rdma.exposed.remove(&index);
        }
    }

    fn can_open_windows(&self) -> bool {
        // A program may read its window at any time, so there is no point at which to invalidate
        // the caches. Only a node whose masters all snoop can open one.
        self.rdma.is_coherent
    }

    fn open_window(&mut self, start: *mut u8, len: usize) -> Option<RemoteKey> {
        let memory = self.rdma.heap.find(start, len.max(1))?;
        self.can_open_windows().then(|| {
            self.rdma.open_windows += 1;
            Shape::run(memory.bus(), memory.size()).to_key(FORMAT)
        })
    }

    fn close_window(&mut self) {
        self.rdma.open_windows -= 1;
    }

    fn map_window(&mut self, window: &RemoteKey) -> Option<NonNull<u8>> {
        let engines = &self.common.engines;
        let window = Shape::from_key(window, FORMAT).filter(|_| !engines.bus.has_arena_copy())?;
        match engines.arena.at(window.start(), window.bytes()) {
            Some(memory) => Some(memory.cpu()),
            None => self.rdma.heap.pool()?.map_foreign(window.start(), window.bytes()),
        }
    }

    fn unmap_window(&mut self, start: NonNull<u8>) {
        self.rdma.heap.pool().into_iter().for_each(|pool| pool.unmap_foreign(start));
    }

    fn completion_mode(&self, to: Peer) -> Option<CompletionMode> {
        let rails = &self.endpoints[self.index_of(to).ok()?].rails;
        // Every rail must be capable of RDMA, so that any can take over from another.
        rails.iter().try_fold(CompletionMode::TargetAcks, |mode, rail| match rail.path.route {
            Route::Window { .. } => {
                self.common.engines.has_groups().then_some(CompletionMode::OriginPolls)
            }
            Route::Srio { .. } => Some(mode),
            Route::Local | Route::Relay { .. } => None,
        })
    }

    fn prepare_stores(&mut self, to: Peer) -> bool {
        let index = self.index_of(to).ok().filter(|&index| self.endpoints[index].is_open);
        index.is_none_or(|index| self.passes_self_test(index).is_some())
    }

    unsafe fn store(
        &mut self,
        to: Peer,
        window: &RemoteKey,
        range: StridedRange,
        source: PutSource<'_>,
        done: usize,
    ) -> StoreStatus {
        // SAFETY: the caller's promise.
        unsafe { self.start_put(to, window, range, source, done) }
    }

    fn is_complete(&self, to: Peer, ticket: u64) -> bool {
        let writer = self.index_of(to).ok().and_then(|index| self.rdma.writers.get(&index));
        writer.and_then(|it| it.rma_puts.front()).is_none_or(|oldest| oldest.ticket > ticket)
    }
}
