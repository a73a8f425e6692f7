//! The rank's own messages that wait for kernels, or for other requests.

use core::mem;

use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Buffer, Comm, Completion, Status};

use crate::dependencies::Dependencies;

/// What to do once some requests have completed. A message has its peer's rank and its tag.
pub enum Action {
    /// Start a standard send.
    Send(Buffer, (i32, i32)),
    /// Start a receive.
    Receive(Buffer, (i32, i32)),
    /// Complete, as the first of them to fail did. Cancelling this cancels the queued messages among
    /// them.
    Join,
}

pub struct Queued {
    pub action: Action,
    pub dependencies: Dependencies,
    pub request: RequestId,
    /// The message's own request, once it has started.
    pub started: Option<RequestId>,
    /// Set by `MPI_Cancel`, until the next poll acts on it.
    pub must_cancel: bool,
    comm: Comm,
}

impl Queued {
    pub fn new(
        action: Action,
        dependencies: Dependencies,
        comm: &Comm,
        engine: &mut Engine,
    ) -> Self {
        let (request, comm) = (engine.begin_device_work(), comm.clone());
        Self { action, dependencies, request, started: None, must_cancel: false, comm }
    }

    /// Starts the message if its time has come, and returns its completion once it has one.
    pub fn poll(&mut self, engine: &mut Engine) -> Option<Completion> {
        if mem::take(&mut self.must_cancel) {
            let Some(message) = self.started else {
                self.dependencies.detach(engine);
                return Some(Completion::CANCELLED);
            };
            // Cancelling fails only if the PML has failed, which has ended every request.
            _ = engine.cancel(message);
        }
        if self.started.is_none() && self.dependencies.poll(engine) {
            let (started, status) = match (&self.action, self.dependencies.refusal("a message")) {
                (Action::Join, _) => return Some(self.dependencies.failure().unwrap_or_default()),
                (_, Some(refusal)) => return Some(refusal),
                (Action::Send(buffer, to), None) => {
                    (self.comm.send_with(engine, buffer, *to), Status::EMPTY)
                }
                (Action::Receive(buffer, from), None) => {
                    (self.comm.receive_with(engine, buffer, *from), Status::FROM_PROC_NULL)
                }
            };
            match started {
                Ok(Some(message)) => self.started = Some(message),
                Ok(None) => return Some(status.into()),
                Err(error) => return Some(error.into()),
            }
        }
        engine.take(self.started?)
    }
}
