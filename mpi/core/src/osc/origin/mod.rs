//! What an origin knows of its accesses that are not yet complete. [`issue`] starts and awaits them.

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
    /// Only those with something to wait for or to report.
    targets: BTreeMap<usize, Target>,
    /// The last number given to a letter or a [`Batch`].
    latest: u64,
    /// What went wrong in batches, until it is asked for.
    failed_batches: Vec<(Batch, Error)>,
}

/// Marks the letters of one access, whose outcome is wanted apart from that of its epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Batch(u64);

#[derive(Default)]
struct Target {
    /// Letters, oldest first. They are retired in that order.
    in_flight: VecDeque<InFlight>,
    /// Whether it has been sent a letter since the last flush that nothing else confirms.
    needs_flush: bool,
    /// The credit in use, and the part of that which no awaited reply will return.
    spent: usize,
    unacknowledged: usize,
    /// Whether it has been locked, and not flushed since.
    is_newly_locked: bool,
    /// The tickets of the last put by DMA, and of the last that reads the program's own buffer.
    stored: u64,
    lent: u64,
    /// Whether it has refused an access as out of range, which has yet to be reported.
    has_refused: bool,
    /// Why accesses may not have arrived. Every flush reports it, until the epoch ends.
    failure: Option<Error>,
}

struct InFlight {
    number: u64,
    batch: Option<Batch>,
    sends: [Option<RequestId>; 2],
    reply: Option<(RequestId, Reply)>,
    /// The credit that comes back with the reply.
    refund: usize,
    _am: Vec<u8>,
}

/// Where the reply to a letter goes.
pub struct Reply {
    buffer: Buffer,
    /// The bytes of the buffer's packed form that it is to fill.
    range: Range<usize>,
    /// It is received here first if those bytes cannot be made a buffer of their own.
    copy: Option<Packed>,
}

impl Reply {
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

/// What goes with a letter.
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

    /// Retires the letters to `rank` that have ended, and gives what is left.
    fn retire(&mut self, engine: &mut Engine, rank: usize) -> Option<&Target> {
        while self.has_ended(engine, rank, 0)? {
            let target = self.targets.get_mut(&rank)?;
            let Some(oldest) = target.in_flight.pop_front() else { break };
            target.spent -= oldest.refund;
        }
        self.targets.get(&rank)
    }

    /// Whether the letter at `place` among those to `rank` has ended, or there is none.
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

    /// How `batch` ended, if its letters to `rank` all have. None is later than `last`.
    fn outcome(
        &mut self,
        engine: &mut Engine,
        rank: usize,
        (batch, last): (Batch, u64),
    ) -> Option<Result<()>> {
        if let Some(Target { in_flight, .. }) = self.targets.get(&rank) {
            let after = |number| in_flight.partition_point(|am| am.number <= number);
            // A task is woken by the request that it found incomplete, so it looks only at its own.
            for place in (after(batch.0)..after(last)).rev() {
                if self.targets[&rank].in_flight[place].batch == Some(batch) {
                    self.has_ended(engine, rank, place)?.then_some(())?;
                }
            }
        }
        let failure = self.failed_batches.extract_if(.., |(it, _)| *it == batch).last();
        Some(failure.map_or(Ok(()), |(_, error)| Err(error)))
    }

    /// What a flush of `rank` has to report, now that it has waited.
    fn report(&mut self, rank: usize, landed: u64) -> Result<()> {
        let Some(target) = self.targets.get_mut(&rank) else { return Ok(()) };
        let has_refused = mem::take(&mut target.has_refused);
        target.failure.clone().map_or(Ok(()), Err)?;
        if target.in_flight.is_empty() && !target.needs_flush && target.stored <= landed {
            self.targets.remove(&rank);
        }
        if has_refused { Err(out_of_range(rank)) } else { Ok(()) }
    }
}

impl InFlight {
    /// Takes those of its requests that have ended, and fails if one of them did.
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

/// Whether a target has accepted a letter. It refuses by a reply that has not the expected `size`.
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

/// Letters all claim one source, so that a target finds the next with one look.
pub fn with_common_source(envelope: Envelope) -> Envelope {
    Envelope { source: 0, ..envelope }
}
