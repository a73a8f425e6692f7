//! The metadata of a best-fit allocator. Each operation takes logarithmic time.

use alloc::collections::BTreeSet;
use core::ops::Range;

/// Which parts of a range of offsets are taken. Each part is a whole number of units.
pub struct Extents {
    span: Range<u32>,
    unit: u32,
    /// The start of each part, and the length that was asked for.
    taken: BTreeSet<(u32, u32)>,
    /// The length and the start of each gap between those.
    gaps: BTreeSet<(u32, u32)>,
}

impl Extents {
    pub fn new(span: Range<u32>, unit: u32) -> Self {
        let mut all =
            Self { span: span.clone(), unit, taken: BTreeSet::new(), gaps: BTreeSet::new() };
        all.add_gap(span);
        all
    }

    /// Takes `len` bytes, at least one, from the start of the shortest gap that holds them.
    pub fn take(&mut self, len: u32) -> Option<u32> {
        let padded = len.checked_next_multiple_of(self.unit)?;
        let gap = *self.gaps.range((padded, 0)..).next()?;
        Some(self.cut(gap, (gap.1, len)))
    }

    /// Takes `len` bytes, at least one, at `start`, if they are free and start a unit.
    pub fn take_at(&mut self, start: u32, len: u32) -> Option<u32> {
        let from = self.last_before(start).map_or(self.span.start, |it| self.padded_end(it));
        let to = self.taken.range((start, 0)..).next().map_or(self.span.end, |it| it.0);
        let end = start.checked_add(len.checked_next_multiple_of(self.unit)?)?;
        let fits = start.checked_sub(from)?.is_multiple_of(self.unit) && end <= to;
        fits.then(|| self.cut((to - from, from), (start, len)))
    }

    /// Takes `part` out of a gap, and returns its start.
    fn cut(&mut self, (room, from): (u32, u32), part: (u32, u32)) -> u32 {
        self.gaps.remove(&(room, from));
        self.add_gap(from..part.0);
        self.add_gap(self.padded_end(part)..from + room);
        self.taken.insert(part);
        part.0
    }

    /// Gives back the part at `start`, and says whether there was one.
    pub fn release(&mut self, start: u32) -> bool {
        let Some(&part) = self.taken.range((start, 0)..).next().filter(|it| it.0 == start) else {
            return false;
        };
        self.taken.remove(&part);
        let from = self.last_before(start).map_or(self.span.start, |it| self.padded_end(it));
        let to = self.taken.range((start, 0)..).next().map_or(self.span.end, |it| it.0);
        let end = self.padded_end(part);
        self.gaps.remove(&(start - from, from));
        self.gaps.remove(&(to - end, end));
        self.add_gap(from..to);
        true
    }

    pub fn is_unused(&self) -> bool {
        self.taken.is_empty()
    }

    /// Whether the bytes that were asked for, of some part, end just before `end`.
    pub fn has_end_at(&self, end: u32) -> bool {
        self.last_before(end).is_some_and(|(start, len)| start + len == end)
    }

    fn last_before(&self, offset: u32) -> Option<(u32, u32)> {
        self.taken.range(..(offset, 0)).next_back().copied()
    }

    fn padded_end(&self, (start, len): (u32, u32)) -> u32 {
        start + len.next_multiple_of(self.unit)
    }

    fn add_gap(&mut self, gap: Range<u32>) {
        if !gap.is_empty() {
            self.gaps.insert((gap.end - gap.start, gap.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_gap_is_used_and_gaps_that_touch_are_joined() {
        let mut extents = Extents::new(4..105, 10);
        let starts = [25, 10, 11, 1, 30].map(|len| extents.take(len));
        assert_eq!(starts, [4, 34, 44, 64, 74].map(Some));
        assert_eq!(extents.take(1), None);
        assert_eq!([29, 34, 55, 64].map(|end| extents.has_end_at(end)), [true, false, true, false]);

        assert_eq!([4, 4, 5, 44].map(|start| extents.release(start)), [true, false, false, true]);
        assert_eq!([31, 20].map(|len| extents.take(len)), [None, Some(44)]);
        assert!([44, 34, 74, 64].into_iter().all(|start| extents.release(start)));
        assert_eq!([101, u32::MAX, 100].map(|len| extents.take(len)), [None, None, Some(4)]);
    }

    #[test]
    fn a_part_can_be_taken_at_a_given_place() {
        let mut extents = Extents::new(4..105, 10);
        assert_eq!(extents.take_at(24, 15), Some(24));
        for (start, len) in [(24, 1), (34, 1), (14, 11), (45, 1), (0, 1), (94, 11), (114, 1)] {
            assert_eq!(extents.take_at(start, len), None);
        }
        assert_eq!([20, 60, 1].map(|len| extents.take(len)), [Some(4), Some(44), None]);
        assert!(extents.release(24));
        assert_eq!(extents.take(20), Some(24));
    }
}
