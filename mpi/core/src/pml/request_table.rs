//! The table of requests in flight, and who waits for each.
//!
//! It is not a `Slab`, which takes each entry by value: that copy would be a third of a receive's cost.

use alloc::vec::Vec;
use core::mem;

use super::follow::Followers;
use super::receive::RecvRequest;
use super::send::SendRequest;
use super::task::{Scheduler, TaskEntry, WaitList};
use super::trace::{self, Trace};
use crate::{Completion, Status};

/// A request's index in the engine, which is also its name on the wire. It stays taken until
/// [`Engine::take`](super::Engine::take) or [`Engine::detach`](super::Engine::detach) frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub(super) u32);

pub(super) enum Operation {
    Send(SendRequest),
    Receive(RecvRequest),
    Task(TaskEntry),
    /// Work that is done elsewhere, by a device or a BTL.
    External,
    Done(Completion),
    /// A free entry, with the index of the next free one.
    Vacant(usize),
}

struct Entry {
    operation: Operation,
    waiter: Waiter,
}

/// Who is to be told when a request completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Waiter {
    /// The program, which tests for it.
    Caller,
    /// Nobody: the entry is freed.
    Detached,
    Task(RequestId),
    /// Any number of tasks, listed in [`Requests::shared_waits`].
    Tasks,
}

pub(super) struct Requests {
    entries: Vec<Entry>,
    /// The head of the free list; past the end if that is empty.
    vacant: usize,
    /// The tasks that wait for each request that has several.
    shared_waits: WaitList,
    pub followers: Followers,
    /// How many receives have not completed.
    pub receives: usize,
    pub scheduler: Scheduler,
    pub trace: Option<Trace>,
}

impl Requests {
    /// It starts with room for a blocking call's requests, so that those never allocate.
    pub fn new() -> Self {
        let (shared_waits, followers, scheduler) = Default::default();
        let entries = Vec::with_capacity(8);
        Self { entries, vacant: 0, shared_waits, followers, receives: 0, scheduler, trace: None }
    }

    #[inline(always)]
    pub fn insert(&mut self, operation: impl FnOnce() -> Operation) -> RequestId {
        let place = self.vacant;
        if place == self.entries.len() {
            self.grow();
        }
        let entry = &mut self.entries[place];
        let Operation::Vacant(next) = entry.operation else { unreachable!() };
        mem::forget(mem::replace(entry, Entry { operation: operation(), waiter: Waiter::Caller }));
        self.receives += usize::from(matches!(entry.operation, Operation::Receive(_)));
        self.vacant = next;
        RequestId(place as u32)
    }

    #[cold]
    fn grow(&mut self) {
        let operation = Operation::Vacant(self.entries.len() + 1);
        self.entries.push(Entry { operation, waiter: Waiter::Caller });
    }

    #[inline(always)]
    fn remove(&mut self, id: RequestId) -> Operation {
        let next = mem::replace(&mut self.vacant, id.0 as usize);
        mem::replace(&mut self.entries[id.0 as usize].operation, Operation::Vacant(next))
    }

    /// Tells the trace that a completed request is about to be freed.
    #[inline(always)]
    fn trace_end(&self, id: RequestId, is_taken: bool) {
        trace::with(self.trace, move |it| {
            if let Operation::Done(completion) = &self.entries[id.0 as usize].operation {
                it.free(id, completion, is_taken);
            }
        });
    }

    fn remove_detached(&mut self, id: RequestId) {
        self.trace_end(id, false);
        self.remove(id);
    }

    /// `None` unless `id` is a send in flight, since an ID from a peer cannot be trusted.
    #[inline]
    pub fn send(&mut self, id: RequestId) -> Option<&mut SendRequest> {
        match &mut self.entries.get_mut(id.0 as usize)?.operation {
            Operation::Send(send) => Some(send),
            _ => None,
        }
    }

    /// `None` unless `id` is a receive in flight.
    #[inline]
    pub fn receive(&mut self, id: RequestId) -> Option<&mut RecvRequest> {
        match &mut self.entries.get_mut(id.0 as usize)?.operation {
            Operation::Receive(receive) => Some(receive),
            _ => None,
        }
    }

    /// `None` unless `id` is a task that has not completed.
    pub fn task(&mut self, id: RequestId) -> Option<&mut TaskEntry> {
        match &mut self.entries.get_mut(id.0 as usize)?.operation {
            Operation::Task(entry) => Some(entry),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, completion: Completion) {
        let entry = &mut self.entries[id.0 as usize];
        self.receives -= usize::from(matches!(entry.operation, Operation::Receive(_)));
        entry.operation = Operation::Done(completion);
        if entry.waiter != Waiter::Caller {
            self.notify(id);
        }
    }

    /// Tells the waiter of a request that has just completed.
    #[inline(never)]
    fn notify(&mut self, id: RequestId) {
        self.complete_followers(id);
        match mem::replace(&mut self.entries[id.0 as usize].waiter, Waiter::Caller) {
            Waiter::Caller => {}
            Waiter::Detached => self.remove_detached(id),
            Waiter::Task(task) => self.wake(task),
            Waiter::Tasks => {
                while let Some(task) = self.shared_waits.first(id.0, 0) {
                    self.shared_waits.remove(id.0, task);
                    self.wake(task);
                }
            }
        }
    }

    /// Makes sure that the completion of `id` calls [`Requests::notify`].
    pub fn notify_on_completion(&mut self, id: RequestId) {
        let waiter = &mut self.entries[id.0 as usize].waiter;
        if *waiter == Waiter::Caller {
            *waiter = Waiter::Tasks;
        }
    }

    /// Makes the completion of `id` wake `task`.
    #[inline(never)]
    fn add_waiter(&mut self, id: RequestId, task: RequestId) {
        let waiter = &mut self.entries[id.0 as usize].waiter;
        match *waiter {
            Waiter::Caller => *waiter = Waiter::Task(task),
            Waiter::Task(first) if first != task => {
                *waiter = Waiter::Tasks;
                self.shared_waits.insert(id.0, first);
                self.shared_waits.insert(id.0, task);
            }
            Waiter::Tasks => self.shared_waits.insert(id.0, task),
            Waiter::Task(_) | Waiter::Detached => {}
        }
    }

    /// Frees a completed request. If it is incomplete and a task is asking, the task becomes a waiter.
    #[inline]
    pub fn take(&mut self, id: RequestId) -> Option<Completion> {
        let Operation::Done(completion) = &mut self.entries[id.0 as usize].operation else {
            if let Some(task) = self.scheduler.running {
                self.add_waiter(id, task);
            }
            return None;
        };
        let completion = mem::take(completion);
        trace::with(self.trace, |it| it.free(id, &completion, true));
        self.remove(id);
        Some(completion)
    }

    /// The fast path of [`Requests::take`], for a request that has succeeded.
    #[inline(always)]
    pub fn take_success(&mut self, id: RequestId) -> Option<Status> {
        let Operation::Done(Completion { status, error: None }) =
            self.entries.get(id.0 as usize)?.operation
        else {
            return None;
        };
        self.trace_end(id, true);
        // There is nothing to drop, and forgetting spares the entry from being copied out.
        mem::forget(self.remove(id));
        Some(status)
    }

    #[inline]
    pub fn operation(&self, id: RequestId) -> &Operation {
        &self.entries[id.0 as usize].operation
    }

    pub fn iter(&self) -> impl Iterator<Item = &Operation> {
        self.entries.iter().map(|entry| &entry.operation)
    }

    /// Every ID that is or has been in use.
    pub fn ids(&self) -> impl Iterator<Item = RequestId> + use<> {
        (0..self.entries.len() as u32).map(RequestId)
    }

    pub fn detach(&mut self, id: RequestId) {
        if matches!(self.entries[id.0 as usize].operation, Operation::Done(_)) {
            return self.remove_detached(id);
        }
        // No task can take it any more, so none may be left waiting for it.
        self.notify(id);
        self.entries[id.0 as usize].waiter = Waiter::Detached;
    }
}
