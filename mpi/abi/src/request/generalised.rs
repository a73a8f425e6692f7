//! Generalized requests (`MPI_Grequest_start`): operations that the program carries out itself.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use k2mpi_core::{Result, error};

use super::{AbiRequest, Kind};
use crate::constants::SUCCESS;
use crate::errhandler::{CallObject, Failure, Outcome};
use crate::handle::Handle;
use crate::status::{Status, StatusOut};
use crate::world;

type Query = Option<unsafe extern "C" fn(*mut c_void, *mut Status) -> c_int>;
type Free = Option<unsafe extern "C" fn(*mut c_void) -> c_int>;
type Cancel = Option<unsafe extern "C" fn(*mut c_void, c_int) -> c_int>;

/// The request is destroyed once both of these events have happened, in either order.
const COMPLETED: u8 = 1;
const FREED: u8 = 2;

pub struct Generalised {
    query: Query,
    free: Free,
    cancel: Cancel,
    state: usize,
    events: AtomicU8,
}

impl Generalised {
    pub(super) fn is_complete(&self) -> bool {
        self.events.load(Acquire) & COMPLETED != 0
    }

    pub(super) fn query(&self, status: StatusOut) -> Outcome {
        let mut filled = Status::EMPTY;
        // SAFETY: the program gave this function for this purpose.
        let code =
            self.query.map_or(SUCCESS, |query| unsafe { query(self.state as _, &mut filled) });
        status.copy(filled);
        Failure::check_callback(code, "a generalised request's query function")
    }

    pub(super) fn cancel(&self) -> Outcome {
        let complete = self.is_complete().into();
        // SAFETY: the program gave this function for this purpose.
        let code =
            self.cancel.map_or(SUCCESS, |cancel| unsafe { cancel(self.state as _, complete) });
        Failure::check_callback(code, "a generalised request's cancel function")
    }
}

pub fn start(
    query: Query,
    free: Free,
    cancel: Cancel,
    state: *mut c_void,
) -> Result<Handle<AbiRequest>> {
    world::mpi()?;
    let request =
        Generalised { query, free, cancel, state: state as usize, events: AtomicU8::new(0) };
    Kind::Generalised(request).into_handle(CallObject::None)
}

pub fn complete(request: Handle<AbiRequest>) -> Outcome {
    let mpi = world::mpi()?;
    let result = record(request, COMPLETED);
    mpi.wake();
    result
}

pub(super) fn free(request: &mut Handle<AbiRequest>) -> Outcome {
    record(core::mem::replace(request, Handle::NULL), FREED)
}

/// Records `event`, and destroys the request if the other event has already happened.
fn record(mut request: Handle<AbiRequest>, event: u8) -> Outcome {
    let other_kind = || error!(Request, "the request is not from MPI_Grequest_start");
    let Generalised { free, state, ref events, .. } =
        *request.get(&"request")?.generalised().ok_or_else(other_kind)?;
    let before = events.fetch_or(event, AcqRel);
    if before & event != 0 {
        return Err(error!(Request, "this has been done to the request already").into());
    }
    if before == 0 {
        return Ok(());
    }
    request.take(&"request")?;
    // SAFETY: the program gave this function for this purpose.
    let code = free.map_or(SUCCESS, |free| unsafe { free(state as _) });
    Failure::check_callback(code, "a generalised request's free function")
}
