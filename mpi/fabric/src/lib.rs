//! The hlink and srio BTLs: reliable, ordered transport over the K2H's Hyperlink and Serial
//! RapidIO.
//!
//! Both BTLs are one type, [`Fabric`], because striping and failover span the two kinds of link.
//! The same code runs on Linux, on bare metal and on the model.
//!
//! # The hardware
//! - **Hyperlink** joins two nodes. The neighbour's *arena* (64 MiB of its DMA memory) appears in a
//!   local address range, the *window*. A few *buffer segments* of the window show its other memory,
//!   4 MiB at a time. The CPU or the **EDMA** engine writes there. Hyperlink does
//!   not forward, so two nodes on a *diagonal* of a four-node ring exchange data through the memory
//!   of the node between them, the *relay*.
//! - **SRIO** reaches any node, through other nodes and switches. A load/store unit (**LSU**)
//!   writes local memory to a remote bus address.
//!
//! On both links a write is posted, and is lost without notice if the link drops. So data counts as
//! delivered only on evidence from the receiver's side.
//!
//! # Layers
//! Each layer imports only from those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `btl/` | The BTL traits: what the PML calls, and the progress loop |
//! | `network.rs` | Describes the rails to the core, which lays collectives along them |
//! | `relays.rs` | Chooses the ranks that relay where the forwarding tables hold no route |
//! | `wireup/` | Divides the rank's DMA memory into rings, and makes and reads modex addresses |
//! | `rdma/` | Stripes RDMA writes over rails, and repeats them until they are delivered |
//! | `endpoint.rs` | All the rails to one peer, as one ordered stream: striping and failover |
//! | `rail/` | A ring each way over one path: credits, retransmission, fences and waking |
//! | `path/` | One route to a node, and the EDMA channels, LSU and buffer segments that move the bytes |
//!
//! # A long message over Hyperlink
//! The PML starts a rendezvous with an RTS fragment, and the receiver answers with a CTS. The data
//! then goes one of two ways. If DMA reaches only one buffer, the PML uses the second, with a bounce
//! buffer of its own on the other side.
//!
//! **In fragments, through bounce buffers.** This is how eager data and all protocol headers
//! travel, and long messages whose buffers DMA cannot reach, such as those from `malloc`.
//!
//! 1. `btl/mod.rs`: the PML calls `send`. `endpoint.rs` picks a rail, and `rail/ring.rs` finds space
//!    in that rail's *outbox*, a ring in local DMA memory. The outbox is the sender's bounce buffer:
//!    one pass copies the user's data into it, and computes its checksum.
//! 2. `rail/ring.rs` and `path/mod.rs` copy the fragment through the window, to the same offset in
//!    the peer's *inbox*. EDMA copies a long fragment, and the CPU a short one.
//! 3. The receiver's `peek` polls its inbox, which is its bounce buffer. One pass copies the data to
//!    the user's buffer and checks it, and is repeated if the checksum is wrong. The PML then calls
//!    `release`.
//! 4. `rail/control.rs` writes a credit back. The credit is the evidence of delivery, and frees the
//!    space in the outbox. Until it comes, `rail/retransmit.rs` can send the fragment again.
//!
//! **By RDMA, with no copy.** This needs both buffers in DMA memory, from `MPI_Alloc_mem`, and a
//! message of at least [`Config::direct_threshold`].
//!
//! 1. `btl/rdma.rs`: the receiver's `expose` makes the remote key that goes in the CTS, and the
//!    sender calls `put`. `rdma/writer.rs` stripes the message over the rails.
//! 2. `rdma/queue.rs` cuts each rail's part into chunks. EDMA writes each chunk through the window
//!    straight into the user's buffer, between two marker words (`rail/sentinel.rs`).
//! 3. A fence (`rail/fence.rs`) follows each batch of chunks. The receiver checks the marker words,
//!    and acknowledges the fence with the outcome. That is the evidence of delivery.
//! 4. `rdma/queue.rs` repeats a batch that lacks the evidence. Once all batches have it, `put`
//!    returns the byte count, and the PML sends its FIN.
//!
//! Outside the arena, a fence first asks the receiver to map a segment (`path/segments.rs`). On a
//! diagonal the chunks go to the relay, and the receiver's EDMA fetches them (`rail/relay.rs`).
//!
//! `MPI_Put` uses the same machinery from `btl/rma.rs`, with a bounce buffer of its own if the
//! source is not in DMA memory.
//!
//! # When a link fails
//! Every 10 ms, `btl/progress.rs` runs a *link check* of each rail. A rail is down if the node's
//! node monitor says so in the [status area](k2mpi_k2h::Status), or if an access or an LSU command
//! has failed. Silence alone is never a failure, since the peer may be computing.
//!
//! A rail that may have lost writes retransmits. If it is down, `endpoint.rs` moves its fragments
//! to the peer's other rails, and `rdma/writer.rs` its RDMA writes. When the nodes' owners have repaired
//! an SRIO route, the rail moves to it (`rail/reroute.rs`). If the hardware has no path left, the
//! rail's writes are *tunnelled*: other ranks relay them, or another BTL carries them
//! (`btl/tunnel.rs`). If no rail works for longer than [`Config::patience`], the peer is reported
//! lost.
//!
//! # Self-tests
//! RDMA relies on two properties that no TI document confirms: that writes on one path arrive in
//! order (`rail/order_test.rs`), and that EDMA reaches each window (`path/edma_test.rs`). A rank
//! tests each property when it first needs it. A rail that fails carries only fragments.

#![no_std]

extern crate alloc;

mod btl;
mod config;
mod diagnostics;
mod endpoint;
mod error;
mod interrupts;
mod link_tester;
mod network;
mod path;
mod rail;
mod rdma;
mod relays;
mod wireup;

pub use btl::Fabric;
pub use config::{Config, Job};
pub use error::Error;
pub use interrupts::{InterruptLine, Interrupts};
pub use link_tester::{LinkTester, TestInbox, WriteOrder};
pub use network::{NodeRails, rerouted};
pub use path::{PING_HOPS, SrioWriter};

/// A view of DMA memory with its lifetime erased. It is valid while the `Engines` of the same
/// `Fabric` keep the bus. So no view may leave this crate, or be used in a `Drop`.
type DmaMemory = k2mpi_bus::DmaMemory<'static>;
