//! The interface for sending SRIO writes through a kernel driver, such as Linux's `rio_mport`.

use k2mpi_srio::{Destination, Failure};

/// The hop count of a ping. It is so high that no switch on the way takes the packet for its own.
pub const PING_HOPS: u8 = u8::MAX;

/// Sends SRIO writes for a rank that does not drive an LSU itself.
pub trait SrioWriter: Send {
    /// Posts `bytes` to the bus address `remote`. On return they have been sent, behind all earlier
    /// writes on the same port.
    fn write(&mut self, to: Destination, remote: u32, bytes: &[u8]) -> Result<(), Failure>;

    /// Reads the identity of the node `to` with a maintenance packet, which its hardware answers.
    fn ping(&mut self, to: Destination) -> Result<(), Failure>;
}
