//! Relays fragments between ranks that no BTL joins, through a process that reaches both.
//!
//! A rank has one connection to each [`Gateway`] process, its [`Trunk`], which carries the traffic
//! of all its remote peers. In the rank, a [`Tunnel`] wraps the trunk's BTL, so that the PML sees
//! those peers as ordinary endpoints. On a trunk, a fragment is cut into segments that fit, each
//! with a header that names the remote rank. The gateway replaces that name by the sender's and
//! forwards the segment, cutting it again if need be.
//!
//! ```text
//! rank A                  gateway                  rank B
//!   |-- segment for B ------>|                        |
//!   |                        |-- segment from A ----->|
//!   |<- credit for B --------|   after each quarter of a window has left
//! ```
//!
//! A gateway always accepts what arrives, so a rank that is not receiving holds up no other pair.
//! Credits bound its memory: each pair may have only [`WINDOW`] bytes queued there in each
//! direction.

#![no_std]

extern crate alloc;

mod forward;
mod trunk;
mod tunnel;

pub use forward::Gateway;
pub use trunk::Trunk;
pub use tunnel::Tunnel;

/// The bytes that a rank may have sent to one remote peer and the gateway has not yet credited.
pub const WINDOW: u32 = 128 << 10;
