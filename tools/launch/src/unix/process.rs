//! Signals, descriptors and child processes.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid, getppid};

use crate::tree::{Exit, Usage};

/// A `signalfd`, so that an event loop can poll for signals.
pub struct Signals(SignalFd);

impl Signals {
    /// The signals that end a job.
    pub const ENDING: [Signal; 4] =
        [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

    /// Catches SIGCHLD, [`Self::ENDING`] and `others`. Call this before starting any thread, since
    /// it works by blocking them.
    pub fn catch(others: &[Signal]) -> io::Result<Self> {
        let mut caught: SigSet = Self::ENDING.iter().chain(others).copied().collect();
        caught.add(Signal::SIGCHLD);
        // SAFETY: no handler is installed.
        unsafe {
            // If our parent left SIGCHLD ignored, the kernel would discard our children's statuses.
            signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
            // If SIGHUP was ignored, as under `nohup`, it stays ignored.
            if signal(Signal::SIGHUP, SigHandler::SigIgn)? == SigHandler::SigIgn {
                caught.remove(Signal::SIGHUP);
            } else {
                signal(Signal::SIGHUP, SigHandler::SigDfl)?;
            }
        }
        caught.thread_block()?;
        Ok(Self(SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    /// The signals that have arrived.
    pub fn take(&mut self) -> Vec<Signal> {
        (&mut self.0).filter_map(|info| Signal::try_from(info.ssi_signo as i32).ok()).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Arranges for the child of `command` to get `signal` when the calling thread ends, however it
/// ends. The child starts with exactly the signals in `blocked` blocked.
pub fn die_with_parent(command: &mut Command, signal: Signal, blocked: SigSet) {
    let parent = getpid();
    let prepare = move || {
        blocked.thread_set_mask()?;
        set_pdeathsig(signal)?;
        // The parent may have died before that call.
        if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(prepare) };
}

/// The process ID of `child`.
pub fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Reaps `child`, or any child, if it has exited. Fails with `ECHILD` if there is no such child.
pub fn reap(child: Option<Pid>) -> nix::Result<Option<(Pid, Exit, Usage)>> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    let child = child.map_or(-1, Pid::as_raw);
    // SAFETY: both pointers are to locals, and zeros are a valid `rusage`.
    let (pid, usage) = unsafe {
        (libc::wait4(child, &mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init())
    };
    if Errno::result(pid)? == 0 {
        return Ok(None);
    }
    let exit = if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status))
    } else {
        Exit::Status(libc::WEXITSTATUS(status) as u8)
    };
    let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
    let (user, system) = (time(usage.ru_utime), time(usage.ru_stime));
    Ok(Some((Pid::from_raw(pid), exit, Usage { user, system, peak_kib: usage.ru_maxrss as u64 })))
}

pub fn set_nonblocking(descriptor: impl AsFd) -> io::Result<()> {
    fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(())
}

/// Clears close-on-exec, so that the programs that this process runs inherit `descriptors`.
pub fn keep_across_exec(descriptors: &[RawFd]) -> io::Result<()> {
    for &descriptor in descriptors {
        // SAFETY: the call takes only numbers.
        Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) })?;
    }
    Ok(())
}

/// Raises the soft limit on open files to the hard limit. Returns the previous soft and hard
/// limits.
pub fn allow_many_files() -> io::Result<(rlim_t, rlim_t)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok((soft, hard))
}
