//! The requests that must complete before a queued kernel or message starts.

use alloc::vec::Vec;
use core::fmt::Display;

use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Completion, Error, Request};

#[derive(Default)]
pub struct Dependencies {
    pending: Vec<RequestId>,
    /// How the first that did not succeed has ended.
    failure: Option<Completion>,
}

impl Dependencies {
    /// Takes over all of `requests`.
    pub fn new(requests: &mut Vec<Request>, engine: &mut Engine) -> Self {
        Self { pending: requests.drain(..).map(|it| it.into_id(engine)).collect(), failure: None }
    }

    /// Those that had not completed at the last poll.
    pub fn pending(&self) -> &[RequestId] {
        &self.pending
    }

    /// Whether all had succeeded at the last poll.
    pub fn have_succeeded(&self) -> bool {
        self.pending.is_empty() && self.failure.is_none()
    }

    /// Says whether all have completed.
    pub fn poll(&mut self, engine: &mut Engine) -> bool {
        self.pending.retain(|&id| {
            let Some(completion) = engine.take(id) else { return true };
            if completion.error.is_some() || completion.status.cancelled {
                self.failure.get_or_insert(completion);
            }
            false
        });
        self.pending.is_empty()
    }

    /// How the first that did not succeed has ended.
    pub fn failure(&self) -> Option<Completion> {
        self.failure.clone()
    }

    /// The completion of `dependent` if it must not start: it is cancelled or fails, as one of
    /// these was.
    pub fn refusal(&self, dependent: impl Display) -> Option<Completion> {
        Some(self.failure()?.error.map_or(Completion::CANCELLED, |cause| {
            let text = format_args!("{dependent} did not start, since a request before it failed");
            Error::new(cause.class(), format_args!("{text}: {cause}")).into()
        }))
    }

    /// Stops waiting for those that have not completed.
    pub fn detach(&mut self, engine: &mut Engine) {
        self.pending.drain(..).for_each(|id| engine.detach(id));
    }
}
