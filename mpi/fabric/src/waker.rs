//! Wakes the sleeping ranks of a Hyperlink neighbour with an interrupt, if `btl_hlink_interrupts`
//! is set.
//!
//! A rank that is about to sleep writes a new *sleep token* to each neighbour's status area. A rank
//! there that sends, and finds a token that it has not seen, interrupts the sleeper's node. This is
//! only an optimisation: the token and the message can cross, and the interrupt can overtake the
//! message. So every sleep still has a time limit.

use core::cell::Cell;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::plan::{NodeId, NodePlan};
use k2mpi_k2h::{Port, Status, map, sleep_token_offset};

pub struct Waker {
    neighbours: heapless::Vec<Neighbour, 2>,
    /// The last token written. Its low half is the rank, so that the tokens of a node's ranks
    /// differ.
    token: Cell<u32>,
    coherence: Coherence,
}

struct Neighbour {
    node: NodeId,
    port: u8,
    /// Where this rank writes its tokens, through the window.
    word: BusAddress,
    /// The last of the neighbour's tokens for which this rank sent an interrupt.
    seen: u32,
}

impl Waker {
    /// A waker for those Hyperlink neighbours that are among the job's `nodes`.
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
            // A bus error here can be ignored: the rails on this link will find the fault
            // themselves.
            bus.write_window(neighbour.word, &self.token.get().to_le_bytes()).ok();
        }
    }

    /// Interrupts `node` if a rank there has gone to sleep. Call it after each send to `node`.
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
