//! The SRIO planner: short, balanced routes that fit 8 ranges a node and cannot deadlock.
//!
//! It starts from a spanning [`tree`], which always obeys both rules, and never gives up the best
//! valid routes that it has. To find better ones, the [`search`]
//!
//! 1. [`anneal`]s a [`ranking`] of the channels, which says what turns to give up against deadlock,
//!    or takes dimension order if the network is a [`product`];
//! 2. takes the [`shortest`] paths that remain, with a [`numbering`] that suits them;
//! 3. squeezes those into the tables by [`negotiation`], in which each node in turn picks its
//!    cheapest [`ranges`] while the price of breaking a rule goes up. At high effort, a slower
//!    [`fitting`] does most of that first.
//!
//! [`stripes`] then gives further routes to the pairs that parallel cables or switches join. After a
//! failure, [`replan`] repairs the routes with the same negotiation.
//!
//! All arithmetic is on integers and all chance is seeded, so every machine finds the same plan.

mod anneal;
mod congestion;
mod cut;
mod fitting;
mod graph;
mod ids;
mod negotiation;
mod numbering;
mod onward;
mod product;
mod random;
mod ranges;
mod ranking;
mod regrets;
mod repair;
mod replan;
mod reroute;
mod routes;
mod search;
mod shortest;
mod stripes;
mod traffic;
mod tree;
mod turns;

use graph::Graph;
use ids::Ids;
use k2mpi_k2h::plan::{FORWARDING_ENTRIES, Forward, NodeId, SrioRoute};
pub use replan::reroute;
use traffic::LoadedRoutes;

use crate::{Effort, Error, LinkKind, Topology};

/// IDs, tables and first ports for a whole fabric.
pub(crate) struct Routing {
    /// By node. One with no SRIO link has none.
    pub ids: Vec<Option<u16>>,
    /// By device position.
    pub tables: Vec<Vec<Forward>>,
    /// By node.
    pub routes: Vec<Vec<SrioRoute>>,
}

/// Routes between those of `members`, which is sorted, that SRIO joins, and between those and
/// the endpoints.
pub(crate) fn route(
    topology: &Topology,
    members: &[NodeId],
    effort: Effort,
) -> Result<Routing, Error> {
    let mut ids = Ids::new(topology);
    let mut routing = Routing {
        ids: Vec::new(),
        tables: topology.devices().map(|_| Vec::new()).collect(),
        routes: topology.node_ids().map(|_| Vec::new()).collect(),
    };
    let members: Vec<_> = members.iter().copied().chain(topology.endpoint_numbers()).collect();
    for devices in &topology.components(&[LinkKind::Srio]) {
        let graph = Graph::new(topology, devices, &members);
        if graph.channels.is_empty() {
            continue;
        }
        if graph.vertices.iter().any(|vertex| vertex.is_member && vertex.device.node().is_some()) {
            let mut routes = search::search(&graph, &ids, effort)
                .map_err(|overfull| unroutable(topology, &graph, &overfull))?;
            routes.cut_detours(&graph);
            for (&target, &id) in routes.targets.iter().zip(&routes.ids) {
                ids.assign(graph.vertices[target].device, id);
            }
            routing.add(topology, LoadedRoutes::new(&graph, routes));
        }
        for &device in devices {
            ids.assign(device, 0);
        }
    }
    routing.ids = ids.assigned;
    routing.take_private_cables(topology);
    Ok(routing)
}

impl Routing {
    fn add(&mut self, topology: &Topology, mut traffic: LoadedRoutes) {
        stripes::straighten(&mut traffic);
        let LoadedRoutes { graph, routes, turn_loads, .. } = &traffic;
        let taken: Vec<_> = turn_loads.iter().map(|&load| load > 0).collect();
        let stripes = stripes::find(graph, routes, &taken);
        for (index, vertex) in graph.vertices.iter().enumerate() {
            if vertex.device.is_endpoint() {
                continue;
            }
            let position = topology.position(vertex.device);
            self.tables[position] = routes.table(graph, index);
            for column in routes.columns().filter(|&column| routes.sends(graph, index, column)) {
                let route = |&first: &usize| {
                    Some(SrioRoute {
                        to: topology.number(graph.vertices[routes.targets[column]].device)?,
                        id: routes.ids[column],
                        port: graph.channels[first].port,
                        hops: routes.path(graph, column, first).count() as u16,
                    })
                };
                let single = [routes.cell(column, index).send.into()];
                let exits = stripes.get(&(index, column)).map_or(&single[..], |it| it);
                self.routes[position].extend(exits.iter().filter_map(route));
            }
            if vertex.is_member {
                self.routes[position].sort_by_key(|route| route.to);
            }
        }
    }

    /// A node that has a cable of its own to an endpoint takes that, whatever the tables hold.
    fn take_private_cables(&mut self, topology: &Topology) {
        for (node, routes) in topology.node_ids().zip(&mut self.routes) {
            for route in routes.iter_mut().filter(|route| route.hops > 1) {
                let to = topology.numbered(route.to);
                let mut cables = topology.cabled(LinkKind::Srio, node).filter(|_| to.is_endpoint());
                if let Some((port, _)) = cables.find(|(_, far)| far.device == to) {
                    (route.port, route.hops) = (port, 1);
                }
            }
        }
    }
}

fn unroutable(topology: &Topology, graph: &Graph, overfull: &search::Overfull) -> Error {
    Error::Unroutable(format!(
        "{}: found no plan for the fixed IDs: {} would need {} forwarding entries, and has \
         {FORWARDING_ENTRIES}; remove \"srio_id\" keys, or give neighbours consecutive IDs",
        topology.origin(),
        topology.name(graph.vertices[overfull.vertex].device),
        overfull.entries,
    ))
}
