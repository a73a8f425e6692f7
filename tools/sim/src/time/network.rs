//! Links, and the rails that cross them.
//!
//! A fragment travels in *bursts* of a few packets, which are far fewer to simulate. A link sends one
//! burst at a time, and the next link may start on it once its first packet has come. A link chooses
//! among the waiting bursts by start-time fair queueing, so each rail gets an equal share, and what
//! one cannot use goes to the others.

use k2mpi_core::costs::LinkCosts;

use super::event_queue::{Action, Clock, Queue, Time, at_rate, nanos};
use super::protocol::FragmentId;

/// The most bytes in a burst.
const BURST_BYTES: u64 = 4 << 10;

#[derive(Default)]
pub struct Network {
    pub links: Vec<Link>,
    rails: Vec<Rail>,
}

/// One direction of a cable, or anything else that flows must share on their way.
pub struct Link {
    pub name: String,
    medium: Medium,
    /// For how long it has been in use.
    pub busy: Time,
    free_at: Time,
    /// By start tag. If any waits, an [`Action::LinkFree`] is due.
    waiting: Queue<Burst>,
    /// The start tag of the burst that it last sent. Tags count bytes.
    virtual_time: u64,
    /// The greatest finish tag so far.
    last_tag: u64,
}

#[derive(Clone, Copy)]
pub enum Medium {
    /// SRIO or Hyperlink.
    Packets(LinkCosts),
    /// Something that takes in a whole burst at a `rate` in MB/s, and passes it on after a `delay`.
    Store { rate: u32, delay: Time },
}

/// A way from one node to another.
#[derive(Clone, Default)]
pub struct Path {
    /// There are none within a node.
    pub links: Vec<usize>,
    /// The sending core's work for each fragment.
    pub setup: Time,
    /// What an empty fragment takes, besides the set-up and the links.
    pub latency: Time,
    /// For SRIO: the size of a packet, and the rate at which a fragment's first passes the two chips.
    pub first_packet: Option<(u32, u32)>,
    /// Its share of a striped message, in proportion to the other paths'.
    pub weight: u64,
    /// Whether the CPUs must check what RDMA moves, by checksums or by marks.
    pub needs_checksums: bool,
}

/// One connection's use of a path.
struct Rail {
    path: Path,
    /// For each link, the finish tag of the rail's latest burst.
    tags: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Burst {
    rail: u32,
    /// The position, in the rail's path, of the link that it is to cross.
    hop: u16,
    bytes: u16,
    /// For a fragment's last burst: the fragment, and how long after the last link it lands.
    ends: Option<(FragmentId, Time)>,
}

impl Medium {
    /// For how long `bytes` occupy it, and how soon the next link can start on them.
    fn times(self, bytes: u32) -> (Time, Time) {
        match self {
            Self::Packets(costs) => {
                let first = costs.wire_ps(bytes.min(costs.packet_bytes));
                (costs.wire_ps(bytes), first + nanos(costs.hop_ns))
            }
            Self::Store { rate, delay } => {
                let time = at_rate(bytes.into(), rate);
                (time, time + delay)
            }
        }
    }
}

impl Network {
    pub fn add_link(&mut self, name: String, medium: Medium) -> usize {
        let waiting = Queue::default();
        let link =
            Link { name, medium, busy: 0, free_at: 0, waiting, virtual_time: 0, last_tag: 0 };
        self.links.push(link);
        self.links.len() - 1
    }

    pub fn add_rail(&mut self, path: Path) -> usize {
        self.rails.push(Rail { tags: vec![0; path.links.len()], path });
        self.rails.len() - 1
    }

    pub fn path(&self, rail: usize) -> &Path {
        &self.rails[rail].path
    }

    /// The time for a byte to cross `path`, if nothing else does.
    pub fn idle_latency(&self, path: &Path) -> Time {
        let onward = path.links.iter().rev().skip(1).map(|&it| self.links[it].medium.times(1).1);
        path.setup + path.latency + onward.sum::<Time>()
    }

    /// Starts a fragment of `bytes` on its way. An [`Action::Landed`] follows.
    pub fn send(&mut self, clock: &mut Clock, rail: usize, bytes: u64, fragment: FragmentId) {
        let Path { links, latency, first_packet, .. } = self.path(rail);
        let in_chips = first_packet.map_or(0, |(most, rate)| at_rate(bytes.min(most.into()), rate));
        let delay = latency + in_chips;
        if links.is_empty() {
            return clock.at(clock.now + delay, Action::Landed(fragment));
        }
        for start in (0..bytes.max(1)).step_by(BURST_BYTES as usize) {
            let len = BURST_BYTES.min(bytes - start);
            let ends = (start + len == bytes).then_some((fragment, delay));
            self.forward(clock, Burst { rail: rail as u32, hop: 0, bytes: len as u16, ends });
        }
    }

    /// Gives a burst to its next link.
    pub fn forward(&mut self, clock: &mut Clock, burst: Burst) {
        let (rail, hop) = (&mut self.rails[burst.rail as usize], usize::from(burst.hop));
        let index = rail.path.links[hop];
        let link = &mut self.links[index];
        let is_first = link.waiting.is_empty();
        let is_idle = is_first && link.free_at <= clock.now;
        let tag = if is_idle { link.last_tag } else { link.virtual_time.max(rail.tags[hop]) };
        rail.tags[hop] = tag + u64::from(burst.bytes);
        link.last_tag = link.last_tag.max(rail.tags[hop]);
        if is_idle {
            return self.transmit(clock, index, tag, burst);
        }
        link.waiting.push(tag, burst);
        if is_first {
            clock.at(link.free_at, Action::LinkFree(index));
        }
    }

    pub fn on_link_free(&mut self, clock: &mut Clock, index: usize) {
        let (tag, burst) = self.links[index].waiting.pop().expect("a burst waits");
        self.transmit(clock, index, tag, burst);
        if !self.links[index].waiting.is_empty() {
            clock.at(self.links[index].free_at, Action::LinkFree(index));
        }
    }

    fn transmit(&mut self, clock: &mut Clock, index: usize, tag: u64, burst: Burst) {
        let link = &mut self.links[index];
        let (time, onward) = link.medium.times(burst.bytes.into());
        (link.virtual_time, link.free_at) = (tag, clock.now + time);
        link.busy += time;
        let hop = burst.hop + 1;
        if usize::from(hop) < self.rails[burst.rail as usize].tags.len() {
            clock.at(clock.now + onward, Action::Forward(Burst { hop, ..burst }));
        } else if let Some((fragment, delay)) = burst.ends {
            clock.at(link.free_at + delay, Action::Landed(fragment));
        }
    }
}
