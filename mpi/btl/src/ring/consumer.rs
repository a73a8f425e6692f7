//! The receiving end of a ring.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use super::cell::{Cell, CellHeader, Checksummed, Credit, Publish, Summary, hash_key, phase};
use super::geometry::{Extent, Geometry, INLINE_BYTES, Position};
use super::sum::{checksum, checksum_copying, split};
use crate::sync::{Ordering, fence};

/// A cell announced more than its ring can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a fragment claims {0} bytes, more than its ring can hold")]
pub struct Garbled(pub u32);

/// The end of a ring that reads fragments.
#[derive(Debug)]
pub struct Consumer<S> {
    pub(super) buffer: NonNull<u8>,
    pub(super) geometry: Geometry,
    pub(super) taken: Position,
    pub(super) credited: Position,
    /// The length of the fragment at `taken`, once `poll` has found it.
    found: u32,
    /// Whether a link may still be writing that fragment's body.
    is_in_flight: bool,
    pub(super) key: u32,
    publish: PhantomData<S>,
}

// SAFETY: the consumer only reads what was published to it, on whichever thread.
unsafe impl<S> Send for Consumer<S> {}

impl<S: Publish> Consumer<S> {
    /// Starts to read an empty ring in `buffer`.
    ///
    /// # Safety
    /// `buffer` must be aligned to a line, hold [`Geometry::buffer_bytes`] initialised bytes, and
    /// outlive the consumer. Its cells must start as zeros, unless the ring is given a
    /// [key](Self::with_key). From then on only this ring's producer may write to it, each body
    /// before its cell.
    pub unsafe fn new(buffer: NonNull<u8>, geometry: Geometry) -> Self {
        let start = Position::default();
        Self {
            buffer,
            geometry,
            taken: start,
            credited: start,
            found: 0,
            is_in_flight: false,
            key: hash_key(0),
            publish: PhantomData,
        }
    }

    /// The offset of the cell in which the next fragment will appear.
    #[inline]
    pub fn next_cell(&self) -> u32 {
        self.geometry.cell(self.taken)
    }

    /// Whether `word`, the first of the next cell, announces a new fragment. A consumer that
    /// fetches its fragments from remote memory need poll only that word.
    #[inline]
    pub fn is_announced_by(&self, word: u32) -> bool {
        CellHeader(word).phase() == phase::<S>(self.geometry, self.key, self.taken)
    }

    /// Returns whether the next fragment has arrived. If so, [`Consumer::fragment`] returns it.
    #[inline]
    pub fn poll(&mut self) -> Result<bool, Garbled> {
        // SAFETY: the geometry gave the offset, and the buffer outlives `self`.
        let cell = unsafe { Cell::at(self.buffer, self.next_cell()) };
        // Relaxed, so that an idle poll costs an A15 no barrier.
        let header = CellHeader(cell.header.load(Ordering::Relaxed));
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

    /// The length of the fragment found.
    #[inline]
    pub fn found_len(&self) -> usize {
        self.found as usize
    }

    /// The bytes of the buffer that hold the fragment found, for a transport that must fetch or
    /// invalidate its body.
    pub fn extent(&self) -> Extent {
        self.geometry.extent(self.taken, self.found)
    }

    /// The fragment that [`Consumer::poll`] found.
    ///
    /// # Panics
    /// If it is checksummed, and has not yet passed [`Consumer::is_whole`].
    #[inline]
    pub fn fragment(&self) -> &[u8] {
        assert!(!(S::CHECKSUM && self.is_in_flight), "the fragment may still be arriving");
        let (offset, _) = self.geometry.place(self.taken, self.found);
        // SAFETY: `poll` bounded the length, and these bytes have arrived and keep their values until
        // the credit that follows `release`.
        unsafe {
            slice::from_raw_parts(self.buffer.add(offset as usize).as_ptr(), self.found as usize)
        }
    }

    /// Consumes the fragment found. At times this returns a credit, which must reach the producer
    /// only after every read of the fragments that it covers.
    #[inline]
    #[must_use]
    pub fn release(&mut self) -> Option<Credit> {
        self.taken = self.geometry.place(self.taken, self.found).1;
        self.found = 0;
        self.geometry.is_worth_credit(self.credited, self.taken).then(|| self.credit())
    }

    /// What [`Self::credit`] would return, if anything has been released since the last credit.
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
    /// Makes an empty ring accept only fragments checksummed with `key`. If no earlier ring in the
    /// same memory had that key, the memory need not be cleared.
    #[must_use]
    pub fn with_key(self, key: u32) -> Self {
        Self { key: hash_key(key), ..self }
    }

    /// The part of the next cell to fetch, if `word` is its first and announces it.
    pub fn cell_announced_by(&self, word: u32) -> Option<Range<u32>> {
        self.is_announced_by(word)
            .then(|| self.geometry.extent(self.taken, CellHeader(word).len()).cell)
    }

    /// Copies the fragment found, and returns whether the copy passes its checksum. This is for a
    /// link on which a late retransmission of an earlier fragment may overwrite it at any time.
    pub fn copy_whole(&mut self, copy: &mut Vec<u8>) -> Result<bool, Garbled> {
        let (len, (offset, _)) = (self.found, self.geometry.place(self.taken, self.found));
        // SAFETY: `poll` bounded the length. The bytes may change, so no reference covers them.
        let byte = |at| unsafe { self.buffer.add((offset + at) as usize).read_volatile() };
        copy.clear();
        copy.extend((0..len).map(byte));
        let sum = self.summary().map(|it| it.body_sum);
        fence(Ordering::Acquire);
        Ok(self.poll()? && (len <= INLINE_BYTES || Some(checksum(self.key, copy)) == sum))
    }

    /// What the cell says of the fragment found, if that has a body which has yet to be checked.
    #[inline]
    pub fn summary(&self) -> Option<Summary> {
        // SAFETY: the geometry gave the offset, and the buffer outlives `self`.
        self.is_in_flight.then(|| unsafe { Cell::at(self.buffer, self.next_cell()) }.summary())
    }

    /// Whether all of the fragment found has arrived. If not, the link has lost some of its body.
    #[inline]
    pub fn is_whole(&mut self) -> bool {
        !self.is_in_flight || self.copy_if_whole(0, &mut [])
    }

    /// As [`Self::is_whole`], and in the same pass fills `payload` with the fragment's bytes from
    /// `offset` on. If it is not whole, `payload` may hold anything.
    ///
    /// # Panics
    /// If the fragment ends before `payload` is full.
    pub fn copy_if_whole(&mut self, offset: usize, payload: &mut [u8]) -> bool {
        let len = self.found_len();
        assert!(offset <= len && payload.len() <= len - offset);
        let mut edges = [offset..offset + payload.len(), 0..0];
        if let Some(Summary { body_sum, .. }) = self.summary() {
            let [before, blocks, after] = split(offset..offset + payload.len());
            let start = self.geometry.place(self.taken, self.found).0;
            let body = self.buffer.as_ptr().wrapping_add(start as usize);
            let from = body.wrapping_add(blocks.start);
            let to = payload.as_mut_ptr().wrapping_add(blocks.start.wrapping_sub(offset));
            // SAFETY: `poll` bounded the length, and a body takes whole lines. The blocks lie in
            // both the body and the payload, or else there are none.
            if unsafe { checksum_copying(self.key, (body, len), blocks, (from, to)) } != body_sum {
                return false;
            }
            // Later reads of the body must see no older bytes than the checksum did.
            fence(Ordering::Acquire);
            (self.is_in_flight, edges) = (false, [before, after]);
        }
        for edge in edges.into_iter().filter(|edge| !edge.is_empty()) {
            payload[edge.start - offset..edge.end - offset].copy_from_slice(&self.fragment()[edge]);
        }
        true
    }
}
