//! Runs a collective's schedule: on the caller's stack if it blocks, and otherwise as a task.

use alloc::sync::Arc;
use core::borrow::Borrow;

use smallvec::SmallVec;

use super::{Channel, Comm, Side};
use crate::collective::{Collective, Member, Schedule, Signature, Step, Team};
use crate::engine::{Engine, RequestId, Task};
use crate::{Buffer, Class, Completion, Error, Persistent, Request, Result, Status, error};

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
            Run::new(self, self.channel(), schedule).block()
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
        let (comm, channel) = (self.clone(), self.channel());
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
    channel: Channel,
    next: usize,
    round: Round,
}

#[derive(Default)]
struct Round {
    /// Each with the fewest bytes that it may bring.
    in_flight: SmallVec<[(RequestId, usize); 4]>,
    /// The one to report for the whole run.
    error: Option<Error>,
    /// After a message of the wrong length the schedule goes on, so that other ranks are not left
    /// waiting. After any other error it cannot.
    is_broken: bool,
}

impl Round {
    #[inline]
    fn note(&mut self, completion: Completion, least: usize) {
        if completion.error.is_some() || completion.status.size < least as u64 {
            self.note_failure(completion, least);
        }
    }

    #[cold]
    fn note_failure(&mut self, Completion { status, error }: Completion, least: usize) {
        let Status { source, size, .. } = status;
        match error {
            _ if self.is_broken => {}
            Some(error) if !matches!(error.class(), Class::Truncate | Class::Count) => {
                (self.error, self.is_broken) = (Some(error), true);
            }
            error => {
                let short = || {
                    error!(Count, "rank {source} sent {size} bytes, but this rank expected {least}")
                };
                self.error.get_or_insert(error.unwrap_or_else(short));
            }
        }
    }

    /// Whether everything in flight has ended.
    fn collect(&mut self, engine: &mut Engine) -> bool {
        while let Some(&(id, least)) = self.in_flight.last() {
            let Some(completion) = engine.take(id) else { return false };
            self.in_flight.pop();
            self.note(completion, least);
        }
        true
    }

    /// Cancels what is in flight, which must still end before its memory is freed.
    #[cold]
    fn abandon(&mut self, engine: &mut Engine, error: Error) {
        // Cancelling fails only if the engine has stopped, and then it touches no more memory.
        self.in_flight.retain(|(id, _)| engine.cancel(*id).is_ok());
        (self.error, self.is_broken) = (Some(error), true);
    }
}

#[inline]
fn least(schedule: &Schedule, into: &Buffer) -> usize {
    if schedule.is_exact() { into.size() } else { 0 }
}

#[inline]
fn address(member: Member) -> (Side, i32) {
    match member {
        Member::Local(rank) => (Side::Local, rank as i32),
        Member::Remote(rank) => (Side::Remote, rank as i32),
    }
}

impl<C: Borrow<Comm>, S: Borrow<Schedule>> Run<C, S> {
    #[inline]
    fn new(comm: C, channel: Channel, schedule: S) -> Self {
        Self { comm, schedule, channel, next: 0, round: Round::default() }
    }

    /// Takes the next step, which is not a wait.
    #[inline]
    fn take_step(&mut self, engine: &mut Engine) {
        let (comm, schedule) = (self.comm.borrow(), self.schedule.borrow());
        let (started, least) = match &schedule.steps()[self.next] {
            Step::Send(to, data) => (self.channel.send(engine, comm, address(*to), data), 0),
            Step::Recv(from, into) => (
                self.channel.receive(engine, comm, address(*from), into).map(Some),
                least(schedule, into),
            ),
            // SAFETY: the step is this schedule's.
            Step::Compute(compute) => return unsafe { schedule.compute(compute) },
            Step::Wait => return,
            Step::InNode(_) => {
                unreachable!("only a run that blocks has these, and takes them itself")
            }
        };
        match started {
            Ok(None) => {}
            Ok(Some(id)) => self.round.in_flight.push((id, least)),
            Err(error) => self.round.abandon(engine, error),
        }
    }
}

impl Run<&Comm, &Schedule> {
    fn block(mut self) -> Result<()> {
        let (mpi, steps) = (self.comm.mpi(), self.schedule.steps());
        while !self.round.is_broken {
            match &steps[self.next..] {
                [] => break,
                // A round's last receive can be copied straight out of the transport.
                [Step::Recv(from, into), Step::Wait, ..] => {
                    let completion = self.channel.receive_now(self.comm, address(*from), into);
                    self.round.note(completion, least(self.schedule, into));
                }
                [Step::Wait, ..] => self.wait()?,
                // SAFETY: the step is this schedule's. It runs unlocked, so it may call MPI.
                [Step::Compute(compute), ..] => unsafe { self.schedule.compute(compute) },
                [Step::InNode(call), ..] => {
                    let done = self.comm.0.neighbours.run(call).expect("the node shares memory");
                    self.round
                        .note(done.map_or_else(Completion::from, |()| Completion::default()), 0);
                }
                _ => mpi.with_engine(|engine| self.take_step(engine)),
            }
            self.next += 1;
        }
        self.wait()?;
        self.round.error.map_or(Ok(()), Err)
    }

    #[inline]
    fn wait(&mut self) -> Result<()> {
        if self.round.in_flight.is_empty() {
            return Ok(());
        }
        self.comm.mpi().wait_on_engine(|engine| self.round.collect(engine).then_some(()))
    }
}

impl<S: Borrow<Schedule> + Send> Task for Run<Comm, S> {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        while !self.round.is_broken {
            match self.schedule.borrow().steps().get(self.next) {
                None => break,
                Some(Step::Wait) => self.round.collect(engine).then_some(())?,
                Some(_) => self.take_step(engine),
            }
            self.next += 1;
        }
        let ended = self.round.collect(engine);
        ended.then(|| Completion { status: Status::EMPTY, error: self.round.error.take() })
    }
}
