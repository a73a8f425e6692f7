//! Modelled time, and the queue of what is due.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use k2mpi_core::pml::trace::Thread;

use super::network::Burst;
use super::protocol::FragmentId;

/// Picoseconds. Whole numbers make a replay exactly repeatable.
pub type Time = u64;

pub fn nanos(count: u32) -> Time {
    Time::from(count) * 1000
}

/// The time for `bytes` at a `rate` in MB/s.
pub fn at_rate(bytes: u64, rate: u32) -> Time {
    bytes.saturating_mul(1_000_000) / u64::from(rate)
}

pub fn seconds(time: Time) -> f64 {
    time as f64 / 1e12
}

/// A priority queue. It gives the least key first, and equal keys in the order in which they came.
pub struct Queue<T> {
    heap: BinaryHeap<Entry<T>>,
    pushed: u64,
}

struct Entry<T> {
    order: (u64, u64),
    item: T,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { heap: BinaryHeap::new(), pushed: 0 }
    }
}

impl<T> Queue<T> {
    pub fn push(&mut self, key: u64, item: T) {
        self.pushed += 1;
        self.heap.push(Entry { order: (key, self.pushed), item });
    }

    pub fn pop(&mut self) -> Option<(u64, T)> {
        self.heap.pop().map(|it| (it.order.0, it.item))
    }

    pub fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }
}

impl<T> Ord for Entry<T> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.order.cmp(&self.order)
    }
}

impl<T> PartialOrd for Entry<T> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl<T> Eq for Entry<T> {}

/// The present time, and what is to happen later.
pub struct Clock {
    pub now: Time,
    due: Queue<Action>,
}

/// Something that happens at a set time.
#[derive(Clone, Copy)]
pub enum Action {
    /// A thread of a rank goes on.
    Run(u32, Thread),
    /// The sender's core has handed a fragment to the hardware.
    Sent(FragmentId),
    /// The start of a burst has reached its next link.
    Forward(Burst),
    /// A link for which bursts wait is free.
    LinkFree(usize),
    /// All of a fragment is in the receiver's ring.
    Landed(FragmentId),
    /// The receiver's core has emptied the oldest fragment of this connection's ring.
    Consumed(usize),
    /// The receiver's core has copied the bytes of this message that came unexpectedly.
    Unpacked(usize),
}

impl Clock {
    pub fn new(now: Time) -> Self {
        Self { now, due: Queue::default() }
    }

    pub fn at(&mut self, time: Time, action: Action) {
        self.due.push(time, action);
    }

    /// Moves on to the next action.
    pub fn advance(&mut self) -> Option<Action> {
        let (time, action) = self.due.pop()?;
        self.now = time;
        Some(action)
    }
}
