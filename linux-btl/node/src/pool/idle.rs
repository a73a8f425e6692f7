//! Which of the pool's extents are idle: listed with a lease, but free for whoever needs them first.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use k2mpi_linux_k2h::SharedWords;

use super::LEAST_BYTES;
use crate::run_dir;

/// The file's name, which has the version of its format.
const FILE: &str = "idle-1";

// The indices of its words. No two extents start within `LEAST_BYTES`, so each has its own mark.
const GENERATION: usize = 0;
const SERIAL: usize = 1;
const MARKS: Range<usize> = 2..2 + (u32::MAX / LEAST_BYTES) as usize + 1;

/// A word for each extent, which holds its serial number while it is idle, and otherwise 0. Whoever
/// clears the word has the extent.
pub(crate) struct IdleMarks(SharedWords);

impl IdleMarks {
    pub fn open(folder: &Path) -> io::Result<Self> {
        SharedWords::map(&run_dir::open_shared(&folder.join(FILE))?, MARKS.end).map(Self)
    }

    /// Changes whenever an extent becomes free or idle.
    pub fn generation(&self) -> u32 {
        self.0[GENERATION].load(SeqCst)
    }

    pub fn note_release(&self) {
        self.0[GENERATION].fetch_add(1, SeqCst);
    }

    /// A number for a new extent. It is never 0.
    pub fn new_serial(&self) -> u32 {
        self.0[SERIAL].fetch_add(2, SeqCst) | 1
    }

    pub fn is_marked(&self, extent: &Range<u32>) -> bool {
        self.word(extent).load(SeqCst) != 0
    }

    pub fn mark(&self, extent: &Range<u32>, serial: u32) {
        self.word(extent).store(serial, SeqCst);
        self.note_release();
    }

    /// Takes back an extent that this rank marked. Returns false if another rank has taken it.
    pub fn unmark(&self, extent: &Range<u32>, serial: u32) -> bool {
        self.word(extent).compare_exchange(serial, 0, SeqCst, SeqCst).is_ok()
    }

    /// Clears anyone's mark, and returns whether there was one. The node's mutex must be held.
    pub fn clear(&self, extent: &Range<u32>) -> bool {
        self.word(extent).swap(0, SeqCst) != 0
    }

    fn word(&self, extent: &Range<u32>) -> &AtomicU32 {
        &self.0[MARKS.start + (extent.start / LEAST_BYTES) as usize]
    }
}
