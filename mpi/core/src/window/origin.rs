//! Posting letters, and knowing when they have done their work.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::sync::atomic::{Ordering, fence};

use super::letter::{Action, Letter};
use super::{Window, tag};
use crate::engine::{Engine, Envelope, Mode, RequestId};
use crate::{Buffer, Comm, Completion, Error, Request, Result, error};

/// After posting this many letters, a rank makes progress, so that a long run of them stays short.
const LETTERS_BETWEEN_POLLS: u64 = 32;

/// This rank's letters that are still under way.
pub struct Origin {
    targets: Vec<Target>,
}

#[derive(Default)]
struct Target {
    posted: u64,
    /// The last of those posted. They are retired in order.
    under_way: VecDeque<UnderWay>,
    /// Whether the target has been asked to do something and not, since, to say that it has.
    unconfirmed: bool,
    /// Whether it has been asked for a lock, and has answered no letter since.
    awaits_lock: bool,
    /// The tickets of the last put by DMA, and of the last that reads the program's own buffer.
    stored: u64,
    lent: u64,
    failure: Option<Error>,
}

struct UnderWay {
    sends: [Option<RequestId>; 2],
    /// With the size that it should have.
    reply: Option<(RequestId, usize)>,
    _letter: Vec<u8>,
}

impl Origin {
    pub fn new(comm: &Comm) -> Self {
        Self { targets: (0..comm.size()).map(|_| Target::default()).collect() }
    }

    pub fn awaits_lock(&self, rank: usize) -> bool {
        self.targets[rank].awaits_lock
    }

    pub fn note_store(&mut self, rank: usize, ticket: u64, is_lent: bool) {
        let target = &mut self.targets[rank];
        target.stored = ticket;
        if is_lent {
            target.lent = ticket;
        }
    }

    /// How the first `count` letters to `rank` ended, if they all have.
    fn outcome(&mut self, engine: &mut Engine, rank: usize, count: u64) -> Option<Result<()>> {
        let target = &mut self.targets[rank];
        while target.retire_oldest(engine, rank).is_some() {}
        let retired = target.posted - target.under_way.len() as u64;
        (retired >= count).then(|| target.failure.take().map_or(Ok(()), Err))
    }
}

impl Target {
    fn retire_oldest(&mut self, engine: &mut Engine, rank: usize) -> Option<()> {
        let oldest = self.under_way.front_mut()?;
        oldest.sends.iter_mut().all(|send| engine.has_ended(send)).then_some(())?;
        if let Some((id, size)) = oldest.reply {
            let Completion { status, error } = engine.take(id)?;
            self.awaits_lock = false;
            if error.is_some() || status.size != size as u64 {
                let outside = error!(
                    RmaRange,
                    "an access lay outside the memory that rank {rank} has attached"
                );
                self.failure = Some(outside);
            }
        }
        self.under_way.pop_front().map(drop)
    }
}

/// Letters all claim one source, so that a target finds the next with one look.
pub fn letterbox(envelope: Envelope) -> Envelope {
    Envelope { source: 0, ..envelope }
}

impl Window {
    /// Posts a letter, its `payload` if it has one, and the receive of a `reply` of the given size.
    pub(super) fn post(
        &self,
        rank: usize,
        mut letter: Letter,
        payload: Option<&Buffer>,
        reply: Option<(&Buffer, usize)>,
    ) -> Result<()> {
        let way = self.comm.way_to(rank as i32, tag::LETTER)?;
        let back = self.comm.way_from(rank as i32, tag::REPLY)?;
        // SAFETY: the bytes are kept, untouched, until their send has ended.
        let bytes = unsafe { Buffer::bytes(letter.bytes.as_mut_ptr(), letter.bytes.len()) };
        let posted = self.comm.mpi().with_engine(|engine| {
            let mut send = |envelope, data| engine.send(way.to, envelope, data, Mode::Standard);
            let first = send(letterbox(way.envelope), &bytes)?;
            let second =
                payload.map(|data| send(Envelope { tag: tag::PAYLOAD, ..way.envelope }, data));
            let sends = [first, second.transpose()?.flatten()];
            let receive = |(buffer, size)| {
                Result::Ok((engine.receive(back.from, back.pattern, buffer)?, size))
            };
            let reply = reply.map(receive).transpose()?;

            let mut origin = self.origin.lock();
            let target = &mut origin.targets[rank];
            target.posted += 1;
            target.unconfirmed = !matches!(letter.action, Action::Flush | Action::Unlock);
            target.awaits_lock |= matches!(letter.action, Action::Lock(_));
            target.under_way.push_back(UnderWay { sends, reply, _letter: letter.bytes });
            while target.retire_oldest(engine, rank).is_some() {}
            Result::Ok(target.posted)
        })?;
        if posted % LETTERS_BETWEEN_POLLS == 0 { self.comm.mpi().poll() } else { Ok(()) }
    }

    /// Posts a letter about synchronisation.
    pub(super) fn tell(&self, rank: usize, action: Action) -> Result<()> {
        let reply = (!matches!(action, Action::Lock(_))).then_some((&Buffer::EMPTY, 0));
        self.post(rank, Letter::new(self.comm.rank(), action), None, reply)
    }

    /// Returns once all accesses so far are complete at `ranks`.
    #[inline]
    pub(super) fn settle(&self, ranks: impl Iterator<Item = usize> + Clone) -> Result<()> {
        fence(Ordering::SeqCst);
        if self.guards.is_some() {
            return Ok(());
        }
        for rank in ranks.clone() {
            if self.origin.lock().targets[rank].unconfirmed {
                self.tell(rank, Action::Flush)?;
            }
        }
        self.await_landing(ranks.clone())?;
        self.settle_locally(ranks)
    }

    /// Returns once all puts by DMA so far are in the memory of `ranks`.
    pub(super) fn await_landing(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        ranks.filter(|_| self.dma.is_some()).try_for_each(|rank| {
            let ticket = self.origin.lock().targets[rank].stored;
            self.await_stores(rank, ticket)
        })
    }

    /// Returns once the buffers of all accesses so far to `ranks` are free.
    pub(super) fn settle_locally(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        let mut result = Ok(());
        for rank in ranks {
            let Target { posted: count, lent, .. } = self.origin.lock().targets[rank];
            self.await_stores(rank, lent)?;
            let outcome = |engine: &mut Engine| self.origin.lock().outcome(engine, rank, count);
            result = result.and(self.comm.mpi().wait_on_engine(outcome)?);
        }
        result
    }

    /// A request that completes when the buffers of all accesses so far to `rank` are free.
    pub(super) fn local_completion(&self, rank: usize) -> Request {
        let (origin, count) = (self.origin.clone(), self.origin.lock().targets[rank].posted);
        self.comm.mpi().spawn(move |engine: &mut Engine| {
            let outcome = origin.lock().outcome(engine, rank, count)?;
            Some(outcome.map_or_else(Completion::from, |()| Completion::default()))
        })
    }
}
