//! How a rank learns the size of a broadcast from its first message, and adapts to it.

use alloc::sync::Arc;

use super::{CollState, Run};
use crate::Result;
use crate::coll::schedule::{ANNOUNCEMENT_BYTES, BcastArgs};
use crate::coll::{Collective, Member, Root, Schedule, Step};

impl Run<'_> {
    /// Takes a [`Step::CheckSize`]. If the root's data is shorter than this rank's buffer, returns
    /// the schedule in which the run must go on.
    #[inline]
    pub(super) fn check_size(&mut self, is_blocking: bool) -> Result<Option<Arc<Schedule>>> {
        self.state.next += 1;
        let (from, data, mut size) = match (&self.schedule.steps()[0], &self.schedule.bcast) {
            (Step::Recv(from, data, _), _) => (*from, data, self.state.received),
            (_, Some(BcastArgs { data, root: Root::Rank(root), .. })) => {
                let size = CollState::of(self.comm).with_shm(|shm| shm.bcast_size);
                (Member::Local(*root), data, size.expect("the first step was in shared memory"))
            }
            _ => unreachable!("the check follows a broadcast's first receive"),
        };
        // The root of an intercommunicator sends only data.
        if size == ANNOUNCEMENT_BYTES as u64 && matches!(from, Member::Local(_)) {
            let mut announced = [0; 8];
            data.read(0, &mut announced);
            size = u64::from_le_bytes(announced);
        }
        match size == data.size() as u64 {
            true => Ok(None),
            false => self.shorten(from, size, is_blocking).map(Some),
        }
    }

    /// The schedule for the `size` that came `from` a peer, if the call allows it.
    #[cold]
    fn shorten(&self, from: Member, size: u64, is_blocking: bool) -> Result<Arc<Schedule>> {
        let BcastArgs { data, root, is_exact, .. } =
            self.schedule.bcast.as_ref().expect("only a broadcast checks its size");
        let fits = size < data.size() as u64;
        if *is_exact || !fits {
            return Err(self.wrong_length(from, fits.then_some(size), data.size()));
        }
        let data = data.prefix(size as usize);
        let call = Collective::Bcast { data, root: *root, is_exact: true };
        let has_shm = is_blocking && CollState::of(self.comm).has_shm();
        // SAFETY: the call has one buffer and no reduction.
        unsafe { self.comm.build_schedule(&call, has_shm) }.map(Arc::new)
    }
}
