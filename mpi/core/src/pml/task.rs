//! Operations made of other operations, such as collectives.
//!
//! A task is advanced only when something that it waits for has happened, so those that wait cost
//! nothing. As with a future, looking for a thing in vain is what asks to be woken by it.

use alloc::boxed::Box;
use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::{fmt, mem};

use super::request_table::{Operation, Requests};
use super::{Engine, RequestId};
use crate::{Completion, Result};

/// An operation that proceeds by starting others and collecting them. Its name is its request's ID.
///
/// It runs with the engine locked, so it must use only the engine that it is given: no `Request`,
/// and no method of `Mpi` or `Comm` that communicates.
pub trait Task: Send {
    /// Does all that can be done now, and gives the outcome once there is one. It is called at the
    /// start, and again when:
    ///
    /// - a request completes that it found incomplete, by [`Engine::take`] or [`Engine::has_ended`];
    /// - an unexpected message arrives in a context that it has ever probed in vain;
    /// - [`Engine::wake_task`] names it, or [`Engine::wake_all_tasks`] is called.
    ///
    /// It may also be called for no reason. A task that owns memory must not end while a request
    /// that uses it is in flight. An `Err` from the engine's `send` or `receive` is no exception.
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion>;

    /// Whether peers wait for it, and another thread may advance it while the program computes,
    /// whatever the thread level. It must then take no lock from [`Mpi::new_lock`](crate::Mpi::new_lock).
    /// This is asked once, at the start.
    fn serves_peers(&self) -> bool {
        false
    }
}

impl<F: FnMut(&mut Engine) -> Option<Completion> + Send> Task for F {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        self(engine)
    }
}

/// A task, as the table of requests holds it.
pub(super) struct Spawned {
    /// Taken out while it runs.
    task: Option<Box<dyn Task>>,
    serves_peers: bool,
    /// Whether it has been woken since it was last advanced.
    is_ready: bool,
    /// The contexts that it has probed.
    probed: Vec<u32>,
}

impl fmt::Debug for Spawned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Spawned")
    }
}

/// Which tasks to advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tasks {
    All,
    /// Only those that [serve peers](Task::serves_peers). The others stay ready.
    ServingPeers,
}

/// Pairs of an event, by some number, and a task that it is to wake.
#[derive(Debug, Default)]
pub(super) struct WaitList(BTreeSet<(u32, u32)>);

impl WaitList {
    pub fn insert(&mut self, event: u32, task: RequestId) {
        self.0.insert((event, task.0));
    }

    pub fn remove(&mut self, event: u32, task: RequestId) {
        self.0.remove(&(event, task.0));
    }

    /// The first task that waits for `event` and whose ID is at least `least`.
    pub fn first(&self, event: u32, least: u32) -> Option<RequestId> {
        self.0.range((event, least)..=(event, u32::MAX)).next().map(|it| RequestId(it.1))
    }
}

/// Which tasks are to run, and which is running.
#[derive(Debug, Default)]
pub(super) struct Scheduler {
    /// Those that have been woken, in that order: the ones that serve peers, and the others.
    ready_servers: VecDeque<RequestId>,
    ready_others: VecDeque<RequestId>,
    pub running: Option<RequestId>,
    /// By the context that they have probed.
    probers: WaitList,
}

impl Scheduler {
    #[inline(always)]
    pub fn has_ready(&self, which: Tasks) -> bool {
        !self.ready_servers.is_empty() || which == Tasks::All && !self.ready_others.is_empty()
    }

    fn next_ready(&mut self, which: Tasks) -> Option<RequestId> {
        let others = || (which == Tasks::All).then(|| self.ready_others.pop_front())?;
        self.ready_servers.pop_front().or_else(others)
    }
}

impl Requests {
    /// Makes `id` ready, if it is a task.
    pub fn wake(&mut self, id: RequestId) {
        if let Some(spawned) = self.spawned(id)
            && !mem::replace(&mut spawned.is_ready, true)
        {
            match spawned.serves_peers {
                true => self.scheduler.ready_servers.push_back(id),
                false => self.scheduler.ready_others.push_back(id),
            }
        }
    }

    /// Has the running task, if there is one, woken by unexpected messages in `context` from now on.
    #[inline]
    pub fn note_probe(&mut self, context: u32) {
        if let Some(id) = self.scheduler.running
            && let Some(Spawned { probed, .. }) = self.spawned(id)
            && !probed.contains(&context)
        {
            probed.push(context);
            self.scheduler.probers.insert(context, id);
        }
    }

    /// Wakes the tasks that have probed `context`.
    pub fn wake_probers(&mut self, context: u32) {
        let mut least = 0;
        while let Some(task) = self.scheduler.probers.first(context, least) {
            self.wake(task);
            least = task.0 + 1;
        }
    }
}

impl Engine {
    /// Starts a task, which progress then advances.
    pub fn spawn(&mut self, task: Box<dyn Task>) -> RequestId {
        let serves_peers = task.serves_peers();
        let spawned =
            Spawned { task: Some(task), serves_peers, is_ready: false, probed: Vec::new() };
        let id = self.protocol.requests.insert(|| Operation::Task(spawned));
        self.advance(id);
        id
    }

    /// The name of the task that is being advanced, which it may leave for whoever is to poke it.
    pub fn running_task(&self) -> Option<RequestId> {
        self.protocol.requests.scheduler.running
    }

    /// Has `task` advanced at the next progress, because something that it awaits has changed. The
    /// name of one that has ended does no harm.
    pub fn wake_task(&mut self, task: RequestId) {
        self.protocol.requests.wake(task);
    }

    /// Pokes every task. It takes a look at every request, so it is for rare events.
    #[cold]
    pub fn wake_all_tasks(&mut self) {
        self.protocol.requests.ids().for_each(|id| self.wake_task(id));
    }

    /// Advances tasks until none of that kind is ready, and says whether any was.
    #[inline(always)]
    pub(super) fn advance_tasks(&mut self, which: Tasks) -> Result<bool> {
        match self.protocol.requests.scheduler.has_ready(which) {
            true => self.advance_ready(which).map(|()| true),
            false => Ok(false),
        }
    }

    #[inline(never)]
    fn advance_ready(&mut self, which: Tasks) -> Result<()> {
        while let Some(id) = self.protocol.requests.scheduler.next_ready(which) {
            // One that ended while it was ready may have left its ID to a task of the other kind.
            if let Some(spawned) = self.protocol.requests.spawned(id)
                && (which == Tasks::All || spawned.serves_peers)
                && mem::take(&mut spawned.is_ready)
            {
                self.advance(id);
            }
        }
        self.check_running()
    }

    fn advance(&mut self, id: RequestId) {
        let requests = &mut self.protocol.requests;
        let Some(mut task) = requests.spawned(id).and_then(|it| it.task.take()) else { return };
        let outer = requests.scheduler.running.replace(id);
        let outcome = task.advance(self);
        let requests = &mut self.protocol.requests;
        requests.scheduler.running = outer;
        let spawned = requests.spawned(id).expect("only its own outcome ends a task");
        let Some(completion) = outcome else { return spawned.task = Some(task) };
        for context in mem::take(&mut spawned.probed) {
            requests.scheduler.probers.remove(context, id);
        }
        requests.complete(id, completion);
    }

    /// Drops every task. Their requests never complete.
    pub(super) fn drop_tasks(&mut self) {
        let requests = &mut self.protocol.requests;
        requests.ids().for_each(|id| drop(requests.spawned(id).and_then(|it| it.task.take())));
    }
}
