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
//! The buffers may lie in any DMA memory. A Hyperlink window always shows the arena, and shows other
//! memory through the sender's buffer segments (`path/segments.rs`). Across a diagonal the sender's
//! EDMA writes to the relay, and the receiver's reads from there (`rail/relay.rs`).

use alloc::string::String;
use core::ptr::NonNull;

use k2mpi_btl::{
    CompletionMode, LinkError, Peer, PutSource, Rdma, RdmaCounters, RemoteKey, StoreStatus,
    StridedBuffer, StridedRange,
};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::Coherence;
use k2mpi_k2h::plan::ARENA_BYTES;

use super::Fabric;
use crate::DmaMemory;
use crate::path::{Access, END_BYTES, LEAST_RUN, Path, Route, Shape};
use crate::rail::Rail;
use crate::rdma::{LocalBuffer, RdmaState, RdmaWriter, Span};
use crate::wireup::FORMAT;

impl<B: Bus + Send> Fabric<B> {
    /// All the memory that RDMA can use: the heap, and what has been registered.
    pub(super) fn memories(&self) -> impl Iterator<Item = DmaMemory> {
        let RdmaState { heap, registered, .. } = &self.rdma;
        heap.memories().chain(registered.iter().copied())
    }

    /// Whether the snoop tests hold for `memory`. They ran on the arena, and the pool is like it.
    pub(super) fn is_like_arena(&self, memory: DmaMemory) -> bool {
        self.common.engines.arena.at(memory.bus(), memory.size()).is_some()
            || self.rdma.heap.memory_at(memory.bus()).is_some()
    }

    /// The cache maintenance that `memory` needs in one `direction`, whichever rail of endpoint
    /// `index` carries it.
    pub(super) fn coherence(
        &self,
        index: usize,
        memory: DmaMemory,
        direction: fn(&Path) -> Coherence,
    ) -> Coherence {
        let rails = self.endpoints[index].rails.iter().map(|rail| direction(&rail.path));
        let all = rails.reduce(Coherence::and).filter(|_| self.is_like_arena(memory));
        all.unwrap_or(Coherence::Maintained)
    }

    /// Whether a message to endpoint `index` can go by RDMA, or `None` while self-tests run. One rail
    /// must have passed. The others are waited for while they answer, so that it is striped.
    fn passes_self_tests(&mut self, index: usize) -> Option<bool> {
        let (mut has_passed, mut is_unknown, mut is_testing) = (false, false, false);
        let is_any_working = self.endpoints[index].rails.iter().any(Rail::is_working);
        for rail in &mut self.endpoints[index].rails {
            let result = rail.passes_self_test(&mut self.common);
            has_passed |= result == Some(true);
            // A rail that is down is not waited for while another could carry fragments.
            is_unknown |= result.is_none() && (rail.is_working() || !is_any_working);
            is_testing |= result.is_none() && rail.is_working() && !rail.fences.is_overdue();
        }
        (!is_testing && (has_passed || !is_unknown)).then_some(has_passed)
    }

    /// A buffer's shape and the memory that holds it, if DMA reaches all of it.
    pub(super) fn locate(&self, strided: StridedBuffer) -> Option<(Shape, DmaMemory)> {
        self.memories().find_map(|memory| Some((Shape::of(strided, memory)?, memory)))
    }

    /// Whether some rail of endpoint `index` moves `shape` efficiently, for all that is known.
    pub(super) fn suits_engines(&self, index: usize, shape: Shape) -> bool {
        self.endpoints[index].rails.iter().any(|rail| {
            rail.self_test(rail.path.evidence(&self.common.engines)) != Some(false)
                && suits(&rail.path, shape)
        })
    }

    /// Whether every rail of endpoint `index` can write to `target`. On a node with very many ranks,
    /// some have no buffer segment.
    pub(super) fn reaches(&self, index: usize, target: Shape) -> bool {
        let ep = &self.endpoints[index];
        let is_window = |rail: &Rail| matches!(rail.rerouting.planned, Route::Window { .. });
        let is_in_arena = |at: BusAddress| at.0.wrapping_sub(ep.attr.arena.0) < ARENA_BYTES;
        !self.common.engines.resources.segments.is_empty()
            || is_in_arena(target.start()) && target.ends().is_none_or(is_in_arena)
            || !ep.rails.iter().any(is_window)
    }

    /// Opens a receive buffer to `from`.
    fn open_buffer(
        &mut self,
        from: Peer,
        target: StridedBuffer,
        access: Access,
    ) -> Option<RemoteKey> {
        if self.wireup.is_on_this_node(from) {
            return self.expose_locally(target);
        }
        let (index, (shape, memory)) = (self.index_of(from).ok()?, self.locate(target)?);
        let is_fit = |rail: &Rail| rail.is_equipped && suits(&rail.path, shape);
        self.endpoints[index].rails.iter().any(is_fit).then_some(())?;
        let coherence = self.coherence(index, memory, |path| path.inbound);
        let mut buffer = LocalBuffer { shape, memory, ends: None, coherence };
        // If a run shares a cache line, the program could dirty that line meanwhile, and its
        // write-back would overwrite the received data.
        if coherence == Coherence::Maintained && !shape.has_own_lines(&self.rdma.heap) {
            let bytes = 2 * END_BYTES as usize * shape.run_count() as usize;
            let ends =
                (shape.run_bytes() >= LEAST_RUN).then(|| self.rdma.heap.allocate(bytes))??;
            buffer = buffer.with_ends(self.rdma.heap.find(ends.as_ptr(), bytes)?);
            self.rdma.counters.copied += bytes as u64;
        }
        // No dirty line may be written back over what arrives.
        buffer.clean(&self.common.engines.bus);
        self.rdma.exposed.entry(index).or_default().push_back((target, buffer));
        Some(buffer.shape.to_key(access, self.endpoints[index].attr.keys.0))
    }

    /// Starts a message to endpoint `index`, unless self-tests are running. Returns false if it cannot
    /// go by RDMA.
    fn start_message(&mut self, index: usize, whole: Span) -> bool {
        let Some(has_passed) = self.passes_self_tests(index) else { return true };
        let Span { source: shape, memory, target, .. } = whole;
        if !has_passed || !self.suits_engines(index, shape) || !self.reaches(index, target) {
            return false;
        }
        let coherence = self.coherence(index, memory, |path| path.outbound);
        LocalBuffer { shape, memory, ends: None, coherence }.clean(&self.common.engines.bus);
        let ep = &self.endpoints[index];
        let writer = self.rdma.writers.entry(index).or_insert_with(|| RdmaWriter::new(ep));
        writer.add_message(whole, ep, &self.common.engines);
        self.advance_writer(index);
        true
    }
}

/// Whether the engine of `path` moves `shape` efficiently.
fn suits(path: &Path, shape: Shape) -> bool {
    shape.run_bytes() >= LEAST_RUN || path.is_hyperlink() && shape.suits_edma()
}

impl<B: Bus + Send> Rdma for Fabric<B> {
    fn is_dma(&self) -> bool {
        true
    }

    fn is_dma_memory(&self, buffer: StridedBuffer) -> bool {
        self.locate(buffer).is_some()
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

    fn keep_memory(&mut self) {
        self.rdma.heap.keep_regions();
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
        if self.wireup.is_on_this_node(to) {
            return self.can_copy(source);
        }
        let is_long = |(shape, _): &(Shape, _)| shape.bytes() >= self.config.direct_threshold;
        let Some(((shape, _), index)) =
            self.locate(source).filter(is_long).zip(self.index_of(to).ok())
        else {
            return false;
        };
        // A self-test may need the peer to poll, which the RTS will make it do. So offer RDMA now,
        // and decline later if the tests fail.
        self.passes_self_tests(index);
        self.suits_engines(index, shape)
    }

    fn can_bounce(&self, to: Peer, len: usize) -> bool {
        let piece = Shape::run(BusAddress(0), LEAST_RUN);
        len >= self.config.direct_threshold as usize
            && self.index_of(to).is_ok_and(|index| self.suits_engines(index, piece))
    }

    fn count_bounced(&mut self, len: usize, were_put: bool) {
        self.rdma.counters.direct -= if were_put { len as u64 } else { 0 };
        self.rdma.counters.copied += len as u64;
    }

    fn has_declined(&mut self, _: Peer) -> bool {
        self.rdma.has_declined
    }

    unsafe fn expose(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        self.open_buffer(from, target, Access::MarkAndWrite)
    }

    unsafe fn expose_in_window(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        self.open_buffer(from, target, Access::Write)
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> Result<usize, LinkError> {
        self.rdma.has_declined = false;
        if self.wireup.is_on_this_node(to) {
            return self.copy(to, source, target);
        }
        let refusal = |why| LinkError::new(format_args!("cannot put to rank {}: {why}", to.0));
        let index = self.index_of(to)?;
        let (source, memory) =
            self.locate(source).ok_or_else(|| refusal("DMA cannot read the source"))?;
        let ep = &mut self.endpoints[index];
        let (target, access) = Shape::from_key(target, ep.attr.keys.1)
            .ok_or_else(|| refusal("the target is garbled"))?;
        let left = (source.bytes() as usize).saturating_sub(offset);
        if target.bytes() < source.bytes() || left == 0 {
            return Err(refusal("the bytes do not lie inside both buffers"));
        }

        // The first call starts the transfer. The PML repeats the call until the transfer is
        // complete.
        match self.rdma.writers.get_mut(&index).filter(|writer| writer.message.is_some()) {
            _ if !ep.is_open => {}
            None => {
                let (bytes, is_marked) =
                    (offset as u32..source.bytes(), access == Access::MarkAndWrite);
                let whole = Span { ticket: None, source, memory, target, bytes, is_marked };
                self.rdma.has_declined = !self.start_message(index, whole);
            }
            Some(writer) if writer.message != Some((source, target)) => {}
            Some(writer) if writer.is_delivered(None) => {
                writer.message = None;
                if writer.is_empty() {
                    self.rdma.writers.remove(&index);
                }
                self.rdma.counters.direct += left as u64;
                return Ok(left);
            }
            Some(writer) => {
                if writer.is_stranded(ep) {
                    self.rdma.writers.remove(&index);
                    self.rdma.has_declined = true;
                }
            }
        }
        Ok(0)
    }

    fn unexpose(&mut self, from: Peer, target: StridedBuffer) {
        if self.wireup.is_on_this_node(from) {
            return self.unexpose_locally(target);
        }
        let Ok(index) = self.index_of(from) else { return };
        let Some(buffers) = self.rdma.exposed.get_mut(&index) else { return };
        let found = buffers.iter().position(|&(exposed, _)| exposed == target);
        if let Some((_, buffer)) = found.and_then(|it| buffers.remove(it)) {
            buffer.collect(&self.common.engines.bus);
            buffer.ends.map(|ends| self.rdma.heap.free(ends.cpu()));
        }
        if buffers.is_empty() {
            self.rdma.exposed.remove(&index);
        }
    }

    fn can_open_windows(&self) -> bool {
        // With a copy of the arena, the CPU would copy each byte of the window anyway.
        !self.common.engines.bus.has_arena_copy()
    }

    fn open_window(&mut self, start: *mut u8, len: usize) -> Option<RemoteKey> {
        let memory = self.rdma.heap.find(start, len.max(1)).filter(|_| self.can_open_windows())?;
        // A program may read its window at any time, so there is no point at which to invalidate
        // the caches. Where a master does not snoop, puts go as messages, which have such a point.
        let access = if self.rdma.is_coherent { Access::Write } else { Access::Local };
        self.rdma.open_windows += u32::from(self.rdma.is_coherent);
        Some(Shape::run(memory.bus(), memory.size()).to_key(access, FORMAT))
    }

    fn close_window(&mut self) {
        self.rdma.open_windows -= 1;
    }

    fn allows_stores(&self, window: &RemoteKey) -> bool {
        matches!(Shape::from_key(window, FORMAT), Some((_, Access::Write)))
    }

    fn map_window(&mut self, window: &RemoteKey) -> Option<NonNull<u8>> {
        let engines = &self.common.engines;
        let (window, _) = Shape::from_key(window, FORMAT)?;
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
        let modes = rails.iter().filter_map(|rail| match rail.path.route {
            Route::Window { .. } => Some(CompletionMode::OriginPolls),
            Route::Srio { .. } | Route::Tunnel { .. } => Some(CompletionMode::TargetAcks),
            Route::Local | Route::Relay { .. } => None,
        });
        let best = modes.min_by_key(|&mode| mode == CompletionMode::TargetAcks);
        best.filter(|_| rails.iter().all(|rail| rail.is_equipped))
    }

    fn prepare_stores(&mut self, to: Peer) -> bool {
        let index = self.index_of(to).ok().filter(|&index| self.endpoints[index].is_open);
        index.is_none_or(|index| self.takes_stores(index).is_some())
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
