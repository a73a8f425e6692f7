//! Handles to operations that complete later.

use alloc::boxed::Box;
use core::mem;

use crate::pml::RequestId;
use crate::{Completion, Mpi, Result, Status};

/// An operation that has been started. If the handle is dropped, the operation still runs to its end.
#[derive(Debug)]
#[must_use]
pub struct Request(State);

#[derive(Debug)]
enum State {
    Running(Mpi, RequestId),
    Done(Completion),
}

impl Request {
    /// A request that is complete already.
    #[inline]
    pub fn done(completion: impl Into<Completion>) -> Self {
        Self(State::Done(completion.into()))
    }

    #[inline]
    pub(crate) fn running(mpi: Mpi, id: RequestId) -> Self {
        Self(State::Running(mpi, id))
    }

    /// How it ended, if it has. This makes no progress: see [`Mpi::poll`] and [`Mpi::wait_until`].
    #[inline]
    pub fn completion(&mut self) -> Option<&Completion> {
        if let State::Running(mpi, id) = self.0 {
            self.0 = State::Done(mpi.engine().take(id)?);
        }
        match &self.0 {
            State::Done(completion) => Some(completion),
            State::Running(..) => None,
        }
    }

    /// Its status, if it has ended well and that is quick to learn. From then on the request holds
    /// nothing, and is like one of no operation.
    #[inline(always)]
    pub fn try_take(&mut self) -> Option<Status> {
        let status = match self.0 {
            State::Running(mpi, id) => mpi.fast_path(
                #[inline(always)]
                |it| it.protocol.requests.take_success(id),
            )?,
            State::Done(Completion { status, error: None }) => status,
            State::Done(_) => return None,
        };
        mem::forget(mem::replace(&mut self.0, State::Done(Completion::default())));
        Some(status)
    }

    /// Makes progress once, and says whether it has ended.
    pub fn test(&mut self) -> Result<bool> {
        if let (None, &State::Running(mpi, _)) = (self.completion().map(drop), &self.0) {
            mpi.poll()?;
        }
        Ok(self.completion().is_some())
    }

    /// Waits for its end. If a link fails meanwhile, that is the completion's error.
    #[inline]
    pub fn wait(mut self) -> Completion {
        match mem::replace(&mut self.0, State::Done(Completion::default())) {
            State::Running(mpi, id) => mpi.wait_for(id),
            State::Done(completion) => completion,
        }
    }

    /// If this is a task, has it advanced at the next progress: see [`Engine::wake_task`](crate::pml::Engine::wake_task).
    pub fn wake_task(&self) {
        if let State::Running(mpi, id) = self.0 {
            mpi.with_engine(|engine| engine.wake_task(id));
        }
    }

    /// Tries to cancel a send or a receive. It completes in any case, and its status tells.
    pub fn cancel(&self) -> Result<()> {
        match self.0 {
            State::Running(mpi, id) => mpi.with_engine(|engine| engine.cancel(id)),
            State::Done(_) => Ok(()),
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if let State::Running(mpi, id) = self.0 {
            mpi.engine().detach(id);
        }
    }
}

/// An operation whose arguments are fixed, and which can be started many times.
pub struct Persistent(Box<dyn FnMut() -> Result<Request> + Send>);

impl Persistent {
    /// The operation that `start` starts.
    pub fn new(start: impl FnMut() -> Result<Request> + Send + 'static) -> Self {
        Self(Box::new(start))
    }

    /// Starts it. Whatever was started before must have ended.
    pub fn start(&mut self) -> Result<Request> {
        (self.0)()
    }
}
