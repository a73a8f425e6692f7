//! A cache of the schedules of short blocking calls. Programs repeat the same few calls, and
//! building a short schedule costs more than sending its messages.

use alloc::vec::Vec;

use super::{Blocks, Collective, Root, Schedule};
use crate::{Buffer, Result};

/// How many schedules a communicator keeps.
const CAPACITY: usize = 8;

/// The longest buffer of a cached call. With the number of ranks, this bounds a schedule's memory.
const MAX_BYTES: usize = 1024;

/// Everything that a schedule depends on, besides its communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CacheKey {
    kind: core::mem::Discriminant<Collective>,
    /// Addresses and sizes; zeros for a buffer that is absent or in place.
    buffers: [[usize; 2]; 2],
    kernel: [usize; 3],
    root: Root,
    is_exact: bool,
}

impl CacheKey {
    /// `None` unless the call is short, has contiguous buffers and uses no user-defined operation.
    #[inline]
    pub fn of(call: &Collective) -> Option<Self> {
        use Collective::*;
        let no_root = &Root::Caller;
        let (send, recv, root) = match call {
            Barrier => (None, None, no_root),
            Bcast { data, root, .. } => (None, Some(data), root),
            Reduce { send, recv, root, .. } => (send.as_ref(), Some(recv), root),
            Allgather { send, recv: Blocks::Even(recv) } | Allreduce { send, recv, .. } => {
                (send.as_ref(), Some(recv), no_root)
            }
            _ => return None,
        };
        let place = |buffer: &Buffer| {
            let first = buffer.contiguous().filter(|_| buffer.size() <= MAX_BYTES)?;
            Some([first.addr(), buffer.size()])
        };
        Some(Self {
            kind: core::mem::discriminant(call),
            buffers: [send.map_or(Some([0; 2]), place)?, recv.map_or(Some([0; 2]), place)?],
            kernel: call.reduction().map_or(Some([0; 3]), |it| it.kernel_identity())?,
            root: *root,
            is_exact: !matches!(call, Bcast { is_exact: false, .. }),
        })
    }
}

/// One communicator's recent schedules, oldest first.
#[derive(Default)]
pub(super) struct ScheduleCache(Vec<(CacheKey, Schedule)>);

impl ScheduleCache {
    /// The schedule for `key`, which `build` makes if it is not cached.
    #[inline]
    pub fn get(
        &mut self,
        key: CacheKey,
        build: impl FnOnce() -> Result<Schedule>,
    ) -> Result<&Schedule> {
        let index = match self.0.iter().position(|(known, _)| *known == key) {
            Some(index) => index,
            None => self.insert((key, build()?)),
        };
        Ok(&self.0[index].1)
    }

    #[inline(never)]
    fn insert(&mut self, entry: (CacheKey, Schedule)) -> usize {
        if self.0.len() == CAPACITY {
            self.0.remove(0);
        }
        self.0.push(entry);
        self.0.len() - 1
    }
}
