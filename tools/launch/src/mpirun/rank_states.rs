//! The state of every rank. The modex, the barrier of `MPI_Finalize` and the job's exit status all
//! follow from it.
//!
//! A rank may be a script that runs MPI programs one after another. The ranks' first programs make
//! the job's first *round*, their second programs the second, and so on. Each round is a new MPI
//! world, and begins when every rank's next program has called `MPI_Init`.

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
    /// How many ranks wait for the next round.
    waiting: usize,
}

#[derive(Default)]
pub struct RankState {
    pub host: String,
    /// The rank's addresses, held until the modex is complete.
    blob: Option<ByteBuf>,
    pub stage: Stage,
    /// Whether its next program waits in `MPI_Init`. `stage` is still that of the last.
    pub awaits_round: bool,
    /// Whether its MPI program has ended before `MPI_Finalize`, behind a wrapper.
    has_lost_program: bool,
    pub end: Option<(Exit, Usage)>,
}

impl RankStates {
    /// `hosts` has the host of each process. The last `gateways` of them are gateways.
    pub fn new(hosts: &[&str], gateways: u32) -> Self {
        let state = |&host: &&str| RankState { host: host.into(), ..RankState::default() };
        let (states, first_gateway) =
            (hosts.iter().map(state).collect(), hosts.len() - gateways as usize);
        Self { states, first_gateway, blobs: 0, finalizing: 0, ended: 0, waiting: 0 }
    }

    pub fn size(&self) -> u32 {
        self.states.len() as u32
    }

    /// The stage that every rank has reached.
    pub fn stage(&self) -> Stage {
        self.states.iter().map(|state| state.stage).min().unwrap_or_default()
    }

    /// Whether the barrier of `MPI_Finalize` has completed.
    fn round_is_over(&self) -> bool {
        self.finalizing == self.states.len()
    }

    /// Whether every rank has exited. Gateways count only after the barrier of `MPI_Finalize`,
    /// which is what makes them exit.
    pub fn all_have_ended(&self) -> bool {
        let awaited = if self.round_is_over() { self.states.len() } else { self.first_gateway };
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
        self.round_is_over().then_some(Order::AllFinalizing)
    }

    pub fn note_program_lost(&mut self, rank: u32) {
        let state = &mut self.states[rank as usize];
        (state.stage, state.has_lost_program) = (Stage::Initialized, true);
    }

    /// Records that a rank's program has exited, and that its next waits in `MPI_Init`.
    pub fn note_next_program(&mut self, rank: u32) -> ExitAction {
        let was_waiting = std::mem::replace(&mut self.states[rank as usize].awaits_round, true);
        self.waiting += usize::from(!was_waiting);
        if self.round_is_over() { ExitAction::None } else { ExitAction::EndSoon }
    }

    /// Begins the next round, if every rank waits for it and the last round's gateways have exited.
    pub fn begin_round(&mut self) -> bool {
        let is_ready = |(rank, state): (usize, &RankState)| {
            if rank < self.first_gateway { state.end.is_none() } else { state.end.is_some() }
        };
        let all_wait = self.round_is_over() && self.waiting == self.first_gateway;
        if !all_wait || !self.states.iter().enumerate().all(is_ready) {
            return false;
        }
        for state in &mut self.states {
            (state.stage, state.awaits_round, state.end) = (Stage::Initialized, false, None);
        }
        (self.finalizing, self.ended, self.waiting) = (0, 0, 0);
        true
    }

    /// Records a rank's exit.
    pub fn note_end(&mut self, rank: u32, exit: Exit, usage: Usage) -> ExitAction {
        let state = &mut self.states[rank as usize];
        self.ended += usize::from(state.end.replace((exit, usage)).is_none());
        match (exit, state.stage) {
            _ if rank as usize >= self.first_gateway && !self.round_is_over() => {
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

    /// Whether ranks wait in `MPI_Init` for a rank that has already exited.
    pub fn is_stuck(&self) -> bool {
        if self.ended > 0 && self.waiting > 0 && self.round_is_over() {
            let ranks = &self.states[..self.first_gateway];
            return ranks.iter().any(|state| state.end.is_some())
                && ranks.iter().any(|state| state.awaits_round && state.end.is_none());
        }
        let left_early = |state: &RankState| state.end.is_some() && state.blob.is_none();
        let waits = || self.states[..self.first_gateway].iter().any(|state| state.blob.is_some());
        self.ended > 0 && waits() && self.states.iter().any(left_early)
    }

    /// The job's failure, if any rank has failed so far. It names the lowest rank with a non-zero
    /// status, or else the lowest that skipped `MPI_Init` or `MPI_Finalize`.
    pub fn outcome(&self) -> Option<Outcome> {
        let is_stuck = self.is_stuck();
        let fault = |(rank, state): (usize, &RankState)| {
            let Some((exit, _)) = state.end else {
                let what = if state.awaits_round && !self.round_is_over() {
                    "started another MPI program, though its last did not finish MPI_Finalize"
                } else if state.has_lost_program {
                    "ran an MPI program that ended without calling MPI_Finalize"
                } else {
                    return None;
                };
                return Some((rank, 0, what.into()));
            };
            let when = match state.stage {
                Stage::Initialized => " without calling MPI_Finalize",
                _ if exit != Exit::Status(0) => "",
                _ if !is_stuck || rank >= self.first_gateway => return None,
                Stage::Started => " without calling MPI_Init, as the others did",
                Stage::Finalizing => " while other ranks started another MPI program",
            };
            Some((rank, exit.status(), format!("{exit}{when}")))
        };
        let faults = self.states.iter().enumerate().filter_map(fault);
        let (rank, status, what) = faults.min_by_key(|&(rank, status, _)| (status == 0, rank))?;
        Some(self.failure(rank, status.max(1), what))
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

    pub fn failure(&self, rank: usize, status: u8, what: impl std::fmt::Display) -> Outcome {
        let who = if rank < self.first_gateway { &format!("rank {rank}") } else { "the gateway" };
        Outcome { status, cause: format!("{who} on {} {what}", self.states[rank].host) }
    }
}
