//! The options that change what a rank's failure does to the job, and how it is reported.

use clap::Args;
use k2mpi_params::Value;
use k2mpi_runtime::control::Stage;
use nix::sys::signal::Signal;

use super::rank_states::{ExitAction, Outcome, RankStates};
use crate::tree::Exit;

#[derive(Args, Clone, Copy)]
pub struct ExitOptions {
    /// With 1, any rank's failure ends the job at once, even after MPI_Finalize. With 0, programs
    /// that do not use MPI run on when one fails
    #[arg(long, value_name = "0|1", value_parser = <bool as Value>::parse)]
    abort_on_non_zero_status: Option<bool>,
    /// Name up to N ranks that failed [default: 1]
    #[arg(long, value_name = "N")]
    aborted: Option<usize>,
    /// Keep a spawned job's failure after MPI_Finalize out of the exit status
    #[arg(long)]
    pub report_child_jobs_separately: bool,
}

impl ExitOptions {
    /// What to do now that `rank` has exited, in place of the `usual` action.
    pub fn action(&self, ranks: &RankStates, rank: u32, usual: ExitAction) -> ExitAction {
        let state = &ranks.states[rank as usize];
        let Some((exit @ Exit::Status(status @ 1..), _)) = state.end else { return usual };
        match (self.abort_on_non_zero_status, &usual, state.stage) {
            (_, ExitAction::EndNow(_), _) => usual,
            (Some(true), ..) => ExitAction::EndNow(ranks.failure(rank as usize, status, exit)),
            (Some(false), _, Stage::Started) => ExitAction::None,
            _ => usual,
        }
    }

    /// The failures to print besides `cause`. Ranks that `mpirun` may have killed are left out.
    pub fn other_failures(&self, ranks: &RankStates, cause: &str) -> Vec<Outcome> {
        let killed = [Signal::SIGTERM, Signal::SIGKILL].map(|it| Exit::Signal(it as i32));
        let failures = ranks.states.iter().enumerate().filter_map(|(rank, state)| {
            let (exit, _) = state.end.filter(|it| it.0.status() != 0 && !killed.contains(&it.0))?;
            Some(ranks.failure(rank, exit.status(), exit))
        });
        let others = failures.filter(|failure| !cause.starts_with(&failure.cause));
        others.take(self.aborted.unwrap_or(1).saturating_sub(1)).collect()
    }
}
