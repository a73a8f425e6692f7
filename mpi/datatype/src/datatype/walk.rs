//! Walking any range of a layout's packed form, in pieces that a tight loop can copy.

use core::mem;

use smallvec::SmallVec;

use super::layout::{Body, Entry, Layout, Part, Table};

/// `count` runs of `len` bytes, the first at `offset` and the rest `stride` apart.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub struct Runs {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

/// `count` repetitions of whole runs of a table, the first at `offset` and the rest `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct TableRuns<'a> {
    pub offset: isize,
    pub count: usize,
    pub stride: isize,
    /// At least one.
    pub entries: &'a [Entry],
    /// The packed position in the table at which the first entry starts.
    pub start: u32,
    pub common_len: Option<u32>,
}

/// What a walk visits.
#[derive(Clone, Copy)]
pub(crate) enum Piece<'a> {
    Even(Runs),
    Irregular(TableRuns<'a>),
}

impl TableRuns<'_> {
    /// Each run, on its own.
    #[inline]
    pub fn runs(self) -> impl Iterator<Item = Runs> {
        (0..self.count as isize).flat_map(move |index| {
            let origin = self.offset.wrapping_add(self.stride.wrapping_mul(index));
            let mut start = self.start;
            self.entries.iter().map(move |&Entry { offset, end }| {
                let len = end - mem::replace(&mut start, end);
                Runs::one(origin.wrapping_add(offset as isize), 0, len as usize)
            })
        })
    }
}

impl Layout {
    /// Visits, in packed order, the `len` bytes from `skip` on of copies laid `extent` apart.
    #[inline]
    pub fn walk_array(
        &self,
        extent: isize,
        skip: usize,
        len: usize,
        visit: &mut impl FnMut(Piece<'_>),
    ) {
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
        visit: &mut impl FnMut(Piece<'_>),
    ) {
        let (origin, unit) = (origin.wrapping_add(self.offset as isize), self.unit as usize);
        let parts = match &self.body {
            Body::Run => return walk_runs(origin, stride, unit, skip, len, visit),
            Body::Table(table) => return table.walk(origin, stride, unit, skip, len, visit),
            Body::List(parts) => parts,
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
            match &layout.body {
                Body::Run => walk_runs(origin, stride, unit, mem::take(&mut skip), taken, visit),
                Body::Table(table) => {
                    table.walk(origin, stride, unit, mem::take(&mut skip), taken, visit);
                }
                Body::List(parts) => {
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
    visit: &mut impl FnMut(Piece<'_>),
) {
    let (mut origin, skip) = seek(origin, stride, unit, skip);
    if skip > 0 {
        let taken = len.min(unit - skip);
        visit(Piece::Even(Runs::one(origin, skip, taken)));
        (origin, len) = (origin.wrapping_add(stride), len - taken);
    }
    let (last, rest) = seek(origin, stride, unit, len);
    if len >= unit {
        visit(Piece::Even(Runs { offset: origin, len: unit, count: len / unit, stride }));
    }
    if rest > 0 {
        visit(Piece::Even(Runs::one(last, 0, rest)));
    }
}

impl Table {
    /// Visits part of a loop over this table, which has `unit` packed bytes.
    #[inline(never)]
    fn walk(
        &self,
        origin: isize,
        stride: isize,
        unit: usize,
        mut skip: usize,
        mut len: usize,
        visit: &mut dyn FnMut(Piece<'_>),
    ) {
        while len > 0 {
            let (offset, position) = seek(origin, stride, unit, skip);
            let (index, start) = self.find(position as u32);
            let (rest, within) = (&self.entries[index..], position - start as usize);
            let first_len = (rest[0].end - start) as usize;
            let taken = if within > 0 || len < first_len {
                let taken = len.min(first_len - within);
                let offset = offset.wrapping_add(rest[0].offset as isize);
                visit(Piece::Even(Runs::one(offset, within, taken)));
                taken
            } else {
                let whole = match len >= unit - position {
                    true => rest.len(),
                    false => rest.partition_point(|entry| entry.end as usize <= position + len),
                };
                let count = if position == 0 && len > unit { len / unit } else { 1 };
                let (entries, common_len) = (&rest[..whole], self.common_len);
                visit(Piece::Irregular(TableRuns {
                    offset,
                    count,
                    stride,
                    entries,
                    start,
                    common_len,
                }));
                count * (entries[whole - 1].end - start) as usize
            };
            (skip, len) = (skip + taken, len - taken);
        }
    }
}
