//! The agents directly below a process: starting them, hearing them, and noticing their loss.

use std::io::{self, PipeReader, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k2mpi_runtime::control;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getpid, getppid};

use super::{Connection, Exit, GREETING, HEARTBEAT, Job, Machine, Order, Report, greeting};
use crate::unix::{PollSet, reap, set_nonblocking};

/// How much of a login's own output is kept to explain a failure.
const COMPLAINT_BYTES: usize = 2000;

/// The status of a job that lost a machine, as `ssh` gives for its own failures.
const LOST: u8 = 255;

pub struct ChildAgents {
    /// A branch leaves once its process has been collected.
    children: Vec<Option<ChildAgent>>,
    reports: Vec<Report>,
    login_timeout: Duration,
    silence_timeout: Duration,
    next_tick: Instant,
}

struct ChildAgent {
    host: String,
    /// The agent itself, or the login that leads to it.
    process: Pid,
    program: String,
    is_local: bool,
    connection: Connection,
    stderr: Option<PipeReader>,
    complaint: Vec<u8>,
    phase: Phase,
    /// Counted in ticks while we listen, so that time spent stopped or held up is not held against it.
    silence: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    LoggingIn,
    Running,
    /// It has said all that it will, or its failure has been reported.
    Over,
}

/// Divides `count` machines into at most `radix` runs. The first of each run starts the rest of it.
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
    /// Starts agents for `machines`. What goes wrong becomes a report.
    pub fn start(job: &Job, machines: &[Machine]) -> Self {
        let mut all = Self {
            children: Vec::new(),
            reports: Vec::new(),
            login_timeout: job.login.login_timeout,
            silence_timeout: job.login.silence_timeout,
            next_tick: Instant::now() + HEARTBEAT,
        };
        let (local, remote): (Vec<_>, Vec<_>) =
            machines.iter().cloned().partition(|it| it.is_local);
        let radix = job.login.radix.get() as usize;
        // A virtual cluster's agents are all local, and form the tree that boards' agents would.
        for machines in [&remote, &local]
            .into_iter()
            .flat_map(|all| runs(all.len(), radix).map(|run| &all[run]))
        {
            match ChildAgent::start(job, machines) {
                Ok(child) => all.children.push(Some(child)),
                Err(error) => all.reports.push(lost(&machines[0].host, format!("{error:#}"))),
            }
        }
        all
    }

    /// Whether every agent has gone, and all their reports have been taken.
    pub fn are_over(&self) -> bool {
        self.reports.is_empty() && self.children.iter().all(Option::is_none)
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.reports)
    }

    /// Passes `order` to every branch.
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

    /// Adds the branches to `watch`, and returns when [`ChildAgents::tick`] is next due.
    pub fn watch<T: Copy>(
        &mut self,
        watch: &mut PollSet<T>,
        listen: bool,
        tag: impl Fn(usize) -> T,
    ) -> Instant {
        for (index, child) in self.children.iter_mut().enumerate() {
            let Some(child) = child else { continue };
            child.connection.watch(watch, listen, tag(index));
            if let Some(stderr) = child.stderr.as_ref().filter(|_| listen) {
                watch.readable(stderr, tag(index));
            }
            if !listen {
                child.silence = Duration::ZERO;
            }
        }
        if self.reports.is_empty() { self.next_tick } else { Instant::now() }
    }

    /// Reads from the branch that `watch` found ready.
    pub fn attend(&mut self, index: usize) {
        if let Some(child) = &mut self.children[index] {
            child.listen(&mut self.reports);
        }
    }

    /// Gives up on agents that have been silent for too long. Says whether a heartbeat is due.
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
                let cause = format!("{what} for {limit:?}{}", child.last_words());
                child.fail(cause, &mut self.reports);
            }
        }
        true
    }

    /// Collects the branches' processes that have ended, and no other child.
    pub fn reap(&mut self) {
        let processes: Vec<Pid> = self.children.iter().flatten().map(|it| it.process).collect();
        for (process, exit, _) in processes.into_iter().filter_map(|it| reap(Some(it)).ok()?) {
            self.note_exit(process, exit);
        }
    }

    /// Takes note of a child that the caller has collected, if it is a branch's.
    pub fn note_exit(&mut self, process: Pid, exit: Exit) {
        let is_it = |child: &mut ChildAgent| child.process == process;
        let Some(mut child) = self.children.iter_mut().find_map(|slot| slot.take_if(is_it)) else {
            return;
        };
        child.process = GONE;
        while child.listen(&mut self.reports) {}
        let what = match child.phase {
            Phase::LoggingIn => "cannot start an agent",
            Phase::Running => "lost the agent",
            Phase::Over => return,
        };
        let cause = format!("{what}: {} {exit}{}", child.program, child.last_words());
        self.reports.push(lost(&child.host, cause));
    }
}

/// Stands for a process that has been collected, and whose ID may now be another's.
const GONE: Pid = Pid::from_raw(i32::MAX);

fn lost(host: &str, cause: String) -> Report {
    Report::Failure { host: host.to_owned(), cause, status: LOST }
}

impl ChildAgent {
    fn start(job: &Job, machines: &[Machine]) -> Result<Self> {
        let machine = &machines[0];
        let mut command =
            if machine.is_local { local_command()? } else { remote_command(job, machine)? };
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
            host: machine.host.clone(),
            process: Pid::from_raw(child.id().cast_signed()),
            program,
            is_local: machine.is_local,
            connection,
            stderr: Some(stderr),
            complaint: Vec::new(),
            phase: Phase::LoggingIn,
            silence: Duration::ZERO,
        })
    }

    /// Reads what has arrived, and says whether the link had anything.
    fn listen(&mut self, reports: &mut Vec<Report>) -> bool {
        self.stderr.take_if(|stderr| stderr.read_to_end(&mut self.complaint).is_ok());
        let heard = self.connection.fill();
        if let Err(cause) = self.understand(reports) {
            self.fail(cause, reports);
        }
        self.complaint.drain(..self.complaint.len().saturating_sub(COMPLAINT_BYTES));
        heard
    }

    fn understand(&mut self, reports: &mut Vec<Report>) -> Result<(), String> {
        while self.phase == Phase::LoggingIn {
            let Some(line) = self.connection.receive_line() else { return Ok(()) };
            if line.ends_with(&greeting()) {
                // Banners and the like explain no later failure.
                self.complaint.clear();
                self.phase = Phase::Running;
            } else if line.contains(GREETING) {
                return Err("its k2mpi is of another version; --prefix chooses one".into());
            } else {
                self.complaint.extend(line.bytes());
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
            reports.push(lost(&self.host, cause));
        }
        self.give_up(Signal::SIGKILL);
    }

    fn give_up(&mut self, signal: Signal) {
        self.phase = Phase::Over;
        let _ = kill(self.process, signal);
    }

    fn last_words(&self) -> String {
        let text = String::from_utf8_lossy(&self.complaint);
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.flat_map(|line| ["\n    ", line]).collect()
    }
}

/// The local agent is a process apart, in its own group, so that it can clean up after any death of
/// `mpirun`.
fn local_command() -> Result<Command> {
    let mut command = Command::new(crate::own_binary()?);
    command.arg("agent").process_group(0);
    Ok(command)
}

/// A login stays in our process group, where it can ask for a password, and dies with us.
fn remote_command(job: &Job, machine: &Machine) -> Result<Command> {
    let mut command = job.login.command(&machine.host)?;
    let parent = getpid();
    // It must survive the keyboard's signals in order to carry them to the ranks.
    let keyboard = SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP]);
    let prepare = move || {
        keyboard.thread_set_mask()?;
        // Not SIGKILL: a remote shell that only enters a container has become the agent itself.
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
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
