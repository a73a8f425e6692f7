//! What must be given up to allow one more turn: a minimum cut of the cycles that it would close.

use super::graph::Graph;

/// The lightest set of turns that leaves no way from the exit of `turn` back to its entrance, if
/// that weighs less than `limit`. A turn of no weight is no way. (Edmonds and Karp's algorithm.)
pub(super) fn lightest(
    graph: &Graph,
    weights: &[i64],
    turn: usize,
    limit: i64,
    steps: &mut u64,
) -> Option<Vec<usize>> {
    let (sink, source) = graph.turns[turn];
    let mut flows = vec![0; weights.len()];
    let mut total = 0;
    loop {
        // For each channel that the search has reached, the turn by which it did.
        let mut reached_by = vec![None; graph.channels.len()];
        reached_by[source] = Some(turn);
        let mut reached = vec![source];
        let mut explored = 0;
        while let Some(&channel) = reached.get(explored).filter(|_| reached_by[sink].is_none()) {
            explored += 1;
            let forwards = graph.turns_after(channel).filter(|&(it, _)| flows[it] < weights[it]);
            let backwards = graph.turns_before(channel).filter(|&(it, _)| flows[it] > 0);
            for (by, next) in forwards.chain(backwards) {
                if reached_by[next].is_none() {
                    reached_by[next] = Some(by);
                    reached.push(next);
                }
            }
        }
        *steps += (12 * explored + weights.len() / 8) as u64;
        if reached_by[sink].is_none() {
            let onward = reached.iter().flat_map(|&channel| graph.turns_after(channel));
            let cut = onward.filter(|&(it, next)| weights[it] > 0 && reached_by[next].is_none());
            return Some(cut.map(|(it, _)| it).collect());
        }

        let mut path = Vec::new();
        let mut channel = sink;
        while let Some(by) = reached_by[channel].filter(|_| channel != source) {
            let (entrance, exit) = graph.turns[by];
            path.push((by, exit == channel));
            channel = if exit == channel { entrance } else { exit };
        }
        let room = |&(it, forwards): &(usize, bool)| {
            if forwards { weights[it] - flows[it] } else { flows[it] }
        };
        let amount = path.iter().map(room).min()?;
        total += amount;
        if total >= limit {
            return None;
        }
        for (by, forwards) in path {
            flows[by] += if forwards { amount } else { -amount };
        }
    }
}
