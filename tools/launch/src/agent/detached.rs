//! Ranks behind a wrapper that exits at once, such as `setsid` or `sh -c './app &'`.
//!
//! When such a wrapper exits, the MPI program has perhaps not yet reached `MPI_Init`. So the agent
//! holds back the exit while the rank has left a process that may yet join. A job without MPI may
//! leave a daemon, and must still end. Hence only a process that has loaded the MPI library is
//! awaited for longer than [`JOIN_TIMEOUT`].

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::ancestry;
use super::rank::Rank;
use crate::tree::{Connection, Report};

/// How long what a rank has left behind has to load the MPI library, or to join.
const JOIN_TIMEOUT: Duration = Duration::from_secs(3);

/// The time between two scans of `/proc`.
const SCAN_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct HeldExits {
    /// `None` while no exit is held.
    pub next_scan: Option<Instant>,
}

impl HeldExits {
    /// Reports the exit of each rank that nothing is left to join.
    pub fn release(&mut self, ranks: &mut [Rank], is_ending: bool, parent: &mut Connection) {
        if ranks.iter().all(|rank| rank.held_since().is_none()) {
            self.next_scan = None;
            return;
        }
        let now = Instant::now();
        let children = if is_ending || !has_children() {
            Vec::new()
        } else if *self.next_scan.get_or_insert(now + SCAN_PERIOD) <= now {
            ancestry::children().collect()
        } else {
            return;
        };
        self.next_scan = Some(now + SCAN_PERIOD);
        for rank in ranks {
            let Some(since) = rank.held_since() else { continue };
            let address = &rank.control.address;
            if children.iter().any(|&child| has_address(child, address) != Some(false)) {
                let is_program = |it| has_address(it, address) == Some(true) && has_library(it);
                if now < since + JOIN_TIMEOUT || ancestry::all().any(is_program) {
                    continue;
                }
                // A daemon closes its output, so this may be a program that is slow to start.
                if !rank.has_closed_output() {
                    parent.send(&Report::Notice(format!(
                        "mpirun: rank {} has exited; what it left running has not loaded MPI \
                         in {JOIN_TIMEOUT:?}, and will end with the job",
                        rank.number
                    )));
                }
            }
            rank.report_exit(parent);
        }
    }
}

fn has_children() -> bool {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT).is_ok()
}

/// Whether the environment of `process` names this control socket. `None` if it cannot be read, as
/// during an `exec` or after a change of user.
fn has_address(process: Pid, address: &str) -> Option<bool> {
    let variables =
        fs::read(format!("/proc/{process}/environ")).ok().filter(|it| !it.is_empty())?;
    Some(variables.split(|&byte| byte == 0).any(|it| it.ends_with(address.as_bytes())))
}

fn has_library(process: Pid) -> bool {
    let maps = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).contains("/libmpi")
}
