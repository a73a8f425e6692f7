//! New routes round failures, with the same IDs.
//!
//! Jobs wait for the result, so this is no fresh search. It takes the routes in use, and
//!
//! 1. reconnects each device whose way to an ID is broken to a neighbour's way ([`start`]);
//! 2. lets the planner's negotiation clear the overfull tables and the cycles that this causes,
//!    working outwards from them, for a bounded number of steps;
//! 3. leaves out the pairs that still break a rule ([`pairs`]);
//! 4. writes tables that keep every old entry that they can ([`tables`]).

mod pairs;
mod start;
mod tables;

use k2mpi_k2h::plan::{FORWARDING_ENTRIES, NodeId, Request, Routing};

use super::graph::Graph;
use super::negotiation::{Negotiation, OpeningPrices};
use super::random::Random;
use super::routes::Routes;
use super::traffic::{HOP, LoadedRoutes};
use super::turns;
use crate::{Device, LinkKind, Topology, check};
use pairs::Pairs;

/// High prices from the start, and none on congestion, so that little changes but the violations.
const PRICES: OpeningPrices = OpeningPrices {
    penalty: 30 * HOP,
    excess_entry: 100 * HOP,
    congestion: 0,
    protected_rounds: 0,
};

/// A table does not change in order to save a request fewer hops than this.
const INERTIA: i64 = 3 * HOP;

/// The negotiation ends after this many steps, a fifth of a second on a desktop core, or rounds.
const MOST_STEPS: u64 = 60_000_000;
const MOST_ROUNDS: usize = 300;

/// Routes between the request's members, over its usable links. The result depends on nothing but
/// the request, and has passed [`check::check_routing`].
///
/// A pair that the tables cannot hold is left out both ways, and needs a relay. Two members that
/// are cabled to each other are never left out.
pub fn reroute(request: &Request) -> Routing {
    let topology = Topology::of_map(request.map, request.usable);
    let components = topology.components(&[LinkKind::Srio]);
    let is_member = |it: &Device| it.node().is_some_and(|it| request.members.contains(&it));
    let devices = components.iter().find(|devices| devices.iter().any(is_member));
    let is_cabled = |devices: &&Vec<Device>| topology.routed_ports(devices[0]).next().is_some();
    let devices = devices.filter(is_cabled).map_or(&[][..], |it| it);

    // Devices that are cut off from the members are another leader's.
    let mut routing = Routing::default();
    let all: Vec<_> = topology.devices().collect();
    routing.forward.extend(request.current.forward.iter().filter(|(position, entry)| {
        let device = all[usize::from(*position)];
        devices.binary_search(&device).is_err()
            && topology.far_end(LinkKind::Srio, device.port(entry.port)).is_some()
    }));
    if !devices.is_empty() {
        let graph = Graph::new(&topology, devices, request.members);
        let old = start::Old::new(&topology, &graph, request);
        let (routes, allowed) = negotiate(&graph, &old);
        let mut room = vec![FORWARDING_ENTRIES; graph.vertices.len()];
        loop {
            let pairs = Pairs::new(&graph, &routes, &allowed, &room, &old);
            match tables::write(&pairs, &old, request) {
                Ok(tables) => break pairs.add_to(&mut routing, &old, tables),
                Err(tables::Crowded(vertex)) => room[vertex] -= 1,
            }
        }
    }
    let checked = check::check_routing(request, &routing);
    debug_assert!(checked.is_ok(), "{}", checked.unwrap_err());
    if checked.is_ok() { routing } else { between_neighbours(request) }
}

/// Routes that need no tables, and so cannot be wrong.
fn between_neighbours(request: &Request) -> Routing {
    let is_member = |device| request.members.binary_search(&NodeId(device)).is_ok();
    let mut routing = Routing::default();
    for (link, &is_usable) in request.map.links.iter().zip(request.usable) {
        if is_usable
            && is_member(link.from)
            && is_member(link.to)
            && let Some(id) = request.map.ids[usize::from(link.to)]
        {
            routing.add_first_port(NodeId(link.from), id, link.port);
        }
    }
    routing
}

/// The routes that came nearest to obeying the rules, and the turns that they may take.
fn negotiate(graph: &Graph, old: &start::Old) -> (Routes, Vec<bool>) {
    let mut random = Random::new(0);
    let is_pinned = vec![true; graph.vertices.len()];
    let (routes, kept_turns) = old.reconnect(graph);
    let mut traffic = LoadedRoutes::new(graph, routes);
    traffic.inertia = INERTIA;
    let weights: Vec<_> = traffic.turn_loads.iter().map(|&load| load.into()).collect();
    let allowed = turns::extend(graph, &kept_turns, &weights, &mut random, &mut traffic.steps);
    let mut negotiation = Negotiation::new(traffic, allowed, &is_pinned, PRICES);
    negotiation.skip_opening();
    let state = |it: &Negotiation| (it.traffic.routes.clone(), it.allowed.clone());
    let (mut least_harm, mut best) = (harm(&negotiation), state(&negotiation));
    for _ in 0..MOST_ROUNDS {
        if least_harm == 0 || negotiation.traffic.steps > MOST_STEPS {
            break;
        }
        negotiation.run_round(&mut random);
        let harm = harm(&negotiation);
        if harm < least_harm {
            (least_harm, best) = (harm, state(&negotiation));
        }
    }
    best
}

/// About how many requests the violations would cost. It is 0 only if there are none.
fn harm(negotiation: &Negotiation) -> u64 {
    let Negotiation { traffic, violations, .. } = negotiation;
    let turning = violations.turns.iter().map(|&turn| u64::from(traffic.turn_loads[turn]));
    let overflowing = violations
        .tables
        .iter()
        .flat_map(|&vertex| pairs::lightest_runs(&traffic.routes, vertex, FORWARDING_ENTRIES));
    turning.sum::<u64>() + overflowing.map(|(load, _)| 1 + load).sum::<u64>()
}
