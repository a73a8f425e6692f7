//! Operations made of other operations, such as collectives.

use alloc::boxed::Box;
use core::mem;

use super::requests::Operation;
use super::{Engine, RequestId};
use crate::{Completion, Result};

/// An operation that proceeds by starting others and collecting them.
///
/// It runs with the engine locked, so it must use only the engine that it is given: no `Request`,
/// and no method of `Mpi` or `Comm` that communicates.
pub trait Task: Send {
    /// Does all that can be done now, and gives the outcome once there is one. It is called at the
    /// start, and again after any request completes, a message arrives, or [`Engine::poke`] is called.
    ///
    /// A task that owns memory must not end while a request that uses it is in flight. An `Err` from
    /// the engine's `send` or `receive` is no exception.
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion>;

    /// Whether peers wait for it, and another thread may advance it while the program computes,
    /// whatever the thread level. It must then take no lock from [`Mpi::new_lock`](crate::Mpi::new_lock).
    fn serves_peers(&self) -> bool {
        false
    }
}

impl<F: FnMut(&mut Engine) -> Option<Completion> + Send> Task for F {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        self(engine)
    }
}

impl Engine {
    /// Starts a task, which progress then advances.
    pub fn spawn(&mut self, mut task: Box<dyn Task>) -> RequestId {
        let id = self.protocol.requests.insert(|| Operation::Task);
        match task.advance(self) {
            Some(completion) => self.protocol.requests.complete(id, completion),
            None => self.tasks.push((id, task)),
        }
        id
    }

    /// Has every task advanced at the next progress, because something that one awaits has changed.
    pub fn poke(&mut self) {
        self.protocol.requests.news = true;
    }

    /// Advances those that are `chosen`, and says whether there was any news to do it with.
    pub(super) fn advance_tasks(&mut self, chosen: fn(&dyn Task) -> bool) -> Result<bool> {
        let had_news = self.protocol.requests.news;
        while mem::take(&mut self.protocol.requests.news) {
            let mut tasks = mem::take(&mut self.tasks);
            tasks.retain_mut(|(id, task)| {
                let ended = chosen(&**task).then(|| task.advance(self)).flatten();
                ended.map(|completion| self.protocol.requests.complete(*id, completion)).is_none()
            });
            tasks.append(&mut self.tasks);
            self.tasks = tasks;
        }
        self.check().map(|()| had_news)
    }
}
