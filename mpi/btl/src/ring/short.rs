//! The quickest way through a ring: a whole fragment in one step.

use core::hint::spin_loop;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::geometry::{CELL_HEADER, INLINE_BYTES};
use super::seal::{Cell, Checksummed, Coherent, Credit, Header, LABEL, Publish, lap};
use super::{Consumer, Cursor, Producer};
use crate::sync::{Ordering, fence};
use crate::{MatchHeader, prefetch};

/// The most that fits in a cell behind a label.
pub const INLINE_PAYLOAD: usize = INLINE_BYTES as usize - LABEL;

impl Producer<Coherent> {
    /// Publishes `label` and `payload` as one cell, if they fit and room is known to be free.
    #[inline(always)]
    pub fn push_inline(&mut self, label: &MatchHeader, payload: &[u8]) -> bool {
        let at = self.sent;
        if payload.len() > INLINE_PAYLOAD || !self.geometry.has_cell_for(self.freed, at) {
            return false;
        }
        let (offset, lap) = (self.geometry.cell(at), self.geometry.lap(at));
        self.sent.cells = at.cells.wrapping_add(1);
        // SAFETY: the cell is in the image and has been given back, and both parts fit in it.
        unsafe {
            let inline = self.image.add((offset + CELL_HEADER) as usize);
            inline.cast().write(*label);
            copy_short(payload.as_ptr(), inline.add(LABEL).as_ptr(), payload.len());
            let header = Header::new(lap, (LABEL + payload.len()) as u32);
            Cell::at(self.image, offset).header.store(header.0, Ordering::Release);
        }
        // Unless the consumer is polling it by then, the next cell is spared one of its two trips.
        prefetch::<true>(self.image.as_ptr().wrapping_add(self.geometry.cell(self.sent) as usize));
        true
    }
}

impl Producer<Checksummed> {
    /// Seals `label`, `payload` and any `trailer` in the next cell, if they fit and room is known
    /// to be free, and says which bytes of the image to send. Until [`Self::commit_inline`], the
    /// cell is still free.
    #[inline(always)]
    pub fn prepare_inline(
        &mut self,
        label: &MatchHeader,
        payload: &[u8],
        trailer: Option<u32>,
    ) -> Option<Range<u32>> {
        let (at, end) = (self.sent, LABEL + payload.len());
        let len = end + trailer.map_or(0, |word| size_of_val(&word));
        if len > INLINE_BYTES as usize || !self.geometry.has_cell_for(self.freed, at) {
            return None;
        }
        let offset = self.geometry.cell(at);
        // SAFETY: the cell is in the image and has been given back, and all three parts fit in it.
        let cell = unsafe {
            let inline = self.image.add((offset + CELL_HEADER) as usize);
            trailer.inspect(|word| inline.add(end).cast().write(word.to_le_bytes()));
            copy_short(payload.as_ptr(), inline.add(LABEL).as_ptr(), payload.len());
            inline.cast().write(*label);
            Cell::at(self.image, offset)
        };
        let header = Header::new(lap::<Checksummed>(self.geometry, self.key, at), len as u32);
        cell.checksum.store(cell.sum(self.key, at.cells, header), Ordering::Relaxed);
        cell.header.store(header.0, Ordering::Release);
        Some(offset..offset + CELL_HEADER + ((len as u32 + 3) & !3))
    }

    /// Counts the cell just drafted as published.
    #[inline(always)]
    pub fn commit_inline(&mut self) {
        self.sent.cells = self.sent.cells.wrapping_add(1);
    }

    /// Whether `cursor` is the [end](Self::end).
    #[inline(always)]
    pub fn ends_at(&self, cursor: Cursor) -> bool {
        cursor.0.cells == self.sent.cells
    }

    /// The place that the next fragment will take.
    #[inline(always)]
    pub fn end(&self) -> Cursor {
        Cursor(self.sent)
    }
}

impl Consumer<Coherent> {
    /// Looks up to `polls` times for the next fragment. If it fills only its cell, starts with
    /// `label`, and the rest fits in `payload`, takes it and gives the length of that rest.
    #[inline(always)]
    pub fn take_inline(
        &mut self,
        label: &MatchHeader,
        payload: &mut [u8],
        mut polls: u32,
    ) -> Option<(usize, Option<Credit>)> {
        let (offset, lap) = (self.next_cell(), self.geometry.lap(self.taken));
        // SAFETY: the geometry gave the offset, and the image outlives `self`.
        let cell = unsafe { Cell::at(self.image, offset) };
        let header = loop {
            let header = Header(cell.header.load(Ordering::Relaxed));
            if header.lap() == lap {
                break header;
            }
            polls = polls.checked_sub(1)?;
            spin_loop();
        };
        fence(Ordering::Acquire);
        let len = (header.len() as usize).wrapping_sub(LABEL);
        // SAFETY: the cell has been published, and is read no further than its end.
        unsafe {
            let inline = self.image.add((offset + CELL_HEADER) as usize);
            // As numbers, since ARM would compare arrays by a call.
            if len > INLINE_PAYLOAD
                || len > payload.len()
                || u128::from_ne_bytes(inline.cast().read()) != u128::from_ne_bytes(*label)
            {
                return None;
            }
            copy_short(inline.add(LABEL).as_ptr(), payload.as_mut_ptr(), len);
        }
        Some((len, self.leave_cell()))
    }
}

impl Consumer<Checksummed> {
    /// Takes the next fragment, if it has come whole in its cell, starts with `label` and ends with
    /// any `trailer`, and what lies between fits in `payload`. Gives the length of that.
    #[inline(always)]
    pub fn take_checksummed(
        &mut self,
        label: &MatchHeader,
        payload: &mut [u8],
        trailer: Option<u32>,
    ) -> Option<(usize, Option<Credit>)> {
        let offset = self.next_cell();
        // SAFETY: the geometry gave the offset, and the image outlives `self`.
        let cell = unsafe { Cell::at(self.image, offset) };
        let header = Header(cell.header.load(Ordering::Relaxed));
        let whole = header.len() as usize;
        let len = whole.wrapping_sub(LABEL + trailer.map_or(0, |word| size_of_val(&word)));
        if whole > INLINE_BYTES as usize || len > payload.len() {
            return None;
        }
        // A cell of an earlier lap fails this too.
        if cell.sum(self.key, self.taken.cells, header) != cell.checksum.load(Ordering::Relaxed) {
            return None;
        }
        fence(Ordering::Acquire);
        // SAFETY: the cell has arrived, and is read no further than its end.
        unsafe {
            let inline = NonNull::from(cell).cast::<u8>().add(CELL_HEADER as usize);
            let found_trailer = || u32::from_le_bytes(inline.add(LABEL + len).cast().read());
            if !words(label).eq(words(inline.cast().as_ref()))
                || trailer.is_some_and(|word| word != found_trailer())
            {
                return None;
            }
            copy_short(inline.add(LABEL).as_ptr(), payload.as_mut_ptr(), len);
        }
        Some((len, self.leave_cell()))
    }

    /// The part of the next cell that holds a label and `more` bytes, or as many as fit.
    #[inline(always)]
    pub fn cell_for(&self, more: usize) -> Range<u32> {
        let (offset, more) = (self.next_cell(), (more.min(INLINE_PAYLOAD) as u32 + 3) & !3);
        offset..offset + CELL_HEADER + LABEL as u32 + more
    }
}

impl<S: Publish> Consumer<S> {
    #[inline(always)]
    fn leave_cell(&mut self) -> Option<Credit> {
        self.taken.cells = self.taken.cells.wrapping_add(1);
        self.geometry.has_cells_for_credit(self.credited, self.taken).then(|| self.credit())
    }
}

#[inline(always)]
fn words(label: &MatchHeader) -> impl Iterator<Item = u32> {
    label.as_chunks().0.iter().map(|&bytes| u32::from_ne_bytes(bytes))
}

/// Copies up to 40 bytes with a few overlapping words, for less than a call to `memcpy` costs.
///
/// # Safety
/// Both must be valid for `len` bytes, and apart.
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
