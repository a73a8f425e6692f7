//! The state of a rank's RDMA, for long messages and for one-sided puts alike.
//!
//! [`RdmaState`] has an [`RdmaWriter`] for each peer that has writes outstanding. The writer
//! stripes them over a `RailQueue` for each rail, and that queue sends them until they are
//! delivered. `btl/rdma.rs` shows the whole protocol.

mod buffer;
pub mod marks;
mod queue;
mod span;
mod writer;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::Cell;

use k2mpi_btl::{RdmaCounters, StridedBuffer};
use k2mpi_bus::DmaHeap;
use litemap::LiteMap;

pub use self::buffer::LocalBuffer;
pub use self::span::Span;
pub use self::writer::{RdmaWriter, RmaPut};
use crate::DmaMemory;
use crate::btl::LocalCopy;
use crate::endpoint::Endpoint;
use crate::rail::Rail;

/// RDMA in both directions. Peers are identified by the indices of their endpoints.
pub struct RdmaState {
    /// What the rings leave of the lease, and more from the pool: for `MPI_Alloc_mem`, windows and bounce buffers.
    pub heap: DmaHeap<'static>,
    pub registered: Vec<DmaMemory>,
    pub counters: RdmaCounters,
    /// Only for peers with writes outstanding.
    pub writers: LiteMap<usize, RdmaWriter>,
    pub local_copies: Vec<LocalCopy>,
    /// The buffers that each peer may be writing to, oldest first.
    pub exposed: LiteMap<usize, VecDeque<(StridedBuffer, LocalBuffer)>>,
    /// Whether the last `put` was declined.
    pub has_declined: bool,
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

impl RdmaState {
    pub fn new(heap: DmaMemory, is_coherent: bool) -> Self {
        Self {
            heap: DmaHeap::new(heap),
            registered: Vec::new(),
            counters: RdmaCounters::default(),
            writers: LiteMap::new(),
            local_copies: Vec::new(),
            exposed: LiteMap::new(),
            has_declined: false,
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

    /// Whether every one-sided put is delivered. Messages do not count: the PML polls for those.
    pub fn are_rma_puts_delivered(&self) -> bool {
        self.writers.values().all(|writer| writer.rma_puts.is_empty())
    }

    /// Whether some write or fetch is expected to need the CPU within microseconds.
    pub fn are_busy(&self, endpoints: &[Endpoint]) -> bool {
        let is_fetching = |&index: &usize| endpoints[index].rails.iter().any(Rail::has_fetch);
        self.writers.iter().any(|(&index, writer)| writer.is_busy(&endpoints[index]))
            || self.exposed.keys().any(is_fetching)
            || !self.local_copies.is_empty()
    }
}
