//! The target's side of active messages: the task that receives and executes them.
//!
//! Each origin has its own queue. So one origin's messages are executed in order, and never wait
//! for another origin's.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_btl::Peer;
use smallvec::SmallVec;

use super::active_message::{Header, Opcode, ParsedMessage, WireRuns};
use super::lock_queue::{Counters, LockQueue, Slot, State};
use super::memory::Exposure;
use super::origin::with_common_source;
use super::{Access, LockKind, drain, tag};
use crate::buffer::Packed;
use crate::datatype::Constructor;
use crate::pml::context::Lane;
use crate::pml::trace::{Event, Recorder, Scope, Thread};
use crate::pml::{Engine, Mode, RequestId, Task};
use crate::{Buffer, Comm, Completion, Datatype, Result, error};

/// The task. It ends once the window is closed and every queue is empty.
pub struct TargetTask {
    /// Only the origins with unfinished work have a queue.
    queues: BTreeMap<Peer, OriginQueue>,
    state: TargetState,
}

/// The unfinished work of one origin.
#[derive(Default)]
struct OriginQueue {
    /// Active messages in order of arrival, each with its receive until that has completed.
    received: VecDeque<(Option<RequestId>, Packed)>,
    transfers: Transfers,
}

/// The messages that are moving data into or out of the window for one origin.
#[derive(Default)]
struct Transfers {
    /// The receive of a long put's payload. The origin's next active message waits for it.
    payload: Option<RequestId>,
    /// The sends of replies, oldest first. A reply that is not sent from the window owns a copy.
    replies: VecDeque<(RequestId, Option<Packed>)>,
}

/// The state that executing an active message can change.
struct TargetState {
    comm: Comm,
    exposure: Arc<Exposure>,
    /// The lock on this rank's part.
    lock: (Counters, Box<[Slot]>),
    /// The origins whose next flush must report an access that was out of range.
    out_of_range: BTreeSet<i32>,
}

impl TargetTask {
    pub fn new(comm: &Comm, exposure: &Arc<Exposure>) -> Self {
        let state = TargetState {
            comm: comm.clone(),
            exposure: exposure.clone(),
            lock: (Counters::default(), (0..comm.size()).map(|_| Slot::default()).collect()),
            out_of_range: BTreeSet::new(),
        };
        Self { queues: BTreeMap::new(), state }
    }

    /// Starts to receive each active message that has arrived, and executes all that are ready.
    fn serve(&mut self, engine: &mut Engine) -> Result<()> {
        let pattern =
            with_common_source(self.state.comm.inbound_from(0, tag::ACTIVE_MESSAGE)?.pattern);
        while let Some((message, status)) = engine.claim(pattern) {
            let am = Packed::zeroed(status.size.try_into().unwrap_or(usize::MAX))?;
            let peer = engine.sender_of(message);
            let receive = engine.receive_claimed(message, am.buffer());
            if let Some(receive) = unless_lost(engine, peer, receive)? {
                self.queues.entry(peer).or_default().received.push_back((Some(receive), am));
            }
        }
        for (&peer, queue) in &mut self.queues {
            queue.advance(engine, peer, &mut self.state)?;
        }
        self.queues.retain(|_, queue| queue.is_moving_data() || !queue.received.is_empty());
        let in_use = self.queues.values().any(OriginQueue::is_moving_data);
        self.state.exposure.in_use.store(in_use, Relaxed);
        Ok(())
    }
}

impl Task for TargetTask {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        // No caller is there to take an error, and an origin would wait for ever, so stop the
        // engine.
        if let Err(error) = self.serve(engine) {
            return Some(engine.fail(error).into());
        }
        (self.state.exposure.closed.load(Relaxed) && self.queues.is_empty())
            .then(Completion::default)
    }
}

/// Ignores the error of work that was done for a lost peer, since nobody waits for that work.
fn unless_lost<T>(engine: &Engine, peer: Peer, result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| engine.loss_of(peer).map(|_| None).ok_or(error))
}

impl OriginQueue {
    fn is_moving_data(&self) -> bool {
        self.transfers.payload.is_some() || !self.transfers.replies.is_empty()
    }

    /// Executes this origin's messages in order, until one has to wait.
    fn advance(&mut self, engine: &mut Engine, peer: Peer, state: &mut TargetState) -> Result<()> {
        loop {
            let Transfers { payload, replies } = &mut self.transfers;
            while replies.front().is_some_and(|&(send, _)| engine.take(send).is_some()) {
                replies.pop_front();
            }
            let has_landed = engine.has_ended(payload);
            let Some((receive, am)) = self.received.front_mut() else { return Ok(()) };
            if !has_landed || !engine.has_ended(receive) {
                return Ok(());
            }
            // Skip a lost peer's message: it may be truncated, and its lock may have gone to
            // another origin.
            if engine.loss_of(peer).is_none() {
                let am = ParsedMessage::parse(am.bytes()).ok_or_else(malformed)?;
                // Hold an unlock back while replies are in flight, or the next holder could
                // overwrite what a long get has yet to read.
                if am.header.opcode == Opcode::Unlock && !replies.is_empty() {
                    return Ok(());
                }
                let (opcode, context) = (am.header.opcode, state.comm.context());
                let enter = |trace: &mut Recorder| {
                    let context = context.lane(Lane::PointToPoint);
                    let handler = Scope::Thread(Thread::Handler { context, origin: peer.0 });
                    trace.enter(if opcode == Opcode::Tick { Scope::Muted } else { handler })
                };
                let handled = engine.in_trace_scope(enter, |engine| {
                    engine.trace(|it| am.record(it));
                    let handled = state.handle(engine, am, &mut self.transfers);
                    engine.trace(|it| it.record(Event::End));
                    handled
                });
                unless_lost(engine, peer, handled)?;
            }
            self.received.pop_front();
        }
    }
}

impl TargetState {
    /// Executes one active message. What it leaves in flight is added to `transfers`.
    fn handle(
        &mut self,
        engine: &mut Engine,
        am: ParsedMessage<'_>,
        transfers: &mut Transfers,
    ) -> Result<()> {
        let Header { origin, opcode, arguments: [argument, _], .. } = am.header;
        match opcode {
            Opcode::Lock | Opcode::TryLock | Opcode::Tick => self.change_lock(engine, am.header)?,
            Opcode::Unlock | Opcode::Flush => {
                if opcode == Opcode::Unlock {
                    self.change_lock(engine, am.header)?;
                }
                let was_out_of_range = self.out_of_range.remove(&origin);
                self.answer(engine, origin, tag::REPLY, !was_out_of_range)?;
            }
            Opcode::Drain => drain::note_request(&self.exposure.drain_word, argument != 0),
            Opcode::Check => {
                self.answer(engine, origin, tag::REPLY, self.locate(am.runs).is_some())?
            }
            Opcode::Put | Opcode::Accumulate => {
                if let Some(target) = self.locate_or_flag(&am) {
                    update(&am, &target, None)?;
                }
            }
            Opcode::PutPayload => {
                // The payload of a put that is out of range is received into an empty buffer.
                let target = self.locate_or_flag(&am).unwrap_or(Buffer::EMPTY);
                let inbound = self.comm.inbound_from(origin, tag::PAYLOAD)?;
                transfers.payload = Some(engine.receive(inbound.from, inbound.pattern, &target)?);
            }
            // In the remaining cases, an empty reply tells the origin that it was out of range.
            Opcode::Get => {
                let target = self.locate(am.runs).unwrap_or(Buffer::EMPTY);
                let send = self.send(engine, origin, tag::REPLY, &target)?;
                transfers.replies.extend(send.map(|send| (send, None)));
            }
            Opcode::GetAccumulate | Opcode::CompareAndSwap => {
                let target = self.locate(am.runs);
                let old = Packed::zeroed(target.as_ref().map_or(0, Buffer::size))?;
                target.map_or(Ok(()), |target| update(&am, &target, Some(old.buffer())))?;
                let send = self.send(engine, origin, tag::REPLY, old.buffer())?;
                transfers.replies.extend(send.map(|send| (send, Some(old))));
            }
        }
        Ok(())
    }

    /// Executes a request about the lock, and sends a grant to each origin that gets the lock by it.
    fn change_lock(&mut self, engine: &mut Engine, header: Header) -> Result<()> {
        let Header { origin, opcode, arguments: [argument, _], .. } = header;
        let (members, rank) = (self.comm.group().members(), origin as usize);
        members.get(rank).ok_or_else(malformed)?;
        let mut granted = SmallVec::<[_; 8]>::new();
        let (counters, slots) = &mut self.lock;
        let mut queue = LockQueue { counters, slots, on_grant: &mut |it| granted.push((it, true)) };
        let kind = if argument == 0 { LockKind::Shared } else { LockKind::Exclusive };
        let answer = match (opcode, queue.state(rank)) {
            (Opcode::Lock, State::Free) => queue.lock(rank, kind).then_some(true),
            (Opcode::TryLock, State::Free) => Some(queue.try_lock(rank, kind)),
            (Opcode::Unlock, State::Holds | State::HoldsOverdue) => {
                queue.unlock(rank);
                None
            }
            (Opcode::Tick, _) => {
                if engine.has_losses() {
                    queue.evict(|origin| engine.loss_of(members[origin]).is_some());
                }
                queue.tick(rank, argument);
                None
            }
            _ => return Err(malformed()),
        };
        for (rank, is_granted) in granted.into_iter().chain(answer.map(|it| (rank, it))) {
            let answered = self.answer(engine, rank as i32, tag::GRANT, is_granted);
            unless_lost(engine, members[rank], answered)?;
        }
        Ok(())
    }

    /// The memory that `am` names. If any of it is not exposed, the origin's next flush reports
    /// that.
    fn locate_or_flag(&mut self, am: &ParsedMessage<'_>) -> Option<Buffer> {
        let target = self.locate(am.runs);
        if target.is_none() {
            self.out_of_range.insert(am.header.origin);
        }
        target
    }

    /// The memory that the runs describe, if all of it is exposed.
    fn locate(&self, all: &[WireRuns]) -> Option<Buffer> {
        let addresses =
            all.iter().map(|runs| self.locate_runs(runs)).collect::<Option<Vec<_>>>()?;
        let start = ptr::with_exposed_provenance_mut(*addresses.first()?);
        if let [only] = all
            && only.count == 1
        {
            // SAFETY: the bytes are exposed, and the window's epochs keep other uses apart.
            return Some(unsafe { Buffer::bytes(start, only.len.get() as usize) });
        }
        let hvector = |WireRuns { len, count, stride, .. }: &WireRuns| {
            let (count, length, stride) = (count.get() as i64, len.get() as i64, stride.get());
            Datatype::new(Constructor::Hvector { count, length, stride, of: Datatype::BYTE })
        };
        let from_first = |address: &usize| address.wrapping_sub(addresses[0]) as isize as i64;
        let whole = Datatype::new(Constructor::Struct {
            lengths: alloc::vec![1; all.len()],
            displacements: addresses.iter().map(from_first).collect(),
            types: all.iter().map(hvector).collect::<Result<_>>().ok()?,
        });
        // SAFETY: as above, for every run.
        unsafe { Buffer::typed(start, 1, &whole.ok()?) }.ok()
    }

    /// The address of the first of `runs`, if all of them are exposed.
    fn locate_runs(&self, runs: &WireRuns) -> Option<usize> {
        let (offset, len, stride) = (runs.offset.get(), runs.len.get(), runs.stride.get());
        let last = i64::try_from(runs.count.get().checked_sub(1)?).ok()?;
        let travel = last.checked_mul(stride)?;
        let lowest = offset.checked_add(travel.min(0))?;
        offset.checked_add(travel)?;
        let open = |offset, len| self.exposure.locate(offset, len).is_some();
        // In a dynamic window, evenly spaced runs can lie in separately attached ranges.
        let all_open = open(lowest, travel.unsigned_abs().checked_add(len)?)
            || (0..=last).all(|index| open(offset + index * stride, len));
        self.exposure.locate(offset, len).filter(|_| all_open)
    }

    /// Answers yes with an empty message, or no with one byte.
    fn answer(&self, engine: &mut Engine, origin: i32, tag: i32, is_yes: bool) -> Result<()> {
        static NO: u8 = 0;
        // SAFETY: a send only reads the byte, which lasts for ever.
        let answer = unsafe { Buffer::bytes((&raw const NO).cast_mut(), usize::from(!is_yes)) };
        self.send(engine, origin, tag, &answer)?.into_iter().for_each(|send| engine.detach(send));
        Ok(())
    }

    fn send(
        &self,
        engine: &mut Engine,
        origin: i32,
        tag: i32,
        data: &Buffer,
    ) -> Result<Option<RequestId>> {
        let out = self.comm.outbound_to(origin, tag)?;
        engine.send(out.to, out.envelope, data, Mode::Standard)
    }
}

/// Applies the inline data of `am` to `target`. An access that fetches puts the former contents in `old`.
fn update(am: &ParsedMessage<'_>, target: &Buffer, old: Option<&Buffer>) -> Result<()> {
    // SAFETY: these buffers are only read, and only before this function returns.
    let view = |data: &[u8]| unsafe { Buffer::bytes(data.as_ptr().cast_mut(), data.len()) };
    let (first, second) = am.data.split_at(am.data.len() / 2);
    let [operand, expected, new] = &[am.data, first, second].map(view);
    let (access, datatype) = match (am.header.opcode, old) {
        (Opcode::Put, _) => (Access::Put(operand), Datatype::BYTE),
        (Opcode::CompareAndSwap, Some(old)) => {
            (Access::CompareAndSwap { expected, new, old }, Datatype::BYTE)
        }
        _ => {
            let (op, element) = am.header.accumulation().ok_or_else(malformed)?;
            (Access::Accumulate { op, operand, old }, element.datatype())
        }
    };
    let is_whole = (target.size() as u64).is_multiple_of(datatype.size());
    let is_valid = is_whole && access.check(target.size(), &datatype).is_ok();
    is_valid.then(|| access.apply(target, &datatype)).ok_or_else(malformed)
}

fn malformed() -> crate::Error {
    error!(Intern, "a one-sided request is malformed")
}
