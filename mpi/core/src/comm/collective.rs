//! Runs a collective's schedule: on the caller's stack if it blocks, and otherwise as a task.

mod failure;

use alloc::sync::Arc;
use core::borrow::Borrow;

use smallvec::SmallVec;

use super::{CollChannel, Comm};
use crate::coll::{Collective, Fingerprint, Schedule, Signature, Step, Team};
use crate::pml::{Engine, RequestId, Task};
use crate::{Buffer, Completion, Error, Persistent, Request, Result, Status};
use failure::MismatchTimer;

impl Comm {
    /// Takes part in `call`, and returns when this rank's part is done.
    ///
    /// # Safety
    /// As for [`Schedule::new`].
    #[inline]
    pub unsafe fn collective(&self, call: &Collective) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.wholly_in_node(call).unwrap_or_else(|| unsafe { self.run_schedule(call) })
    }

    /// # Safety
    /// As for [`Schedule::new`].
    #[inline(never)]
    unsafe fn run_schedule(&self, call: &Collective) -> Result<()> {
        let neighbours = &self.0.neighbours;
        let team = || Team { spread: neighbours.spread(neighbours.are_sharing()), ..self.team() };
        // SAFETY: passed on to the caller.
        let build = || unsafe { Schedule::new(call, &team()) };
        if neighbours.are_due(call) {
            // A call that is refused may be this rank's alone.
            build().and_then(|_| self.begin_sharing())?;
            if let Some(done) = self.wholly_in_node(call) {
                return done;
            }
        }
        let run = |schedule: &Schedule| {
            neighbours.count_call();
            Run::new(self, self.channel(), schedule).cursor().block()
        };
        match Signature::of(call) {
            // Only a thread that breaks the rule of one collective at a time can contend.
            Some(signature) => run(self.0.recent.lock().get(signature, build)?),
            None => run(&build()?),
        }
    }

    /// Starts `call`.
    ///
    /// # Safety
    /// As for [`Schedule::new`].
    pub unsafe fn start_collective(&self, call: &Collective) -> Result<Request> {
        // SAFETY: passed on to the caller.
        let schedule = unsafe { Schedule::new(call, &self.team()) }?;
        Ok(self.mpi().spawn(Run::new(self.clone(), self.channel(), schedule)))
    }

    /// Prepares `call` to be started many times. All ranks prepare theirs in the same order, but
    /// may start them in any.
    ///
    /// # Safety
    /// As for [`Schedule::new`].
    pub unsafe fn persistent_collective(&self, call: &Collective) -> Result<Persistent> {
        // SAFETY: passed on to the caller.
        let schedule = Arc::new(unsafe { Schedule::new(call, &self.team()) }?);
        // It may outlast a whole cycle of tags, so it is marked apart from calls of other forms.
        let (comm, channel) = (self.clone(), self.channel().marked(Fingerprint::default()));
        let start = move || Ok(comm.mpi().spawn(Run::new(comm.clone(), channel, schedule.clone())));
        Ok(Persistent::new(start))
    }

    /// This rank's place, as collectives see it.
    #[inline]
    pub fn team(&self) -> Team<'_> {
        Team {
            rank: self.rank() as usize,
            size: self.size() as usize,
            remote_size: self.remote_group().map(|group| group.size() as usize),
            topology: self.topology(),
            spread: self.0.neighbours.spread(false),
            tuning: &self.mpi().config().collectives,
        }
    }
}

/// One run of a schedule. It borrows the two if it blocks, and otherwise keeps them alive.
struct Run<C, S> {
    comm: C,
    schedule: S,
    state: State,
}

struct State {
    channel: CollChannel,
    /// The index of the first step that has not been taken.
    next: usize,
    /// Each with the index of its step.
    in_flight: SmallVec<[(RequestId, usize); 4]>,
    /// The first thing that went wrong. After it no further step moves data.
    error: Option<Error>,
}

/// A run, whoever owns its parts.
struct Cursor<'a> {
    comm: &'a Comm,
    schedule: &'a Schedule,
    state: &'a mut State,
}

impl<C: Borrow<Comm>, S: Borrow<Schedule>> Run<C, S> {
    #[inline]
    fn new(comm: C, channel: CollChannel, schedule: S) -> Self {
        let state = State { channel, next: 0, in_flight: SmallVec::new(), error: None };
        Self { comm, schedule, state }
    }

    #[inline]
    fn cursor(&mut self) -> Cursor<'_> {
        let Self { comm, schedule, state } = self;
        Cursor { comm: C::borrow(comm), schedule: S::borrow(schedule), state }
    }
}

impl Cursor<'_> {
    /// Takes the next step, which is neither a wait nor in shared memory.
    #[inline]
    fn take_step(&mut self, engine: &mut Engine) {
        let (index, channel) = (self.state.next, self.state.channel);
        self.state.next += 1;
        let started = match &self.schedule.steps()[index] {
            Step::Send(to, data, mark) => channel.marked(*mark).send(engine, self.comm, *to, data),
            Step::Recv(from, into, mark) => {
                channel.marked(*mark).receive(engine, self.comm, *from, into).map(Some)
            }
            // SAFETY: the step is this schedule's.
            Step::Compute(compute) => return unsafe { self.schedule.compute(compute) },
            Step::Wait | Step::InNode(..) => unreachable!("the caller takes these"),
        };
        match started {
            Ok(None) => {}
            Ok(Some(id)) => self.state.in_flight.push((id, index)),
            Err(error) => self.fail(engine, error),
        }
    }

    /// Whether `size` bytes will do for a receive `into` a buffer.
    #[inline]
    fn is_enough(&self, size: u64, into: &Buffer) -> bool {
        size == into.size() as u64 || size > 0 && !self.schedule.is_exact()
    }

    /// Whether everything in flight has ended.
    fn collect(&mut self, engine: &mut Engine) -> bool {
        let mut unseen = self.state.in_flight.len();
        while let Some(&(id, index)) = self.state.in_flight[..unseen].last() {
            unseen -= 1;
            let completion = match engine.take(id) {
                Some(completion) => completion,
                // An earlier one may have failed, and this one's peer may never come.
                None if engine.has_losses() => continue,
                None => return false,
            };
            self.state.in_flight.swap_remove(unseen);
            let Status { size, cancelled, .. } = completion.status;
            let is_short = matches!(&self.schedule.steps()[index],
                Step::Recv(_, into, _) if !self.is_enough(size, into));
            if is_short || cancelled || completion.error.is_some() {
                self.step_failed(engine, index, completion);
                unseen = self.state.in_flight.len();
            }
        }
        self.state.in_flight.is_empty()
    }

    fn block(mut self) -> Result<()> {
        let (mpi, steps) = (self.comm.mpi(), self.schedule.steps());
        while self.state.error.is_none() {
            let index = self.state.next;
            match &steps[index..] {
                [] => return Ok(()),
                // A round's last receive can be copied straight out of the transport.
                [Step::Recv(from, into, mark), Step::Wait, ..] => {
                    let channel = self.state.channel.marked(*mark);
                    let Some(size) = channel.try_receive(self.comm, *from, into) else {
                        mpi.with_engine(|engine| self.take_step(engine));
                        continue;
                    };
                    self.state.next += 1;
                    if !self.is_enough(size as u64, into) {
                        let status = Status { size: size as u64, ..Status::EMPTY };
                        mpi.with_engine(|engine| self.step_failed(engine, index, status.into()));
                    }
                }
                [Step::Wait, ..] => {
                    self.state.next += 1;
                    self.wait()?;
                }
                [Step::Compute(compute), ..] => {
                    self.state.next += 1;
                    // SAFETY: the step is this schedule's. It runs unlocked, so it may call MPI.
                    unsafe { self.schedule.compute(compute) }
                }
                [Step::InNode(call, mark), ..] => {
                    self.state.next += 1;
                    let word = self.state.channel.marked(*mark).word();
                    let done = self.comm.0.neighbours.with_commons(|it| it.run(call, word));
                    if let Err(error) = done.expect("the node shares memory") {
                        mpi.with_engine(|engine| self.fail(engine, error));
                    }
                }
                _ => mpi.with_engine(|engine| self.take_step(engine)),
            }
        }
        self.end_in_failure()
    }

    #[inline]
    fn wait(&mut self) -> Result<()> {
        if self.state.in_flight.is_empty() {
            return Ok(());
        }
        let mut timer = MismatchTimer::default();
        self.comm.mpi().wait_on_engine(|engine| {
            if timer.is_due(self.comm.mpi(), engine) {
                self.look_for_mismatch(engine);
            }
            self.collect(engine).then_some(())
        })
    }

    fn advance(mut self, engine: &mut Engine) -> Option<Completion> {
        while self.state.error.is_none() {
            match self.schedule.steps().get(self.state.next) {
                None => break,
                Some(Step::Wait) => self.state.next += self.collect(engine).then_some(1)?,
                Some(_) => self.take_step(engine),
            }
        }
        let ended = self.collect(engine);
        ended.then(|| Completion { status: Status::EMPTY, error: self.state.error.take() })
    }
}

impl<S: Borrow<Schedule> + Send> Task for Run<Comm, S> {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        self.cursor().advance(engine)
    }
}
