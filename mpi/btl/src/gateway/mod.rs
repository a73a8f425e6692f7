//! Fragments between ranks that no transport joins, by way of a process that reaches both.
//!
//! A rank has one connection to each [`Gateway`], its *trunk*, which carries all its pairs. On a
//! trunk a fragment is cut into pieces that fit, each with a header that names the rank at the far
//! end. The gateway swaps that name for the sender's and passes the piece on, cut again if need be.
//!
//! A gateway always takes what arrives, so a rank that is not receiving holds up no other pair. What
//! it keeps meanwhile is bounded, since each pair may have only [`WINDOW`] bytes there each way.

mod forward;
mod trunk;
mod tunnel;

pub use forward::Gateway;
pub use trunk::Trunk;
pub use tunnel::Tunnel;

/// The bytes that a rank may have on their way to one peer, short of that peer's own trunk.
pub const WINDOW: u32 = 128 << 10;
