//! A sorted map with a fifth of the code of a `BTreeMap`, which firmware has no room for.

use alloc::vec::Vec;

/// The most entries in a leaf, and so the most that one change moves.
const LEAF: usize = 128;

/// A B-tree of two levels, whose root has no limit. Only a lone leaf is ever empty.
pub(super) struct SortedMap<K, V>(Vec<Vec<(K, V)>>);

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + Ord, V> SortedMap<K, V> {
    /// The leaf that `key` belongs in, and the index there of the first key that is not less.
    fn place(&self, key: K) -> Option<(usize, usize)> {
        let (_, others) = self.0.split_last()?;
        let leaf = others.partition_point(|leaf| leaf.last().is_some_and(|last| last.0 < key));
        Some((leaf, self.0[leaf].partition_point(|entry| entry.0 < key)))
    }

    /// The first entry whose key is at least `key`.
    pub fn first_from(&self, key: K) -> Option<&(K, V)> {
        self.place(key).and_then(|(leaf, index)| self.0[leaf].get(index))
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.first_from(key).filter(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let (at, index) = self.place(key).unwrap_or_else(|| {
            self.0.insert(0, Vec::new());
            (0, 0)
        });
        let leaf = &mut self.0[at];
        match leaf.get_mut(index) {
            Some(entry) if entry.0 == key => entry.1 = value,
            _ => leaf.insert(index, (key, value)),
        }
        if leaf.len() > LEAF {
            let upper = leaf.split_off(LEAF / 2);
            self.0.insert(at + 1, upper);
        }
    }

    pub fn remove(&mut self, key: K) {
        let Some((at, index)) = self.place(key) else { return };
        let leaf = &mut self.0[at];
        if leaf.get(index).is_some_and(|entry| entry.0 == key) {
            leaf.remove(index);
            if leaf.is_empty() && self.0.len() > 1 {
                self.0.remove(at);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeMap;

    use rand_xoshiro::Xoshiro256PlusPlus;
    use rand_xoshiro::rand_core::{RngCore, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_the_standard_map_as_it_grows_and_empties() {
        const KEYS: u32 = 2000;
        let (mut ours, mut theirs) = (SortedMap::default(), BTreeMap::new());
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for step in 0..100_000 {
            let [key, probe, choice] = [KEYS, KEYS, 4].map(|range| random.next_u32() % range);
            if step / 25_000 % 2 == 0 && choice > 0 {
                ours.insert(key, step);
                theirs.insert(key, step);
            } else {
                ours.remove(key);
                theirs.remove(&key);
            }
            let first = theirs.range(probe..).next().map(|(&key, &value)| (key, value));
            assert_eq!(ours.first_from(probe), first.as_ref());
            assert_eq!(ours.get(probe), theirs.get(&probe));
        }
        assert_eq!(ours.0.len(), 1);
    }
}
