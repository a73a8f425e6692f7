//! How far each rank has got, and what that means for the job.

use std::fmt::Write;

use k2mpi_runtime::control::Stage;
use k2mpi_runtime::control::abort_status;
use serde_bytes::ByteBuf;

use crate::tree::{Exit, Order, Usage};

/// Why a job did not succeed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub status: u8,
    /// Empty if the user needs no telling.
    pub cause: String,
}

/// What a rank's end means for the others.
#[derive(Debug, PartialEq, Eq)]
pub enum Consequence {
    /// They carry on.
    None,
    /// They have a moment in which to end likewise. When all ranks refuse their arguments, the one
    /// that explains why should not be killed first.
    EndSoon,
    EndNow(Outcome),
}

pub struct RankStates {
    /// The program's, and then the job's gateways.
    ranks: Vec<Member>,
    first_gateway: usize,
    cards: usize,
    finalizing: usize,
    ended: usize,
}

struct Member {
    host: String,
    card: Option<ByteBuf>,
    stage: Stage,
    end: Option<(Exit, Usage)>,
}

impl RankStates {
    /// `hosts` has the host of each rank, the last `gateways` of which are not the program's.
    pub fn new(hosts: &[&str], gateways: u32) -> Self {
        let member = |&host: &&str| Member {
            host: host.into(),
            card: None,
            stage: Stage::Started,
            end: None,
        };
        let (ranks, first_gateway) =
            (hosts.iter().map(member).collect(), hosts.len() - gateways as usize);
        Self { ranks, first_gateway, cards: 0, finalizing: 0, ended: 0 }
    }

    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// How far every rank has got.
    pub fn stage(&self) -> Stage {
        self.ranks.iter().map(|member| member.stage).min().unwrap_or_default()
    }

    /// Gateways are only waited for if they have been told to go.
    pub fn all_have_ended(&self) -> bool {
        let is_over = self.finalizing == self.ranks.len();
        let awaited = if is_over { self.ranks.len() } else { self.first_gateway };
        self.ranks[..awaited].iter().all(|member| member.end.is_some())
    }

    /// Takes a rank's card, and with the last gives the order that hands them out.
    pub fn note_card(&mut self, rank: u32, card: ByteBuf) -> Option<Order> {
        let member = &mut self.ranks[rank as usize];
        member.stage = Stage::Initialized;
        self.cards += usize::from(member.card.replace(card).is_none());
        (self.cards == self.ranks.len()).then(|| {
            self.cards = 0;
            Order::Modex(self.ranks.iter_mut().filter_map(|member| member.card.take()).collect())
        })
    }

    pub fn note_finalizing(&mut self, rank: u32) -> Option<Order> {
        let stage = std::mem::replace(&mut self.ranks[rank as usize].stage, Stage::Finalizing);
        self.finalizing += usize::from(stage != Stage::Finalizing);
        (self.finalizing == self.ranks.len()).then_some(Order::AllFinalizing)
    }

    pub fn note_end(&mut self, rank: u32, exit: Exit, usage: Usage) -> Consequence {
        let member = &mut self.ranks[rank as usize];
        self.ended += usize::from(member.end.replace((exit, usage)).is_none());
        match (exit, member.stage) {
            _ if rank as usize >= self.first_gateway && self.finalizing < self.ranks.len() => {
                Consequence::EndNow(self.blame(rank as usize, exit.status().max(1), exit))
            }
            (Exit::Signal(_), _) => {
                Consequence::EndNow(self.blame(rank as usize, exit.status(), exit))
            }
            (_, Stage::Finalizing) | (Exit::Status(0), Stage::Started) => Consequence::None,
            _ => Consequence::EndSoon,
        }
    }

    pub fn abort(&self, rank: u32, code: i32, cause: &str) -> Outcome {
        self.blame(rank as usize, abort_status(code), format_args!("aborted the job: {cause}"))
    }

    /// Whether ranks wait in `MPI_Init` for one that will never come.
    pub fn is_stuck(&self) -> bool {
        let has_left = |member: &Member| member.end.is_some() && member.card.is_none();
        let waits = || self.ranks[..self.first_gateway].iter().any(|member| member.card.is_some());
        self.ended > 0 && waits() && self.ranks.iter().any(has_left)
    }

    /// The verdict on the ranks that have ended: the lowest with a status other than 0, or else the
    /// lowest that left the others waiting.
    pub fn outcome(&self) -> Option<Outcome> {
        let ends = (self.ranks.iter().enumerate())
            .filter_map(|(rank, member)| Some((rank, member.end?.0, member.stage)));
        let faults = ends.filter_map(|(rank, exit, stage)| match stage {
            Stage::Initialized => Some((rank, exit, " without calling MPI_Finalize")),
            _ if exit != Exit::Status(0) => Some((rank, exit, "")),
            _ => self.is_stuck().then_some((
                rank,
                exit,
                " without calling MPI_Init, as the others did",
            )),
        });
        let (rank, exit, when) =
            faults.min_by_key(|&(rank, exit, _)| (exit.status() == 0, rank))?;
        Some(self.blame(rank, exit.status().max(1), format_args!("{exit}{when}")))
    }

    /// The table of `--report-usage`.
    pub fn usage(&self) -> String {
        let width = self.ranks.iter().map(|member| member.host.len()).max().unwrap_or(0).max(4);
        let mut table = format!("rank  {:width$}  user (s)  system (s)  peak (KiB)", "host");
        for (rank, Member { host, end, .. }) in self.ranks.iter().enumerate() {
            if let Some((_, Usage { user, system, peak_kib })) = end {
                let (user, system) = (user.as_secs_f64(), system.as_secs_f64());
                let _ = write!(
                    table,
                    "\n{rank:4}  {host:width$}  {user:8.3}  {system:10.3}  {peak_kib:10}"
                );
            }
        }
        table
    }

    fn blame(&self, rank: usize, status: u8, deed: impl std::fmt::Display) -> Outcome {
        let who = if rank < self.first_gateway { &format!("rank {rank}") } else { "the gateway" };
        Outcome { status, cause: format!("{who} on {} {deed}", self.ranks[rank].host) }
    }
}
