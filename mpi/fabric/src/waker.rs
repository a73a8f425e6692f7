//! Waking a Hyperlink neighbour's sleeping ranks.
//!
//! A rank that is about to sleep writes a new token to each neighbour. A rank there that sends, and
//! finds a token that it has not seen, interrupts the sleeper's node. This is only a hint: the two
//! can cross, and the interrupt can overtake the message, so sleeps stay bounded.

use core::cell::Cell;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::plan::{NodeId, NodePlan};
use k2mpi_k2h::{Port, Status, map, sleep_token_offset};

pub struct Waker {
    neighbours: heapless::Vec<Neighbour, 2>,
    /// The low half is the rank, so that the tokens of a node's ranks differ.
    token: Cell<u32>,
    coherence: Coherence,
}

struct Neighbour {
    node: NodeId,
    port: u8,
    /// Where our tokens go.
    word: BusAddress,
    /// The last of its own that we answered.
    seen: u32,
}

impl Waker {
    /// One for the neighbours that are among `nodes`.
    pub fn new(bus: &impl Bus, plan: &NodePlan, rank: u32, nodes: &[NodeId]) -> Self {
        let coherence =
            Status::new(bus).coherence(Master::Hyperlink).unwrap_or(Coherence::Maintained);
        let neighbours = plan.hyperlink.iter().flat_map(|plan| {
            let direct =
                plan.routes.iter().filter(|it| it.relay.is_none() && nodes.contains(&it.to));
            direct.filter_map(|route| {
                let far_port = plan.ports.get(usize::from(route.port))?.as_ref()?.peer_port;
                let word = BusAddress(route.window) + sleep_token_offset(far_port);
                let seen = Status::new(bus).sleep_token(route.port, coherence);
                Some(Neighbour { node: route.to, port: route.port, word, seen })
            })
        });
        let token = Cell::new(rank & 0xFFFF);
        Self { neighbours: neighbours.take(2).collect(), token, coherence }
    }

    pub fn announce_sleep(&self, bus: &impl Bus) {
        self.token.set(self.token.get().wrapping_add(1 << 16));
        for neighbour in self.neighbours.iter().filter(|it| it.is_up(bus)) {
            // A link that refuses this is dealt with by the rails that use it.
            bus.write_window(neighbour.word, &self.token.get().to_le_bytes()).ok();
        }
    }

    /// Called after something was sent to `node`.
    #[inline]
    pub fn wake(&mut self, bus: &impl Bus, node: NodeId) {
        for neighbour in self.neighbours.iter_mut().filter(|it| it.node == node) {
            let token = Status::new(bus).sleep_token(neighbour.port, self.coherence);
            if token != neighbour.seen {
                neighbour.answer(bus, token);
            }
        }
    }
}

impl Neighbour {
    #[cold]
    fn answer(&mut self, bus: &impl Bus, token: u32) {
        self.seen = token;
        if self.is_up(bus) {
            bus.order();
            map::hyperlink(bus, self.port).interrupt();
        }
    }

    fn is_up(&self, bus: &impl Bus) -> bool {
        Status::new(bus).port(Port::Hyperlink(self.port)).is_up()
    }
}
