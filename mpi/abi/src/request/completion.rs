//! The families of `MPI_Wait`, `MPI_Test` and `MPI_Request_get_status`.

use core::ffi::c_int;
use core::ops::{Deref, Range};
use core::slice;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::{Mpi, Result, Status};

use super::{AbiRequest, Phase};
use crate::constants::{SUCCESS, UNDEFINED};
use crate::errhandler::{Failure, Outcome};
use crate::handle::Handle;
use crate::status::{StatusOut, StatusesOut};
use crate::world;

type Request = Handle<AbiRequest>;

/// An array of requests. `MPI_Wait` and `MPI_Test` pass a mutable one, whose complete requests are
/// freed; `MPI_Request_get_status` passes a shared one, which is only inspected.
pub trait Requests: Deref<Target = [Request]> {
    fn report(&mut self, index: usize, status: StatusOut) -> Outcome;

    /// The fast path: frees a request that has succeeded and returns its status, if that is
    /// allowed.
    fn try_finish(&mut self, _index: usize) -> Option<Status> {
        None
    }
}

impl Requests for &mut [Request] {
    #[inline]
    fn report(&mut self, index: usize, status: StatusOut) -> Outcome {
        self[index].finish(status)
    }

    #[inline(always)]
    fn try_finish(&mut self, index: usize) -> Option<Status> {
        self[index].try_finish()
    }
}

impl Requests for &[Request] {
    fn report(&mut self, index: usize, status: StatusOut) -> Outcome {
        self[index].inspect(status)
    }
}

/// Whether a call blocks.
#[derive(Clone, Copy)]
pub enum WaitMode {
    Wait,
    Test,
}
pub use WaitMode::{Test, Wait};

impl WaitMode {
    /// Makes progress until `check` returns a value. A test makes progress only once.
    #[inline]
    fn until<T>(
        self,
        requests: &[Request],
        mut check: impl FnMut() -> Result<Option<T>>,
    ) -> Outcome<Option<T>> {
        match check()? {
            None => self.progress_until(requests, check),
            found => Ok(found),
        }
    }

    fn progress_until<T>(
        self,
        requests: &[Request],
        mut check: impl FnMut() -> Result<Option<T>>,
    ) -> Outcome<Option<T>> {
        let mpi = world::mpi()?;
        let found = match self {
            Wait => mpi.wait_until(|| check().transpose()).flatten().map(Some),
            Test => mpi.poll_and_report().and_then(|busy| if busy { check() } else { Ok(None) }),
        };
        let comm = || requests.iter().find_map(|request| Some(request.find()?.comm));
        found.map_err(|error| Failure::on(comm().unwrap_or(Handle::NULL), error))
    }

    /// Waits for or tests `request`. Returns whether it is complete or idle.
    #[inline]
    fn is_done(self, request: Request) -> Outcome<bool> {
        Ok(self
            .until(&[request], || Ok((request.phase()? != Phase::Pending).then_some(())))?
            .is_some())
    }

    /// The index of the first complete request, searching from `start` and wrapping around.
    /// `Some(None)` means that all are idle.
    fn first_complete(self, requests: &[Request], start: usize) -> Outcome<Option<Option<usize>>> {
        self.until(requests, || {
            loop {
                let mut scan = Scan::default();
                for mut part in [start..requests.len(), 0..start] {
                    if let Some(index) = scan.next_complete(requests, &mut part)? {
                        return Ok(Some(Some(index)));
                    }
                }
                let all_idle = !scan.has_seen_pending;
                // Scan again if this pass made progress: that may have completed a request which it
                // had already passed, and a wait would then sleep on it.
                if all_idle || !scan.has_progressed || matches!(self, Test) {
                    return Ok(all_idle.then_some(None));
                }
            }
        })
    }
}

/// One pass over an array of requests. It makes progress in proportion to the array's length, so
/// that a long array drains in a few passes instead of one pass per few messages.
#[derive(Default)]
struct Scan {
    has_progressed: bool,
    has_seen_pending: bool,
}

impl Scan {
    /// The number of requests between calls of the progress engine.
    const STRIDE: usize = 128;

    #[inline]
    fn phase(&mut self, requests: &[Request], index: usize) -> Result<Phase> {
        if index > 0 && index.is_multiple_of(Self::STRIDE) {
            // An error is sticky, so the caller's own progress call will report it.
            self.has_progressed |= world::mpi().and_then(Mpi::progress) == Ok(true);
        }
        requests[index].phase()
    }

    /// Takes indices from the front of `left` until one is that of a complete request.
    fn next_complete(
        &mut self,
        requests: &[Request],
        left: &mut Range<usize>,
    ) -> Result<Option<usize>> {
        while let Some(index) = left.next() {
            match self.phase(requests, index)? {
                Phase::Complete => return Ok(Some(index)),
                Phase::Idle => {}
                Phase::Pending => {
                    self.has_seen_pending = true;
                    let end = left.end.min(left.start.next_multiple_of(Self::STRIDE));
                    let ids = requests[left.start..end].iter().map_while(|request| {
                        request.find()?.with_active(|active| active.as_ref()?.id())
                    });
                    left.start += world::mpi().map_or(0, |mpi| mpi.count_incomplete(ids));
                }
            }
        }
        Ok(None)
    }
}

/// Reports on one of several requests, putting its error code in the status at `slot`.
#[inline]
fn report_in_status(
    requests: &mut impl Requests,
    index: usize,
    statuses: &mut StatusesOut,
    slot: usize,
) -> Outcome {
    let outcome = requests.report(index, statuses.at(slot));
    statuses.at(slot).set_error(outcome.as_ref().map_or_else(Failure::code, |()| SUCCESS));
    outcome.map_err(|failure| failure.in_status(slot))
}

#[inline]
pub fn wait(request: &mut Request, status: StatusOut) -> Outcome {
    Wait.is_done(*request)?;
    request.finish(status)
}

pub fn test(request: &mut Request, flag: &mut c_int, status: StatusOut) -> Outcome {
    test_one(slice::from_mut(request), flag, status)
}

pub fn inspect(request: Request, flag: &mut c_int, status: StatusOut) -> Outcome {
    test_one(slice::from_ref(&request), flag, status)
}

fn test_one(mut request: impl Requests, flag: &mut c_int, status: StatusOut) -> Outcome {
    *flag = Test.is_done(request[0])?.into();
    if *flag == 0 { Ok(()) } else { request.report(0, status) }
}

pub fn wait_any(requests: impl Requests, index: &mut c_int, status: StatusOut) -> Outcome {
    any(Wait, requests, index, &mut 0, status)
}

pub fn any(
    mode: WaitMode,
    mut requests: impl Requests,
    index: &mut c_int,
    flag: &mut c_int,
    status: StatusOut,
) -> Outcome {
    /// Where the last search of a long array ended. The next starts there, to skip the requests
    /// that are already finished. A short array is always searched from index 0.
    static RESUME_AT: AtomicUsize = AtomicUsize::new(0);
    let is_long = requests.len() > Scan::STRIDE;
    let start = if is_long { RESUME_AT.load(Relaxed) % requests.len() } else { 0 };
    let found = mode.first_complete(&requests, start)?;
    if is_long && let Some(Some(index)) = found {
        RESUME_AT.store(index, Relaxed);
    }
    *flag = found.is_some().into();
    *index = found.flatten().map_or(UNDEFINED, |index| index as c_int);
    match found {
        Some(Some(index)) => return requests.report(index, status),
        Some(None) => status.set_empty(),
        None => {}
    }
    Ok(())
}

pub fn wait_all(mut requests: impl Requests, mut statuses: StatusesOut) -> Outcome {
    let mut outcome = Ok(());
    for index in 0..requests.len() {
        if let Some(status) = requests.try_finish(index) {
            statuses.at(index).set(&status);
            statuses.at(index).set_error(SUCCESS);
            continue;
        }
        Wait.is_done(requests[index])?;
        outcome = outcome.and(report_in_status(&mut requests, index, &mut statuses, index));
    }
    outcome
}

pub fn test_all(requests: impl Requests, flag: &mut c_int, statuses: StatusesOut) -> Outcome {
    let none_pending = || {
        let mut scan = Scan::default();
        for index in 0..requests.len() {
            if scan.phase(&requests, index)? == Phase::Pending {
                return Ok(None);
            }
        }
        Ok(Some(()))
    };
    *flag = Test.until(&requests, none_pending)?.is_some().into();
    if *flag == 0 { Ok(()) } else { wait_all(requests, statuses) }
}

pub fn some(
    mode: WaitMode,
    mut requests: impl Requests,
    count: &mut c_int,
    indices: &mut [c_int],
    mut statuses: StatusesOut,
) -> Outcome {
    let found = mode.first_complete(&requests, 0)?;
    *count = if found == Some(None) { UNDEFINED } else { 0 };
    let Some(Some(first)) = found else { return Ok(()) };
    let (mut scan, mut outcome) = (Scan::default(), Ok(()));
    let mut left = first..requests.len();
    while let Some(index) = scan.next_complete(&requests, &mut left)? {
        let slot = *count as usize;
        indices[slot] = index as c_int;
        *count += 1;
        outcome = outcome.and(report_in_status(&mut requests, index, &mut statuses, slot));
    }
    outcome
}
