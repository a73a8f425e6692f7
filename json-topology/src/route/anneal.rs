//! Choosing which turns to give up, before tables are thought of: simulated annealing finds the
//! ranking of the channels under which climbing paths are shortest, and least congested.

use super::congestion::CongestionPrices;
use super::graph::Graph;
use super::random::Random;
use super::ranking::{Distance, Ranking};
use super::traffic::HOP;

/// The temperature falls by a tenth from each stage to the next.
const STAGES: u64 = 32;

/// Ranks are spread this far apart, so that a channel can be put between any two.
const SPACING: usize = 1 << 12;

/// Prices follow the loads once in this many sweeps.
const SWEEPS_PER_PRICING: u64 = 4;

/// How often each channel moves within its gap, between two sweeps. That costs little, and lets
/// long chains of channels slide past each other.
const SLIDES: usize = 4;

/// The price of congestion goes with this power of the load, and is this percentage of the hops'.
const CONGESTION_POWER: u32 = 6;
const CONGESTION_PERCENT: i64 = 6;

/// Shortens the paths of `ranking`, by up to `sweeps` moves for each channel and about `steps` in all.
pub(super) fn anneal<'a>(
    graph: &'a Graph,
    ranking: &mut Ranking<'a, u8>,
    sweeps: u64,
    steps: u64,
    random: &mut Random,
) {
    Annealer::new(graph, ranking, random).run(sweeps, steps, |_, _| ());
}

/// Like [`anneal`], but busy channels count as longer meanwhile. Returns the channels' loads.
pub(super) fn anneal_balanced<'a>(
    graph: &'a Graph,
    ranking: &mut Ranking<'a, i16>,
    sweeps: u64,
    steps: u64,
    random: &mut Random,
) -> Vec<u32> {
    let channels = graph.channels.len();
    let mut congestion = CongestionPrices::new(channels, CONGESTION_POWER, CONGESTION_PERCENT);
    let mut loads = Vec::new();
    Annealer::new(graph, ranking, random).run(sweeps, steps, |annealer, sweep| {
        (0..SLIDES).for_each(|_| annealer.slide());
        if sweep.is_multiple_of(SWEEPS_PER_PRICING) {
            loads = annealer.ranking.loads();
            congestion.follow(&loads);
            annealer.ranking.set_prices(&congestion.prices);
        }
    });
    ranking.set_prices(&vec![HOP; channels]);
    loads
}

struct Annealer<'r, 'a, D> {
    graph: &'a Graph,
    ranking: &'r mut Ranking<'a, D>,
    random: &'r mut Random,
    /// By turn: the hops that giving it up would have added when last tried, slowly forgotten.
    /// Hopeless moves take the longest to evaluate, and this spares most of them.
    worth: Vec<i64>,
}

impl<'r, 'a, D: Distance> Annealer<'r, 'a, D> {
    fn new(graph: &'a Graph, ranking: &'r mut Ranking<'a, D>, random: &'r mut Random) -> Self {
        Self { graph, ranking, random, worth: vec![0; graph.turns.len()] }
    }

    /// `before_sweep` gets the number of the sweep within its stage.
    fn run(&mut self, sweeps: u64, steps: u64, mut before_sweep: impl FnMut(&mut Self, u64)) {
        // In 256ths of a hop. At first a move may well lengthen a path to every target.
        let mut temperature = self.graph.targets.len() as u64 * 384;
        for stage in 1..=STAGES {
            for sweep in 0..sweeps.div_ceil(STAGES) {
                if self.ranking.steps > steps * stage / STAGES {
                    break;
                }
                self.spread_ranks();
                before_sweep(self, sweep);
                (0..self.graph.channels.len()).for_each(|it| self.try_move(it, temperature));
            }
            temperature -= temperature / 10;
        }
    }

    fn spread_ranks(&mut self) {
        for (place, channel) in self.ranking.order().into_iter().enumerate() {
            self.ranking.nudge(channel, (place + 1) * SPACING);
        }
    }

    /// Each turn into or out of `channel`, with the rank of its other channel.
    fn related(&self, channel: usize) -> impl Iterator<Item = (usize, usize)> {
        let (graph, ranks) = (self.graph, self.ranking.ranks());
        let turns = graph.turns_after(channel).chain(graph.turns_before(channel));
        let turns = turns.filter(move |&(_, other)| other != graph.reverse(channel));
        turns.map(|(turn, other)| (turn, ranks[other]))
    }

    /// The nearest ranks below and above `rank` that `channel` shares a turn with.
    fn gap(&self, channel: usize, rank: usize) -> (usize, usize) {
        let top = (self.graph.channels.len() + 1) * SPACING;
        self.related(channel).fold((0, top), |(low, high), (_, it)| {
            (if it < rank { low.max(it) } else { low }, if it > rank { high.min(it) } else { high })
        })
    }

    /// Moves each channel within its gap, which changes no path.
    fn slide(&mut self) {
        for channel in 0..self.graph.channels.len() {
            let (low, high) = self.gap(channel, self.ranking.ranks()[channel]);
            self.ranking.nudge(channel, low + 1 + self.random.below(high - low - 1));
        }
        self.spread_ranks();
        self.ranking.steps += 24 * self.graph.channels.len() as u64;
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
        let count = self.related(channel).count();
        let choice = self.random.below(count + 1);
        let passed = self.related(channel).nth(choice);
        let (low, high) = match passed {
            Some((_, pivot)) if pivot > ranks[channel] => (pivot, self.gap(channel, pivot).1),
            Some((_, pivot)) => (self.gap(channel, pivot).0, pivot),
            None => self.gap(channel, ranks[channel]),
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
