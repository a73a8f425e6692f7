//! What MPI-IO needs from the platform.

use alloc::boxed::Box;
use core::ops::Range;

use k2mpi_core::Result;

use crate::Direction;

/// The platform's file system. Its errors have the standard's classes, and name the file.
pub trait FileSystem: Sync {
    /// Opens the file at `path`.
    fn open(&self, path: &[u8], how: Opening) -> Result<Box<dyn Storage>>;

    /// Deletes the file at `path`.
    fn delete(&self, path: &[u8]) -> Result<()>;
}

/// How one rank opens a file.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    /// Whether it will be read.
    pub read: bool,
    /// Whether it will be written.
    pub write: bool,
    /// The permissions to create it with, if it may be created.
    pub create: Option<u32>,
    /// Whether it must be new.
    pub exclusive: bool,
}

/// An open file, which is closed on drop.
pub trait Storage: Send + Sync {
    /// Fills `bytes` from `offset` on, and says how many there were before the end of the file.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<usize>;

    /// Writes all of `bytes` at `offset`, or fails.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Runs `work`, which reads or writes within `range`. `work` sees what any node has written
    /// before, and its writes are visible to every node afterwards. If `atomic`, no conflicting
    /// atomic access runs meanwhile.
    fn access(
        &self,
        direction: Direction,
        range: Range<u64>,
        atomic: bool,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()>;

    /// Fails if atomic accesses from different nodes would not exclude each other.
    fn check_atomicity_across_nodes(&self) -> Result<()>;

    /// The file's length in bytes.
    fn size(&self) -> Result<u64>;

    /// Truncates the file, or extends it with a hole.
    fn resize(&self, size: u64) -> Result<()>;

    /// Allocates space for the first `size` bytes.
    fn reserve(&self, size: u64) -> Result<()>;

    /// Waits until what was written is on the device.
    fn sync(&self) -> Result<()>;

    /// Deletes the file, even if the working directory has changed since it was opened.
    fn delete(&self) -> Result<()>;
}
