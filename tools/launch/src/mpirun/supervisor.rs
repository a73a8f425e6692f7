//! `mpirun`'s event loop. It takes the agents' reports, signals and standard input, sends the
//! orders that they call for, and decides when and how the job ends.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k2mpi_runtime::control::{self, Request, Stage};
use nix::sys::signal::{Signal, raise};

use super::JobOptions;
use super::exit_options::ExitOptions;
use super::fabric_needs::FabricNeeds;
use super::fabric_setup::FabricSetup;
use super::fatal_errors::FatalErrors;
use super::hang_report::HangReport;
use super::profile::{ModelledTime, Profile};
use super::rank_states::{ExitAction, Outcome, RankStates};
use super::spawned_jobs::{SpawnEvent, SpawnedJobs};
use super::stdio::{Console, Input, Output};
use crate::tree::{ChildAgents, Event, Job, Machine, Order, Report};
use crate::unix::{PollSet, Signals};
use crate::{AbortHandle, VirtualCluster};

/// The signals that are forwarded to the ranks without ending the job.
const FORWARDED: [Signal; 5] =
    [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGTSTP, Signal::SIGCONT];

/// The signal that prints a hang report and lets the job run on.
const HANG_REPORT_SIGNAL: Signal = Signal::SIGURG;

/// How long the other ranks have to exit by themselves, after one has exited early.
const EARLY_EXIT_GRACE: Duration = Duration::from_secs(1);

/// How long after the ranks' grace period an interrupted `mpirun` still waits for agents and
/// output.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(5);

/// `ETIMEDOUT`, as Open MPI gives.
const TIMED_OUT: u8 = 110;

pub struct Supervisor<'a> {
    job: Job,
    children: ChildAgents,
    signals: Signals,
    abort: AbortHandle,
    fabric_setup: FabricSetup,
    cluster: Option<&'a mut Box<dyn VirtualCluster>>,
    spawned_jobs: SpawnedJobs,
    /// Whether this is a spawned job, whose parent prints the cause of a failure.
    is_spawned: bool,
    ranks: RankStates,
    fatal_errors: FatalErrors,
    hang_report: HangReport,
    profile: Profile,
    input: Input,
    output: Output,
    console: Console,
    grace: Duration,
    reports_usage: bool,
    exit_options: ExitOptions,
    state: State,
}

/// What the event loop has decided so far.
#[derive(Default)]
struct State {
    /// Each warning is printed once, although many ranks may send it.
    warnings_seen: HashSet<String>,
    /// The deadline of `--timeout`, and its seconds.
    time_limit: Option<(Instant, u32)>,
    /// When [`EARLY_EXIT_GRACE`] is over.
    early_exit_deadline: Option<Instant>,
    /// When to stop waiting for a job that has been interrupted.
    give_up_at: Option<Instant>,
    /// The outcome and signal with which to end the job, once the hang report is printed.
    pending_end: Option<(Outcome, Signal)>,
    /// `mpirun`'s exit status, once the job has been told to end.
    status: Option<u8>,
    /// Why the job failed. It is printed last, where the user will look.
    cause: String,
    /// The first failure of a spawned job that did not end this one.
    spawned_failure: Option<Outcome>,
    /// The number of ranks on the machines that have sent [`Report::Ended`].
    ended: u32,
    /// Whether any of those machines could not confirm that its DMA had stopped.
    is_end_in_doubt: bool,
}

/// What a poll found ready.
#[derive(Clone, Copy)]
enum Ready {
    Signals,
    Abort,
    ChildAgent(usize),
    SpawnedJobs,
    Input,
    Console,
}

impl<'a> Supervisor<'a> {
    /// Starts the first agents. `hosts` has the host of each rank.
    pub fn start(
        options: &JobOptions,
        mut job: Job,
        machines: &[Machine],
        hosts: &[&str],
        needs: FabricNeeds,
        spawned_jobs: SpawnedJobs,
        mut cluster: Option<&'a mut Box<dyn VirtualCluster>>,
    ) -> Result<Self> {
        // Whatever can be refused comes before the first process starts.
        let output = Output::new(options, job.size)?;
        let time_limit = options.time_limit()?;
        let profile = Profile::new(&options.profile, hosts)?;
        let signals = Signals::catch(&[&FORWARDED[..], &[HANG_REPORT_SIGNAL]].concat())?;
        let abort = AbortHandle::new()?;
        if let Some(cluster) = &mut cluster {
            let nodes: Vec<&str> = machines.iter().map(|machine| &*machine.host).collect();
            job.universe.simulator = Some(cluster.start(hosts, &nodes, abort.clone())?);
        }
        let deadline = |seconds: u32| Instant::now() + Duration::from_secs(seconds.into());
        Ok(Self {
            children: ChildAgents::start(&job, machines),
            signals,
            abort,
            fabric_setup: FabricSetup::new(needs, machines),
            cluster,
            spawned_jobs,
            is_spawned: job.universe.parent.is_some(),
            ranks: RankStates::new(hosts, job.gateways),
            fatal_errors: FatalErrors::default(),
            hang_report: HangReport::default(),
            profile,
            input: Input::new(options.io.stdin, job.size),
            output,
            console: Console::default(),
            grace: job.grace,
            reports_usage: options.report_usage,
            exit_options: options.exit,
            state: State {
                time_limit: time_limit.map(|it| (deadline(it), it)),
                ..State::default()
            },
            job,
        })
    }

    /// Runs the job to its end. Returns the stage that all ranks reached, and the job's outcome.
    pub fn run(mut self) -> Result<(Stage, Outcome)> {
        self.run_while(|it| !it.children.are_over() || !it.spawned_jobs.are_over())?;
        self.fabric_setup.finish(|line| self.console.say(line));
        match self.state.spawned_failure.take() {
            Some(failure) if self.exit_options.report_child_jobs_separately && !self.is_spawned => {
                self.console.say(format_args!("mpirun: {}", failure.cause))
            }
            Some(Outcome { status, cause }) => self.fail(status, cause),
            None => {}
        }
        for rank in 0..self.ranks.size() {
            let passed = self.output.finish(rank, &mut self.console);
            self.check(passed);
        }
        let closed = self.output.close(&mut self.console);
        self.check(closed);
        let modelled = self.model_time();
        let written =
            self.profile.finish(&self.ranks.states, modelled, |tables| self.console.say(tables));
        self.check(written);
        if self.reports_usage {
            self.console.say(self.ranks.usage());
        }
        self.run_while(|it| !it.console.is_empty())?;
        if !self.console.is_empty() {
            // The reader has stalled. Drop the queued output, so that the cause is not stuck behind
            // it.
            self.console = Console::default();
        }
        if !self.state.cause.is_empty() && !self.is_spawned {
            self.console.say(format_args!("mpirun: {}", self.state.cause));
            for other in self.exit_options.other_failures(&self.ranks, &self.state.cause) {
                self.console.say(format_args!("mpirun: {}", other.cause));
            }
            self.flush();
        }
        self.run_while(|it| !it.console.is_empty())?;
        let State { status, cause, .. } = self.state;
        Ok((self.ranks.stage(), Outcome { status: status.unwrap_or(1), cause }))
    }

    /// The job's modelled time, if it was traced. The replay can be long, so signals and the time
    /// limit end it.
    fn model_time(&mut self) -> Option<ModelledTime> {
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
        self.flush();
        let (ends, mut signal) = ([SIGHUP, SIGINT, SIGQUIT, SIGTERM], None);
        let (start, limit) = (Instant::now(), self.state.time_limit.map(|(time, _)| time));
        let modelled = self.cluster.as_mut()?.model_time(&mut || {
            let signals = Vec::from_iter(self.signals.take());
            if signals.contains(&SIGTSTP) {
                let _ = raise(SIGSTOP);
            }
            signal = signals.into_iter().find(|it| ends.contains(it));
            ensure!(signal.is_none(), "its replay was interrupted");
            ensure!(!is_past(limit), "its replay reached the time limit");
            Ok(())
        });
        // The ranks ended in time, so the replay must not make the job fail.
        self.state.time_limit.iter_mut().for_each(|(time, _)| *time += start.elapsed());
        if let Some(signal) = signal {
            self.fail(128 + signal as u8, String::new());
        }
        modelled.unwrap_or_else(|cause| {
            self.console.say(format_args!("mpirun: the job has no modelled time: {cause:#}"));
            None
        })
    }

    /// The event loop.
    fn run_while(&mut self, is_busy: fn(&Self) -> bool) -> Result<()> {
        while is_busy(self) && !is_past(self.state.give_up_at) {
            for source in self.wait()? {
                match source {
                    Ready::Signals => self.handle_signals(),
                    Ready::Abort => self.fail(1, self.abort.take_cause()),
                    Ready::ChildAgent(index) => self.children.handle_ready(index),
                    Ready::SpawnedJobs => self.handle_spawned_jobs(),
                    Ready::Input => match self.input.read() {
                        Ok(order) => self.send(order),
                        Err(error) => self.fail(1, format!("cannot read standard input: {error}")),
                    },
                    Ready::Console => {}
                }
            }
            self.children.tick();
            for report in self.children.take_reports() {
                let handled = self.handle(report);
                self.check(handled);
            }
            if self.state.status.is_none() || self.fabric_setup.is_ready() {
                self.advance_fabric_setup();
            }
            let shown = self.output.show_progress_bars(&mut self.console);
            self.check(shown);
            self.check_for_end();
            self.flush();
        }
        Ok(())
    }

    fn advance_fabric_setup(&mut self) {
        for order in self.fabric_setup.orders(|line| self.console.say(line)) {
            if let (Order::StartRanks, Some(cluster)) = (&order, &mut self.cluster) {
                cluster.note_nodes_up();
            }
            self.children.send(&order);
        }
        let helpers = self.fabric_setup.take_new_helpers();
        if self.state.status.is_none() {
            self.children.add(&self.job, &helpers);
        }
    }

    fn wait(&mut self) -> io::Result<Vec<Ready>> {
        let mut polls = PollSet::default();
        polls.readable(&self.signals, Ready::Signals);
        polls.readable(self.abort.descriptor(), Ready::Abort);
        let tick = self.children.register(&mut polls, self.console.has_room(), Ready::ChildAgent);
        if self.state.status.is_none() && self.fabric_setup.is_ready() {
            self.input.register(&mut polls, Ready::Input);
        }
        self.spawned_jobs.register(&mut polls, Ready::SpawnedJobs);
        self.console.register(&mut polls, Ready::Console);
        let State { time_limit, early_exit_deadline, give_up_at, .. } = self.state;
        let links_are_due = self.fabric_setup.deadline().filter(|_| self.state.status.is_none());
        let time_limit = time_limit.map(|(time, _)| time);
        let deadlines = [
            time_limit,
            early_exit_deadline,
            give_up_at,
            links_are_due,
            self.hang_report.deadline(),
        ];
        let deadlines = deadlines.into_iter().flatten().chain(self.output.next_progress_bar());
        polls.wait(deadlines.fold(tick, Instant::min))
    }

    fn handle(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Rank(rank, event) => {
                let size = self.ranks.size();
                ensure!(rank < size, "an agent speaks of rank {rank}, which is not in the job");
                self.handle_event(rank, event)?;
            }
            Report::Ports(host, ports) => self.fabric_setup.note_ports(host, ports),
            Report::HelpersLost { hosts, cause } => {
                self.fabric_setup.note_lost_helpers(&hosts, &cause)
            }
            Report::Notice(line) => self.console.say(line),
            Report::Failure { host, cause, status } => {
                self.fail(status, format!("on {host}: {cause}"))
            }
            Report::Ended { ranks, is_sure } => {
                self.state.ended = self.state.ended.saturating_add(ranks);
                self.state.is_end_in_doubt |= !is_sure;
                if self.state.ended == self.ranks.size() {
                    self.children.send(&Order::AllEnded(!self.state.is_end_in_doubt));
                }
            }
            Report::Heartbeat | Report::Done => {}
        }
        Ok(())
    }

    fn handle_event(&mut self, rank: u32, event: Event) -> Result<()> {
        match event {
            Event::Request(request) => self.handle_request(rank, request)?,
            Event::Output(stream, bytes) => {
                self.output.add(rank, stream, &bytes, &mut self.console)?
            }
            Event::InputTaken => self.input.note_taken(),
            Event::InputQueued => self.input.note_queued(),
            Event::ProgramLost => {
                self.fatal_errors.note_exit(rank);
                self.ranks.note_program_lost(rank);
                // A wrapper that exits next has the better status to report.
                self.act_on_exit(ExitAction::EndSoon);
            }
            Event::NextProgram => {
                self.fatal_errors.note_exit(rank);
                let action = self.ranks.note_next_program(rank);
                self.act_on_exit(action);
                self.begin_round_if_due()?;
            }
            Event::Exited(exit, usage) => {
                self.fatal_errors.note_exit(rank);
                let action = self.ranks.note_end(rank, exit, usage);
                self.act_on_exit(self.exit_options.action(&self.ranks, rank, action));
                self.output.finish(rank, &mut self.console)?;
                self.begin_round_if_due()?;
            }
        }
        Ok(())
    }

    fn act_on_exit(&mut self, action: ExitAction) {
        match action {
            ExitAction::None => {}
            ExitAction::EndSoon => {
                self.state.early_exit_deadline.get_or_insert(Instant::now() + EARLY_EXIT_GRACE);
            }
            ExitAction::EndNow(outcome) => self.end_for_ranks(Some(outcome)),
        }
    }

    /// Lets the ranks' next programs join, once all are waiting.
    fn begin_round_if_due(&mut self) -> Result<()> {
        let is_ending = self.state.status.is_some() || self.state.early_exit_deadline.is_some();
        if !is_ending && self.ranks.begin_round() {
            self.spawned_jobs.unpublish_names();
            self.profile.end_round();
            self.children.send(&Order::NextRound(control::new_secret()?));
        }
        Ok(())
    }

    /// Serves a message from a rank's control socket.
    fn handle_request(&mut self, rank: u32, request: Request) -> Result<()> {
        let mut order = None;
        match request {
            Request::Modex(blob) => order = self.ranks.note_modex(rank, blob),
            Request::Finalizing => order = self.ranks.note_finalizing(rank),
            // A job that is ending spawns nothing more.
            Request::Rpc(..) if self.state.status.is_some() => {}
            Request::Rpc(ticket, rpc) => order = self.spawned_jobs.handle_rpc((rank, ticket), rpc),
            Request::Profile(batch) => self.profile.add(rank, batch)?,
            Request::Trace(batch) => {
                if let Some(cluster) = &mut self.cluster {
                    cluster.add_trace(rank, batch);
                }
            }
            Request::HangReport(answer) => drop(self.hang_report.answers.insert(rank, answer)),
            Request::FatalError { code, cause } => {
                self.fatal_errors.note_error(rank, self.ranks.abort(rank, code, &cause))
            }
            Request::Warning(warning) => {
                if self.state.warnings_seen.insert(warning.clone()) {
                    self.console.say(format_args!("k2mpi: {warning}"));
                }
            }
            Request::Abort { code, cause } => {
                let outcome = self.ranks.abort(rank, code, &cause);
                self.fatal_errors.note_abort(rank, &outcome);
                self.end_for_ranks(Some(outcome))
            }
        }
        self.send(order);
        Ok(())
    }

    fn handle_spawned_jobs(&mut self) {
        for event in self.spawned_jobs.handle_ready() {
            match event {
                SpawnEvent::StartFailed(order) => self.children.send(&order),
                SpawnEvent::Failed(Outcome { status, cause }) => self.fail(status, cause),
                SpawnEvent::FailedAfterFinalize(outcome) => {
                    _ = self.state.spawned_failure.get_or_insert(outcome)
                }
            }
        }
    }

    /// Ends the job if its ranks have all exited, one has failed, or its time limit has passed.
    fn check_for_end(&mut self) {
        self.end_for_ranks(None);
        if self.ranks.all_have_ended()
            || self.ranks.is_stuck()
            || is_past(self.state.early_exit_deadline)
        {
            self.state.early_exit_deadline = None;
            self.end_for_ranks(Some(self.ranks.outcome().unwrap_or_default()));
        }
        if let Some((_, seconds)) = self.state.time_limit.take_if(|(time, _)| is_past(Some(*time)))
        {
            let cause = format!("the job reached its time limit of {seconds} s");
            self.request_hang_report(Some((Outcome { status: TIMED_OUT, cause }, Signal::SIGTERM)));
        }
        if let Some(report) = self.hang_report.finish(&self.ranks.states) {
            if !report.is_empty() {
                self.console.say(report);
            }
            if let Some((outcome, signal)) = self.state.pending_end.take() {
                self.interrupt(outcome, signal);
            }
        }
    }

    /// Asks the ranks what they are waiting for. With `pending_end`, the job ends once they have
    /// answered.
    fn request_hang_report(&mut self, pending_end: Option<(Outcome, Signal)>) {
        self.state.pending_end = self.state.pending_end.take().or(pending_end);
        self.hang_report.begin();
        self.children.send(&Order::HangReport);
    }

    fn handle_signals(&mut self) {
        for signal in self.signals.take() {
            match signal {
                Signal::SIGCHLD => self.children.reap(),
                Signal::SIGTSTP => {
                    // No shell's job control covers the ranks' process groups, so they get SIGSTOP.
                    self.children.send(&Order::Signal(Signal::SIGSTOP as i32));
                    let _ = raise(Signal::SIGSTOP);
                }
                HANG_REPORT_SIGNAL => self.request_hang_report(None),
                _ if FORWARDED.contains(&signal) => {
                    self.spawned_jobs.signal(signal);
                    self.children.send(&Order::Signal(signal as i32))
                }
                _ => {
                    let cause = format!("the job was ended by {signal}");
                    let outcome = Outcome { status: 128 + signal as u8, cause };
                    match signal {
                        Signal::SIGQUIT => self.request_hang_report(Some((outcome, signal))),
                        _ => self.interrupt(outcome, signal),
                    }
                }
            }
        }
    }

    fn flush(&mut self) {
        match self.console.flush() {
            Ok(()) => {}
            // The reader has closed the pipe, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                let status = 128 + Signal::SIGPIPE as u8;
                self.end(Outcome { status, cause: String::new() }, Signal::SIGTERM);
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

    /// Ends the job for a failure that is not a rank's. This overrides an earlier success, since
    /// output or a host's last reports may have been lost.
    fn fail(&mut self, status: u8, cause: String) {
        if self.state.status == Some(0) && self.state.cause.is_empty() {
            self.state.status = None;
        }
        self.end(Outcome { status, cause }, Signal::SIGTERM);
    }

    /// Ends the job for a fatal error, or else with `outcome`, once no rank is reporting such an
    /// error.
    fn end_for_ranks(&mut self, outcome: Option<Outcome>) {
        if let Some(outcome) = self.fatal_errors.outcome(outcome) {
            self.end(outcome, Signal::SIGTERM);
        }
    }

    /// Ends the job for a signal or the time limit. From now on, `mpirun` waits only a bounded
    /// time.
    fn interrupt(&mut self, outcome: Outcome, signal: Signal) {
        self.state.give_up_at.get_or_insert(Instant::now() + self.grace + INTERRUPT_TIMEOUT);
        self.state.status.take_if(|status| *status == 0);
        self.end(outcome, signal);
    }

    /// Orders the agents to end the job. The first outcome stands, since later failures follow from
    /// it.
    fn end(&mut self, Outcome { status, cause }: Outcome, signal: Signal) {
        if self.state.status.is_none() {
            (self.state.status, self.state.cause) = (Some(status), cause);
            self.children.send(&Order::End(signal as i32));
            self.fabric_setup.note_end();
            if status != 0 || !self.state.cause.is_empty() {
                self.spawned_jobs.signal(signal);
            }
        }
    }
}

fn is_past(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time <= Instant::now())
}
