//! The handles of non-blocking and persistent operations.

use alloc::boxed::Box;
use core::mem;

use super::request_table::Operation;
use super::{Engine, Mpi, RequestId, Task, TaskKind};
use crate::{Completion, Result, Status};

/// A started operation (`MPI_Request`). If the handle is dropped, the operation still completes.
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

    /// Its completion, if it has completed. This makes no progress: see [`Mpi::poll`] and [`Mpi::wait_until`].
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

    /// The fast path of `MPI_Wait`: its status, if it has already succeeded. The request then has the
    /// empty status, as `MPI_REQUEST_NULL` does.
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

    /// Its ID, unless it is known to have completed.
    #[inline]
    pub fn id(&self) -> Option<RequestId> {
        if let State::Running(_, id) = self.0 { Some(id) } else { None }
    }

    /// Makes progress once, and says whether it has completed (`MPI_Test`).
    pub fn test(&mut self) -> Result<bool> {
        if let (None, &State::Running(mpi, _)) = (self.completion().map(drop), &self.0) {
            mpi.poll()?;
        }
        Ok(self.completion().is_some())
    }

    /// Waits for its completion (`MPI_Wait`). If a BTL fails meanwhile, that is the completion's error.
    #[inline]
    pub fn wait(mut self) -> Completion {
        match mem::replace(&mut self.0, State::Done(Completion::default())) {
            State::Running(mpi, id) => mpi.wait_for(id),
            State::Done(completion) => completion,
        }
    }

    /// If this is a task, makes the next progress advance it: see [`Engine::wake_task`].
    pub fn wake_task(&self) {
        if let State::Running(mpi, id) = self.0 {
            mpi.with_engine(|engine| engine.wake_task(id));
        }
    }

    /// A new request that completes when and as this one does, whatever becomes of this handle.
    pub fn follower(&self) -> Self {
        match self.0 {
            State::Running(mpi, id) => Self::running(mpi, mpi.with_engine(|it| it.follow(id))),
            State::Done(ref completion) => Self::done(completion.clone()),
        }
    }

    /// Gives up the handle, for a caller that holds the `engine`.
    pub fn into_id(mut self, engine: &mut Engine) -> RequestId {
        match mem::replace(&mut self.0, State::Done(Completion::default())) {
            State::Running(_, id) => id,
            State::Done(completion) => {
                let id = engine.begin_work();
                engine.end_work(id, completion);
                id
            }
        }
    }

    /// Tries to cancel a send or a receive: see [`Engine::cancel`].
    pub fn cancel(&self) -> Result<()> {
        match self.0 {
            State::Running(mpi, id) => mpi.with_engine(|engine| engine.cancel(id)),
            State::Done(_) => Ok(()),
        }
    }
}

impl Mpi {
    /// The handle of the request that `start` starts.
    #[inline]
    pub fn request(self, start: impl FnOnce(&mut Engine) -> Result<RequestId>) -> Result<Request> {
        let id = self.with_engine(|it| start(it).inspect(|_| self.publish_full_demand(it)))?;
        Ok(Request::running(self, id))
    }

    /// The fast path of a search for a complete request: how many of `ids`, from the first on, are
    /// sure to be incomplete. It takes the engine's lock once for all of them.
    #[inline]
    pub fn count_incomplete(self, ids: impl Iterator<Item = RequestId>) -> usize {
        let count = |engine: &mut Engine| {
            let requests = &engine.protocol.requests;
            Some(
                ids.take_while(|&id| !matches!(requests.operation(id), Operation::Done(_))).count(),
            )
        };
        self.fast_path(count).unwrap_or(0)
    }

    /// Starts a task, which the program's calls then advance.
    pub fn spawn(self, task: impl Task + 'static) -> Request {
        self.spawn_boxed(Box::new(task), TaskKind::Foreground)
    }

    /// Starts a task of any kind.
    pub fn spawn_as(self, kind: TaskKind, task: impl Task + 'static) -> Request {
        self.spawn_boxed(Box::new(task), kind)
    }

    fn spawn_boxed(self, task: Box<dyn Task>, kind: TaskKind) -> Request {
        let id = self.with_engine(|engine| {
            let id = engine.spawn_as(kind, task);
            self.publish_full_demand(engine);
            id
        });
        Request::running(self, id)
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

/// A persistent request, as from `MPI_Send_init`: its arguments are fixed, and it starts many times.
pub struct Persistent(Box<dyn FnMut() -> Result<Request> + Send>);

impl Persistent {
    /// The operation that `start` starts.
    pub fn new(start: impl FnMut() -> Result<Request> + Send + 'static) -> Self {
        Self(Box::new(start))
    }

    /// Starts it (`MPI_Start`). The previous start must have completed.
    pub fn start(&mut self) -> Result<Request> {
        (self.0)()
    }
}
