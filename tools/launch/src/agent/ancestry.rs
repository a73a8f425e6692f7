//! Which process descends from which, according to `/proc`.

use std::fs;

use nix::unistd::{Pid, getpid};

/// No real chain of wrappers is this long, but process IDs that are reused could form a cycle.
const LONGEST_LINEAGE: usize = 1000;

const ATTEMPTS: usize = 8;

/// Every process of the machine.
pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Whether `process` is a child of the agent.
pub fn is_child(process: Pid) -> bool {
    status(process).is_some_and(|it| it.parent == getpid())
}

/// The agent's child processes.
pub fn children() -> impl Iterator<Item = Pid> {
    all().filter(|&process| is_child(process))
}

/// `process` and its ancestors, up to the agent's child. Returns `None` unless it descends from the
/// agent and its effective user is `user`.
///
/// A stranger must not pass because a process of the job has reused the ID of the stranger, or of
/// one of its ancestors. Hence the check of the user, and a second walk that must agree.
pub fn below_agent(process: Pid, user: u32) -> Option<Vec<Pid>> {
    let walk = || {
        let mut parent = status(process).filter(|it| it.user == user)?.parent;
        let mut lineage = vec![process];
        while parent != getpid() {
            lineage.push(parent);
            parent = status(parent).filter(|_| lineage.len() < LONGEST_LINEAGE)?.parent;
        }
        Some(lineage)
    };
    // A wrapper that exits meanwhile spoils a walk.
    (0..ATTEMPTS).find_map(|_| walk().filter(|first| walk().as_ref() == Some(first)))
}

struct Status {
    parent: Pid,
    /// The effective user ID.
    user: u32,
}

fn status(process: Pid) -> Option<Status> {
    // The file starts with the process's name, which may hold any byte but a newline.
    let text = fs::read(format!("/proc/{process}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let field = |name, index| {
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().nth(index)
    };
    let parent = Pid::from_raw(field("PPid:", 0)?.parse().ok()?);
    Some(Status { parent, user: field("Uid:", 1)?.parse().ok()? })
}
