//! Requests: what they stand for, and how one is started, cancelled, finished and freed.

pub mod completion;
pub mod generalised;
pub mod partitioned;

use alloc::boxed::Box;

use k2mpi_core::{Completion, Persistent, Request, Result, Status, ensure, error};

use crate::comm::Communicator;
use crate::constants::REQUEST_NULL;
use crate::errhandler::{Failure, Origin, Outcome};
use crate::file::File;
use crate::handle::{Handle, Object, object};
use crate::output::Output;
use crate::status::StatusOut;
use crate::sync::{self, Lock};
use crate::world;
use generalised::Generalised;
use partitioned::Partitioned;

/// What an `MPI_Request` stands for.
pub struct Operation {
    /// What is under way. Locked, since one thread may cancel or look while another waits.
    round: Lock<Option<Request>>,
    kind: Option<Box<Kind>>,
    /// Whose error handler hears of its failure.
    comm: Handle<Communicator>,
}

/// What sets a request apart from the usual one, which ends with its first round.
enum Kind {
    Persistent(Lock<Persistent>),
    Partitioned(Partitioned),
    Generalised(Generalised),
    /// It ends likewise, but a failure goes to the handler of this file.
    FileAccess(Handle<File>),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Null, or persistent and not started.
    Idle,
    Pending,
    Complete,
}

impl Object for Operation {
    object!(Operation, "request", REQUEST_NULL, Request);
    const FREQUENT: bool = true;
}

impl Output<Handle<Operation>> for Request {
    #[inline]
    fn into_c(self, origin: Origin) -> Result<Handle<Operation>> {
        let kind =
            if let Origin::File(file) = origin { Some(Kind::FileAccess(file)) } else { None };
        let (round, kind) = (Lock::new(Some(self)), kind.map(Box::new));
        Handle::new(Operation { round, kind, comm: origin.comm() })
    }
}

impl Output<Handle<Operation>> for Persistent {
    fn into_c(self, origin: Origin) -> Result<Handle<Operation>> {
        Kind::Persistent(Lock::new(self)).hand_over(origin)
    }
}

impl Kind {
    fn hand_over(self, origin: Origin) -> Result<Handle<Operation>> {
        Handle::new(Operation {
            round: Lock::new(None),
            kind: Some(Box::new(self)),
            comm: origin.comm(),
        })
    }
}

impl Operation {
    #[inline(always)]
    pub fn plain(request: Request, comm: Handle<Communicator>) -> Self {
        Self { round: Lock::new(Some(request)), kind: None, comm }
    }

    #[inline]
    fn with_round<R>(&self, work: impl FnOnce(&mut Option<Request>) -> R) -> R {
        // SAFETY: requests exist only while the rank runs, and no `work` calls back into MPI.
        unsafe { sync::lock_if_threaded(&self.round, work) }
    }

    #[inline]
    fn generalised(&self) -> Option<&Generalised> {
        if let Some(Kind::Generalised(it)) = self.kind.as_deref() { Some(it) } else { None }
    }

    #[inline]
    fn origin(&self) -> Origin {
        match self.kind.as_deref() {
            Some(&Kind::FileAccess(file)) => Origin::File(file),
            _ => Origin::Comm(self.comm),
        }
    }

    #[inline]
    fn phase(&self) -> Phase {
        let ended = self.with_round(|round| Some(round.as_mut()?.completion().is_some()));
        match ended.or_else(|| self.generalised().map(Generalised::is_complete)) {
            None => Phase::Idle,
            Some(false) => Phase::Pending,
            Some(true) => Phase::Complete,
        }
    }

    fn begin_round(&self) -> Result<()> {
        ensure!(
            self.phase() == Phase::Idle,
            Request,
            "the request is active, and must be completed first"
        );
        let request = match self.kind.as_deref() {
            // SAFETY: as in `with_round`.
            Some(Kind::Persistent(it)) => unsafe { sync::lock_if_threaded(it, Persistent::start) }?,
            Some(Kind::Partitioned(it)) => it.start(),
            _ => return Err(error!(Request, "the request is not persistent")),
        };
        self.with_round(|round| *round = Some(request));
        Ok(())
    }
}

impl Handle<Operation> {
    /// Stands for every send that was complete when it started. It has no object.
    pub const SENT: Self = Self::from_value(REQUEST_NULL + 1);

    #[inline]
    fn phase(self) -> Result<Phase> {
        match self {
            _ if self == Self::NULL => Ok(Phase::Idle),
            _ if self == Self::SENT => Ok(Phase::Complete),
            _ => Ok(self.get(&"request")?.phase()),
        }
    }

    /// Frees a plain request that has ended well, and gives its status. Otherwise it does nothing.
    #[inline(always)]
    fn try_finish(&mut self) -> Option<Status> {
        let status = if *self == Self::SENT {
            Status::EMPTY
        } else {
            let operation = self.find().filter(|it| it.kind.is_none())?;
            let status = operation.with_round(
                #[inline(always)]
                |round| round.as_mut()?.try_take(),
            )?;
            // It holds nothing now, and forgetting spares it from being copied out.
            core::mem::forget(Operation::table().remove(self.value()));
            status
        };
        *self = Self::NULL;
        Some(status)
    }

    /// Reports on a request that is not pending, and leaves it as it is.
    fn inspect(self, status: StatusOut) -> Outcome {
        let Some(operation) = self.find() else { return report(Origin::None, None, status) };
        if let Some(generalised) = operation.generalised() {
            return generalised.query(status);
        }
        report(
            operation.origin(),
            operation.with_round(|round| round.as_mut()?.completion().cloned()),
            status,
        )
    }

    /// Reports on a request that is not pending, and frees it unless it is persistent.
    #[inline]
    fn finish(&mut self, status: StatusOut) -> Outcome {
        let Some(operation) = self.find() else {
            *self = Self::NULL;
            return report(Origin::None, None, status);
        };
        let (origin, round) = (operation.origin(), operation.with_round(Option::take));
        match operation.kind.as_deref() {
            None | Some(Kind::FileAccess(_)) => drop(self.take(&"request")?),
            Some(Kind::Generalised(it)) => return it.query(status).and(free(self)),
            Some(_) => {}
        }
        report(origin, round.map(Request::wait), status)
    }
}

/// An idle request has no `completion`, and an empty status.
#[inline]
fn report(origin: Origin, completion: Option<Completion>, status: StatusOut) -> Outcome {
    let Some(completion) = completion else {
        status.set_empty();
        return Ok(());
    };
    status.complete(completion).map_err(|error| Failure::on(origin, error))
}

pub fn start(request: &mut Handle<Operation>) -> Outcome {
    let operation = request.get(&"request")?;
    operation.begin_round().map_err(|error| Failure::on(operation.comm, error))
}

pub fn start_all(requests: &mut [Handle<Operation>]) -> Outcome {
    requests.iter_mut().try_for_each(start)
}

pub fn cancel(request: &mut Handle<Operation>) -> Outcome {
    if *request == Handle::SENT {
        return Ok(());
    }
    let operation = request.get(&"request")?;
    if let Some(generalised) = operation.generalised() {
        return generalised.cancel();
    }
    let idle = || error!(Request, "the request has not been started");
    let comm = operation.comm;
    let asked = operation.with_round(|round| round.as_ref().ok_or_else(idle)?.cancel());
    // A send to this same rank is then settled by the next test, as programs expect.
    asked.and_then(|()| world::mpi()?.poll()).map_err(|error| Failure::on(comm, error))
}

pub fn free(request: &mut Handle<Operation>) -> Outcome {
    if *request == Handle::SENT {
        *request = Handle::NULL;
        return Ok(());
    }
    match request.get(&"request")?.generalised() {
        Some(_) => generalised::free(request),
        None => Ok(request.take(&"request").map(drop)?),
    }
}
