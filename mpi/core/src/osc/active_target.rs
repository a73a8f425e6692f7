//! Active-target synchronisation: fence, and post/start/complete/wait (PSCW).
//!
//! Accesses are issued at once, never deferred to the end of the epoch. An origin ends an epoch by
//! flushing its own accesses, and only then tells the targets. So a target need not count messages.
//!
//! A fence is a flush followed by a barrier:
//!
//! ```text
//!    rank A                           rank B
//! fence |<---------- barrier ---------->| fence
//! put   |--- Put ---------------------->|
//! fence |--- Flush -------------------->| fence
//!       |<------------------- REPLY ----|
//!       |<---------- barrier ---------->|
//! ```
//!
//! PSCW uses two empty messages. `MPI_MODE_NOCHECK` leaves out the first:
//!
//! ```text
//!       origin                           target
//! start    |<-------------------- POST ----| post
//! put      |--- Put ---------------------->|
//! complete |--- Flush -------------------->|
//!          |<------------------- REPLY ----|
//!          |--- COMPLETE ----------------->| wait returns
//! ```
//!
//! `Flush` goes only to a target that has an active message with no reply of its own. Stores to
//! mapped memory need just a memory barrier, and RDMA puts are awaited through the BTL.

use alloc::vec::Vec;
use core::sync::atomic::{Ordering, fence};

use super::{Epochs, Window, tag};
use crate::{Buffer, Completion, Error, Group, Mode, Request, Result, ensure, error};

/// The active-target epochs that this rank has open.
#[derive(Default)]
pub struct Active {
    fence: Fence,
    /// The targets of the access epoch that `start` opened, sorted.
    started: Option<Vec<usize>>,
    /// While an exposure epoch is open: the receive of `COMPLETE` from each origin that has yet to
    /// send it.
    posted: Option<Vec<Request>>,
    /// The first error of those receives.
    exposure_failure: Option<Error>,
}

/// Whether the last fence allows accesses.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Fence {
    #[default]
    Closed,
    /// Accesses are allowed, but none was made. A fence starts an epoch only if an access follows.
    Open,
    Used,
}

impl Active {
    /// Fails unless the open epoch allows an access to `rank`. `None` is `MPI_PROC_NULL`.
    #[inline]
    pub fn admit_access(&mut self, rank: Option<usize>) -> Result<()> {
        match (&self.started, rank) {
            (Some(targets), Some(rank)) => {
                let named = targets.binary_search(&rank).is_ok();
                ensure!(named, RmaSync, "rank {rank} is not in the group given to MPI_Win_start");
            }
            (Some(_), None) => {}
            (None, _) => {
                ensure!(
                    self.fence != Fence::Closed,
                    RmaSync,
                    "no fence, start or lock has opened an epoch"
                );
                self.fence = Fence::Used;
            }
        }
        Ok(())
    }

    /// Fails if an access epoch is open.
    pub fn ensure_no_access(&self) -> Result<()> {
        ensure!(self.started.is_none(), RmaSync, "the epoch of MPI_Win_start is still open");
        ensure!(self.fence != Fence::Used, RmaSync, "accesses since the last fence are still open");
        Ok(())
    }

    /// Notes that an access epoch of another kind has begun, so the last fence did not begin one.
    pub fn supersede_fence(&mut self) {
        self.fence = Fence::Closed;
    }

    /// Fails if an exposure epoch is open.
    pub fn ensure_no_exposure(&self) -> Result<()> {
        ensure!(self.posted.is_none(), RmaSync, "the epoch of MPI_Win_post is still open");
        Ok(())
    }
}

impl Window {
    /// `MPI_Win_fence`: completes every rank's accesses. `last` is `MPI_MODE_NOSUCCEED`: no access
    /// may follow.
    pub fn fence(&self, last: bool) -> Result<()> {
        let mut epochs = self.epochs.lock();
        let Epochs { active, passive } = &mut *epochs;
        passive.ensure_idle()?;
        ensure!(active.started.is_none(), RmaSync, "the epoch of MPI_Win_start is still open");
        active.ensure_no_exposure()?;
        active.fence = if last { Fence::Closed } else { Fence::Open };
        drop(epochs);
        self.flush_and_barrier()
    }

    /// Fails unless every member of `group` is a rank of the window.
    pub(crate) fn check_members(&self, group: &Group) -> Result<()> {
        self.comm.ranks_of(group).map(drop)
    }

    /// `MPI_Win_post`: opens an exposure epoch to `origins`. With `no_check` (`MPI_MODE_NOCHECK`),
    /// they are sent no `POST`.
    pub fn post_to(&self, origins: &Group, no_check: bool) -> Result<()> {
        let origins = self.comm.ranks_of(origins)?;
        self.epochs.lock().active.ensure_no_exposure()?;
        fence(Ordering::SeqCst);
        let admit = |&origin: &i32| {
            if !no_check {
                self.signal(origin, tag::POST)?;
            }
            self.comm.start_receive(&Buffer::EMPTY, origin, tag::COMPLETE)
        };
        // The epoch opens even if an origin is lost, or the other origins would wait for ever.
        let receives = origins.iter().map(|it| admit(it).unwrap_or_else(Request::done)).collect();
        self.epochs.lock().active.posted = Some(receives);
        Ok(())
    }

    /// `MPI_Win_start`: opens an access epoch to `targets`. Unless `no_check`, it waits until they
    /// have posted.
    pub fn start(&self, targets: &Group, no_check: bool) -> Result<()> {
        let mut targets: Vec<_> =
            self.comm.ranks_of(targets)?.into_iter().map(|it| it as usize).collect();
        targets.sort_unstable();
        self.epochs.lock().ensure_no_access()?;
        for &target in targets.iter().filter(|_| !no_check) {
            // As in `post_to`, a lost target is reported when the epoch ends.
            if let Some(error) = self.comm.receive(&Buffer::EMPTY, target as i32, tag::POST).error
                && self.comm.mpi().engine().loss_of(self.peer(target)).is_none()
            {
                return Err(error);
            }
        }
        let mut epochs = self.epochs.lock();
        epochs.active.supersede_fence();
        epochs.active.started = Some(targets);
        Ok(())
    }

    /// `MPI_Win_complete`: ends the epoch that [`Window::start`] opened.
    pub fn complete(&self) -> Result<()> {
        let targets = self.epochs.lock().active.started.take();
        let targets =
            targets.ok_or_else(|| error!(RmaSync, "MPI_Win_start has opened no epoch"))?;
        let flushed = self.end_accesses(0..self.parts.len());
        let signals = targets.iter().map(|&target| self.signal(target as i32, tag::COMPLETE));
        signals.fold(flushed, Result::and)
    }

    /// `MPI_Win_wait`: ends the epoch that [`Window::post_to`] opened, once every origin has
    /// completed.
    pub fn wait(&self) -> Result<()> {
        self.comm
            .mpi()
            .wait_until(|| self.try_end_exposure().map(|ended| ended.then_some(())).transpose())?
    }

    /// `MPI_Win_test`: as [`Window::wait`], but returns `false` rather than block.
    pub fn test(&self) -> Result<bool> {
        self.comm.mpi().poll().and_then(|()| self.try_end_exposure())
    }

    fn try_end_exposure(&self) -> Result<bool> {
        let Active { posted, exposure_failure, .. } = &mut self.epochs.lock().active;
        let receives =
            posted.as_mut().ok_or_else(|| error!(RmaSync, "MPI_Win_post has opened no epoch"))?;
        while let Some(receive) = receives.last_mut() {
            let Some(Completion { error, .. }) = receive.completion() else { return Ok(false) };
            *exposure_failure = exposure_failure.take().or_else(|| error.clone());
            receives.pop();
        }
        *posted = None;
        exposure_failure.take().map_or(Ok(true), Err)
    }

    fn signal(&self, rank: i32, tag: i32) -> Result<()> {
        self.comm.send(&Buffer::EMPTY, rank, tag, Mode::Standard)
    }
}
