//! The ambitious initial routes: the shortest paths that a ranking of the channels allows, with IDs
//! numbered to suit them. They need too many table entries at first, which the negotiation then
//! corrects.

use super::graph::Graph;
use super::ids::Ids;
use super::numbering::TourCosts;
use super::random::Random;
use super::ranking::{Distance, Ranking};
use super::routes::Routes;

/// A bit for each channel: whether it starts one of its vertex's shortest paths to some target.
struct BestExits(Vec<u64>);

impl BestExits {
    /// `target` counts among the graph's targets.
    fn new(graph: &Graph, ranking: &Ranking<impl Distance>, target: usize) -> Self {
        let mut bits = vec![0; graph.channels.len().div_ceil(64)];
        let distance = |exit| ranking.distance(exit, target);
        for vertex in (0..graph.vertices.len()).filter(|&vertex| vertex != graph.targets[target]) {
            let least = graph.exits(vertex).map(distance).min();
            for exit in graph.exits(vertex).filter(|&exit| Some(distance(exit)) == least) {
                bits[exit / 64] |= 1 << (exit % 64);
            }
        }
        Self(bits)
    }

    fn has(&self, exit: usize) -> bool {
        self.0[exit / 64] >> (exit % 64) & 1 == 1
    }

    fn differences(&self, other: &Self) -> i32 {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| (ours ^ theirs).count_ones() as i32).sum()
    }
}

/// `ranking` must leave a path from every vertex to every target.
pub(super) fn routes(
    graph: &Graph,
    ranking: &Ranking<impl Distance>,
    ids: &Ids,
    random: &mut Random,
) -> Routes {
    let best: Vec<_> =
        (0..graph.targets.len()).map(|it| BestExits::new(graph, ranking, it)).collect();
    let order = TourCosts::new(best.len(), |a, b| best[a].differences(&best[b])).order(random);
    let numbering =
        ids.propose(graph, &order.iter().map(|&it| graph.targets[it]).collect::<Vec<_>>());
    let best_of =
        |&(_, target): &(u16, usize)| &best[graph.targets.partition_point(|&it| it < target)];
    let columns: Vec<_> = numbering.iter().map(best_of).collect();

    // Each vertex keeps an exit while that is among the best, then takes the longest-lasting.
    let mut ranges = vec![(0, 0); graph.vertices.len()];
    let mut column = 0;
    Routes::new(&numbering, |_| {
        for (vertex, range) in ranges.iter_mut().enumerate().filter(|(_, (end, _))| *end == column)
        {
            let end_with = |exit: usize| {
                let suits = |at: usize| columns[at].has(exit) || numbering[at].1 == vertex;
                (column..columns.len()).find(|&at| !suits(at)).unwrap_or(columns.len())
            };
            *range =
                graph.exits(vertex).map(|exit| (end_with(exit), exit)).max().unwrap_or_default();
        }
        column += 1;
        ranges.iter().map(|&(_, exit)| exit).collect()
    })
}
