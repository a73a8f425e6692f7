//! What a rank is told at start-up.

use crate::tuning::Tuning;

/// How far a program's threads use MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    /// There is one thread.
    Single,
    /// Only the thread that started MPI calls it.
    Funneled,
    /// Any thread calls it, but one at a time.
    Serialized,
    /// Any thread calls it at any time. Only this level pays for locks.
    Multiple,
}

/// The core's tunables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The bytes of unexpected messages that a rank holds for all its peers together. A sender that
    /// has used its share waits for receives to be posted.
    pub unexpected_limit: usize,
    /// What the user has asked of the collective algorithms.
    pub collectives: Tuning,
    /// The most communicators whose collectives have shared memory at one time.
    pub shm_communicators: u32,
    /// Whether a process topology may move ranks when the program allows it to.
    pub reorder: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            unexpected_limit: 32 << 20,
            collectives: Tuning::default(),
            shm_communicators: 32,
            reorder: false,
        }
    }
}

impl Config {
    pub(crate) fn credit_budget(&self, peers: u32) -> u32 {
        (self.unexpected_limit / peers as usize).clamp(4 << 10, 1 << 30) as u32
    }
}
