//! The entry points of the collectives, and the running of a schedule over the PML.
//!
//! A blocking call runs on the caller's stack. A non-blocking or persistent call runs as a
//! [`Task`](crate::pml::Task), which progress advances, also while the program computes.

mod bcast_size;
mod failure;

use alloc::sync::Arc;
use core::borrow::Borrow;

use smallvec::SmallVec;

use super::cache::CacheKey;
use super::schedule::LEAST_DMA_BYTES;
use super::state::CollState;
use super::trace::record_shm;
use super::{
    CollChannel, Collective, Compute, Fingerprint, Locality, Member, Schedule, Step, Team,
};
use crate::pml::{Engine, Mode, RequestId, TaskKind};
use crate::{Buffer, Comm, Completion, Error, Persistent, Request, Result, Status};
use failure::MismatchTimer;

impl Comm {
    /// Runs `call` in its blocking form, and returns when this rank's part is done.
    ///
    /// # Safety
    /// As for [`Schedule::new`].
    #[inline]
    pub unsafe fn collective(&self, call: &Collective) -> Result<()> {
        let state = CollState::of(self);
        // SAFETY: passed on to the caller.
        let run_schedule = || unsafe { self.run_schedule(state, call) };
        self.note_collective(|| call.summary(self));
        self.in_collective(|| state.try_in_shm(self, call).unwrap_or_else(run_schedule))
    }

    /// # Safety
    /// As for [`Schedule::new`].
    #[inline(never)]
    unsafe fn run_schedule(&self, state: &CollState, call: &Collective) -> Result<()> {
        // SAFETY: passed on to the caller.
        let build = || unsafe { self.build_schedule(call, true) };
        if state.is_shm_due(call) {
            // Check the arguments first. If only this rank's are bad, it must not start the set-up.
            build().and_then(|_| state.set_up_shm(self))?;
            if let Some(done) = state.try_in_shm(self, call) {
                return done;
            }
        }
        let run = |schedule: &Schedule| {
            self.explain(call, Some(schedule), true);
            state.count_call();
            self.run_blocking(schedule)
        };
        match CacheKey::of(call) {
            // Only a thread that breaks the rule of one collective at a time can contend.
            Some(key) => run(state.cache.lock().get(key, build)?),
            None => {
                let (outcome, dma) = build().map(|it| (run(&it), it.dma))?;
                dma.inspect(|mpi| mpi.with_engine(Engine::free_unused_scratch));
                state.wirings().inspect(|it| it.count_bytes(call));
                outcome
            }
        }?;
        state.follow_routes(self, call)
    }

    /// Runs `schedule` as the communicator's next collective.
    #[inline]
    pub(super) fn run_blocking(&self, schedule: &Schedule) -> Result<()> {
        Run { comm: self, schedule, state: &mut RunState::new(self.channel()) }.block()
    }

    /// # Safety
    /// As for [`Schedule::new`].
    unsafe fn build_schedule(&self, call: &Collective, is_blocking: bool) -> Result<Schedule> {
        let long = call.main_buffer().filter(|it| it.size() >= LEAST_DMA_BYTES);
        let is_dma =
            long.is_some_and(|it| self.mpi().with_engine(|engine| engine.is_dma_memory(it)));
        let team = self.placed_team(call, is_blocking);
        // SAFETY: passed on to the caller.
        unsafe { Schedule::with_dma(call, &team, is_dma.then(|| self.mpi())) }
    }

    /// This communicator as the team for `call`. Only a blocking call can use shared memory.
    #[inline]
    pub(super) fn placed_team(&self, call: &Collective, is_blocking: bool) -> Team<'_> {
        let (state, team) = (CollState::of(self), self.team());
        Team {
            locality: state.locality(is_blocking && state.has_shm()),
            wiring: state.wiring(call),
            expects_shm: is_blocking && state.expects_shm(team.tuning, call),
            ..team
        }
    }

    /// Starts `call` in its non-blocking form (`MPI_Ibcast` and so on).
    ///
    /// # Safety
    /// As for [`Schedule::new`].
    pub unsafe fn start_collective(&self, call: &Collective) -> Result<Request> {
        // SAFETY: passed on to the caller.
        let schedule = unsafe { self.build_schedule(call, false) }?;
        self.note_collective(|| call.summary(self));
        self.explain(call, Some(&schedule), false);
        Ok(spawn(self, self.channel(), schedule))
    }

    /// Makes a persistent request for `call` (`MPI_Bcast_init` and so on). All ranks must make
    /// their requests in the same order, but may start them in any.
    ///
    /// # Safety
    /// As for [`Schedule::new`].
    pub unsafe fn persistent_collective(&self, call: &Collective) -> Result<Persistent> {
        // SAFETY: passed on to the caller.
        let schedule = Arc::new(unsafe { self.build_schedule(call, false) }?);
        self.explain(call, Some(&schedule), false);
        // The request may live until the tags wrap round. An extra term in its fingerprint keeps it
        // from matching a call of another form that has the same tag.
        let (comm, channel) = (self.clone(), self.channel().with(Fingerprint::default()));
        Ok(Persistent::new(move || Ok(spawn(&comm, channel, schedule.clone()))))
    }

    /// This communicator as a team, without its locality or wiring.
    #[inline]
    pub fn team(&self) -> Team<'_> {
        Team {
            rank: self.rank() as usize,
            size: self.size() as usize,
            remote_size: self.remote_group().map(|group| group.size() as usize),
            topology: self.topology(),
            locality: Locality::Flat,
            wiring: None,
            expects_shm: false,
            tuning: &self.mpi().config().collectives,
        }
    }
}

/// A schedule that is being run.
struct Run<'a> {
    comm: &'a Comm,
    schedule: &'a Schedule,
    state: &'a mut RunState,
}

/// How far a run has got. A task keeps this between its turns.
struct RunState {
    channel: CollChannel,
    /// The index of the first step that has not been taken.
    next: usize,
    /// The sends and receives that have not completed, each with the index of its step.
    in_flight: SmallVec<[(RequestId, usize); 4]>,
    /// The first error. After it, no further step moves data.
    error: Option<Error>,
    /// The length of the latest message received.
    received: u64,
    /// In a task, the schedule that has replaced the first, since a broadcast was shorter than its
    /// buffer.
    shortened: Option<Arc<Schedule>>,
}

impl RunState {
    #[inline]
    fn new(channel: CollChannel) -> Self {
        Self {
            channel,
            next: 0,
            in_flight: SmallVec::new(),
            error: None,
            received: 0,
            shortened: None,
        }
    }
}

/// Starts a task that runs `schedule`. The task keeps the communicator alive.
fn spawn(
    comm: &Comm,
    channel: CollChannel,
    schedule: impl Borrow<Schedule> + Send + 'static,
) -> Request {
    let (comm, mut state) = (comm.clone(), RunState::new(channel));
    comm.mpi().spawn_as(TaskKind::Background, move |engine: &mut Engine| {
        let shortened = state.shortened.clone();
        let schedule = shortened.as_deref().unwrap_or(schedule.borrow());
        Run { comm: &comm, schedule, state: &mut state }.advance(engine)
    })
}

impl Run<'_> {
    /// Takes the next step, which is a send, a receive or local work.
    #[inline]
    fn take_step(&mut self, engine: &mut Engine) {
        let (index, channel) = (self.state.next, self.state.channel);
        self.state.next += 1;
        let started = match &self.schedule.steps()[index] {
            Step::Send(to, data, mark) => {
                // An eager send would be copied, and no schedule relies on one.
                let is_dma = self.schedule.dma.is_some() && data.size() >= LEAST_DMA_BYTES;
                let mode = if is_dma { Mode::Synchronous } else { Mode::Standard };
                channel.with(*mark).send_in_mode(engine, self.comm, *to, data, mode)
            }
            Step::Recv(from, into, mark) => {
                channel.with(*mark).receive(engine, self.comm, *from, into).map(Some)
            }
            Step::DmaCopy(from, to) => {
                let me = Member::Local(self.comm.rank() as usize);
                channel.receive(engine, self.comm, me, to).and_then(|receive| {
                    self.state.in_flight.push((receive, index));
                    channel.send_in_mode(engine, self.comm, me, from, Mode::Synchronous)
                })
            }
            Step::Compute(compute) => {
                engine.trace(|it| compute.record(it));
                // SAFETY: the step is this schedule's.
                return unsafe { self.schedule.compute(compute) };
            }
            Step::Wait | Step::Await(_) | Step::CheckSize | Step::Shm(..) => {
                unreachable!("the caller takes these")
            }
        };
        match started {
            Ok(None) => {}
            Ok(Some(id)) => self.state.in_flight.push((id, index)),
            Err(error) => self.fail(engine, error),
        }
    }

    /// Notes that step `index` has received `size` bytes `into` its buffer, and returns whether that
    /// is enough.
    #[inline]
    fn accept(&mut self, index: usize, size: u64, into: &Buffer) -> bool {
        self.state.received = size;
        let is_checked = || matches!(self.schedule.steps().get(index + 2), Some(Step::CheckSize));
        size == into.size() as u64 || size > 0 && (!self.schedule.is_exact || is_checked())
    }

    /// Removes the completed requests from `in_flight`, and returns whether it is now empty.
    fn reap(&mut self, engine: &mut Engine) -> bool {
        let mut untested = self.state.in_flight.len();
        while let Some(&(id, index)) = self.state.in_flight[..untested].last() {
            untested -= 1;
            let completion = match engine.take(id) {
                Some(completion) => completion,
                // After a loss, test them all: an earlier request may have failed, while this one
                // may never complete.
                None if engine.has_losses() => continue,
                None => return false,
            };
            self.state.in_flight.swap_remove(untested);
            if !self.check_completion(engine, index, completion) {
                untested = self.state.in_flight.len();
            }
        }
        self.state.in_flight.is_empty()
    }

    /// Like [`Self::reap`], for the requests of step `index` alone. Returns whether they have
    /// completed, or the run has failed.
    fn reap_step(&mut self, engine: &mut Engine, index: usize) -> bool {
        let place = |state: &RunState| state.in_flight.iter().position(|it| it.1 == index);
        while let Some(found) = place(self.state) {
            let Some(completion) = engine.take(self.state.in_flight[found].0) else {
                if engine.has_losses() {
                    self.reap(engine);
                }
                break;
            };
            self.state.in_flight.remove(found);
            self.check_completion(engine, index, completion);
        }
        self.state.error.is_some() || place(self.state).is_none()
    }

    /// Returns whether the request of step `index` has done its job, and handles its failure if not.
    #[inline]
    fn check_completion(
        &mut self,
        engine: &mut Engine,
        index: usize,
        completion: Completion,
    ) -> bool {
        let Status { size, cancelled, .. } = completion.status;
        let is_short = match &self.schedule.steps()[index] {
            Step::Recv(_, into, _) => !self.accept(index, size, into),
            _ => false,
        };
        let has_failed = is_short || cancelled || completion.error.is_some();
        if has_failed {
            self.step_failed(engine, index, completion);
        }
        !has_failed
    }

    /// Runs the schedule to its end, on the caller's stack.
    fn block(mut self) -> Result<()> {
        let (mpi, steps) = (self.comm.mpi(), self.schedule.steps());
        while self.state.error.is_none() {
            let index = self.state.next;
            match &steps[index..] {
                [] => return Ok(()),
                // A round's last receive can use the fast path, which makes no request.
                [Step::Recv(from, into, mark), Step::Wait, ..] => {
                    let channel = self.state.channel.with(*mark);
                    let Some(size) = channel.try_receive(self.comm, *from, into) else {
                        mpi.with_engine(|engine| self.take_step(engine));
                        continue;
                    };
                    self.state.next += 1;
                    if !self.accept(index, size as u64, into) {
                        let status = Status { size: size as u64, ..Status::EMPTY };
                        mpi.with_engine(|engine| self.step_failed(engine, index, status.into()));
                    }
                }
                [Step::Wait, ..] => {
                    self.state.next += 1;
                    self.wait()?;
                }
                [Step::Await(step), ..] => {
                    self.state.next += 1;
                    self.wait_until(|run, engine| run.reap_step(engine, *step))?;
                }
                [Step::CheckSize, ..] => match self.check_size(true) {
                    Ok(None) => {}
                    Ok(Some(schedule)) => return Run { schedule: &schedule, ..self }.block(),
                    Err(error) => mpi.with_engine(|engine| self.fail_check(engine, error, true)),
                },
                [Step::Compute(compute), ..] => {
                    self.state.next += 1;
                    mpi.trace(|it| compute.record(it));
                    // SAFETY: the step is this schedule's. The engine is not locked, so a
                    // user-defined operation may call MPI.
                    unsafe { self.schedule.compute(compute) }
                }
                [Step::Shm(call, mark), ..] => {
                    self.state.next += 1;
                    let fingerprint = self.state.channel.with(*mark).shm_fingerprint();
                    let done = CollState::of(self.comm).with_shm(|shm| {
                        record_shm(mpi, shm.peers(), call);
                        shm.run(call, fingerprint)
                    });
                    if let Err(error) = done.expect("the node shares memory") {
                        mpi.with_engine(|engine| self.fail(engine, error));
                    }
                }
                _ => mpi.with_engine(|engine| self.take_step(engine)),
            }
        }
        self.end_in_failure()
    }

    /// Waits for the current round's requests.
    #[inline]
    fn wait(&mut self) -> Result<()> {
        if self.state.in_flight.is_empty() {
            return Ok(());
        }
        self.wait_until(Self::reap)
    }

    /// Makes progress until `reap` returns true, and looks for a mismatch now and then.
    #[inline]
    fn wait_until(&mut self, reap: impl Fn(&mut Self, &mut Engine) -> bool) -> Result<()> {
        let mut timer = MismatchTimer::default();
        self.comm.mpi().wait_on_engine(|engine| {
            // A broadcast's first message may explain those behind it, so it must be taken first.
            if timer.is_due(self.comm.mpi(), engine) && !reap(self, engine) {
                self.look_for_mismatch(engine);
            }
            reap(self, engine).then_some(())
        })
    }

    /// Whether the progress thread must leave `step` to the program: it calls a user's function, or
    /// builds a schedule, which takes the program's locks.
    fn needs_program(&self, step: &Step) -> bool {
        match step {
            Step::Compute(Compute::Reduce { .. }) => self.schedule.reduction().is_user_defined(),
            Step::CheckSize => !self.root_size().2,
            _ => false,
        }
    }

    /// Takes all the steps that need no waiting. Returns the outcome once the run has ended.
    fn advance(mut self, engine: &mut Engine) -> Option<Completion> {
        while self.state.error.is_none() {
            match self.schedule.steps().get(self.state.next) {
                None => break,
                Some(step) if engine.is_in_background() && self.needs_program(step) => {
                    engine.continue_in_foreground();
                    return None;
                }
                Some(Step::Wait) => self.state.next += self.reap(engine).then_some(1)?,
                Some(&Step::Await(step)) => {
                    self.state.next += self.reap_step(engine, step).then_some(1)?;
                }
                Some(Step::CheckSize) => match self.check_size(false) {
                    Ok(None) => {}
                    Ok(Some(schedule)) => {
                        self.state.shortened = Some(schedule.clone());
                        return Run { schedule: &schedule, ..self }.advance(engine);
                    }
                    Err(error) => self.fail_check(engine, error, false),
                },
                Some(_) => self.take_step(engine),
            }
        }
        let ended = self.reap(engine);
        ended.then(|| Completion { status: Status::EMPTY, error: self.state.error.take() })
    }
}
