//! The seeded choices of the randomised tests.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

/// A random number generator that gives the same numbers on 32 and 64 bits.
pub struct Rng(SplitMix64);

impl Rng {
    /// The generator for `seed`.
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64::seed_from_u64(seed))
    }

    /// A number in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    /// A length whose order of magnitude is as likely as any other.
    pub fn length(&mut self, longest: usize) -> usize {
        let bits = 1 + self.below(longest.ilog2() as usize + 1);
        (1 + self.below(1 << bits)).min(longest)
    }
}
