//! Locality: how a communicator's ranks are grouped by node, and the nodes by module.

use alloc::boxed::Box;
use alloc::collections::BinaryHeap;
use alloc::vec::Vec;

use super::fabric::Wiring;

/// How the ranks of a team are placed.
#[derive(Clone, Copy, Debug)]
pub enum Locality<'a> {
    /// Nothing is known that an algorithm could use.
    Flat,
    /// All are on one node, and the call may use their shared memory.
    Shm,
    /// Each is in a different module. Consecutive ranks are likely to be adjacent on the fabric.
    Modules,
    /// Rank i is the only one on host i of this wiring.
    Hosts(&'a Wiring),
    /// They form groups.
    Hierarchical {
        /// The groups.
        level: &'a Hierarchy,
        /// Whether the locality of the caller's group is [`Locality::Shm`].
        has_shm: bool,
    },
}

/// A team's ranks, grouped by node or by module, and the levels above that.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    /// The ranks, group after group.
    pub(super) order: Box<[usize]>,
    /// The index in `order` at which each group starts, and then the end of the last.
    starts: Box<[usize]>,
    group_of: Box<[u32]>,
    groups_are_modules: bool,
    /// The next level, which groups a team of one leader from each of these groups.
    above: Option<Box<Hierarchy>>,
}

impl Hierarchy {
    /// The lowest level for ranks with these modules and nodes. `None` if all share one node, or if
    /// each has its own node in one module.
    pub fn of(places: &[(u32, &str)]) -> Option<Self> {
        let by_place = ranks_by(places);
        let mut first_on_node = alloc::vec![0; places.len()];
        for node in by_place.chunk_by(|&a, &b| places[a] == places[b]) {
            node.iter().for_each(|&rank| first_on_node[rank] = node[0] as u32);
        }
        let nodes = Self::by_key(&first_on_node, false)?;
        let modules: Vec<_> = nodes.groups().map(|node| places[node[0]].0).collect();
        let modules = Self::by_key(&modules, true);
        match nodes.is_trivial() {
            true => modules,
            false => Some(Self { above: modules.map(Box::new), ..nodes }),
        }
    }

    /// A group for each distinct key, in the order of the keys. `None` if there is only one.
    pub(super) fn by_key(keys: &[u32], groups_are_modules: bool) -> Option<Self> {
        let order = ranks_by(keys);
        let (mut starts, mut group_of) = (alloc::vec![0], alloc::vec![0; keys.len()]);
        for (index, group) in order.chunk_by(|&a, &b| keys[a] == keys[b]).enumerate() {
            group.iter().for_each(|&rank| group_of[rank] = index as u32);
            starts.push(starts[index] + group.len());
        }
        let (order, starts, group_of) = (order.into(), starts.into(), group_of.into());
        Some(Self { order, starts, group_of, groups_are_modules, above: None })
            .filter(|level| level.count() > 1)
    }

    /// The ranks on the node of `rank`, including it. Empty if the groups are modules, which at the
    /// lowest level means that every rank is alone on its node.
    pub(super) fn node_of(&self, rank: usize) -> &[usize] {
        if self.groups_are_modules { &[] } else { self.group(self.group_of(rank)) }
    }

    pub(super) fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn group_of(&self, rank: usize) -> usize {
        self.group_of[rank] as usize
    }

    /// The range of a group in [`Hierarchy::order`].
    pub(super) fn span(&self, group: usize) -> core::ops::Range<usize> {
        self.starts[group]..self.starts[group + 1]
    }

    /// A group's ranks, in rising order.
    pub(super) fn group(&self, group: usize) -> &[usize] {
        &self.order[self.span(group)]
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &[usize]> {
        (0..self.count()).map(|group| self.group(group))
    }

    /// Whether every group consists of consecutive ranks, and the groups are in rank order.
    pub(super) fn is_in_order(&self) -> bool {
        self.order.is_sorted()
    }

    /// Whether every rank is alone in its group.
    pub(super) fn is_trivial(&self) -> bool {
        self.count() == self.order.len()
    }

    /// The locality of the team of leaders.
    pub(super) fn above(&self) -> Locality<'_> {
        match &self.above {
            Some(level) => Locality::Hierarchical { level, has_shm: false },
            None if self.groups_are_modules => Locality::Modules,
            None => Locality::Flat,
        }
    }
}

/// The ranks sorted by key, then by rank. A heap takes a tenth of the code of a sort, which matters
/// in firmware.
fn ranks_by(keys: &[impl Ord]) -> Vec<usize> {
    let heap: BinaryHeap<_> = keys.iter().zip(0..).collect();
    heap.into_sorted_vec().into_iter().map(|(_, rank)| rank).collect()
}
