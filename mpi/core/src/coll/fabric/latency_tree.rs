//! The spanning tree for short data: the fewest rounds, over the fewest hops.
//!
//! A host can start its next message long before the last has arrived, so the quickest tree is wider
//! than a binomial one. The sizes of its subtrees are those that are optimal in the LogP model (Karp,
//! Sahay, Santos and Schauser). Each subtree gets hosts that are close to each other, by splitting
//! the hosts recursively, the farthest first. That follows about n log n routes for n hosts.

use alloc::vec;
use alloc::vec::Vec;

use super::cache::Cached;
use super::paths::{Time, at_rate};
use super::{Flow, Wiring};

/// The tree is made for messages of this length.
const BYTES: usize = 32;

pub struct LatencyTree {
    /// Each is a parent and a child. A parent's children are in falling order of their subtrees' sizes.
    edges: Vec<[u16; 2]>,
}

impl LatencyTree {
    pub(super) fn new(wiring: &Wiring, flow: Flow, root: Option<usize>) -> Self {
        let (costs, count) = (wiring.fabric.costs, wiring.hosts.len());
        let quickest = |parent: usize, child: usize| {
            let (from, to) = if flow == Flow::Up { (child, parent) } else { (parent, child) };
            let paths = wiring.paths(from, to).into_iter();
            let timed = paths.map(|path| (path.idle_time(costs, BYTES), path));
            timed.min_by_key(|it| it.0).expect("there is a path")
        };
        let time = |parent, child| if parent == child { 0 } else { quickest(parent, child).0 };
        let root = root.unwrap_or_else(|| centre(count, &time));
        let mut others: Vec<_> = (0..count).filter(|&host| host != root).collect();

        // Most edges join near hosts, so a message is taken to go one hop beyond the nearest.
        let nearest = others.iter().map(|&host| quickest(root, host)).min_by_key(|it| it.0);
        let (latency, path) = nearest.expect("there are several hosts");
        let (times, [_, hop]) = (path.times(costs, BYTES), path.link_times(costs, BYTES as u32));
        let reduce = if flow == Flow::Up { at_rate(BYTES, costs.reduce_rate) } else { 0 };
        let gap = if flow == Flow::Up { times.receive + reduce } else { times.send };
        let sizes = first_subtree_sizes(count, gap.max(1), (latency + hop + reduce).max(1));

        let mut edges = Vec::with_capacity(count - 1);
        let mut pending = vec![(root, &mut others[..])];
        while let Some((parent, hosts)) = pending.pop() {
            let Some(far) = hosts.iter().copied().max_by_key(|&it| time(parent, it)) else {
                continue;
            };
            // The subtree takes the hosts that lie most towards the farthest. The nearest leads it.
            hosts.sort_by_cached_key(|&it| time(far, it) as i64 - time(parent, it) as i64);
            let (subtree, rest) = hosts.split_at_mut(sizes[hosts.len()]);
            let nearest = (0..subtree.len()).min_by_key(|&it| time(parent, subtree[it]));
            subtree.swap(0, nearest.expect("a subtree has a host"));
            let child = subtree[0];
            edges.push([parent as u16, child as u16]);
            pending.extend([(parent, rest), (child, &mut subtree[1..])]);
        }
        Self { edges }
    }

    pub fn parent(&self, host: usize) -> Option<usize> {
        self.edges.iter().find(|edge| usize::from(edge[1]) == host).map(|edge| edge[0].into())
    }

    /// Those with the largest subtrees come first.
    pub fn children(&self, host: usize) -> impl DoubleEndedIterator<Item = usize> {
        let edges = self.edges.iter().filter(move |edge| usize::from(edge[0]) == host);
        edges.map(|edge| edge[1].into())
    }

    pub fn root(&self) -> usize {
        self.edges[0][0].into()
    }
}

impl Cached for LatencyTree {
    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.edges)
    }
}

/// A host midway between two that are far apart.
fn centre(count: usize, time: &dyn Fn(usize, usize) -> Time) -> usize {
    let farthest = |from| (0..count).max_by_key(|&to| time(from, to)).unwrap_or(0);
    let one = farthest(0);
    let other = farthest(one);
    (0..count).min_by_key(|&host| time(host, one).max(time(host, other))).unwrap_or(0)
}

/// For a host that must reach each number of others below `count`: how many its first child's subtree
/// should have. It can start a message every `gap`, and each takes `latency`.
fn first_subtree_sizes(count: usize, gap: Time, latency: Time) -> Vec<usize> {
    // The times of arrival in an endless tree, in order. They are those of the first child's subtree,
    // which is the same tree `latency` later, merged with those of the rest, which is `gap` later.
    let (mut arrivals, mut sizes) = (vec![0], vec![0]);
    let (mut first, mut rest) = (0, 1);
    while sizes.len() < count {
        let in_first = arrivals[first] + latency;
        match arrivals.get(rest).map(|it| it + gap).filter(|&in_rest| in_rest <= in_first) {
            Some(in_rest) => {
                arrivals.push(in_rest);
                rest += 1;
            }
            None => {
                arrivals.push(in_first);
                first += 1;
            }
        }
        sizes.push(first);
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subtrees_are_halves_or_fibonacci_numbers_as_the_latency_is_one_gap_or_two() {
        assert_eq!([1, 3, 7, 15].map(|others| first_subtree_sizes(16, 1, 1)[others]), [1, 2, 4, 8]);
        assert_eq!([2, 4, 7, 12].map(|others| first_subtree_sizes(16, 1, 2)[others]), [1, 2, 3, 5]);
    }
}
