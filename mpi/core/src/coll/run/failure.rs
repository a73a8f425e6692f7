//! How a run of a schedule ends when a peer is lost, or when the ranks' calls do not match.
//!
//! The rank moves no more data, but leaves no other rank waiting:
//!
//! - Each remaining send is replaced by a *failure notice*, which no receive can mistake for data:
//!   an empty message, or one byte if the message was to be empty. A rank that gets a notice fails
//!   in turn, so no result is built on missing data.
//! - Each remaining receive discards its message.
//!
//! Neither uses the call's buffers, so the call returns as soon as the requests that do use them
//! have completed.

use alloc::vec::Vec;
use core::time::Duration;

use super::{CollState, Run};
use crate::coll::{Member, Step, mismatch, peer_failed};
use crate::pml::Engine;
use crate::{Buffer, Class, Completion, Error, Mpi, Result, error};

/// Limits how often a blocking call searches the unexpected messages for a mismatch. The search
/// takes time in proportion to all the requests and messages that the rank has pending.
#[derive(Default)]
pub(super) struct MismatchTimer {
    polls: u32,
    since: Option<Duration>,
}

impl MismatchTimer {
    /// This is small because, late in a wait, every poll follows a sleep.
    const POLLS_BETWEEN_CLOCKS: u32 = 8;
    const PERIOD: Duration = Duration::from_millis(20);

    #[inline]
    pub fn is_due(&mut self, mpi: Mpi, engine: &Engine) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if !self.polls.is_multiple_of(Self::POLLS_BETWEEN_CLOCKS) || !engine.has_unexpected() {
            return false;
        }
        let now = mpi.runtime().now();
        let is_due = now - *self.since.get_or_insert(now) >= Self::PERIOD;
        if is_due {
            self.since = Some(now);
        }
        is_due
    }
}

impl Run<'_> {
    /// Handles a send or receive that failed, was cancelled or had the wrong length.
    #[cold]
    pub(super) fn step_failed(&mut self, engine: &mut Engine, index: usize, end: Completion) {
        let step = &self.schedule.steps()[index];
        let error = match (step, end.error) {
            (_, None) if end.status.cancelled => return self.skip(engine, step),
            (_, Some(error)) if error.class() != Class::Truncate => error,
            (Step::Recv(from, into, _), error) => {
                self.wrong_length(*from, error.is_none().then_some(end.status.size), into.size())
            }
            _ => unreachable!("only a receive has a length to be wrong"),
        };
        self.fail(engine, error);
    }

    /// The error for a message of `size` bytes; `None` means more than `expected`.
    pub(super) fn wrong_length(&self, from: Member, size: Option<u64>, expected: usize) -> Error {
        let (rank, is_own) = (from.rank(), from == Member::Local(self.comm.rank() as usize));
        match (size, expected) {
            (Some(0), _) | (None, 0) if !is_own => peer_failed(format_args!("rank {rank}")),
            (Some(size), _) => {
                error!(Count, "rank {rank} sent {size} bytes, but this rank expected {expected}")
            }
            (None, _) => error!(
                Truncate,
                "rank {rank} sent more than the {expected} bytes that there is room for"
            ),
        }
    }

    /// Abandons the run, unless it has already failed. The requests in flight must still complete.
    #[cold]
    pub(super) fn fail(&mut self, engine: &mut Engine, error: Error) {
        if self.state.error.is_some() {
            return;
        }
        self.state.error = Some(error);
        let steps = self.schedule.steps();
        // Sends are not cancelled, since the peer's receive would then match the next message
        // instead. Cancelling fails only if the engine has stopped, and then it touches no more
        // memory.
        self.state.in_flight.retain(|&mut (id, index)| {
            !matches!(steps[index], Step::Recv(..)) || engine.cancel(id).is_ok()
        });
        steps[self.state.next..].iter().for_each(|step| self.skip(engine, step));
    }

    /// Replaces a send by a failure notice, and a receive by one that discards its message.
    fn skip(&self, engine: &mut Engine, step: &Step) {
        static BYTE: u8 = 0;
        let (comm, channel) = (self.comm, self.state.channel);
        let started = match step {
            Step::Send(to, data, mark) => {
                let len = usize::from(data.size() == 0);
                // SAFETY: the byte is static, and a send only reads it.
                let notice = unsafe { Buffer::bytes((&raw const BYTE).cast_mut(), len) };
                channel.with(*mark).send(engine, comm, *to, &notice)
            }
            Step::Recv(from, _, mark) => {
                channel.with(*mark).receive(engine, comm, *from, &Buffer::EMPTY).map(Some)
            }
            _ => return,
        };
        // A peer that cannot be reached is not waiting for this rank.
        if let Ok(Some(id)) = started {
            engine.detach(id);
        }
    }

    /// Ends a blocking run that has failed, and reports the failure in its remaining shared-memory
    /// steps.
    #[cold]
    pub(super) fn end_in_failure(mut self) -> Result<()> {
        self.wait()?;
        for step in &self.schedule.steps()[self.state.next..] {
            if let Step::Shm(call, mark) = step {
                let fingerprint = self.state.channel.with(*mark).shm_fingerprint();
                CollState::of(self.comm).with_shm(|shm| shm.skip(call, fingerprint));
            }
        }
        self.state.error.take().map_or(Ok(()), Err)
    }

    /// Fails the run if a rank that it waits for has sent an unexpected message that has this
    /// call's tag but matches none of its receives. That rank is in a different call.
    #[cold]
    pub(super) fn look_for_mismatch(&mut self, engine: &mut Engine) {
        let (comm, channel, steps) = (self.comm, self.state.channel, self.schedule.steps());
        let inbound = |step: &Step| match step {
            Step::Send(with, _, mark) | Step::Recv(with, _, mark) => {
                let (peer, envelope) = channel.with(*mark).inbound(comm, *with).ok()?;
                Some((with.rank(), peer, envelope))
            }
            _ => None,
        };
        let mut strays: Vec<_> = engine.unexpected().filter(|it| it.1.tag == channel.tag).collect();
        strays.dedup();
        let mut receives = steps.iter().filter(|it| matches!(it, Step::Recv(..))).flat_map(inbound);
        while !strays.is_empty()
            && let Some((.., expected)) = receives.next()
        {
            strays.retain(|it| it.1 != expected);
        }
        for (id, index) in self.state.in_flight.clone() {
            let Some((rank, peer, own)) = inbound(&steps[index]) else { continue };
            if strays.iter().any(|&(from, it)| (from, it.context) == (peer, own.context)) {
                self.fail(engine, mismatch(format_args!("rank {rank}")));
                // That rank would never receive this request if it is a send, so cancel it; a
                // failure notice replaces it. Cancelling fails only if the engine has stopped,
                // which ends the wait.
                let _ = engine.cancel(id);
            }
        }
    }
}
