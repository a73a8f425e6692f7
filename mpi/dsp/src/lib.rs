//! Offload to the K2H's eight C66x DSP cores.
//!
//! A rank allocates memory that the DSPs can see, and starts kernels on it. A kernel is an MPI
//! request, and can itself send and receive: the rank passes its messages for it. [`safe`] is the
//! Rust API; the C functions of `mpi-ext-dsp.h` call [`DspContext`]. The cores run the C library in
//! `firmware/dsp`.
//!
//! A platform calls [`install`] with a way to open its [`Chip`]. Nothing more happens until the
//! program asks for DSP memory or starts a kernel. The rank then has a [`DspContext`], which the PML
//! polls beside the BTLs, in the program's calls and on the progress thread.
//!
//! | Module | Job |
//! |---|---|
//! | [`layout`] | The memory that a rank shares with one core: a command ring and an event ring |
//! | `channel` | The rank's end of those rings, and the doorbell |
//! | `heap` | The blocks of memory that both sides can see |
//! | `launch` | One kernel on all its cores: its arguments, its buffers and its request |
//! | `core_run` | One kernel on one core: its events, its messages and its watchdog |
//! | `dependencies` | The requests that a kernel or a message is queued behind |
//! | `queued` | The rank's own messages that are so queued |
//! | `context` | The rank's cores, and the queues |
//! | `extension` | What the context lends to the crate for SRIO endpoints |
//! | `report` | What the hang report says of the queues |
//!
//! # An offload
//!
//! The A15 sees the DSPs' writes as it sees a DMA engine's. The DSPs' caches are not coherent at
//! all, so each launch names the buffers that it reads and writes.
//!
//! ```text
//! program           rank (DspContext)                    each DSP core
//!    |-- offload --->| start the core, on first use          |
//!    |<-- request ---| clean the buffers                     |
//!    |               |-- LAUNCH, doorbell ------------------>| invalidate the buffers
//!    |               |                                       | run the kernel
//!    |               |<----------------- SEND or RECEIVE ----|   k2dsp_isend, k2dsp_irecv
//!    |               | MPI send or receive, in place         |
//!    |               |-- RESULT, doorbell ------------------>|   k2dsp_wait returns
//!    |               |                                       | write the buffers back
//!    |               |<---------------------------- DONE ----|
//!    |<- complete ---| invalidate the written buffers, once every core is done
//! ```
//!
//! A core cannot interrupt the rank, so the rank polls for events. If a core crashes or misses
//! `dsp_timeout`, the rank stops all the kernel's cores and fails the request. The next launch restarts
//! them.

#![no_std]

extern crate alloc;

mod channel;
mod chip;
mod context;
mod core_run;
mod dependencies;
mod extension;
mod heap;
mod launch;
pub mod layout;
mod queued;
mod report;
pub mod safe;

pub use chip::{Chip, RankOnNode, SrioAccess, install, is_installed};
pub use context::DspContext;
pub use extension::{Extension, Services};
pub use k2mpi_k2h::dsp::Memory;
pub use launch::{Offload, Operand};
pub use queued::Action;

/// DMA memory that is valid as long as the context's [`Chip`], or until it is deregistered. The
/// `'static` is not true beyond that, so only the context and its extension may hold such a view.
type DmaMemory = k2mpi_bus::DmaMemory<'static>;
