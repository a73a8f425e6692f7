//! Derived datatypes that cannot reach outside their slice.

use core::marker::PhantomData;
use core::ptr;

use super::data::{Lend, Lent, buffer};
use super::element::whole;
use super::{Data, DataMut, Element, Of};
use crate::datatype::{Constructor, Darray, Subarray};
use crate::{Buffer, Datatype, Result, ensure};

/// A derived datatype: which elements of a slice of `T` a message carries, and in what order. It
/// needs no `MPI_Type_commit`.
///
/// Each method repeats the layout that it is called on, and measures in that layout's extents.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// // Column 1 of a matrix with 3 rows of 4.
/// let matrix: Vec<i32> = (0..12).collect();
/// let column = Layout::<i32>::element().strided(3, 1, 4)?;
/// let (me, mut copy) = (world.rank(), [0; 3]);
/// world.run(Call::exchange(column.of(&matrix[1..]), me, &mut copy, me, 0))?;
/// assert_eq!(copy, [1, 5, 9]);
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Type_commit")]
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

    /// A layout from any [`Datatype`]. Such a type could name padding, so `T` must have none.
    pub fn from_datatype(datatype: Datatype) -> Result<Self> {
        let padding = size_of::<T>() as u64 - T::datatype().size() * T::ITEMS as u64;
        ensure!(
            padding == 0,
            Type,
            "the element has {padding} bytes of padding, but must have none"
        );
        Ok(Self(datatype, PhantomData))
    }

    /// The layout as an untyped [`Datatype`].
    pub fn datatype(&self) -> &Datatype {
        &self.0
    }

    fn derive(&self, constructor: impl FnOnce(Datatype) -> Constructor) -> Result<Self> {
        Ok(Self(Datatype::new(constructor(self.0.clone()))?, PhantomData))
    }

    /// `count` copies, end to end (`MPI_Type_contiguous`).
    #[doc(alias = "MPI_Type_contiguous")]
    pub fn repeated(&self, count: usize) -> Result<Self> {
        self.derive(|of| Constructor::Contiguous { count: signed(count), of })
    }

    /// `count` blocks of `length` copies, whose starts are `stride` apart (`MPI_Type_vector`).
    #[doc(alias = "MPI_Type_vector")]
    pub fn strided(&self, count: usize, length: usize, stride: usize) -> Result<Self> {
        let [count, length, stride] = [count, length, stride].map(signed);
        self.derive(|of| Constructor::Vector { count, length, stride, of })
    }

    /// A block of copies for each range of indices (`MPI_Type_indexed`).
    #[doc(alias = "MPI_Type_indexed")]
    pub fn indexed(
        &self,
        blocks: impl IntoIterator<Item = core::ops::Range<usize>>,
    ) -> Result<Self> {
        let (lengths, displacements) =
            blocks.into_iter().map(|block| (signed(block.len()), signed(block.start))).unzip();
        self.derive(|of| Constructor::Indexed { lengths, displacements, of })
    }

    /// A rectangular block of an array of copies (`MPI_Type_create_subarray`).
    #[doc(alias = "MPI_Type_create_subarray")]
    pub fn subarray(&self, shape: Subarray) -> Result<Self> {
        self.derive(|of| Constructor::Subarray { shape, of })
    }

    /// One process's share of a distributed array of copies (`MPI_Type_create_darray`).
    #[doc(alias = "MPI_Type_create_darray")]
    pub fn distributed(&self, shape: Darray) -> Result<Self> {
        self.derive(|of| Constructor::Darray { shape, of })
    }

    /// The same elements, with an extent of `elements`, so that copies may interleave
    /// (`MPI_Type_create_resized`).
    #[doc(alias = "MPI_Type_create_resized")]
    pub fn with_extent(&self, elements: usize) -> Result<Self> {
        let extent = signed(elements).saturating_mul(size_of::<T>() as i64);
        self.derive(|of| Constructor::Resized { lower_bound: 0, extent, of })
    }

    /// One copy laid over `slice`, to send from.
    pub fn of<'a>(&self, slice: &'a [T]) -> View<&'a [T]> {
        View { slice, count: 1, datatype: self.0.clone() }
    }

    /// One copy laid over `slice`, to receive into.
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
    /// `count` copies instead of one, each an extent after the last: the `count` argument in C. A
    /// gather or a scatter gives each rank whole copies.
    pub fn times(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// The slice that the view was laid over.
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
