//! Choosing the turns that requests may take. If those form no cycle, nothing can deadlock.

use std::cmp::Reverse;

use super::cut;
use super::graph::Graph;
use super::random::Random;

/// By turn: whether it climbs in `ranks`.
pub(super) fn climbing(graph: &Graph, ranks: &[usize]) -> Vec<bool> {
    let climbs = |(turn, &(entrance, exit)): (usize, &(usize, usize))| {
        !graph.is_u_turn(turn) && ranks[entrance] < ranks[exit]
    };
    graph.turns.iter().enumerate().map(climbs).collect()
}

/// Keeps all of `allowed`, and adds what else fits, heaviest first.
pub(super) fn extend(
    graph: &Graph,
    allowed: &[bool],
    weights: &[i64],
    random: &mut Random,
    steps: &mut u64,
) -> Vec<bool> {
    let mut wanted = random.permutation(graph.turns.len());
    wanted.sort_by_key(|&turn| Reverse((allowed[turn], weights[turn])));
    allow_in_order(graph, &wanted, steps)
}

/// Allows each turn that outweighs those it would displace. What room is left goes to turns of no
/// weight: mostly the same as before, with a few others on trial.
pub(super) fn revise(
    graph: &Graph,
    allowed: &[bool],
    weights: &[i64],
    random: &mut Random,
    steps: &mut u64,
) -> Vec<bool> {
    let mut wanted = random.permutation(graph.turns.len());
    wanted.sort_by_key(|&turn| Reverse(weights[turn]));
    let mut kept: Vec<_> =
        weights.iter().zip(allowed).map(|(&it, &is)| if is { it } else { 0 }).collect();
    for &turn in wanted.iter().take_while(|&&turn| weights[turn] > 0) {
        if !allowed[turn]
            && !graph.is_u_turn(turn)
            && let Some(displaced) = cut::lightest(graph, &kept, turn, weights[turn], steps)
        {
            displaced.into_iter().for_each(|other| kept[other] = 0);
            kept[turn] = weights[turn];
        }
    }
    wanted.sort_by_cached_key(|&turn| {
        let on_trial = random.below(8) == 0;
        Reverse((kept[turn], weights[turn], allowed[turn] != on_trial))
    });
    allow_in_order(graph, &wanted, steps)
}

/// Allows each turn in `wanted`, most wanted first, unless it would close a cycle.
///
/// The channels are kept in an order in which every allowed turn climbs, so that most turns are
/// settled by one comparison (Pearce and Kelly's dynamic topological sort).
fn allow_in_order(graph: &Graph, wanted: &[usize], steps: &mut u64) -> Vec<bool> {
    let channels = graph.channels.len();
    let mut order = Order {
        graph,
        allowed: vec![false; graph.turns.len()],
        ranks: (0..channels).collect(),
        seen: vec![false; channels],
        ahead: Vec::new(),
        behind: Vec::new(),
        freed: Vec::new(),
    };
    for &turn in wanted {
        let (entrance, exit) = graph.turns[turn];
        if !graph.is_u_turn(turn) {
            order.allowed[turn] = order.put_before(entrance, exit);
            *steps += 16 * (2 + order.ahead.len() + order.behind.len()) as u64;
        }
    }
    order.allowed
}

struct Order<'a> {
    graph: &'a Graph,
    allowed: Vec<bool>,
    /// By channel.
    ranks: Vec<usize>,
    seen: Vec<bool>,
    ahead: Vec<usize>,
    behind: Vec<usize>,
    freed: Vec<usize>,
}

impl Order<'_> {
    /// Reorders the channels so that `entrance` ranks below `exit`, unless `exit` leads to it.
    fn put_before(&mut self, entrance: usize, exit: usize) -> bool {
        let Self { graph, allowed, ranks, seen, ahead, behind, freed } = self;
        ahead.clear();
        behind.clear();
        let between = ranks[exit]..=ranks[entrance];
        if between.is_empty() {
            return true;
        }
        let mut enters =
            |it: usize| between.contains(&ranks[it]) && !std::mem::replace(&mut seen[it], true);

        ahead.push(exit);
        let mut explored = 0;
        let mut closes_cycle = false;
        while let Some(&channel) = ahead.get(explored).filter(|_| !closes_cycle) {
            explored += 1;
            for (turn, next) in graph.turns_after(channel) {
                if allowed[turn] && enters(next) {
                    ahead.push(next);
                    closes_cycle |= next == entrance;
                }
            }
        }
        behind.extend((!closes_cycle).then_some(entrance));
        let mut explored = 0;
        while let Some(&channel) = behind.get(explored) {
            explored += 1;
            let allowed_turns = graph.turns_before(channel).filter(|&(turn, _)| allowed[turn]);
            behind.extend(allowed_turns.map(|(_, before)| before).filter(|&before| enters(before)));
        }
        ahead.iter().chain(&*behind).for_each(|&channel| seen[channel] = false);
        if closes_cycle {
            return false;
        }

        behind.sort_unstable_by_key(|&channel| ranks[channel]);
        ahead.sort_unstable_by_key(|&channel| ranks[channel]);
        freed.clear();
        freed.extend(behind.iter().chain(&*ahead).map(|&channel| ranks[channel]));
        freed.sort_unstable();
        for (&channel, &rank) in behind.iter().chain(&*ahead).zip(&*freed) {
            ranks[channel] = rank;
        }
        true
    }
}
