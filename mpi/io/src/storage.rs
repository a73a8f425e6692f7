//! What MPI-IO needs from the platform.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use k2mpi_core::Result;

use crate::Direction;

/// The most runs in one [`Storage::write`], which is as many as Linux takes in one call.
pub const MOST_RUNS: usize = 1024;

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

    /// Fills each of `runs` in turn from `bytes`, which has their length, and writes nothing between
    /// them. There are at most [`MOST_RUNS`].
    fn write(&self, runs: &[Range<u64>], bytes: &[u8]) -> Result<()>;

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

/// Calls `write` with as many of `runs` at a time as [`Storage::write`] takes, and their length.
pub(crate) fn in_batches(
    mut runs: impl Iterator<Item = Range<u64>>,
    mut write: impl FnMut(&[Range<u64>], usize) -> Result<()>,
) -> Result<()> {
    let mut batch = Vec::new();
    loop {
        batch.clear();
        runs.by_ref().take(MOST_RUNS).for_each(|run| batch.push(run));
        match batch.iter().map(|run| (run.end - run.start) as usize).sum() {
            0 => return Ok(()),
            len => write(&batch, len)?,
        }
    }
}
