//! The quickest way through a ring: a whole fragment in one step.

use core::hint::spin_loop;
use core::ops::Range;
use core::ptr;

use super::geometry::{CELL_HEADER, INLINE_BYTES};
use super::seal::{Cell, Checksummed, Coherent, Credit, Header, lap};
use super::{Consumer, Cursor, Producer};
use crate::sync::{Ordering, fence};
use crate::{Label, prefetch};

const LABEL: usize = size_of::<Label>();

/// The most that fits in a cell behind a label.
pub const INLINE_PAYLOAD: usize = INLINE_BYTES as usize - LABEL;

impl Producer<Coherent> {
    /// Publishes `label` and `payload` as one cell, if they fit and room is known to be free.
    #[inline(always)]
    pub fn push_inline(&mut self, label: &Label, payload: &[u8]) -> bool {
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
    /// to be free, and says which bytes of the image to send. Until [`Self::keep_draft`], the
    /// cell is still free.
    #[inline(always)]
    pub fn draft_inline(
        &mut self,
        label: &Label,
        payload: &[u8],
        trailer: Option<u32>,
    ) -> Option<Range<u32>> {
        let (at, end) = (self.sent, LABEL + payload.len());
        let len = end + trailer.map_or(0, |word| size_of_val(&word));
        if len > INLINE_BYTES as usize || !self.geometry.has_cell_for(self.freed, at) {
            return None;
        }
        let offset = self.geometry.cell(at);
        let header = Header::new(lap::<Checksummed>(self.geometry, self.key, at), len as u32);
        // SAFETY: the cell is in the image and has been given back, and all three parts fit in it.
        let cell = unsafe {
            let inline = self.image.add((offset + CELL_HEADER) as usize);
            inline.cast().write(*label);
            copy_short(payload.as_ptr(), inline.add(LABEL).as_ptr(), payload.len());
            trailer.inspect(|word| inline.add(end).cast().write(word.to_le_bytes()));
            Cell::at(self.image, offset)
        };
        cell.checksum.store(cell.sum(self.key, at, header), Ordering::Relaxed);
        cell.header.store(header.0, Ordering::Release);
        Some(self.geometry.extent(at, len as u32).cell)
    }

    /// Counts the cell just drafted as published.
    #[inline(always)]
    pub fn keep_draft(&mut self) {
        self.sent.cells = self.sent.cells.wrapping_add(1);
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
        label: &Label,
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
            if len > INLINE_PAYLOAD
                || len > payload.len()
                || inline.cast::<Label>().read() != *label
            {
                return None;
            }
            copy_short(inline.add(LABEL).as_ptr(), payload.as_mut_ptr(), len);
        }
        self.taken.cells = self.taken.cells.wrapping_add(1);
        let is_due = self.geometry.has_cells_for_credit(self.credited, self.taken);
        Some((len, is_due.then(|| self.credit())))
    }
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
