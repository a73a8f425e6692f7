//! The sending end of a ring.

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::slice;

use super::cell::{Cell, CellHeader, Checksummed, Credit, Publish, Summary, hash_key, phase};
use super::geometry::{Extent, Geometry, INLINE_BYTES, Position};
use super::sum::{checksum_copying, split};
use crate::sync::Ordering;

/// A position in the sequence of a ring's fragments. The default is that of the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(pub(super) Position);

/// The end of a ring that writes fragments.
#[derive(Debug)]
pub struct Producer<S> {
    pub(super) buffer: NonNull<u8>,
    pub(super) geometry: Geometry,
    pub(super) sent: Position,
    /// The consumer is known to have taken everything before this.
    pub(super) freed: Position,
    /// The length last reserved.
    reserved: u32,
    pub(super) key: u32,
    publish: PhantomData<S>,
}

// SAFETY: the producer is the buffer's only writer, on whichever thread.
unsafe impl<S> Send for Producer<S> {}

impl<S: Publish> Producer<S> {
    /// Starts an empty ring in `buffer`.
    ///
    /// # Safety
    /// `buffer` must be aligned to a line, hold [`Geometry::buffer_bytes`] initialised bytes, and
    /// outlive the producer. Nothing else may write it, and each credit given to the producer must
    /// come from this ring's consumer.
    pub unsafe fn new(buffer: NonNull<u8>, geometry: Geometry) -> Self {
        let start = Position::default();
        Self {
            buffer,
            geometry,
            sent: start,
            freed: start,
            reserved: 0,
            key: hash_key(0),
            publish: PhantomData,
        }
    }

    /// Returns space for `len` bytes, or `None` if the ring is full. `credit` fetches the
    /// consumer's latest credit, and is called only if the space known to be free is too small.
    ///
    /// # Panics
    /// If `len` exceeds [`Geometry::max_fragment`].
    #[inline]
    pub fn reserve(&mut self, len: usize, credit: impl FnOnce() -> Credit) -> Option<&mut [u8]> {
        assert!(len <= self.geometry.max_fragment() as usize);
        let (offset, after) = self.geometry.place(self.sent, len as u32);
        if !self.geometry.holds(self.freed, after) {
            self.accept(credit());
            if !self.geometry.holds(self.freed, after) {
                return None;
            }
        }
        self.reserved = len as u32;
        // SAFETY: `place` stays inside the buffer, and the consumer has given these bytes back.
        Some(unsafe { slice::from_raw_parts_mut(self.buffer.add(offset as usize).as_ptr(), len) })
    }

    /// Publishes the fragment last reserved, and returns the bytes of the buffer that it occupies.
    #[inline]
    pub fn publish(&mut self) -> Extent {
        self.publish_with(0, &[])
    }

    /// As [`Self::publish`], but first copies `payload` to `offset` in the fragment. The checksum
    /// is computed in the same pass.
    ///
    /// # Panics
    /// If the payload does not fit there.
    #[inline]
    pub fn publish_with(&mut self, offset: usize, payload: &[u8]) -> Extent {
        let (at, len) = (self.sent, self.reserved);
        let start = self.geometry.place(at, len).0 as usize;
        // SAFETY: these are the bytes that `reserve` gave out.
        let room = unsafe { slice::from_raw_parts_mut(self.buffer.add(start).as_ptr(), len as _) };
        let header = CellHeader::new(phase::<S>(self.geometry, self.key, at), len);
        // SAFETY: the geometry gave the offset, and the buffer outlives `self`.
        let cell = unsafe { Cell::at(self.buffer, self.geometry.cell(at)) };
        if S::CHECKSUM && len > INLINE_BYTES {
            // SAFETY: a body takes whole lines.
            cell.set_summary(unsafe { fill(self.key, room, offset, payload) });
        } else if !payload.is_empty() {
            room[offset..][..payload.len()].copy_from_slice(payload);
        }
        if S::CHECKSUM {
            cell.checksum.store(cell.sum(self.key, at.cells, header), Ordering::Relaxed);
        }
        cell.header.store(header.0, Ordering::Release);
        self.sent = self.geometry.place(at, len).1;
        self.geometry.extent(at, len)
    }

    /// Frees the space that `credit` returns. A torn or outdated credit changes nothing.
    pub fn accept(&mut self, credit: Credit) {
        let Some(taken) = credit.position(self.sent) else { return };
        let (now, before) = (self.sent.since(taken), self.sent.since(self.freed));
        if now.0 <= before.0 && now.1 <= before.1 {
            self.freed = taken;
        }
    }

    /// How many fragments have been published that no credit has yet covered.
    pub fn outstanding(&self) -> u32 {
        self.sent.since(self.freed).0
    }

    fn bytes(&self, at: Position, len: u32) -> &[u8] {
        let (offset, _) = self.geometry.place(at, len);
        // SAFETY: `place` stays inside the buffer, which only this producer writes.
        unsafe { slice::from_raw_parts(self.buffer.add(offset as usize).as_ptr(), len as usize) }
    }
}

impl Producer<Checksummed> {
    /// Checksums an empty ring's fragments with `key`: see [`with_key`](super::Consumer::with_key).
    #[must_use]
    pub fn with_key(self, key: u32) -> Self {
        Self { key: hash_key(key), ..self }
    }

    /// The position of the oldest fragment that no credit has covered.
    pub fn oldest(&self) -> Cursor {
        Cursor(self.freed)
    }

    /// For retransmission: the extent and contents of the fragment at the cursor, and the position
    /// of the next. Skips ahead over fragments that a credit has covered. `None` at the end.
    #[inline]
    pub fn revisit(&self, Cursor(at): Cursor) -> Option<(Extent, &[u8], Cursor)> {
        let at = if self.sent.since(at).0 <= self.outstanding() { at } else { self.freed };
        (at.cells != self.sent.cells).then(|| {
            // SAFETY: the geometry gave the offset, and the buffer outlives `self`.
            let cell = unsafe { Cell::at(self.buffer, self.geometry.cell(at)) };
            let len = CellHeader(cell.header.load(Ordering::Relaxed))
                .len()
                .min(self.geometry.max_fragment());
            (
                self.geometry.extent(at, len),
                self.bytes(at, len),
                Cursor(self.geometry.place(at, len).1),
            )
        })
    }
}

/// Copies `payload` to `offset` in a long fragment's `body`, and sums all of the body meanwhile.
///
/// # Safety
/// `body` must start on a word, and the rest of its last word must be readable.
#[inline(never)]
unsafe fn fill(key: u32, body: &mut [u8], offset: usize, payload: &[u8]) -> Summary {
    assert!(offset <= body.len() && payload.len() <= body.len() - offset);
    let [before, blocks, after] = split(offset..offset + payload.len());
    for edge in [before, after].into_iter().filter(|edge| !edge.is_empty()) {
        body[edge.clone()].copy_from_slice(&payload[edge.start - offset..edge.end - offset]);
    }
    let start = body.as_mut_ptr();
    let from = payload.as_ptr().wrapping_add(blocks.start.wrapping_sub(offset));
    let to = start.wrapping_add(blocks.start);
    // SAFETY: the blocks lie in both the payload and the body, or else there are none.
    let body_sum = unsafe { checksum_copying(key, (start, body.len()), blocks, (from, to)) };
    let (head, tail) = body.first_chunk().zip(body.last_chunk()).expect("the fragment is long");
    Summary { body_sum, head: *head, tail: *tail }
}
