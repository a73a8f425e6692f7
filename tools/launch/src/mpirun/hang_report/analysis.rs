//! What follows from the ranks' answers together: collectives that some ranks have not reached or
//! disagree on, the holders of awaited locks, and deadlock.

use std::collections::BTreeMap;

use k2mpi_runtime::control::{CollectiveReport, ObjectReport, RankReport, rank_list};

use super::group_ranks;

/// A line for each conclusion.
pub fn findings(answers: &BTreeMap<u32, RankReport>) -> Vec<String> {
    let mut objects = BTreeMap::<_, Vec<View>>::new();
    for (&rank, answer) in answers {
        answer.objects.iter().for_each(|it| objects.entry(it.id).or_default().push((rank, it)));
    }
    let mut analysis = Analysis {
        lines: Vec::new(),
        awaited: answers.iter().filter_map(|(&rank, it)| Some((rank, it.awaited?))).collect(),
    };
    for views in objects.values() {
        analysis.compare_collectives(views);
        analysis.find_lock_holders(views);
    }
    let cycle = analysis.deadlock_cycle().map(|ranks| {
        let ranks: Vec<_> = ranks.iter().chain(&ranks[..1]).map(u32::to_string).collect();
        format!("each of these waits only for the next: {}", ranks.join(" -> "))
    });
    analysis.lines.into_iter().chain(cycle).collect()
}

/// A rank, and its state on one object.
type View<'a> = (u32, &'a ObjectReport);

struct Analysis {
    lines: Vec<String>,
    /// The wait-for graph, of the ranks that wait for just one other.
    awaited: BTreeMap<u32, u32>,
}

fn ranks_where(views: &[View], condition: impl Fn(&ObjectReport) -> bool) -> Vec<u32> {
    views.iter().filter(|(_, state)| condition(state)).map(|it| it.0).collect()
}

/// `ranks`, and the form of `verb` that agrees with them.
fn subject(ranks: &[u32], verb: [&str; 2]) -> String {
    format!("{} {}", rank_list(ranks), verb[usize::from(ranks.len() > 1)])
}

impl Analysis {
    /// Examines the earliest collective on an object that any rank waits in.
    fn compare_collectives(&mut self, views: &[View]) {
        let waits = views.iter().filter_map(|(_, state)| Some((state.waits_in?, &state.label)));
        let Some((number, label)) = waits.min() else { return };
        let waiting = ranks_where(views, |it| it.waits_in == Some(number));
        let absent = ranks_where(views, |it| it.waits_in.is_none() && it.sequence <= number);
        if !absent.is_empty() {
            let [waiters, others] =
                [subject(&waiting, ["waits", "wait"]), subject(&absent, ["has", "have"])];
            self.lines
                .push(format!("on {label}, {waiters} in a collective that {others} not called"));
            self.note_waits(&waiting, &absent);
        }

        let calls = views.iter().filter_map(|&(rank, state)| {
            state.latest.as_ref().filter(|it| it.0 == number).map(|(_, call)| (rank, call))
        });
        let calls: Vec<_> = calls.collect();
        let differences = |verb, value: fn(&CollectiveReport) -> Option<String>| {
            let groups =
                group_ranks(calls.iter().filter_map(|&(rank, it)| Some((rank, value(it)?))));
            let parts =
                groups.iter().map(|(value, ranks)| format!("{} {value}", subject(ranks, verb)));
            (groups.len() > 1).then(|| Vec::from_iter(parts).join("; "))
        };
        if let Some(list) =
            differences(["has called", "have called"], |it| Some(it.operation.clone()))
        {
            return self
                .lines
                .push(format!("on {label}, the ranks are in different collectives: {list}"));
        }
        let roots = differences(["gives", "give"], |it| Some(format!("root {}", it.root?)));
        let counts = differences(["gives", "give"], |it| Some(format!("{} bytes", it.bytes?)));
        for (what, list) in [("root", roots), ("count", counts)] {
            self.lines.extend(
                list.map(|it| format!("on {label}, the ranks disagree on the {what}: {it}")),
            );
        }
    }

    fn find_lock_holders(&mut self, views: &[View]) {
        let waits =
            views.iter().filter_map(|&(rank, it)| Some((rank, (it.awaited_lock?, &it.label))));
        for ((target, label), waiting) in group_ranks(waits) {
            let holders = ranks_where(views, |it| it.held_locks.contains(&target));
            // A waiter's message to the target does not mean that the target holds it up.
            waiting.iter().for_each(|rank| _ = self.awaited.remove(rank));
            if !holders.is_empty() {
                let [waiters, others] =
                    [subject(&waiting, ["waits", "wait"]), subject(&holders, ["holds", "hold"])];
                self.lines.push(format!(
                    "on {label}, {waiters} for the lock of rank {target}, which {others}"
                ));
                self.note_waits(&waiting, &holders);
            }
        }
    }

    /// Notes that each of `waiting` waits for all of `others`.
    fn note_waits(&mut self, waiting: &[u32], others: &[u32]) {
        if let [other] = *others {
            self.awaited.extend(waiting.iter().map(|&rank| (rank, other)));
        }
    }

    /// A cycle in the wait-for graph: ranks each of which waits only for the next.
    fn deadlock_cycle(&self) -> Option<Vec<u32>> {
        let awaited = |rank: &u32| self.awaited.get(rank).copied();
        let mut reached_from = BTreeMap::new();
        let on_cycle = self.awaited.keys().find_map(|&start| {
            let mut path = std::iter::successors(Some(start), awaited);
            let seen = path.find(|&rank| {
                reached_from.contains_key(&rank) || reached_from.insert(rank, start).is_some()
            })?;
            (reached_from[&seen] == start).then_some(seen)
        })?;
        let next = |rank: &u32| awaited(rank).filter(|&next| next != on_cycle);
        Some(std::iter::successors(Some(on_cycle), next).collect())
    }
}
