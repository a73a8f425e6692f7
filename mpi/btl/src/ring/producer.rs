use core::marker::PhantomData;
use core::ptr::NonNull;
use core::slice;

use super::geometry::{Extent, Geometry, INLINE_BYTES, Position};
use super::seal::{Cell, Checksummed, Credit, Header, Publish, lap, mixed};
use super::sum::checksum;
use crate::sync::Ordering;

/// A place in the sequence of a ring's fragments. The default is the place of the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(pub(super) Position);

/// The end of a ring that writes fragments.
#[derive(Debug)]
pub struct Producer<S> {
    pub(super) image: NonNull<u8>,
    pub(super) geometry: Geometry,
    pub(super) sent: Position,
    /// The consumer is known to have taken everything before this.
    pub(super) freed: Position,
    /// The length last reserved.
    reserved: u32,
    pub(super) key: u32,
    seal: PhantomData<S>,
}

// SAFETY: the producer is the image's only writer, on whichever thread.
unsafe impl<S> Send for Producer<S> {}

impl<S: Publish> Producer<S> {
    /// Starts an empty ring in `image`.
    ///
    /// # Safety
    /// `image` must be aligned to a line, hold [`Geometry::buffer_bytes`] initialised bytes, and
    /// outlive the producer. Nothing else may write it, and each credit given to the producer must
    /// come from this ring's consumer.
    pub unsafe fn new(image: NonNull<u8>, geometry: Geometry) -> Self {
        let start = Position::default();
        Self {
            image,
            geometry,
            sent: start,
            freed: start,
            reserved: 0,
            key: mixed(0),
            seal: PhantomData,
        }
    }

    /// Lends room for `len` bytes, or `None` if the ring is full. `credit` fetches the consumer's
    /// latest, and is only called when the room already known is not enough.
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
        // SAFETY: `place` stays inside the image, and the consumer has given these bytes back.
        Some(unsafe { slice::from_raw_parts_mut(self.image.add(offset as usize).as_ptr(), len) })
    }

    /// Publishes the fragment last reserved, and says which bytes of the image it took.
    #[inline]
    pub fn publish(&mut self) -> Extent {
        let (at, len) = (self.sent, self.reserved);
        let header = Header::new(lap::<S>(self.geometry, self.key, at), len);
        // SAFETY: the geometry gave the offset, and the image outlives `self`.
        let cell = unsafe { Cell::at(self.image, self.geometry.cell(at)) };
        if S::CHECKSUM {
            if len > INLINE_BYTES {
                cell.body_sum().store(checksum(self.key, self.bytes(at, len)), Ordering::Relaxed);
            }
            cell.checksum.store(cell.sum(self.key, at.cells, header), Ordering::Relaxed);
        }
        cell.header.store(header.0, Ordering::Release);
        self.sent = self.geometry.place(at, len).1;
        self.geometry.extent(at, len)
    }

    /// Frees the room that `credit` gives back. A torn or outdated one changes nothing.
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
        // SAFETY: `place` stays inside the image, which only this producer writes.
        unsafe { slice::from_raw_parts(self.image.add(offset as usize).as_ptr(), len as usize) }
    }
}

impl Producer<Checksummed> {
    /// Seals an empty ring's fragments with `key`: see [`Consumer::with_key`](super::Consumer::with_key).
    #[must_use]
    pub fn with_key(self, key: u32) -> Self {
        Self { key: mixed(key), ..self }
    }

    /// The place of the oldest fragment that no credit has covered.
    pub fn oldest(&self) -> Cursor {
        Cursor(self.freed)
    }

    /// The fragment at `cursor`, or the oldest if a credit has covered that one: the bytes of the
    /// image that it takes, its contents, and the place of the next. `None` at the end.
    #[inline]
    pub fn revisit(&self, Cursor(at): Cursor) -> Option<(Extent, &[u8], Cursor)> {
        let at = if self.sent.since(at).0 <= self.outstanding() { at } else { self.freed };
        (at.cells != self.sent.cells).then(|| {
            // SAFETY: the geometry gave the offset, and the image outlives `self`.
            let cell = unsafe { Cell::at(self.image, self.geometry.cell(at)) };
            let len =
                Header(cell.header.load(Ordering::Relaxed)).len().min(self.geometry.max_fragment());
            (
                self.geometry.extent(at, len),
                self.bytes(at, len),
                Cursor(self.geometry.place(at, len).1),
            )
        })
    }
}
