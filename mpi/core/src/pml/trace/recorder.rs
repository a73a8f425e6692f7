//! Collects a rank's events, and passes them on in batches.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use k2mpi_btl::Peer;

use super::{Amendment, Batch, End, Event, Name, SendKind, Sink, Thread, Transfer};
use crate::pml::{Envelope, Mode, RequestId};
use crate::{ANY_SOURCE, ANY_TAG, Class, Completion};

/// The events in a batch.
const BATCH: usize = 2048;

/// The most requests for one target that are kept until a flush. Beyond that the origin is taken to
/// wait for the oldest, as it would for credit.
const MOST_UNFLUSHED: usize = 128;

/// A rank of a window, which is known by its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub window: u32,
    pub rank: usize,
}

/// Whose work the engine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Thread(Thread),
    /// The program's, as it sends an active message. That is the first send; a payload and the
    /// receive of a reply may follow.
    Origin {
        target: Target,
        has_sent: bool,
    },
    /// Work whose amount or order depends on the host's speed. It is not recorded.
    Muted,
}

/// Which one-sided requests a flush waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    All,
    /// Those that still use the program's buffers.
    Local,
    Puts,
}

/// A one-sided request that no flush has waited for.
#[derive(Clone, Copy)]
struct Unflushed {
    name: Name,
    is_put: bool,
    uses_buffer: bool,
}

/// A request in flight.
#[derive(Clone, Copy)]
struct Started {
    name: Name,
    /// Whether taking its completion is a wait.
    is_awaited: bool,
    /// The context, if it is a receive with a wildcard.
    wildcard_in: Option<u32>,
}

pub struct Recorder {
    sink: Box<dyn Sink>,
    /// Peers from this number on are of other jobs. Traffic with them is not recorded.
    ranks: u32,
    batch: Batch,
    /// The name of the batch's first event.
    first: Name,
    scope: Scope,
    /// The thread of the latest event.
    thread: Thread,
    /// By request ID.
    requests: Vec<Option<Started>>,
    unflushed: BTreeMap<Target, VecDeque<Unflushed>>,
    /// The message that a probe of any source has just found, and the tag that it asked for.
    probed: Option<(Envelope, i32)>,
    /// The contexts and sources of messages from other jobs, which a wildcard may receive.
    foreign: BTreeSet<(u32, i32)>,
}

impl Recorder {
    pub(super) fn new(mut sink: Box<dyn Sink>, ranks: u32) -> Self {
        // Otherwise a program that fails early would look as if it had never run.
        sink.write(Batch::default());
        Self {
            sink,
            ranks,
            batch: Batch::default(),
            first: 0,
            scope: Scope::Thread(Thread::Program),
            thread: Thread::Program,
            requests: Vec::new(),
            unflushed: BTreeMap::new(),
            probed: None,
            foreign: BTreeSet::new(),
        }
    }

    /// Returns the scope that it leaves.
    pub fn enter(&mut self, scope: Scope) -> Scope {
        mem::replace(&mut self.scope, scope)
    }

    /// Adds an event to the scope's thread, and returns its name unless the scope is muted.
    pub fn record(&mut self, event: Event) -> Option<Name> {
        let thread = match self.scope {
            Scope::Thread(thread) => thread,
            Scope::Origin { .. } => Thread::Program,
            Scope::Muted => return None,
        };
        if self.batch.events.len() >= BATCH {
            self.write_batch();
        }
        if mem::replace(&mut self.thread, thread) != thread {
            self.batch.events.push(Event::Switch(thread));
        }
        if thread == Thread::Program
            && let nanos @ 1.. = self.sink.take_computing()
        {
            self.batch.events.push(Event::Compute(nanos));
        }
        self.batch.events.push(event);
        Some(self.first + self.batch.events.len() as u64 - 1)
    }

    fn write_batch(&mut self) {
        self.first += self.batch.events.len() as u64;
        self.sink.write(mem::take(&mut self.batch));
    }

    pub(super) fn end(&mut self, end: End) {
        self.record(Event::End);
        self.batch.end = Some(end);
        self.write_batch();
        self.scope = Scope::Muted;
    }

    fn request(&mut self, id: RequestId) -> &mut Option<Started> {
        let index = id.0 as usize;
        if self.requests.len() <= index {
            self.requests.resize(index + 1, None);
        }
        &mut self.requests[index]
    }

    /// Whether the scope's own thread waits for the requests that it starts.
    fn awaits_requests(&self) -> bool {
        matches!(self.scope, Scope::Thread(Thread::Program | Thread::Task(_)))
    }

    /// A send has started. Its `request`, if it has one, comes with whether it needs the receiver.
    pub fn send(
        &mut self,
        to: Peer,
        envelope: Envelope,
        size: usize,
        mode: Mode,
        request: Option<(RequestId, bool)>,
    ) {
        let kind = match (&mut self.scope, mode) {
            (Scope::Origin { has_sent: has_sent @ false, .. }, _) => {
                *has_sent = true;
                SendKind::ActiveMessage
            }
            (_, Mode::Standard) => SendKind::Standard,
            (_, Mode::Synchronous) => SendKind::Synchronous,
        };
        let event =
            Event::Send { to: to.0, envelope, size: size as u64, kind, transfer: Transfer::Copied };
        let Some(name) = (to.0 < self.ranks).then(|| self.record(event)).flatten() else { return };
        let Some((id, is_rendezvous)) = request else { return };
        let is_awaited = is_rendezvous && self.awaits_requests();
        *self.request(id) = Some(Started { name, is_awaited, wildcard_in: None });
        if let (Scope::Origin { target, .. }, true) = (self.scope, is_rendezvous) {
            self.leave_to_flush(target, Unflushed { name, is_put: false, uses_buffer: true });
        }
    }

    /// A receive has started. With no `request`, it has completed too.
    pub fn receive(&mut self, from: Option<Peer>, pattern: Envelope, request: Option<RequestId>) {
        if from.is_some_and(|it| it.0 >= self.ranks) {
            return;
        }
        let is_probed = |(found, _): &mut (Envelope, i32)| {
            (found.context, found.source) == (pattern.context, pattern.source)
        };
        let wildcard = match pattern.source {
            ANY_SOURCE => Some(pattern.tag),
            _ => self.probed.take_if(is_probed).map(|(_, tag)| tag),
        };
        let Some(name) = self.record(Event::Receive { envelope: pattern, wildcard }) else {
            return;
        };
        if let Some(id) = request {
            let has_wildcard = pattern.source == ANY_SOURCE || pattern.tag == ANY_TAG;
            let is_awaited = self.awaits_requests();
            let wildcard_in = has_wildcard.then_some(pattern.context);
            *self.request(id) = Some(Started { name, is_awaited, wildcard_in });
        }
        match self.scope {
            Scope::Origin { target, .. } => {
                self.leave_to_flush(target, Unflushed { name, is_put: false, uses_buffer: true });
            }
            // An origin's next active message waits for the payload of this one.
            _ if request.is_none() || !self.awaits_requests() => _ = self.record(Event::Wait(name)),
            _ => {}
        }
    }

    /// A message has come. That is no event, since its place among the others depends on the host.
    pub fn arrive(&mut self, from: Peer, Envelope { context, source, .. }: Envelope) {
        match from.0 >= self.ranks {
            true => self.foreign.insert((context, source)),
            false => self.foreign.remove(&(context, source)),
        };
    }

    /// A probe has found a message. If any source would have done, so it would for its receive.
    pub fn probe(&mut self, pattern: Envelope, source: i32) {
        if pattern.source == ANY_SOURCE {
            self.probed = Some((Envelope { source, ..pattern }, pattern.tag));
        }
    }

    /// RDMA has moved a send.
    pub fn moved(&mut self, id: RequestId, transfer: Transfer) {
        if let Some(Started { name, .. }) = *self.request(id) {
            self.amend(name, Amendment::Moved(transfer));
        }
    }

    /// A completed request is being freed: it `is_taken` by whoever waited for it, or was detached.
    pub fn free(&mut self, id: RequestId, completion: &Completion, is_taken: bool) {
        let Some(Started { name, is_awaited, wildcard_in }) = self.request(id).take() else {
            return;
        };
        let Completion { status, error } = completion;
        let has_failed = error.as_ref().is_some_and(|it| it.class() != Class::Truncate);
        let is_foreign = wildcard_in.is_some_and(|it| self.foreign.contains(&(it, status.source)));
        if status.cancelled || has_failed || is_foreign {
            self.amend(name, Amendment::Void);
        } else if wildcard_in.is_some() {
            self.amend(name, Amendment::Matched(status.source, status.tag));
        }
        if is_taken && is_awaited {
            self.record(Event::Wait(name));
        }
    }

    fn amend(&mut self, name: Name, amendment: Amendment) {
        match name.checked_sub(self.first) {
            Some(index) => self.batch.events[index as usize].amend(amendment),
            None => self.batch.amendments.push((name, amendment)),
        }
    }

    /// A task starts here. If it has already, it has only waited for the caller until now.
    pub fn spawn(&mut self, id: RequestId) {
        if self.request(id).is_some() {
            let outer = self.enter_task(id);
            self.record(Event::End);
            self.enter(outer);
        }
        let started = |name| Started { name, is_awaited: true, wildcard_in: None };
        *self.request(id) = self.record(Event::Spawn).map(started);
    }

    /// Enters the thread of a task, or mutes it if its start was not recorded.
    pub fn enter_task(&mut self, id: RequestId) -> Scope {
        let scope =
            self.request(id).map_or(Scope::Muted, |it| Scope::Thread(Thread::Task(it.name)));
        self.enter(scope)
    }

    /// An RDMA put has started.
    pub fn put(&mut self, target: Target, to: Peer, size: usize, is_lent: bool) {
        let event = Event::Put { to: to.0, size: size as u64, is_lent };
        if let Some(name) = (to.0 < self.ranks).then(|| self.record(event)).flatten() {
            self.leave_to_flush(target, Unflushed { name, is_put: true, uses_buffer: is_lent });
        }
    }

    fn leave_to_flush(&mut self, target: Target, request: Unflushed) {
        let requests = self.unflushed.entry(target).or_default();
        requests.push_back(request);
        if let Some(oldest) =
            (requests.len() > MOST_UNFLUSHED).then(|| requests.remove(0)).flatten()
        {
            self.record(Event::Wait(oldest.name));
        }
    }

    /// Waits for `which` requests to `ranks` of a window.
    pub fn flush(&mut self, window: u32, ranks: Range<usize>, which: Flush) {
        let targets = Target { window, rank: ranks.start }..Target { window, rank: ranks.end };
        let flushed: Vec<_> = self.unflushed.extract_if(targets, |_, _| true).collect();
        for (target, requests) in flushed {
            for request in requests {
                match which {
                    Flush::Local if !request.uses_buffer => self.leave_to_flush(target, request),
                    Flush::Puts if !request.is_put => self.leave_to_flush(target, request),
                    _ => _ = self.record(Event::Wait(request.name)),
                }
            }
        }
    }

    /// Waits for the latest active message to `target` that is not complete at once.
    pub fn await_latest(&mut self, target: Target) {
        let latest = self.unflushed.get(&target).and_then(|all| all.iter().rfind(|it| !it.is_put));
        if let Some(&Unflushed { name, .. }) = latest {
            self.record(Event::Wait(name));
        }
    }
}
