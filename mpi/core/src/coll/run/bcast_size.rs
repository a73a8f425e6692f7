//! How a rank learns the size of a broadcast from its first message, and adapts to it.

use alloc::sync::Arc;
use core::ptr;

use super::{CollState, Run};
use crate::coll::fabric::HAS_FABRIC;
use crate::coll::schedule::{ANNOUNCEMENT_BYTES, BcastArgs};
use crate::coll::{Collective, Member, Root, Schedule, Step, Team};
use crate::pml::Engine;
use crate::{Buffer, Error, Result};

impl Run<'_> {
    /// Takes a [`Step::CheckSize`]. If the root's data is shorter than this rank's buffer, returns
    /// the schedule in which the run must go on.
    #[inline]
    pub(super) fn check_size(&mut self, is_blocking: bool) -> Result<Option<Arc<Schedule>>> {
        self.state.next += 1;
        let (from, size, is_same) = self.root_size();
        self.state.received = size;
        match is_same {
            true => Ok(None),
            false => self.shorten(from, size, is_blocking).map(Some),
        }
    }

    /// Who has told this rank the root's size, that size, and whether it is this rank's own.
    #[inline]
    pub(super) fn root_size(&self) -> (Member, u64, bool) {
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
        (from, size, size == data.size() as u64)
    }

    /// Fails a run whose check of the size has. On a known fabric the algorithm changes at many sizes,
    /// so the failure notices are those of the root's size, for which the other ranks wait.
    #[cold]
    pub(super) fn fail_check(&mut self, engine: &mut Engine, error: Error, is_blocking: bool) {
        let roots_schedule = || {
            let BcastArgs { root, .. } =
                self.schedule.bcast.as_ref().filter(|it| it.is_on_fabric)?;
            let size = isize::try_from(self.state.received).ok().filter(|&size| size > 0)?;
            // SAFETY: a run that has failed uses no buffer.
            let data = unsafe { Buffer::bytes(ptr::dangling_mut(), size as usize) };
            let call = Collective::Bcast { data, root: *root, is_exact: true };
            Schedule::without_data(&call, &self.team_at_start(&call, is_blocking), None).ok()
        };
        match HAS_FABRIC.then(roots_schedule).flatten() {
            Some(schedule) => {
                Run { comm: self.comm, schedule: &schedule, state: self.state }.fail(engine, error);
            }
            None => self.fail(engine, error),
        }
    }

    /// The team for `call`, with the wiring that the broadcast began with.
    fn team_at_start(&self, call: &Collective, is_blocking: bool) -> Team<'_> {
        let version = self.schedule.bcast.as_ref().map_or(0, |it| it.wiring_version);
        let wiring = CollState::of(self.comm).wirings().and_then(|it| it.get(version));
        Team { wiring, ..self.comm.placed_team(call, is_blocking) }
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
        // SAFETY: the call has one buffer and no reduction.
        unsafe { Schedule::new(&call, &self.team_at_start(&call, is_blocking)) }.map(Arc::new)
    }
}
