//! Where in the pool an extent goes.

use std::ops::Range;

use super::LARGEST_IDLE;

/// The parts of `pool` that none of `taken` covers, in order.
pub fn gaps<'a>(pool: &Range<u32>, taken: impl Iterator<Item = &'a Range<u32>>) -> Vec<Range<u32>> {
    let mut taken = Vec::from_iter(taken.cloned().chain(std::iter::once(pool.end..pool.end)));
    taken.sort_by_key(|extent| extent.start);
    let (mut gaps, mut from) = (Vec::new(), pool.start);
    for extent in taken {
        gaps.extend(Some(from..extent.start.min(pool.end)).filter(|gap| !gap.is_empty()));
        from = from.max(extent.end);
    }
    gaps
}

/// A place for `len` bytes. Large extents fill the pool from the bottom and the others from the
/// top, so that a small or idle one seldom splits the room that a large one needs.
pub fn choose(gaps: &[Range<u32>], len: u32) -> Option<Range<u32>> {
    let mut roomy = gaps.iter().filter(|gap| gap.end - gap.start >= len);
    match len > LARGEST_IDLE {
        true => roomy.next().map(|gap| gap.start..gap.start + len),
        false => roomy.next_back().map(|gap| gap.end - len..gap.end),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u32 = 1 << 20;

    #[test]
    fn extents_from_outside_the_pool_leave_no_gap_there() {
        let taken = [90..120, 300..400, 150..160, 0..10, 195..205];
        assert_eq!(gaps(&(100..200), taken.iter()), [120..150, 160..195]);
    }

    #[test]
    fn large_and_small_extents_start_from_opposite_ends() {
        let gaps = [0..50 * MIB, 100 * MIB..300 * MIB, 400 * MIB..500 * MIB, 600 * MIB..601 * MIB];
        assert_eq!(choose(&gaps, 100 * MIB), Some(100 * MIB..200 * MIB));
        assert_eq!(choose(&gaps, 8 * MIB), Some(492 * MIB..500 * MIB));
        assert_eq!(choose(&gaps, 201 * MIB), None);
    }
}
