//! The settings that a rank starts with. On Linux they come from MCA parameters.

use crate::costs::Costs;
use crate::tuning::Tuning;

/// The level of thread support: `MPI_THREAD_SINGLE` and the rest.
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
    /// has used up its share of credit falls back to rendezvous.
    pub unexpected_limit: usize,
    /// What the user has asked of the collective algorithms.
    pub collectives: Tuning,
    /// Whether to say which algorithm runs each collective, and why.
    pub explains_collectives: bool,
    /// What moving data costs. All ranks must have the same.
    pub costs: Costs,
    /// The most communicators whose collectives have shared memory at one time.
    pub shm_communicators: u32,
    /// Whether a process topology may move ranks when the program allows it to.
    pub reorder: bool,
    /// Whether to refuse the erroneous calls that Open MPI lets pass.
    pub strict: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            unexpected_limit: 32 << 20,
            collectives: Tuning::default(),
            explains_collectives: false,
            costs: Costs::DEFAULT,
            shm_communicators: 32,
            reorder: false,
            strict: false,
        }
    }
}

impl Config {
    /// The credit that each of so many peers starts with: its share of the limit.
    pub(crate) fn credit_budget(&self, peers: u32) -> u32 {
        (self.unexpected_limit / peers as usize).clamp(4 << 10, 1 << 30) as u32
    }
}
