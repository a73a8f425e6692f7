//! Ranks and tags as arguments, and the status of a message.

use super::Element;
use crate::{ANY_SOURCE, ANY_TAG, PROC_NULL};

/// As the source or the tag of a receive, the wildcard: `MPI_ANY_SOURCE` or `MPI_ANY_TAG`.
#[doc(alias = "MPI_ANY_SOURCE", alias = "MPI_ANY_TAG")]
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Where a message goes: a rank, or an `Option` of a rank. `None` is `MPI_PROC_NULL`, and sends
/// nothing.
#[doc(alias = "MPI_PROC_NULL")]
#[derive(Clone, Copy, Debug)]
pub struct Destination(pub(super) i32);

/// Where a message comes from: a rank, [`Any`], or an `Option` of a rank. `None` is
/// `MPI_PROC_NULL`, and receives nothing.
#[derive(Clone, Copy, Debug)]
pub struct Source(pub(super) i32);

/// The tag that a receive takes: a number, or [`Any`].
#[derive(Clone, Copy, Debug)]
pub struct Tag(pub(super) i32);

/// Converts a rank for the untyped layer. A rank that is too large stays too large, so that layer
/// refuses it.
#[inline]
pub(super) fn narrow(rank: usize) -> i32 {
    rank.try_into().unwrap_or(i32::MAX)
}

macro_rules! conversions {
    ($($target:ident: $from:ty = $convert:expr;)+) => {$(
        impl From<$from> for $target {
            #[inline]
            fn from(value: $from) -> Self {
                let convert: fn($from) -> i32 = $convert;
                Self(convert(value))
            }
        }
    )+};
}

conversions! {
    Destination: usize = narrow;
    Destination: Option<usize> = |rank| rank.map_or(PROC_NULL, narrow);
    Source: usize = narrow;
    Source: Option<usize> = |rank| rank.map_or(PROC_NULL, narrow);
    Source: Any = |_| ANY_SOURCE;
    // A negative tag must be refused, and not taken for the wildcard.
    Tag: i32 = |tag| if tag == ANY_TAG { i32::MIN } else { tag };
    Tag: Any = |_| ANY_TAG;
}

macro_rules! numbers {
    ($($type:ident)+) => {$(
        /// The number that C programs use.
        impl From<$type> for i32 {
            fn from($type(number): $type) -> Self {
                number
            }
        }
    )+};
}

numbers!(Destination Source Tag);

/// The sender, tag and size of a message: an `MPI_Status`.
#[doc(alias = "MPI_Status")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub(super) crate::Status);

impl Status {
    /// The sender's rank (`MPI_SOURCE`), unless nothing was received.
    #[doc(alias = "MPI_SOURCE")]
    pub fn source(&self) -> Option<usize> {
        self.0.source.try_into().ok()
    }

    /// The message's tag (`MPI_TAG`), unless nothing was received.
    #[doc(alias = "MPI_TAG")]
    pub fn tag(&self) -> Option<i32> {
        (self.0.tag >= 0).then_some(self.0.tag)
    }

    /// The message's size, in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// How many values of `T` the message holds, if that is a whole number (`MPI_Get_count`).
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T: Element>(&self) -> Option<usize> {
        let items = usize::try_from(T::datatype().count_in(self.0.size)?).ok()?;
        items.is_multiple_of(T::ITEMS).then(|| items / T::ITEMS.max(1))
    }

    /// Whether the operation was cancelled before it had any effect (`MPI_Test_cancelled`).
    #[doc(alias = "MPI_Test_cancelled")]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled
    }
}
