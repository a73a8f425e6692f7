//! Pairs one rank's incoming messages with its receives.
//!
//! A trace says which envelope each receive got, and messages with one envelope match in order. But
//! which source a receive from `MPI_ANY_SOURCE` got depends on the host's speed. So a run of such
//! receives, between which the program does not act on what it got, forms a [`Pool`]: together they
//! get the messages that they did get, in the order of their modelled arrival.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use k2mpi_core::ANY_TAG;
use k2mpi_core::pml::Envelope;
use k2mpi_core::pml::trace::{Event, Name, Thread};

/// Each message that waits for its receive, after its number in the order of arrival.
type Unexpected = BTreeMap<Envelope, VecDeque<(u64, usize)>>;

/// The context and the tag that a receive from any source asked for.
type Pattern = (u32, i32);

#[derive(Default)]
pub struct Matching {
    posted: BTreeMap<Envelope, VecDeque<Name>>,
    unexpected: Unexpected,
    arrivals: u64,
    pools: BTreeMap<Pattern, Vec<Pool>>,
}

struct Pool {
    thread: Thread,
    /// How many more messages of each envelope it takes.
    due: BTreeMap<Envelope, usize>,
    /// How many of its receives are yet to be posted.
    unposted: usize,
    posted: VecDeque<Name>,
    /// The envelopes of which a message may be waiting, each after that message's number in the order
    /// of arrival. Another receive may have taken it since.
    arrived: BTreeSet<(u64, Envelope)>,
}

impl Pool {
    /// The pool that starts with the receive `first`. `peek` gives the thread's later events.
    fn new(
        thread: Thread,
        (first, tag): (Envelope, i32),
        mut peek: impl FnMut(usize) -> Result<Option<Event>>,
    ) -> Result<Self> {
        let (posted, arrived) = Default::default();
        let mut pool = Self { thread, due: [(first, 1)].into(), unposted: 1, posted, arrived };
        let mut has_waited = false;
        for ahead in 0.. {
            match peek(ahead)? {
                Some(Event::Receive { envelope, wildcard: Some(asked) }) => {
                    if (envelope.context, asked) != (first.context, tag) {
                        break;
                    }
                    *pool.due.entry(envelope).or_default() += 1;
                    pool.unposted += 1;
                }
                Some(Event::Wait(_)) => has_waited = true,
                Some(Event::Copy(_) | Event::Reduce(_) | Event::Compute(_) | Event::Void) => {}
                // Until its first wait, the program cannot know what it has got.
                Some(Event::Send { .. } | Event::Receive { .. }) if !has_waited => {}
                _ => break,
            }
        }
        pool.arrived.extend(pool.due.keys().map(|&envelope| (0, envelope)));
        Ok(pool)
    }

    /// The envelope of the earliest `unexpected` message that it takes.
    fn earliest(&mut self, unexpected: &Unexpected) -> Option<Envelope> {
        loop {
            let (number, envelope) = self.arrived.pop_first()?;
            let waiting = unexpected.get(&envelope).filter(|_| self.due.contains_key(&envelope));
            let Some(&(first, _)) = waiting.and_then(VecDeque::front) else { continue };
            self.arrived.insert((first, envelope));
            if first == number {
                return Some(envelope);
            }
        }
    }

    fn take(&mut self, envelope: Envelope) {
        self.due.entry(envelope).and_modify(|count| *count -= 1);
        self.due.extract_if(envelope..=envelope, |_, count| *count == 0).for_each(drop);
    }
}

fn pop<T>(queues: &mut BTreeMap<Envelope, VecDeque<T>>, envelope: Envelope) -> Option<T> {
    let queue = queues.get_mut(&envelope)?;
    let first = queue.pop_front();
    if queue.is_empty() {
        queues.remove(&envelope);
    }
    first
}

impl Matching {
    /// Posts a receive, and returns its message if that has come.
    pub fn post(&mut self, receive: Name, envelope: Envelope) -> Option<usize> {
        let found = pop(&mut self.unexpected, envelope);
        if found.is_none() {
            self.posted.entry(envelope).or_default().push_back(receive);
        }
        found.map(|(_, message)| message)
    }

    /// The same for a receive from any source, with the envelope that it got and the tag that it
    /// asked for. `peek` gives the later events of its thread.
    pub fn post_wildcard(
        &mut self,
        (thread, receive): (Thread, Name),
        got: (Envelope, i32),
        peek: impl FnMut(usize) -> Result<Option<Event>>,
    ) -> Result<Option<usize>> {
        let pattern = (got.0.context, got.1);
        let pools = self.pools.entry(pattern).or_default();
        let open = pools.iter().rposition(|it| it.thread == thread && it.unposted > 0);
        if open.is_none() {
            pools.push(Pool::new(thread, got, peek)?);
        }
        let index = open.unwrap_or(pools.len() - 1);
        let pool = &mut pools[index];
        pool.unposted -= 1;
        let Some(envelope) = pool.earliest(&self.unexpected) else {
            pool.posted.push_back(receive);
            return Ok(None);
        };
        self.take_from_pool((pattern, index), envelope, false);
        Ok(pop(&mut self.unexpected, envelope).map(|(_, message)| message))
    }

    /// Returns the receive of a message that has just come, or else keeps the message.
    pub fn arrive(&mut self, message: usize, envelope: Envelope) -> Option<Name> {
        let patterns = [envelope.tag, ANY_TAG].map(|tag| (envelope.context, tag));
        let first_posted = |pattern| {
            let pools = self.pools.get(&pattern)?.iter().enumerate();
            let pools = pools.filter(|(_, it)| it.due.contains_key(&envelope));
            pools.filter_map(|(index, it)| Some((*it.posted.front()?, (pattern, index)))).min()
        };
        let exact = self.posted.get(&envelope).map(|it| it[0]);
        match patterns.into_iter().filter_map(first_posted).min() {
            Some((receive, pool)) if exact.is_none_or(|it| it > receive) => {
                self.take_from_pool(pool, envelope, true);
                Some(receive)
            }
            _ if exact.is_some() => pop(&mut self.posted, envelope),
            _ => {
                self.arrivals += 1;
                self.unexpected.entry(envelope).or_default().push_back((self.arrivals, message));
                for pattern in patterns {
                    let pools = self.pools.get_mut(&pattern).into_iter().flatten();
                    for pool in pools.filter(|it| it.due.contains_key(&envelope)) {
                        pool.arrived.insert((self.arrivals, envelope));
                    }
                }
                None
            }
        }
    }

    /// Gives a pool a message, for the first of its posted receives if that `was_posted`.
    fn take_from_pool(
        &mut self,
        (pattern, index): (Pattern, usize),
        got: Envelope,
        was_posted: bool,
    ) {
        let pools = self.pools.get_mut(&pattern).expect("the pool exists");
        pools[index].posted.pop_front_if(|_| was_posted);
        pools[index].take(got);
        if pools[index].due.is_empty() {
            pools.remove(index);
        }
        if pools.is_empty() {
            self.pools.remove(&pattern);
        }
    }
}
