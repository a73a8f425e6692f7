//! Cleans up the processes that ranks leave behind.

use std::io;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::ancestry::children;
use crate::unix::reap;

/// Makes the agent a subreaper. Every orphaned descendant then becomes its child, even a daemon.
pub fn adopt() -> io::Result<()> {
    match prctl::set_child_subreaper(true) {
        // Emulators such as qemu-arm refuse. Ranks still die with their process groups.
        Ok(()) | Err(nix::Error::EINVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Kills every child, and then the grandchildren that this makes into children, until none is left.
pub fn kill_all() {
    while let Ok(ended) = reap(None) {
        if ended.is_some() {
            continue;
        }
        let killed: Vec<Pid> = children().filter(|&it| kill(it, Signal::SIGKILL).is_ok()).collect();
        if killed.is_empty() {
            return;
        }
        for child in killed {
            let _ = waitpid(child, None);
        }
    }
}
