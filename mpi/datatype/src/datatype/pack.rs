//! `MPI_Pack` and `MPI_Pack_external`: packing in this machine's representation, or in the portable
//! "external32".
//!
//! External32 is big-endian, and fixes each type's size. Where ours is wider (`long` on 64 bits,
//! `wchar_t`), the standard keeps the low bytes.

use alloc::vec::Vec;
use core::ops::Range;

use rustc_apfloat::ieee::{Double, Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use super::{Datatype, Kind, Number, Predefined};
use crate::buffer::zeroed;
use crate::{Buffer, Result, ensure, error};

impl Datatype {
    /// The bytes that `count` items take when packed. Fails if memory could not hold them.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        self.total(self.size(), count)
    }

    /// The bytes that `count` items take in external32.
    pub fn external_size(&self, count: usize) -> Result<usize> {
        self.total(self.external_item_size(), count)
    }

    #[inline]
    fn total(&self, size: u64, count: usize) -> Result<usize> {
        let bytes = size.checked_mul(count as u64).filter(|&bytes| bytes <= isize::MAX as u64);
        bytes.map(|bytes| bytes as usize).ok_or_else(|| {
            error!(Count, "{count} items of {self} exceed the limit of {} bytes", isize::MAX)
        })
    }

    pub(super) fn external_item_size(&self) -> u64 {
        self.uniform().map_or(self.0.mixed_external_size, |named| {
            (named.external_size() as u64).saturating_mul(self.size() / named.datatype().size())
        })
    }

    /// Visits the numbers in `bytes` packed bytes, several of a kind at a time: their format here,
    /// the size of each in external32, and their count.
    fn for_each_number(&self, bytes: u64, visit: &mut dyn FnMut(Number, usize, usize)) {
        // Runs of items that are still to be visited, the next one last.
        let mut runs = Vec::from([(self, bytes / self.size().max(1))]);
        while let Some((datatype, count)) = runs.pop() {
            if let Some(named) = datatype.uniform() {
                let items = count * datatype.size() / named.datatype().size();
                named.for_each_number(items as usize, visit);
            } else if count > 0 {
                runs.push((datatype, count - 1));
                let first = runs.len();
                runs.extend(datatype.members());
                runs[first..].reverse();
            }
        }
    }
}

impl Predefined {
    fn for_each_number(self, items: usize, visit: &mut dyn FnMut(Number, usize, usize)) {
        if let Kind::Pair(value, index) = self.kind() {
            return (0..items).for_each(|_| {
                value.for_each_number(1, visit);
                index.for_each_number(1, visit);
            });
        }
        let (number, count) = self.numbers();
        visit(number, self.external_size() / count, count * items);
    }
}

impl Buffer {
    /// Stores the packed form in `packed` at `position`, and returns the position after it.
    pub fn pack(&self, packed: &mut [u8], position: usize) -> Result<usize> {
        let range = claim(packed, position, self.size())?;
        self.read(0, &mut packed[range.clone()]);
        Ok(range.end)
    }

    /// Fills the buffer from `packed` at `position`, and returns the position after what it took.
    pub fn unpack(&self, packed: &[u8], position: usize) -> Result<usize> {
        let range = claim(packed, position, self.size())?;
        self.write(0, &packed[range.clone()]);
        Ok(range.end)
    }

    /// As [`pack`](Self::pack), but in external32. The buffer holds items of `datatype`.
    pub fn pack_external(
        &self,
        datatype: &Datatype,
        packed: &mut [u8],
        position: usize,
    ) -> Result<usize> {
        let range = claim(packed, position, self.external_size(datatype)?)?;
        let mut copy = Vec::new();
        // SAFETY: this is the operation that the buffer was lent to.
        let mut native = match unsafe { self.as_slice() } {
            Some(bytes) => bytes,
            None => self.append_to(0..self.size(), &mut copy).map(|()| &copy)?,
        };
        let mut rest = &mut packed[range.clone()];
        datatype.for_each_number(self.size() as u64, &mut |number, size, count| {
            let from = native.split_off(..count * number.size()).expect("the sizes add up");
            let to = rest.split_off_mut(..count * size).expect("the sizes add up");
            if swap_bytes(number, size, from, to) {
                return;
            }
            for (from, to) in from.chunks_exact(number.size()).zip(to.chunks_exact_mut(size)) {
                let mut bits = [0; 16];
                bits[..from.len()].copy_from_slice(from);
                let bits = export(number, size, u128::from_le_bytes(bits));
                to.copy_from_slice(&bits.to_be_bytes()[16 - size..]);
            }
        });
        Ok(range.end)
    }

    /// As [`unpack`](Self::unpack), but from external32. The buffer holds items of `datatype`.
    pub fn unpack_external(
        &self,
        datatype: &Datatype,
        packed: &[u8],
        position: usize,
    ) -> Result<usize> {
        let range = claim(packed, position, self.external_size(datatype)?)?;
        let mut copy = zeroed(self.contiguous().map_or(self.size(), |_| 0))?;
        // SAFETY: this is the operation that the buffer was lent to.
        let mut native = unsafe { self.as_mut_slice() }.unwrap_or(&mut copy);
        let mut rest = &packed[range.clone()];
        datatype.for_each_number(self.size() as u64, &mut |number, size, count| {
            let from = rest.split_off(..count * size).expect("the sizes add up");
            let to = native.split_off_mut(..count * number.size()).expect("the sizes add up");
            if swap_bytes(number, size, from, to) {
                return;
            }
            for (from, to) in from.chunks_exact(size).zip(to.chunks_exact_mut(number.size())) {
                let mut bits = [0; 16];
                bits[16 - size..].copy_from_slice(from);
                let bits = import(number, size, u128::from_be_bytes(bits));
                to.copy_from_slice(&bits.to_le_bytes()[..number.size()]);
            }
        });
        self.write(0, &copy);
        Ok(range.end)
    }

    fn external_size(&self, datatype: &Datatype) -> Result<usize> {
        let size = self.size();
        let count = datatype.count_in(size as u64);
        let count = count.ok_or_else(|| error!(Type, "{size} bytes are no array of {datatype}"))?;
        datatype.external_size(count as usize)
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "conversions assume a little-endian CPU");

/// The `len` bytes at `position`, if `packed` has them.
fn claim(packed: &[u8], position: usize, len: usize) -> Result<Range<usize>> {
    let size = packed.len();
    ensure!(
        position <= size,
        Arg,
        "position {position} is outside a packed buffer of {size} bytes"
    );
    ensure!(
        len <= size - position,
        Truncate,
        "{len} bytes at position {position} overrun a packed buffer of {size} bytes"
    );
    Ok(position..position + len)
}

/// Converts numbers of `size` bytes in external32, either way, if they differ from ours only in the
/// order of their bytes. Returns whether it did.
fn swap_bytes(number: Number, size: usize, from: &[u8], to: &mut [u8]) -> bool {
    fn each<const N: usize>(from: &[u8], to: &mut [u8], swap: impl Fn([u8; N]) -> [u8; N]) {
        from.as_chunks()
            .0
            .iter()
            .zip(to.as_chunks_mut().0)
            .for_each(|(from, to)| *to = swap(*from));
    }
    match (number.size(), size) {
        (1, 1) => to.copy_from_slice(from),
        (2, 2) => each(from, to, |bytes| u16::from_le_bytes(bytes).to_be_bytes()),
        (4, 4) => each(from, to, |bytes| u32::from_le_bytes(bytes).to_be_bytes()),
        (8, 8) => each(from, to, |bytes| u64::from_le_bytes(bytes).to_be_bytes()),
        _ => return false,
    }
    true
}

/// Converts a number's native `bits` to external32. The result is in the low `size` bytes.
fn export(number: Number, size: usize, bits: u128) -> u128 {
    match (number, size) {
        (Number::Signed(bytes), _) => sign_extended(bits, bytes.into()),
        (Number::Extended, _) => converted::<X87DoubleExtended, Quad>(bits & ((1 << 80) - 1)),
        (Number::Ieee(8), 16) => converted::<Double, Quad>(bits),
        _ => bits,
    }
}

/// The inverse of [`export`].
fn import(number: Number, size: usize, bits: u128) -> u128 {
    match (number, size) {
        (Number::Signed(_), _) => sign_extended(bits, size),
        (Number::Extended, _) => converted::<Quad, X87DoubleExtended>(bits),
        (Number::Ieee(8), 16) => converted::<Quad, Double>(bits),
        _ => bits,
    }
}

fn sign_extended(bits: u128, bytes: usize) -> u128 {
    let unused = 128 - 8 * bytes;
    ((bits << unused).cast_signed() >> unused).cast_unsigned()
}

fn converted<From: FloatConvert<To>, To: Float>(bits: u128) -> u128 {
    From::from_bits(bits).convert(&mut false).value.to_bits()
}
