//! An MPI-IO filetype, repeated across a file. Files outgrow memory, so this counts in 64 bits. It
//! also searches the compiled layout, and never flattens the type into a list of runs.
//!
//! A *position* counts the bytes of data in the tiling, and an *offset* counts the bytes of the
//! file.

use alloc::vec::Vec;
use core::ops::Range;
use core::{iter, mem};

use super::Datatype;
use super::layout::{Body, Entry, Layout};

/// As many copies of a datatype as a file can hold.
#[derive(Clone, Debug)]
pub struct Tiling {
    layout: Layout,
    /// Keeps the type alive until after `layout`, whose drop would otherwise recurse as deeply as
    /// the type nests.
    _tile: Datatype,
}

/// `count` runs of `len` bytes, the first at `offset` and the rest `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Stripe {
    pub offset: u64,
    pub len: u64,
    pub count: u64,
    pub stride: u64,
}

/// How the runs of a type follow each other. The variants go from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sequence {
    /// Each run begins past the end of the earlier runs.
    Disjoint,
    /// No run begins before the previous one, but some overlap.
    Overlapping,
    /// Some run begins before the previous one.
    Backward,
}

impl Datatype {
    /// How the runs of one item follow each other.
    pub fn sequence(&self) -> Sequence {
        Outline::of(&self.map().layout).sequence
    }
}

impl Tiling {
    /// Copies of `tile` from `start` on. Neither its extent nor a displacement may be negative.
    pub fn new(tile: &Datatype, start: i64) -> Self {
        let room = (i64::MAX - start).checked_sub(tile.map().bounds.past_last_byte).unwrap_or(0);
        let copies = room.max(0) as u64 / tile.size().max(tile.extent() as u64).max(1);
        let layout = tile.map().layout.clone().repeated(copies, tile.extent()).shifted(start);
        Self { layout, _tile: tile.clone() }
    }

    /// The bytes of data in all the copies.
    pub fn size(&self) -> u64 {
        self.layout.size()
    }

    /// The offset of the byte at `position`, which must be less than the size.
    pub fn offset(&self, position: u64) -> u64 {
        stripe_in(Place::of(&self.layout), position, 1, drop).0.offset
    }

    /// Where the data in `range` lies, in as few stripes as the layout allows. The range must end
    /// within the size.
    pub fn stripes(&self, mut range: Range<u64>) -> impl Iterator<Item = Stripe> {
        // The lists that enclose the latest stripe. Descending from the top for every stripe would
        // cost the depth of the type each time.
        let mut path = Vec::<Place>::new();
        let mut next = Following::default();
        iter::from_fn(move || {
            let left = range.end.checked_sub(range.start).filter(|&left| left > 0)?;
            let stripe = next.take(left).unwrap_or_else(|| {
                let holds = |it: &Place| range.start - it.start < it.layout.size();
                let from = iter::from_fn(|| path.pop()).find(holds);
                let from = from.unwrap_or(Place::of(&self.layout));
                let (stripe, following) =
                    stripe_in(from, range.start, left, |list| path.push(list));
                next = following;
                stripe
            });
            range.start += stripe.len * stripe.count;
            Some(stripe)
        })
    }
}

/// One occurrence of a layout in a tiling.
#[derive(Clone, Copy)]
struct Place<'a> {
    layout: &'a Layout,
    /// The offset that the layout's own offsets count from.
    origin: i64,
    /// The position of its first byte.
    start: u64,
}

impl<'a> Place<'a> {
    fn of(whole: &'a Layout) -> Self {
        Self { layout: whole, origin: 0, start: 0 }
    }
}

/// The runs that are left of one occurrence of a table. They need no search.
#[derive(Default)]
struct Following<'a> {
    entries: &'a [Entry],
    /// The offset that the entries' own count from.
    origin: i64,
    /// The packed position in the table at which the first entry starts.
    start: u32,
}

impl Following<'_> {
    /// At most `most` bytes of the next run.
    #[inline]
    fn take(&mut self, most: u64) -> Option<Stripe> {
        let &Entry { offset, end } = self.entries.split_off_first()?;
        let len = most.min((end - mem::replace(&mut self.start, end)).into());
        Some(Stripe {
            offset: self.origin.wrapping_add(offset.into()) as u64,
            len,
            count: 1,
            stride: 0,
        })
    }
}

/// The longest single stripe, of at most `most` bytes, that starts at `position`. `enter` is called
/// with each list on the way down from `place`.
fn stripe_in<'a>(
    mut place: Place<'a>,
    position: u64,
    most: u64,
    mut enter: impl FnMut(Place<'a>),
) -> (Stripe, Following<'a>) {
    loop {
        let &Layout { offset, count, stride, unit, .. } = place.layout;
        let (index, skip) = ((position - place.start) / unit, (position - place.start) % unit);
        let origin =
            place.origin.wrapping_add(offset).wrapping_add(stride.wrapping_mul(index as i64));
        let parts = match &place.layout.body {
            Body::Run => {
                let len = most.min(unit - skip);
                let count = if len < unit { 1 } else { (count - index).min(most / unit) };
                let stripe =
                    Stripe { offset: origin as u64 + skip, len, count, stride: stride as u64 };
                return (stripe, Following::default());
            }
            Body::Table(table) => {
                let (index, start) = table.find(skip as u32);
                let Entry { offset, end } = table.entries[index];
                let offset = origin.wrapping_add(offset.into()) as u64 + (skip - u64::from(start));
                let stripe =
                    Stripe { offset, len: most.min(u64::from(end) - skip), count: 1, stride: 0 };
                return (
                    stripe,
                    Following { entries: &table.entries[index + 1..], origin, start: end },
                );
            }
            Body::List(parts) => parts,
        };
        enter(place);
        let part = &parts[parts.partition_point(|part| part.start <= skip) - 1];
        place = Place { layout: &part.layout, origin, start: position - skip + part.start };
    }
}

/// Where a layout's first and last runs begin, and where its data ends.
#[derive(Clone, Copy)]
struct Outline {
    first: i64,
    last: i64,
    end: i64,
    sequence: Sequence,
}

impl Outline {
    fn of(whole: &Layout) -> Self {
        // The lists around `layout`: each with how many of its parts are done, and their outline.
        let mut outer = Vec::new();
        let (mut layout, mut done, mut body) = (whole, 0, None::<Self>);
        loop {
            if let Body::List(parts) = &layout.body
                && let Some(part) = parts.get(done)
            {
                outer.push((layout, done + 1, body));
                (layout, done, body) = (&part.layout, 0, None);
                continue;
            }
            let own = Self::of_loop(layout, body);
            let Some(list) = outer.pop() else { return own };
            (layout, done, body) = list;
            body = Some(body.map_or(own, |before| before.then(own)));
        }
    }

    /// The outline of `layout`, given the outline of its `body` if the body is a list.
    fn of_loop(layout: &Layout, body: Option<Self>) -> Self {
        let run = |(first, len): (i64, u64)| Self {
            first,
            last: first,
            end: first + len as i64,
            sequence: Sequence::Disjoint,
        };
        let body = match &layout.body {
            Body::Table(table) => table.runs().map(run).reduce(Self::then),
            _ => body,
        };
        let body = body.unwrap_or(run((0, layout.unit)));
        if layout.count == 1 {
            return body.shifted(layout.offset);
        }
        let last = body.shifted(layout.stride.wrapping_mul(layout.count as i64 - 1));
        body.then(body.shifted(layout.stride)).reaching(last).shifted(layout.offset)
    }

    fn shifted(self, by: i64) -> Self {
        let [first, last, end] = [self.first, self.last, self.end].map(|at| at.wrapping_add(by));
        Self { first, last, end, ..self }
    }

    fn then(self, next: Self) -> Self {
        let joint = match next.first {
            first if first < self.last => Sequence::Backward,
            first if first < self.end => Sequence::Overlapping,
            _ => Sequence::Disjoint,
        };
        Self { sequence: self.sequence.max(joint).max(next.sequence), ..self.reaching(next) }
    }

    fn reaching(self, other: Self) -> Self {
        Self { last: other.last, end: self.end.max(other.end), ..self }
    }
}
