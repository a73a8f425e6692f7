//! The ring's fast path: a fragment that fits in its cell is written, or matched and read, in one
//! step.

use core::hint::spin_loop;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::cell::{Cell, CellHeader, Checksummed, Coherent, Credit, MATCH_HEADER, Publish, phase};
use super::geometry::{CELL_HEADER, INLINE_BYTES};
use super::{Consumer, Cursor, Producer};
use crate::sync::{Ordering, fence};
use crate::{MatchHeader, prefetch};

/// The longest payload that fits in a cell after a match header.
pub const INLINE_PAYLOAD: usize = INLINE_BYTES as usize - MATCH_HEADER;

/// The commonest payload: a double, or a 64-bit integer. Code in which that length is a constant
/// has no loops.
pub const COMMON_PAYLOAD: usize = 8;

impl Producer<Coherent> {
    /// Publishes `header` and `payload` as one cell, if they fit and a cell is known to be free.
    #[inline(always)]
    pub fn push_inline(&mut self, header: &MatchHeader, payload: &[u8]) -> bool {
        let at = self.sent;
        if payload.len() > INLINE_PAYLOAD || !self.geometry.has_cell_for(self.freed, at) {
            return false;
        }
        let (offset, phase) = (self.geometry.cell(at), self.geometry.phase(at));
        self.sent.cells = at.cells.wrapping_add(1);
        // SAFETY: the cell is in the buffer and has been given back, and both parts fit in it.
        unsafe {
            let inline = self.buffer.add((offset + CELL_HEADER) as usize);
            inline.cast().write(*header);
            copy_short(payload.as_ptr(), inline.add(MATCH_HEADER).as_ptr(), payload.len());
            let word = CellHeader::new(phase, (MATCH_HEADER + payload.len()) as u32);
            Cell::at(self.buffer, offset).header.store(word.0, Ordering::Release);
        }
        // Take the next cell's line for writing now. That saves the next send a cache miss, unless
        // the consumer is polling the line by then.
        prefetch::<true>(self.buffer.as_ptr().wrapping_add(self.geometry.cell(self.sent) as usize));
        true
    }
}

impl Producer<Checksummed> {
    /// Writes and checksums `header`, `payload` and any `trailer` in the next cell, if they fit and
    /// a cell is known to be free. Returns the bytes of the buffer to send. The cell counts as free
    /// until [`Self::commit_inline`].
    #[inline(always)]
    pub fn prepare_inline(
        &mut self,
        header: &MatchHeader,
        payload: &[u8],
        trailer: Option<u32>,
    ) -> Option<Range<u32>> {
        let (at, end) = (self.sent, MATCH_HEADER + payload.len());
        let len = payload.len() + overhead(trailer);
        if len > INLINE_BYTES as usize || !self.geometry.has_cell_for(self.freed, at) {
            return None;
        }
        let offset = self.geometry.cell(at);
        // SAFETY: the cell is in the buffer and has been given back, and all three parts fit in it.
        let cell = unsafe {
            let inline = self.buffer.add((offset + CELL_HEADER) as usize);
            trailer.inspect(|word| inline.add(end).cast().write(word.to_le_bytes()));
            copy_short(payload.as_ptr(), inline.add(MATCH_HEADER).as_ptr(), payload.len());
            inline.cast().write(*header);
            Cell::at(self.buffer, offset)
        };
        let word = CellHeader::new(phase::<Checksummed>(self.geometry, self.key, at), len as u32);
        let sum = cell.sum_expecting(COMMON_PAYLOAD + overhead(trailer), self.key, at.cells, word);
        cell.checksum.store(sum, Ordering::Relaxed);
        cell.header.store(word.0, Ordering::Release);
        Some(offset..offset + CELL_HEADER + ((len as u32 + 3) & !3))
    }

    /// Counts the cell just prepared as published.
    #[inline(always)]
    pub fn commit_inline(&mut self) {
        self.sent.cells = self.sent.cells.wrapping_add(1);
    }

    /// Whether `cursor` is the [end](Self::end).
    #[inline(always)]
    pub fn ends_at(&self, cursor: Cursor) -> bool {
        cursor.0.cells == self.sent.cells
    }

    /// The position of the next fragment to be published.
    #[inline(always)]
    pub fn end(&self) -> Cursor {
        Cursor(self.sent)
    }
}

impl Consumer<Coherent> {
    /// Polls up to `polls` more times for the next fragment. Consumes it if it is inline, starts
    /// with `header`, and the rest fits in `payload`. Returns the length of the rest, and any
    /// credit due.
    #[inline(always)]
    pub fn take_inline(
        &mut self,
        header: &MatchHeader,
        payload: &mut [u8],
        mut polls: u32,
    ) -> Option<(usize, Option<Credit>)> {
        let (offset, phase) = (self.next_cell(), self.geometry.phase(self.taken));
        // SAFETY: the geometry gave the offset, and the buffer outlives `self`.
        let cell = unsafe { Cell::at(self.buffer, offset) };
        let word = loop {
            let word = CellHeader(cell.header.load(Ordering::Relaxed));
            if word.phase() == phase {
                break word;
            }
            polls = polls.checked_sub(1)?;
            spin_loop();
        };
        fence(Ordering::Acquire);
        let len = (word.len() as usize).wrapping_sub(MATCH_HEADER);
        // SAFETY: the cell has been published, and is read no further than its end.
        unsafe {
            let inline = self.buffer.add((offset + CELL_HEADER) as usize);
            // Compared as integers, since on ARM arrays would be compared by a call.
            if len > INLINE_PAYLOAD
                || len > payload.len()
                || u128::from_ne_bytes(inline.cast().read()) != u128::from_ne_bytes(*header)
            {
                return None;
            }
            copy_short(inline.add(MATCH_HEADER).as_ptr(), payload.as_mut_ptr(), len);
        }
        Some((len, self.release_cell()))
    }
}

impl Consumer<Checksummed> {
    /// Consumes the next fragment if it is inline and valid, starts with `header`, ends with any
    /// `trailer`, and the bytes between fit in `payload`. Returns their length, and any credit due.
    #[inline(always)]
    pub fn take_checksummed(
        &mut self,
        header: &MatchHeader,
        payload: &mut [u8],
        trailer: Option<u32>,
    ) -> Option<(usize, Option<Credit>)> {
        let offset = self.next_cell();
        // SAFETY: the geometry gave the offset, and the buffer outlives `self`.
        let cell = unsafe { Cell::at(self.buffer, offset) };
        let word = CellHeader(cell.header.load(Ordering::Relaxed));
        let whole = word.len() as usize;
        let len = whole.wrapping_sub(overhead(trailer));
        if whole > INLINE_BYTES as usize || len > payload.len() {
            return None;
        }
        // A cell of an earlier pass fails this too, so the phase needs no check.
        let likely_len = COMMON_PAYLOAD + overhead(trailer);
        let sum = cell.sum_expecting(likely_len, self.key, self.taken.cells, word);
        if sum != cell.checksum.load(Ordering::Relaxed) {
            return None;
        }
        fence(Ordering::Acquire);
        // SAFETY: the cell has arrived, and is read no further than its end.
        unsafe {
            let inline = NonNull::from(cell).cast::<u8>().add(CELL_HEADER as usize);
            let found_trailer = || u32::from_le_bytes(inline.add(MATCH_HEADER + len).cast().read());
            if !words(header).eq(words(inline.cast().as_ref()))
                || trailer.is_some_and(|word| word != found_trailer())
            {
                return None;
            }
            copy_short(inline.add(MATCH_HEADER).as_ptr(), payload.as_mut_ptr(), len);
        }
        Some((len, self.release_cell()))
    }

    /// The part of the next cell that holds a match header and `more` bytes, or as many as fit.
    #[inline(always)]
    pub fn cell_for(&self, more: usize) -> Range<u32> {
        let (offset, more) = (self.next_cell(), (more.min(INLINE_PAYLOAD) as u32 + 3) & !3);
        offset..offset + CELL_HEADER + MATCH_HEADER as u32 + more
    }
}

impl<S: Publish> Consumer<S> {
    #[inline(always)]
    fn release_cell(&mut self) -> Option<Credit> {
        self.taken.cells = self.taken.cells.wrapping_add(1);
        self.geometry.has_cells_for_credit(self.credited, self.taken).then(|| self.credit())
    }
}

/// The bytes of a fragment that are not payload.
#[inline(always)]
fn overhead(trailer: Option<u32>) -> usize {
    MATCH_HEADER + trailer.map_or(0, |word| size_of_val(&word))
}

#[inline(always)]
fn words(header: &MatchHeader) -> impl Iterator<Item = u32> {
    header.as_chunks().0.iter().map(|&bytes| u32::from_ne_bytes(bytes))
}

/// Copies up to 40 bytes as a few overlapping words, which costs less than a call to `memcpy`.
///
/// # Safety
/// Both must be valid for `len` bytes, and must not overlap.
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each copy ends at or before `len`.
    let copy =
        |at: usize, bytes| unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), bytes) };
    if len >= 8 {
        copy(len - 8, 8);
        for at in [0, 8, 16, 24] {
            if len <= at + 8 {
                break;
            }
            copy(at, 8);
        }
    } else if len >= 4 {
        copy(0, 4);
        copy(len - 4, 4);
    } else if len > 0 {
        [0, len / 2, len - 1].into_iter().for_each(|at| copy(at, 1));
    }
}
