//! The schedules of recent short calls. Programs make the same few again and again, and building
//! one costs more than sending its messages.

use alloc::vec::Vec;

use super::{Blocks, Collective, Root, Schedule};
use crate::{Buffer, Result};

/// How many schedules a communicator keeps.
const CAPACITY: usize = 8;

/// The longest buffer of a short call. With the number of ranks, this bounds a schedule's memory.
const SHORT: usize = 1024;

/// Everything about a short call that its schedule depends on, besides the communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Signature {
    kind: core::mem::Discriminant<Collective>,
    /// Addresses and sizes; zeros for a buffer that is absent or in place.
    buffers: [[usize; 2]; 2],
    kernel: [usize; 3],
    root: Root,
}

impl Signature {
    /// `None` unless the call is short, with contiguous buffers and no user's function.
    #[inline]
    pub fn of(call: &Collective) -> Option<Self> {
        use Blocks::Even;
        use Collective::*;
        let no_root = &Root::Caller;
        let (send, recv, reduction, root) = match call {
            Barrier => (None, None, None, no_root),
            Bcast { data, root } => (None, Some(data), None, root),
            Allgather { send, recv: Even(recv) } => (send.as_ref(), Some(recv), None, no_root),
            Reduce { send, recv, reduction, root } => {
                (send.as_ref(), Some(recv), Some(reduction), root)
            }
            Allreduce { send, recv, reduction } => {
                (send.as_ref(), Some(recv), Some(reduction), no_root)
            }
            _ => return None,
        };
        let place = |buffer: &Buffer| {
            let first = buffer.contiguous().filter(|_| buffer.size() <= SHORT)?;
            Some([first.addr(), buffer.size()])
        };
        Some(Self {
            kind: core::mem::discriminant(call),
            buffers: [send.map_or(Some([0; 2]), place)?, recv.map_or(Some([0; 2]), place)?],
            kernel: reduction.map_or(Some([0; 3]), |reduction| reduction.kernel_identity())?,
            root: *root,
        })
    }
}

/// One communicator's recent schedules. A new one replaces the oldest.
#[derive(Default)]
pub(crate) struct Recent {
    schedules: Vec<(Signature, Schedule)>,
    oldest: usize,
}

impl Recent {
    /// The schedule for `signature`, from `build` if there is none yet.
    #[inline]
    pub fn get(
        &mut self,
        signature: Signature,
        build: impl FnOnce() -> Result<Schedule>,
    ) -> Result<&Schedule> {
        let index = match self.schedules.iter().position(|(known, _)| *known == signature) {
            Some(index) => index,
            None => self.keep((signature, build()?)),
        };
        Ok(&self.schedules[index].1)
    }

    #[inline(never)]
    fn keep(&mut self, entry: (Signature, Schedule)) -> usize {
        let index = self.oldest;
        self.oldest = (index + 1) % CAPACITY;
        match self.schedules.get_mut(index) {
            Some(old) => *old = entry,
            None => self.schedules.push(entry),
        }
        index
    }
}
