//! Sending active messages under flow control, and flushing them.
//!
//! Each active message costs credit, which bounds the memory that it can take at either end. A
//! target executes an origin's messages in order, so a reply returns the credit of every earlier
//! message. An origin that has used half its credit sends a `Flush` to get a reply, and an origin
//! with no credit waits. That cannot deadlock, since a target never defers an access: the origin
//! sends one only after the grant or the post.

use core::mem;
use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use smallvec::SmallVec;

use crate::buffer::Packed;
use crate::osc::active_message::{ActiveMessage, Header, Opcode};
use crate::osc::{Window, tag};
use crate::pml::trace::{Flush, Recorder, Scope};
use crate::pml::{Engine, Envelope, Mode};
use crate::{Buffer, Class, Completion, Request, Result};

use super::{Batch, Extras, InFlight, Reply, Target, with_common_source};

/// A rank makes progress once in this many active messages, so that its queues stay short.
const MESSAGES_BETWEEN_POLLS: u64 = 32;

/// Roughly the memory that an active message takes at each end, besides its own bytes.
const MESSAGE_OVERHEAD: usize = 256;

/// The most credit for one target: enough to keep a link busy, and little enough to stay in a cache.
const MOST_CREDIT: usize = 512 << 10;

impl Window {
    /// Sends the active message of an access, once there is credit for it.
    pub(in crate::osc) fn issue(
        &self,
        rank: usize,
        am: ActiveMessage,
        extras: Extras<'_>,
    ) -> Result<()> {
        let (mpi, credit) = (self.comm.mpi(), self.credit(rank));
        let has_credit = |target: Option<&Target>| target.is_none_or(|it| it.spent < credit);
        if !has_credit(self.origin.lock().targets.get(&rank)) {
            mpi.wait_on_engine(|engine| {
                has_credit(self.origin.lock().retire(engine, rank)).then_some(())
            })?;
        }
        let number = mpi.with_engine(|engine| {
            self.send(engine, rank, am, extras).inspect(|_| mpi.publish_full_demand(engine))
        })?;
        if number % MESSAGES_BETWEEN_POLLS == 0 { mpi.poll() } else { Ok(()) }
    }

    /// Sends an active message about synchronisation, which does not wait for credit.
    pub(in crate::osc) fn send_control(
        &self,
        rank: usize,
        opcode: Opcode,
        argument: u32,
    ) -> Result<()> {
        self.comm.mpi().with_engine(|engine| self.send_header(engine, rank, opcode, argument))
    }

    /// Tells the lock of `rank` that this rank has waited for another `micros`, if there is credit.
    pub(in crate::osc) fn send_tick(&self, rank: usize, micros: u32) -> Result<()> {
        self.comm.mpi().with_engine(|engine| {
            let spent = self.origin.lock().retire(engine, rank).map_or(0, |it| it.spent);
            let has_credit = spent < self.credit(rank);
            if has_credit { self.send_header(engine, rank, Opcode::Tick, micros) } else { Ok(()) }
        })
    }

    /// The credit for `rank`: the room that it has for this rank's unexpected messages, up to
    /// [`MOST_CREDIT`].
    fn credit(&self, rank: usize) -> usize {
        let route = self.comm.mpi().route(self.peer(rank));
        route.map_or(MOST_CREDIT, |route| MOST_CREDIT.min(route.budget as usize))
    }

    /// As [`Window::send_control`], with the engine already locked.
    fn send_header(&self, engine: &mut Engine, rank: usize, op: Opcode, arg: u32) -> Result<()> {
        let reply = matches!(op, Opcode::Flush | Opcode::Unlock).then_some(Reply::EMPTY);
        let am = ActiveMessage::new(Header::new(self.comm.rank(), op, arg));
        self.send(engine, rank, am, Extras { reply, ..Extras::default() }).map(drop)
    }

    /// Sends an active message whatever the credit, records it, and returns its sequence number.
    fn send(
        &self,
        engine: &mut Engine,
        rank: usize,
        mut am: ActiveMessage,
        Extras { payload, reply, batch }: Extras<'_>,
    ) -> Result<u64> {
        let out = self.comm.outbound_to(rank as i32, tag::ACTIVE_MESSAGE)?;
        let back = self.comm.inbound_from(rank as i32, tag::REPLY)?;
        let (opcode, has_reply) = (am.opcode, reply.is_some());
        // A reply costs memory too, unless it goes straight from the window to its buffer.
        let copied = reply.as_ref().filter(|it| opcode != Opcode::Get || it.copy.is_some());
        let cost = MESSAGE_OVERHEAD + am.bytes.len() + copied.map_or(0, |it| it.range.len());
        // SAFETY: the bytes are kept, untouched, until their send has ended.
        let bytes = unsafe { Buffer::bytes(am.bytes.as_mut_ptr(), am.bytes.len()) };

        let (mut sends, mut awaited) = ([None; 2], None);
        // These fail only if the peer is lost, and the loss has then ended the requests already
        // started.
        let start = |engine: &mut Engine| {
            sends[0] =
                engine.send(out.to, with_common_source(out.envelope), &bytes, Mode::Standard)?;
            if let Some(data) = payload {
                let envelope = Envelope { tag: tag::PAYLOAD, ..out.envelope };
                sends[1] = engine.send(out.to, envelope, data, Mode::Standard)?;
            }
            if let Some(reply) = reply {
                let buffer = reply.copy.as_ref().map_or(&reply.buffer, Packed::buffer);
                awaited = Some((engine.receive(back.from, back.pattern, buffer)?, reply));
            }
            Result::Ok(())
        };
        let enter = |trace: &mut Recorder| match opcode {
            Opcode::Tick => trace.enter(Scope::Muted),
            _ => trace.enter(Scope::Origin { target: self.trace_target(rank), has_sent: false }),
        };
        let started = engine.in_trace_scope(enter, start);

        let mut origin = self.origin.lock();
        origin.latest += 1;
        let number = origin.latest;
        let target = origin.target(rank);
        target.spent += cost;
        target.unacknowledged += cost;
        let ends_run = has_reply || started.is_err();
        let refund = if ends_run { mem::take(&mut target.unacknowledged) } else { 0 };
        let _am = am.bytes;
        target.in_flight.push_back(InFlight { number, batch, sends, reply: awaited, refund, _am });
        match opcode {
            Opcode::Flush | Opcode::Unlock => target.needs_flush = false,
            Opcode::Lock | Opcode::TryLock | Opcode::Tick => {}
            _ => target.needs_flush |= !has_reply,
        }
        if let Err(error) = &started {
            target.failure = Some(error.clone());
        }
        let is_running_low = 2 * target.unacknowledged >= self.credit(rank);
        origin.retire(engine, rank);
        drop(origin);
        if is_running_low {
            self.send_header(engine, rank, Opcode::Flush, 0)?;
        }
        started.map(|()| number)
    }

    /// Returns once all accesses so far to `ranks` are complete there, or have failed.
    #[inline]
    pub(in crate::osc) fn flush_ranks(&self, ranks: Range<usize>) -> Result<()> {
        fence(Ordering::SeqCst);
        if self.shm_locks.is_some() {
            return Ok(());
        }
        for rank in self.targets_where(ranks.clone(), |target| target.needs_flush) {
            // The origin records an error. It is reported once the accesses to the other targets
            // have finished with their buffers.
            drop(self.send_control(rank, Opcode::Flush, 0));
        }
        self.trace_flush(&ranks, Flush::All);
        self.await_all(ranks, |target| target.stored)
    }

    /// Returns once the buffers of all accesses so far to `ranks` may be reused.
    pub(in crate::osc) fn flush_ranks_locally(&self, ranks: Range<usize>) -> Result<()> {
        self.trace_flush(&ranks, Flush::Local);
        self.await_all(ranks, |target| target.lent)
    }

    /// Returns once all RDMA puts so far to `ranks` are complete or have failed. The next flush
    /// reports a failure.
    pub(in crate::osc) fn await_rdma_puts(&self, ranks: Range<usize>) {
        self.trace_flush(&ranks, Flush::Puts);
        for rank in self.targets_where(ranks, |target| target.stored != 0) {
            self.await_ticket(rank, |target| target.stored);
        }
    }

    /// Waits for the active messages sent so far to `ranks`, and for the RDMA puts up to the
    /// `ticket` of each target.
    fn await_all(&self, ranks: Range<usize>, ticket: fn(&Target) -> u64) -> Result<()> {
        let (last, mut result) = (self.origin.lock().latest, Result::Ok(()));
        for rank in self.targets_where(ranks, |_| true) {
            let completed = self.await_ticket(rank, ticket);
            let outcome = self.comm.mpi().wait_on_engine(|engine| {
                let mut origin = self.origin.lock();
                let oldest = origin.retire(engine, rank).and_then(|it| it.in_flight.front());
                oldest.is_none_or(|it| it.number > last).then(|| origin.report(rank, completed))
            })?;
            // Lost data matters more than an access that was refused.
            if outcome.is_err()
                && result.as_ref().err().is_none_or(|it| it.class() == Class::RmaRange)
            {
                result = outcome;
            }
        }
        result
    }

    /// Waits for the RDMA puts to `rank` up to its `ticket`, and returns that ticket.
    fn await_ticket(&self, rank: usize, ticket: fn(&Target) -> u64) -> u64 {
        let ticket = self.origin.lock().targets.get(&rank).map_or(0, ticket);
        if ticket != 0
            && let Err(error) = self.await_stores(rank, ticket)
        {
            self.origin.lock().target(rank).failure = Some(error);
        }
        ticket
    }

    fn targets_where(&self, ranks: Range<usize>, is: fn(&Target) -> bool) -> SmallVec<[usize; 8]> {
        let origin = self.origin.lock();
        origin.targets.range(ranks).filter(|(_, it)| is(it)).map(|(&rank, _)| rank).collect()
    }

    /// A request that completes with the active messages of `batch`, which must all have been sent.
    pub(in crate::osc) fn completion_of(&self, batch: Batch, rank: usize) -> Request {
        let (origin, last) = (self.origin.clone(), self.origin.lock().latest);
        if last == batch.0 {
            return Request::done(Completion::default());
        }
        let mut target = Some(self.trace_target(rank));
        self.comm.mpi().spawn(move |engine: &mut Engine| {
            engine.trace(|it| target.take().map(|target| it.await_latest(target)));
            let outcome = origin.lock().outcome(engine, rank, (batch, last))?;
            Some(outcome.map_or_else(Completion::from, |()| Completion::default()))
        })
    }
}
