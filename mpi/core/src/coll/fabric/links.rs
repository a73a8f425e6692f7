//! A link in an [estimate](super::estimate). The flows that want it share it equally, by start-time
//! fair queueing.

use alloc::collections::BinaryHeap;
use core::cmp::Reverse;

use super::paths::Time;

/// The bursts, of type `T`, that wait for one link.
#[derive(Clone)]
pub(super) struct LinkQueue<T> {
    /// When the link will have sent its present burst.
    pub free_at: Time,
    /// Each with its start tag and its number. Tags count bytes.
    waiting: BinaryHeap<Reverse<(u64, u32, T)>>,
    added: u32,
    /// The start tag of the latest burst to be sent, and the greatest finish tag.
    virtual_time: u64,
    last_tag: u64,
}

impl<T: Ord> LinkQueue<T> {
    pub fn new() -> Self {
        Self { free_at: 0, waiting: BinaryHeap::new(), added: 0, virtual_time: 0, last_tag: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Adds a `burst` of so many `bytes`. Its flow keeps the finish tag of its latest.
    pub fn push(&mut self, now: Time, burst: T, bytes: u32, flow_tag: &mut u64) {
        let is_idle = self.is_empty() && self.free_at <= now;
        let start = if is_idle { self.last_tag } else { self.virtual_time.max(*flow_tag) };
        *flow_tag = start + u64::from(bytes);
        self.last_tag = self.last_tag.max(*flow_tag);
        self.added += 1;
        self.waiting.push(Reverse((start, self.added, burst)));
    }

    pub fn pop(&mut self) -> Option<T> {
        let Reverse((start, _, burst)) = self.waiting.pop()?;
        self.virtual_time = start;
        Some(burst)
    }
}
