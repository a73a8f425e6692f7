//! Compiling the indexed and struct constructors, whose blocks may number millions.
//!
//! The bounds of neighbouring blocks of one type depend only on their outermost items. So a block
//! costs a few comparisons, and no type map of its own.

use alloc::vec::Vec;

use super::Datatype;
use super::layout::Concatenation;
use super::typemap::{Bounds, Typemap, checked};
use crate::{Result, ensure};

/// A block of items at each displacement. There is a length for each or one for all, and likewise a
/// type.
#[derive(Clone, Copy)]
pub(super) struct Blocks<'a> {
    pub lengths: &'a [i64],
    pub displacements: &'a [i64],
    pub types: &'a [Datatype],
}

pub(super) fn valid_length(length: i64) -> Result<i64> {
    ensure!(length >= 0, Arg, "a block's length is {length}, but must not be negative");
    Ok(length)
}

fn own_or_common<T>(values: &[T], index: usize) -> &T {
    values.get(index).unwrap_or_else(|| &values[0])
}

impl Blocks<'_> {
    /// The type map, if the displacements count units of `scale` bytes.
    pub fn compile(self, scale: i64) -> Result<Typemap> {
        let (mut bounds, mut layouts) = (Bounds::EMPTY, Concatenation::new());
        let mut first = 0;
        for same in self.types.chunk_by(PartialEq::eq) {
            let end = match self.types.len() {
                1 => self.displacements.len(),
                _ => first + same.len(),
            };
            let lengths =
                if self.lengths.len() == 1 { self.lengths } else { &self.lengths[first..end] };
            let displacements = &self.displacements[first..end];
            let added = append(same[0].map(), lengths, displacements, scale, &mut layouts)?;
            (bounds, first) = (bounds.joined(added)?, end);
        }
        Ok(Typemap { bounds, layout: layouts.finish() })
    }

    /// The type map, if the displacements are in bytes and may be addresses of `bits` bits.
    ///
    /// C's addresses are signed, so on 32 bits those from 0x8000_0000 on arrive below zero, and the
    /// neighbours of that address seem 4 GiB apart. No relative displacements span over 2 GiB there,
    /// so blocks that do are read as at unsigned addresses.
    pub fn compile_at_addresses(self, bits: u32) -> Result<Typemap> {
        let signed = self.compile(1)?;
        let Bounds { first_byte, past_last_byte, .. } = signed.bounds;
        let wraps = bits == 32
            && (i32::MIN.into()..0).contains(&first_byte)
            && past_last_byte <= u32::MAX.into()
            && past_last_byte - first_byte > i32::MAX.into();
        if !wraps {
            return Ok(signed);
        }
        let mut unsigned = Vec::from(self.displacements);
        for (index, at) in unsigned.iter_mut().enumerate() {
            let (of, length) =
                (own_or_common(self.types, index), own_or_common(self.lengths, index));
            let Bounds { size, first_byte, lower, upper, .. } =
                of.map().array(*length)?.shifted(*at)?.bounds;
            let start = if size > 0 { first_byte } else { lower.get().min(upper.get()) };
            *at = checked(at.checked_add(if start < 0 { 1 << 32 } else { 0 }))?;
        }
        Blocks { displacements: &unsigned, ..self }.compile(1)
    }
}

/// Appends the layouts of blocks of one type, and returns their bounds.
fn append(
    of: &Typemap,
    lengths: &[i64],
    displacements: &[i64],
    scale: i64,
    layouts: &mut Concatenation,
) -> Result<Bounds> {
    let (extent, item_size) = (of.bounds.extent(), of.bounds.size);
    let is_run = of.layout.is_run() && item_size > 0;
    if let &[length] = lengths
        && length > 0
        && is_run
        && (extent == item_size || length == 1)
        && let Some(bounds) = append_scattered(of, length, displacements, scale, layouts)
    {
        return Ok(bounds);
    }
    // The displacements of the outermost items.
    let (mut low, mut high) = (i64::MAX, i64::MIN);
    let mut size = 0i64;
    for (index, displacement) in displacements.iter().enumerate() {
        let length = *own_or_common(lengths, index);
        if length <= 0 {
            valid_length(length)?;
            continue;
        }
        let first = checked(displacement.checked_mul(scale))?;
        let last = checked(extent.checked_mul(length - 1).and_then(|it| it.checked_add(first)))?;
        (low, high) = (low.min(first.min(last)), high.max(first.max(last)));
        let bytes = checked(item_size.checked_mul(length))?;
        size = checked(size.checked_add(bytes))?;
        if is_run && (extent == item_size || length == 1) {
            layouts.push_run(of.layout.offset.wrapping_add(first), bytes as u64);
        } else if length == 1 {
            layouts.push(&of.layout, first);
        } else {
            layouts.push(&of.layout.clone().repeated(length as u64, extent), first);
        }
    }
    if low > high {
        return Ok(Bounds::EMPTY);
    }
    let elements = size / item_size.max(1) * of.bounds.elements;
    Ok(Bounds { size, elements, ..of.bounds.moved(low, high)? })
}

/// The same for many blocks that are each one run of `length` items, as in an unstructured mesh. It
/// declines if many could be merged or folded, or if anything overflows.
fn append_scattered(
    of: &Typemap,
    length: i64,
    displacements: &[i64],
    scale: i64,
    layouts: &mut Concatenation,
) -> Option<Bounds> {
    const LEAST_BLOCKS: usize = 64;
    let (&first, count) = (displacements.get(..LEAST_BLOCKS)?.first()?, displacements.len());
    let bytes = of.bounds.size.checked_mul(length)?;
    let touching = bytes.checked_div(scale).filter(|_| scale > 0)?;
    let (mut low, mut high, mut last_step, mut regular) = (first, first, 0, 0);
    for (&previous, &at) in displacements.iter().zip(&displacements[1..]) {
        let step = at.wrapping_sub(previous);
        regular += usize::from((step == last_step) | (step == touching));
        (low, high, last_step) = (low.min(at), high.max(at), step);
    }
    let (low, high) = (low.checked_mul(scale)?, high.checked_mul(scale)?);
    let size = bytes.checked_mul(count as i64).filter(|_| regular < count / 4)?;
    let elements = size / of.bounds.size * of.bounds.elements;
    let last = high.checked_add(bytes - of.bounds.size)?;
    let bounds = Bounds { size, elements, ..of.bounds.moved(low, last).ok()? };
    let start = |at: i64| of.layout.offset.wrapping_add(at);
    let offsets = displacements.iter().map(|at| start(at * scale));
    layouts.push_scattered(offsets, start(low)..=start(high), bytes as u64).then_some(bounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(displacements: &[i64], bits: u32) -> (i64, i64) {
        let blocks = Blocks { lengths: &[1], displacements, types: &[Datatype::INT] };
        let bounds = blocks.compile_at_addresses(bits).unwrap().bounds;
        (bounds.first_byte, bounds.extent())
    }

    #[test]
    fn on_32_bits_the_neighbours_of_the_sign_change_are_neighbours() {
        let edge = [i32::MIN.into(), 0x7fff_fffc];
        assert_eq!(ends(&edge, 32), (0x7fff_fffc, 8));
        assert_eq!(ends(&edge, 64), (edge[0], 1 << 32));
        assert_eq!(ends(&[-8, 8], 32), (-8, 20));
    }
}
