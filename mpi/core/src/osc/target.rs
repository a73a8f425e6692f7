//! The task that opens letters at a target: each origin's in order, and none waiting on another's.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;

use k2mpi_btl::Peer;
use smallvec::SmallVec;

use super::active_message::{Action, ParsedMessage, WireRuns};
use super::lock_queue::{Counters, LockQueue, Slot, State};
use super::memory::Exposure;
use super::origin::with_common_source;
use super::{Access, LockKind, drain, tag};
use crate::buffer::Packed;
use crate::datatype::Constructor;
use crate::pml::{Engine, Mode, RequestId, Task};
use crate::{Buffer, Comm, Completion, Datatype, Result, error};

pub struct TargetTask {
    /// Only those with something under way.
    queues: BTreeMap<Peer, OriginQueue>,
    state: TargetState,
}

#[derive(Default)]
struct OriginQueue {
    /// Each with its receive, until that has ended.
    received: VecDeque<(Option<RequestId>, Packed)>,
    /// The payload of the last letter opened, while it is landing.
    payload: Option<RequestId>,
    /// Replies in flight, oldest first: each from the window itself, or from a copy.
    replies: VecDeque<(RequestId, Option<Packed>)>,
}

/// What opening a letter can change.
struct TargetState {
    comm: Comm,
    exposure: Arc<Exposure>,
    /// The lock on this rank's part.
    lock: (Counters, Box<[Slot]>),
    /// The origins that have not yet heard of an access out of range.
    out_of_range: BTreeSet<i32>,
}

/// What a letter leaves under way.
enum Outcome {
    Done,
    Landing(RequestId),
    Replying(RequestId, Option<Packed>),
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
        self.state.exposure.set_in_use(self.queues.values().any(OriginQueue::is_moving_data));
        Ok(())
    }
}

impl Task for TargetTask {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        // No caller is at hand to take an error, and an origin would wait for ever.
        if let Err(error) = self.serve(engine) {
            return Some(engine.fail(error).into());
        }
        (self.state.exposure.is_closed() && self.queues.is_empty()).then(Completion::default)
    }

    fn serves_peers(&self) -> bool {
        true
    }
}

/// Drops the error of something that was done for a peer that is lost: nobody waits for it.
fn unless_lost<T>(engine: &Engine, peer: Peer, result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| engine.loss_of(peer).map(|_| None).ok_or(error))
}

impl OriginQueue {
    fn is_moving_data(&self) -> bool {
        self.payload.is_some() || !self.replies.is_empty()
    }

    fn advance(&mut self, engine: &mut Engine, peer: Peer, state: &mut TargetState) -> Result<()> {
        loop {
            while self.replies.front().is_some_and(|&(send, _)| engine.take(send).is_some()) {
                self.replies.pop_front();
            }
            let has_landed = engine.has_ended(&mut self.payload);
            let Some((receive, am)) = self.received.front_mut() else { return Ok(()) };
            if !has_landed || !engine.has_ended(receive) {
                return Ok(());
            }
            // A lost peer's letter may be cut short, and its lock may have gone to another.
            if engine.loss_of(peer).is_none() {
                let am = ParsedMessage::parse(am.bytes()).ok_or_else(malformed)?;
                // The next holder could otherwise write what a long get has yet to read.
                if am.action == Action::Unlock && !self.replies.is_empty() {
                    return Ok(());
                }
                let outcome = state.handle(engine, am);
                match unless_lost(engine, peer, outcome)? {
                    None | Some(Outcome::Done) => {}
                    Some(Outcome::Landing(payload)) => self.payload = Some(payload),
                    Some(Outcome::Replying(send, copy)) => self.replies.push_back((send, copy)),
                }
            }
            self.received.pop_front();
        }
    }
}

impl TargetState {
    fn handle(&mut self, engine: &mut Engine, am: ParsedMessage<'_>) -> Result<Outcome> {
        let origin = am.origin;
        match am.action {
            Action::Lock(_) | Action::TryLock | Action::Tick(_) => {
                self.change_lock(engine, origin, am.action)?
            }
            Action::Unlock | Action::Flush => {
                if am.action == Action::Unlock {
                    self.change_lock(engine, origin, am.action)?;
                }
                let was_out_of_range = self.out_of_range.remove(&origin);
                self.answer(engine, origin, tag::REPLY, !was_out_of_range)?;
            }
            Action::Drain(is_open) => drain::note_request(&self.exposure.drain_word, is_open),
            Action::Check => {
                self.answer(engine, origin, tag::REPLY, self.locate(am.runs).is_some())?
            }
            Action::PutPayload => {
                // The payload of a put out of range is received into nothing.
                let target = self.target(&am).unwrap_or(Buffer::EMPTY);
                let way = self.comm.inbound_from(origin, tag::PAYLOAD)?;
                return engine.receive(way.from, way.pattern, &target).map(Outcome::Landing);
            }
            Action::Get => {
                let target = self.locate(am.runs).unwrap_or(Buffer::EMPTY);
                let send = self.send(engine, origin, tag::REPLY, &target)?;
                return Ok(send.map_or(Outcome::Done, |send| Outcome::Replying(send, None)));
            }
            _ => return self.update(engine, &am),
        }
        Ok(Outcome::Done)
    }

    /// Does what a letter asks of the lock, and tells the origins that get it.
    fn change_lock(&mut self, engine: &mut Engine, origin: i32, action: Action) -> Result<()> {
        let (members, rank) = (self.comm.group().members(), origin as usize);
        members.get(rank).ok_or_else(malformed)?;
        let mut granted = SmallVec::<[_; 8]>::new();
        let (counters, slots) = &mut self.lock;
        let mut queue = LockQueue { counters, slots, on_grant: &mut |it| granted.push((it, true)) };
        let answer = match (action, queue.state(rank)) {
            (Action::Lock(kind), State::Free) => queue.lock(rank, kind).then_some(true),
            (Action::TryLock, State::Free) => Some(queue.try_lock(rank, LockKind::Shared)),
            (Action::Unlock, State::Holds | State::HoldsOverdue) => {
                queue.unlock(rank);
                None
            }
            (Action::Tick(micros), _) => {
                if engine.has_losses() {
                    queue.evict(|origin| engine.loss_of(members[origin]).is_some());
                }
                queue.tick(rank, micros);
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

    /// Does an access whose data is enclosed.
    fn update(&mut self, engine: &mut Engine, am: &ParsedMessage<'_>) -> Result<Outcome> {
        let fetches =
            matches!(am.action, Action::Accumulate { fetch: true, .. } | Action::CompareAndSwap);
        // A reply that is empty tells the origin at once that the access was out of range.
        let target = if fetches { self.locate(am.runs) } else { self.target(am) };
        let old = Packed::zeroed(target.as_ref().filter(|_| fetches).map_or(0, Buffer::size))?;
        if let Some(target) = target {
            // SAFETY: these are only read, and only before this function returns.
            let view = |data: &[u8]| unsafe { Buffer::bytes(data.as_ptr().cast_mut(), data.len()) };
            let (first, second) = am.data.split_at(am.data.len() / 2);
            let [operand, expected, new] = [am.data, first, second].map(view);
            let (access, datatype) = match am.action {
                Action::Accumulate { op, element, fetch } => {
                    let old = fetch.then_some(old.buffer());
                    (Access::Accumulate { op, operand: &operand, old }, element.datatype())
                }
                Action::CompareAndSwap => {
                    let access = Access::CompareAndSwap {
                        expected: &expected,
                        new: &new,
                        old: old.buffer(),
                    };
                    (access, Datatype::BYTE)
                }
                _ => (Access::Put(&operand), Datatype::BYTE),
            };
            let is_whole = (target.size() as u64).is_multiple_of(datatype.size());
            access
                .check(target.size(), &datatype)
                .ok()
                .filter(|_| is_whole)
                .ok_or_else(malformed)?;
            access.apply(&target, &datatype);
        }
        if !fetches {
            return Ok(Outcome::Done);
        }
        let send = self.send(engine, am.origin, tag::REPLY, old.buffer())?;
        Ok(send.map_or(Outcome::Done, |send| Outcome::Replying(send, Some(old))))
    }

    /// The memory that a letter names. If any of it is not open, the next flush will say so.
    fn target(&mut self, am: &ParsedMessage<'_>) -> Option<Buffer> {
        let target = self.locate(am.runs);
        if target.is_none() {
            self.out_of_range.insert(am.origin);
        }
        target
    }

    fn locate(&self, all: &[WireRuns]) -> Option<Buffer> {
        let addresses =
            all.iter().map(|runs| self.locate_runs(runs)).collect::<Option<Vec<_>>>()?;
        let start = ptr::with_exposed_provenance_mut(*addresses.first()?);
        if let [only] = all
            && only.count == 1
        {
            // SAFETY: the bytes are open, and the window's epochs keep other uses apart.
            return Some(unsafe { Buffer::bytes(start, only.len.get() as usize) });
        }
        let datatype = |runs: &WireRuns| {
            let (count, length) = (runs.count.get() as i64, runs.len.get() as i64);
            Datatype::new(Constructor::Hvector {
                count,
                length,
                stride: runs.stride.get(),
                of: Datatype::BYTE,
            })
        };
        let whole = Datatype::new(Constructor::Struct {
            lengths: alloc::vec![1; all.len()],
            displacements: addresses
                .iter()
                .map(|it| it.wrapping_sub(addresses[0]) as isize as i64)
                .collect(),
            types: all.iter().map(datatype).collect::<Result<_>>().ok()?,
        });
        // SAFETY: as above, for every run.
        unsafe { Buffer::typed(start, 1, &whole.ok()?) }.ok()
    }

    /// The address of the first of some runs, if all are open.
    fn locate_runs(&self, runs: &WireRuns) -> Option<usize> {
        let (offset, len, stride) = (runs.offset.get(), runs.len.get(), runs.stride.get());
        let last = i64::try_from(runs.count.get().checked_sub(1)?).ok()?;
        let travel = last.checked_mul(stride)?;
        let lowest = offset.checked_add(travel.min(0))?;
        offset.checked_add(travel)?;
        let open = |offset, len| self.exposure.locate(offset, len).is_some();
        // In a dynamic window, evenly spaced runs can lie in memory that was attached apart.
        let all_open = open(lowest, travel.unsigned_abs().checked_add(len)?)
            || (0..=last).all(|index| open(offset + index * stride, len));
        self.exposure.locate(offset, len).filter(|_| all_open)
    }

    /// Says yes by an empty message, or no by one byte.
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
        let way = self.comm.outbound_to(origin, tag)?;
        engine.send(way.to, way.envelope, data, Mode::Standard)
    }
}

fn malformed() -> crate::Error {
    error!(Intern, "a one-sided request is garbled")
}
