//! An origin's record of its incomplete accesses, for each target. [`issue`] sends the active
//! messages and waits for them.

mod issue;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use crate::buffer::Packed;
use crate::pml::{Engine, Envelope, RequestId};
use crate::{Buffer, Class, Completion, Error, Result, error};

/// This rank's accesses that are not known to be complete.
#[derive(Default)]
pub struct Origin {
    /// By rank. Only a target with something to wait for or to report has an entry.
    targets: BTreeMap<usize, Target>,
    /// The last sequence number given to an active message or a [`Batch`].
    latest: u64,
    /// The errors of batches, until their requests collect them.
    failed_batches: Vec<(Batch, Error)>,
}

/// Identifies the active messages of one request-based access, such as `MPI_Rput`, whose outcome is
/// reported separately from that of its epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Batch(u64);

/// The incomplete accesses to one target.
#[derive(Default)]
struct Target {
    /// Active messages, oldest first. They are retired in that order.
    in_flight: VecDeque<InFlight>,
    /// Whether an active message with no reply of its own has been sent since the last flush.
    needs_flush: bool,
    /// The credit in use.
    spent: usize,
    /// The part of `spent` that no awaited reply will return.
    unacknowledged: usize,
    /// Whether the target has been locked, and not flushed since.
    is_newly_locked: bool,
    /// The ticket of the last RDMA put. A flush waits for it.
    stored: u64,
    /// The ticket of the last RDMA put that reads the program's buffer in place. A local flush
    /// waits for it.
    lent: u64,
    /// Whether the target has refused an access as out of range, and no flush has reported that
    /// yet.
    has_refused: bool,
    /// Why accesses may not have arrived. Every flush reports it, until the epoch ends.
    failure: Option<Error>,
}

/// An active message that has been sent and is not yet retired.
struct InFlight {
    number: u64,
    batch: Option<Batch>,
    /// The sends of the message and of its payload, until they complete.
    sends: [Option<RequestId>; 2],
    reply: Option<(RequestId, Reply)>,
    /// The credit that comes back with the reply.
    refund: usize,
    /// The message's bytes, which the send is reading.
    _am: Vec<u8>,
}

/// Where the reply to an active message goes.
pub struct Reply {
    buffer: Buffer,
    /// The packed bytes that the reply is to fill.
    range: Range<usize>,
    /// A bounce buffer, if the reply fills only part of a non-contiguous buffer.
    copy: Option<Packed>,
}

impl Reply {
    /// An acknowledgement with no data.
    pub const EMPTY: Self = Self { buffer: Buffer::EMPTY, range: 0..0, copy: None };

    /// The reply that fills `range` of `buffer`, in an access of `size` bytes in all.
    pub fn new(buffer: &Buffer, range: Range<usize>, size: usize) -> Result<Self> {
        let (buffer, copy) = match buffer.contiguous() {
            _ if range.len() == size => (buffer.clone(), None),
            Some(_) => (buffer.slice(range.clone()), None),
            None => (buffer.clone(), Some(Packed::zeroed(range.len())?)),
        };
        Ok(Self { buffer, range, copy })
    }
}

/// What may accompany an active message.
#[derive(Default)]
pub struct Extras<'a> {
    /// Data that follows as a message of its own.
    pub payload: Option<&'a Buffer>,
    pub reply: Option<Reply>,
    pub batch: Option<Batch>,
}

impl Origin {
    pub fn note_lock(&mut self, rank: usize) {
        self.target(rank).is_newly_locked = true;
    }

    pub fn is_newly_locked(&self, rank: usize) -> bool {
        self.targets.get(&rank).is_some_and(|target| target.is_newly_locked)
    }

    /// Records an RDMA put. It `is_lent` if the DMA engine reads the program's buffer in place.
    pub fn note_store(&mut self, rank: usize, ticket: u64, is_lent: bool) {
        let target = self.target(rank);
        target.stored = ticket;
        if is_lent {
            target.lent = ticket;
        }
    }

    pub fn new_batch(&mut self) -> Batch {
        self.latest += 1;
        Batch(self.latest)
    }

    pub fn fail_batch(&mut self, batch: Batch, error: Error) {
        self.failed_batches.push((batch, error));
    }

    /// Forgets the failures of `ranks`, whose epoch has ended.
    pub fn end_epoch(&mut self, ranks: Range<usize>) {
        self.targets.extract_if(ranks, |_, target| target.failure.is_some()).for_each(drop);
    }

    fn target(&mut self, rank: usize) -> &mut Target {
        self.targets.entry(rank).or_default()
    }

    /// Retires the completed messages at the front of the queue for `rank`, which returns their
    /// credit. Returns that target's record, if it has one.
    fn retire(&mut self, engine: &mut Engine, rank: usize) -> Option<&Target> {
        while self.has_ended(engine, rank, 0)? {
            let target = self.targets.get_mut(&rank)?;
            let Some(oldest) = target.in_flight.pop_front() else { break };
            target.spent -= oldest.refund;
        }
        self.targets.get(&rank)
    }

    /// Whether the message at index `place` of the queue for `rank` has completed, or does not
    /// exist. `None` if `rank` has no record. An error of the message is recorded.
    fn has_ended(&mut self, engine: &mut Engine, rank: usize, place: usize) -> Option<bool> {
        let target = self.targets.get_mut(&rank)?;
        let Some(am) = target.in_flight.get_mut(place) else { return Some(true) };
        if let Err(error) = am.collect(engine, rank) {
            self.failed_batches.extend(am.batch.map(|batch| (batch, error.clone())));
            match error.class() {
                Class::RmaRange => target.has_refused = true,
                _ => target.failure = Some(error),
            }
        }
        Some(am.sends == [None; 2] && am.reply.is_none())
    }

    /// The outcome of `batch`, once all its messages to `rank` have completed. Their sequence
    /// numbers are at most `last`.
    fn outcome(
        &mut self,
        engine: &mut Engine,
        rank: usize,
        (batch, last): (Batch, u64),
    ) -> Option<Result<()>> {
        if let Some(Target { in_flight, .. }) = self.targets.get(&rank) {
            let after = |number| in_flight.partition_point(|am| am.number <= number);
            // A task is woken by the request that it last found incomplete, so it must test only
            // its own batch's requests.
            for place in (after(batch.0)..after(last)).rev() {
                if self.targets[&rank].in_flight[place].batch == Some(batch) {
                    self.has_ended(engine, rank, place)?.then_some(())?;
                }
            }
        }
        let failure = self.failed_batches.extract_if(.., |(it, _)| *it == batch).last();
        Some(failure.map_or(Ok(()), |(_, error)| Err(error)))
    }

    /// The result of a flush of `rank`, which has waited for the RDMA puts up to the ticket
    /// `completed`. Drops the target's record if nothing is left in it.
    fn report(&mut self, rank: usize, completed: u64) -> Result<()> {
        let Some(target) = self.targets.get_mut(&rank) else { return Ok(()) };
        let has_refused = mem::take(&mut target.has_refused);
        target.failure.clone().map_or(Ok(()), Err)?;
        if target.in_flight.is_empty() && !target.needs_flush && target.stored <= completed {
            self.targets.remove(&rank);
        }
        if has_refused { Err(out_of_range(rank)) } else { Ok(()) }
    }
}

impl InFlight {
    /// Collects the sends and the reply that have completed. Fails if one of them failed.
    fn collect(&mut self, engine: &mut Engine, rank: usize) -> Result<()> {
        let mut result = Ok(());
        for send in &mut self.sends {
            if let Some(completion) = send.and_then(|id| engine.take(id)) {
                *send = None;
                result = result.and(completion.into_result().map(drop));
            }
        }
        if let Some(completion) = self.reply.as_ref().and_then(|&(id, _)| engine.take(id))
            && let Some((_, Reply { buffer, range, copy })) = self.reply.take()
        {
            if !is_accepted(completion, range.len())? {
                return result.and(Err(out_of_range(rank)));
            }
            copy.inspect(|copy| buffer.write(range.start, copy.bytes()));
        }
        result
    }
}

/// Whether a target accepted an active message. A target refuses with a reply that does not have
/// the expected `size`.
pub fn is_accepted(reply: Completion, size: usize) -> Result<bool> {
    match reply.error {
        None => Ok(reply.status.size == size as u64),
        Some(error) if error.class() == Class::Truncate => Ok(false),
        Some(error) => Err(error),
    }
}

fn out_of_range(rank: usize) -> Error {
    error!(RmaRange, "an access lay outside the memory that rank {rank} has attached")
}

/// Every active message gives rank 0 as the source in its envelope, so that the target finds the
/// next one with a single probe and no wildcard. The header has the real origin.
pub fn with_common_source(envelope: Envelope) -> Envelope {
    Envelope { source: 0, ..envelope }
}
