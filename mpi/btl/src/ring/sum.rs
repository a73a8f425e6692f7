//! The checksum of everything that crosses a link.

use core::sync::atomic::{AtomicU32, Ordering};

/// `MULTIPLIER * 2^32 - 1` is a safe prime.
const MULTIPLIER: u32 = 0x9E37_91F5;

const SEED: u32 = 0x6B32_6D70;

/// A running checksum: the words so far, as a polynomial modulo that prime.
///
/// It multiplies with carry, which is one `umaal` for each word on an A15. Without the carry, a
/// wrong top byte would change only eight bits, and a wrong byte in the next word could undo that.
#[derive(Clone, Copy)]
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
    let (words, odd) = bytes.as_chunks();
    sum_of(key, words, |&word| u32::from_le_bytes(word), odd)
}

/// The checksum of the first `len` bytes of `words`, which a DMA engine may still be writing.
pub(super) fn checksum_in_flight(key: u32, words: &[AtomicU32], len: usize) -> u32 {
    let load = |word: &AtomicU32| u32::from_le(word.load(Ordering::Relaxed));
    let (whole, last) = words.split_at(len / 4);
    let last = last.first().map_or(0, load).to_le_bytes();
    sum_of(key, whole, load, &last[..len % 4])
}

/// Sums in eight lanes, so that the multiplications overlap.
#[inline(always)]
fn sum_of<W>(key: u32, words: &[W], load: impl Fn(&W) -> u32, odd: &[u8]) -> u32 {
    let (rows, rest) = words.as_chunks::<8>();
    let mut sum = Sum::new(key);
    if !rows.is_empty() {
        let mut lanes = [Sum::new(0); 8];
        for row in rows {
            for (lane, word) in lanes.iter_mut().zip(row) {
                *lane = lane.add(load(word));
            }
        }
        sum = lanes.into_iter().map(Sum::finish).fold(sum, Sum::add);
    }
    rest.iter().map(load).chain(odd.iter().map(|&byte| byte.into())).fold(sum, Sum::add).finish()
}
