//! The checksum's inner loop, which can copy the bytes as it reads them.
//!
//! One multiplication with carry for each word would make an A15 slower than its memory. So each
//! *block* of 32 words is first reduced to four: the weighted sums, in 64 bits, of its even words
//! and of its odd words. Each of the four then goes into a [`Sum`] of its own, a *lane*. With NEON
//! that takes 34 instructions a block, the copy included.

use super::sum::Sum;

/// The bytes of a block.
pub(super) const BLOCK: usize = 128;

/// Primes of 32 bits. In a weighted sum, no change to one word is lost, and changes to two cancel
/// about once in 2^64. These were also chosen so that no changes to the same byte of three words
/// cancel, and none to the top bits of any number of words.
#[rustfmt::skip]
static WEIGHTS: [u32; BLOCK / 8] = [
    0x96AA_1E2F, 0xEECF_923D, 0xAF5B_C5B5, 0xF815_C66B,
    0xE42C_E945, 0xE189_2A35, 0x8431_8B7B, 0xB657_EB23,
    0xE65B_1ADD, 0x8747_6461, 0x9E5D_BCF9, 0x9C55_5FB5,
    0xB2A9_2ACB, 0x9705_5309, 0xAC6B_D2D7, 0xFF4C_78D9,
];

/// The running checksum of some blocks.
#[repr(C)]
pub(super) struct Lanes([Sum; 4]);

impl Lanes {
    pub const fn new() -> Self {
        Self([Sum::new(0); 4])
    }

    /// Adds the lanes to `sum`.
    pub fn add_to(self, sum: Sum) -> Sum {
        self.0.into_iter().map(Sum::finish).fold(sum, Sum::add)
    }

    /// Adds the blocks in the `len` bytes at `from`. If `COPY`, it also stores them at `to`. Each
    /// byte is loaded once, so what is stored is what was summed.
    ///
    /// # Safety
    /// `len` must be a multiple of [`BLOCK`], and the pointers in use valid for so many bytes. They
    /// may change meanwhile only if `from` is aligned to a word.
    #[inline(never)]
    pub unsafe fn add<const COPY: bool>(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            cfg_select! {
                target_arch = "arm" => self.add_with_neon::<COPY>(from, to, len),
                _ => self.add_portably::<COPY>(from, to, len),
            }
        }
    }

    /// # Safety
    /// As for [`Self::add`].
    #[cfg(any(test, not(target_arch = "arm")))]
    unsafe fn add_portably<const COPY: bool>(&mut self, from: *const u8, to: *mut u8, len: usize) {
        for block in (0..len).step_by(BLOCK) {
            let mut sums = [0_u64; 2];
            for index in 0..BLOCK / 4 {
                // SAFETY: the word lies within `len` bytes, and is aligned if it may change.
                let word = unsafe {
                    let at = from.add(block).cast::<u32>().add(index);
                    let is_aligned = from.cast::<u32>().is_aligned();
                    let word = if is_aligned { at.read_volatile() } else { at.read_unaligned() };
                    if COPY {
                        to.add(block).cast::<u32>().add(index).write_unaligned(word);
                    }
                    word
                };
                let product = u64::from(u32::from_le(word)) * u64::from(WEIGHTS[index / 2]);
                sums[index % 2] = sums[index % 2].wrapping_add(product);
            }
            let words = sums.map(|sum| [sum as u32, (sum >> 32) as u32]);
            self.0 = core::array::from_fn(|lane| self.0[lane].add(words.as_flattened()[lane]));
        }
    }

    /// Loads and stores of bytes take any alignment. The source is prefetched four blocks ahead,
    /// which is about one miss to DDR. The target is not: an A15 that sees whole lines being
    /// written does not fetch them.
    ///
    /// # Safety
    /// As for [`Self::add`].
    #[cfg(target_arch = "arm")]
    #[inline(always)]
    unsafe fn add_with_neon<const COPY: bool>(&mut self, from: *const u8, to: *mut u8, len: usize) {
        if len == 0 {
            return;
        }
        // SAFETY: the caller's promise. A prefetch never faults, and only registers that a C
        // function may change are used.
        unsafe {
            core::arch::asm!(
                ".fpu neon-vfpv4",
                "vldm {weights}, {{d0-d7}}",
                "vld2.32 {{d26-d29}}, [{lanes}]", // q13 has the low words, q14 the carries
                "vdup.32 d30, {multiplier}",
                "2:",
                "vld1.8 {{d16-d19}}, [{from}]!",
                "vld1.8 {{d20-d23}}, [{from}]!",
                "pld [{from}, #448]",
                "vmull.u32 q12, d16, d0[0]",
                "vmlal.u32 q12, d17, d0[1]",
                "vmlal.u32 q12, d18, d1[0]",
                "vmlal.u32 q12, d19, d1[1]",
                "vmlal.u32 q12, d20, d2[0]",
                "vmlal.u32 q12, d21, d2[1]",
                "vmlal.u32 q12, d22, d3[0]",
                "vmlal.u32 q12, d23, d3[1]",
                ".if {copy}",
                "vst1.8 {{d16-d19}}, [{to}]!",
                "vst1.8 {{d20-d23}}, [{to}]!",
                ".endif",
                "vld1.8 {{d16-d19}}, [{from}]!",
                "vld1.8 {{d20-d23}}, [{from}]!",
                "pld [{from}, #448]",
                "vmlal.u32 q12, d16, d4[0]",
                "vmlal.u32 q12, d17, d4[1]",
                "vmlal.u32 q12, d18, d5[0]",
                "vmlal.u32 q12, d19, d5[1]",
                "vmlal.u32 q12, d20, d6[0]",
                "vmlal.u32 q12, d21, d6[1]",
                "vmlal.u32 q12, d22, d7[0]",
                "vmlal.u32 q12, d23, d7[1]",
                ".if {copy}",
                "vst1.8 {{d16-d19}}, [{to}]!",
                "vst1.8 {{d20-d23}}, [{to}]!",
                ".endif",
                // `Sum::add`, in each lane.
                "vaddl.u32 q8, d28, d24",
                "vaddl.u32 q14, d29, d25",
                "vmlal.u32 q8, d26, d30",
                "vmlal.u32 q14, d27, d30",
                "vuzp.32 q8, q14",
                "vmov q13, q8",
                "subs {len}, {len}, #128",
                "bne 2b",
                "vst2.32 {{d26-d29}}, [{lanes}]",
                copy = const COPY as u8,
                weights = in(reg) WEIGHTS.as_ptr(),
                lanes = in(reg) self,
                multiplier = in(reg) super::sum::MULTIPLIER,
                from = inout(reg) from => _,
                to = inout(reg) to => _,
                len = inout(reg) len => _,
                out("q0") _, out("q1") _, out("q2") _, out("q3") _,
                out("q8") _, out("q9") _, out("q10") _, out("q11") _,
                out("q12") _, out("q13") _, out("q14") _, out("q15") _,
                options(nostack),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An ARM rank may have a peer that is not one, on the model.
    #[test]
    fn every_processor_gives_the_same_sum_and_copy_at_any_alignment() {
        let bytes: [u8; 400] = core::array::from_fn(|at| !((at * at / 7) as u8));
        for (from, to) in (0..8).flat_map(|from| (0..8).map(move |to| (from, to))) {
            let (source, mut copy) = (&bytes[from..][..3 * BLOCK], [0; 400]);
            let mut lanes = [Lanes::new(), Lanes::new(), Lanes::new()];
            // SAFETY: three blocks fit in both.
            unsafe {
                lanes[0].add_portably::<false>(source.as_ptr(), copy.as_mut_ptr(), source.len());
                lanes[1].add::<false>(source.as_ptr(), copy.as_mut_ptr(), source.len());
                lanes[2].add::<true>(source.as_ptr(), copy[to..].as_mut_ptr(), source.len());
            }
            let sums = lanes.map(|it| it.add_to(Sum::new(0)).finish());
            assert_eq!(sums, [sums[0]; 3]);
            let mut expected = [0; 400];
            expected[to..][..source.len()].copy_from_slice(source);
            assert_eq!(copy, expected);
        }
    }
}
