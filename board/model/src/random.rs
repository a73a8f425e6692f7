//! The seeded generator behind every delay, tear and eviction.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

/// What SplitMix64 adds to its state for each number.
const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// The next number below `bound`. The generator's `state` is a plain word, because it lives in the
/// file that the model's processes share.
pub fn below(state: &mut u64, bound: u32) -> u32 {
    let number = SplitMix64::seed_from_u64(*state).next_u64();
    *state = state.wrapping_add(STEP);
    (((number >> 32) * u64::from(bound)) >> 32) as u32
}
