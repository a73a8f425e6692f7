//! Long messages from one user's buffer to the other's, with no copy by a CPU.
//!
//! Both buffers must lie in the ranks' leases, and every rail between the two must be able to
//! push, so that any can stand in for another. That leaves out diagonals.
//!
//! Memory that has been registered serves as a source too, and as a target over SRIO. Hyperlink's
//! segments lead only into the arena.

mod extents;
mod heap;
mod progress;
mod queue;
mod shape;
mod windows;
mod writer;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ptr::NonNull;

use k2mpi_btl::{Direct, LinkError, Peer, RdmaCounters, RemoteKey, StridedBuffer};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::Coherence;
use litemap::LiteMap;

use crate::DmaMemory;
use crate::Fabric;
use crate::bond::Bond;
use crate::path::{Path, Route};
pub use heap::Heap;
use queue::Span;
use shape::LEAST_RUN;
pub use shape::{Shape, next_run, next_transfer};
use writer::Writer;

/// A rank's direct transfers, both ways. Peers are known by the places of their bonds.
pub struct Transfers {
    heap: Heap<'static>,
    registered: Vec<DmaMemory>,
    pub traffic: RdmaCounters,
    /// None is empty.
    writers: LiteMap<usize, Writer>,
    /// The buffers that each peer may be writing to, oldest first.
    exposed: LiteMap<usize, VecDeque<Exposed>>,
    /// Whether every master that serves this rank snoops the caches.
    is_coherent: bool,
    open_windows: u32,
    /// The bond whose fences were looked at last, on their behalf.
    turn: usize,
    tickets: u64,
    has_news: Cell<bool>,
}

struct Exposed {
    shape: Shape,
    memory: DmaMemory,
    coherence: Coherence,
}

impl Transfers {
    pub fn new(heap: DmaMemory, is_coherent: bool) -> Self {
        Self {
            heap: Heap::new(heap),
            registered: Vec::new(),
            traffic: RdmaCounters::default(),
            writers: LiteMap::new(),
            exposed: LiteMap::new(),
            is_coherent,
            open_windows: 0,
            turn: 0,
            tickets: 0,
            has_news: Cell::new(false),
        }
    }

    #[inline]
    pub fn need_tending(&self) -> bool {
        self.open_windows > 0 || !self.writers.is_empty() || !self.exposed.is_empty()
    }

    /// Whether the peer at `place` has leave to write to any buffer.
    pub fn are_open_to(&self, place: usize) -> bool {
        self.open_windows > 0 || self.exposed.contains_key(&place)
    }

    fn has_message_for(&self, place: usize) -> bool {
        self.writers.get(&place).is_some_and(|writer| writer.message.is_some())
    }

    /// Whether every store has landed. A message needs more calls anyway.
    pub fn are_settled(&self) -> bool {
        self.writers.values().all(|writer| writer.stores.is_empty())
    }

    /// Whether some write is expected to need the CPU within microseconds.
    pub fn are_busy(&self, bonds: &[Bond]) -> bool {
        self.writers.iter().any(|(&place, writer)| writer.is_busy(&bonds[place]))
    }

    /// Whether stores have landed since the last call. No fragment tells the core of that.
    pub fn take_news(&self) -> bool {
        self.has_news.take()
    }
}

impl<B: Bus + Send> Fabric<B> {
    /// All the memory that the engines can read.
    fn memories(&self) -> impl Iterator<Item = DmaMemory> {
        let Transfers { heap, registered, .. } = &self.transfers;
        // A courier knows only the arena.
        let others = registered.iter().copied().filter(|_| self.common.engines.courier.is_none());
        [heap.memory()].into_iter().chain(others)
    }

    fn is_in_arena(&self, memory: DmaMemory) -> bool {
        self.common.engines.arena.at(memory.bus(), memory.size()).is_some()
    }

    /// What suits `memory` whichever rail of the bond at `place` carries it, in one `direction`.
    /// Snooping has been proved only for the arena.
    fn coherence(
        &self,
        place: usize,
        memory: DmaMemory,
        direction: fn(&Path) -> Coherence,
    ) -> Coherence {
        let rails = self.bonds[place].rails.iter().map(|rail| direction(&rail.path));
        let all = rails.reduce(Coherence::and).filter(|_| self.is_in_arena(memory));
        all.unwrap_or(Coherence::Maintained)
    }

    /// Whether the bond at `place` may be given a new transfer, if that is known yet. No rail may
    /// have failed its trials, since any may have to carry it, and one must have passed.
    fn passes_trials(&mut self, place: usize) -> Option<bool> {
        let (bond, mut verdict) = (&mut self.bonds[place], None);
        for rail in &mut bond.rails {
            match rail.passes_trials(&mut self.common) {
                Some(false) => return Some(false),
                passes => verdict = verdict.or(passes),
            }
        }
        verdict
    }

    /// The bond to `peer`, and the shape and memory of `blocks`, if the one can move the other well.
    fn movable(&self, peer: Peer, blocks: StridedBuffer) -> Option<(usize, Shape, DmaMemory)> {
        let (shape, memory) = self.memories().find_map(|it| Some((Shape::of(blocks, it)?, it)))?;
        let place = self.place_of(peer).ok()?;
        let mut routes = self.bonds[place].rails.iter().map(|rail| rail.path.route);
        let pushes = |route| match route {
            Route::Window { .. } => self.common.engines.has_groups(),
            Route::Srio { .. } => true,
            Route::Local | Route::Relay { .. } => false,
        };
        let is_movable = routes.clone().all(pushes)
            && (shape.run_bytes() >= LEAST_RUN
                || shape.suits_edma() && routes.any(|route| matches!(route, Route::Window { .. })));
        is_movable.then_some((place, shape, memory))
    }
}

impl<B: Bus + Send> Direct for Fabric<B> {
    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        self.transfers.heap.allocate(len)
    }

    fn free(&mut self, memory: NonNull<u8>) -> bool {
        self.transfers.heap.free(memory)
    }

    unsafe fn register(&mut self, start: NonNull<u8>, len: u32, bus: u32) {
        // SAFETY: the caller's promise.
        self.transfers.registered.push(unsafe { DmaMemory::new(start, BusAddress(bus), len) });
    }

    fn deregister(&mut self, start: NonNull<u8>) {
        self.transfers.registered.retain(|memory| memory.cpu() != start);
    }

    fn traffic(&mut self) -> RdmaCounters {
        self.transfers.traffic
    }

    fn can_put(&mut self, to: Peer, source: StridedBuffer) -> bool {
        let is_long = |(_, shape, _): &(_, Shape, _)| shape.bytes() >= self.config.direct_threshold;
        let Some((place, ..)) = self.movable(to, source).filter(is_long) else { return false };
        // The trial of an SRIO flow needs the peer, which the message's head will bring to poll.
        let is_srio = !self.bonds[place].rails.iter().any(|rail| rail.path.is_hyperlink());
        self.passes_trials(place).unwrap_or(is_srio)
    }

    fn declines(&mut self, to: Peer) -> bool {
        self.place_of(to).is_ok_and(|place| {
            self.bonds[place].is_open()
                && !self.transfers.has_message_for(place)
                && self.passes_trials(place) == Some(false)
        })
    }

    unsafe fn expose(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        let (place, shape, memory) = self.movable(from, target)?;
        let mut rails = self.bonds[place].rails.iter();
        if !self.is_in_arena(memory) && rails.any(|rail| rail.path.is_hyperlink()) {
            return None;
        }
        // The program may write to the rest of a line meanwhile, and it would be written back whole.
        let coherence = self.coherence(place, memory, |path| path.inbound);
        if coherence == Coherence::Maintained && !shape.has_own_lines(&self.transfers.heap) {
            return None;
        }
        // No dirty line may be written back over what arrives.
        shape.runs(memory).for_each(|run| coherence.clean(&self.common.engines.bus, run));
        let buffer = Exposed { shape, memory, coherence };
        self.transfers.exposed.entry(place).or_default().push_back(buffer);
        Some(shape.seal(self.bonds[place].terms.keys.0))
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> Result<usize, LinkError> {
        let refusal = |why| LinkError::new(format_args!("cannot put to rank {}: {why}", to.0));
        let (place, source, memory) =
            self.movable(to, source).ok_or_else(|| refusal("DMA cannot read the source"))?;
        let bond = &self.bonds[place];
        let target = Shape::unseal(target, bond.terms.keys.1)
            .ok_or_else(|| refusal("the target is garbled"))?;
        let left = (source.bytes() as usize).saturating_sub(offset);
        if target.bytes() < source.bytes() || left == 0 {
            return Err(refusal("the bytes do not lie inside both buffers"));
        }

        if !bond.is_open()
            || !self.transfers.has_message_for(place) && self.passes_trials(place) != Some(true)
        {
            return Ok(0);
        }

        let bond = &self.bonds[place];
        let coherence = self.coherence(place, memory, |path| path.outbound);
        let writer = self.transfers.writers.entry(place).or_insert_with(|| Writer::new(bond));
        match writer.message {
            None => {
                source.runs(memory).for_each(|run| coherence.clean(&self.common.engines.bus, run));
                let bytes = offset as u32..source.bytes();
                let whole = Span { ticket: None, source, memory, target, bytes };
                writer.add_message(whole, bond);
                self.advance_writer(place);
            }
            Some(message) if message == (source, target) && writer.has_landed(None) => {
                writer.message = None;
                if writer.is_empty() {
                    self.transfers.writers.remove(&place);
                }
                self.transfers.traffic.direct += left as u64;
                return Ok(left);
            }
            Some(_) => {}
        }
        Ok(0)
    }

    fn retire(&mut self, from: Peer, target: StridedBuffer) {
        let Some((place, shape, _)) = self.movable(from, target) else { return };
        let Some(buffers) = self.transfers.exposed.get_mut(&place) else { return };
        let found = buffers.iter().position(|it| it.shape == shape);
        if let Some(Exposed { memory, coherence, .. }) = found.and_then(|it| buffers.remove(it)) {
            shape.runs(memory).for_each(|run| coherence.invalidate(&self.common.engines.bus, run));
        }
        if buffers.is_empty() {
            self.transfers.exposed.remove(&place);
        }
    }
}
