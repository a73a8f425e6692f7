//! What the hang report shows of a window.

use super::Window;
use crate::pending::CommState;

impl Window {
    /// The [`number`](crate::pending::Label::number) by which reports refer to it.
    pub fn number(&self) -> u32 {
        self.user_comm().number()
    }

    /// The state of its private communicator, with the locks that this rank holds and waits for.
    pub fn state(&self) -> CommState {
        let (awaited, epochs) = (*self.awaited_lock.lock(), self.epochs.lock());
        let held = epochs.passive.taken().filter(|&target| Some(target) != awaited);
        let CommState { context, members, .. } = self.comm.state();
        CommState {
            context,
            members,
            held_locks: held.map(|target| self.peer(target)).collect(),
            awaited_lock: awaited.map(|target| self.peer(target)),
            ..self.user_comm().state()
        }
    }
}
