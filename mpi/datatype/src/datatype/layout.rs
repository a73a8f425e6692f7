//! The compiled form of a datatype: where its bytes lie, with their types forgotten.
//!
//! A layout is a loop over a body, which is a run of bytes, a table of runs or a list of layouts.
//! Building merges runs that touch, folds evenly spaced runs into a loop and fuses loops that continue
//! each other. It unrolls only the shortest loops, so a layout's size is in proportion to the
//! arguments that described it.
//!
//! Offsets wrap, as addresses do. [`Typemap`](super::typemap::Typemap) checks for overflow.

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::ops::RangeInclusive;

use super::shared::Shared;

/// The longest list, table or loop that is spliced into its parent rather than referred to.
const SPLICE_LIMIT: usize = 8;

/// `count` bodies of `unit` packed bytes, the first at `offset` and the rest `stride` apart.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub offset: i64,
    pub count: u64,
    pub stride: i64,
    pub unit: u64,
    pub body: Body,
}

/// What a loop repeats.
#[derive(Clone, Debug)]
pub(super) enum Body {
    Run,
    Table(Shared<Table>),
    List(Arc<[Part]>),
}

/// Runs that follow no pattern. They take far less memory and time here than in a list.
#[derive(Debug)]
pub(super) struct Table {
    pub entries: Cow<'static, [Entry]>,
    /// The length of every run, if they all have the same.
    pub common_len: Option<u32>,
}

/// One run in a table. It is never empty.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub offset: i32,
    /// The packed size of this run and those before it.
    pub end: u32,
}

impl Table {
    /// The index of the run that holds packed position `position`, and the position of its start.
    pub fn find(&self, position: u32) -> (usize, u32) {
        let index = match position {
            0 => 0,
            _ => self.entries.partition_point(|entry| entry.end <= position),
        };
        (index, self.entries[..index].last().map_or(0, |before| before.end))
    }

    /// The offset and the length of each run.
    pub fn runs(&self) -> impl Iterator<Item = (i64, u64)> {
        let mut start = 0;
        self.entries.iter().map(move |entry| {
            (entry.offset.into(), (entry.end - mem::replace(&mut start, entry.end)).into())
        })
    }
}

/// One entry in a list of layouts. An entry is never empty.
#[derive(Clone, Debug)]
pub(super) struct Part {
    /// The packed size of the parts before it.
    pub start: u64,
    pub layout: Layout,
}

impl Layout {
    pub const EMPTY: Self = Self::run(0, 0);

    pub const fn run(offset: i64, len: u64) -> Self {
        Self { offset, count: 1, stride: 0, unit: len, body: Body::Run }
    }

    /// One `body` of `size` packed bytes.
    pub const fn once(body: Body, size: u64) -> Self {
        Self { offset: 0, count: 1, stride: 0, unit: size, body }
    }

    pub const fn is_run(&self) -> bool {
        self.count == 1 && matches!(self.body, Body::Run)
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
            let only = Body::List([Part { start: 0, layout: self }].into());
            Self { count, stride, ..Self::once(only, size) }
        }
    }
}

/// Joins layouts end to end in the packed form. That is `parts`, then `table`, then `latest`.
pub(super) struct Concatenation {
    parts: Vec<Part>,
    /// The packed size of `parts`.
    size: u64,
    table: Vec<Entry>,
    /// The offset that the table's offsets count from.
    table_offset: i64,
    /// A loop over a run, which the next run may continue. It may be empty.
    latest: Layout,
}

impl Concatenation {
    pub fn new() -> Self {
        Self {
            parts: Vec::new(),
            size: 0,
            table: Vec::new(),
            table_offset: 0,
            latest: Layout::EMPTY,
        }
    }

    /// Appends `layout`, moved by `shift`.
    pub fn push(&mut self, layout: &Layout, shift: i64) {
        let offset = layout.offset.wrapping_add(shift);
        match &layout.body {
            _ if layout.unit == 0 => {}
            Body::Run if layout.count == 1 => self.push_run(offset, layout.unit),
            Body::Run => {
                self.retire_latest();
                self.latest = layout.clone().shifted(shift);
            }
            Body::Table(table) if layout.count == 1 && table.entries.len() <= SPLICE_LIMIT => {
                table.runs().for_each(|(at, len)| self.push_run(offset.wrapping_add(at), len));
            }
            Body::List(parts) if layout.count == 1 && parts.len() <= SPLICE_LIMIT => {
                parts.iter().for_each(|part| self.push(&part.layout, offset));
            }
            _ => {
                self.retire_latest();
                self.push_part(layout.clone().shifted(shift));
            }
        }
    }

    /// Appends a run, which must not be empty.
    #[inline]
    pub fn push_run(&mut self, offset: i64, len: u64) {
        let latest = &mut self.latest;
        let distance = offset.wrapping_sub(latest.offset);
        if latest.count == 1 && distance == latest.unit as i64 {
            latest.unit += len;
        } else if latest.unit == len && latest.count == 1 {
            (latest.count, latest.stride) = (2, distance);
        } else if latest.unit == len && distance == latest.period() {
            latest.count += 1;
        } else {
            self.retire_latest();
            (self.latest.offset, self.latest.unit) = (offset, len);
        }
    }

    /// Appends a run of `len` bytes at each of `offsets`, which all lie within `reach`, with no search
    /// for runs to merge or fold. Returns false, and appends nothing, if one table cannot hold them.
    pub fn push_scattered(
        &mut self,
        offsets: impl ExactSizeIterator<Item = i64>,
        reach: RangeInclusive<i64>,
        len: u64,
    ) -> bool {
        let (low, size) = (*reach.start(), len.saturating_mul(offsets.len() as u64));
        let fits = reach.end().abs_diff(low) | size < 1 << 30;
        if fits {
            self.retire_latest();
            self.push_part(Layout::EMPTY);
            self.table_offset = low;
            self.table.extend(offsets.enumerate().map(|(index, offset)| Entry {
                offset: offset.wrapping_sub(low) as i32,
                end: (index as u32 + 1) * len as u32,
            }));
        }
        fits
    }

    /// Empties `latest` into the table, or into a part if it is long or out of the table's reach.
    #[inline]
    fn retire_latest(&mut self) {
        let Layout { offset, count, stride, unit, .. } = self.latest;
        (self.latest.count, self.latest.stride, self.latest.unit) = (1, 0, 0);
        if unit == 0 {
            return;
        }
        if self.table.is_empty() {
            self.table_offset = offset;
        }
        let mut end = self.table.last().map_or(0, |last| last.end);
        let first = offset.wrapping_sub(self.table_offset);
        // With at most `SPLICE_LIMIT` runs, these bounds keep every entry in its 32 bits.
        let fits = count <= SPLICE_LIMIT as u64
            && first.unsigned_abs() | u64::from(end) < 1 << 30
            && stride.unsigned_abs() | unit < 1 << 27;
        if !fits {
            return self.push_part(Layout { offset, count, stride, unit, body: Body::Run });
        }
        for index in 0..count as i64 {
            end += unit as u32;
            self.table.push(Entry { offset: (first + index * stride) as i32, end });
        }
    }

    /// Ends the table, and appends `layout` after it.
    #[inline(never)]
    fn push_part(&mut self, layout: Layout) {
        for layout in [self.take_table(), layout].into_iter().filter(|it| it.unit > 0) {
            let start = self.size;
            self.size += layout.size();
            self.parts.push(Part { start, layout });
        }
    }

    fn take_table(&mut self) -> Layout {
        let mut entries = mem::take(&mut self.table);
        let (len, size) = match entries[..] {
            [] => return Layout::EMPTY,
            [only] => return Layout::run(self.table_offset, only.end.into()),
            [first, .., last] => (first.end, last.end),
        };
        entries.shrink_to_fit();
        let is_common = entries.windows(2).all(|pair| pair[1].end - pair[0].end == len);
        let table = Table { entries: entries.into(), common_len: is_common.then_some(len) };
        Layout::once(Body::Table(Shared::Counted(table.into())), size.into())
            .shifted(self.table_offset)
    }

    pub fn finish(mut self) -> Layout {
        if self.parts.is_empty() && self.table.is_empty() {
            return if self.latest.unit == 0 { Layout::EMPTY } else { self.latest };
        }
        self.retire_latest();
        if self.parts.is_empty() {
            return self.take_table();
        }
        self.push_part(Layout::EMPTY);
        Layout::once(Body::List(self.parts.into()), self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loop_of(layout: &Layout) -> (u64, i64, u64, bool) {
        (layout.count, layout.stride, layout.unit, matches!(layout.body, Body::Run))
    }

    #[test]
    fn loops_that_continue_each_other_fuse() {
        let column = Layout::run(0, 8).repeated(10, 64);
        assert_eq!(loop_of(&column.repeated(1 << 40, 640)), (10 << 40, 64, 8, true));
        assert!(Layout::run(0, 8).repeated(1 << 40, 8).is_run());
    }

    #[test]
    fn evenly_spaced_runs_fold_into_a_loop() {
        let mut list = Concatenation::new();
        (0..1000).for_each(|i| list.push_run(24 * i, 4));
        assert_eq!(loop_of(&list.finish()), (1000, 24, 4, true));
    }

    #[test]
    fn irregular_runs_make_one_table() {
        let mut list = Concatenation::new();
        (1..=1000).for_each(|i| list.push_run(8 * i * i, 4));
        let Body::Table(table) = list.finish().body else { panic!("there is no table") };
        assert_eq!((table.entries.len(), table.common_len), (1000, Some(4)));
    }
}
