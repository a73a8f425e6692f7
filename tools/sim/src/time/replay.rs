//! Runs the threads of every rank's trace against the modelled clock.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use anyhow::{Context, Result, ensure};
use k2mpi_core::pml::trace::{Awaited, End, Event, Name, PeerRoute, SendKind, Thread, Transfer};
use k2mpi_topology::check::Walker;
use k2mpi_topology::{NodeId, Plan};

use super::event_queue::{Action, Time, at_rate, nanos};
use super::matching::Matching;
use super::protocol::{Connection, Notice, Protocol, Send, Work};
use super::routes::Routes;
use super::spool::Traces;
use super::{Model, Timing};

/// A trace does not say whether the program waited for an eager send. It is taken to, once this many
/// wait for room in one ring.
const LONGEST_BACKLOG: usize = 256;

/// The most messages that may have been sent and not yet received. It bounds the replay's memory.
const MOST_IN_FLIGHT: usize = 4 << 20;

/// The longest time that is modelled, so that no sum overflows: 50 days.
const LONGEST_TIME: Time = 50 * 86_400 * 1_000_000_000_000;

pub struct Replay<'a> {
    model: &'a Model,
    plan: &'a Plan,
    walker: Walker<'a>,
    traces: Traces,
    routes: Routes,
    protocol: Protocol,
    ranks: Vec<Rank>,
    groups: BTreeMap<u64, Group>,
    /// The threads that can go on at once.
    ready: VecDeque<(u32, Thread)>,
    /// When the latest rank reached `MPI_Finalize`.
    end: Time,
    unmatched_waits: u64,
}

struct Rank {
    node: NodeId,
    /// By peer: the connection to it, and the one back.
    connections: BTreeMap<u32, [usize; 2]>,
    matching: Matching,
    /// The requests that have not completed, each with the threads that wait for it.
    incomplete: BTreeMap<Name, Vec<Thread>>,
    /// How many active messages each handler has yet to finish.
    unhandled: BTreeMap<Thread, usize>,
}

/// Ranks that run collectives in shared memory.
#[derive(Default)]
struct Group {
    /// How many steps each has taken.
    steps: BTreeMap<u32, u64>,
    waiting: Vec<(u32, Thread, Awaited)>,
}

impl<'a> Replay<'a> {
    /// The replay of a program that starts when those `before` it have ended.
    pub fn new(model: &'a Model, plan: &'a Plan, traces: Traces, before: Timing) -> Result<Self> {
        let Timing { time, routes, mut cores, unmatched_waits } = before;
        let rank = |end: &End| {
            let (connections, matching, incomplete, unhandled) = Default::default();
            let node = plan.topology().find_node(&end.node)?;
            Ok(Rank { node, connections, matching, incomplete, unhandled })
        };
        let ranks = traces.ends.iter().map(rank).collect::<Result<Vec<_>>>()?;
        cores.resize(ranks.len(), Default::default());
        Ok(Self {
            model,
            plan,
            walker: match &model.repaired {
                Some((routing, tables)) => plan.walker().rerouted(routing, tables),
                None => plan.walker(),
            },
            traces,
            routes,
            protocol: Protocol::new(&model.costs, time, cores),
            ready: (0..ranks.len() as u32).map(|rank| (rank, Thread::Program)).collect(),
            ranks,
            groups: BTreeMap::new(),
            end: time,
            unmatched_waits,
        })
    }

    pub fn run(mut self, check_interrupt: &mut dyn FnMut() -> Result<()>) -> Result<Timing> {
        let mut turns = 0_u16;
        loop {
            turns = turns.wrapping_add(1);
            if turns == 0 {
                check_interrupt()?;
            }
            if let Some(notice) = self.protocol.notices.pop_front() {
                self.on_notice(notice);
            } else if let Some((rank, thread)) = self.ready.pop_front() {
                while self.step(rank, thread)? {}
            } else if let Some(action) = self.protocol.clock.advance() {
                ensure!(self.protocol.clock.now < LONGEST_TIME, "it is over 50 days");
                self.act(action);
            } else if let Some(waiter) = self.take_stuck_thread() {
                self.unmatched_waits += 1;
                self.ready.push_back(waiter);
            } else {
                let Self { end: time, routes, protocol, unmatched_waits, .. } = self;
                return Ok(Timing { time, routes, cores: protocol.cores, unmatched_waits });
            }
        }
    }

    fn act(&mut self, action: Action) {
        let (protocol, network) = (&mut self.protocol, &mut self.routes.network);
        match action {
            Action::Run(rank, thread) => self.ready.push_back((rank, thread)),
            Action::Sent(fragment) => protocol.on_sent(network, fragment),
            Action::Forward(burst) => network.forward(&mut protocol.clock, burst),
            Action::LinkFree(link) => network.on_link_free(&mut protocol.clock, link),
            Action::Landed(fragment) => protocol.on_landed(network, fragment),
            Action::Consumed(connection) => protocol.on_consumed(network, connection),
            Action::Unpacked(message) => protocol.on_unpacked(network, message),
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Arrived { rank, message, envelope } => {
                if let Some(name) = self.ranks[rank as usize].matching.arrive(message, envelope) {
                    self.protocol.on_match(&self.routes.network, message, Some(name), false);
                }
            }
            Notice::Completed(rank, name) => {
                let waiters = self.ranks[rank as usize].incomplete.remove(&name);
                self.ready.extend(waiters.into_iter().flatten().map(|thread| (rank, thread)));
            }
            Notice::Handle { rank, context, origin } => {
                let handler = Thread::Handler { context, origin };
                let count = self.ranks[rank as usize].unhandled.entry(handler).or_default();
                *count += 1;
                self.ready.extend((*count == 1).then_some((rank, handler)));
            }
        }
    }

    /// Once nothing more is due, a thread that still waits is waiting for something that is in no
    /// trace. Ends the wait of one such.
    fn take_stuck_thread(&mut self) -> Option<(u32, Thread)> {
        let for_request = (0..).zip(&mut self.ranks).find_map(|(rank, it)| {
            it.incomplete.values_mut().find_map(Vec::pop).map(|thread| (rank, thread))
        });
        for_request.or_else(|| {
            let (rank, thread, _) = self.groups.values_mut().find_map(|it| it.waiting.pop())?;
            Some((rank, thread))
        })
    }

    /// Does a thread's next event, and says whether the thread can go straight on.
    fn step(&mut self, rank: u32, thread: Thread) -> Result<bool> {
        let (name, event) = self.traces.take(rank, thread)?.unwrap_or((0, Event::End));
        let (state, costs) = (&mut self.ranks[rank as usize], &self.model.costs);
        let (work, time) = match event {
            Event::Switch(_) | Event::Void => return Ok(true),
            Event::Send { to, envelope, size, kind, transfer } => {
                let send = Send { name, envelope: Some(envelope), size, kind, transfer };
                return self.send(rank, thread, to, send);
            }
            Event::Put { to, size, is_lent } => {
                let transfer = if is_lent { Transfer::Direct } else { Transfer::Bounced };
                let send = Send { name, envelope: None, size, kind: SendKind::Standard, transfer };
                return self.send(rank, thread, to, send);
            }
            Event::Receive { envelope, wildcard } => {
                state.incomplete.insert(name, Vec::new());
                let peek = |ahead| self.traces.look_ahead(rank, thread, ahead);
                let message = match wildcard {
                    Some(tag) => {
                        state.matching.post_wildcard((thread, name), (envelope, tag), peek)?
                    }
                    None => state.matching.post(name, envelope),
                };
                if let Some(message) = message {
                    self.protocol.on_match(&self.routes.network, message, Some(name), true);
                }
                return Ok(true);
            }
            // The task runs first, as it does in the call that starts it.
            Event::Spawn => {
                state.incomplete.insert(name, Vec::new());
                self.ready.extend([(rank, Thread::Task(name)), (rank, thread)]);
                return Ok(false);
            }
            Event::End => return Ok(self.end(rank, thread)),
            Event::Wait(request) => return Ok(self.wait(rank, thread, request)),
            Event::Step { group, awaited } => {
                return Ok(self.take_step(rank, thread, group, awaited));
            }
            Event::Copy(bytes) => (Work::Copying, at_rate(bytes, costs.copy_rate)),
            Event::Reduce(bytes) => (Work::Reducing, at_rate(bytes, costs.reduce_rate)),
            Event::Compute(host_nanos) => {
                let time = host_nanos as f64 * 1000.0 * self.model.compute_scale;
                (Work::Computing, (time as Time).min(LONGEST_TIME))
            }
        };
        let done = self.protocol.cores[rank as usize].work(self.protocol.clock.now, work, time);
        self.protocol.clock.at(done, Action::Run(rank, thread));
        Ok(false)
    }

    fn wait(&mut self, rank: u32, thread: Thread, request: Name) -> bool {
        let waiters = self.ranks[rank as usize].incomplete.get_mut(&request);
        waiters.map(|it| it.push(thread)).is_none()
    }

    fn end(&mut self, rank: u32, thread: Thread) -> bool {
        match thread {
            Thread::Program => self.end = self.protocol.clock.now,
            Thread::Task(name) => self.protocol.notices.push_back(Notice::Completed(rank, name)),
            Thread::Handler { .. } => {
                let unhandled = &mut self.ranks[rank as usize].unhandled;
                let left = unhandled.remove(&thread).unwrap_or(1) - 1;
                unhandled.extend((left > 0).then_some((thread, left)));
                return left > 0;
            }
        }
        false
    }

    /// Starts a send. The thread goes on once its core has done what it can for that at present.
    fn send(&mut self, rank: u32, thread: Thread, to: u32, send: Send) -> Result<bool> {
        let (name, connections) = (send.name, self.connect(rank, to)?);
        ensure!(
            self.protocol.in_flight() < MOST_IN_FLIGHT,
            "over {MOST_IN_FLIGHT} messages wait for their receives"
        );
        self.ranks[rank as usize].incomplete.insert(name, Vec::new());
        let is_eager = self.protocol.send(&self.routes.network, connections, send);
        if is_eager && self.protocol.backlog(connections[0]) > LONGEST_BACKLOG {
            return Ok(self.wait(rank, thread, name));
        }
        let done = self.protocol.cores[rank as usize].free_at.max(self.protocol.clock.now);
        self.protocol.clock.at(done, Action::Run(rank, thread));
        Ok(false)
    }

    /// The connection from one rank to another, and the one back.
    fn connect(&mut self, from: u32, to: u32) -> Result<[usize; 2]> {
        if let Some(&known) = self.ranks[from as usize].connections.get(&to) {
            return Ok(known);
        }
        let forward = self.add_connection(from, to)?;
        let back = if from == to { forward } else { self.add_connection(to, from)? };
        self.ranks[from as usize].connections.insert(to, [forward, back]);
        self.ranks[to as usize].connections.insert(from, [back, forward]);
        Ok([forward, back])
    }

    fn add_connection(&mut self, from: u32, to: u32) -> Result<usize> {
        let route = |from: u32, to: u32| -> Result<&PeerRoute> {
            let routes = &self.traces.ends[from as usize].routes;
            let last = routes[..routes.partition_point(|it| it.first <= to)].last();
            last.with_context(|| format!("rank {from} has no route to rank {to}"))
        };
        let (outward, inward) = (route(from, to)?, route(to, from)?);
        let ends = [(from, outward), (to, inward)]
            .map(|(rank, route)| (self.ranks[rank as usize].node, &*route.transport));
        let mut paths = self.routes.paths(self.plan, &self.walker, ends);
        if self.ranks.len() - 1 > self.model.full_rings as usize {
            paths.dedup_by(|a, b| a.first_packet.is_some() && b.first_packet.is_some());
        }
        if !self.model.stripes {
            paths.truncate(1);
        }
        let connection = Connection::new([from, to], outward, paths, &mut self.routes.network);
        Ok(self.protocol.add_connection(connection))
    }

    /// Takes a step in shared memory, and lets go on each rank that waited only for that.
    fn take_step(&mut self, rank: u32, thread: Thread, group: u64, awaited: Awaited) -> bool {
        let Group { steps, waiting } = self.groups.entry(group).or_default();
        *steps.entry(rank).or_default() += 1;
        waiting.extend((awaited != Awaited::Nobody).then_some((rank, thread, awaited)));
        let seen_at = self.protocol.clock.now + nanos(self.model.costs.sm_latency_ns);
        for (waiter, thread, awaited) in mem::take(waiting) {
            let has_taken = |taken: &u64| *taken >= steps[&waiter];
            let is_over = match awaited {
                Awaited::Nobody => true,
                Awaited::Rank(other) => steps.get(&other).is_some_and(has_taken),
                Awaited::All(count) => {
                    steps.len() == count as usize && steps.values().all(has_taken)
                }
            };
            match is_over {
                true => self.protocol.clock.at(seen_at, Action::Run(waiter, thread)),
                false => waiting.push((waiter, thread, awaited)),
            }
        }
        awaited == Awaited::Nobody
    }
}
