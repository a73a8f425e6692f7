//! Whom a message is for or from, and what is known of one that came.

use super::Element;
use crate::{ANY_SOURCE, ANY_TAG, PROC_NULL};

/// As the source or the tag of a receive: any at all.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Where a message goes: a rank, or an `Option` of one, where `None` sends nothing.
#[derive(Clone, Copy, Debug)]
pub struct Destination(pub(super) i32);

/// Where a message comes from: a rank, [`Any`], or an `Option`, where `None` receives nothing.
#[derive(Clone, Copy, Debug)]
pub struct Source(pub(super) i32);

/// The tag that a receive takes: a number, or [`Any`].
#[derive(Clone, Copy, Debug)]
pub struct Tag(pub(super) i32);

/// A rank for the untyped layer. One too large stays too large, for that to refuse.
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

/// What is known of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub(super) crate::Status);

impl Status {
    /// The sender's rank, unless nothing was received.
    pub fn source(&self) -> Option<usize> {
        self.0.source.try_into().ok()
    }

    /// The message's tag, unless nothing was received.
    pub fn tag(&self) -> Option<i32> {
        (self.0.tag >= 0).then_some(self.0.tag)
    }

    /// The message's size, in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// How many values of `T` it holds, if that is a whole number.
    pub fn count<T: Element>(&self) -> Option<usize> {
        let items = usize::try_from(T::datatype().count_in(self.0.size)?).ok()?;
        items.is_multiple_of(T::ITEMS).then(|| items / T::ITEMS.max(1))
    }

    /// Whether the operation was cancelled before it did anything.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled
    }
}
