//! Views: which bytes of a file a rank sees, and in what representation.

use alloc::sync::Arc;
use core::ops::Range;

use k2mpi_core::datatype::{Sequence, Stripe, Tiling};
use k2mpi_core::{Datatype, Result, ensure, error};

use crate::representation::{Representation, as_stored};

/// A file view: the file as a stream of bytes. A *position* counts the bytes of that stream, and an
/// *offset* counts the bytes of the file.
pub struct View {
    /// The offset of the first copy of the filetype.
    pub displacement: u64,
    /// The unit in which the program gives positions.
    pub etype: Datatype,
    /// The pattern of visible bytes, which repeats across the file.
    pub filetype: Datatype,
    /// `None` if the file holds data as memory does.
    pub representation: Option<Arc<dyn Representation>>,
    /// The bytes of one etype in the file.
    unit: u64,
    /// The filetype, as it is in the file.
    tile: Datatype,
    sequence: Sequence,
    pub(crate) tiling: Tiling,
}

impl View {
    /// Checks and builds a view. A view that is `writable` may show no byte twice.
    pub(crate) fn new(
        displacement: i64,
        [etype, filetype]: [&Datatype; 2],
        representation: Option<Arc<dyn Representation>>,
        writable: bool,
    ) -> Result<Self> {
        ensure!(displacement >= 0, Arg, "disp is {displacement}, but must not be negative");
        let stored = |name: &str, datatype| {
            let stored = as_stored(datatype, representation.as_deref())?;
            let sequence = stored.sequence();
            let fault = match sequence {
                _ if stored.true_lower_bound() < 0 => "has a negative displacement",
                _ if stored.extent() < 0 => "has a negative extent",
                Sequence::Backward => "has displacements that decrease",
                Sequence::Overlapping if writable => "overlaps itself, in a file open for writing",
                _ => return Ok((stored, sequence)),
            };
            Err(error!(Io, "{name} {fault}"))
        };
        let (unit, (tile, sequence)) =
            (stored("etype", etype)?.0.size(), stored("filetype", filetype)?);
        ensure!(unit > 0, Type, "etype holds no data");
        ensure!(
            tile.size().is_multiple_of(unit),
            Type,
            "filetype has {} bytes, which is no whole number of etypes of {unit}",
            tile.size()
        );
        Ok(Self {
            displacement: displacement as u64,
            etype: etype.clone(),
            filetype: filetype.clone(),
            representation,
            unit,
            tiling: Tiling::new(&tile, displacement),
            tile,
            sequence,
        })
    }

    /// `MPI_File_get_type_extent`: the extent that `datatype` has in the file.
    pub fn extent_of(&self, datatype: &Datatype) -> Result<i64> {
        Ok(as_stored(datatype, self.representation.as_deref())?.extent())
    }

    /// `MPI_File_get_byte_offset`: the offset of the etype with this index.
    pub fn byte_offset(&self, etypes: i64) -> Result<u64> {
        let position = self.position_of(etypes)?;
        match self.tile.size() {
            0 => Ok(self.displacement),
            _ => self.range(position, self.unit).map(|_| self.tiling.offset(position)),
        }
    }

    pub(crate) fn position_of(&self, etypes: i64) -> Result<u64> {
        ensure!(etypes >= 0, Arg, "the offset is {etypes}, but must not be negative");
        let beyond = || error!(Arg, "the offset {etypes} is beyond the largest file");
        Ok(etypes.checked_mul(self.unit as i64).ok_or_else(beyond)? as u64)
    }

    /// The index of the first etype that starts at `position` or later.
    pub(crate) fn etypes(&self, position: u64) -> i64 {
        position.div_ceil(self.unit) as i64
    }

    pub(crate) fn check_length(&self, len: u64) -> Result<()> {
        let unit = self.unit;
        ensure!(
            len.is_multiple_of(unit),
            Type,
            "{len} bytes are no whole number of the view's etypes, which have {unit}"
        );
        Ok(())
    }

    /// The `len` bytes from `position` on, if the view has them.
    pub(crate) fn range(&self, position: u64, len: u64) -> Result<Range<u64>> {
        let end = position.saturating_add(len);
        match self.tile.size() {
            _ if len == 0 || end <= self.tiling.size() => Ok(position..end),
            0 => Err(error!(Arg, "the view's filetype holds no data, so {len} bytes do not fit")),
            _ => Err(error!(Arg, "the access ends beyond the largest file")),
        }
    }

    /// The position of the first byte at or beyond the end of a file of `size` bytes.
    pub(crate) fn end(&self, size: u64) -> u64 {
        self.below(size, 0..self.tiling.size()).end
    }

    /// Whether each byte of `range` has a higher offset than the one before, which is nearly always
    /// so.
    pub(crate) fn ascends(&self, range: &Range<u64>) -> bool {
        let size = self.tile.size();
        range.is_empty()
            || self.sequence == Sequence::Disjoint
                && (self.tile.true_extent() <= self.tile.extent()
                    || range.start / size == (range.end - 1) / size)
    }

    /// Offsets that enclose all of `range`, which is not empty.
    pub(crate) fn span(&self, range: &Range<u64>) -> Range<u64> {
        let last = self.tiling.offset(range.end - 1);
        match self.ascends(range) {
            true => self.tiling.offset(range.start)..last + 1,
            false => self.displacement..last.saturating_add(self.tile.true_extent() as u64),
        }
    }

    /// The prefix of an ascending `range` whose offsets are below `offset`.
    pub(crate) fn below(&self, offset: u64, range: Range<u64>) -> Range<u64> {
        let Range { start: mut low, end: mut high } = range;
        if range.is_empty() || self.tiling.offset(high - 1) < offset {
            return range;
        }
        while low < high {
            let middle = low.midpoint(high);
            match self.tiling.offset(middle) < offset {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        range.start..low
    }

    /// The offsets of each run of `range`.
    pub(crate) fn runs(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.tiling.stripes(range).flat_map(|Stripe { offset, len, count, stride }| {
            (0..count).map(move |run| offset + run * stride).map(move |start| start..start + len)
        })
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use k2mpi_core::datatype::Constructor;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(128))]

        /// Blocks with gaps before them, twice over in a vector, tiled from beyond 4 GiB.
        #[test]
        fn finds_the_bytes_that_a_plain_list_has(
            blocks in prop::collection::vec((0..3i64, 1..4i64), 1..12),
            (start, len, limit) in (0..60u64, 1..60u64, 0..400u64),
        ) {
            const BASE: u64 = 5 << 30;
            let (mut end, mut displacements) = (0, Vec::new());
            for (gap, length) in &blocks {
                displacements.push(end + gap);
                end += gap + length;
            }
            let one = blocks.iter().zip(&displacements).flat_map(|(block, &at)| at..at + block.1);
            let one: Vec<_> = one.collect();
            let lengths = blocks.iter().map(|block| block.1).collect();
            let of = Datatype::new(Constructor::Hindexed { lengths, displacements, of: Datatype::BYTE })?;
            let tile = Datatype::new(Constructor::Hvector { count: 2, length: 1, stride: end + 1, of })?;
            let copies = (0..).flat_map(|n| [0, end + 1].map(|at| n * tile.extent() + at));
            let all = copies.flat_map(|copy| one.iter().map(move |at| BASE + (copy + at) as u64));
            let expected: Vec<_> = all.skip(start as usize).take(len as usize).collect();

            let view = View::new(BASE as i64, [&Datatype::BYTE, &tile], None, true)?;
            prop_assert!(view.ascends(&(start..start + len)));
            prop_assert_eq!(&view.runs(start..start + len).flatten().collect::<Vec<_>>(), &expected);
            let below = expected.iter().filter(|&&offset| offset < BASE + limit).count() as u64;
            prop_assert_eq!(view.below(BASE + limit, start..start + len), start..start + below);
        }
    }
}
