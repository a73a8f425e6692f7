//! The formats of a cell and a credit, and how their reader knows that they have arrived whole.

use core::ptr::NonNull;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::geometry::{Geometry, INLINE_BYTES, Position, SUMMARY_WORDS};
use super::sum::Sum;
use crate::MatchHeader;
use crate::sync::{AtomicU32, Ordering};

pub(super) const MATCH_HEADER: usize = size_of::<MatchHeader>();

/// How a producer publishes cells.
pub trait Publish {
    /// Whether cells carry a checksum.
    const CHECKSUM: bool;
}

/// Hashes a ring's key, so that similar keys, or a key of zero, give unrelated checksums and
/// phases.
pub(super) const fn hash_key(key: u32) -> u32 {
    (key ^ 0xDAE0_D664).wrapping_mul(0x9E37_79B1)
}

/// The phase of the cell at `at`. A checksummed ring varies it by its `key`.
#[inline]
pub(super) fn phase<S: Publish>(geometry: Geometry, key: u32, at: Position) -> u8 {
    geometry.phase(at) ^ if S::CHECKSUM { key as u8 } else { 0 }
}

/// For coherent memory: the header is stored last, with release ordering.
#[derive(Debug)]
pub enum Coherent {}

impl Publish for Coherent {
    const CHECKSUM: bool = false;
}

/// For links, where the bytes of a packet land in any order: a cell is valid once its checksum is.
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
    /// `offset` must be that of a cell in `buffer`, which must outlive `'a`.
    #[inline]
    pub unsafe fn at<'a>(buffer: NonNull<u8>, offset: u32) -> &'a Self {
        // SAFETY: cells are aligned and in bounds, and any bytes are valid atomics.
        unsafe { buffer.add(offset as usize).cast().as_ref() }
    }

    /// The cell's checksum. It covers the key and the position, so that a cell of an earlier pass
    /// or of another rail cannot pass for this one. Inlined, it would cost an A15 more in spills
    /// than the call does.
    #[inline(never)]
    pub fn sum(&self, key: u32, cells: u32, header: CellHeader) -> u32 {
        self.add_up(key, cells, header)
    }

    /// As [`Self::sum`], with no call and no loop if the fragment has `likely_len` bytes.
    #[inline(always)]
    pub fn sum_expecting(
        &self,
        likely_len: usize,
        key: u32,
        cells: u32,
        header: CellHeader,
    ) -> u32 {
        match header.len() as usize == likely_len {
            true => self.add_up(key, cells, header),
            false => self.sum(key, cells, header),
        }
    }

    #[inline(always)]
    fn add_up(&self, key: u32, cells: u32, header: CellHeader) -> u32 {
        let add = |sum: Sum, word: &AtomicU32| sum.add(word.load(Ordering::Relaxed));
        let sum = Sum::new(key).add(cells).add(header.0);
        // Nearly every fragment starts with a match header, which then needs no loop.
        let (head, rest) = self.inline.split_at(MATCH_HEADER / 4);
        let len = header.len() as usize;
        let sum = if (MATCH_HEADER..=INLINE_BYTES as usize).contains(&len) {
            rest[..(len - MATCH_HEADER + 3) >> 2].iter().fold(head.iter().fold(sum, add), add)
        } else {
            let words = if len < MATCH_HEADER { len.div_ceil(4) } else { SUMMARY_WORDS as usize };
            self.inline[..words].iter().fold(sum, add)
        };
        sum.finish()
    }

    /// What the cell of a long fragment says of its body.
    pub fn summary(&self) -> Summary {
        let word = |index: usize| self.inline[index].load(Ordering::Relaxed);
        zerocopy::transmute!(core::array::from_fn::<_, { SUMMARY_WORDS as usize }, _>(word))
    }

    pub fn set_summary(&self, summary: Summary) {
        let words: [u32; SUMMARY_WORDS as usize] = zerocopy::transmute!(summary);
        self.inline.iter().zip(words).for_each(|(at, word)| at.store(word, Ordering::Relaxed));
    }
}

/// What the cell of a long fragment holds. The cell's checksum covers it, so it can be trusted before
/// the body has been read.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Summary {
    pub(super) body_sum: u32,
    /// The fragment's first bytes.
    pub head: MatchHeader,
    /// Its last bytes.
    pub tail: [u8; 4],
}

/// The first word of a cell.
#[derive(Clone, Copy)]
pub(super) struct CellHeader(pub u32);

impl CellHeader {
    #[inline]
    pub const fn new(phase: u8, len: u32) -> Self {
        Self(len << 8 | phase as u32)
    }

    #[inline]
    pub const fn phase(self) -> u8 {
        self.0 as u8
    }

    #[inline]
    pub const fn len(self) -> u32 {
        self.0 >> 8
    }
}

/// How many cells and body lines a consumer has released. The counts are cumulative, so each credit
/// supersedes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Credit {
    word: u32,
    checksum: u32,
}

impl Credit {
    /// A credit with a wrong checksum, which every producer ignores.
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

    /// The full position that the credit stands for, which is less than 2^16 behind `sent`. `None`
    /// if the credit is torn.
    #[inline]
    pub(super) fn position(self, sent: Position) -> Option<Position> {
        let widen = |low: u32, near: u32| near.wrapping_sub(near.wrapping_sub(low) & 0xFFFF);
        (self == Self::from_word(self.word)).then(|| Position {
            cells: widen(self.word >> 16, sent.cells),
            lines: widen(self.word, sent.lines),
        })
    }
}
