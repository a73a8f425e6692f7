//! How a communicator's ranks fall into nodes, and those into modules.

use alloc::boxed::Box;
use alloc::collections::BinaryHeap;
use alloc::vec::Vec;

/// What lies between the ranks of a team.
#[derive(Clone, Copy, Debug, Default)]
pub enum Spread<'a> {
    /// Nothing that is known, or worth knowing.
    #[default]
    Flat,
    /// They are on one node, and the call may use the memory that they share.
    Shared,
    /// Each is in another module, and neighbours in rank are likely to be neighbours on the fabric.
    Modules,
    /// They fall into groups.
    Nested {
        /// The groups.
        level: &'a Level,
        /// Whether the caller's is [`Spread::Shared`].
        is_shared: bool,
    },
}

/// A team's ranks, divided into groups whose members are close to each other.
#[derive(Debug)]
pub struct Level {
    /// The ranks, group after group.
    order: Box<[usize]>,
    /// Where in that order each group starts, and where the last ends.
    starts: Box<[usize]>,
    group_of: Box<[u32]>,
    is_of_modules: bool,
    /// How a team of one rank from each group divides in its turn.
    above: Option<Box<Level>>,
}

impl Level {
    /// The lowest level of ranks with these modules and nodes, unless they have no hierarchy.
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

    /// A group for each key, in their order, unless there is only one.
    fn by_key(keys: &[u32], is_of_modules: bool) -> Option<Self> {
        let order = ranks_by(keys);
        let (mut starts, mut group_of) = (alloc::vec![0], alloc::vec![0; keys.len()]);
        for (index, group) in order.chunk_by(|&a, &b| keys[a] == keys[b]).enumerate() {
            group.iter().for_each(|&rank| group_of[rank] = index as u32);
            starts.push(starts[index] + group.len());
        }
        let (order, starts, group_of) = (order.into(), starts.into(), group_of.into());
        Some(Self { order, starts, group_of, is_of_modules, above: None })
            .filter(|level| level.count() > 1)
    }

    /// The ranks that share a node with `rank`, itself included, if this level tells.
    pub(crate) fn node_of(&self, rank: usize) -> &[usize] {
        if self.is_of_modules { &[] } else { self.group(self.group_of(rank)) }
    }

    pub(super) fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn group_of(&self, rank: usize) -> usize {
        self.group_of[rank] as usize
    }

    /// Where a group lies in [`Level::order`].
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

    /// The ranks, group after group.
    pub(super) fn order(&self) -> &[usize] {
        &self.order
    }

    /// Whether that is the order of rank.
    pub(super) fn is_in_order(&self) -> bool {
        self.order.is_sorted()
    }

    /// Whether every rank is alone in its group.
    pub(super) fn is_trivial(&self) -> bool {
        self.count() == self.order.len()
    }

    /// The spread of a team of one rank from each group.
    pub(super) fn above(&self) -> Spread<'_> {
        match &self.above {
            Some(level) => Spread::Nested { level, is_shared: false },
            None if self.is_of_modules => Spread::Modules,
            None => Spread::Flat,
        }
    }
}

/// The ranks in the order of their keys, and then their own. A heap is a tenth of a sort's code.
fn ranks_by(keys: &[impl Ord]) -> Vec<usize> {
    let heap: BinaryHeap<_> = keys.iter().zip(0..).collect();
    heap.into_sorted_vec().into_iter().map(|(_, rank)| rank).collect()
}
