//! The compiled form of a datatype: where its bytes lie, with their types forgotten.
//!
//! A layout is a loop over a body, which is a run of bytes or a list of layouts. Building merges
//! runs that touch, folds evenly spaced runs into a loop and fuses loops that continue each other.
//! It never unrolls, so a layout is no larger than the arguments that described it.
//!
//! Offsets wrap, as addresses do. [`Typemap`](super::typemap::Typemap) checks for overflow.

use alloc::vec::Vec;
use core::mem;

use smallvec::SmallVec;

use super::shared::Shared;

/// The longest list that is spliced into its parent rather than referred to.
const SPLICE_LIMIT: usize = 8;

/// `count` bodies of `unit` packed bytes, the first at `offset` and the rest `stride` apart.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub offset: i64,
    pub count: u64,
    pub stride: i64,
    pub unit: u64,
    /// `None` if the body is one run of bytes.
    pub parts: Option<Shared<[Part]>>,
}

/// One entry in a list of layouts. An entry is never empty.
#[derive(Clone, Debug)]
pub(super) struct Part {
    /// The packed size of the parts before it.
    pub start: u64,
    pub layout: Layout,
}

/// `count` runs of `len` bytes, the first at `offset` and the rest `stride` apart.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub struct Runs {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Layout {
    pub const EMPTY: Self = Self::run(0, 0);

    pub const fn run(offset: i64, len: u64) -> Self {
        Self { offset, count: 1, stride: 0, unit: len, parts: None }
    }

    pub const fn list(parts: Shared<[Part]>, size: u64) -> Self {
        Self { offset: 0, count: 1, stride: 0, unit: size, parts: Some(parts) }
    }

    pub const fn is_run(&self) -> bool {
        self.count == 1 && self.parts.is_none()
    }

    pub fn size(&self) -> u64 {
        self.count * self.unit
    }

    /// Where one more repetition would begin, from `offset`.
    fn period(&self) -> i64 {
        self.stride.wrapping_mul(self.count as i64)
    }

    pub fn shifted(self, by: i64) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// `count` copies, `stride` apart.
    pub fn repeated(self, count: u64, stride: i64) -> Self {
        if count == 0 || self.unit == 0 {
            Self::EMPTY
        } else if count == 1 {
            self
        } else if self.is_run() && stride == self.unit as i64 {
            Self::run(self.offset, self.unit * count)
        } else if self.count == 1 {
            Self { count, stride, ..self }
        } else if stride == self.period() {
            Self { count: self.count * count, ..self }
        } else {
            let size = self.size();
            let only = Shared::Counted([Part { start: 0, layout: self }].into());
            Self { count, stride, ..Self::list(only, size) }
        }
    }

    /// Merges `next`, which follows in the packed form, into this layout if the two make one loop
    /// over a run. Returns whether it did.
    fn absorb(&mut self, next: &Self) -> bool {
        if self.parts.is_some() || !next.is_run() {
            return false;
        }
        let distance = next.offset.wrapping_sub(self.offset);
        if self.count == 1 && distance == self.unit as i64 {
            self.unit += next.unit;
        } else if self.unit == next.unit && self.count == 1 {
            (self.count, self.stride) = (2, distance);
        } else if self.unit == next.unit && distance == self.period() {
            self.count += 1;
        } else {
            return false;
        }
        true
    }

    /// Visits, in packed order, the `len` bytes from `skip` on of copies laid `extent` apart.
    #[inline]
    pub fn walk_array(&self, extent: isize, skip: usize, len: usize, visit: &mut impl FnMut(Runs)) {
        if self.count == 1 {
            self.walk(0, extent, skip, len, visit);
        } else {
            for (origin, skip, len) in repetitions(0, extent, self.size() as usize, skip, len) {
                self.walk(origin, self.stride as isize, skip, len, visit);
            }
        }
    }

    /// Visits part of this loop. Lists can nest without limit, so this keeps its own stack rather
    /// than recurse.
    fn walk(
        &self,
        origin: isize,
        stride: isize,
        skip: usize,
        len: usize,
        visit: &mut impl FnMut(Runs),
    ) {
        let (origin, unit) = (origin.wrapping_add(self.offset as isize), self.unit as usize);
        let Some(parts) = &self.parts else {
            return walk_runs(origin, stride, unit, skip, len, visit);
        };
        let (mut list, mut skip) = ListWalk::new(parts, origin, stride, unit, skip, len);
        let mut outer = SmallVec::<[ListWalk<'_>; 4]>::new();
        loop {
            if list.len == 0 {
                let Some(next) = outer.pop() else { return };
                list = next;
            }
            let Some((Part { layout, .. }, rest)) = list.rest.split_first() else {
                (list.rest, list.origin) = (list.parts, list.origin.wrapping_add(list.stride));
                continue;
            };
            let taken = list.len.min(layout.size() as usize - skip);
            (list.rest, list.len) = (rest, list.len - taken);
            let origin = list.origin.wrapping_add(layout.offset as isize);
            let (stride, unit) = (layout.stride as isize, layout.unit as usize);
            match &layout.parts {
                None if layout.count == 1 => visit(Runs::one(origin, mem::take(&mut skip), taken)),
                None => walk_runs(origin, stride, unit, mem::take(&mut skip), taken, visit),
                Some(parts) => {
                    if list.len > 0 {
                        outer.push(list);
                    }
                    (list, skip) = ListWalk::new(parts, origin, stride, unit, skip, taken);
                }
            }
        }
    }
}

/// How far a walk has got in a loop over a list.
#[derive(Clone, Copy)]
struct ListWalk<'a> {
    parts: &'a [Part],
    /// The parts that are left of this repetition, which begins at `origin`.
    rest: &'a [Part],
    origin: isize,
    stride: isize,
    /// The packed bytes that are left of the whole loop.
    len: usize,
}

impl<'a> ListWalk<'a> {
    /// Starts at the part that holds packed position `skip`. Also returns the position within that
    /// part.
    #[inline]
    fn new(
        parts: &'a [Part],
        origin: isize,
        stride: isize,
        unit: usize,
        skip: usize,
        len: usize,
    ) -> (Self, usize) {
        let (origin, skip) = seek(origin, stride, unit, skip);
        let first = match skip {
            0 => 0,
            _ => parts.partition_point(|part| part.start as usize <= skip) - 1,
        };
        let rest = &parts[first..];
        (Self { parts, rest, origin, stride, len }, skip - rest[0].start as usize)
    }
}

impl Runs {
    #[inline]
    fn one(origin: isize, skip: usize, len: usize) -> Self {
        Self { offset: origin.wrapping_add_unsigned(skip), len, count: 1, stride: 0 }
    }
}

/// Cuts a range of a loop's packed form at the ends of its bodies: `(origin, skip, len)` for each.
#[inline]
fn repetitions(
    origin: isize,
    stride: isize,
    unit: usize,
    skip: usize,
    mut len: usize,
) -> impl Iterator<Item = (isize, usize, usize)> {
    let (mut origin, mut skip) = seek(origin, stride, unit, skip);
    core::iter::from_fn(move || {
        let piece = (origin, skip, len.min(unit - skip));
        (origin, skip, len) = (origin.wrapping_add(stride), 0, len - piece.2);
        (piece.2 > 0).then_some(piece)
    })
}

/// The origin of the body that holds packed position `skip`, and the position within it.
#[inline]
fn seek(origin: isize, stride: isize, unit: usize, skip: usize) -> (isize, usize) {
    if skip < unit {
        return (origin, skip);
    }
    (origin.wrapping_add(stride.wrapping_mul((skip / unit) as isize)), skip % unit)
}

/// Visits part of a loop over a run in up to three steps: a partial first run, all the whole runs,
/// and a partial last run.
#[inline]
fn walk_runs(
    origin: isize,
    stride: isize,
    unit: usize,
    skip: usize,
    mut len: usize,
    visit: &mut impl FnMut(Runs),
) {
    let (mut origin, skip) = seek(origin, stride, unit, skip);
    if skip > 0 {
        let taken = len.min(unit - skip);
        visit(Runs::one(origin, skip, taken));
        (origin, len) = (origin.wrapping_add(stride), len - taken);
    }
    let (last, rest) = seek(origin, stride, unit, len);
    if len >= unit {
        visit(Runs { offset: origin, len: unit, count: len / unit, stride });
    }
    if rest > 0 {
        visit(Runs::one(last, 0, rest));
    }
}

/// Joins layouts end to end in the packed form.
#[derive(Default)]
pub(super) struct Concatenation {
    parts: Vec<Part>,
    size: u64,
}

impl Concatenation {
    pub fn push(&mut self, layout: Layout) {
        match &layout.parts {
            Some(parts) if layout.count == 1 && parts.len() <= SPLICE_LIMIT => {
                for part in parts.iter() {
                    self.push(part.layout.clone().shifted(layout.offset));
                }
            }
            _ if layout.unit == 0 => {}
            _ => {
                let start = self.size;
                self.size += layout.size();
                if !self.parts.last_mut().is_some_and(|last| last.layout.absorb(&layout)) {
                    self.parts.push(Part { start, layout });
                }
            }
        }
    }

    pub fn finish(mut self) -> Layout {
        match self.parts.len() {
            0 | 1 => self.parts.pop().map_or(Layout::EMPTY, |only| only.layout),
            _ => Layout::list(Shared::Counted(self.parts.into()), self.size),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loop_of(layout: &Layout) -> (u64, i64, u64, bool) {
        (layout.count, layout.stride, layout.unit, layout.parts.is_none())
    }

    #[test]
    fn loops_that_continue_each_other_fuse() {
        let column = Layout::run(0, 8).repeated(10, 64);
        assert_eq!(loop_of(&column.repeated(1 << 40, 640)), (10 << 40, 64, 8, true));
        assert!(Layout::run(0, 8).repeated(1 << 40, 8).is_run());
    }

    #[test]
    fn evenly_spaced_runs_fold_into_a_loop() {
        let mut list = Concatenation::default();
        (0..1000).for_each(|i| list.push(Layout::run(24 * i, 4)));
        assert_eq!(loop_of(&list.finish()), (1000, 24, 4, true));
    }
}
