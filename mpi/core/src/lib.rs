//! MPI without an operating system: the same core runs under Linux and on bare metal.
//!
//! A platform supplies a [`Runtime`] and some BTLs, and [`Mpi::start`] makes a rank of them. [`Comm`]
//! takes its data as untyped [`Buffer`]s; the C ABI and the [`safe`] Rust API both stand on it.
//!
//! # Layers
//! A module imports only from its own layer and the earlier ones in this table. `tests/layers.rs`
//! holds the sources to that. A later layer may add methods to an earlier one's types: the
//! collectives of [`Comm`] are in `coll`, for example.
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | Basics | `runtime`, `config`, `costs`, `tuning`, `status`, `pending`, `profile`, `group`, `topology`, `lock`, `sync`, `idle` | The platform's interface, plain data, locking and sleeping. Errors, datatypes and reductions come from `k2mpi-datatype` |
//! | PML | [`pml`] | Matching; the eager, rendezvous and RDMA protocols; progress; the fast path; the modex |
//! | Communicators | `comm` | Ranks and tags; sends, receives and probes |
//! | Collectives | [`coll`] | Algorithms, schedules, shared memory |
//! | Constructors | `init`, `construct` | `MPI_Init`; duplicating, splitting and merging communicators |
//! | Dynamic processes | `dpm` | Intercommunicators; spawn, connect and accept |
//! | One-sided | [`osc`] | Windows |
//! | Safe API | [`safe`] | MPI for Rust programs |

#![no_std]

extern crate alloc;

pub mod coll;
mod comm;
mod config;
mod construct;
pub mod costs;
mod dpm;
mod group;
mod idle;
mod init;
mod lock;
pub mod osc;
pub mod pending;
pub mod pml;
pub mod profile;
mod runtime;
pub mod safe;
mod status;
mod sync;
pub mod topology;
mod tuning;

pub use comm::{BUFFERED_OVERHEAD, Comm, Message, PartitionedReceive, PartitionedSend, SendPool};
pub use config::{Config, ThreadLevel};
pub use dpm::{BackingFile, ConnectMode, DpmRuntime, SpawnCommand, WindowRegion};
pub use group::{Group, Likeness, RankRange};
pub use idle::{Idle, YieldBackoff};
pub use k2mpi_btl::{Peer, network};
pub use k2mpi_datatype::*;
pub use lock::{Lock, LockGuard};
pub use pml::{Mode, Mpi, Persistent, Request, Route};
pub use runtime::{Identity, NodeMemory, ProgressThread, Runtime};
pub use status::{ANY_SOURCE, ANY_TAG, Completion, PROC_NULL, ROOT, Status};

/// [`osc`], under the name that the manual gives it.
pub use osc as window;
