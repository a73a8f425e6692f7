//! The initial routes, which are always valid: route along a spanning tree, numbered in preorder.
//!
//! A subtree's IDs are then one range, so a node needs an entry for each child and two for its
//! parent: five at most (Santoro and Khatib). And a tree has no cycle to deadlock on.

use super::graph::Graph;
use super::ids::Ids;
use super::random::Random;
use super::routes::Routes;

pub(super) struct Tree {
    root: usize,
    /// Each vertex's channel to its parent.
    up: Vec<usize>,
    depths: Vec<u16>,
    preorder: Vec<usize>,
}

impl Tree {
    /// A tree of shortest paths to `root`. Where a vertex has a choice of parents, it takes the one
    /// that already has the most below it: long limbs keep neighbours together.
    pub fn grow(graph: &Graph, root: usize, random: &mut Random) -> Self {
        let depths = graph.distances(root);
        let mut deepest_first = random.permutation(depths.len());
        deepest_first.sort_by_key(|&vertex| std::cmp::Reverse(depths[vertex]));
        let mut up = vec![0; depths.len()];
        let mut sizes = vec![1; depths.len()];
        let mut children = vec![Vec::new(); depths.len()];
        for vertex in deepest_first {
            let rootward =
                graph.exits(vertex).filter(|&it| depths[graph.head(it)] < depths[vertex]);
            if let Some(exit) = rootward.max_by_key(|&exit| sizes[graph.head(exit)]) {
                up[vertex] = exit;
                sizes[graph.head(exit)] += sizes[vertex];
                children[graph.head(exit)].push(vertex);
            }
        }
        let (mut preorder, mut pending) = (Vec::new(), vec![root]);
        while let Some(vertex) = pending.pop() {
            preorder.push(vertex);
            children[vertex].sort_by_key(|&child| std::cmp::Reverse(sizes[child]));
            pending.extend(&children[vertex]);
        }
        Self { root, up, depths, preorder }
    }

    pub fn routes(&self, graph: &Graph, ids: &Ids) -> Routes {
        let mut order = self.preorder.clone();
        order.retain(|vertex| graph.targets.binary_search(vertex).is_ok());
        Routes::new(&ids.propose(graph, &order), |target| {
            let mut exits = self.up.clone();
            let mut vertex = target;
            while vertex != self.root {
                let parent = graph.head(self.up[vertex]);
                exits[parent] = graph.reverse(self.up[vertex]);
                vertex = parent;
            }
            exits
        })
    }

    /// Ranks for the channels by the up*/down* rule of Autonet: a route climbs if it never goes
    /// away from the root and then back towards it. The tree's own routes do.
    pub fn up_down_ranks(&self, graph: &Graph) -> Vec<usize> {
        let count = self.depths.len();
        let depth = |vertex: usize| usize::from(self.depths[vertex]) * count + vertex;
        let rank = |channel: usize| {
            let (from, to) = (depth(graph.tail(channel)), depth(graph.head(channel)));
            if to < from { count * count - from } else { count * count + to }
        };
        (0..graph.channels.len()).map(rank).collect()
    }
}
