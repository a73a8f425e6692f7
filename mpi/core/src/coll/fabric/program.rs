//! The schedules of all ranks in a call, reduced to what decides their time.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use k2mpi_btl::Peer;
use smallvec::SmallVec;

use super::Wiring;
use super::paths::{Path, Time, at_rate, nanos};
use crate::coll::trace::shm_events;
use crate::coll::{Member, Schedule, Step};
use crate::pml::trace::{Awaited, Event};

/// What a rank does next. Messages are numbered as in [`Program::messages`].
#[derive(Clone, Copy)]
pub(super) enum Instruction {
    Send(u32),
    Receive(u32),
    AwaitSend(u32),
    AwaitReceive(u32),
    /// Copies or reduces.
    Work(Time),
    /// Takes the next step in its node's shared memory.
    TakeStep,
    /// Waits for this rank to have taken as many.
    AwaitStep(u32),
}

pub(super) struct Message {
    /// Places in [`Program::pairs`]: its own, and if it needs a CTS, the opposite one.
    pub pairs: [u32; 2],
    pub bytes: u32,
}

/// A rank that sends, and the rank that it sends to.
pub(super) struct Pair {
    pub ranks: [usize; 2],
    pub paths: SmallVec<[Path; 1]>,
    /// Their messages in order, and how many sends and receives have been given one.
    messages: SmallVec<[u32; 4]>,
    matched: [usize; 2],
}

pub(super) struct Program<'a> {
    pub wiring: &'a Wiring,
    /// By rank.
    pub instructions: Vec<Vec<Instruction>>,
    pub messages: Vec<Message>,
    pub pairs: Vec<Pair>,
    /// The place there of each pair of ranks.
    pair_numbers: BTreeMap<[usize; 2], u32>,
}

impl<'a> Program<'a> {
    pub fn new(wiring: &'a Wiring) -> Self {
        let (instructions, messages, pairs, pair_numbers) = Default::default();
        Self { wiring, instructions, messages, pairs, pair_numbers }
    }

    /// Adds the next rank's schedule, and returns the least time for which its core is busy.
    pub fn add(&mut self, schedule: &Schedule) -> Time {
        use Instruction::*;
        let (me, costs) = (self.instructions.len(), self.wiring.fabric.costs);
        let (mut list, mut busy) = (Vec::new(), 0);
        // The requests in flight, each with the index of its step.
        let mut open = BTreeMap::new();
        for (index, step) in schedule.steps().iter().enumerate() {
            match step {
                Step::Send(Member::Local(to), data, _) => {
                    let message = self.add_send([me, *to], data.size());
                    busy += nanos(costs.send_ns) + at_rate(data.size(), costs.copy_rate);
                    list.push(Send(message));
                    open.insert(index, AwaitSend(message));
                }
                Step::Recv(Member::Local(from), ..) => {
                    let message = self.next_message([*from, me], 1);
                    busy += nanos(costs.receive_ns);
                    list.push(Receive(message));
                    open.insert(index, AwaitReceive(message));
                }
                Step::Wait => list.extend(core::mem::take(&mut open).into_values()),
                Step::Await(earlier) => list.extend(open.remove(earlier)),
                Step::Compute(compute) => self.add_event(&mut list, compute.event(), &[]),
                Step::Shm(call, _) => {
                    let hosts = &self.wiring.groups;
                    let ranks = hosts.group(hosts.group_of(me)).iter();
                    let peers: SmallVec<[_; 4]> = ranks.map(|&rank| Peer(rank as u32)).collect();
                    let mut add = |event| self.add_event(&mut list, event, &peers);
                    shm_events(call, &peers, Peer(me as u32), &mut add);
                }
                Step::Send(..) | Step::Recv(..) | Step::CheckSize | Step::DmaCopy(..) => {}
            }
        }
        self.instructions.push(list);
        busy
    }

    fn add_event(&self, list: &mut Vec<Instruction>, event: Event, peers: &[Peer]) {
        use Instruction::*;
        let costs = self.wiring.fabric.costs;
        match event {
            Event::Copy(bytes) => list.push(Work(at_rate(bytes as usize, costs.copy_rate))),
            Event::Reduce(bytes) => list.push(Work(at_rate(bytes as usize, costs.reduce_rate))),
            Event::Step { awaited, .. } => {
                let is_awaited = |peer: &&Peer| match awaited {
                    Awaited::Nobody => false,
                    Awaited::Rank(rank) => peer.0 == rank,
                    Awaited::All(_) => true,
                };
                list.push(TakeStep);
                list.extend(peers.iter().filter(is_awaited).map(|peer| AwaitStep(peer.0)));
            }
            _ => {}
        }
    }

    fn pair_number(&mut self, ranks: [usize; 2]) -> u32 {
        *self.pair_numbers.entry(ranks).or_insert_with(|| {
            let [from, to] = ranks.map(|rank| self.wiring.groups.group_of(rank));
            let paths = self.wiring.paths(from, to);
            self.pairs.push(Pair { ranks, paths, messages: SmallVec::new(), matched: [0; 2] });
            self.pairs.len() as u32 - 1
        })
    }

    /// The message for the next send (`end` 0) or receive (1) between two ranks.
    fn next_message(&mut self, ranks: [usize; 2], end: usize) -> u32 {
        let number = self.pair_number(ranks);
        let pair = &mut self.pairs[number as usize];
        if pair.matched[end] == pair.messages.len() {
            pair.messages.push(self.messages.len() as u32);
            self.messages.push(Message { pairs: [number; 2], bytes: 0 });
        }
        pair.matched[end] += 1;
        pair.messages[pair.matched[end] - 1]
    }

    fn add_send(&mut self, [from, to]: [usize; 2], bytes: usize) -> u32 {
        let message = self.next_message([from, to], 0);
        let [forward, mut back] = self.messages[message as usize].pairs;
        if bytes > self.pairs[forward as usize].paths[0].limits()[0] {
            back = self.pair_number([to, from]);
        }
        self.messages[message as usize] = Message { pairs: [forward, back], bytes: bytes as u32 };
        message
    }
}
