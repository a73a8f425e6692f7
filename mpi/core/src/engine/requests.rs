//! The table of operations in flight.

use core::mem;

use k2mpi_btl::Peer;
use slab::Slab;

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
}

#[derive(Debug)]
struct Entry {
    operation: Operation,
    /// Nobody will ask how it ended.
    detached: bool,
}

#[derive(Debug)]
pub(super) struct Requests {
    entries: Slab<Entry>,
    /// Something has happened that a task may be waiting for.
    pub news: bool,
}

impl Requests {
    /// There is room from the start for those of a blocking call.
    pub fn new() -> Self {
        Self { entries: Slab::with_capacity(8), news: false }
    }

    #[inline(always)]
    pub fn insert(&mut self, operation: Operation) -> RequestId {
        RequestId(self.entries.insert(Entry { operation, detached: false }) as u32)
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
        self.entries.iter().filter_map(|(_, entry)| match &entry.operation {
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
            self.entries.remove(id.0 as usize);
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
        self.entries.remove(id.0 as usize);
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
        mem::forget(self.entries.try_remove(id.0 as usize));
        Some(status)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Operation> {
        self.entries.iter().map(|(_, entry)| &entry.operation)
    }

    pub fn detach(&mut self, id: RequestId) {
        if self.take(id).is_none() {
            self.entries[id.0 as usize].detached = true;
        }
    }
}
