//! The checksum of everything that crosses a link.

use core::ops::Range;
use core::ptr;

use super::lanes::{BLOCK, Lanes};

/// `MULTIPLIER * 2^32 - 1` is a safe prime.
pub(super) const MULTIPLIER: u32 = 0x9E37_91F5;

const SEED: u32 = 0x6B32_6D70;

/// A running checksum: the words so far, as a polynomial modulo that prime.
///
/// It multiplies with carry, which is one `umaal` for each word on an A15. Without the carry, a
/// wrong top byte would change only eight bits, and a wrong byte in the next word could undo that.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Sum {
    low: u32,
    carry: u32,
}

impl Sum {
    #[inline(always)]
    pub const fn new(key: u32) -> Self {
        Self { low: key, carry: SEED }
    }

    #[inline(always)]
    pub const fn add(self, word: u32) -> Self {
        let wide = self.low as u64 * MULTIPLIER as u64 + self.carry as u64 + word as u64;
        Self { low: wide as u32, carry: (wide >> 32) as u32 }
    }

    /// Two more steps, because the last word reaches the carry only in the first of them.
    #[inline(always)]
    pub const fn finish(self) -> u32 {
        self.add(0).add(0).low
    }
}

/// The checksum of `bytes`.
pub fn checksum(key: u32, bytes: &[u8]) -> u32 {
    let (blocks, rest) = bytes.split_at(bytes.len() - bytes.len() % BLOCK);
    let mut sum = Sum::new(key);
    if !blocks.is_empty() {
        let mut lanes = Lanes::new();
        // SAFETY: these are whole blocks.
        unsafe { lanes.add::<false>(blocks.as_ptr(), ptr::null_mut(), blocks.len()) };
        sum = lanes.add_to(sum);
    }
    let (words, odd) = rest.as_chunks();
    finish(sum, words.iter().map(|&word| u32::from_le_bytes(word)), odd)
}

#[inline(always)]
fn finish(sum: Sum, words: impl Iterator<Item = u32>, odd: &[u8]) -> u32 {
    words.chain(odd.iter().map(|&byte| byte.into())).fold(sum, Sum::add).finish()
}

/// Cuts a `part` of a body in three: the bytes before its whole blocks, those blocks, and the rest.
pub(super) fn split(part: Range<usize>) -> [Range<usize>; 3] {
    let (start, end) = (part.start.next_multiple_of(BLOCK), part.end - part.end % BLOCK);
    if start < end { [part.start..start, start..end, end..part.end] } else { [part, 0..0, 0..0] }
}

/// The [`checksum`] of the `len` bytes at `body`, which a DMA engine may still be writing. The
/// `copied` blocks are summed as they are copied from `from` to `to`, one of which is their place in
/// the body.
///
/// # Safety
/// `body` must be aligned to a word, and readable up to the end of its last word. `copied` must be
/// the blocks that [`split`] gives for a part of it, and both pointers valid for so many bytes.
pub(super) unsafe fn checksum_copying(
    key: u32,
    (body, len): (*const u8, usize),
    copied: Range<usize>,
    (from, to): (*const u8, *mut u8),
) -> u32 {
    let (mut sum, blocks) = (Sum::new(key), len - len % BLOCK);
    if blocks > 0 {
        let mut lanes = Lanes::new();
        // SAFETY: the three ranges are whole blocks of the body, by the caller's promise.
        unsafe {
            lanes.add::<false>(body, ptr::null_mut(), copied.start);
            lanes.add::<true>(from, to, copied.len());
            lanes.add::<false>(body.add(copied.end), ptr::null_mut(), blocks - copied.end);
        }
        sum = lanes.add_to(sum);
    }
    // SAFETY: each word holds a byte of the body.
    let load = |index| u32::from_le(unsafe { body.cast::<u32>().add(index).read_volatile() });
    let last = if len.is_multiple_of(4) { 0 } else { load(len / 4) }.to_le_bytes();
    finish(sum, (blocks / 4..len / 4).map(load), &last[..len % 4])
}
