//! The hang report: `mpirun` asks every rank what it is waiting for, and prints the answers and what
//! follows from them. SIGURG, SIGQUIT and `--timeout` trigger it.

mod analysis;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use k2mpi_runtime::SYMBOLS_TIMEOUT;
use k2mpi_runtime::control::{RankReport, Stage, rank_list};

use super::rank_states::RankState;

/// A rank that waits inside MPI answers at once. A rank that takes longer than this is outside MPI.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// The most hosts that are named for a group of ranks.
const HOSTS: usize = 4;

/// The collection of the ranks' answers.
#[derive(Default)]
pub struct HangReport {
    /// By rank.
    pub answers: BTreeMap<u32, RankReport>,
    /// Set while answers are awaited.
    asked_at: Option<Instant>,
}

impl HangReport {
    /// Starts a new collection. The caller sends the question.
    pub fn begin(&mut self) {
        self.answers.clear();
        self.asked_at.get_or_insert(Instant::now());
    }

    /// When to stop waiting. A rank that has answered gets more time to look up its callers.
    pub fn deadline(&self) -> Option<Instant> {
        let more = if self.awaits_callers() { SYMBOLS_TIMEOUT } else { Duration::ZERO };
        Some(self.asked_at? + ANSWER_TIMEOUT + more)
    }

    fn awaits_callers(&self) -> bool {
        self.answers.values().any(|it| it.callers.is_none())
    }

    /// The report, once every rank has answered or the deadline has passed. It is empty if no rank
    /// is left between `MPI_Init` and its exit.
    pub fn finish(&mut self, ranks: &[RankState]) -> Option<String> {
        let deadline = self.deadline()?;
        self.answers.retain(|&rank, _| ranks[rank as usize].end.is_none());
        let called_init = |state: &RankState| state.stage != Stage::Started;
        let all_called_init = ranks.iter().all(called_init);
        let mut running = ranks.iter().zip(0..).filter(|(state, _)| state.end.is_none());
        let is_awaited = running.clone().any(|(_, rank)| !self.answers.contains_key(&rank));
        if Instant::now() < deadline && all_called_init && (is_awaited || self.awaits_callers()) {
            return None;
        }
        self.asked_at = None;
        if !running.any(|(state, _)| called_init(state)) {
            return Some(String::new());
        }
        let places = ranks.iter().zip(0..).map(|(state, rank)| {
            let place = match self.answers.get(&rank) {
                _ if state.end.is_some() => Place::new(["has", "have"], "ended"),
                _ if state.awaits_round => Place::new(
                    ["is in MPI_Init of its", "are in MPI_Init of their"],
                    "next program",
                ),
                Some(answer) => Place::of(answer),
                None if !called_init(state) => Place::new(["has", "have"], "not called MPI_Init"),
                None if !all_called_init => Place::new(["is", "are"], "in MPI_Init"),
                None => Place::new(
                    ["does not answer: it is", "do not answer: they are"],
                    "computing, or blocked outside MPI",
                ),
            };
            (rank, place)
        });
        let groups =
            group_ranks(places).into_iter().map(|(place, group)| place.describe(&group, ranks));
        let lines = groups.chain(analysis::findings(&self.answers));
        Some(lines.fold("mpirun: where the ranks are:".into(), |text, it| text + "\n  " + &it))
    }
}

/// Gathers the ranks that have equal values. The groups are in the order of their first ranks.
fn group_ranks<T: Ord>(values: impl Iterator<Item = (u32, T)>) -> Vec<(T, Vec<u32>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    values.for_each(|(rank, value)| groups.entry(value).or_default().push(rank));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, ranks)| ranks[0]);
    groups
}

/// What the report says of a rank.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place<'a> {
    /// For one rank, and for several.
    verb: [&'static str; 2],
    complement: String,
    operations: &'a [String],
    callers: &'a [String],
}

impl<'a> Place<'a> {
    fn new(verb: [&'static str; 2], complement: &str) -> Self {
        Self { verb, complement: complement.into(), operations: &[], callers: &[] }
    }

    fn of(answer: &'a RankReport) -> Self {
        let call = answer.call.as_deref().unwrap_or("MPI");
        let polling = if answer.is_polling { ", polling" } else { "" };
        Self {
            verb: ["is", "are"],
            complement: format!("in {call}{polling}"),
            operations: &answer.operations,
            callers: answer.callers.as_deref().unwrap_or_default(),
        }
    }

    fn describe(&self, group: &[u32], ranks: &[RankState]) -> String {
        let hosts = BTreeSet::from_iter(group.iter().map(|&it| ranks[it as usize].host.as_str()));
        let hosts = match hosts.len() {
            ..=HOSTS => Vec::from_iter(hosts).join(","),
            count => format!("{count} hosts"),
        };
        let (verb, each) =
            if group.len() == 1 { (self.verb[0], "") } else { (self.verb[1], "each ") };
        let mut text = format!("{} on {hosts} {verb} {}", rank_list(group), self.complement);
        for line in self.operations {
            let each = if line.starts_with("and ") { "" } else { each };
            text += &format!("\n    {each}{line}");
        }
        text.extend(self.callers.iter().map(|it| format!("\n    called from {it}")));
        text
    }
}
