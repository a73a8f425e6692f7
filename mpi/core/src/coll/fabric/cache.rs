//! A rank's cache of trees and choices, which all its communicators share.
//!
//! Each value depends on nothing but its key. So ranks agree, whatever each has had to drop.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::any::Any;

use super::choice::CallClass;
use super::{Demand, Fabric, Flow};

/// The memory that the cache may take for each pair of the job's hosts, within these limits. That holds
/// the trees of every root, for broadcasts and for reductions.
const BYTES_PER_PAIR: usize = 128;
const LEAST_CAPACITY: usize = 2 << 20;
const MOST_CAPACITY: usize = 16 << 20;

/// So many of the latest entries stay whatever their size, or a large job would pack for each call.
const LEAST_ENTRIES: usize = 16;

/// What a value is. A choice is for a list of ranks, and the rest for a list of hosts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Overlay,
    Packing(Demand),
    LatencyTree(Flow, Option<usize>),
    Choice(CallClass),
}

/// A value that can be cached.
pub(super) trait Cached: Any + Send + Sync {
    /// About how much memory it owns.
    fn heap_bytes(&self) -> usize;
}

type Key = (Subject, Arc<[usize]>);

#[derive(Default)]
pub(super) struct Cache {
    entries: BTreeMap<Key, Entry>,
    /// The sum over the entries.
    bytes: usize,
    /// How many look-ups there have been.
    clock: u64,
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    last_used: u64,
}

impl Fabric {
    /// The value for `subject` and `list`, which `make` works out unless it is cached. The cache is
    /// not locked meanwhile.
    pub(super) fn cached<T: Cached>(
        &self,
        subject: Subject,
        list: &Arc<[usize]>,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let key = (subject, list.clone());
        let found = self.cache.lock().find(&key);
        found.and_then(|value| value.downcast().ok()).unwrap_or_else(|| {
            let value = Arc::new(make());
            let capacity =
                self.network.hosts.len().saturating_pow(2).saturating_mul(BYTES_PER_PAIR);
            let mut cache = self.cache.lock();
            cache.add(key, value.clone(), size_of::<T>() + value.heap_bytes());
            cache.shrink_to(capacity.clamp(LEAST_CAPACITY, MOST_CAPACITY));
            value
        })
    }
}

impl Cache {
    fn find(&mut self, key: &Key) -> Option<Arc<dyn Any + Send + Sync>> {
        self.clock += 1;
        let entry = self.entries.get_mut(key)?;
        entry.last_used = self.clock;
        Some(entry.value.clone())
    }

    fn add(&mut self, key: Key, value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        let roots = if let Subject::Packing(it) = &key.0 { size_of_val(&*it.roots) } else { 0 };
        let bytes = bytes + size_of::<(Key, Entry)>() + size_of_val(&*key.1) + roots;
        let twin = self.entries.insert(key, Entry { value, bytes, last_used: self.clock });
        self.bytes = self.bytes + bytes - twin.map_or(0, |it| it.bytes);
    }

    /// Drops the least recently used entries.
    fn shrink_to(&mut self, capacity: usize) {
        while self.bytes > capacity && self.entries.len() > LEAST_ENTRIES {
            let oldest = self.entries.iter().min_by_key(|(_, entry)| entry.last_used);
            let oldest = oldest.map(|(key, _)| key.clone());
            self.bytes -= oldest.and_then(|key| self.entries.remove(&key)).map_or(0, |it| it.bytes);
        }
    }
}
