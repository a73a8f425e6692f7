//! A worst-case model of a DSP core's data cache: it holds every line of shared memory, and never
//! evicts one by itself.
//!
//! The core works on a private copy of memory. A second copy holds each line as it was when last
//! clean. A page that has been invalidated is filled when the core next touches it, so the cost
//! follows what a kernel uses, and not the size of its buffers.
//!
//! A program that was built for the host makes no call for a load or a store. It gets a second,
//! *protected* view of the private copy, in which its first load and its first store in each page
//! fault. Later stores show only as differences between the two copies.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use memmap2::{MmapMut, MmapOptions, MmapRaw};
use nix::libc::{self, PROT_NONE, PROT_READ, PROT_WRITE};

use crate::cluster::anonymous_file;
use crate::memory::{Arenas, DmaAddress};

pub const LINE_BYTES: u32 = 128;
pub type Line = [u8; LINE_BYTES as usize];

/// What the protected view shows where a kernel has no business, so that storing a zero there makes
/// a difference too.
const POISON: u8 = 0xA5;

// In a page's state.
const INVALIDATED: u8 = 1;
const READABLE: u8 = 2;
const WRITABLE: u8 = 4;
/// The page is in [`Cache::stored_pages`].
const LISTED: u8 = 8;

// In a line's state.
const FILLED: u8 = 1;
/// The line is dirty even if its two copies are equal.
const STORED: u8 = 2;

/// Offsets are those of a [`DmaAddress`].
pub struct Cache {
    seen: MmapRaw,
    protected: MmapRaw,
    clean: MmapMut,
    page_states: Vec<u8>,
    line_states: MmapMut,
    /// The start of each page that may have a dirty line.
    stored_pages: BTreeSet<u32>,
    /// The ranges that the protected view has been given access to.
    opened: BTreeSet<(u32, u32)>,
    /// Once the whole cache has been invalidated, the only pages that may have been filled since.
    filled_pages: Option<BTreeSet<u32>>,
    page_bytes: u32,
    node: usize,
}

/// The start of each line that overlaps `bytes`.
pub fn lines(bytes: Range<u32>) -> impl Iterator<Item = u32> + Clone {
    (bytes.start & !(LINE_BYTES - 1)..bytes.end).step_by(LINE_BYTES as usize)
}

/// The aligned range of `size` bytes that holds `offset`.
pub fn around(offset: u32, size: u32) -> Range<u32> {
    offset & !(size - 1)..(offset | (size - 1)) + 1
}

impl Cache {
    pub fn new(node: usize, bytes: usize) -> io::Result<Self> {
        let bytes = bytes.next_multiple_of(crate::state_file::ALIGNMENT as usize);
        let blank = |bytes| MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
        let file = anonymous_file("k2mpi-dsp-cache")?;
        file.set_len(bytes as u64)?;
        // SAFETY: the call has no effect.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u32;
        let this = Self {
            seen: MmapRaw::map_raw(&file)?,
            protected: MmapRaw::map_raw(&file)?,
            clean: blank(bytes)?,
            page_states: vec![0; bytes / page_bytes as usize],
            line_states: blank(bytes / LINE_BYTES as usize)?,
            stored_pages: BTreeSet::new(),
            opened: BTreeSet::new(),
            filled_pages: None,
            page_bytes,
            node,
        };
        this.set_protection(this.all(), PROT_NONE)?;
        Ok(this)
    }

    /// Every offset.
    pub fn all(&self) -> Range<u32> {
        0..self.seen.len() as u32
    }

    /// Where the protected view has the byte at `offset`.
    pub fn pointer(&self, offset: u32) -> Option<*mut u8> {
        let offset = Some(offset as usize).filter(|&it| it < self.seen.len())?;
        Some(self.protected.as_mut_ptr().wrapping_add(offset))
    }

    /// The reverse of [`Self::pointer`].
    pub fn offset(&self, pointer: *const u8) -> Option<u32> {
        let offset = pointer.addr().wrapping_sub(self.protected.as_ptr().addr());
        (offset < self.seen.len()).then_some(offset as u32)
    }

    /// Where the private copy has the byte at `offset`.
    pub fn unprotected(&self, offset: u32) -> *mut u8 {
        self.seen.as_mut_ptr().wrapping_add(offset as usize)
    }

    /// The page that holds `offset`.
    pub fn page(&self, offset: u32) -> Range<u32> {
        around(offset, self.page_bytes)
    }

    /// The start of each page that overlaps `bytes`.
    pub fn pages(&self, bytes: Range<u32>) -> impl Iterator<Item = u32> + use<> {
        (self.page(bytes.start).start..bytes.end).step_by(self.page_bytes as usize)
    }

    fn page_state(&mut self, offset: u32) -> &mut u8 {
        &mut self.page_states[(offset >> self.page_bytes.trailing_zeros()) as usize]
    }

    fn line_state(&mut self, offset: u32) -> &mut u8 {
        &mut self.line_states[(offset / LINE_BYTES) as usize]
    }

    /// The line as the core sees it, and as it was when clean.
    pub fn both(&mut self, line: u32) -> (&mut Line, &mut Line) {
        let clean = self.clean[line as usize..][..LINE_BYTES as usize].as_mut_ptr();
        // SAFETY: both copies have this line, and the core's program is waiting for this call.
        unsafe { (&mut *self.unprotected(line).cast(), &mut *clean.cast()) }
    }

    /// The dirty lines that overlap `bytes`.
    pub fn dirty_lines(&mut self, bytes: Range<u32>) -> Vec<u32> {
        let pages = self.stored_pages.range(self.page(bytes.start).start..bytes.end);
        let parts = pages.map(|&page| page.max(bytes.start)..self.page(page).end.min(bytes.end));
        let parts = Vec::from_iter(parts);
        parts.into_iter().flat_map(lines).filter(|&line| self.is_dirty(line)).collect()
    }

    fn is_dirty(&mut self, line: u32) -> bool {
        let (seen, clean) = self.both(line);
        seen != clean || *self.line_state(line) & STORED != 0
    }

    /// Notes a store to the line that holds `offset`.
    pub fn mark_stored(&mut self, offset: u32) {
        *self.line_state(offset) |= STORED;
        self.list_page(offset);
    }

    fn list_page(&mut self, offset: u32) {
        if *self.page_state(offset) & LISTED == 0 {
            *self.page_state(offset) |= LISTED;
            self.stored_pages.insert(self.page(offset).start);
        }
    }

    /// Stores all of a line, whichever of its bytes have changed.
    pub fn write_back(&mut self, memory: Arenas, line: u32) {
        let (words, start) =
            (self.words(memory, line), DmaAddress { node: self.node, offset: line });
        let (seen, clean) = self.both(line);
        *clean = *seen;
        let values: [u32; LINE_BYTES as usize / 4] = zerocopy::transmute!(*clean);
        fence(Ordering::Release);
        // A DSP's accesses never snoop the A15s.
        memory.without_snooping(start, LINE_BYTES as usize, || {
            words.iter().zip(values).for_each(|(word, value)| word.store(value, Ordering::Relaxed));
        });
    }

    /// Forgets what the core has written to a line.
    pub fn discard(&mut self, line: u32) {
        let (seen, clean) = self.both(line);
        *seen = *clean;
        *self.line_state(line) &= !STORED;
    }

    /// Has the whole pages among `bytes` filled at their next use. Returns the lines of the others,
    /// which the caller must fill.
    pub fn invalidate(&mut self, bytes: Range<u32>) -> Vec<Range<u32>> {
        let (mut rest, mut was_open) = (Vec::new(), false);
        let whole = bytes.start.next_multiple_of(self.page_bytes)..self.page(bytes.end).start;
        let filled =
            (bytes == self.all()).then(|| self.filled_pages.replace(BTreeSet::new())).flatten();
        let others = self.pages(if filled.is_some() { 0..0 } else { bytes.clone() });
        for page in filled.into_iter().flatten().chain(others) {
            let state = *self.page_state(page);
            if whole.contains(&page) {
                was_open |= state & READABLE != 0;
                if state & LISTED != 0 {
                    self.stored_pages.remove(&page);
                }
                *self.page_state(page) = INVALIDATED;
            } else if state & INVALIDATED == 0 {
                rest.push(page.max(bytes.start)..self.page(page).end.min(bytes.end));
            }
        }
        if was_open {
            self.protect(whole, PROT_NONE);
        }
        rest
    }

    /// Whether the page that holds `offset` is to be filled, which is then the caller's task.
    pub fn take_invalidation(&mut self, offset: u32) -> bool {
        let state = self.page_state(offset);
        let was_invalidated = std::mem::replace(state, *state & !INVALIDATED) & INVALIDATED != 0;
        if was_invalidated {
            let page = self.page(offset).start;
            self.filled_pages.iter_mut().for_each(|it| _ = it.insert(page));
        }
        was_invalidated
    }

    pub fn fill(&mut self, memory: Arenas, line: u32) {
        let fresh = self.words(memory, line).each_ref().map(|word| word.load(Ordering::Relaxed));
        fence(Ordering::Acquire);
        let (seen, clean) = self.both(line);
        *seen = zerocopy::transmute!(fresh);
        *clean = *seen;
        *self.line_state(line) = FILLED;
    }

    /// Whether the line has ever held anything from memory, or from the core.
    pub fn is_used(&mut self, line: u32) -> bool {
        *self.line_state(line) != 0 || *self.both(line).0 != [0; _]
    }

    /// Poisons a clean line from the byte at `offset` to its end.
    pub fn poison(&mut self, offset: u32) {
        let (line, from) = (offset & !(LINE_BYTES - 1), (offset % LINE_BYTES) as usize);
        if !self.is_dirty(line) {
            let (seen, clean) = self.both(line);
            seen[from..].fill(POISON);
            *clean = *seen;
        }
    }

    /// Whether to take a fault at `offset` for a store, as it must be once loads are allowed. `None`
    /// if it is neither.
    pub fn is_store_fault(&mut self, offset: u32) -> Option<bool> {
        let state = *self.page_state(offset);
        (state & WRITABLE == 0).then_some(state & READABLE != 0)
    }

    /// Lets the program load from whole `pages` of the protected view, and perhaps store to them.
    pub fn open(&mut self, pages: Range<u32>, may_store: bool) {
        self.protect(pages.clone(), if may_store { PROT_READ | PROT_WRITE } else { PROT_READ });
        for page in self.pages(pages.clone()) {
            let state = self.page_state(page);
            *state = *state & !WRITABLE | READABLE | if may_store { WRITABLE } else { 0 };
            if may_store {
                self.list_page(page);
            }
        }
        self.opened.insert((pages.start, pages.end));
    }

    /// Makes the program's next access to any page fault.
    pub fn close(&mut self) {
        self.set_protection(self.all(), PROT_NONE).expect("that splits no mapping");
        for (start, end) in std::mem::take(&mut self.opened) {
            self.pages(start..end)
                .for_each(|page| *self.page_state(page) &= !(READABLE | WRITABLE));
        }
    }

    /// Forgets that clean pages were stored to. The protected view must be closed.
    pub fn forget_clean_pages(&mut self, dirty_lines: &[u32]) {
        for page in std::mem::take(&mut self.stored_pages) {
            *self.page_state(page) &= !LISTED;
        }
        dirty_lines.iter().for_each(|&line| self.list_page(line));
    }

    /// A process may have only so many mappings. When there are none left, all are merged again.
    fn protect(&mut self, pages: Range<u32>, protection: libc::c_int) {
        if self.set_protection(pages.clone(), protection).is_err() {
            self.close();
            self.set_protection(pages, protection).expect("a process can have three more mappings");
        }
    }

    fn set_protection(&self, pages: Range<u32>, protection: libc::c_int) -> io::Result<()> {
        let start = self.protected.as_mut_ptr().wrapping_add(pages.start as usize);
        // SAFETY: only the core's program uses this view, and its faults are handled.
        let result = unsafe { libc::mprotect(start.cast(), pages.len(), protection) };
        Ok(nix::errno::Errno::result(result).map(drop)?)
    }

    fn words<'a>(&self, memory: Arenas, offset: u32) -> &'a [AtomicU32; LINE_BYTES as usize / 4] {
        let line = memory.uncached(DmaAddress { node: self.node, offset }, LINE_BYTES as usize);
        // SAFETY: the line is mapped for as long as the cluster is, and atomics may change.
        unsafe { &*line.cast() }
    }
}
