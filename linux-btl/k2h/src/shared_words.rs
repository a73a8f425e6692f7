//! Atomic words that a node's processes share through a file.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::AtomicU32;

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::posix_fallocate;

/// The start of a file, mapped as words. They begin as zeros.
#[derive(Debug)]
pub struct SharedWords(MmapRaw);

impl SharedWords {
    /// Maps `count` words, and makes the file long enough for them.
    pub fn map(file: &File, count: usize) -> io::Result<Self> {
        let len = count * size_of::<AtomicU32>();
        // With no holes, a full disk cannot turn a store into SIGBUS.
        posix_fallocate(file, 0, len as _)?;
        MmapOptions::new().len(len).map_raw(file).map(Self)
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU32];

    fn deref(&self) -> &[AtomicU32] {
        let count = self.0.len() / size_of::<AtomicU32>();
        // SAFETY: the mapping starts a page and is this long, and any bytes are valid atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), count) }
    }
}
