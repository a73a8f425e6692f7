//! Datatypes: which bytes of memory a message carries, and what they mean.
//!
//! A [`Datatype`] is immutable, and needs no commit. It keeps the [`Constructor`] that described
//! it, for `MPI_Type_get_contents`. The constructor is compiled at once into a type map's bounds
//! (`typemap`) and a compact layout of nested loops (`layout`), which packing walks (`walk`).
//!
//! A program that builds a type by adding one field at a time nests it without limit, so nothing
//! here recurses over a type's members.

mod arrays;
mod blocks;
mod constructor;
mod layout;
mod pack;
mod predefined;
mod shared;
mod tiling;
mod typemap;
mod walk;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::{fmt, mem};

pub use arrays::{Darray, Deal, Distribution, Order, Slice, Subarray};
pub use constructor::Constructor;
use layout::Layout;
pub use predefined::Predefined;
pub(crate) use predefined::{Kind, Number};
use shared::Shared;
pub use tiling::{Sequence, Stripe, Tiling};
use typemap::Typemap;
pub use walk::Runs;
pub(crate) use walk::{Piece, TableRuns};

use crate::Result;

/// An `MPI_Datatype`: a sequence of basic types, each at a displacement from a buffer's address.
///
/// Clones share one definition and compare equal. A predefined type is only a pointer to a constant.
///
/// ```
/// use k2mpi_datatype::datatype::{Constructor, Datatype};
///
/// // One column of a 10 by 20 matrix.
/// let of = Datatype::DOUBLE;
/// let column = Datatype::new(Constructor::Vector { count: 10, length: 1, stride: 20, of })?;
/// assert_eq!((column.size(), column.extent()), (80, 9 * 160 + 8));
/// # Ok::<(), k2mpi_datatype::Error>(())
/// ```
#[derive(Clone)]
pub struct Datatype(Shared<Definition>);

struct Definition {
    /// The size, if arrays of the type are plain runs of bytes that start at the buffer's address.
    dense_size: Option<usize>,
    map: Typemap,
    /// See [`Datatype::uniform`].
    uniform: Option<Predefined>,
    /// The size in external32, if the data is not uniform. It saturates.
    mixed_external_size: u64,
    constructor: Constructor,
    large_counts: bool,
}

impl Definition {
    const fn new(
        map: Typemap,
        uniform: Option<Predefined>,
        constructor: Constructor,
        large_counts: bool,
    ) -> Self {
        let bounds = &map.bounds;
        let dense = map.layout.is_run()
            && bounds.first_byte == 0
            && bounds.extent() == bounds.size
            && bounds.size as u64 <= usize::MAX as u64;
        let dense_size = if dense { Some(bounds.size as usize) } else { None };
        Self { dense_size, map, uniform, mixed_external_size: 0, constructor, large_counts }
    }

    /// Moves the derived types that this one was built from into `pending`, so that dropping it
    /// does not recurse.
    fn release(&mut self, pending: &mut Vec<Arc<Self>>) {
        // Drop the layout first. The old types still share its inner lists, so this drop is
        // shallow.
        self.map.layout = Layout::EMPTY;
        let constructor = mem::replace(&mut self.constructor, Constructor::Named(Predefined::Byte));
        pending.extend(constructor.old_types().iter().filter_map(|old| match &old.0 {
            Shared::Counted(definition) => Some(definition.clone()),
            Shared::Static(_) => None,
        }));
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        let mut pending = Vec::new();
        self.release(&mut pending);
        while let Some(old) = pending.pop() {
            Arc::into_inner(old).into_iter().for_each(|mut last| last.release(&mut pending));
        }
    }
}

impl Datatype {
    /// Checks `constructor`'s arguments and compiles them.
    pub fn new(constructor: Constructor) -> Result<Self> {
        Self::with_large_counts(constructor, false)
    }

    /// As [`new`](Self::new), noting whether a large-count (`_c`) function took the arguments:
    /// C programs decode the two kinds differently.
    pub fn with_large_counts(constructor: Constructor, large_counts: bool) -> Result<Self> {
        if let Constructor::Named(named) = constructor {
            return Ok(named.datatype());
        }
        let (map, uniform) = constructor.compile()?;
        let members = constructor.members(map.bounds.size);
        let sizes =
            members.map(|(member, count)| member.external_item_size().saturating_mul(count));
        let mixed_external_size = uniform.map_or_else(|| sizes.fold(0, u64::saturating_add), |_| 0);
        let mut definition = Definition::new(map, uniform, constructor, large_counts);
        definition.mixed_external_size = mixed_external_size;
        Ok(Self(Shared::Counted(Arc::new(definition))))
    }

    /// The constructor and its arguments: `MPI_Type_get_envelope` and `MPI_Type_get_contents`.
    pub fn constructor(&self) -> &Constructor {
        &self.0.constructor
    }

    /// Whether a large-count function built the type: see
    /// [`with_large_counts`](Self::with_large_counts).
    pub fn has_large_counts(&self) -> bool {
        self.0.large_counts
    }

    /// The predefined type that this is, unless it is derived.
    #[inline]
    pub fn predefined(&self) -> Option<Predefined> {
        match self.0.constructor {
            Constructor::Named(named) => Some(named),
            _ => None,
        }
    }

    /// The predefined type of all the data, if there is data and it is all of one type.
    #[inline]
    pub fn uniform(&self) -> Option<Predefined> {
        self.0.uniform
    }

    /// `MPI_Type_size`: the bytes of data in one item. On a 32-bit machine this may be more than
    /// memory can hold.
    #[inline]
    pub fn size(&self) -> u64 {
        self.map().bounds.size as u64
    }

    /// The lower bound of `MPI_Type_get_extent`.
    pub fn lower_bound(&self) -> i64 {
        self.map().bounds.lower.get()
    }

    /// The extent of `MPI_Type_get_extent`: the distance from each item of an array to the next.
    #[inline]
    pub fn extent(&self) -> i64 {
        self.map().bounds.extent()
    }

    /// The displacement of the lowest byte of data.
    pub fn true_lower_bound(&self) -> i64 {
        self.map().bounds.first_byte
    }

    /// The distance from the lowest byte of data to just past the highest.
    pub fn true_extent(&self) -> i64 {
        self.map().bounds.past_last_byte - self.true_lower_bound()
    }

    /// `MPI_Get_count`: how many items `bytes` packed bytes hold, or `None` if they end within an
    /// item.
    #[inline]
    pub fn count_in(&self, bytes: u64) -> Option<u64> {
        bytes.is_multiple_of(self.size()).then(|| bytes / self.size().max(1))
    }

    /// `MPI_Get_elements`: how many basic elements `bytes` packed bytes hold, or `None` if they end
    /// within an element.
    pub fn elements_in(&self, bytes: u64) -> Option<u64> {
        self.convert(bytes, Self::size, Self::elements)
    }

    /// The packed size of the first `elements` basic elements, or `None` if there cannot be so many.
    pub fn bytes_in(&self, elements: u64) -> Option<u64> {
        self.convert(elements, Self::elements, Self::size)
    }

    fn elements(&self) -> u64 {
        self.map().bounds.elements as u64
    }

    /// Converts between bytes and basic elements. It takes the prefix of an endless array that
    /// measures `amount` by `from`, and measures that prefix by `to`.
    fn convert(&self, amount: u64, from: fn(&Self) -> u64, to: fn(&Self) -> u64) -> Option<u64> {
        let (mut within, mut rest, mut total) = (self, amount, 0u64);
        while rest > 0 {
            total = total.checked_add(rest.checked_div(from(within))?.checked_mul(to(within))?)?;
            rest %= from(within);
            if rest == 0 {
                break;
            }
            if let Some(Kind::Pair(value, _)) = within.predefined().map(Predefined::kind) {
                let value = value.datatype();
                return total.checked_add(to(&value)).filter(|_| rest == from(&value));
            }
            let mut members = within.members();
            within = loop {
                let (member, count) = members.next()?;
                if rest <= count * from(member) {
                    break member;
                }
                rest -= count * from(member);
                total = total.checked_add(count * to(member))?;
            };
        }
        Some(total)
    }

    fn members(&self) -> impl Iterator<Item = (&Self, u64)> {
        self.0.constructor.members(self.map().bounds.size)
    }

    #[inline]
    fn map(&self) -> &Typemap {
        &self.0.map
    }

    /// The size of an item, if arrays of the type are contiguous and start at the buffer's address.
    #[inline]
    pub fn dense_size(&self) -> Option<usize> {
        self.0.dense_size
    }

    /// Whether `count` items are one run of bytes, which then starts at the true lower bound.
    pub(crate) fn is_contiguous(&self, count: usize) -> bool {
        self.map().layout.is_run() && (count == 1 || self.extent() == self.size() as i64)
    }

    /// The lowest displacement of any data in `count` items, and the distance that they cover.
    pub fn span(&self, count: usize) -> Option<(i64, usize)> {
        let last = self.extent().checked_mul(i64::try_from(count.saturating_sub(1)).ok()?)?;
        let len = last.unsigned_abs().checked_add(self.true_extent() as u64)?;
        Some((self.true_lower_bound().checked_add(last.min(0))?, len.try_into().ok()?))
    }

    /// Visits, in packed order, the runs of memory that hold `len` bytes of an array's packed form,
    /// starting at byte `skip`.
    #[inline]
    pub fn walk(&self, skip: usize, len: usize, mut visit: impl FnMut(Runs)) {
        self.walk_pieces(skip, len, &mut |piece| match piece {
            Piece::Even(runs) => visit(runs),
            Piece::Irregular(table) => table.runs().for_each(&mut visit),
        });
    }

    /// Like [`walk`](Self::walk), but visits irregular runs together.
    #[inline]
    pub(crate) fn walk_pieces(&self, skip: usize, len: usize, visit: &mut impl FnMut(Piece<'_>)) {
        if len > 0 {
            self.map().layout.walk_array(self.extent() as isize, skip, len, visit);
        }
    }

    /// The first `len` packed bytes of an array as evenly spaced runs, if they have that shape.
    /// A DMA engine can follow no other shape.
    pub fn as_runs(&self, len: usize) -> Option<Runs> {
        let mut first = None;
        self.walk_pieces(0, len, &mut |piece| {
            first = first.or_else(|| match piece {
                Piece::Even(runs) => Some(runs),
                Piece::Irregular(table) => table.runs().next(),
            });
        });
        first.filter(|first| first.len * first.count == len)
    }
}

impl PartialEq for Datatype {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(&*self.0, &*other.0)
    }
}

impl Eq for Datatype {}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.predefined() {
            Some(named) => f.write_str(named.name()),
            None => write!(f, "a derived datatype of {} bytes", self.size()),
        }
    }
}
