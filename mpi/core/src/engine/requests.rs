//! The table of operations in flight.
//!
//! It is no `Slab`, which takes each entry by value: the copy would be a third of a receive's cost.

use alloc::vec::Vec;
use core::mem;

use k2mpi_btl::Peer;

use super::receive::Receiving;
use super::send::Sending;
use crate::{Completion, Status};

/// An operation in the engine. It must be given back through `take` or `detach`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub(super) u32);

#[derive(Debug)]
pub(super) enum Operation {
    Send(Sending),
    Receive(Receiving),
    Task,
    Done(Completion),
    /// None at all. The next place that is vacant follows.
    Vacant(usize),
}

#[derive(Debug)]
struct Entry {
    operation: Operation,
    /// Nobody will ask how it ended.
    detached: bool,
}

#[derive(Debug)]
pub(super) struct Requests {
    entries: Vec<Entry>,
    /// The place for the next operation; past the end if none is vacant.
    vacant: usize,
    /// Something has happened that a task may be waiting for.
    pub news: bool,
}

impl Requests {
    /// There is room from the start for those of a blocking call.
    pub fn new() -> Self {
        Self { entries: Vec::with_capacity(8), vacant: 0, news: false }
    }

    #[inline(always)]
    pub fn insert(&mut self, operation: impl FnOnce() -> Operation) -> RequestId {
        let place = self.vacant;
        if place == self.entries.len() {
            self.grow();
        }
        let entry = &mut self.entries[place];
        let Operation::Vacant(next) = entry.operation else { unreachable!() };
        mem::forget(mem::replace(entry, Entry { operation: operation(), detached: false }));
        self.vacant = next;
        RequestId(place as u32)
    }

    #[cold]
    fn grow(&mut self) {
        let operation = Operation::Vacant(self.entries.len() + 1);
        self.entries.push(Entry { operation, detached: false });
    }

    #[inline(always)]
    fn vacate(&mut self, id: RequestId) -> Operation {
        let next = mem::replace(&mut self.vacant, id.0 as usize);
        mem::replace(&mut self.entries[id.0 as usize].operation, Operation::Vacant(next))
    }

    /// `None` unless `id` is a send in flight, as an ID from a peer may not be.
    #[inline]
    pub fn send(&mut self, id: RequestId) -> Option<&mut Sending> {
        match &mut self.entries.get_mut(id.0 as usize)?.operation {
            Operation::Send(send) => Some(send),
            _ => None,
        }
    }

    /// Where the sends in flight are going.
    pub fn recipients(&self) -> impl Iterator<Item = Peer> {
        self.iter().filter_map(|operation| match operation {
            Operation::Send(send) => Some(send.to),
            _ => None,
        })
    }

    /// `None` unless `id` is a receive in flight.
    #[inline]
    pub fn receive(&mut self, id: RequestId) -> Option<&mut Receiving> {
        match &mut self.entries.get_mut(id.0 as usize)?.operation {
            Operation::Receive(receive) => Some(receive),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, completion: Completion) {
        self.news = true;
        let entry = &mut self.entries[id.0 as usize];
        if entry.detached {
            self.vacate(id);
        } else {
            entry.operation = Operation::Done(completion);
        }
    }

    #[inline]
    pub fn take(&mut self, id: RequestId) -> Option<Completion> {
        let Operation::Done(completion) = &mut self.entries[id.0 as usize].operation else {
            return None;
        };
        let completion = mem::take(completion);
        self.vacate(id);
        Some(completion)
    }

    #[inline(always)]
    pub fn take_success(&mut self, id: RequestId) -> Option<Status> {
        let Operation::Done(Completion { status, error: None }) =
            self.entries.get(id.0 as usize)?.operation
        else {
            return None;
        };
        // There is nothing to drop, and forgetting spares the entry from being copied out.
        mem::forget(self.vacate(id));
        Some(status)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Operation> {
        self.entries.iter().map(|entry| &entry.operation)
    }

    pub fn detach(&mut self, id: RequestId) {
        if self.take(id).is_none() {
            self.entries[id.0 as usize].detached = true;
        }
    }
}
