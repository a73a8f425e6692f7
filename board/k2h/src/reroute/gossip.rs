//! Probing the neighbours, and merging their state.
//!
//! An owner never writes to another's memory, which may have been freed. It shows a [`Beacon`] in a
//! register, and after a change sets its neighbours' alert register. They then read its state.

use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, Delay, Trusted, block_on};
use k2mpi_srio::{Remote, Spare};

use super::state::{Link, Role, VERSION_BITS, digest};
use super::{Rerouter, STALL};
use crate::bring_up::srio::tagged;
use crate::bring_up::switches;
use crate::plan::SEGMENT_BYTES;
use crate::status::repair::ticks;
use crate::status::routes::{INBOX, ROUTING, ROUTING_ROOM, SHARED_STATE, decode};
use crate::{arena, map};

pub const BEACON: Spare = Spare::First;
pub const ALERT: Spare = Spare::Second;

const COMPONENT_TAG: u32 = 0x6C;

const BEAT_BITS: u32 = 8;

/// The arena's address, the version of the owner's state, and a beat that shows that the owner
/// runs. It is 0 if the node has no owner.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Beacon(pub u32);

impl Beacon {
    /// Stands for a node whose owner has gone, but which still holds its table.
    const UNATTENDED: Self = Self(1);

    pub fn new(bus: &impl Bus, version: u32, now: Duration) -> Self {
        let beat = ticks(now) % (1 << BEAT_BITS);
        Self(arena::address(bus).0 | (version << BEAT_BITS) | beat)
    }

    fn arena(self) -> BusAddress {
        BusAddress(self.0 - self.0 % SEGMENT_BYTES)
    }

    fn version(self) -> u32 {
        (self.0 >> BEAT_BITS) % (1 << VERSION_BITS)
    }
}

/// A node with an owner, which a cable or only switches join to this one.
pub struct Peer {
    pub node: u16,
    /// The link that leaves this node towards it.
    pub link: usize,
    beacon: Beacon,
    /// The version of its state that has been merged.
    merged: Option<u32>,
    /// For how long this owner has looked, and not seen it run with a state that could be read.
    pub silence: Duration,
    /// When a probe last found it.
    pub found: Duration,
}

impl<B: Bus> Rerouter<B> {
    /// The device at the end of `path`: a port of this node, then the way out of each switch.
    pub(super) fn device_at(&self, path: &[u8]) -> Remote<'_, B> {
        switches::remote(&self.bus, &self.board, &self.own, path)
    }

    /// Reads the beacon of the node at the end of `link`, which `path` leads across. Of another device it
    /// asks only that it answers.
    pub(super) fn probe(&self, link: usize, path: &[u8]) -> Option<Beacon> {
        let device = self.device_at(path);
        let is_node = self.state.role(self.map.links[link].to).is_some();
        let ask = || match is_node {
            true => self.read(&device, BEACON.offset()).map(Beacon),
            false => self.read(&device, 0).map(|_| Beacon::default()),
        };
        let beacon = ask().or_else(ask)?;
        // Until the routes must change, such a node serves as well as before. Its service may only
        // be restarting.
        let is_unattended = is_node
            && beacon.0 == 0
            && self.is_settled
            && self.read(&device, COMPONENT_TAG).and_then(tagged).is_some();
        Some(if is_unattended { Beacon::UNATTENDED } else { beacon })
    }

    pub(super) fn read(&self, device: &Remote<'_, B>, offset: u32) -> Option<u32> {
        block_on(Delay(&self.bus), device.read(offset)).ok()
    }

    /// Probes the far end of each of the node's links, and with `surveys` looks behind the switches.
    pub(super) fn probe_links(&mut self, surveys: bool) {
        for link in self.map.links_from(self.me) {
            let (port, far) = (self.map.links[link].port, self.map.links[link].to);
            let beacon = self.port(link).is_up().then(|| self.probe(link, &[port])).flatten();
            let works = beacon.is_some() || self.may_answer_elsewhere(link);
            self.observe(link, works);
            if !works {
                self.peers.retain(|peer| peer.link != link);
            } else if beacon.is_none() && self.state.role(far) >= Some(Role::Helper) {
                // It stays a peer, so that a repair stops waiting for it in time.
                let peers = self.peers.iter_mut().filter(|peer| peer.link == link);
                peers.for_each(|peer| peer.found = self.now);
            } else if self.state.role(far).is_some() {
                self.note_owner(far, link, beacon);
            }
        }
        if surveys {
            self.survey();
        }
    }

    /// No source confirms that an answer leaves by the port that its request came in on. So where
    /// the neighbour's table would send it another way, the link's own protocol is asked as well.
    fn may_answer_elsewhere(&self, link: usize) -> bool {
        let cable = self.map.links[link];
        let exit = self.live.exit(cable.to, self.own.id);
        self.port(link).is_up()
            && exit.is_some_and(|port| port != cable.to_port)
            && block_on(Delay(&self.bus), map::srio(&self.bus).port(cable.port).is_answered())
    }

    /// Notes whether a node that lies beyond `link` has an owner.
    pub(super) fn note_owner(&mut self, node: u16, link: usize, beacon: Option<Beacon>) {
        let known = self.peers.iter().position(|peer| (peer.node, peer.link) == (node, link));
        match (beacon.filter(|beacon| beacon.arena().0 != 0), known) {
            (Some(beacon), None) => self.peers.push(Peer {
                node,
                link,
                beacon,
                merged: None,
                silence: Duration::ZERO,
                found: self.now,
            }),
            (Some(_), Some(index)) => self.peers[index].found = self.now,
            (None, _) => {
                known.map(|index| self.peers.swap_remove(index));
                if self.is_active
                    && (beacon == Some(Beacon(0)) || self.state.role(node) == Some(Role::Unknown))
                {
                    self.state.set_role(node, Role::Absent);
                }
            }
        }
    }

    /// Merges the state of each peer that has changed it.
    pub(super) fn read_peers(&mut self) {
        // The time for which this owner did not run is not held against the others.
        let gap = (self.now - self.last_read).min(super::PROBE_PERIOD);
        self.last_read = self.now;
        for index in 0..self.peers.len() {
            let beacon = self.read(&self.remote(&self.peers[index]), BEACON.offset()).map(Beacon);
            let is_read = beacon.is_some_and(|it| it.0 != 0 && self.merge(index, it).is_some());
            let (peer, now) = (&mut self.peers[index], self.now);
            peer.silence += gap;
            if is_read && Some(peer.beacon) != beacon {
                (peer.beacon, peer.silence) = (beacon.unwrap_or_default(), Duration::ZERO);
            } else if !is_read && peer.silence <= STALL {
                // A probe finds out why, unless the peer was only writing its state.
                self.next_probe = self.next_probe.min(now + super::STEADY);
                self.must_survey |= beacon.is_none_or(|beacon| beacon.0 == 0);
            }
            // Its node may well be alive and forwarding, but the repair cannot wait for ever.
            if peer.silence > STALL && self.is_active && !self.is_settled {
                peer.silence = Duration::ZERO;
                self.state.set_role(peer.node, Role::Absent);
            }
        }
    }

    fn merge(&mut self, index: usize, beacon: Beacon) -> Option<()> {
        let (peer, version) = (&self.peers[index], beacon.version());
        if peer.merged == Some(version) || version == 0 && !self.is_active {
            return Some(());
        }
        let words =
            self.fetch(peer, beacon.arena() + SHARED_STATE, self.state.words.len() as u32)?;
        let (theirs, ours) = (self.state.check(&words)?, self.state.decision());
        if theirs.epoch > ours.epoch {
            let routing = beacon.arena() + ROUTING;
            let routing = self.fetch(peer, routing, theirs.routing_words.min(ROUTING_ROOM))?;
            (digest(&routing) == theirs.routing_digest).then_some(())?;
            self.begin_epoch(theirs, decode(&routing));
        } else if theirs > ours {
            self.state.decide(theirs);
        }
        // A peer that has just started knows nothing, and may not have been alerted.
        self.must_alert |= version == 0;
        self.state.merge(&words);
        (self.is_active, self.peers[index].merged) = (true, Some(version));
        Some(())
    }

    /// Reads `count` words of a peer's memory.
    fn fetch(&self, peer: &Peer, from: BusAddress, count: u32) -> Option<Vec<u32>> {
        let (remote, mut words) = (self.remote(peer), Vec::new());
        while words.len() < count as usize {
            let done = 4 * words.len() as u32;
            let inbox = self.status().part(INBOX.start, (4 * count - done).min(INBOX.len() as u32));
            // SAFETY: the status area keeps the inbox for these reads.
            let read = remote.fetch(from + done, unsafe { Trusted::new(inbox) });
            block_on(Delay(&self.bus), read).ok()?;
            words.extend((0..inbox.size() / 4).map(|word| inbox.load_unmaintained(4 * word)));
        }
        Some(words)
    }

    /// Has each peer look at this node's beacon. One that misses the alert does so at its next probe.
    pub(super) fn alert_peers(&self) {
        for peer in self.peers.iter().filter(|peer| self.state.link(peer.link) <= Link::Held) {
            _ = block_on(Delay(&self.bus), self.remote(peer).write(ALERT.offset(), 1));
        }
    }

    fn remote(&self, peer: &Peer) -> Remote<'_, B> {
        let mut remote = self.device_at(&[self.map.links[peer.link].port]);
        // No switch on the way is to take a packet for its own.
        remote.hops = u8::MAX;
        remote.to.id = self.map.ids[usize::from(peer.node)].unwrap_or(remote.to.id);
        remote
    }
}
