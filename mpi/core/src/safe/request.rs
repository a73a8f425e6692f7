//! Operations that run while the program does something else.

use alloc::vec::Vec;
use core::cell::RefCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use slab::Slab;

use super::Status;
use crate::{Mpi, Result};

/// Runs `body`, and then waits for every operation that was started in it, as `MPI_Waitall` does.
///
/// The scope, not the [`Request`], owns each operation. So no buffer can be freed or touched while
/// in use, even if its request is dropped or leaked. If `body` fails, unfinished sends and receives
/// are cancelled. If `body` panics with operations unfinished, the job is aborted.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// let (rank, size) = (world.rank(), world.size());
/// let (edge, mut halo) = ([1.0; 4], [0.0; 4]);
/// scope(|scope| {
///     world.start(scope, Call::receive(&mut halo, (rank + size - 1) % size, 0))?;
///     world.start(scope, Call::send(&edge, (rank + 1) % size, 0))?;
///     // ... work that needs no halo ...
///     Ok(())
/// })?;
/// assert_eq!(halo, edge);
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
///
/// A buffer must outlive the scope:
///
/// ```compile_fail,E0597
/// # use k2mpi_core::{Result, safe::*};
/// # fn example(world: &Communicator) -> Result<()> {
/// scope(|scope| {
///     let mut short_lived = [0u8; 8];
///     std::mem::forget(world.start(scope, Call::receive(&mut short_lived, 0, 0))?);
///     Ok(())
/// })
/// # }
/// ```
#[doc(alias = "MPI_Waitall")]
pub fn scope<'env, T>(body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> Result<T>) -> Result<T> {
    let running = Running::default();
    let result = body(&Scope { running: &running, lifetimes: PhantomData });
    let mut running = running.0.borrow_mut();
    if result.is_err() {
        // A request that cannot be cancelled is waited for like the rest.
        running.iter().for_each(|(_, (_, request))| drop(request.cancel()));
    }
    let mut failure = None;
    for (_, request) in running.drain() {
        failure = failure.or(request.wait().error);
    }
    // Only now may the value be dropped, since that may panic.
    result.and_then(|value| failure.map_or(Ok(value), Err))
}

/// Where operations are started: see [`scope`]. Their buffers are borrowed for all of `'s`.
pub struct Scope<'s, 'env: 's> {
    running: &'s Running,
    lifetimes: PhantomData<(&'s mut &'s (), &'env mut &'env ())>,
}

#[derive(Default)]
struct Running(RefCell<Slab<(Mpi, crate::Request)>>);

impl Drop for Running {
    fn drop(&mut self) {
        // Unwinding would free their buffers, and waiting could last for ever.
        for (_, (mpi, request)) in self.0.get_mut() {
            if request.completion().is_none() {
                mpi.runtime().abort(1, "a panic left a scope while its operations were running");
            }
        }
    }
}

impl<'s> Scope<'s, '_> {
    /// Takes ownership of `request`, which may use `data` until it completes.
    pub(super) fn adopt<D>(
        &self,
        mpi: Mpi,
        request: crate::Request,
        data: MaybeUninit<D>,
    ) -> Request<'s, D> {
        let key = self.running.0.borrow_mut().insert((mpi, request));
        Request { running: self.running, key, data }
    }
}

/// An operation that has been started: an `MPI_Request`. If it is dropped, its [`scope`] waits for
/// it instead.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// // Handle a message from each rank, in the order in which they arrive.
/// let (mut slots, mut sum) = (vec![0usize; world.size()], 0);
/// scope(|scope| {
///     let mut requests = Vec::new();
///     for (rank, slot) in slots.iter_mut().enumerate() {
///         requests.push(world.start_receive(scope, slot, rank, 0)?);
///         world.send_buffered(&10usize, rank, 0)?;
///     }
///     while let Some((_, finished)) = Request::wait_any(&mut requests)? {
///         sum += *finished.data;
///     }
///     Ok(())
/// })?;
/// assert_eq!(sum, 10 * world.size());
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Request")]
pub struct Request<'s, D = ()> {
    running: &'s Running,
    key: usize,
    /// Initialised, but not to be treated as a live borrow until the operation has ended.
    data: MaybeUninit<D>,
}

/// An operation that has completed.
#[derive(Debug)]
pub struct Finished<D = ()> {
    /// The status of a receive.
    pub status: Status,
    /// What the operation borrowed, such as the buffer of a
    /// [`start_receive`](super::Communicator::start_receive).
    pub data: D,
}

impl<D> Request<'_, D> {
    fn with<T>(&self, work: impl FnOnce(Mpi, &mut crate::Request) -> T) -> T {
        let (mpi, request) = &mut self.running.0.borrow_mut()[self.key];
        work(*mpi, request)
    }

    /// A [follower](crate::Request::follower), for an operation that another crate defines.
    #[doc(hidden)]
    pub fn follower(&self) -> crate::Request {
        self.with(|_, request| request.follower())
    }

    /// Waits until the operation has completed (`MPI_Wait`).
    #[doc(alias = "MPI_Wait")]
    pub fn wait(self) -> Result<Finished<D>> {
        let (_, request) = self.running.0.borrow_mut().remove(self.key);
        let status = Status(request.wait().into_result()?);
        // SAFETY: `adopt` is given a value, and the operation has finished with it.
        Ok(Finished { status, data: unsafe { self.data.assume_init() } })
    }

    /// Makes progress once, and says whether [`wait`](Self::wait) would now return at once
    /// (`MPI_Test`).
    #[doc(alias = "MPI_Test")]
    pub fn test(&self) -> Result<bool> {
        self.with(|_, request| request.test())
    }

    /// Tries to cancel a send or a receive (`MPI_Cancel`). The request must still complete, and its
    /// status tells whether it was cancelled.
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(&self) -> Result<()> {
        self.with(|_, request| request.cancel())
    }

    /// Waits for any of `requests` to complete, and removes that one as `Vec::remove` does
    /// (`MPI_Waitany`). Returns its former index, or `None` if there were no requests.
    #[doc(alias = "MPI_Waitany")]
    pub fn wait_any(requests: &mut Vec<Self>) -> Result<Option<(usize, Finished<D>)>> {
        let Some(mpi) = requests.first().map(|first| first.with(|mpi, _| mpi)) else {
            return Ok(None);
        };
        let has_ended = |request: &Self| request.with(|_, request| request.completion().is_some());
        let index = mpi.wait_until(|| requests.iter().position(has_ended))?;
        Ok(Some((index, requests.remove(index).wait()?)))
    }
}
