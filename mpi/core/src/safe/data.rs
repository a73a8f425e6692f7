//! Borrowed memory as the argument of a call, so that address, count and type cannot disagree.

use alloc::vec::Vec;
use core::{ptr, slice};

use super::Element;
use crate::coll::Blocks;
use crate::{Buffer, Datatype, Result, error};

/// Elements that lie end to end: one value, an array, a slice or a vector.
pub trait Items {
    /// The elements' type.
    type Item: Element;

    /// The elements as a slice.
    fn items(&self) -> &[Self::Item];

    /// The elements as a slice.
    fn items_mut(&mut self) -> &mut [Self::Item];
}

macro_rules! items {
    ($($type:ty: $shared:expr, $unique:expr;)+) => {$(
        impl<T: Element> Items for $type {
            type Item = T;

            #[inline]
            fn items(&self) -> &[T] {
                $shared(self)
            }

            #[inline]
            fn items_mut(&mut self) -> &mut [T] {
                $unique(self)
            }
        }
    )+};
}

items! {
    T: slice::from_ref, slice::from_mut;
    [T]: AsRef::as_ref, AsMut::as_mut;
    Vec<T>: Vec::as_slice, Vec::as_mut_slice;
}

/// Something to send from, borrowed for `'a`: a reference to [`Items`], or a [`View`](super::View).
/// Where a collective says so, it may also be [`InPlace`] or [`Varied`].
///
/// # Safety
/// The memory must be borrowed for `'a`. Other crates have no need to implement this.
pub unsafe trait Data<'a>: Lend {}

/// Something to receive into, borrowed for `'a`: a `&mut` to [`Items`], or a
/// [`View`](super::View) of one. Where a collective says so, it may also be [`InPlace`] or [`Varied`].
///
/// # Safety
/// As for [`Data`], and the borrow must be unique. So safe code cannot claim that of a `&`:
///
/// ```compile_fail,E0200
/// # use k2mpi_core::{element, safe::*};
/// element! {
///     #[derive(Clone, Copy)]
///     struct Particle { mass: f64 }
/// }
/// impl<'a> DataMut<'a> for &Particle {}
/// ```
pub unsafe trait DataMut<'a>: Lend {}

/// Data made of `S`, or of arrays of it. A call's two buffers must agree on that.
pub trait Of<S> {}

/// Says that a rank's own data is already where the result goes (`MPI_IN_PLACE`).
#[doc(alias = "MPI_IN_PLACE")]
#[derive(Clone, Copy, Debug)]
pub struct InPlace;

/// A block for each partner of a collective, of any sizes and types. This gives the `v` and `w`
/// forms, such as `MPI_Gatherv` and `MPI_Alltoallw`.
///
/// It holds an iterator over [`Data`], or [`DataMut`]. If one rank uses it, all must.
#[derive(Clone, Debug)]
pub struct Varied<I>(pub I);

/// Turns a [`Data`] or a [`DataMut`] into untyped buffers. Other crates cannot name this trait.
pub trait Lend {
    /// The memory. The caller must hold the borrow for as long as it uses the result.
    fn lend(&mut self) -> Result<Lent>;
}

/// A buffer argument in untyped form.
pub enum Lent {
    One(Buffer),
    InPlace,
    Varied(Vec<Buffer>),
}

impl Lent {
    #[inline]
    pub(super) fn one(self) -> Result<Buffer> {
        self.or_in_place()?.ok_or_else(not_in_place)
    }

    #[inline]
    pub(super) fn or_in_place(self) -> Result<Option<Buffer>> {
        match self {
            Self::One(buffer) => Ok(Some(buffer)),
            Self::InPlace => Ok(None),
            Self::Varied(_) => {
                Err(error!(Buffer, "this argument is one block, and cannot be Varied"))
            }
        }
    }

    pub(super) fn blocks(self) -> Result<Blocks> {
        self.blocks_or_in_place().ok_or_else(not_in_place)
    }

    pub(super) fn blocks_or_in_place(self) -> Option<Blocks> {
        match self {
            Self::One(whole) => Some(Blocks::Even(whole)),
            Self::InPlace => None,
            Self::Varied(blocks) => Some(Blocks::Varied(blocks)),
        }
    }
}

fn not_in_place() -> crate::Error {
    error!(Buffer, "this argument cannot be InPlace")
}

/// `count` items of `datatype`, from the start of `items`.
///
/// # Safety
/// They must name only the fields of those elements, which must stay borrowed while the result is used.
#[inline]
pub(super) unsafe fn buffer<T>(
    items: *const [T],
    count: usize,
    datatype: &Datatype,
) -> Result<Buffer> {
    // Use the exposed address, so that a persistent call's buffer stays valid across reborrows of
    // its memory.
    let base = ptr::with_exposed_provenance_mut(items.expose_provenance());
    // SAFETY: passed on to the caller.
    unsafe { Buffer::typed(base, count, datatype) }
}

#[inline]
fn lend_all<T: Element>(items: *const [T]) -> Result<Lent> {
    // SAFETY: `Element` vouches for the datatype, and whoever calls `lend` for the borrow.
    unsafe { buffer(items, items.len().saturating_mul(T::ITEMS), T::datatype()) }.map(Lent::One)
}

impl<I: Items + ?Sized> Lend for &I {
    #[inline]
    fn lend(&mut self) -> Result<Lent> {
        lend_all(I::items(self))
    }
}

impl<I: Items + ?Sized> Lend for &mut I {
    #[inline]
    fn lend(&mut self) -> Result<Lent> {
        lend_all(ptr::from_mut(I::items_mut(self)))
    }
}

impl Lend for InPlace {
    fn lend(&mut self) -> Result<Lent> {
        Ok(Lent::InPlace)
    }
}

impl<I: Iterator<Item: Lend>> Lend for Varied<I> {
    fn lend(&mut self) -> Result<Lent> {
        (&mut self.0).map(|mut block| block.lend()?.one()).collect::<Result<_>>().map(Lent::Varied)
    }
}

// SAFETY: it is such a borrow.
unsafe impl<'a, I: Items + ?Sized> Data<'a> for &'a I {}
// SAFETY: it is such a borrow.
unsafe impl<'a, I: Items + ?Sized> DataMut<'a> for &'a mut I {}
// SAFETY: it has no memory.
unsafe impl Data<'_> for InPlace {}
// SAFETY: it has no memory.
unsafe impl DataMut<'_> for InPlace {}
// SAFETY: each block vouches for itself.
unsafe impl<'a, I: Iterator<Item: Data<'a>>> Data<'a> for Varied<I> {}
// SAFETY: each block vouches for itself.
unsafe impl<'a, I: Iterator<Item: DataMut<'a>>> DataMut<'a> for Varied<I> {}

impl<I: Items + ?Sized> Of<<I::Item as Element>::Scalar> for &I {}
impl<I: Items + ?Sized> Of<<I::Item as Element>::Scalar> for &mut I {}
impl<S> Of<S> for InPlace {}
impl<S, I: Iterator<Item: Of<S>>> Of<S> for Varied<I> {}
