//! What the ranks of a collective must agree on, in one word. It is part of what their messages
//! are matched by, and of what they show in shared memory, so calls that differ exchange no data.

use core::fmt;

use super::{Collective, Root};
use crate::{Error, error};

/// 2^32 over the golden ratio. Its small multiples lie far apart, even in their top bits alone.
const GOLDEN: u32 = 0x9E37_79B9;

/// Another odd number with its bits well mixed.
const MIXER: u32 = 0x85EB_CA6B;

/// A call's operation, root and reduction, hashed. Sizes are left out, since comparing them gives a
/// better error. The default is that of no call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(u32);

impl Fingerprint {
    /// That of `call`, as `rank` makes it.
    #[inline]
    pub(crate) fn of(call: &Collective, rank: usize) -> Self {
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

    /// The same, for ranks that also agree on `value`.
    #[inline]
    pub(crate) fn with(self, value: u32) -> Self {
        Self(self.0.wrapping_add(value.wrapping_add(1).wrapping_mul(MIXER)))
    }

    /// Likewise for a list of values, in their order.
    pub(crate) fn with_all(self, values: impl IntoIterator<Item = usize>) -> Self {
        let stir = |it: Self| Self((it.0 ^ it.0 >> 15).wrapping_mul(GOLDEN));
        values.into_iter().fold(self, |it, value| stir(it.with(value as u32)))
    }

    /// The word. Its top bits are the best mixed.
    #[inline]
    pub(crate) fn bits(self) -> u32 {
        self.0
    }
}

/// The error of a rank that has found `another` to have a different fingerprint.
#[cold]
pub(crate) fn mismatch(another: fmt::Arguments<'_>) -> Error {
    error!(
        NotSame,
        "{another} is in a collective that does not match this rank's: the operation, root, \
         reduction or counts differ"
    )
}

/// The error of a rank that needs data from `another`, which has failed.
#[cold]
pub(crate) fn failed_at(another: fmt::Arguments<'_>) -> Error {
    error!(
        Other,
        "the collective has failed at {another}, which this rank needs: the ranks' calls do not \
         match, or a peer is lost"
    )
}
