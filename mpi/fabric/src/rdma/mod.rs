//! Long messages from one user's buffer to the other's, with no copy by a CPU.
//!
//! Both buffers must lie in the ranks' leases, and every rail between the two must be able to
//! push, so that any can stand in for another. That leaves out diagonals.
//!
//! Memory that has been registered serves as a source too, and as a target over SRIO. Hyperlink's
//! segments lead only into the arena.

mod queue;
mod writer;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;

use k2mpi_btl::RdmaCounters;
use k2mpi_bus::{Bus, DmaHeap};
use k2mpi_k2h::coherence::Coherence;
use litemap::LiteMap;

pub use self::queue::Span;
pub use self::writer::{RdmaWriter, RmaPut};
use crate::DmaMemory;
use crate::endpoint::Endpoint;
use crate::path::Shape;

/// A rank's direct transfers, both ways. Peers are known by the places of their bonds.
pub struct RdmaState {
    pub heap: DmaHeap<'static>,
    pub registered: Vec<DmaMemory>,
    pub counters: RdmaCounters,
    /// None is empty.
    pub writers: LiteMap<usize, RdmaWriter>,
    /// The buffers that each peer may be writing to, oldest first.
    pub exposed: LiteMap<usize, VecDeque<Exposed>>,
    /// Whether every master that serves this rank snoops the caches.
    pub is_coherent: bool,
    pub open_windows: u32,
    /// The bond whose fences were looked at last, on their behalf.
    pub turn: usize,
    pub tickets: u64,
    pub has_completions: Cell<bool>,
}

pub struct Exposed {
    pub shape: Shape,
    pub memory: DmaMemory,
    pub coherence: Coherence,
}

impl RdmaState {
    pub fn new(heap: DmaMemory, is_coherent: bool) -> Self {
        Self {
            heap: DmaHeap::new(heap),
            registered: Vec::new(),
            counters: RdmaCounters::default(),
            writers: LiteMap::new(),
            exposed: LiteMap::new(),
            is_coherent,
            open_windows: 0,
            turn: 0,
            tickets: 0,
            has_completions: Cell::new(false),
        }
    }

    #[inline]
    pub fn needs_progress(&self) -> bool {
        self.open_windows > 0 || !self.writers.is_empty() || !self.exposed.is_empty()
    }

    /// Whether the peer at `index` has leave to write to any buffer.
    pub fn are_open_to(&self, index: usize) -> bool {
        self.open_windows > 0 || self.exposed.contains_key(&index)
    }

    pub fn has_message_for(&self, index: usize) -> bool {
        self.writers.get(&index).is_some_and(|writer| writer.message.is_some())
    }

    /// Whether every store has landed. A message needs more calls anyway.
    pub fn are_puts_delivered(&self) -> bool {
        self.writers.values().all(|writer| writer.puts.is_empty())
    }

    /// Whether some write is expected to need the CPU within microseconds.
    pub fn are_busy(&self, endpoints: &[Endpoint]) -> bool {
        self.writers.iter().any(|(&index, writer)| writer.is_busy(&endpoints[index]))
    }

    /// The checksum of some `bytes` of `target`, if the peer at `index` may write there.
    pub fn checksum(&self, index: usize, target: Shape, bytes: Range<u32>, bus: &impl Bus) -> u32 {
        let mut exposed = self.exposed.get(&index).into_iter().flatten();
        let (memory, coherence) = match exposed.find(|it| it.shape == target) {
            Some(buffer) => (buffer.memory, buffer.coherence),
            None if self.open_windows > 0 => (self.heap.memory(), Coherence::Snooped),
            // The fence is a late one, whose bytes have since come by another rail.
            None => return 0,
        };
        target.checksum(memory, bytes, |run| coherence.invalidate(bus, run))
    }
}
