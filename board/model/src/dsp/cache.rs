//! A worst-case model of a DSP core's data cache: it holds every line of shared memory, and never
//! evicts one by itself.
//!
//! The core's pointers address a private copy. A second copy holds each line as it was when last
//! clean, so a line is dirty if the two differ.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::memory::{Arenas, DmaAddress};

pub const LINE_BYTES: usize = 128;
type Line = [u32; LINE_BYTES / 4];

/// Offsets are those of a [`DmaAddress`].
pub struct Cache {
    seen: MmapRaw,
    clean: MmapMut,
    node: usize,
}

impl Cache {
    pub fn new(node: usize, bytes: usize) -> io::Result<Self> {
        let blank = || MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
        Ok(Self { seen: blank()?.into(), clean: blank()?, node })
    }

    fn start(&self) -> *mut u8 {
        self.seen.as_mut_ptr()
    }

    /// Where the core's program finds the byte at `offset`.
    pub fn pointer(&self, offset: u32) -> Option<*mut u8> {
        ((offset as usize) < self.seen.len()).then(|| self.start().wrapping_add(offset as usize))
    }

    /// The reverse of [`Self::pointer`].
    pub fn offset(&self, pointer: *const u8) -> Option<u32> {
        let offset = pointer.addr().wrapping_sub(self.start().addr());
        (offset < self.seen.len()).then_some(offset as u32)
    }

    /// The start of each line that overlaps `bytes`.
    pub fn lines(bytes: Range<u32>) -> impl Iterator<Item = u32> {
        (bytes.start & !(LINE_BYTES as u32 - 1)..bytes.end).step_by(LINE_BYTES)
    }

    /// The line as the core sees it, and as it was when clean.
    fn both(&mut self, line: u32) -> (&mut Line, &mut Line) {
        let clean = self.clean[line as usize..][..LINE_BYTES].as_mut_ptr();
        // SAFETY: both copies have this line, and the core's program is waiting for this call.
        unsafe { (&mut *self.start().add(line as usize).cast(), &mut *clean.cast()) }
    }

    pub fn is_dirty(&mut self, line: u32) -> bool {
        let (seen, clean) = self.both(line);
        seen != clean
    }

    /// Stores all of a line, whichever of its bytes have changed.
    pub fn write_back(&mut self, memory: Arenas, line: u32) {
        let (words, start) =
            (self.words(memory, line), DmaAddress { node: self.node, offset: line });
        let (seen, clean) = self.both(line);
        *clean = *seen;
        fence(Ordering::Release);
        // A DSP's accesses never snoop the A15s.
        memory.without_snooping(start, LINE_BYTES, || {
            words.iter().zip(*clean).for_each(|(word, value)| word.store(value, Ordering::Relaxed));
        });
    }

    /// Forgets what the core has written to a line.
    pub fn discard(&mut self, line: u32) {
        let (seen, clean) = self.both(line);
        *seen = *clean;
    }

    pub fn fill(&mut self, memory: Arenas, line: u32) {
        let fresh = self.words(memory, line).each_ref().map(|word| word.load(Ordering::Relaxed));
        fence(Ordering::Acquire);
        let (seen, clean) = self.both(line);
        (*seen, *clean) = (fresh, fresh);
    }

    fn words<'a>(&self, memory: Arenas, offset: u32) -> &'a [AtomicU32; LINE_BYTES / 4] {
        // SAFETY: the line is mapped for as long as the cluster is, and atomics may change.
        unsafe { &*memory.uncached(DmaAddress { node: self.node, offset }, LINE_BYTES).cast() }
    }
}
