//! `mpirun` while the job runs: the root of the tree, and the only place where decisions are made.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k2mpi_runtime::control::Request;
use k2mpi_runtime::control::Stage;
use nix::sys::signal::{Signal, raise};

use super::fabric_setup::FabricSetup;
use super::hang_report::HangReport;
use super::profile::Profile;
use super::rank_states::{Consequence, Outcome, RankStates};
use super::spawned_jobs::{News, SpawnedJobs};
use super::stdio::{Console, Input, Output};
use crate::tree::{ChildAgents, Event, Order, Report};
use crate::unix::{PollSet, Signals};
use crate::{AbortHandle, VirtualCluster};

/// The signals that are passed on without ending the job.
pub const FORWARDED: [Signal; 5] =
    [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGTSTP, Signal::SIGCONT];

/// The signal that has every rank say where it is, and ends nothing.
pub const ASKING: Signal = Signal::SIGURG;

/// How long the other ranks have in which to end by themselves, after one has left early.
const MOMENT: Duration = Duration::from_secs(1);

/// How long after the ranks' grace an interrupted `mpirun` still waits for agents and output.
const PATIENCE: Duration = Duration::from_secs(5);

/// `ETIMEDOUT`, as Open MPI gives.
const TIMED_OUT: u8 = 110;

pub struct Supervisor<'a> {
    pub children: ChildAgents,
    pub signals: Signals,
    pub abort: AbortHandle,
    pub fabric_setup: FabricSetup,
    pub cluster: Option<&'a mut Box<dyn VirtualCluster>>,
    pub spawned_jobs: SpawnedJobs,
    /// Whether its own launcher will say why the job failed.
    pub is_spawned: bool,
    pub rank_states: RankStates,
    pub hang_report: HangReport,
    pub profile: Profile,
    pub input: Input,
    pub output: Output,
    pub console: Console,
    pub grace: Duration,
    pub reports_usage: bool,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// What has been said already: many ranks or hosts often have the same news.
    said: HashSet<String>,
    time_limit: Option<(Instant, u32)>,
    /// When the moment that follows a rank's early exit is over.
    moment_ends: Option<Instant>,
    /// When to stop waiting for a job that has been interrupted.
    patience_ends: Option<Instant>,
    /// How the job is to end, once the ranks have said where they are.
    sentence: Option<(Outcome, Signal)>,
    /// `mpirun`'s exit status, once the job has been told to end.
    status: Option<u8>,
    /// Why it failed. Said last, where the user will look.
    cause: String,
    /// The first failure of a spawned job that did not end this one.
    blemish: Option<Outcome>,
    /// The ranks of the machines that have said [`Report::Ended`], and whether any was not sure.
    ended: u32,
    is_end_in_doubt: bool,
}

#[derive(Clone, Copy)]
enum Source {
    Signals,
    AbortHandle,
    ChildAgent(usize),
    SpawnedJobs,
    Input,
    Console,
}

impl State {
    pub fn new(time_limit: Option<u32>) -> Self {
        let deadline =
            |seconds: u32| (Instant::now() + Duration::from_secs(seconds.into()), seconds);
        Self { time_limit: time_limit.map(deadline), ..Self::default() }
    }
}

impl Supervisor<'_> {
    /// Sees the job to its end, and says how far it got and how it ended.
    pub fn run(mut self) -> Result<(Stage, Outcome)> {
        self.attend_while(|it| !it.children.are_over() || !it.spawned_jobs.are_over())?;
        if let Some(Outcome { status, cause }) = self.state.blemish.take() {
            self.fail(status, cause);
        }
        for rank in 0..self.rank_states.size() {
            let passed = self.output.finish(rank, &mut self.console);
            self.check(passed);
        }
        let written = self.profile.finish(|tables| self.console.say(tables));
        self.check(written);
        if self.reports_usage {
            self.console.say(self.rank_states.usage());
        }
        self.attend_while(|it| !it.console.is_empty())?;
        if !self.console.is_empty() {
            // Patience has run out with a stalled reader, and the cause must not queue behind it.
            self.console = Console::default();
        }
        if !self.state.cause.is_empty() && !self.is_spawned {
            self.console.say(format_args!("mpirun: {}", self.state.cause));
            self.flush();
        }
        self.attend_while(|it| !it.console.is_empty())?;
        let State { status, cause, .. } = self.state;
        Ok((self.rank_states.stage(), Outcome { status: status.unwrap_or(1), cause }))
    }

    fn attend_while(&mut self, is_busy: fn(&Self) -> bool) -> Result<()> {
        while is_busy(self) && !is_past(self.state.patience_ends) {
            for source in self.wait()? {
                match source {
                    Source::Signals => self.handle_signals(),
                    Source::AbortHandle => self.fail(1, self.abort.take_cause()),
                    Source::ChildAgent(index) => self.children.attend(index),
                    Source::SpawnedJobs => self.hear_offspring(),
                    Source::Input => match self.input.read() {
                        Ok(order) => self.send(order),
                        Err(error) => self.fail(1, format!("cannot read standard input: {error}")),
                    },
                    Source::Console => {}
                }
            }
            self.children.tick();
            for report in self.children.take_reports() {
                let handled = self.handle(report);
                self.check(handled);
            }
            if self.state.status.is_none() || self.fabric_setup.is_ready() {
                let overseen = self.oversee();
                self.check(overseen);
            }
            self.judge();
            self.flush();
        }
        Ok(())
    }

    fn oversee(&mut self) -> Result<()> {
        for order in self.fabric_setup.orders(|news| self.console.say(news))? {
            if let (Order::StartRanks, Some(cluster)) = (&order, &mut self.cluster) {
                cluster.note_nodes_up();
            }
            self.children.send(&order);
        }
        Ok(())
    }

    fn wait(&mut self) -> io::Result<Vec<Source>> {
        let mut watch = PollSet::default();
        watch.readable(&self.signals, Source::Signals);
        watch.readable(self.abort.descriptor(), Source::AbortHandle);
        let tick = self.children.watch(&mut watch, self.console.has_room(), Source::ChildAgent);
        if self.state.status.is_none() && self.fabric_setup.is_ready() {
            self.input.watch(&mut watch, Source::Input);
        }
        self.spawned_jobs.watch(&mut watch, Source::SpawnedJobs);
        self.console.watch(&mut watch, Source::Console);
        let State { time_limit, moment_ends, patience_ends, .. } = self.state;
        let links_are_due = self.fabric_setup.deadline().filter(|_| self.state.status.is_none());
        let deadlines = [
            time_limit.map(|(time, _)| time),
            moment_ends,
            patience_ends,
            links_are_due,
            self.hang_report.deadline(),
        ];
        watch.wait(deadlines.into_iter().flatten().fold(tick, Instant::min))
    }

    fn handle(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Rank(rank, event) => {
                ensure!(
                    rank < self.rank_states.size(),
                    "an agent speaks of rank {rank}, which is not in the job"
                );
                self.handle_event(rank, event)?;
            }
            Report::Ports(host, ports) => self.fabric_setup.note_ports(host, ports),
            Report::Notice(line) => self.console.say(line),
            Report::Failure { host, cause, status } => {
                self.fail(status, format!("on {host}: {cause}"))
            }
            Report::Ended { ranks, is_sure } => {
                self.state.ended = self.state.ended.saturating_add(ranks);
                self.state.is_end_in_doubt |= !is_sure;
                if self.state.ended == self.rank_states.size() {
                    self.children.send(&Order::AllEnded(!self.state.is_end_in_doubt));
                }
            }
            Report::Heartbeat | Report::Done => {}
        }
        Ok(())
    }

    fn handle_event(&mut self, rank: u32, event: Event) -> Result<()> {
        self.hang_report.note(rank, &event);
        self.profile.note(rank, &event)?;
        let mut order = None;
        match event {
            Event::Wrote(stream, bytes) => {
                self.output.add(rank, stream, &bytes, &mut self.console)?
            }
            Event::InputTaken => self.input.note_taken(),
            Event::Said(Request::Hello | Request::Profile(_) | Request::HangReport { .. }) => {}
            Event::Said(Request::Modex(card)) => order = self.rank_states.note_card(rank, card),
            Event::Said(Request::Finalizing) => order = self.rank_states.note_finalizing(rank),
            Event::Said(Request::Rpc(ticket, rpc)) => {
                if self.state.status.is_none() {
                    order = self.spawned_jobs.take_on((rank, ticket), rpc);
                }
            }
            Event::Said(Request::Warning(warning)) => {
                if self.state.said.insert(warning.clone()) {
                    self.console.say(format_args!("k2mpi: {warning}"));
                }
            }
            Event::Said(Request::Abort { code, cause }) => {
                self.end(Some(self.rank_states.abort(rank, code, &cause)), Signal::SIGTERM);
            }
            Event::Ended(exit, usage) => {
                match self.rank_states.note_end(rank, exit, usage) {
                    Consequence::None => {}
                    Consequence::EndSoon => self.end_soon(),
                    Consequence::EndNow(outcome) => self.end(Some(outcome), Signal::SIGTERM),
                }
                self.output.finish(rank, &mut self.console)?;
            }
        }
        self.send(order);
        Ok(())
    }

    fn hear_offspring(&mut self) {
        for news in self.spawned_jobs.attend() {
            match news {
                News::Answer(order) => self.children.send(&order),
                News::Failure(Outcome { status, cause }) => self.fail(status, cause),
                News::Blemish(outcome) => {
                    self.state.blemish = self.state.blemish.take().or(Some(outcome))
                }
            }
        }
    }

    /// Ends the job if its ranks or its time are done.
    fn judge(&mut self) {
        if self.rank_states.all_have_ended()
            || self.rank_states.is_stuck()
            || is_past(self.state.moment_ends)
        {
            self.state.moment_ends = None;
            self.end(self.rank_states.outcome(), Signal::SIGTERM);
        }
        if let Some((_, seconds)) = self.state.time_limit.take_if(|(time, _)| is_past(Some(*time)))
        {
            let cause = format!("the job reached its time limit of {seconds} s");
            self.inquire(Some((Outcome { status: TIMED_OUT, cause }, Signal::SIGTERM)));
        }
        if let Some(findings) = self.hang_report.conclude() {
            if !findings.is_empty() {
                self.console.say(findings);
            }
            if let Some((outcome, signal)) = self.state.sentence.take() {
                self.interrupt(outcome, signal);
            }
        }
    }

    /// Asks the ranks where they are, and with a `sentence`, ends the job when they have answered.
    fn inquire(&mut self, sentence: Option<(Outcome, Signal)>) {
        self.state.sentence = self.state.sentence.take().or(sentence);
        self.hang_report.open();
        self.children.send(&Order::Ask);
    }

    fn handle_signals(&mut self) {
        for signal in self.signals.take() {
            match signal {
                Signal::SIGCHLD => self.children.reap(),
                Signal::SIGTSTP => {
                    // A rank's group has no terminal's shell above it to honour SIGTSTP.
                    self.children.send(&Order::Signal(Signal::SIGSTOP as i32));
                    let _ = raise(Signal::SIGSTOP);
                }
                ASKING => self.inquire(None),
                _ if FORWARDED.contains(&signal) => {
                    self.spawned_jobs.signal(signal);
                    self.children.send(&Order::Signal(signal as i32))
                }
                _ => {
                    let cause = format!("the job was ended by {signal}");
                    let outcome = Outcome { status: 128 + signal as u8, cause };
                    match signal {
                        Signal::SIGQUIT => self.inquire(Some((outcome, signal))),
                        _ => self.interrupt(outcome, signal),
                    }
                }
            }
        }
    }

    fn flush(&mut self) {
        match self.console.flush() {
            Ok(()) => {}
            // The reader has had enough, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                let status = 128 + Signal::SIGPIPE as u8;
                self.end(Some(Outcome { status, cause: String::new() }), Signal::SIGTERM);
            }
            Err(error) => self.fail(1, format!("cannot write the job's output: {error}")),
        }
    }

    fn send(&mut self, order: Option<Order>) {
        if let Some(order) = order {
            self.children.send(&order);
        }
    }

    fn check(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.fail(1, format!("{error:#}"));
        }
    }

    /// Ends the job for a fault that is no rank's. That spoils even a success, since output or a
    /// host's last news may be lost.
    fn fail(&mut self, status: u8, cause: String) {
        if self.state.status == Some(0) && self.state.cause.is_empty() {
            self.state.status = None;
        }
        self.end(Some(Outcome { status, cause }), Signal::SIGTERM);
    }

    fn end_soon(&mut self) {
        self.state.moment_ends.get_or_insert(Instant::now() + MOMENT);
    }

    /// Ends the job on the user's behalf, and so without waiting for ever on anything.
    fn interrupt(&mut self, outcome: Outcome, signal: Signal) {
        self.state.patience_ends.get_or_insert(Instant::now() + self.grace + PATIENCE);
        self.state.status.take_if(|status| *status == 0);
        self.end(Some(outcome), signal);
    }

    /// Tells the agents to end the job. The first verdict stands, since the rest follow from it.
    fn end(&mut self, outcome: Option<Outcome>, signal: Signal) {
        if self.state.status.is_none() {
            let Outcome { status, cause } = outcome.unwrap_or_default();
            (self.state.status, self.state.cause) = (Some(status), cause);
            self.children.send(&Order::End(signal as i32));
            if status != 0 || !self.state.cause.is_empty() {
                self.spawned_jobs.signal(signal);
            }
        }
    }
}

fn is_past(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time <= Instant::now())
}
