//! The hang report: `mpirun` asks every rank what it is waiting for, and prints the answers and any
//! deadlock among them. SIGURG, SIGQUIT and `--timeout` trigger it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k2mpi_runtime::control::Stage;

use super::rank_states::RankState;

/// A rank that waits inside MPI answers at once. A rank that takes longer than this is outside MPI.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// The collection of the ranks' answers.
#[derive(Default)]
pub struct HangReport {
    /// By rank: its description of what it is doing, and the peer that it waits for, if only one.
    pub answers: BTreeMap<u32, (String, Option<u32>)>,
    /// Set while answers are awaited.
    pub deadline: Option<Instant>,
}

impl HangReport {
    /// Starts a new collection. The caller sends the question.
    pub fn begin(&mut self) {
        self.answers.clear();
        self.deadline.get_or_insert(Instant::now() + ANSWER_TIMEOUT);
    }

    /// The report, once every rank has answered or the deadline has passed. It is empty if no rank
    /// is left between `MPI_Init` and its exit.
    pub fn finish(&mut self, ranks: &[RankState]) -> Option<String> {
        let deadline = self.deadline?;
        let called_init = |state: &RankState| state.stage != Stage::Started;
        let all_called_init = ranks.iter().all(called_init);
        let mut running = ranks.iter().zip(0..).filter(|(state, _)| state.end.is_none());
        let is_awaited = running.clone().any(|(_, rank)| !self.answers.contains_key(&rank));
        if Instant::now() < deadline && all_called_init && is_awaited {
            return None;
        }
        self.deadline = None;
        if !running.any(|(state, _)| called_init(state)) {
            return Some(String::new());
        }
        let lines = ranks.iter().zip(0..).map(|(state, rank)| {
            let text = match self.answers.get(&rank) {
                _ if state.end.is_some() => "has ended",
                _ if state.awaits_round => "is in MPI_Init of its next program",
                Some((text, _)) => text,
                None if !called_init(state) => "has not called MPI_Init",
                None if !all_called_init => "is in MPI_Init",
                None => "does not answer: it is computing, or blocked outside MPI",
            };
            format!("\n  rank {rank} on {} {}", state.host, text.replace('\n', "\n    "))
        });
        let cycle = self.deadlock_cycle().map(|ranks| {
            let ranks: Vec<_> = ranks.iter().chain(&ranks[..1]).map(u32::to_string).collect();
            format!("\n  each of these waits only for the next: {}", ranks.join(" -> "))
        });
        Some(format!("mpirun: where the ranks are:{}", lines.chain(cycle).collect::<String>()))
    }

    /// A cycle in the wait-for graph: ranks each of which waits only for the next.
    fn deadlock_cycle(&self) -> Option<Vec<u32>> {
        let awaited = |rank: &u32| self.answers.get(rank)?.1;
        let mut reached_from = BTreeMap::new();
        let on_cycle = self.answers.keys().find_map(|&start| {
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
