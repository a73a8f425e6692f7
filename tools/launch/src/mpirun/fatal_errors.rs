//! Holds back the end of a job while ranks report fatal errors.
//!
//! A rank announces its error at once. It aborts only after it has looked up its stack, and after
//! any debugger has let it go on. Other ranks may fail meanwhile, but the first error is the cause.

use std::collections::HashSet;

use super::rank_states::Outcome;

#[derive(Default)]
pub struct FatalErrors {
    /// The first rank to announce an error, and the job's outcome.
    first: Option<(u32, Outcome)>,
    /// The ranks that have announced an error, and have not yet aborted or exited.
    reporting: HashSet<u32>,
}

impl FatalErrors {
    pub fn note_error(&mut self, rank: u32, outcome: Outcome) {
        self.first.get_or_insert((rank, outcome));
        self.reporting.insert(rank);
    }

    /// Takes the outcome of a rank's abort, which has its stack.
    pub fn note_abort(&mut self, rank: u32, outcome: &Outcome) {
        if self.reporting.remove(&rank)
            && let Some(first) = self.first.as_mut().filter(|it| it.0 == rank)
        {
            first.1 = outcome.clone();
        }
    }

    pub fn note_exit(&mut self, rank: u32) {
        self.reporting.remove(&rank);
    }

    /// The outcome with which to end the job, given that of any other failure of a rank. There is
    /// none while a rank is still reporting.
    pub fn outcome(&self, other: Option<Outcome>) -> Option<Outcome> {
        let first = self.first.as_ref().map(|it| it.1.clone());
        first.or(other).filter(|_| self.reporting.is_empty())
    }
}
