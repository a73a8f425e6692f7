//! The agents directly below a process in the tree: starting them, reading their reports, and
//! noticing when one is lost. `mpirun` and the agents both use this.

use std::io::{self, PipeReader, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k2mpi_runtime::control;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use super::{Connection, Exit, GREETING, HEARTBEAT, Job, Machine, Order, Report, greeting};
use crate::unix::{PollSet, die_with_parent, pid_of, reap, set_nonblocking};

/// How much of `ssh`'s own output is kept, to explain a failure.
const LOGIN_OUTPUT_BYTES: usize = 2000;

/// The status of a job that lost a machine, as `ssh` gives for its own failures.
const LOST: u8 = 255;

/// A process's children in the launch tree.
pub struct ChildAgents {
    /// An entry becomes `None` once its process has been reaped, so that indices stay valid.
    children: Vec<Option<ChildAgent>>,
    reports: Vec<Report>,
    login_timeout: Duration,
    silence_timeout: Duration,
    next_tick: Instant,
}

struct ChildAgent {
    subtree: Subtree,
    /// The agent itself if it is local, and otherwise the `ssh` or `srun` that leads to it.
    process: Pid,
    /// The name of that process's program, for messages.
    program: String,
    is_local: bool,
    connection: Connection,
    stderr: Option<PipeReader>,
    /// The end of what it wrote to standard error, and to standard output before the greeting.
    login_output: Vec<u8>,
    phase: Phase,
    /// The time since its last message. It is counted in ticks, and only while we read from the
    /// child, so that our own stop or back-pressure cannot time the child out.
    silence: Duration,
}

/// The machines whose agents a child is, or starts.
struct Subtree {
    hosts: Vec<String>,
    has_ranks: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    LoggingIn,
    Running,
    /// It has sent [`Report::Done`], or its failure has been reported.
    Over,
}

/// Divides `count` machines into at most `radix` subtrees of consecutive machines. The first
/// machine of each is its root.
fn runs(count: usize, radix: usize) -> impl Iterator<Item = Range<usize>> {
    let runs = count.min(radix);
    (0..runs).map(move |run| count * run / runs..count * (run + 1) / runs)
}

/// Which of `count` machines starts the one at `index`; `None` for `mpirun`.
pub fn parent_of(index: usize, count: usize, radix: usize) -> Option<usize> {
    let run = runs(count, radix).find(|run| run.contains(&index))?;
    let below = run.start + 1;
    let deeper = parent_of(index.checked_sub(below)?, run.end - below, radix);
    Some(deeper.map_or(run.start, |parent| below + parent))
}

impl ChildAgents {
    /// Starts the root agent of each subtree of `machines`. A failure becomes a report.
    pub fn start(job: &Job, machines: &[Machine]) -> Self {
        let mut all = Self {
            children: Vec::new(),
            reports: Vec::new(),
            login_timeout: job.login.login_timeout,
            silence_timeout: job.login.silence_timeout,
            next_tick: Instant::now() + HEARTBEAT,
        };
        all.add(job, machines);
        all
    }

    /// Starts more agents in the same way.
    pub fn add(&mut self, job: &Job, machines: &[Machine]) {
        let (local, remote): (Vec<_>, Vec<_>) =
            machines.iter().cloned().partition(|it| it.is_local);
        let radix = job.login.radix.get() as usize;
        // A virtual cluster's agents are all local, and form the tree that boards' agents would.
        let subtrees = [&remote, &local].map(|all| runs(all.len(), radix).map(|run| &all[run]));
        for machines in subtrees.into_iter().flatten() {
            match ChildAgent::start(job, machines) {
                Ok(child) => self.children.push(Some(child)),
                Err(error) => self.reports.push(Subtree::of(machines).lost(format!("{error:#}"))),
            }
        }
    }

    /// Whether every agent has gone, and all their reports have been taken.
    pub fn are_over(&self) -> bool {
        self.reports.is_empty() && self.children.iter().all(Option::is_none)
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.reports)
    }

    /// Sends `order` to every child. [`Order::End`] also cancels logins that are still under way.
    pub fn send(&mut self, order: &Order) {
        let frame = control::encode(order);
        for child in self.children.iter_mut().flatten() {
            child.connection.send_bytes(&frame);
            child.connection.flush();
            if matches!(order, Order::End(_)) && child.phase == Phase::LoggingIn && !child.is_local
            {
                // Not SIGKILL: `ssh` may have a password prompt to take down.
                child.give_up(Signal::SIGTERM);
            }
        }
    }

    /// Adds the children to `polls`, and returns when [`ChildAgents::tick`] is next due. Without
    /// `listen` their reports are not read, which is how back-pressure travels down the tree.
    pub fn register<'a, T: Copy>(
        &'a mut self,
        polls: &mut PollSet<'a, T>,
        listen: bool,
        tag: impl Fn(usize) -> T,
    ) -> Instant {
        for (index, child) in self.children.iter_mut().enumerate() {
            let Some(child) = child else { continue };
            child.connection.register(polls, listen, tag(index));
            if let Some(stderr) = child.stderr.as_ref().filter(|_| listen) {
                polls.readable(stderr, tag(index));
            }
            if !listen {
                child.silence = Duration::ZERO;
            }
        }
        if self.reports.is_empty() { self.next_tick } else { Instant::now() }
    }

    /// Reads from the child that the poll found ready.
    pub fn handle_ready(&mut self, index: usize) {
        if let Some(child) = &mut self.children[index] {
            child.read(&mut self.reports);
        }
    }

    /// Fails the remote agents that have been silent for too long. Returns whether the caller's own
    /// heartbeat is due.
    pub fn tick(&mut self) -> bool {
        let now = Instant::now();
        if now < self.next_tick {
            return false;
        }
        self.next_tick = now + HEARTBEAT;
        for child in self.children.iter_mut().flatten().filter(|child| !child.is_local) {
            child.silence += HEARTBEAT;
            let (limit, what) = match child.phase {
                Phase::LoggingIn => {
                    (self.login_timeout, "no answer to the login (plm_base_login_timeout)")
                }
                _ => (self.silence_timeout, "no sign of life (plm_base_silence_timeout)"),
            };
            if !limit.is_zero() && child.silence >= limit {
                let cause = format!("{what} for {limit:?}{}", child.login_output_text());
                child.fail(cause, &mut self.reports);
            }
        }
        true
    }

    /// Reaps the agents and logins that have exited. Other child processes are left alone.
    pub fn reap(&mut self) {
        let processes: Vec<Pid> = self.children.iter().flatten().map(|it| it.process).collect();
        for (process, exit, _) in processes.into_iter().filter_map(|it| reap(Some(it)).ok()?) {
            self.note_exit(process, exit);
        }
    }

    /// Handles the exit of a process that the caller has reaped, if it is one of these children.
    pub fn note_exit(&mut self, process: Pid, exit: Exit) {
        let is_it = |child: &mut ChildAgent| child.process == process;
        let Some(mut child) = self.children.iter_mut().find_map(|slot| slot.take_if(is_it)) else {
            return;
        };
        child.process = GONE;
        while child.read(&mut self.reports) {}
        let what = match child.phase {
            Phase::LoggingIn => "cannot start an agent",
            Phase::Running => "lost the agent",
            Phase::Over => return,
        };
        let cause = format!("{what}: {} {exit}{}", child.program, child.login_output_text());
        self.reports.push(child.subtree.lost(cause));
    }
}

/// Replaces the ID of a reaped process, which the kernel may reuse and so must not be signalled.
const GONE: Pid = Pid::from_raw(i32::MAX);

impl Subtree {
    fn of(machines: &[Machine]) -> Self {
        let hosts = machines.iter().map(|machine| machine.host.clone()).collect();
        Self { hosts, has_ranks: machines.iter().any(|machine| !machine.ranks.is_empty()) }
    }

    /// The report that its root's agent is lost.
    fn lost(&self, cause: String) -> Report {
        match self.has_ranks {
            true => Report::Failure { host: self.hosts[0].clone(), cause, status: LOST },
            false => Report::HelpersLost { hosts: self.hosts.clone(), cause },
        }
    }
}

impl ChildAgent {
    fn start(job: &Job, machines: &[Machine]) -> Result<Self> {
        let machine = &machines[0];
        let mut command = agent_command(job, machine)?;
        let program = std::path::Path::new(command.get_program()).file_name().unwrap_or_default();
        let program = program.to_string_lossy().into_owned();

        let (ours, theirs) = UnixStream::pair()?;
        let (stderr, their_stderr) = io::pipe()?;
        set_nonblocking(&stderr)?;
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let child = command.stderr(their_stderr).spawn();
        let child = child.with_context(|| format!("cannot run {program}"))?;

        let mut connection = Connection::new(ours.into(), None)?;
        connection.send(&Order::Start(Box::new(job.clone()), machines.to_vec()));
        connection.flush();
        Ok(Self {
            subtree: Subtree::of(machines),
            process: pid_of(&child),
            program,
            is_local: machine.is_local,
            connection,
            stderr: Some(stderr),
            login_output: Vec::new(),
            phase: Phase::LoggingIn,
            silence: Duration::ZERO,
        })
    }

    /// Reads what has arrived. Returns whether the connection had any bytes.
    fn read(&mut self, reports: &mut Vec<Report>) -> bool {
        self.stderr.take_if(|stderr| stderr.read_to_end(&mut self.login_output).is_ok());
        let has_read = self.connection.fill();
        if let Err(cause) = self.parse_input(reports) {
            self.fail(cause, reports);
        }
        self.login_output.drain(..self.login_output.len().saturating_sub(LOGIN_OUTPUT_BYTES));
        has_read
    }

    fn parse_input(&mut self, reports: &mut Vec<Report>) -> Result<(), String> {
        while self.phase == Phase::LoggingIn {
            let Some(line) = self.connection.receive_line() else { return Ok(()) };
            if line.ends_with(&greeting()) {
                // A login's banner would not explain a later failure.
                self.login_output.clear();
                self.phase = Phase::Running;
            } else if line.contains(GREETING) {
                return Err("its k2mpi is of another version; --prefix chooses one".into());
            } else {
                self.login_output.extend(line.bytes());
            }
        }
        while self.phase == Phase::Running {
            match self.connection.receive().map_err(|error| error.to_string())? {
                None => break,
                Some(Report::Heartbeat) => {}
                Some(Report::Done) => self.phase = Phase::Over,
                Some(report) => reports.push(report),
            }
            self.silence = Duration::ZERO;
        }
        Ok(())
    }

    fn fail(&mut self, cause: String, reports: &mut Vec<Report>) {
        if self.phase != Phase::Over {
            reports.push(self.subtree.lost(cause));
        }
        self.give_up(Signal::SIGKILL);
    }

    fn give_up(&mut self, signal: Signal) {
        self.phase = Phase::Over;
        let _ = kill(self.process, signal);
    }

    fn login_output_text(&self) -> String {
        let text = String::from_utf8_lossy(&self.login_output);
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.flat_map(|line| ["\n    ", line]).collect()
    }
}

/// The command that starts the agent of `machine`.
fn agent_command(job: &Job, machine: &Machine) -> Result<Command> {
    if machine.is_local {
        // Even the local agent is a separate process, in its own process group, so that it can
        // clean up however `mpirun` dies.
        let mut command = Command::new(crate::own_binary()?);
        command.arg("agent").process_group(0);
        return Ok(command);
    }
    // `ssh` stays in our process group, so that it can prompt for a password. It must survive the
    // keyboard's signals, because it carries them to the ranks.
    let keyboard = SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP]);
    let mut command = job.login.command(&machine.host)?;
    // Not SIGKILL: a remote shell that only enters a container has become the agent itself.
    die_with_parent(&mut command, Signal::SIGTERM, keyboard);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_is_shallow_and_no_node_has_too_many_branches() {
        let parents: Vec<_> = (0..7).map(|index| parent_of(index, 7, 2)).collect();
        assert_eq!(parents, [None, Some(0), Some(0), None, Some(3), Some(3), Some(5)]);

        let parent = |index| parent_of(index, 180, 32);
        assert_eq!((0..180).filter(|&index| parent(index).is_none()).count(), 32);
        assert!((0..180).filter_map(parent).all(|above| parent(above).is_none()));
    }
}
