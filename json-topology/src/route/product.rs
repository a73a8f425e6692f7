//! Dimension order, for a network that is a Cartesian product, as meshes, tori and hypercubes are.
//!
//! A route that finishes with each dimension before it enters the next cannot deadlock between
//! dimensions, and spreads the load over all parallel links alike. The dimensions are found from
//! the network's squares, so a ring of four counts as two.

use super::graph::Graph;

/// Ranks the channels by dimension, and within one by `ranks`. None if there is only one dimension.
/// In a network that merely resembles a product, some vertex may be left with no climbing path.
pub(super) fn dimension_order(graph: &Graph, ranks: &[usize]) -> Option<Vec<usize>> {
    let dimensions = dimensions(graph);
    let mut order: Vec<_> = (0..ranks.len()).collect();
    order.sort_by_key(|&channel| (dimensions[channel], ranks[channel]));
    let mut ranks = vec![0; order.len()];
    order.iter().enumerate().for_each(|(rank, &channel)| ranks[channel] = rank);
    dimensions.iter().any(|&it| it != dimensions[0]).then_some(ranks)
}

/// By channel: the first channel of its dimension.
///
/// In a product, a turn from one dimension into another lies on exactly one square, which has no
/// diagonal and whose opposite sides share a dimension. Any other turn stays in its dimension.
fn dimensions(graph: &Graph) -> Vec<usize> {
    let mut classes = Classes((0..graph.channels.len()).collect());
    for origin in 0..graph.vertices.len() {
        let mut paths = Vec::new();
        for first in graph.exits(origin) {
            classes.join(first, graph.reverse(first));
            let seconds = graph.exits(graph.head(first)).filter(|&it| graph.head(it) != origin);
            paths.extend(seconds.map(|second| (graph.head(second), first, second)));
        }
        paths.sort_unstable();
        for to_one_vertex in paths.chunk_by(|a, b| a.0 == b.0) {
            match *to_one_vertex {
                [(end, a, b), (_, c, d)] if graph.neighbours(origin).all(|it| it != end) => {
                    classes.join(a, d);
                    classes.join(b, c);
                }
                _ => to_one_vertex.iter().for_each(|&(_, a, b)| classes.join(a, b)),
            }
        }
    }
    (0..graph.channels.len()).map(|channel| classes.first(channel)).collect()
}

/// Disjoint sets of channels. Each channel names an earlier one of its set, and the first itself.
struct Classes(Vec<usize>);

impl Classes {
    fn first(&mut self, mut channel: usize) -> usize {
        while self.0[channel] != channel {
            self.0[channel] = self.0[self.0[channel]];
            channel = self.0[channel];
        }
        channel
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.first(a), self.first(b));
        self.0[a.max(b)] = a.min(b);
    }
}
