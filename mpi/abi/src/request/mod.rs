//! Requests: the object behind the handle, and starting, cancelling, finishing and freeing it.

pub mod completion;
pub mod generalised;
pub mod partitioned;

use alloc::boxed::Box;

use k2mpi_core::{Completion, Persistent, Request, Result, Status, ensure, error};

use crate::comm::Communicator;
use crate::constants::REQUEST_NULL;
use crate::errhandler::{CallObject, Failure, Outcome};
use crate::file::File;
use crate::handle::{Handle, Object, object};
use crate::output::Output;
use crate::status::StatusOut;
use crate::sync::{self, Lock};
use crate::{lenient, world};
use generalised::Generalised;
use partitioned::Partitioned;

/// What an `MPI_Request` stands for.
pub struct AbiRequest {
    /// The operation in progress, if any. It is locked, since one thread may cancel or inspect a
    /// request while another waits for it.
    active: Lock<Option<Request>>,
    kind: Option<Box<Kind>>,
    /// The communicator whose error handler gets its errors.
    comm: Handle<Communicator>,
}

/// The special kinds of request. An ordinary one has no `Kind`, and is freed when it completes.
enum Kind {
    Persistent(Lock<Persistent>),
    Partitioned(Partitioned),
    Generalised(Generalised),
    /// Like an ordinary request, but its errors go to this file's handler.
    FileAccess(Handle<File>),
    /// A collective, perhaps a persistent one, that works on copies of the program's buffers.
    Staged(Box<dyn Staging>, Option<Lock<Persistent>>),
}

/// Contiguous copies of Fortran's array sections.
pub trait Staging: Send + Sync {
    /// Fills the copies from the program's memory.
    fn copy_in(&self);
    /// Stores what has changed in the copies in the program's memory.
    fn copy_out(&self);
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Null, or persistent and not started.
    Idle,
    Pending,
    Complete,
}

impl Object for AbiRequest {
    object!(AbiRequest, "request", REQUEST_NULL, Request);
    const FREQUENT: bool = true;
}

impl Output<Handle<AbiRequest>> for Request {
    #[inline]
    fn into_c(self, call_object: CallObject) -> Result<Handle<AbiRequest>> {
        let kind = if let CallObject::File(file) = call_object {
            Some(Kind::FileAccess(file))
        } else {
            None
        };
        let (active, kind) = (Lock::new(Some(self)), kind.map(Box::new));
        Handle::new(AbiRequest { active, kind, comm: call_object.comm() })
    }
}

impl Output<Handle<AbiRequest>> for Persistent {
    fn into_c(self, call_object: CallObject) -> Result<Handle<AbiRequest>> {
        Kind::Persistent(Lock::new(self)).into_handle(call_object)
    }
}

impl Kind {
    fn into_handle(self, call_object: CallObject) -> Result<Handle<AbiRequest>> {
        let (active, kind) = (Lock::new(None), Some(Box::new(self)));
        Handle::new(AbiRequest { active, kind, comm: call_object.comm() })
    }
}

impl AbiRequest {
    #[inline(always)]
    pub fn plain(request: Request, comm: Handle<Communicator>) -> Self {
        Self { active: Lock::new(Some(request)), kind: None, comm }
    }

    #[inline]
    fn with_active<R>(&self, work: impl FnOnce(&mut Option<Request>) -> R) -> R {
        // SAFETY: requests exist only while the rank runs, and no `work` calls back into MPI.
        unsafe { sync::lock_if_threaded(&self.active, work) }
    }

    #[inline]
    fn generalised(&self) -> Option<&Generalised> {
        if let Some(Kind::Generalised(it)) = self.kind.as_deref() { Some(it) } else { None }
    }

    #[inline]
    fn call_object(&self) -> CallObject {
        match self.kind.as_deref() {
            Some(&Kind::FileAccess(file)) => CallObject::File(file),
            _ => CallObject::Comm(self.comm),
        }
    }

    #[inline]
    fn phase(&self) -> Phase {
        let ended = self.with_active(|active| Some(active.as_mut()?.completion().is_some()));
        match ended.or_else(|| self.generalised().map(Generalised::is_complete)) {
            None => Phase::Idle,
            Some(false) => Phase::Pending,
            Some(true) => Phase::Complete,
        }
    }

    fn start_persistent(&self) -> Result<()> {
        ensure!(
            self.phase() == Phase::Idle,
            Request,
            "the request is active, and must be completed first"
        );
        let request = match self.kind.as_deref() {
            // SAFETY: as in `with_active`.
            Some(Kind::Persistent(it)) => unsafe { sync::lock_if_threaded(it, Persistent::start) }?,
            Some(Kind::Partitioned(it)) => it.start(),
            Some(Kind::Staged(copies, Some(it))) => {
                copies.copy_in();
                // SAFETY: as in `with_active`.
                unsafe { sync::lock_if_threaded(it, Persistent::start) }?
            }
            _ => return Err(error!(Request, "the request is not persistent")),
        };
        self.with_active(|active| *active = Some(request));
        Ok(())
    }
}

impl Handle<AbiRequest> {
    /// The handle of every send that completed on the fast path. It has no object.
    pub const SENT: Self = Self::from_value(REQUEST_NULL + 1);

    /// Gives a new collective request the copies that it works on.
    ///
    /// # Safety
    /// The program must not have the handle yet.
    #[cfg_attr(target_os = "none", allow(dead_code, reason = "only Fortran stages copies"))]
    pub unsafe fn stage(self, copies: Box<dyn Staging>) {
        // SAFETY: the caller's promise.
        let Some(object) = (unsafe { self.find_mut() }) else { return copies.copy_out() };
        let persistent = match object.kind.take().map(|kind| *kind) {
            Some(Kind::Persistent(it)) => Some(it),
            _ => None,
        };
        object.kind = Some(Box::new(Kind::Staged(copies, persistent)));
    }

    #[inline]
    fn phase(self) -> Result<Phase> {
        match self {
            _ if self == Self::NULL => Ok(Phase::Idle),
            _ if self == Self::SENT => Ok(Phase::Complete),
            _ => Ok(self.get(&"request")?.phase()),
        }
    }

    /// A request that completes when this one does; `None` if this one is null or inactive.
    #[cfg(feature = "dsp")]
    pub fn follower(self, name: crate::arg::Name) -> Result<Option<Request>> {
        if self == Self::NULL || self == Self::SENT {
            return Ok(None);
        }
        let object = self.get(name)?;
        ensure!(object.generalised().is_none(), Request, "{name} holds a generalised request");
        Ok(object.with_active(|active| active.as_ref().map(Request::follower)))
    }

    /// The fast path: frees an ordinary request that has succeeded, and returns its status. Does
    /// nothing to any other.
    #[inline(always)]
    fn try_finish(&mut self) -> Option<Status> {
        let status = if *self == Self::SENT {
            Status::EMPTY
        } else {
            let object = self.find().filter(|it| it.kind.is_none())?;
            let status = object.with_active(
                #[inline(always)]
                |active| active.as_mut()?.try_take(),
            )?;
            // The object owns nothing now. Forgetting it saves copying it out of the table.
            core::mem::forget(AbiRequest::table().remove(self.value()));
            status
        };
        *self = Self::NULL;
        Some(status)
    }

    /// Reports on a request that is not pending, and leaves it as it is.
    fn inspect(self, status: StatusOut) -> Outcome {
        let Some(object) = self.find() else { return report(CallObject::None, None, status) };
        if let Some(generalised) = object.generalised() {
            return generalised.query(status);
        }
        if let Some(Kind::Staged(copies, _)) = object.kind.as_deref() {
            copies.copy_out();
        }
        let completion = object.with_active(|active| active.as_mut()?.completion().cloned());
        report(object.call_object(), completion, status)
    }

    /// Reports on a request that is not pending, and frees it unless it is persistent.
    #[inline]
    fn finish(&mut self, status: StatusOut) -> Outcome {
        let Some(object) = self.find() else {
            *self = Self::NULL;
            return report(CallObject::None, None, status);
        };
        let (call_object, active) = (object.call_object(), object.with_active(Option::take));
        match object.kind.as_deref() {
            None | Some(Kind::FileAccess(_)) => drop(self.take(&"request")?),
            Some(Kind::Generalised(it)) => return it.query(status).and(free(self)),
            Some(Kind::Staged(copies, persistent)) => {
                copies.copy_out();
                if persistent.is_none() {
                    self.take(&"request")?;
                }
            }
            Some(_) => {}
        }
        report(call_object, active.map(Request::wait), status)
    }
}

/// An idle request has no `completion`, and an empty status.
#[inline]
fn report(call_object: CallObject, completion: Option<Completion>, status: StatusOut) -> Outcome {
    let Some(completion) = completion else {
        status.set_empty();
        return Ok(());
    };
    status.complete(completion).map_err(|error| Failure::on(call_object, error))
}

pub fn start(request: &mut Handle<AbiRequest>) -> Outcome {
    let object = request.get(&"request")?;
    object.start_persistent().map_err(|error| Failure::on(object.comm, error))
}

pub fn start_all(requests: &mut [Handle<AbiRequest>]) -> Outcome {
    requests.iter_mut().try_for_each(start)
}

pub fn cancel(request: &mut Handle<AbiRequest>) -> Outcome {
    if *request == Handle::SENT {
        return Ok(());
    }
    let object = request.get(&"request")?;
    if let Some(generalised) = object.generalised() {
        return generalised.cancel();
    }
    let idle = || {
        ensure!(lenient::is_on(), Request, "the request has not been started");
        Ok(())
    };
    let comm = object.comm;
    let asked = object.with_active(|active| active.as_ref().map_or_else(idle, |it| it.cancel()));
    // Poll, so that the next test sees a cancelled send to self as complete. Programs expect that.
    asked.and_then(|()| world::mpi()?.poll()).map_err(|error| Failure::on(comm, error))
}

pub fn free(request: &mut Handle<AbiRequest>) -> Outcome {
    if *request == Handle::SENT {
        *request = Handle::NULL;
        return Ok(());
    }
    let object = request.get(&"request")?;
    if matches!(object.kind.as_deref(), Some(Kind::Staged(..))) && object.phase() != Phase::Idle {
        return Err(error!(Request, "the collective is active, and must be completed first").into());
    }
    match object.generalised() {
        Some(_) => generalised::free(request),
        None => Ok(request.take(&"request").map(drop)?),
    }
}
