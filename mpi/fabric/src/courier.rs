use k2mpi_srio::{Destination, Failure};

/// Sends SRIO writes for a rank that does not drive an LSU itself.
pub trait Courier: Send {
    /// Posts `bytes` to the bus address `remote`. When it returns they have left, behind all that
    /// went before by the same port.
    fn write(&mut self, to: Destination, remote: u32, bytes: &[u8]) -> Result<(), Failure>;
}
