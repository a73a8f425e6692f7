use k2mpi_srio::{Destination, Failure};

/// The hop count of a ping. No switch on the way counts so many down.
pub const PING_HOPS: u8 = u8::MAX;

/// Sends SRIO writes for a rank that does not drive an LSU itself.
pub trait SrioWriter: Send {
    /// Posts `bytes` to the bus address `remote`. When it returns they have left, behind all that
    /// went before by the same port.
    fn write(&mut self, to: Destination, remote: u32, bytes: &[u8]) -> Result<(), Failure>;

    /// Reads the identity of the node `to` with a maintenance packet, which no software there answers.
    fn ping(&mut self, to: Destination) -> Result<(), Failure>;
}
