//! Tasks: requests that are made of other requests, such as a non-blocking collective.
//!
//! Progress advances a task only when something that it waits for has happened, so a waiting task
//! costs nothing. As with a Rust future, a task asks to be woken by testing for a thing that is not
//! ready yet.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use super::request_table::{Operation, Requests};
use super::sorted_map::SortedMap;
use super::trace::Event;
use super::{Engine, RequestId};
use crate::{Completion, Result};

/// A state machine that starts requests and collects their completions. It is a request itself.
///
/// It runs with the engine locked, so it must use only the engine that it is given: no `Request`,
/// and no method of `Mpi` or `Comm` that communicates.
pub trait Task: Send {
    /// Does all that can be done now, and returns the completion once the task is done. The engine
    /// calls it at the start, and again when:
    ///
    /// - a request completes that [`Engine::take`] or [`Engine::has_ended`] had found incomplete;
    /// - an unexpected message arrives in a context that the task has ever probed without success;
    /// - [`Engine::wake_task`] names the task, or [`Engine::wake_all_tasks`] is called.
    ///
    /// Spurious calls are possible too. A task that owns memory must not complete while a request
    /// that uses the memory is in flight, even after the engine's `send` or `receive` has failed.
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion>;
}

/// Who may advance a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskKind {
    /// Only the program's calls.
    Foreground,
    /// The progress thread too, at any thread level. While [`Engine::is_in_background`], the task
    /// must call no user's function, and take no lock from [`Mpi::new_lock`](crate::Mpi::new_lock)
    /// that is ever taken outside the engine. It is dropped by one of the program's calls.
    Background,
    /// The same, for a task that waits indefinitely for peers' requests. It does not by itself keep
    /// the thread attentive.
    Server,
}

impl<F: FnMut(&mut Engine) -> Option<Completion> + Send> Task for F {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        self(engine)
    }
}

/// A task, as the request table holds it.
pub(super) struct TaskEntry {
    /// Taken out while it runs.
    task: Option<Box<dyn Task>>,
    kind: TaskKind,
    /// Its completion, if the progress thread has got that far. The program has yet to drop it.
    pub outcome: Option<Box<Completion>>,
    /// Whether it has been woken since it was last advanced.
    is_ready: bool,
    /// The contexts that it has probed.
    probed: Vec<u32>,
}

/// Which tasks to advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tasks {
    All,
    /// Only those that the progress thread may. The others stay ready.
    Background,
}

/// Which tasks wait for which event. An event is a request ID or a context ID.
#[derive(Default)]
pub(super) struct WaitList(SortedMap<(u32, u32), ()>);

impl WaitList {
    pub fn insert(&mut self, event: u32, task: RequestId) {
        self.0.insert((event, task.0), ());
    }

    pub fn remove(&mut self, event: u32, task: RequestId) {
        self.0.remove((event, task.0));
    }

    /// The first task that waits for `event` and whose ID is at least `least`.
    pub fn first(&self, event: u32, least: u32) -> Option<RequestId> {
        let &((found, task), ()) = self.0.first_from((event, least))?;
        (found == event).then_some(RequestId(task))
    }
}

/// Which tasks are to run, and which is running.
#[derive(Default)]
pub(super) struct Scheduler {
    /// The woken tasks, in the order of waking: those for any thread, and those for the program.
    ready_background: VecDeque<RequestId>,
    ready_foreground: VecDeque<RequestId>,
    /// How many tasks of [`TaskKind::Background`], and requests of the device, have work left.
    pub background: usize,
    pub is_in_background: bool,
    pub running: Option<RequestId>,
    /// The tasks that have probed each context.
    probers: WaitList,
}

impl Scheduler {
    #[inline(always)]
    pub fn has_ready(&self, which: Tasks) -> bool {
        !self.ready_background.is_empty()
            || which == Tasks::All && !self.ready_foreground.is_empty()
    }

    fn next_ready(&mut self, which: Tasks) -> Option<RequestId> {
        let others = || (which == Tasks::All).then(|| self.ready_foreground.pop_front())?;
        self.ready_background.pop_front().or_else(others)
    }
}

impl Requests {
    /// Makes `id` ready, if it is a task.
    pub fn wake(&mut self, id: RequestId) {
        if let Some(entry) = self.task(id)
            && !mem::replace(&mut entry.is_ready, true)
        {
            match entry.kind {
                TaskKind::Foreground => self.scheduler.ready_foreground.push_back(id),
                _ => self.scheduler.ready_background.push_back(id),
            }
        }
    }

    /// Makes the task `id` ready for the program's next progress.
    fn wake_in_foreground(&mut self, id: RequestId) {
        if let Some(entry) = self.task(id) {
            entry.is_ready = true;
            self.scheduler.ready_foreground.push_back(id);
        }
    }

    /// From now on, unexpected messages in `context` wake the running task, if there is one.
    #[inline]
    pub fn note_probe(&mut self, context: u32) {
        if let Some(id) = self.scheduler.running
            && let Some(TaskEntry { probed, .. }) = self.task(id)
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
    /// Starts a task, which the program's calls then advance.
    pub fn spawn(&mut self, task: Box<dyn Task>) -> RequestId {
        self.spawn_as(TaskKind::Foreground, task)
    }

    pub(super) fn spawn_as(&mut self, kind: TaskKind, task: Box<dyn Task>) -> RequestId {
        let (outcome, is_ready, probed) = Default::default();
        let entry = TaskEntry { task: Some(task), kind, outcome, is_ready, probed };
        self.protocol.requests.scheduler.background += usize::from(kind == TaskKind::Background);
        let id = self.protocol.requests.insert(|| Operation::Task(entry));
        // A server works whenever its peers ask, so it has no one sequence of events.
        self.trace(|it| (kind != TaskKind::Server).then(|| it.spawn(id)));
        self.advance(id);
        id
    }

    /// Whether it is the progress thread that advances the running task, or polls the device.
    #[inline]
    pub fn is_in_background(&self) -> bool {
        self.protocol.requests.scheduler.is_in_background
    }

    /// Has the program's next progress advance the running task, which has come to a step that the
    /// progress thread may not take.
    pub fn continue_in_foreground(&mut self) {
        if let Some(id) = self.running_task() {
            self.protocol.requests.wake_in_foreground(id);
        }
    }

    /// The ID of the task that is being advanced, for a later [`Engine::wake_task`].
    pub fn running_task(&self) -> Option<RequestId> {
        self.protocol.requests.scheduler.running
    }

    /// Makes the next progress advance `task`, because something that it waits for has changed. The
    /// ID of a task that has completed does no harm.
    pub fn wake_task(&mut self, task: RequestId) {
        self.protocol.requests.wake(task);
    }

    /// Wakes every task. This visits every request, so it is for rare events.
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
        self.protocol.requests.scheduler.is_in_background = which == Tasks::Background;
        while let Some(id) = self.protocol.requests.scheduler.next_ready(which) {
            // A task may have completed while it was queued, and its ID gone to another kind.
            if let Some(entry) = self.protocol.requests.task(id)
                && (which == Tasks::All || entry.kind != TaskKind::Foreground)
                && mem::take(&mut entry.is_ready)
            {
                self.advance(id);
            }
        }
        self.protocol.requests.scheduler.is_in_background = false;
        self.check_running()
    }

    fn advance(&mut self, id: RequestId) {
        let requests = &mut self.protocol.requests;
        let Some(entry) = requests.task(id) else { return };
        if let Some(completion) = entry.outcome.take() {
            return self.complete_task(id, *completion);
        }
        let Some(mut task) = entry.task.take() else { return };
        let outer = requests.scheduler.running.replace(id);
        let outcome = self.in_trace_scope(
            |trace| trace.enter_task(id),
            |it| task.advance(it).inspect(|_| _ = it.trace(|trace| trace.record(Event::End))),
        );
        let requests = &mut self.protocol.requests;
        requests.scheduler.running = outer;
        let entry = requests.task(id).expect("only a task completes itself");
        entry.task = Some(task);
        let Some(completion) = outcome else { return };
        let kind = mem::replace(&mut entry.kind, TaskKind::Foreground);
        for context in mem::take(&mut entry.probed) {
            requests.scheduler.probers.remove(context, id);
        }
        requests.scheduler.background -= usize::from(kind == TaskKind::Background);
        if !requests.scheduler.is_in_background {
            return self.complete_task(id, completion);
        }
        // The task may own the last reference to a communicator or a user's operation.
        requests.task(id).expect("it is still there").outcome = Some(Box::new(completion));
        requests.complete_followers(id);
        requests.wake_in_foreground(id);
    }

    /// Completes a task, which drops it.
    fn complete_task(&mut self, id: RequestId, completion: Completion) {
        self.protocol.requests.complete(id, completion);
        self.free_unused_scratch();
    }

    /// Drops every task. Their requests never complete.
    pub(super) fn drop_tasks(&mut self) {
        let requests = &mut self.protocol.requests;
        requests.ids().for_each(|id| drop(requests.task(id).and_then(|it| it.task.take())));
    }
}
