//! The PML's protocols, and the cores' work for them.
//!
//! A message is cut into fragments. The sender's core copies each into the ring, the network carries
//! it, and the receiver's core copies it out, which makes room for another. The three overlap, so the
//! slowest sets the rate. A core does one thing at a time, in the order in which it was asked.

use std::collections::VecDeque;

use k2mpi_core::costs::Costs;
use k2mpi_core::pml::trace::{Name, PeerRoute, SendKind, Transfer};
use k2mpi_core::pml::{Envelope, LEAST_BOUNCED};
use slab::Slab;

use super::event_queue::{Action, Clock, Time, at_rate, nanos};
use super::network::{Network, Path};

/// A ring holds this many of the longest fragments.
const FRAGMENTS_IN_RING: u64 = 4;

/// Fragments up to this size take the rail of least latency.
const SHORT_FRAGMENT: u64 = 256;

/// A transport that states a longer fragment still moves the bytes in pieces.
const LONGEST_FRAGMENT: u64 = 64 << 10;

/// The shortest message whose evidence of delivery, on a forwarded route, is marks.
const LEAST_MARKED: u64 = 16 << 10;

/// What a core can be busy with.
#[derive(Clone, Copy)]
pub enum Work {
    Copying,
    Reducing,
    Overhead,
    Computing,
}

/// A rank's A15.
#[derive(Clone, Default)]
pub struct Core {
    /// When it will have done all that it has been asked.
    pub free_at: Time,
    /// By kind of [`Work`].
    pub busy: [Time; 4],
}

impl Core {
    /// Asks for `time` of work, and returns when that will be done.
    pub fn work(&mut self, now: Time, kind: Work, time: Time) -> Time {
        self.busy[kind as usize] += time;
        self.free_at = self.free_at.max(now) + time;
        self.free_at
    }
}

/// What a rank sends to one peer: an ordered stream over one or more rails.
pub struct Connection {
    ranks: [u32; 2],
    /// Each rail with its longest fragment, widest first.
    rails: Vec<(usize, u64)>,
    /// The rail of least latency.
    quickest: usize,
    /// The position in `rails` of the next to carry a long fragment.
    turn: usize,
    eager_limit: u64,
    has_checksums: bool,
    /// The bytes that the rings have left.
    room: u64,
    /// Headers, control packets and eager bytes.
    queue: VecDeque<Part>,
    /// The rest of long messages, which move only while `queue` is empty.
    cleared: VecDeque<Part>,
    /// The fragments that take up room, oldest first.
    ring: VecDeque<Fragment>,
    /// How many have left `ring`.
    consumed: u64,
    /// How many of those in `ring` the receiver's core has been asked to empty.
    delivered: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Packet {
    /// A message's first fragment, by which it is matched.
    Header,
    Data,
    Cts,
    /// The acknowledgement of an RDMA transfer.
    Ack,
}

/// Some of a message, or a control packet about it.
#[derive(Clone, Copy)]
struct Part {
    message: usize,
    packet: Packet,
    bytes: u64,
}

struct Fragment {
    part: Part,
    rail: usize,
    has_landed: bool,
}

#[derive(Clone, Copy)]
pub struct FragmentId {
    connection: u32,
    /// Its position in the connection's stream, which wraps round.
    number: u32,
}

/// A send or a put.
pub struct Send {
    pub name: Name,
    /// A put has none.
    pub envelope: Option<Envelope>,
    pub size: u64,
    pub kind: SendKind,
    pub transfer: Transfer,
}

struct Message {
    send: Send,
    /// Its connection, and the one that leads back.
    connections: [usize; 2],
    awaits_cts: bool,
    /// The bytes that wait for the CTS.
    held_back: u64,
    unsent: u64,
    unreceived: u64,
    is_matched: bool,
    /// Whether the receiver has yet to copy what came before the receive.
    is_unpacking: bool,
    /// An active message has none.
    receive: Option<Name>,
    is_sent: bool,
    is_received: bool,
}

/// What the protocols have to tell the ranks.
pub enum Notice {
    /// A header has reached `rank`. [`Protocol::on_match`] must follow, once it has a receive.
    Arrived { rank: u32, message: usize, envelope: Envelope },
    /// A request of this rank has completed.
    Completed(u32, Name),
    /// All of an active message has reached `rank`.
    Handle { rank: u32, context: u32, origin: u32 },
}

pub struct Protocol {
    pub clock: Clock,
    pub cores: Vec<Core>,
    pub notices: VecDeque<Notice>,
    costs: Costs,
    connections: Vec<Connection>,
    messages: Slab<Message>,
}

impl Connection {
    /// `paths` are widest first.
    pub fn new(
        ranks: [u32; 2],
        route: &PeerRoute,
        paths: Vec<Path>,
        network: &mut Network,
    ) -> Self {
        let (longest, widest) = (route.max_fragment.min(LONGEST_FRAGMENT), paths[0].weight);
        let add = |path: Path| {
            let share = (longest * path.weight / widest).max(SHORT_FRAGMENT);
            (network.add_rail(path), share)
        };
        let rails: Vec<_> = paths.into_iter().map(add).collect();
        let quickest = rails.iter().min_by_key(|it| network.idle_latency(network.path(it.0)));
        Self {
            ranks,
            quickest: quickest.expect("there is a path").0,
            turn: 0,
            eager_limit: route.eager_limit,
            has_checksums: ["hlink", "srio"].iter().any(|it| route.transport.starts_with(it)),
            room: FRAGMENTS_IN_RING * rails.iter().map(|it| it.1).sum::<u64>(),
            rails,
            queue: VecDeque::new(),
            cleared: VecDeque::new(),
            ring: VecDeque::new(),
            consumed: 0,
            delivered: 0,
        }
    }

    /// Cuts the next fragment, if there is room for it and its `header`.
    fn next_fragment(&mut self, header: u64) -> Option<Fragment> {
        let parts = if self.queue.is_empty() { &mut self.cleared } else { &mut self.queue };
        let part = parts.front_mut()?;
        let is_short = part.bytes <= SHORT_FRAGMENT;
        let (rail, most) =
            if is_short { (self.quickest, SHORT_FRAGMENT) } else { self.rails[self.turn] };
        let cut = Part { bytes: part.bytes.min(most), ..*part };
        self.room = self.room.checked_sub(room_for(cut.bytes, header))?;
        *part = Part { packet: Packet::Data, bytes: part.bytes - cut.bytes, ..cut };
        if !is_short {
            self.turn = if cut.bytes < most { 0 } else { (self.turn + 1) % self.rails.len() };
        }
        parts.pop_front_if(|it| it.bytes == 0);
        Some(Fragment { part: cut, rail, has_landed: false })
    }

    fn fragment(&mut self, id: FragmentId) -> &mut Fragment {
        &mut self.ring[id.number.wrapping_sub(self.consumed as u32) as usize]
    }
}

/// The room that a fragment takes. The longest fragment's size already allows for its header.
fn room_for(bytes: u64, header: u64) -> u64 {
    bytes.max(header.clamp(1, SHORT_FRAGMENT))
}

impl Protocol {
    pub fn new(costs: &Costs, now: Time, cores: Vec<Core>) -> Self {
        Self {
            clock: Clock::new(now),
            cores,
            notices: VecDeque::new(),
            costs: costs.clone(),
            connections: Vec::new(),
            messages: Slab::new(),
        }
    }

    pub fn add_connection(&mut self, connection: Connection) -> usize {
        self.connections.push(connection);
        self.connections.len() - 1
    }

    /// How many sends wait for room in a connection's rings.
    pub fn backlog(&self, connection: usize) -> usize {
        self.connections[connection].queue.len()
    }

    /// How many messages have been sent and not yet received.
    pub fn in_flight(&self) -> usize {
        self.messages.len()
    }

    /// Starts a send on the first of `connections`. The second leads back. Says whether the send is
    /// eager, and so completes whatever the receiver does.
    pub fn send(&mut self, network: &Network, connections: [usize; 2], send: Send) -> bool {
        let (connection, size) = (&mut self.connections[connections[0]], send.size);
        let (message, is_put) = (self.messages.vacant_key(), send.envelope.is_none());
        let is_long = size > connection.eager_limit && size >= LEAST_BOUNCED as u64;
        let offers_rdma = send.transfer != Transfer::Copied || is_long && connection.has_checksums;
        let eager = if offers_rdma { 0 } else { size.min(connection.eager_limit) };
        let part = |packet, bytes| Part { message, packet, bytes };
        if is_put {
            connection.cleared.push_back(part(Packet::Data, size));
        } else if eager == size {
            connection.queue.push_back(part(Packet::Header, size));
        } else {
            connection.queue.push_back(part(Packet::Header, 0));
            connection.queue.extend((eager > 0).then(|| part(Packet::Data, eager)));
        }
        let is_eager = eager == size && send.kind != SendKind::Synchronous;
        self.messages.insert(Message {
            awaits_cts: !is_put && !is_eager,
            send,
            connections,
            held_back: size - eager,
            unsent: size,
            unreceived: size,
            is_matched: is_put,
            is_unpacking: false,
            receive: None,
            is_sent: false,
            is_received: false,
        });
        self.flush(network, connections[0]);
        is_eager
    }

    /// Has the sender's core fill a connection's rings.
    fn flush(&mut self, network: &Network, index: usize) {
        let header = self.costs.header_bytes.into();
        while let Some(fragment) = self.connections[index].next_fragment(header) {
            let [passes, _] = self.passes(network, index, &fragment);
            let overhead = nanos(self.costs.send_ns) + network.path(fragment.rail).setup;
            let connection = &mut self.connections[index];
            let core = &mut self.cores[connection.ranks[0] as usize];
            core.work(self.clock.now, Work::Overhead, overhead);
            let done = core.work(self.clock.now, Work::Copying, passes);
            let number = (connection.consumed + connection.ring.len() as u64) as u32;
            self.clock.at(done, Action::Sent(FragmentId { connection: index as u32, number }));
            connection.ring.push_back(fragment);
        }
    }

    /// The time that the sender's core, and the receiver's, spend on a fragment's bytes.
    fn passes(&self, network: &Network, connection: usize, fragment: &Fragment) -> [Time; 2] {
        let Part { message, bytes, .. } = fragment.part;
        let copy = at_rate(bytes, self.costs.copy_rate);
        let path = network.path(fragment.rail);
        let sum = if path.needs_checksums { at_rate(bytes, self.costs.checksum_rate) } else { 0 };
        let send = &self.messages[message].send;
        // The receiver stores a mark and later loads it: twice one cache line in four.
        let is_marked = send.envelope.is_some() && send.size >= LEAST_MARKED;
        let [sent, received] = if is_marked { [0, sum / 2] } else { [sum; 2] };
        match send.transfer {
            Transfer::Copied if self.connections[connection].has_checksums => {
                [at_rate(bytes, self.costs.summed_copy_rate()); 2]
            }
            Transfer::Copied => [copy; 2],
            // Within a node, the kernel copies half in each rank.
            Transfer::Direct if path.links.is_empty() => [copy / 2; 2],
            Transfer::Direct => [sent, received],
            Transfer::Bounced => [copy + sent, received],
            Transfer::IntoBounce => [sent, copy + received],
        }
    }

    pub fn on_sent(&mut self, network: &mut Network, id: FragmentId) {
        let &mut Fragment { part, rail, .. } =
            self.connections[id.connection as usize].fragment(id);
        network.send(&mut self.clock, rail, part.bytes + u64::from(self.costs.header_bytes), id);
        if matches!(part.packet, Packet::Header | Packet::Data) {
            self.messages[part.message].unsent -= part.bytes;
            self.complete_if_sent(part.message);
        }
    }

    /// Has the receiver's core empty the fragments that are next in order.
    pub fn on_landed(&mut self, network: &Network, id: FragmentId) {
        let index = id.connection as usize;
        self.connections[index].fragment(id).has_landed = true;
        loop {
            let connection = &self.connections[index];
            let next = connection.ring.get(connection.delivered).filter(|it| it.has_landed);
            let Some(fragment) = next else { return };
            let [_, passes] = self.passes(network, index, fragment);
            let core = &mut self.cores[connection.ranks[1] as usize];
            core.work(self.clock.now, Work::Overhead, nanos(self.costs.receive_ns));
            let done = core.work(self.clock.now, Work::Copying, passes);
            self.clock.at(done, Action::Consumed(index));
            self.connections[index].delivered += 1;
        }
    }

    pub fn on_consumed(&mut self, network: &Network, index: usize) {
        let connection = &mut self.connections[index];
        let Part { message: id, packet, bytes } =
            connection.ring.pop_front().expect("it was delivered").part;
        connection.room += room_for(bytes, self.costs.header_bytes.into());
        connection.consumed += 1;
        connection.delivered -= 1;
        let (rank, message) = (connection.ranks[1], &mut self.messages[id]);
        message.unreceived -= bytes;
        match (packet, message.send.envelope) {
            (Packet::Header, Some(envelope)) if message.send.kind != SendKind::ActiveMessage => {
                self.notices.push_back(Notice::Arrived { rank, message: id, envelope });
            }
            (Packet::Header, _) => self.on_match(network, id, None, false),
            (Packet::Data, _) => self.complete_if_received(network, id),
            (Packet::Cts, _) => {
                message.awaits_cts = false;
                let (forward, bytes) = (message.connections[0], message.held_back);
                let rest = (bytes > 0).then_some(Part { message: id, packet: Packet::Data, bytes });
                self.connections[forward].cleared.extend(rest);
                self.complete_if_sent(id);
                self.flush(network, forward);
            }
            (Packet::Ack, _) => self.complete_send(id),
        }
        self.flush(network, index);
    }

    /// Gives a message its receive. If it `was_unexpected`, what has come of it is copied again.
    pub fn on_match(
        &mut self,
        network: &Network,
        id: usize,
        receive: Option<Name>,
        was_unexpected: bool,
    ) {
        let message = &mut self.messages[id];
        (message.receive, message.is_matched) = (receive, true);
        let early = if was_unexpected { message.send.size - message.unreceived } else { 0 };
        if early > 0 {
            message.is_unpacking = true;
            let core = &mut self.cores[self.connections[message.connections[0]].ranks[1] as usize];
            let done =
                core.work(self.clock.now, Work::Copying, at_rate(early, self.costs.copy_rate));
            self.clock.at(done, Action::Unpacked(id));
        }
        if message.awaits_cts {
            self.answer(network, id, Packet::Cts);
        }
        self.complete_if_received(network, id);
    }

    pub fn on_unpacked(&mut self, network: &Network, id: usize) {
        self.messages[id].is_unpacking = false;
        self.complete_if_received(network, id);
    }

    fn answer(&mut self, network: &Network, message: usize, packet: Packet) {
        let back = self.messages[message].connections[1];
        self.connections[back].queue.push_back(Part { message, packet, bytes: 0 });
        self.flush(network, back);
    }

    fn complete_if_sent(&mut self, id: usize) {
        let message = &self.messages[id];
        if message.unsent == 0 && !message.awaits_cts && message.send.transfer == Transfer::Copied {
            self.complete_send(id);
        }
    }

    fn complete_send(&mut self, id: usize) {
        let message = &mut self.messages[id];
        let [sender, _] = self.connections[message.connections[0]].ranks;
        self.notices.push_back(Notice::Completed(sender, message.send.name));
        message.is_sent = true;
        if message.is_received {
            self.messages.remove(id);
        }
    }

    fn complete_if_received(&mut self, network: &Network, id: usize) {
        let message = &mut self.messages[id];
        if message.unreceived > 0 || !message.is_matched || message.is_unpacking {
            return;
        }
        let [origin, rank] = self.connections[message.connections[0]].ranks;
        let handle = |Envelope { context, .. }| Notice::Handle { rank, context, origin };
        let completed = message.receive.map(|name| Notice::Completed(rank, name));
        self.notices.extend(completed.or(message.send.envelope.map(handle)));
        message.is_received = true;
        if message.send.transfer != Transfer::Copied {
            self.answer(network, id, Packet::Ack);
        } else if message.is_sent {
            self.messages.remove(id);
        }
    }
}
