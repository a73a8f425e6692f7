//! The layout of a ring's buffer. Both ends compute every offset alike, so none is ever sent.

use core::ops::Range;

/// The size of a cell, and the alignment of a buffer and of each fragment in its body.
pub const LINE: u32 = 64;

/// The longest fragment that fits in its cell.
pub const INLINE_BYTES: u32 = LINE - CELL_HEADER;

pub(super) const CELL_HEADER: u32 = 8;

/// The size of a [`Summary`](super::Summary).
pub(super) const SUMMARY_WORDS: u32 = 6;

/// The size of a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    cells: u32,
    body_lines: u32,
}

impl Geometry {
    /// A ring of `cells` cells and a body of `body_bytes`. Both must be powers of two: from 4 to
    /// 32,768 cells, and from 1 KiB to 2 MiB.
    pub const fn new(cells: u32, body_bytes: u32) -> Option<Self> {
        const fn fits(count: u32, least: u32) -> bool {
            // A credit counts cells and body lines in 16 bits each.
            count.is_power_of_two() && least <= count && count <= 1 << 15
        }
        let body_lines = body_bytes / LINE;
        if fits(cells, 4) && fits(body_lines, 16) && body_bytes.is_power_of_two() {
            Some(Self { cells, body_lines })
        } else {
            None
        }
    }

    /// The size of the ring's buffer.
    pub const fn buffer_bytes(self) -> u32 {
        (self.cells + self.body_lines) * LINE
    }

    /// The longest fragment: a quarter of the body. That always fits an empty ring, even with a
    /// credit still withheld and lines skipped at the wrap.
    pub const fn max_fragment(self) -> u32 {
        self.body_lines * LINE / 4
    }

    /// The offset of the cell at `at`.
    #[inline]
    pub(super) const fn cell(self, at: Position) -> u32 {
        (at.cells & (self.cells - 1)) * LINE
    }

    /// The phase of the cell at `at`. It differs on each pass, and starts at 1 since new memory is
    /// 0.
    #[inline]
    pub(super) const fn phase(self, at: Position) -> u8 {
        ((at.cells >> self.cells.trailing_zeros()) as u8).wrapping_add(1)
    }

    /// Places a fragment at `at`: the offset of its bytes, and the position after it.
    #[inline]
    pub(super) const fn place(self, at: Position, len: u32) -> (u32, Position) {
        let cells = at.cells.wrapping_add(1);
        if len <= INLINE_BYTES {
            return (self.cell(at) + CELL_HEADER, Position { cells, lines: at.lines });
        }
        let lines = len.div_ceil(LINE);
        let line = at.lines & (self.body_lines - 1);
        let to_end = self.body_lines - line;
        let (skipped, line) = if lines <= to_end { (0, line) } else { (to_end, 0) };
        let after = Position { cells, lines: at.lines.wrapping_add(skipped + lines) };
        ((self.cells + line) * LINE, after)
    }

    /// Whether the ring can hold all that lies between `from` and `to`.
    #[inline]
    pub(super) const fn holds(self, from: Position, to: Position) -> bool {
        let (cells, lines) = to.since(from);
        cells <= self.cells && lines <= self.body_lines
    }

    /// Whether the ring can hold one more cell than lies between `from` and `to`.
    #[inline]
    pub(super) const fn has_cell_for(self, from: Position, to: Position) -> bool {
        to.since(from).0 < self.cells
    }

    /// Whether enough has been consumed between `from` and `to` to return a credit.
    #[inline]
    pub(super) const fn is_worth_credit(self, from: Position, to: Position) -> bool {
        self.has_cells_for_credit(from, to) || to.since(from).1 >= self.body_lines / 4
    }

    /// As [`Self::is_worth_credit`], counting only cells.
    #[inline]
    pub(super) const fn has_cells_for_credit(self, from: Position, to: Position) -> bool {
        to.since(from).0 >= self.cells / 2
    }

    /// What a fragment of `len` bytes at `at` occupies.
    #[inline]
    pub(super) fn extent(self, at: Position, len: u32) -> Extent {
        let (cell, (start, _)) = (self.cell(at), self.place(at, len));
        if len <= INLINE_BYTES {
            Extent { cell: cell..start + len.next_multiple_of(4), body: None }
        } else {
            Extent {
                cell: cell..cell + CELL_HEADER + 4 * SUMMARY_WORDS,
                body: Some(start..start + len),
            }
        }
    }
}

/// A point in the stream of fragments: the cells and body lines used so far. Both counts wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub cells: u32,
    pub lines: u32,
}

impl Position {
    #[inline]
    pub const fn since(self, earlier: Self) -> (u32, u32) {
        (self.cells.wrapping_sub(earlier.cells), self.lines.wrapping_sub(earlier.lines))
    }
}

/// The byte ranges of a ring's buffer that hold one fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The used part of its cell, in whole words. The cell announces the fragment, so it is sent
    /// last.
    pub cell: Range<u32>,
    /// Its bytes, if they did not fit in the cell.
    pub body: Option<Range<u32>>,
}
