//! Choosing which turns to give up, before tables are thought of: simulated annealing finds the
//! ranking of the channels under which climbing paths are shortest.

use super::graph::Graph;
use super::random::Random;
use super::ranking::Ranking;

/// The temperature falls by a tenth from each stage to the next.
const STAGES: u64 = 32;

/// Ranks are spread this far apart, so that a channel can be put between any two.
const SPACING: usize = 1 << 12;

/// Improves `ranking` by up to `sweeps` moves for each channel, and about `steps` in all.
pub(super) fn anneal<'a>(
    graph: &'a Graph,
    ranking: &mut Ranking<'a>,
    sweeps: u64,
    steps: u64,
    random: &mut Random,
) {
    let mut annealer = Annealer { graph, ranking, random, worth: vec![0; graph.turns.len()] };
    // In 256ths of a hop. At first a move may well lengthen a path to every target.
    let mut temperature = graph.targets.len() as u64 * 384;
    for stage in 1..=STAGES {
        for _ in 0..sweeps.div_ceil(STAGES) {
            if annealer.ranking.steps > steps * stage / STAGES {
                break;
            }
            annealer.spread_ranks();
            (0..graph.channels.len()).for_each(|channel| annealer.try_move(channel, temperature));
        }
        temperature -= temperature / 10;
    }
}

struct Annealer<'r, 'a> {
    graph: &'a Graph,
    ranking: &'r mut Ranking<'a>,
    random: &'r mut Random,
    /// By turn: the hops that giving it up would have added when last tried, slowly forgotten.
    /// Hopeless moves take the longest to evaluate, and this spares most of them.
    worth: Vec<i64>,
}

impl Annealer<'_, '_> {
    fn spread_ranks(&mut self) {
        let mut order: Vec<_> = (0..self.graph.channels.len()).collect();
        order.sort_by_key(|&channel| self.ranking.ranks()[channel]);
        for (place, channel) in order.into_iter().enumerate() {
            self.ranking.nudge(channel, (place + 1) * SPACING);
        }
    }

    /// The hops that a move may add: about exponentially distributed, halving with each `temperature`.
    fn tolerance(&mut self, temperature: u64) -> i64 {
        let halvings = (self.random.below(1 << 24) as u32 | 1 << 24).trailing_zeros();
        let in_256ths = u64::from(halvings) * 256 + self.random.below(256) as u64;
        ((temperature * in_256ths) >> 16) as i64
    }

    /// Moves a channel just past one with which it shares a turn, or only within its present gap.
    fn try_move(&mut self, channel: usize, temperature: u64) {
        let graph = self.graph;
        let tolerance = self.tolerance(temperature);
        let ranks = self.ranking.ranks();
        let related = || {
            let turns = graph.turns_after(channel).chain(graph.turns_before(channel));
            let turns = turns.filter(|&(_, other)| other != graph.reverse(channel));
            turns.map(|(turn, other)| (turn, ranks[other]))
        };
        let count = related().count();
        let below =
            |at: usize| related().map(|(_, it)| it).filter(|&it| it < at).max().unwrap_or(0);
        let above = |at: usize| {
            let top = (ranks.len() + 1) * SPACING;
            related().map(|(_, it)| it).filter(|&it| it > at).min().unwrap_or(top)
        };
        let passed = related().nth(self.random.below(count + 1));
        let (low, high) = match passed {
            Some((_, pivot)) if pivot > ranks[channel] => (pivot, above(pivot)),
            Some((_, pivot)) => (below(pivot), pivot),
            None => (below(ranks[channel]), above(ranks[channel])),
        };
        let is_allowed = |turn: usize| ranks[graph.turns[turn].0] < ranks[graph.turns[turn].1];
        let lost = passed.map(|(turn, _)| turn).filter(|&turn| is_allowed(turn));
        self.ranking.steps += 16 + 6 * count as u64;
        if high < low + 2 {
            return;
        }
        let rank = low + 1 + self.random.below(high - low - 1);
        match lost {
            Some(turn) if self.worth[turn] > tolerance => {
                self.worth[turn] -= self.worth[turn] / 8 + 1
            }
            Some(turn) => {
                self.worth[turn] =
                    self.ranking.try_move(channel, rank, tolerance).err().unwrap_or(0);
            }
            None if passed.is_some() => _ = self.ranking.try_move(channel, rank, tolerance),
            None => self.ranking.nudge(channel, rank),
        }
    }
}
