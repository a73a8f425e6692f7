//! Collective operations (coll).
//!
//! A call and its arguments are one value, a [`Collective`]. From that and the caller's [`Team`],
//! an algorithm builds a [`Schedule`] of sends, receives, copies and reductions. The blocking,
//! non-blocking and persistent forms all run that same schedule.
//!
//! | Module | Job |
//! |---|---|
//! | `call`, `team`, `locality` | The inputs: the call, the ranks, and their nodes and modules |
//! | `selection` | Chooses a flat algorithm by rank count and size, off the fabric |
//! | [`fabric`] | Derives trees from the fabric's links, and chooses algorithms by their estimated times |
//! | `rewiring` | Has all ranks change those trees together, when routes are repaired |
//! | `algorithms` | Builds schedules: over those trees, hierarchical ones by node and module, and flat ones |
//! | `schedule`, `cache` | The steps, and the cache of short calls' schedules |
//! | `run`, `channel` | The entry points, which run a schedule over the PML |
//! | `shm` | Blocking collectives within a node, in shared memory and with no messages |
//! | `shm_pool` | Sets that memory up, and passes it on from a freed communicator to a new one |
//! | `state` | What a communicator keeps between calls |
//! | `fingerprint` | Detects ranks whose calls do not match |
//! | `introspect`, `verbose` | Describe a call for the hang report, and for `coll_base_verbose` |
//! | `trace` | Records local work, for modelled time |

mod algorithms;
mod cache;
mod call;
mod channel;
pub mod fabric;
mod fingerprint;
mod introspect;
mod locality;
mod rewiring;
mod run;
mod schedule;
mod selection;
mod shm;
mod shm_pool;
mod shm_sizes;
mod state;
mod team;
mod trace;
mod verbose;

pub use crate::tuning::{Algorithm, Component, Family, Priorities, Tuning};
pub use call::{Blocks, Collective, Root};
pub use channel::CollChannel;
pub use fingerprint::Fingerprint;
use fingerprint::{mismatch, peer_failed};
pub use locality::{Hierarchy, Locality};
pub use schedule::{Compute, Member, Schedule, Step};
pub(crate) use shm_pool::ShmPool;
pub use team::Team;
