//! Programs repeat the same short collective in their inner loops, where building its schedule
//! would take a good part of the time. So a communicator keeps the last one.

use alloc::boxed::Box;

use super::{Collective, Schedule, Team};
use crate::{Buffer, Predefined, Result};

/// Longer calls gain nothing, and would keep their scratch memory.
const LONGEST: usize = 1024;

/// All that the schedule of a call depends on, within one communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    Barrier,
    Allreduce { send: usize, recv: usize, size: usize, kernel: (usize, Predefined) },
}

impl Key {
    #[inline]
    fn of(call: &Collective) -> Option<Self> {
        match call {
            Collective::Barrier => Some(Self::Barrier),
            Collective::Allreduce { send, recv, reduction } if recv.size() <= LONGEST => {
                let size = recv.size();
                let address = |it: &Buffer| it.contiguous().filter(|_| it.size() == size);
                let send = send.as_ref().map_or(Some(0), |it| Some(address(it)?.addr()))?;
                let (recv, kernel) = (address(recv)?.addr(), reduction.identity()?);
                Some(Self::Allreduce { send, recv, size, kernel })
            }
            _ => None,
        }
    }
}

/// The schedule of a communicator's last short blocking collective.
#[derive(Default)]
pub(crate) struct Memo(Option<Box<(Key, Schedule)>>);

impl Memo {
    /// The schedule for `call`, if it is of a kind that is kept.
    ///
    /// # Safety
    /// As for [`Schedule::new`]. The team must be the same each time.
    #[inline]
    pub unsafe fn schedule<'t>(
        &mut self,
        call: &Collective,
        team: impl FnOnce() -> Team<'t>,
    ) -> Result<Option<&Schedule>> {
        let Some(key) = Key::of(call) else { return Ok(None) };
        if self.0.as_ref().is_none_or(|kept| kept.0 != key) {
            // SAFETY: passed on to the caller.
            let new = (key, unsafe { Schedule::new(call, &team()) }?);
            match &mut self.0 {
                Some(kept) => **kept = new,
                none => *none = Some(Box::new(new)),
            }
        }
        Ok(self.0.as_ref().map(|kept| &kept.1))
    }
}
