//! Commands with a deadline.

use std::ffi::OsStr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::Outcome;

/// Long enough for a loaded machine: a deadline catches hangs, and measures nothing.
const DEADLINE: Duration = Duration::from_secs(120);

/// Polls `condition` until it holds, and fails the test if it never does.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll_until(Instant::now() + DEADLINE, condition), "gave up waiting until {what}");
}

fn poll_until(deadline: Instant, mut condition: impl FnMut() -> bool) -> bool {
    let mut pause = Duration::from_micros(500);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    true
}

/// A command line, not yet started.
#[must_use]
pub struct Command {
    line: String,
    shell: process::Command,
    allowed: Duration,
}

impl Command {
    pub(crate) fn new(line: &str, shell: process::Command) -> Self {
        Self { line: line.to_owned(), shell, allowed: DEADLINE }
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.shell.env(name, value);
        self
    }

    /// Replaces the usual deadline of two minutes.
    pub fn deadline(mut self, allowed: Duration) -> Self {
        self.allowed = allowed;
        self
    }

    /// Starts the command in the background, in a new process group. It dies with this thread.
    pub fn spawn(mut self) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        // A test that is killed drops nothing, and must not leave its servers running.
        // SAFETY: the closure only makes a system call.
        unsafe { self.shell.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let child = self
            .shell
            .stdin(Stdio::null())
            .stdout(stdout.as_file().try_clone().unwrap())
            .stderr(stderr.as_file().try_clone().unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Running { line: self.line, child, stdout, stderr, deadline: Instant::now() + self.allowed }
    }

    /// Runs the command to its end.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().finish()
    }
}

/// A command in the background. Dropping it kills its process group.
pub struct Running {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    deadline: Instant,
}

impl Running {
    /// The command's process ID.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Sends the command a signal.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Waits until its standard output holds `text` at least `times` times, and returns that output.
    #[track_caller]
    pub fn await_output(&mut self, text: &str, times: usize) -> String {
        let seen = |stdout: &NamedTempFile| contents(stdout).matches(text).count() >= times;
        poll_until(self.deadline, || {
            self.child.try_wait().unwrap().is_some() || seen(&self.stdout)
        });
        assert!(seen(&self.stdout), "{text:?} did not appear {times} times\n{}", self.outcome());
        contents(&self.stdout)
    }

    /// Waits for the command to end. The test fails if the deadline comes first.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let ended = poll_until(self.deadline, || self.child.try_wait().unwrap().is_some());
        let outcome = self.outcome();
        assert!(ended, "still running at its deadline\n{outcome}");
        outcome
    }

    fn outcome(&mut self) -> Outcome {
        let status = self.child.try_wait().unwrap();
        Outcome {
            line: self.line.clone(),
            status: status.and_then(|s| s.code().or(s.signal().map(|n| 128 + n))).unwrap_or(-1),
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once the child is reaped, its process ID may be reused.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
