//! The part of the status area that tells ranks how SRIO reaches each node, and what has failed.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_srio::PORTS;

use super::{LinkState, Status};
use crate::arena::STATUS;
use crate::plan::{Forward, NodeId, Routing, SrioPlan};

/// The most nodes that the area has room for, which is also the most in a topology.
pub(super) const NODES: u32 = 4096;

// Offsets in the arena.
/// [`FORMAT`], once the rest has been set up for the plan that the node holds.
const LAYOUT: u32 = STATUS.start + 0x3400;
/// The generation of the routes in use, and the generation and length of what is at [`ROUTING`].
const GENERATION: u32 = LAYOUT + 4;
const ROUTING_GENERATION: u32 = LAYOUT + 8;
const ROUTING_WORDS: u32 = LAYOUT + 12;
/// A word for each node: its [`Reach`] while no route to it is up.
const REACH: u32 = STATUS.start + 0x4000;
/// A length, then a line of [`OUTAGE_BYTES`] for each [`Outage`].
const OUTAGES: u32 = STATUS.start + 0x8000;
/// Where the owner reads its neighbours' words to.
pub(crate) const INBOX: Range<u32> = STATUS.start + 0x9000..STATUS.start + 0x1_0000;
/// What the owners share, and the words that there is room for.
pub(crate) const SHARED_STATE: u32 = STATUS.start + 0x3_0000;
pub(crate) const SHARED_STATE_ROOM: u32 = (ROUTES - SHARED_STATE) / 4;
/// A word for each port of each node: the route's length in the upper half, and its state below.
const ROUTES: u32 = STATUS.start + 0x4_0000;
/// A [`Routing`], as [`encode`] writes it.
pub(crate) const ROUTING: u32 = STATUS.start + 0x5_0000;
pub(crate) const ROUTING_ROOM: u32 = (STATUS.end - ROUTING) / 4;

/// "K2R" and the version of this part's layout.
const FORMAT: u32 = 0x4B32_5202;

/// The time in seconds, then the text, padded with zeros.
const OUTAGE_BYTES: u32 = 128;
const MAX_OUTAGES: usize = 31;

/// How SRIO reaches another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// A [route](Status::route) to it is up.
    Direct,
    /// The owners are changing the route. They soon publish one of the other states.
    Repairing,
    /// Links still join the two nodes, but the tables hold no route between them.
    Relayed,
    /// No links join them.
    NoPath,
}

/// A link, switch or node that the fabric is routed round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// Names it, as in "the switch sw".
    pub what: String,
    /// When this node learnt of it, by [`Bus::now`].
    pub since: Duration,
}

impl<B: Bus> Status<'_, B> {
    /// The state of the SRIO route to a node by one of this node's ports. It changes whenever writes
    /// may have been lost, in either direction.
    #[inline]
    pub fn route(&self, to: NodeId, port: u8) -> LinkState {
        LinkState(self.load(route_offset(to, port)))
    }

    /// The links that such a route crosses, or 0 if there is none.
    pub fn hops(&self, to: NodeId, port: u8) -> u16 {
        (self.route(to, port).0 >> 16) as u16
    }

    /// How SRIO reaches a node.
    pub fn reach(&self, to: NodeId) -> Reach {
        // A route comes up before the reason goes, so this order never shows a stale `NoPath`.
        let reason = self.load(REACH + 4 * u32::from(to.0));
        match reason {
            _ if (0..PORTS).any(|port| self.route(to, port).is_up()) => Reach::Direct,
            _ if reason == Reach::Relayed as u32 => Reach::Relayed,
            _ if reason == Reach::NoPath as u32 => Reach::NoPath,
            _ => Reach::Repairing,
        }
    }

    /// Publishes a route of `hops` links, or with 0 takes it down. It is for the node's owner.
    pub fn set_route(&self, to: NodeId, port: u8, hops: u16) {
        let state = self.route(to, port);
        if state.is_up() != (hops != 0) || self.hops(to, port) != hops {
            // A route that stays up with another length has gone down and come back.
            let count = (state.0 as u16).wrapping_add(1 + u16::from(state.is_up() && hops != 0));
            self.store(route_offset(to, port), (u32::from(hops) << 16) | u32::from(count));
        }
    }

    /// Publishes what [`Self::reach`] is to say while no route to the node is up.
    pub fn set_reach(&self, to: NodeId, reach: Reach) {
        self.store(REACH + 4 * u32::from(to.0), reach as u32);
    }

    /// A number that grows when this node begins to use other routes. It is 0 until the first
    /// repair. Nodes that have the same generation use the same routes.
    pub fn generation(&self) -> u32 {
        self.load(GENERATION)
    }

    /// The generation and the routes that are in use. `None` under the first plan, and briefly while
    /// the routes are changing.
    pub fn routing(&self) -> Option<(u32, Routing)> {
        let generation = self.generation();
        let is_held = || generation != 0 && self.load(ROUTING_GENERATION) == generation;
        let words = is_held().then(|| self.load_words(ROUTING, self.load(ROUTING_WORDS)))?;
        self.bus.order();
        is_held().then(|| (generation, decode(&words)))
    }

    /// What is dead, as far as there is room to say.
    pub fn outages(&self) -> Vec<Outage> {
        let outage = |index: u32| {
            let words = self.load_words(OUTAGES + OUTAGE_BYTES * (1 + index), OUTAGE_BYTES / 4);
            let bytes = words[1..].iter().flat_map(|word| word.to_le_bytes());
            let what = String::from_utf8(bytes.take_while(|&byte| byte != 0).collect());
            Outage { what: what.unwrap_or_default(), since: Duration::from_secs(words[0].into()) }
        };
        let count = if self.has_routes() { self.load(OUTAGES) } else { 0 };
        (0..count.min(MAX_OUTAGES as u32)).map(outage).collect()
    }

    /// The same in one line, for a message. It is empty if nothing is known to be dead.
    pub fn losses(&self) -> String {
        let mut line = String::new();
        for Outage { what, .. } in self.outages() {
            line.push_str(if line.is_empty() { "" } else { "; " });
            line.push_str(&what);
        }
        line
    }

    /// Publishes what is dead. It is for the node's owner.
    pub fn set_outages(&self, outages: &[Outage]) {
        let outages = &outages[..outages.len().min(MAX_OUTAGES)];
        for (index, Outage { what, since }) in (1..).zip(outages) {
            let at = OUTAGES + OUTAGE_BYTES * index;
            let mut bytes = what.bytes().take(what.floor_char_boundary(OUTAGE_BYTES as usize - 4));
            self.store(at, since.as_secs() as u32);
            for offset in (4..OUTAGE_BYTES).step_by(4) {
                let word = [0; 4].map(|zero| bytes.next().unwrap_or(zero));
                self.store(at + offset, u32::from_le_bytes(word));
            }
        }
        self.store(OUTAGES, outages.len() as u32);
    }

    /// Stores the routes of a generation, for ranks and other owners to read. Returns false if
    /// there is no room.
    pub fn store_routing(&self, generation: u32, routing: &Routing) -> bool {
        let words = encode(routing);
        let fits = words.len() as u32 <= ROUTING_ROOM;
        if fits {
            self.store(ROUTING_GENERATION, 0);
            self.bus.order();
            self.store_words(ROUTING, &words);
            self.store(ROUTING_WORDS, words.len() as u32);
            self.store(ROUTING_GENERATION, generation);
        }
        fits
    }

    /// Publishes that the routes of this generation are in use.
    pub fn set_generation(&self, generation: u32) {
        self.store(GENERATION, generation);
    }

    /// Whether this part of the area has been set up. An earlier release leaves it out.
    pub(super) fn has_routes(&self) -> bool {
        self.load(LAYOUT) == FORMAT
    }

    /// Publishes the routes of a first plan, and forgets all else.
    pub(super) fn reset_routes(&self, plan: &SrioPlan) {
        let nodes = plan.routes.last().map_or(0, |route| u32::from(route.to.0) + 1).min(NODES);
        self.clear(ROUTES..route_offset(NodeId(nodes as u16), 0));
        self.store_words(REACH, &alloc::vec![Reach::NoPath as u32; NODES as usize]);
        for route in &plan.routes {
            self.set_route(route.to, route.port, route.hops);
            self.set_reach(route.to, Reach::Repairing);
        }
        self.store(OUTAGES, 0);
        self.clear(SHARED_STATE..SHARED_STATE + 8);
        self.reset_repair();
        self.store_words(LAYOUT, &[FORMAT, 0, 0, 0]);
    }
}

#[inline]
fn route_offset(to: NodeId, port: u8) -> u32 {
    ROUTES + 4 * u32::from(port) + 4 * u32::from(PORTS) * u32::from(to.0)
}

/// Two words for each entry. A bit tells those of `send` from those of `forward`.
pub(crate) fn encode(routing: &Routing) -> Vec<u32> {
    let mut words = Vec::new();
    for (is_send, list) in (0..).zip([&routing.forward, &routing.send]) {
        for &(device, Forward { lo, hi, port }) in list {
            words.push((u32::from(device) << 16) | (is_send << 8) | u32::from(port));
            words.push((u32::from(hi) << 16) | u32::from(lo));
        }
    }
    words
}

pub(crate) fn decode(words: &[u32]) -> Routing {
    let mut routing = Routing::default();
    for &[place, range] in words.as_chunks().0 {
        let list = if place & (1 << 8) == 0 { &mut routing.forward } else { &mut routing.send };
        let entry = Forward { lo: range as u16, hi: (range >> 16) as u16, port: place as u8 };
        list.push(((place >> 16) as u16, entry));
    }
    routing
}
