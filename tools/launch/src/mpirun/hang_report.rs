//! Finding a hang: asking every rank where it is, and putting the answers together.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k2mpi_runtime::control::Request;

use crate::tree::Event;

/// A rank that waits in MPI answers at once. One that has not by now is somewhere else.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct HangReport {
    ranks: Vec<RankEntry>,
    /// Set while answers are awaited.
    deadline: Option<Instant>,
}

struct RankEntry {
    host: String,
    has_joined: bool,
    has_ended: bool,
    /// What it says, and the one rank that it waits for.
    answer: Option<(String, Option<u32>)>,
}

impl HangReport {
    /// `hosts` has the host of each rank.
    pub fn new(hosts: &[&str]) -> Self {
        let entry = |&host: &&str| RankEntry {
            host: host.into(),
            has_joined: false,
            has_ended: false,
            answer: None,
        };
        Self { ranks: hosts.iter().map(entry).collect(), deadline: None }
    }

    pub fn note(&mut self, rank: u32, event: &Event) {
        let Some(entry) = self.ranks.get_mut(rank as usize) else { return };
        match event {
            Event::Said(Request::Modex(_)) => entry.has_joined = true,
            Event::Said(Request::HangReport { account, awaited }) => {
                entry.answer = Some((account.clone(), *awaited));
            }
            Event::Ended(..) => entry.has_ended = true,
            _ => {}
        }
    }

    pub fn open(&mut self) {
        self.ranks.iter_mut().for_each(|entry| entry.answer = None);
        self.deadline.get_or_insert(Instant::now() + PATIENCE);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The findings, once there is no more to learn. They are empty if no rank is left in MPI.
    pub fn conclude(&mut self) -> Option<String> {
        let deadline = self.deadline?;
        let have_met = self.ranks.iter().all(|it| it.has_joined);
        let is_awaited = |it: &RankEntry| have_met && !it.has_ended && it.answer.is_none();
        if Instant::now() < deadline && self.ranks.iter().any(is_awaited) {
            return None;
        }
        self.deadline = None;
        if !self.ranks.iter().any(|it| it.has_joined && !it.has_ended) {
            return Some(String::new());
        }
        let lines = self.ranks.iter().enumerate().map(|(rank, it)| {
            let account = match &it.answer {
                _ if it.has_ended => "has ended",
                Some((account, _)) => account,
                None if !it.has_joined => "has not called MPI_Init",
                None if !have_met => "is in MPI_Init",
                None => "does not answer: it is computing, or blocked outside MPI",
            };
            format!("\n  rank {rank} on {} {}", it.host, account.replace('\n', "\n    "))
        });
        let circle = self.circle().map(|ranks| {
            let ranks: Vec<_> = ranks.iter().chain(&ranks[..1]).map(u32::to_string).collect();
            format!("\n  each of these waits only for the next: {}", ranks.join(" -> "))
        });
        Some(format!("mpirun: where the ranks are:{}", lines.chain(circle).collect::<String>()))
    }

    /// Ranks each of which waits for the next alone.
    fn circle(&self) -> Option<Vec<u32>> {
        let awaited = |&rank: &u32| self.ranks.get(rank as usize)?.answer.as_ref()?.1;
        let mut reached_from = BTreeMap::new();
        let on_circle = (0..self.ranks.len() as u32).find_map(|start| {
            let mut path = std::iter::successors(Some(start), awaited);
            let seen = path.find(|&rank| {
                reached_from.contains_key(&rank) || reached_from.insert(rank, start).is_some()
            })?;
            (reached_from[&seen] == start).then_some(seen)
        })?;
        let next = |rank: &u32| awaited(rank).filter(|&next| next != on_circle);
        Some(std::iter::successors(Some(on_circle), next).collect())
    }
}
