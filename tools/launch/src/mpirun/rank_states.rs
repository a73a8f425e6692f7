//! The state of every rank. The modex, the barrier of `MPI_Finalize` and the job's exit status all
//! follow from it.

use std::fmt::Write;

use k2mpi_runtime::control::{Stage, abort_status};
use serde_bytes::ByteBuf;

use crate::tree::{Exit, Order, Usage};

/// How a job ended. The default is success.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub status: u8,
    /// The message to print. Empty if there is none.
    pub cause: String,
}

/// What `mpirun` does to the other ranks when one exits.
#[derive(Debug, PartialEq, Eq)]
pub enum ExitAction {
    /// Lets them run on.
    None,
    /// Ends them after a short grace period. If all ranks reject their arguments, the rank that
    /// prints the usage must not be killed first.
    EndSoon,
    /// Ends them at once.
    EndNow(Outcome),
}

pub struct RankStates {
    /// The program's ranks, and then the job's gateways.
    pub states: Vec<RankState>,
    first_gateway: usize,
    /// How many ranks have sent their blob in the current modex.
    blobs: usize,
    finalizing: usize,
    ended: usize,
}

#[derive(Default)]
pub struct RankState {
    pub host: String,
    /// The rank's addresses, held until the modex is complete.
    blob: Option<ByteBuf>,
    pub stage: Stage,
    pub end: Option<(Exit, Usage)>,
}

impl RankStates {
    /// `hosts` has the host of each process. The last `gateways` of them are gateways.
    pub fn new(hosts: &[&str], gateways: u32) -> Self {
        let state = |&host: &&str| RankState { host: host.into(), ..RankState::default() };
        let (states, first_gateway) =
            (hosts.iter().map(state).collect(), hosts.len() - gateways as usize);
        Self { states, first_gateway, blobs: 0, finalizing: 0, ended: 0 }
    }

    pub fn size(&self) -> u32 {
        self.states.len() as u32
    }

    /// The stage that every rank has reached.
    pub fn stage(&self) -> Stage {
        self.states.iter().map(|state| state.stage).min().unwrap_or_default()
    }

    /// Whether every rank has exited. Gateways count only after the barrier of `MPI_Finalize`,
    /// which is what makes them exit.
    pub fn all_have_ended(&self) -> bool {
        let is_over = self.finalizing == self.states.len();
        let awaited = if is_over { self.states.len() } else { self.first_gateway };
        self.states[..awaited].iter().all(|state| state.end.is_some())
    }

    /// Takes a rank's modex blob. After the last, returns the order that sends all of them to all
    /// ranks.
    pub fn note_modex(&mut self, rank: u32, blob: ByteBuf) -> Option<Order> {
        let state = &mut self.states[rank as usize];
        state.stage = Stage::Initialized;
        self.blobs += usize::from(state.blob.replace(blob).is_none());
        (self.blobs == self.states.len()).then(|| {
            self.blobs = 0;
            Order::Modex(self.states.iter_mut().filter_map(|state| state.blob.take()).collect())
        })
    }

    /// Counts a rank into the barrier of `MPI_Finalize`. After the last, returns the order that
    /// releases it.
    pub fn note_finalizing(&mut self, rank: u32) -> Option<Order> {
        let stage = std::mem::replace(&mut self.states[rank as usize].stage, Stage::Finalizing);
        self.finalizing += usize::from(stage != Stage::Finalizing);
        (self.finalizing == self.states.len()).then_some(Order::AllFinalizing)
    }

    /// Records a rank's exit.
    pub fn note_end(&mut self, rank: u32, exit: Exit, usage: Usage) -> ExitAction {
        let state = &mut self.states[rank as usize];
        self.ended += usize::from(state.end.replace((exit, usage)).is_none());
        match (exit, state.stage) {
            _ if rank as usize >= self.first_gateway && self.finalizing < self.states.len() => {
                ExitAction::EndNow(self.failure(rank as usize, exit.status().max(1), exit))
            }
            (Exit::Signal(_), _) => {
                ExitAction::EndNow(self.failure(rank as usize, exit.status(), exit))
            }
            (_, Stage::Finalizing) | (Exit::Status(0), Stage::Started) => ExitAction::None,
            _ => ExitAction::EndSoon,
        }
    }

    /// The outcome of a job in which `rank` called `MPI_Abort`.
    pub fn abort(&self, rank: u32, code: i32, cause: &str) -> Outcome {
        self.failure(rank as usize, abort_status(code), format_args!("aborted the job: {cause}"))
    }

    /// Whether ranks wait in the modex of `MPI_Init` for a rank that has already exited.
    pub fn is_stuck(&self) -> bool {
        let left_early = |state: &RankState| state.end.is_some() && state.blob.is_none();
        let waits = || self.states[..self.first_gateway].iter().any(|state| state.blob.is_some());
        self.ended > 0 && waits() && self.states.iter().any(left_early)
    }

    /// The job's failure, if any rank has failed so far. It names the lowest rank with a non-zero
    /// status, or else the lowest that skipped `MPI_Init` or `MPI_Finalize`.
    pub fn outcome(&self) -> Option<Outcome> {
        let ends = (self.states.iter().enumerate())
            .filter_map(|(rank, state)| Some((rank, state.end?.0, state.stage)));
        let faults = ends.filter_map(|(rank, exit, stage)| match stage {
            Stage::Initialized => Some((rank, exit, " without calling MPI_Finalize")),
            _ if exit != Exit::Status(0) => Some((rank, exit, "")),
            _ if self.is_stuck() => {
                Some((rank, exit, " without calling MPI_Init, as the others did"))
            }
            _ => None,
        });
        let (rank, exit, when) =
            faults.min_by_key(|&(rank, exit, _)| (exit.status() == 0, rank))?;
        Some(self.failure(rank, exit.status().max(1), format_args!("{exit}{when}")))
    }

    /// The table of `--report-usage`.
    pub fn usage(&self) -> String {
        let width = self.states.iter().map(|state| state.host.len()).max().unwrap_or(0).max(4);
        let mut table = format!("rank  {:width$}  user (s)  system (s)  peak (KiB)", "host");
        for (rank, RankState { host, end, .. }) in self.states.iter().enumerate() {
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

    fn failure(&self, rank: usize, status: u8, what: impl std::fmt::Display) -> Outcome {
        let who = if rank < self.first_gateway { &format!("rank {rank}") } else { "the gateway" };
        Outcome { status, cause: format!("{who} on {} {what}", self.states[rank].host) }
    }
}
