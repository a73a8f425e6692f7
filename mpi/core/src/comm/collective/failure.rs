//! How a run of a schedule ends when a peer is lost, or the ranks' calls do not match.
//!
//! The rank moves no more data, but leaves nobody waiting. For each send that is left it sends a
//! *failure notice*, which no receive can take for data: an empty message, or one byte where an empty
//! one is due. Whoever gets one fails in turn, so no rank builds a result on what this one lacks.
//! Each receive that is left discards its message. Neither uses the call's buffers, so the call ends
//! as soon as the requests that do have.

use alloc::vec::Vec;
use core::time::Duration;

use super::Cursor;
use crate::coll::{Member, Step, failed_at, mismatch};
use crate::pml::{Engine, Envelope};
use crate::{Buffer, Class, Completion, Error, Mpi, Result, error};

/// Tells a blocking call when to search the unexpected messages, which takes time in proportion to
/// all that the rank has under way.
#[derive(Default)]
pub(super) struct MismatchTimer {
    polls: u32,
    since: Option<Duration>,
}

impl MismatchTimer {
    /// Few, since after a long wait each poll follows a sleep.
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

impl Cursor<'_> {
    /// Acts on a send or receive that has ended badly.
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

    /// The error for a message of `size` bytes, or of more than the `expected` if that is `None`.
    fn wrong_length(&self, from: Member, size: Option<u64>, expected: usize) -> Error {
        let (rank, is_own) = (from.rank(), from == Member::Local(self.comm.rank() as usize));
        match (size, expected) {
            (Some(0), _) | (None, 0) if !is_own => failed_at(format_args!("rank {rank}")),
            (Some(size), _) => {
                error!(Count, "rank {rank} sent {size} bytes, but this rank expected {expected}")
            }
            (None, _) => {
                error!(
                    Truncate,
                    "rank {rank} sent more than the {expected} bytes that there is room for"
                )
            }
        }
    }

    /// Gives the run up, unless it has been. What is in flight must still end.
    #[cold]
    pub(super) fn fail(&mut self, engine: &mut Engine, error: Error) {
        if self.state.error.is_some() {
            return;
        }
        self.state.error = Some(error);
        let steps = self.schedule.steps();
        // Sends go on, since the receive of a cancelled one would take the next in its place.
        // Cancelling fails only if the engine has stopped, and then it touches no more memory.
        self.state.in_flight.retain(|&mut (id, index)| {
            !matches!(steps[index], Step::Recv(..)) || engine.cancel(id).is_ok()
        });
        steps[self.state.next..].iter().for_each(|step| self.skip(engine, step));
    }

    /// Stands in for a send or receive with one that uses none of the call's memory.
    fn skip(&self, engine: &mut Engine, step: &Step) {
        static BYTE: u8 = 0;
        let (comm, channel) = (self.comm, self.state.channel);
        let started = match step {
            Step::Send(to, data, mark) => {
                let len = usize::from(data.size() == 0);
                // SAFETY: the byte lasts for ever, and a send only reads.
                let notice = unsafe { Buffer::bytes((&raw const BYTE).cast_mut(), len) };
                channel.marked(*mark).send(engine, comm, *to, &notice)
            }
            Step::Recv(from, _, mark) => {
                channel.marked(*mark).receive(engine, comm, *from, &Buffer::EMPTY).map(Some)
            }
            _ => return,
        };
        // A peer that cannot be reached is not waiting for this rank.
        if let Ok(Some(id)) = started {
            engine.detach(id);
        }
    }

    /// Ends a blocking run that has failed. The ranks of the node are told too.
    #[cold]
    pub(super) fn end_in_failure(mut self) -> Result<()> {
        self.wait()?;
        for step in &self.schedule.steps()[self.state.next..] {
            if let Step::InNode(call, mark) = step {
                let word = self.state.channel.marked(*mark).word();
                self.comm.0.neighbours.with_commons(|commons| commons.skip(call, word));
            }
        }
        self.state.error.take().map_or(Ok(()), Err)
    }

    /// Fails the run if a rank that it waits for has sent, under its tag, a message that none of its
    /// steps takes.
    #[cold]
    pub(super) fn look_for_mismatch(&mut self, engine: &mut Engine) {
        let (comm, channel, steps) = (self.comm, self.state.channel, self.schedule.steps());
        let inbound = |step: &Step| match step {
            Step::Send(with, _, mark) | Step::Recv(with, _, mark) => {
                let (peer, envelope) = channel.marked(*mark).inbound(comm, *with).ok()?;
                Some((with.rank(), peer, envelope))
            }
            _ => None,
        };
        let receives = || steps.iter().filter(|it| matches!(it, Step::Recv(..))).flat_map(inbound);
        let early: Vec<_> = engine.unexpected().filter(|it| it.1.tag == channel.tag()).collect();
        for (id, index) in self.state.in_flight.clone() {
            let Some((rank, peer, own)) = inbound(&steps[index]) else { continue };
            let is_stray = |&(from, envelope): &(_, Envelope)| {
                (from, envelope.context) == (peer, own.context)
                    && receives().all(|(.., expected)| expected != envelope)
            };
            if early.iter().any(is_stray) {
                self.fail(engine, mismatch(format_args!("rank {rank}")));
                // That rank would never receive a send; a notice replaces it. If the engine has stopped, the wait ends.
                let _ = engine.cancel(id);
            }
        }
    }
}
