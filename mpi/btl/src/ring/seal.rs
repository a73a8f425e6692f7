//! How a consumer knows that a cell, or a producer that a credit, has arrived whole.

use core::ptr::NonNull;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::geometry::{Geometry, INLINE_BYTES, Position};
use super::sum::Sum;
use crate::MatchHeader;
use crate::sync::{AtomicU32, Ordering};

pub(super) const LABEL: usize = size_of::<MatchHeader>();

/// The way in which cells are published.
pub trait Publish {
    /// Whether cells carry a checksum.
    const CHECKSUM: bool;
}

/// A key as a ring keeps it: mixed, so that keys which are alike, or zero, seal nothing alike.
pub(super) const fn mixed(key: u32) -> u32 {
    (key ^ 0xDAE0_D664).wrapping_mul(0x9E37_79B1)
}

/// The mark of the cell at `at`, in a ring whose key is `key`.
#[inline]
pub(super) fn lap<S: Publish>(geometry: Geometry, key: u32, at: Position) -> u8 {
    geometry.lap(at) ^ if S::CHECKSUM { key as u8 } else { 0 }
}

/// For coherent memory: the header is stored last, with release ordering.
#[derive(Debug)]
pub enum Coherent {}

impl Publish for Coherent {
    const CHECKSUM: bool = false;
}

/// For links, where the bytes of a packet land in any order: a cell counts once its checksum holds.
#[derive(Debug)]
pub enum Checksummed {}

impl Publish for Checksummed {
    const CHECKSUM: bool = true;
}

/// A cell, as words that may change while they are read.
#[repr(C)]
pub(super) struct Cell {
    pub header: AtomicU32,
    pub checksum: AtomicU32,
    inline: [AtomicU32; INLINE_BYTES as usize / 4],
}

impl Cell {
    /// # Safety
    /// `offset` must be that of a cell in `image`, which must outlive `'a`.
    #[inline]
    pub unsafe fn at<'a>(image: NonNull<u8>, offset: u32) -> &'a Self {
        // SAFETY: cells are aligned and in bounds, and any bytes are valid atomics.
        unsafe { image.add(offset as usize).cast().as_ref() }
    }

    /// Covers the position too, so that no cell of an earlier lap or rail can pass for this one.
    /// Inlined, it would cost an A15 more in spills than the call does.
    #[inline(never)]
    pub fn sum(&self, key: u32, cells: u32, header: Header) -> u32 {
        let add = |sum: Sum, word: &AtomicU32| sum.add(word.load(Ordering::Relaxed));
        let sum = Sum::new(key).add(cells).add(header.0);
        // Nearly every fragment starts with a label, which then needs no loop.
        let (label, rest) = self.inline.split_at(LABEL / 4);
        let len = header.len() as usize;
        let sum = if (LABEL..=INLINE_BYTES as usize).contains(&len) {
            rest[..(len - LABEL + 3) >> 2].iter().fold(label.iter().fold(sum, add), add)
        } else {
            label[..if len < LABEL { len.div_ceil(4) } else { 1 }].iter().fold(sum, add)
        };
        sum.finish()
    }

    /// Where the cell of a long fragment keeps the [`checksum`] of its body.
    pub fn body_sum(&self) -> &AtomicU32 {
        &self.inline[0]
    }
}

/// The first word of a cell.
#[derive(Clone, Copy)]
pub(super) struct Header(pub u32);

impl Header {
    #[inline]
    pub const fn new(lap: u8, len: u32) -> Self {
        Self(len << 8 | lap as u32)
    }

    #[inline]
    pub const fn lap(self) -> u8 {
        self.0 as u8
    }

    #[inline]
    pub const fn len(self) -> u32 {
        self.0 >> 8
    }
}

/// A consumer's word on how much it has taken. Each one supersedes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Credit {
    word: u32,
    checksum: u32,
}

impl Credit {
    /// A credit that frees nothing, wherever its producer stands.
    pub const NONE: Self = Self { word: 0, checksum: !Sum::new(0).finish() };

    /// The credit whose [`Credit::word`] is `word`.
    #[inline]
    pub const fn from_word(word: u32) -> Self {
        Self { word, checksum: Sum::new(word).finish() }
    }

    /// The credit without its checksum, for memory where a word cannot tear. 0 frees nothing.
    #[inline]
    pub const fn word(self) -> u32 {
        self.word
    }

    pub(super) const fn up_to(taken: Position) -> Self {
        Self::from_word(taken.cells << 16 | taken.lines & 0xFFFF)
    }

    /// The position meant, which lies less than 2^16 behind `sent`; `None` if the credit is torn.
    #[inline]
    pub(super) fn position(self, sent: Position) -> Option<Position> {
        let widen = |low: u32, near: u32| near.wrapping_sub(near.wrapping_sub(low) & 0xFFFF);
        (self == Self::from_word(self.word)).then(|| Position {
            cells: widen(self.word >> 16, sent.cells),
            lines: widen(self.word, sent.lines),
        })
    }
}
