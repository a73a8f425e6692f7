//! The hlink and srio BTLs.
//!
//! Both are one [`Fabric`], because striping and failover span the two. From the bottom up:
//!
//! - A **path** is a way for bytes to reach another rank's memory: stores on one node, a Hyperlink
//!   window, the memory of the node between for a diagonal, or an LSU.
//! - A **rail** is a ring in each direction over one path. The sender writes fragments into a local
//!   *outbox* and pushes them to the same offsets of the receiver's *inbox*, which the receiver
//!   polls. Credits return in a *note* at the head of the opposite inbox. A fragment stays in the
//!   outbox until it is credited, so whatever a link may have lost is simply pushed again.
//! - A **bond** is all the rails to one peer. If there are several, it numbers the fragments,
//!   stripes long messages over them, and moves the fragments of a rail that fails to the others.
//! - In a large job, distant peers have small rings, and borrow full ones from a **pool** while
//!   they have much to send.
//! - Long messages between buffers in DMA memory go round the rings, **directly**, where short
//!   **trials** have shown that the hardware allows it. So do puts into windows. **Fences** follow
//!   such bytes, and fetch the evidence that they have landed.
//!
//! Nothing here decides from silence that a link has failed: the node's owner says so in the
//! [status area](k2mpi_k2h::Status), or an LSU command fails.

#![no_std]

extern crate alloc;

mod btl;
mod config;
mod diagnostics;
mod endpoint;
mod error;
mod link_tester;
mod path;
mod rail;
mod rdma;
mod waker;
mod wireup;

pub use btl::Fabric;
pub use config::{Config, Job};
pub use error::Error;
pub use link_tester::{LinkTester, TestInbox, WriteOrder};
pub use path::{PING_HOPS, SrioWriter};

/// A view that lasts as long as the [`engines::Engines`] beside which it is kept. None may leave
/// this crate, or be used when a value is dropped.
type DmaMemory = k2mpi_bus::DmaMemory<'static>;
