//! MPI without an operating system.
//!
//! A platform supplies a [`Runtime`] and some BTLs, and [`Mpi::start`] makes a rank of them. The
//! [`pml`] moves tagged messages between peers. [`Comm`] lays ranks over it, and takes its data
//! as untyped [`Buffer`]s; the C functions and the safe Rust API both stand on that.

#![no_std]

extern crate alloc;

pub mod coll;
mod comm;
mod config;
mod construct;
mod dpm;
mod group;
mod idle;
mod init;
mod lock;
pub mod osc;
pub mod pending;
pub mod pml;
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
pub use k2mpi_btl::Peer;
pub use k2mpi_datatype::*;
pub use lock::{Lock, LockGuard};
pub use pml::{Mode, Mpi, Persistent, Request, Route};
pub use runtime::{Identity, NodeMemory, ProgressThread, Runtime};
pub use status::{ANY_SOURCE, ANY_TAG, Completion, PROC_NULL, ROOT, Status};

/// [`osc`], under the name that the manual gives it.
pub use osc as window;
