//! One rank's part in an access: a range of its view, and the memory that goes with it.

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::slice;

use k2mpi_core::Result;
use k2mpi_core::buffer::zeroed;

use crate::representation::as_stored;
use crate::{Direction, Items, View};

/// A range of the view, paired with the program's buffer.
pub struct Transfer {
    pub view: Arc<View>,
    /// Positions in the view.
    pub range: Range<u64>,
    items: Items,
    converted: Option<Converted>,
}

/// The data in the file's representation, if that is not the native one.
struct Converted {
    bytes: Vec<u8>,
    /// The size in the file of one [`Items::unit`].
    unit: usize,
}

impl Transfer {
    /// A transfer at position 0, until [`place`](Self::place) moves it. For a write, this also
    /// converts the data.
    pub fn new(view: Arc<View>, direction: Direction, items: Items) -> Result<Self> {
        let (mut len, mut converted) = (items.buffer.size(), None);
        if let Some(form) = view.representation.as_deref().filter(|_| len > 0) {
            let native = items.unit();
            let unit = as_stored(&native, Some(form))?.packed_size(1)?;
            len = (len / native.size() as usize).saturating_mul(unit);
            let mut bytes = zeroed(len)?;
            if direction == Direction::Write {
                form.encode(&items, &mut bytes)?;
            }
            converted = Some(Converted { bytes, unit });
        }
        view.check_length(len as u64)?;
        Ok(Self { view, range: 0..len as u64, items, converted })
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn place(mut self, position: u64) -> Result<Self> {
        self.range = self.view.range(position, self.len())?;
        Ok(self)
    }

    /// The bytes to write at these positions.
    pub fn bytes(&self, positions: &Range<u64>) -> Cow<'_, [u8]> {
        let (skip, len) = self.locate(positions);
        match (&self.converted, self.items.buffer.contiguous()) {
            (Some(converted), _) => converted.bytes[skip..][..len].into(),
            // SAFETY: the range lies in the buffer, which is lent to this access.
            (_, Some(first)) => unsafe { slice::from_raw_parts(first.add(skip), len) }.into(),
            _ => {
                let mut bounce = vec![0; len];
                self.items.buffer.read(skip, &mut bounce);
                bounce.into()
            }
        }
    }

    /// Calls `read` to supply the bytes of these positions. Returns the count that `read` returns.
    pub fn fill(
        &mut self,
        positions: &Range<u64>,
        read: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let (skip, len) = self.locate(positions);
        match (&mut self.converted, self.items.buffer.contiguous()) {
            (Some(converted), _) => read(&mut converted.bytes[skip..][..len]),
            // SAFETY: as in `bytes`, and a read has the buffer to itself.
            (_, Some(first)) => read(unsafe { slice::from_raw_parts_mut(first.add(skip), len) }),
            _ => {
                let mut bounce = vec![0; len];
                read(&mut bounce).inspect(|&got| self.items.buffer.write(skip, &bounce[..got]))
            }
        }
    }

    /// Stores `bytes`, which were read from `position` on, in the program's buffer.
    pub fn store(&mut self, position: u64, bytes: &[u8]) {
        let skip = (position - self.range.start) as usize;
        match &mut self.converted {
            Some(converted) => converted.bytes[skip..][..bytes.len()].copy_from_slice(bytes),
            None => self.items.buffer.write(skip, bytes),
        }
    }

    /// Ends an access that has moved its whole range, converting what was read. Returns the size of
    /// that data in memory.
    pub fn finish(self, direction: Direction) -> Result<u64> {
        let (Some(Converted { bytes, unit }), Some(form)) =
            (&self.converted, &self.view.representation)
        else {
            return Ok(self.len());
        };
        let units = self.len() as usize / unit;
        let len = units * self.items.unit().size() as usize;
        if direction == Direction::Read && units > 0 {
            form.decode(&bytes[..units * unit], &self.items, len)?;
        }
        Ok(len as u64)
    }

    fn locate(&self, positions: &Range<u64>) -> (usize, usize) {
        assert!(self.range.start <= positions.start && positions.end <= self.range.end);
        ((positions.start - self.range.start) as usize, (positions.end - positions.start) as usize)
    }
}
