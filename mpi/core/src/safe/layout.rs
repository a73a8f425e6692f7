//! Derived datatypes that cannot reach outside their slice.

use core::marker::PhantomData;
use core::ptr;

use super::data::{Lend, Lent, buffer};
use super::element::whole;
use super::{Data, DataMut, Element, Of};
use crate::datatype::{Constructor, Darray, Subarray};
use crate::{Buffer, Datatype, Result, ensure};

/// A choice of elements from a slice of `T`, and the order in which they travel.
///
/// Each method repeats the layout that it is called on, and measures in that layout's extents.
///
/// ```
/// # use k2mpi_core::{Result, safe::*};
/// # fn example(world: &Communicator, matrix: &[f64; 200]) -> Result<()> {
/// // Column 3 of a 10 by 20 matrix.
/// let column = Layout::<f64>::element().strided(10, 1, 20)?;
/// world.send(column.of(&matrix[3..]), 1, 0)
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Layout<T>(Datatype, PhantomData<T>);

/// Copies of a [`Layout`] laid over a slice. A call refuses one that reaches outside it.
#[derive(Clone, Debug)]
pub struct View<S> {
    slice: S,
    count: usize,
    datatype: Datatype,
}

fn signed(value: usize) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl<T: Element> Layout<T> {
    /// A single element, to build on.
    pub fn element() -> Self {
        Self(whole::<T>(), PhantomData)
    }

    /// Any datatype at all. That could name padding, so `T` must have none.
    pub fn from_datatype(datatype: Datatype) -> Result<Self> {
        let padding = size_of::<T>() as u64 - T::datatype().size() * T::ITEMS as u64;
        ensure!(
            padding == 0,
            Type,
            "the element has {padding} bytes of padding, but must have none"
        );
        Ok(Self(datatype, PhantomData))
    }

    /// What it is to the untyped layer.
    pub fn datatype(&self) -> &Datatype {
        &self.0
    }

    fn derive(&self, constructor: impl FnOnce(Datatype) -> Constructor) -> Result<Self> {
        Ok(Self(Datatype::new(constructor(self.0.clone()))?, PhantomData))
    }

    /// `count` copies, end to end.
    pub fn repeated(&self, count: usize) -> Result<Self> {
        self.derive(|of| Constructor::Contiguous { count: signed(count), of })
    }

    /// `count` blocks of `length` copies, that start `stride` apart.
    pub fn strided(&self, count: usize, length: usize, stride: usize) -> Result<Self> {
        let [count, length, stride] = [count, length, stride].map(signed);
        self.derive(|of| Constructor::Vector { count, length, stride, of })
    }

    /// A block of copies for each range.
    pub fn indexed(
        &self,
        blocks: impl IntoIterator<Item = core::ops::Range<usize>>,
    ) -> Result<Self> {
        let (lengths, displacements) =
            blocks.into_iter().map(|block| (signed(block.len()), signed(block.start))).unzip();
        self.derive(|of| Constructor::Indexed { lengths, displacements, of })
    }

    /// A box within an array of copies.
    pub fn subarray(&self, shape: Subarray) -> Result<Self> {
        self.derive(|of| Constructor::Subarray { shape, of })
    }

    /// One process's share of a distributed array of copies.
    pub fn distributed(&self, shape: Darray) -> Result<Self> {
        self.derive(|of| Constructor::Darray { shape, of })
    }

    /// The same choice, but with each copy starting `elements` after the last, so that they may interleave.
    pub fn with_extent(&self, elements: usize) -> Result<Self> {
        let extent = signed(elements).saturating_mul(size_of::<T>() as i64);
        self.derive(|of| Constructor::Resized { lower_bound: 0, extent, of })
    }

    /// One copy, to send.
    pub fn of<'a>(&self, slice: &'a [T]) -> View<&'a [T]> {
        View { slice, count: 1, datatype: self.0.clone() }
    }

    /// One copy, to receive into.
    pub fn of_mut<'a>(&self, slice: &'a mut [T]) -> View<&'a mut [T]> {
        View { slice, count: 1, datatype: self.0.clone() }
    }

    /// One copy that starts at element `first`.
    ///
    /// # Safety
    /// The slice must stay borrowed while the result is used.
    pub(super) unsafe fn at(&self, slice: *mut [T], first: usize) -> Result<Buffer> {
        let len = slice.len();
        ensure!(first <= len, Buffer, "element {first} is outside a slice of {len}");
        let rest = ptr::slice_from_raw_parts(slice.cast::<T>().wrapping_add(first), len - first);
        lend_within(rest, 1, &self.0)?.one()
    }
}

impl<S> View<S> {
    /// `count` copies instead of one, each an extent after the last. A gather or a scatter deals
    /// out whole copies.
    pub fn times(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// The slice that it was laid over.
    pub fn into_inner(self) -> S {
        self.slice
    }
}

fn lend_within<T>(slice: *const [T], count: usize, datatype: &Datatype) -> Result<Lent> {
    let room = slice.len() * size_of::<T>();
    if count > 0 && datatype.size() > 0 {
        let (first, len) = datatype.span(count).unwrap_or((0, usize::MAX));
        let end = i128::from(first) + len as i128;
        ensure!(
            first >= 0 && end <= room as i128,
            Buffer,
            "the layout covers bytes {first} to {end}, but the slice has {room}"
        );
    }
    // SAFETY: a layout names only fields of elements, and these lie within the slice.
    unsafe { buffer(slice, count, datatype) }.map(Lent::One)
}

impl<T> Lend for View<&[T]> {
    fn lend(&mut self) -> Result<Lent> {
        lend_within(self.slice, self.count, &self.datatype)
    }
}

impl<T> Lend for View<&mut [T]> {
    fn lend(&mut self) -> Result<Lent> {
        lend_within(ptr::from_mut(self.slice), self.count, &self.datatype)
    }
}

// SAFETY: it holds such a borrow.
unsafe impl<'a, T> Data<'a> for View<&'a [T]> {}
// SAFETY: it holds such a borrow.
unsafe impl<'a, T> DataMut<'a> for View<&'a mut [T]> {}
impl<S, B: Of<S>> Of<S> for View<B> {}
