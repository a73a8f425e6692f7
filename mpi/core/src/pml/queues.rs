//! The hash table under tag matching: a first-in, first-out queue for each key.
//!
//! The caller numbers the entries, so it can remove any of them in constant time. A bucket chains
//! only the first entry of each queue, so a long queue does not slow the search for another.
//! Nothing is allocated once the table has grown to its working size.

use alloc::vec;
use alloc::vec::Vec;
use core::{iter, mem};

const END: u32 = u32::MAX;
const FIRST_BUCKETS: usize = 64;

/// The key of a queue: usually a context ID, a source and a tag.
pub type Key = [u32; 3];

#[derive(Clone, Copy, Debug, Default)]
struct Node<T> {
    key: Key,
    value: T,
    /// A queue is a circular list, so its last entry is the one before its first.
    previous: u32,
    next: u32,
    /// In a queue's first entry: the first of the next queue in the same bucket.
    chain: u32,
}

pub struct Queues<T> {
    /// Indexed by the entries' numbers.
    nodes: Vec<Node<T>>,
    /// The head of each bucket's chain. Their number is a power of two, and at least twice that of
    /// the queues.
    buckets: Vec<u32>,
    /// How many queues have entries.
    queues: usize,
}

/// Where a queue is in the table.
#[derive(Clone, Copy)]
struct Position {
    bucket: usize,
    /// The first entry of the queue that is chained before it, or `END`.
    before: u32,
    first: u32,
}

impl<T> Default for Queues<T> {
    fn default() -> Self {
        Self { nodes: Vec::with_capacity(8), buckets: vec![END; FIRST_BUCKETS], queues: 0 }
    }
}

impl<T: Copy + Default> Queues<T> {
    /// Whether every queue is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues == 0
    }

    /// Adds `entry`, a small number that is in no queue, to the end of the queue of `key`.
    #[inline(always)]
    pub fn push(&mut self, key: Key, entry: u32, value: T) {
        if entry as usize >= self.nodes.len() {
            self.add_nodes(entry);
        }
        let bucket = self.bucket(key);
        if let Some(Position { first, .. }) = self.search(bucket, key) {
            let previous = mem::replace(&mut self.nodes[first as usize].previous, entry);
            self.nodes[previous as usize].next = entry;
            self.nodes[entry as usize] = Node { key, value, previous, next: first, chain: END };
        } else {
            let chain = mem::replace(&mut self.buckets[bucket], entry);
            self.nodes[entry as usize] = Node { key, value, previous: entry, next: entry, chain };
            self.queues += 1;
            if self.queues > self.buckets.len() / 2 {
                self.double_buckets();
            }
        }
    }

    /// The oldest entry in the queue of `key`, and its value.
    #[inline]
    pub fn first(&self, key: Key) -> Option<(u32, T)> {
        let Position { first, .. } = self.search(self.bucket(key), key)?;
        Some((first, self.nodes[first as usize].value))
    }

    /// Removes the oldest entry in the queue of `key`.
    #[inline(always)]
    pub fn pop(&mut self, key: Key) -> Option<u32> {
        let position = self.search(self.bucket(key), key)?;
        self.unlink(position, position.first);
        Some(position.first)
    }

    /// Removes `entry`, which must be in a queue, and gives that queue's key.
    pub fn remove(&mut self, entry: u32) -> Key {
        let key = self.nodes[entry as usize].key;
        self.unlink(self.search(self.bucket(key), key).expect("the entry is queued"), entry);
        key
    }

    /// The entries in the queue of `key`, oldest first.
    pub fn iter(&self, key: Key) -> impl Iterator<Item = u32> {
        let first = self.first(key).map(|(entry, _)| entry);
        let next = move |&entry: &u32| Some(self.nodes[entry as usize].next);
        iter::successors(first, move |entry| next(entry).filter(|&it| Some(it) != first))
    }

    /// The hash function. Each run of 64 consecutive tags has consecutive buckets, which spares the cache.
    #[inline(always)]
    fn bucket(&self, [first, second, tag]: Key) -> usize {
        const ODD: [u32; 3] = [0x85EB_CA6B, 0xC2B2_AE35, 0x9E37_79B1];
        let sum = first.wrapping_mul(ODD[0]).wrapping_add(second.wrapping_mul(ODD[1]));
        let mix = |word: u32| {
            let product = word.wrapping_mul(ODD[2]);
            product ^ product >> 16
        };
        // One round would crowd some evenly spaced tags into a few buckets.
        let run = mix(mix(sum.wrapping_add(tag / 64)));
        run.wrapping_add(tag % 64) as usize & (self.buckets.len() - 1)
    }

    #[inline(always)]
    fn search(&self, bucket: usize, key: Key) -> Option<Position> {
        let (mut before, mut first) = (END, self.buckets[bucket]);
        loop {
            let node = self.nodes.get(first as usize)?;
            if node.key == key {
                return Some(Position { bucket, before, first });
            }
            (before, first) = (first, node.chain);
        }
    }

    #[inline(always)]
    fn unlink(&mut self, Position { bucket, before, first }: Position, entry: u32) {
        let Node { previous, next, chain, .. } = self.nodes[entry as usize];
        let successor = if next == entry {
            self.queues -= 1;
            chain
        } else {
            self.nodes[previous as usize].next = next;
            self.nodes[next as usize].previous = previous;
            if entry != first {
                return;
            }
            self.nodes[next as usize].chain = chain;
            next
        };
        match self.nodes.get_mut(before as usize) {
            Some(node) => node.chain = successor,
            None => self.buckets[bucket] = successor,
        }
    }

    #[cold]
    fn add_nodes(&mut self, last: u32) {
        self.nodes.resize(last as usize + 1, Node::default());
    }

    #[cold]
    fn double_buckets(&mut self) {
        let doubled = vec![END; 2 * self.buckets.len()];
        for mut first in mem::replace(&mut self.buckets, doubled) {
            while let Some(&Node { key, chain, .. }) = self.nodes.get(first as usize) {
                let bucket = self.bucket(key);
                self.nodes[first as usize].chain = mem::replace(&mut self.buckets[bucket], first);
                first = chain;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean number of queues that a search looks at, in a table of `keys`.
    fn mean_search(keys: impl Iterator<Item = Key>) -> f64 {
        let mut table = Queues::default();
        (0..).zip(keys).for_each(|(entry, key)| table.push(key, entry, ()));
        let node = |entry: u32| table.nodes.get(entry as usize);
        let chained = |&first: &u32| iter::successors(node(first), |it| node(it.chain)).count();
        let looks: usize = table.buckets.iter().map(chained).map(|it| it * (it + 1) / 2).sum();
        looks as f64 / table.queues as f64
    }

    #[test]
    fn a_search_is_short_however_many_keys_there_are_and_however_they_are_spaced() {
        for count in [1000, 30_000] {
            for stride in [1, 8, 1000, 1024, 10_946, 46_368, 65_536] {
                for word in 0..3 {
                    let key = |index: u32| {
                        core::array::from_fn(|it| [7, index * stride][(it == word) as usize])
                    };
                    let looks = mean_search((0..count).map(key));
                    assert!(
                        looks < 1.5,
                        "{looks} for {count} at a stride of {stride} in word {word}"
                    );
                }
            }
        }
        assert!(mean_search((0..64_000).map(|it| [it / 1600 * 8, it / 40 % 40, it % 40])) < 1.5);
    }
}
