//! The state of a rank's RDMA, for long messages and for one-sided puts alike.
//!
//! [`RdmaState`] has an [`RdmaWriter`] for each peer that has writes outstanding. The writer
//! stripes them over a `RailQueue` for each rail, and that queue sends them until they are
//! delivered. `btl/rdma.rs` shows the whole protocol.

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

/// RDMA in both directions. Peers are identified by the indices of their endpoints.
pub struct RdmaState {
    /// What the rings leave of the lease, and more from the pool: for `MPI_Alloc_mem`, windows and bounce buffers.
    pub heap: DmaHeap<'static>,
    pub registered: Vec<DmaMemory>,
    pub counters: RdmaCounters,
    /// Only for peers with writes outstanding.
    pub writers: LiteMap<usize, RdmaWriter>,
    /// The buffers that each peer may be writing to, oldest first.
    pub exposed: LiteMap<usize, VecDeque<Exposed>>,
    /// Whether every bus master that serves this rank snoops the caches.
    pub is_coherent: bool,
    pub open_windows: u32,
    /// The endpoint that was last polled for fences because a window is open.
    pub turn: usize,
    /// The ticket of the latest put.
    pub tickets: u64,
    /// Whether a put has completed since the rank last prepared to sleep. No fragment tells the PML
    /// of that, so the rank must not sleep.
    pub has_completions: Cell<bool>,
}

/// A receive buffer whose remote key the peer has been given.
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

    /// Whether the peer at `index` is allowed to write to any buffer of this rank.
    pub fn are_open_to(&self, index: usize) -> bool {
        self.open_windows > 0 || self.exposed.contains_key(&index)
    }

    pub fn has_message_for(&self, index: usize) -> bool {
        self.writers.get(&index).is_some_and(|writer| writer.message.is_some())
    }

    /// Whether every one-sided put is delivered. Messages do not count: the PML polls for those.
    pub fn are_rma_puts_delivered(&self) -> bool {
        self.writers.values().all(|writer| writer.rma_puts.is_empty())
    }

    /// Whether some write is expected to need the CPU within microseconds.
    pub fn are_busy(&self, endpoints: &[Endpoint]) -> bool {
        self.writers.iter().any(|(&index, writer)| writer.is_busy(&endpoints[index]))
    }

    /// The checksum of some `bytes` of `target`, for a fence from the peer at `index`.
    pub fn checksum(&self, index: usize, target: Shape, bytes: Range<u32>, bus: &impl Bus) -> u32 {
        let mut exposed = self.exposed.get(&index).into_iter().flatten();
        let (memory, coherence) = match exposed.find(|it| it.shape == target) {
            Some(buffer) => (buffer.memory, buffer.coherence),
            None if self.open_windows > 0
                && let Some(memory) = self.heap.memory_at(target.start()) =>
            {
                (memory, Coherence::Snooped)
            }
            // A late fence: its bytes have since come by another rail, and the receive is over.
            None => return 0,
        };
        target.checksum(memory, bytes, |run| coherence.invalidate(bus, run))
    }
}
