//! How an origin acquires and releases locks, in shared memory or by active message. `lock_queue`
//! decides who gets a lock, and `passive_target` has a diagram of the protocol.
//!
//! Locking is never lazy: a call returns only once the lock is held, wherever the target is.
//! Otherwise locks would not be taken in the program's order, and a program that orders its locks
//! could deadlock.

use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use smallvec::SmallVec;

use super::active_message::Opcode;
use super::lock_queue::{LockKind, LockQueue, State};
use super::origin::is_accepted;
use super::shm_lock::ShmLocks;
use super::{Window, tag};
use crate::{Buffer, Request, Result, ensure};

/// A waiter reports how long it has waited, in a *tick*. The interval starts at this and doubles up
/// to [`LONGEST_TICK`].
const FIRST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_millis(64);

/// How long `MPI_Win_lock_all` at first waits for one lock while it holds others.
const FIRST_HOLD_LIMIT: Duration = Duration::from_millis(1);

/// The state of an `MPI_Win_lock_all` in progress.
struct LockAll {
    /// The targets, in the order in which their locks are waited for.
    order: Vec<usize>,
    /// How many targets at the front of `order` are locked.
    held: usize,
    /// How long to wait for the next lock while others are held.
    hold_limit: Duration,
    /// Whether this call has requested a [drain](super::drain).
    is_draining: bool,
    unreachable: Vec<usize>,
}

/// A request for a lock.
enum LockRequest {
    /// Already answered: `true` if granted.
    Answered(bool),
    /// Queued in shared memory. It was still waiting when [`ShmLocks::grants`] had this value.
    Queued(u32),
    /// Sent as an active message. This is the receive of the target's `GRANT`.
    Sent(Request),
}

impl Window {
    /// Returns once this rank holds the lock of `target`.
    pub(super) fn acquire(&self, target: usize, kind: LockKind) -> Result<()> {
        let mut request = self.request(target, Opcode::Lock, kind)?;
        self.await_grant(target, &mut request, Duration::MAX).map(drop)
    }

    /// Takes a shared lock on each of `targets`. Returns the targets that are unreachable, and so
    /// not locked. After an error no lock is held.
    ///
    /// It tries many locks at once, but blocks on a lock only while it holds exactly those earlier
    /// in the list. So it cannot deadlock with ranks that lock in that order. Other ranks may use
    /// another order, so a wait has a time limit. At the limit it releases all its locks, moves the
    /// awaited target to the front, and requests a drain.
    pub(super) fn acquire_all(&self, targets: &[usize]) -> Result<Vec<usize>> {
        self.await_drain()?;
        let mut all = LockAll {
            order: targets.into(),
            held: 0,
            hold_limit: FIRST_HOLD_LIMIT,
            is_draining: false,
            unreachable: Vec::new(),
        };
        let (mut span, mut result) = (targets.len(), Ok(()));
        while all.held < all.order.len() && result.is_ok() {
            let tried = &all.order[all.held..all.order.len().min(all.held + span)];
            let granted = self.try_leading(tried);
            // Try fewer at once where locks are busy, since grants beyond a refusal are wasted.
            (all.held, span) = (all.held + granted, 2 * granted + 1);
            if granted < tried.len() {
                match self.acquire_next(&mut all) {
                    Err(_) if self.is_cut_off_from(all.order[all.held]) => {
                        all.unreachable.push(all.order.remove(all.held))
                    }
                    acquired => result = acquired,
                }
            }
        }
        if all.is_draining {
            self.request_drain(&all.order, false);
        }
        result.inspect_err(|_| self.release_each(&all.order[..all.held])).map(|()| all.unreachable)
    }

    /// Tries the shared locks of all `targets` at once. Keeps the locks before the first refusal,
    /// releases the rest, and returns how many it kept.
    fn try_leading(&self, targets: &[usize]) -> usize {
        let try_lock = |&target: &usize| self.request(target, Opcode::TryLock, LockKind::Shared);
        let requests: Vec<_> = targets.iter().map(try_lock).collect();
        let mut leading = 0;
        for (place, (&target, request)) in targets.iter().zip(requests).enumerate() {
            // An error recurs when `acquire_next` blocks on that lock.
            let is_granted = match request {
                Ok(LockRequest::Answered(is_granted)) => is_granted,
                Ok(LockRequest::Sent(answer)) => is_accepted(answer.wait(), 0) == Ok(true),
                Ok(LockRequest::Queued(_)) | Err(_) => false,
            };
            if is_granted && place == leading {
                leading += 1;
            } else if is_granted {
                self.release_each(&[target]);
            }
        }
        leading
    }

    /// Blocks on the next lock. If that takes too long, it releases the others and moves this
    /// target to the front.
    fn acquire_next(&self, all: &mut LockAll) -> Result<()> {
        let (target, runtime) = (all.order[all.held], self.comm.mpi().runtime());
        let mut request = self.request(target, Opcode::Lock, LockKind::Shared)?;
        let limit = if all.held == 0 { Duration::MAX } else { all.hold_limit };
        if !self.await_grant(target, &mut request, limit)? {
            if !mem::replace(&mut all.is_draining, true) {
                self.request_drain(&all.order, true);
            }
            self.release_each(&all.order[..all.held]);
            all.order[..=all.held].rotate_right(1);
            all.held = 0;
            let released_at = runtime.now();
            self.await_grant(target, &mut request, Duration::MAX)?;
            // The limit must grow beyond waits that are long but no deadlock, or this rank would
            // starve.
            all.hold_limit += FIRST_HOLD_LIMIT + (runtime.now() - released_at);
        }
        all.held += 1;
        Ok(())
    }

    /// Releases the lock of `target`. If that takes an active message, it is complete after
    /// [`Window::flush_ranks`].
    pub(super) fn release(&self, target: usize) -> Result<()> {
        match &self.shm_locks {
            Some(locks) => self.with_queue(locks, target, |queue| queue.unlock(self.me())),
            None => self.send_control(target, Opcode::Unlock, 0),
        }
    }

    /// Releases locks under which no access was made. No data is at stake, so errors are ignored.
    fn release_each(&self, targets: &[usize]) {
        targets.iter().for_each(|&target| drop(self.release(target)));
    }

    /// Asks for the lock of `target`. `opcode` is [`Opcode::Lock`] or [`Opcode::TryLock`].
    fn request(&self, target: usize, opcode: Opcode, kind: LockKind) -> Result<LockRequest> {
        let Some(locks) = &self.shm_locks else {
            // A target that is already lost never joins the epoch, so no flush need report it.
            self.check_reachable(target)?;
            self.send_control(target, opcode, (kind == LockKind::Exclusive).into())?;
            let grant = self.comm.start_receive(&Buffer::EMPTY, target as i32, tag::GRANT);
            return grant.map(LockRequest::Sent);
        };
        self.with_queue(locks, target, |queue| match opcode {
            Opcode::TryLock => LockRequest::Answered(queue.try_lock(self.me(), kind)),
            _ if queue.lock(self.me(), kind) => LockRequest::Answered(true),
            _ => LockRequest::Queued(locks.grants(target)),
        })
    }

    /// Waits for at most `limit`, and returns whether the lock is held. After an error it is not
    /// held.
    fn await_grant(
        &self,
        target: usize,
        request: &mut LockRequest,
        limit: Duration,
    ) -> Result<bool> {
        if let &mut LockRequest::Answered(is_granted) = request {
            return Ok(is_granted);
        }
        let (mpi, start) = (self.comm.mpi(), self.comm.mpi().runtime().now());
        let (mut reported, mut interval) = (Duration::ZERO, FIRST_TICK);
        let mut look = || {
            let waited = mpi.runtime().now() - start;
            let tick = (waited >= reported + interval).then(|| waited - reported);
            if tick.is_some() {
                (reported, interval) = (waited, LONGEST_TICK.min(2 * interval));
            }
            let is_granted = self.is_granted(target, request, tick)?;
            Ok((is_granted || waited >= limit).then_some(is_granted))
        };
        *self.awaited_lock.lock() = Some(target);
        let outcome = mpi.wait_checking_every(FIRST_TICK, || look().transpose()).flatten();
        *self.awaited_lock.lock() = None;
        if outcome.is_err() && self.shm_locks.is_some() {
            self.release_each(&[target]);
        }
        outcome
    }

    /// Whether the lock has been granted by now. If not, reports `tick` to the lock as time spent
    /// waiting.
    fn is_granted(
        &self,
        target: usize,
        request: &mut LockRequest,
        tick: Option<Duration>,
    ) -> Result<bool> {
        let micros = tick.map(|tick| tick.as_micros().try_into().unwrap_or(u32::MAX));
        match (request, &self.shm_locks) {
            (LockRequest::Sent(answer), _) => match answer.completion() {
                Some(completion) => is_accepted(completion.clone(), 0),
                None => micros.map_or(Ok(()), |it| self.send_tick(target, it)).map(|()| false),
            },
            (LockRequest::Queued(seen), Some(locks))
                if tick.is_some() || *seen != locks.grants(target) =>
            {
                let lost = self.lost_ranks();
                let state = self.with_queue(locks, target, |queue| {
                    if let Some(micros) = micros {
                        queue.evict(|origin| lost.contains(&origin));
                        queue.tick(self.me(), micros);
                    }
                    *seen = locks.grants(target);
                    queue.state(self.me())
                })?;
                ensure!(
                    state != State::Free,
                    Other,
                    "another rank of the window has lost this one"
                );
                Ok(!state.waits())
            }
            _ => Ok(false),
        }
    }

    /// Runs `change` on the shared-memory lock of `target`, and wakes the ranks that get the lock.
    fn with_queue<T>(
        &self,
        locks: &ShmLocks,
        target: usize,
        change: impl FnOnce(&mut LockQueue<'_>) -> T,
    ) -> Result<T> {
        let mut granted = SmallVec::<[_; 8]>::new();
        let on_grant = |origin| granted.push(self.peer(origin));
        let result = locks.with_queue(target, |holder| self.pause_for(holder), on_grant, change);
        if !granted.is_empty() {
            self.comm.mpi().with_engine(|engine| engine.wake_peers(&granted));
        }
        result
    }

    /// Yields to the rank that holds a mutex in shared memory. Fails if that rank is lost.
    #[cold]
    pub(super) fn pause_for(&self, holder: usize) -> Result<()> {
        let mpi = self.comm.mpi();
        mpi.runtime().yield_now();
        mpi.poll()?;
        mpi.engine().loss_of(self.peer(holder)).cloned().map_or(Ok(()), Err)
    }

    fn lost_ranks(&self) -> Vec<usize> {
        let engine = self.comm.mpi().engine();
        let ranks = 0..if engine.has_losses() { self.parts.len() } else { 0 };
        ranks.filter(|&rank| engine.loss_of(self.peer(rank)).is_some()).collect()
    }

    /// Whether active messages cannot reach `rank`, although this rank's engine still runs.
    fn is_cut_off_from(&self, rank: usize) -> bool {
        self.shm_locks.is_none()
            && self.check_reachable(rank).is_err()
            && self.comm.mpi().poll().is_ok()
    }
}
