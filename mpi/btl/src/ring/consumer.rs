use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use super::geometry::{Extent, Geometry, INLINE_BYTES, Position};
use super::seal::{Cell, Checksummed, Credit, Header, Publish, lap, mixed};
use super::sum::{checksum, checksum_in_flight};
use crate::sync::{Ordering, fence};

/// A cell announced more than its ring can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a fragment claims {0} bytes, more than its ring can hold")]
pub struct Garbled(pub u32);

/// The end of a ring that reads fragments.
#[derive(Debug)]
pub struct Consumer<S> {
    pub(super) image: NonNull<u8>,
    pub(super) geometry: Geometry,
    pub(super) taken: Position,
    pub(super) credited: Position,
    /// The length of the fragment at `taken`, once `poll` has found it.
    found: u32,
    /// Whether a link may still be writing that fragment's body.
    is_in_flight: bool,
    pub(super) key: u32,
    seal: PhantomData<S>,
}

// SAFETY: the consumer only reads what was published to it, on whichever thread.
unsafe impl<S> Send for Consumer<S> {}

impl<S: Publish> Consumer<S> {
    /// Starts to read an empty ring in `image`.
    ///
    /// # Safety
    /// `image` must be aligned to a line, hold [`Geometry::buffer_bytes`] initialised bytes, and
    /// outlive the consumer. Its cells must have been zero at first, unless it is
    /// given a [key](Self::with_key), and since then nothing but the
    /// fragments of this ring's producer may have been written to it, each body before its cell.
    pub unsafe fn new(image: NonNull<u8>, geometry: Geometry) -> Self {
        let start = Position::default();
        Self {
            image,
            geometry,
            taken: start,
            credited: start,
            found: 0,
            is_in_flight: false,
            key: mixed(0),
            seal: PhantomData,
        }
    }

    /// The offset of the cell in which the next fragment will appear.
    #[inline]
    pub fn next_cell(&self) -> u32 {
        self.geometry.cell(self.taken)
    }

    /// Whether `word`, the first of that cell, announces it. A consumer that fetches its fragments
    /// from remote memory need poll nothing else.
    #[inline]
    pub fn is_announced_by(&self, word: u32) -> bool {
        Header(word).lap() == lap::<S>(self.geometry, self.key, self.taken)
    }

    /// Looks for the next fragment. Once this is true, [`Consumer::fragment`] shows it.
    #[inline]
    pub fn poll(&mut self) -> Result<bool, Garbled> {
        // SAFETY: the geometry gave the offset, and the image outlives `self`.
        let cell = unsafe { Cell::at(self.image, self.next_cell()) };
        // Relaxed, so that an idle poll costs an A15 no barrier.
        let header = Header(cell.header.load(Ordering::Relaxed));
        if !self.is_announced_by(header.0)
            || S::CHECKSUM
                && cell.checksum.load(Ordering::Relaxed)
                    != cell.sum(self.key, self.taken.cells, header)
        {
            return Ok(false);
        }
        fence(Ordering::Acquire);
        if header.len() > self.geometry.max_fragment() {
            return Err(Garbled(header.len()));
        }
        self.found = header.len();
        if S::CHECKSUM {
            self.is_in_flight = self.found > INLINE_BYTES;
        }
        Ok(true)
    }

    /// The bytes of the image that hold the fragment found, for a transport that must fetch or
    /// invalidate its body.
    pub fn extent(&self) -> Extent {
        self.geometry.extent(self.taken, self.found)
    }

    /// The fragment found.
    ///
    /// # Panics
    /// If it has crossed a link, and has not been found [whole](Consumer::is_whole).
    #[inline]
    pub fn fragment(&self) -> &[u8] {
        assert!(!(S::CHECKSUM && self.is_in_flight), "the fragment may still be arriving");
        let (offset, _) = self.geometry.place(self.taken, self.found);
        // SAFETY: `poll` bounded the length, and these bytes have arrived and keep their values until
        // the credit that follows `release`.
        unsafe {
            slice::from_raw_parts(self.image.add(offset as usize).as_ptr(), self.found as usize)
        }
    }

    /// Moves past the fragment found. Now and then this yields a credit, which must reach the
    /// producer after every read of the fragments that it covers.
    #[inline]
    #[must_use]
    pub fn release(&mut self) -> Option<Credit> {
        self.taken = self.geometry.place(self.taken, self.found).1;
        self.found = 0;
        self.geometry.is_worth_credit(self.credited, self.taken).then(|| self.credit())
    }

    /// The credit that [`Self::credit`] would give, unless the last one covered as much.
    pub fn owed(&self) -> Option<Credit> {
        (self.credited != self.taken).then(|| Credit::up_to(self.taken))
    }

    /// A credit for all that has been released.
    pub fn credit(&mut self) -> Credit {
        self.credited = self.taken;
        Credit::up_to(self.taken)
    }
}

impl Consumer<Checksummed> {
    /// Makes an empty ring take only fragments sealed with `key`. If no earlier ring in the same
    /// memory had that key, the memory need not be cleared.
    #[must_use]
    pub fn with_key(self, key: u32) -> Self {
        Self { key: mixed(key), ..self }
    }

    /// The part of the next cell to fetch, if `word` is its first and announces it.
    pub fn cell_announced_by(&self, word: u32) -> Option<Range<u32>> {
        self.is_announced_by(word)
            .then(|| self.geometry.extent(self.taken, Header(word).len()).cell)
    }

    /// Copies the fragment found, and says whether the copy is whole. This is for a link on which
    /// a late copy of an earlier fragment may land at any time.
    pub fn copy_whole(&mut self, copy: &mut Vec<u8>) -> Result<bool, Garbled> {
        let (len, (offset, _)) = (self.found, self.geometry.place(self.taken, self.found));
        // SAFETY: `poll` bounded the length. The bytes may change, so no reference covers them.
        let byte = |at| unsafe { self.image.add((offset + at) as usize).read_volatile() };
        copy.clear();
        copy.extend((0..len).map(byte));
        // SAFETY: the geometry gave the offset, and the image outlives `self`.
        let sum =
            unsafe { Cell::at(self.image, self.next_cell()) }.body_sum().load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        Ok(self.poll()? && (len <= INLINE_BYTES || checksum(self.key, copy) == sum))
    }

    /// Whether all of the fragment found has arrived. If not, the link has lost some of its body.
    pub fn is_whole(&mut self) -> bool {
        if self.is_in_flight {
            let (offset, _) = self.geometry.place(self.taken, self.found);
            let len = self.found as usize;
            // SAFETY: the geometry gave both offsets, and the image outlives `self`. A body takes
            // whole lines, and any bytes are valid atomics.
            let (cell, body) = unsafe {
                let first = self.image.add(offset as usize).cast().as_ptr();
                (
                    Cell::at(self.image, self.next_cell()),
                    slice::from_raw_parts(first, len.div_ceil(4)),
                )
            };
            let sum = checksum_in_flight(self.key, body, len);
            self.is_in_flight = sum != cell.body_sum().load(Ordering::Relaxed);
            // Whoever now reads the body sees no older bytes than the checksum did.
            fence(Ordering::Acquire);
        }
        !self.is_in_flight
    }
}
