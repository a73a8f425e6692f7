//! How a rail follows the fabric's routes as the nodes' owners repair them.
//!
//! A rail keeps its rings, its fences and its peer, and changes only its path. It takes the route
//! that the plan gave it if that is up, else the SRIO route by any other port, else a tunnel.
//!
//! To all else a change of path is one more outage, so fragments are retransmitted and RDMA is
//! rewound. Two things are new. Nothing orders the old path's writes with the new one's, so the rail
//! first waits for those to end. And the evidence of delivery and the order test are the new path's.

use core::time::Duration;

use k2mpi_btl::Peer;
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_srio::{Destination, PORTS, SLOT_NUMBERS};

use super::Rail;
use crate::path::{
    Carrier, DmaTicket, Engines, Evidence, HAS_TUNNELS, Path, PathError, Route, Stamp, Tunnel,
};

/// The time for posted writes to arrive, once the engine has let go of them.
const SETTLING: Duration = Duration::from_millis(20);

/// What a rail knows of its other paths.
pub struct Rerouting {
    /// The route that the plan gave it.
    pub planned: Route,
    leaving: Option<Leaving>,
    /// The state of its SRIO route at the last link check.
    route_state: u32,
    /// Whether a datagram of the rail's could still be on its way.
    pub has_tunnelled: bool,
}

/// A wait for the writes on the old path to end.
struct Leaving {
    last_dma: DmaTicket,
    /// The dummy commands that the LSU has been given.
    padding: usize,
    quiet_since: Option<Duration>,
}

/// A tunnel that a rail may take.
#[derive(Clone, Copy)]
pub struct TunnelOffer {
    pub carrier: Carrier,
    pub from: Peer,
    pub to: Peer,
    /// The bus address of the peer's arena.
    pub arena: BusAddress,
}

impl Rerouting {
    pub fn new(planned: Route) -> Self {
        Self { planned, leaving: None, route_state: 0, has_tunnelled: false }
    }
}

impl Path {
    /// The route that hardware gives this path at present: the `planned` one, or over SRIO its own or
    /// any other.
    pub fn hardware_route(&self, planned: Route, engines: &Engines<impl Bus>) -> Option<Route> {
        let Route::Srio { destination, .. } = planned else {
            return Self { route: planned, ..*self }.is_up(engines).then_some(planned);
        };
        let in_use = match self.route {
            Route::Srio { destination, .. } => destination.port,
            _ => destination.port,
        };
        [destination.port, in_use].into_iter().chain(0..PORTS).find_map(|port| {
            let hops = engines.status().hops(self.to, port);
            let route = Route::Srio { destination: Destination { port, ..destination }, hops };
            Self { route, ..*self }.is_up(engines).then_some(route)
        })
    }
}

impl Rail {
    /// Takes the next step towards the best path. Each link check calls this first.
    pub fn follow_routes(
        &mut self,
        offer: Option<TunnelOffer>,
        now: Duration,
        engines: &mut Engines<impl Bus>,
    ) {
        let (planned, key) = (self.rerouting.planned, self.fences.key());
        let offer = offer.filter(|_| HAS_TUNNELS);
        let tunnel = offer.map(|it| Route::Tunnel { key, carrier: it.carrier });
        let otherwise = if self.path.is_tunnel() { planned } else { self.path.route };
        let best = self.path.hardware_route(planned, engines).or(tunnel).unwrap_or(otherwise);
        if best == self.path.route {
            self.rerouting.leaving = None;
        } else if self.has_left_path(best, now, engines) {
            self.take_path(best, offer, engines);
        } else {
            self.pending_error = Some(PathError::Moving);
        }
        if let Route::Srio { destination, .. } = self.path.route {
            let state = engines.status().route(self.path.to, destination.port).0;
            if core::mem::replace(&mut self.rerouting.route_state, state) != state {
                self.resume_waking();
            }
        }
    }

    /// Whether the rail is between two paths.
    pub fn is_moving(&self) -> bool {
        self.rerouting.leaving.is_some()
    }

    /// Whether a datagram with this `key` and `stamp` belongs to the rail, and no fence has been
    /// acknowledged that it should have come before.
    pub fn accepts(&self, key: u32, stamp: Stamp) -> bool {
        let acked = self.control.own.fence_ack.get();
        key == self.fences.peer_key() && acked.wrapping_sub(stamp.fence).cast_signed() <= 0
    }

    /// Whether no write by the present path can arrive after one by `next`.
    fn has_left_path(
        &mut self,
        next: Route,
        now: Duration,
        engines: &mut Engines<impl Bus>,
    ) -> bool {
        let next = Path { route: next, ..self.path };
        // One port's writes stay in order, and the peer drops a tunnel's that are late.
        if self.path.is_tunnel() || next.port() == self.path.port() {
            return true;
        }
        let (path, dummy) = (self.path, self.control.range());
        let fresh = Leaving { last_dma: engines.last_dma(), padding: 0, quiet_since: None };
        let leaving = self.rerouting.leaving.get_or_insert(fresh);
        let is_quiet = if HAS_TUNNELS && path.is_hyperlink() {
            engines.have_ended_up_to(leaving.last_dma)
        } else {
            // A command's result may never show, if another rank shares the LSU. But commands run in
            // order, so once the LSU has accepted as many more as it has slots, ours have ended.
            let mut has_commands =
                leaving.quiet_since.is_none() && engines.has_commands_for(path.to);
            while has_commands && path.force(engines, dummy) {
                leaving.padding += 1;
                has_commands = leaving.padding < SLOT_NUMBERS;
            }
            !has_commands
        };
        is_quiet && now - *leaving.quiet_since.get_or_insert(now) >= SETTLING
    }

    fn take_path(
        &mut self,
        route: Route,
        offer: Option<TunnelOffer>,
        engines: &mut Engines<impl Bus>,
    ) {
        let key = self.fences.key();
        if self.path.is_tunnel() {
            engines.tunnels.close(key);
        }
        self.path.route = route;
        if let Some(TunnelOffer { from, to, arena, .. }) = offer.filter(|_| self.path.is_tunnel()) {
            let window = match self.rerouting.planned {
                Route::Window { window, .. } => Some(window),
                _ => None,
            };
            let stamp = self.fences.stamp();
            engines.tunnels.open.insert(key, Tunnel { from, to, arena, window, stamp });
            self.rerouting.has_tunnelled = true;
        }
        self.rerouting.leaving = None;
        // The link check then finds that the path's state has changed.
        (self.health, self.pending_error) = (Err(PathError::Moving), None);
        self.is_answered = self.path.evidence(engines) == Evidence::Responses;
        self.fences.forget_order(self.path.is_tunnel());
        self.resume_waking();
    }
}
