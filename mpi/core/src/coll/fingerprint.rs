//! Fingerprints: a hash of the arguments on which all ranks of a collective must agree.
//!
//! A fingerprint is part of each message's envelope, and of each step in shared memory. So ranks
//! whose calls differ exchange no data, and get an error instead of a wrong result.

use core::fmt;

use super::{Collective, Root};
use crate::{Error, error};

/// 2^32 over the golden ratio. Its small multiples lie far apart, even in their top bits alone.
const GOLDEN: u32 = 0x9E37_79B9;

/// Another odd number with its bits well mixed.
const MIXER: u32 = 0x85EB_CA6B;

/// A hash of a call's operation, root and reduction. Sizes are left out, since comparing them
/// directly gives a better error message. The default value stands for no call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(u32);

impl Fingerprint {
    /// The fingerprint of `call` at `rank`.
    #[inline]
    pub(super) fn of(call: &Collective, rank: usize) -> Self {
        use Collective::*;
        let (operation, root) = match call {
            Barrier => (1, None),
            Bcast { root, .. } => (2, Some(root)),
            Gather { root, .. } => (3, Some(root)),
            Scatter { root, .. } => (4, Some(root)),
            Allgather { .. } => (5, None),
            Alltoall { .. } => (6, None),
            Reduce { root, .. } => (7, Some(root)),
            Allreduce { .. } => (8, None),
            ReduceScatter { .. } => (9, None),
            Scan { .. } => (10, None),
            Exscan { .. } => (11, None),
            NeighborAllgather { .. } => (12, None),
            NeighborAlltoall { .. } => (13, None),
        };
        let root = match root {
            Some(Root::Rank(root)) => *root as u32,
            Some(Root::Caller) => rank as u32,
            _ => 0,
        };
        let reduction = call.reduction().map_or(0, |it| u32::from(it.code()));
        Self((operation | reduction << 4 | root << 15).wrapping_mul(GOLDEN))
    }

    /// Mixes in a `value` on which the ranks must also agree.
    #[inline]
    pub(super) fn with(self, value: u32) -> Self {
        Self(self.0.wrapping_add(value.wrapping_add(1).wrapping_mul(MIXER)))
    }

    /// Mixes in a list of values, so that their order matters.
    pub(super) fn with_all(self, values: impl IntoIterator<Item = usize>) -> Self {
        let mix = |it: Self| Self((it.0 ^ it.0 >> 15).wrapping_mul(GOLDEN));
        values.into_iter().fold(self, |it, value| mix(it.with(value as u32)))
    }

    /// The hash. Its top bits are the best mixed.
    #[inline]
    pub(super) fn bits(self) -> u32 {
        self.0
    }
}

/// The error for finding that `who` has a different fingerprint.
#[cold]
pub(super) fn mismatch(who: fmt::Arguments<'_>) -> Error {
    error!(
        NotSame,
        "{who} is in a collective that does not match this rank's: the operation, root, \
         reduction or counts differ"
    )
}

/// The error for needing data from `who`, whose call has failed.
#[cold]
pub(super) fn peer_failed(who: fmt::Arguments<'_>) -> Error {
    error!(
        Other,
        "the collective has failed at {who}, which this rank needs: the ranks' calls do not \
         match, or a peer is lost"
    )
}
