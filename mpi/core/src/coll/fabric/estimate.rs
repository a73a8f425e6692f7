//! Estimates the time of a [`Program`], by a discrete-event simulation.
//!
//! It has the costs and the protocols of modelled time, but must be quick enough to run inside a call.
//! So it knows only messages whose receives are fixed, and takes coarser steps as the data grows. It
//! uses only whole numbers, so all ranks agree.

use alloc::collections::BinaryHeap;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

use smallvec::SmallVec;

use super::links::LinkQueue;
use super::paths::{Path, Time, at_rate, nanos};
use super::program::{Instruction, Message, Pair, Program};
use crate::costs::Costs;

/// How many fragments of a message each of its paths can have on their way.
const FRAGMENTS_IN_RING: usize = 4;

/// A fragment of up to this size takes the quickest path.
const SHORT_FRAGMENT: usize = 256;

/// Links take turns among their flows with so many bytes.
const BURST: u64 = 4 << 10;

/// Fragments are made longer than they really are, if there would be more than about so many. So are
/// bursts, which are counted at each link.
const MOST_FRAGMENTS: u64 = 16 << 10;
const MOST_BURSTS: u64 = 8 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fragment {
    message: u32,
    bytes: u32,
    /// The message's pair, or for its CTS the opposite one.
    pair: u32,
    /// Its place among the pair's fragments, which are consumed in order.
    number: u32,
    /// Its place among the pair's paths.
    path: u8,
    is_cts: bool,
}

/// A part of a fragment, which has crossed so many links.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Burst {
    fragment: Fragment,
    bytes: u32,
    hops: u16,
    is_last: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    /// This rank goes on, unless it must still wait.
    Run(usize),
    /// The sender's core has finished with it.
    Sent(Fragment),
    /// Its first packet has reached the next link.
    Forward(Burst),
    /// This link can start on a burst that waits.
    LinkFree(usize),
    Landed(Fragment),
    /// The receiver's core has finished with it.
    Consumed(Fragment),
}

/// How far a message has got.
#[derive(Clone, Default)]
struct Transfer {
    /// The bytes that have been cut into fragments, sent, and consumed.
    cut: u32,
    sent: u32,
    consumed: u32,
    /// How many fragments are on their way, and the path of the next.
    in_flight: u8,
    turn: u8,
    has_arrived: bool,
    is_posted: bool,
    is_cleared: bool,
}

/// How far a pair's fragments have got.
#[derive(Clone, Default)]
struct Connection {
    /// How many have been started, and given to the receiver's core.
    started: u32,
    delivered: u32,
    /// Those that have overtaken an earlier one.
    landed: SmallVec<[Fragment; 1]>,
    /// For each link of each path.
    flow_tags: SmallVec<[u64; 2]>,
}

#[derive(Clone, Default)]
struct Rank {
    /// The index of its next instruction.
    next: usize,
    /// Whether that is a wait which was not over when it last ran.
    is_blocked: bool,
    /// When its core will have done all that it has been asked.
    free_at: Time,
    /// How many steps it has taken in shared memory, and when others could see the last.
    steps: (u32, Time),
}

struct Simulation<'a> {
    program: &'a Program<'a>,
    costs: &'a Costs,
    least_fragment: usize,
    longest_burst: u32,
    now: Time,
    /// Actions of the same time are taken in the order in which they were added.
    due: BinaryHeap<Reverse<(Time, u32, Action)>>,
    added: u32,
    ranks: Vec<Rank>,
    transfers: Vec<Transfer>,
    links: Vec<LinkQueue<Burst>>,
    /// By pair.
    connections: Vec<Connection>,
}

impl Program<'_> {
    /// The time until the last rank has finished, if all start together. `None` if it is over `limit`.
    pub fn time(&self, limit: Time) -> Option<Time> {
        let bytes: u64 = self.messages.iter().map(|it| u64::from(it.bytes)).sum();
        let hops = |it: &Message| self.pairs[it.pairs[0] as usize].paths[0].links.len() as u64;
        let crossings: u64 = self.messages.iter().map(|it| u64::from(it.bytes) * hops(it)).sum();
        let mut simulation = Simulation {
            program: self,
            costs: self.wiring.fabric.costs,
            least_fragment: (bytes / MOST_FRAGMENTS) as usize,
            longest_burst: BURST.max(crossings / MOST_BURSTS).min(u32::MAX.into()) as u32,
            now: 0,
            due: BinaryHeap::new(),
            added: 0,
            ranks: vec![Rank::default(); self.instructions.len()],
            transfers: vec![Transfer::default(); self.messages.len()],
            connections: vec![Connection::default(); self.pairs.len()],
            links: vec![LinkQueue::new(); self.wiring.link_count()],
        };
        (0..self.instructions.len()).for_each(|rank| simulation.run(rank));
        while let Some(Reverse((now, _, action))) = simulation.due.pop() {
            simulation.now = Some(now).filter(|&now| now <= limit)?;
            match action {
                Action::Run(rank) => simulation.run(rank),
                Action::Sent(fragment) => simulation.on_sent(fragment),
                Action::Forward(burst) => simulation.forward(burst),
                Action::LinkFree(link) => simulation.on_link_free(link),
                Action::Landed(fragment) => simulation.on_landed(fragment),
                Action::Consumed(fragment) => simulation.on_consumed(fragment),
            }
        }
        debug_assert!(simulation.ranks.iter().all(|rank| !rank.is_blocked));
        simulation.ranks.iter().map(|rank| rank.free_at).max().filter(|&end| end <= limit)
    }
}

impl<'a> Simulation<'a> {
    fn at(&mut self, time: Time, action: Action) {
        self.added += 1;
        self.due.push(Reverse((time, self.added, action)));
    }

    /// Gives a rank's core more to do, and returns when that will be done.
    fn work(&mut self, rank: usize, time: Time) -> Time {
        let free_at = &mut self.ranks[rank].free_at;
        *free_at = self.now.max(*free_at).saturating_add(time);
        *free_at
    }

    fn pair(&self, message: u32) -> &'a Pair {
        &self.program.pairs[self.program.messages[message as usize].pairs[0] as usize]
    }

    fn path(&self, fragment: Fragment) -> &'a Path {
        &self.program.pairs[fragment.pair as usize].paths[usize::from(fragment.path)]
    }

    /// A message's length, and how much of it is sent before its receive is known to be posted.
    fn lengths(&self, message: u32) -> (u32, u32) {
        let bytes = self.program.messages[message as usize].bytes;
        (bytes, self.pair(message).paths[0].eager_bytes(bytes as usize) as u32)
    }

    /// Follows a rank's instructions until one takes time.
    fn run(&mut self, rank: usize) {
        use Instruction::*;
        while let Some(&instruction) = self.program.instructions[rank].get(self.ranks[rank].next) {
            self.ranks[rank].is_blocked = self.blocks(rank, instruction);
            if self.ranks[rank].is_blocked {
                return;
            }
            self.ranks[rank].next += 1;
            let resumes = match instruction {
                Send(message) => {
                    let (bytes, eager) = self.lengths(message);
                    if eager < bytes || bytes == 0 {
                        self.start(message, 0, false);
                    }
                    self.fill_rings(message);
                    self.ranks[rank].free_at
                }
                Receive(message) => {
                    self.post(rank, message);
                    continue;
                }
                Work(time) => self.work(rank, time),
                TakeStep => {
                    let seen_at = self.work(rank, 0) + nanos(self.costs.sm_latency_ns);
                    self.ranks[rank].steps = (self.ranks[rank].steps.0 + 1, seen_at);
                    let hosts = &self.program.wiring.groups;
                    hosts.group(hosts.group_of(rank)).iter().for_each(|&it| self.wake(it));
                    continue;
                }
                AwaitStep(other) => self.ranks[other as usize].steps.1,
                AwaitSend(_) | AwaitReceive(_) => continue,
            };
            if resumes > self.now {
                return self.at(resumes, Action::Run(rank));
            }
        }
        self.work(rank, 0);
    }

    fn blocks(&self, rank: usize, instruction: Instruction) -> bool {
        match instruction {
            Instruction::AwaitSend(message) => {
                let (bytes, eager) = self.lengths(message);
                eager < bytes && self.transfers[message as usize].sent < bytes
            }
            Instruction::AwaitReceive(message) => {
                let transfer = &self.transfers[message as usize];
                !transfer.has_arrived || transfer.consumed < self.lengths(message).0
            }
            Instruction::AwaitStep(other) => {
                self.ranks[other as usize].steps.0 < self.ranks[rank].steps.0
            }
            _ => false,
        }
    }

    /// Lets a rank that waits look again.
    fn wake(&mut self, rank: usize) {
        let Rank { next, is_blocked, .. } = self.ranks[rank];
        if is_blocked && !self.blocks(rank, self.program.instructions[rank][next]) {
            self.ranks[rank].is_blocked = false;
            self.at(self.now, Action::Run(rank));
        }
    }

    /// Posts a receive. What has come of its message unexpectedly is copied again.
    fn post(&mut self, rank: usize, message: u32) {
        let transfer = &mut self.transfers[message as usize];
        transfer.is_posted = true;
        if transfer.has_arrived {
            let copy = at_rate(transfer.consumed as usize, self.costs.copy_rate);
            self.work(rank, copy);
            self.on_match(message);
        }
    }

    fn on_match(&mut self, message: u32) {
        let (bytes, eager) = self.lengths(message);
        if eager < bytes {
            self.start(message, 0, true);
        }
    }

    /// Cuts as many fragments as may be sent now.
    fn fill_rings(&mut self, message: u32) {
        let (paths, (bytes, eager)) = (&self.pair(message).paths, self.lengths(message));
        loop {
            let Transfer { cut, in_flight, turn, is_cleared, .. } =
                self.transfers[message as usize];
            let left = if is_cleared { bytes } else { eager } - cut;
            if left == 0 || usize::from(in_flight) >= FRAGMENTS_IN_RING * paths.len() {
                return;
            }
            let longest = paths[0].limits()[1].max(self.least_fragment) as u64;
            let share = longest * u64::from(paths[usize::from(turn)].bandwidth);
            let share = (share / u64::from(paths[0].bandwidth)).max(SHORT_FRAGMENT as u64) as u32;
            self.start(message, left.min(share), false);
            self.transfers[message as usize].turn =
                if left < share { 0 } else { (turn + 1) % paths.len() as u8 };
        }
    }

    /// Has a core send the next `bytes` of a message, or its CTS.
    fn start(&mut self, message: u32, bytes: u32, is_cts: bool) {
        let pair = self.program.messages[message as usize].pairs[usize::from(is_cts)];
        let (Pair { ranks, paths, .. }, costs) = (&self.program.pairs[pair as usize], self.costs);
        let transfer = &mut self.transfers[message as usize];
        let path = match bytes as usize <= SHORT_FRAGMENT {
            _ if paths.len() == 1 => 0,
            true => (0..paths.len()).min_by_key(|&it| paths[it].idle_time(costs, 0)).unwrap_or(0),
            false => transfer.turn.into(),
        };
        transfer.cut += bytes;
        transfer.in_flight += u8::from(bytes > 0);
        let number = self.connections[pair as usize].started;
        self.connections[pair as usize].started += 1;
        let sent = self.work(ranks[0], paths[path].times(costs, bytes as usize).send);
        let fragment = Fragment { message, bytes, pair, number, path: path as u8, is_cts };
        self.at(sent, Action::Sent(fragment));
    }

    fn on_sent(&mut self, fragment: Fragment) {
        let framed = fragment.bytes.saturating_add(self.costs.header_bytes);
        if self.path(fragment).links.is_empty() {
            self.land(fragment, self.now);
        } else {
            for start in (0..framed.max(1)).step_by(self.longest_burst as usize) {
                let bytes = self.longest_burst.min(framed - start);
                self.forward(Burst { fragment, bytes, hops: 0, is_last: start + bytes == framed });
            }
        }
        self.transfers[fragment.message as usize].sent += fragment.bytes;
        self.wake(self.pair(fragment.message).ranks[0]);
    }

    /// Gives a burst to its next link.
    fn forward(&mut self, burst: Burst) {
        let (Fragment { pair, path, .. }, hops) = (burst.fragment, usize::from(burst.hops));
        let index = self.path(burst.fragment).links[hops] as usize;
        let flow = hops * self.program.pairs[pair as usize].paths.len() + usize::from(path);
        let tags = &mut self.connections[pair as usize].flow_tags;
        tags.resize(tags.len().max(flow + 1), 0);
        let link = &mut self.links[index];
        let (is_first, free_at) = (link.is_empty(), link.free_at);
        link.push(self.now, burst, burst.bytes, &mut tags[flow]);
        match is_first {
            true if free_at <= self.now => self.on_link_free(index),
            true => self.at(free_at, Action::LinkFree(index)),
            false => {}
        }
    }

    fn on_link_free(&mut self, index: usize) {
        let burst = self.links[index].pop().expect("a burst waits");
        let path = self.path(burst.fragment);
        let [wire, hop] = path.link_times(self.costs, burst.bytes);
        self.links[index].free_at = self.now + wire;
        if usize::from(burst.hops) + 1 < path.links.len() {
            self.at(self.now + hop, Action::Forward(Burst { hops: burst.hops + 1, ..burst }));
        } else if burst.is_last {
            self.land(burst.fragment, self.now + wire);
        }
        if !self.links[index].is_empty() {
            self.at(self.now + wire, Action::LinkFree(index));
        }
    }

    /// Lands a fragment that leaves its last link at `end`.
    fn land(&mut self, fragment: Fragment, end: Time) {
        let latency = self.path(fragment).times(self.costs, fragment.bytes as usize).latency;
        self.at(end + latency, Action::Landed(fragment));
    }

    /// Has the receiver's core empty the fragments that are next in order.
    fn on_landed(&mut self, fragment: Fragment) {
        let pair = fragment.pair as usize;
        self.connections[pair].landed.push(fragment);
        loop {
            let Connection { landed, delivered, .. } = &mut self.connections[pair];
            let Some(place) = landed.iter().position(|it| it.number == *delivered) else { return };
            let next = landed.swap_remove(place);
            *delivered += 1;
            let work = self.path(next).times(self.costs, next.bytes as usize).receive;
            let done = self.work(self.program.pairs[pair].ranks[1], work);
            self.at(done, Action::Consumed(next));
        }
    }

    fn on_consumed(&mut self, Fragment { message, bytes, is_cts, .. }: Fragment) {
        let transfer = &mut self.transfers[message as usize];
        transfer.is_cleared |= is_cts;
        transfer.consumed += bytes;
        transfer.in_flight -= u8::from(bytes > 0);
        if !core::mem::replace(&mut transfer.has_arrived, true) && transfer.is_posted {
            self.on_match(message);
        }
        self.fill_rings(message);
        self.wake(self.pair(message).ranks[1]);
    }
}
