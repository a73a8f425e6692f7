//! Puts together a job's [`Network`], from what each of its ranks knows of its own node.

use alloc::vec::Vec;

use k2mpi_btl::network::{FixedRail, Host, Link, Network};
use k2mpi_k2h::plan::{NodeId, NodePlan, Routing, SrioMap};
use serde::{Deserialize, Serialize};

use crate::path::Route;
use crate::wireup::{Placement, listed_paths, srio_path};
use crate::{Config, Job};

/// Stands for the port to a node that SRIO does not reach.
const NO_PORT: u8 = u8::MAX;

/// What a rank tells the others of the rails that leave its node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeRails {
    node: NodeId,
    /// The plan's digest, and whether hlink and srio are allowed. Only ranks that agree can talk.
    fabric: (u64, bool, bool),
    /// Left out by all but the node's first rank.
    details: Option<Details>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    stripes: bool,
    srio_id: u16,
    srio_rate: u32,
    /// The first port on the way to each of the job's nodes, in the order of their numbers.
    srio_ports: Vec<u8>,
    /// The destination and port of each further SRIO route that has rings.
    srio_stripes: Vec<(NodeId, u8)>,
    hyperlink_rate: u32,
    /// The node and port at the far end of each Hyperlink port.
    neighbours: [Option<(NodeId, u8)>; 2],
    /// The destination, port and bandwidth of each Hyperlink rail.
    hyperlink_rails: Vec<(NodeId, u8, u32)>,
}

impl NodeRails {
    /// The rails of the [`Fabric`](crate::Fabric) that is opened with these arguments.
    pub fn new(plan: &NodePlan, job: Job<'_>, config: &Config) -> Self {
        let is_first = job.nodes.iter().position(|&it| it == plan.node) == Some(job.rank as usize);
        let details = is_first.then(|| Details::new(plan, job, config));
        Self { node: plan.node, fabric: (plan.fabric, config.hlink, config.srio), details }
    }

    /// The network of this rank. `nodes` is as in [`Job`], and `all` has what each of those ranks
    /// has told. Ranks that can talk get the same result.
    pub fn network(&self, map: &SrioMap, nodes: &[NodeId], all: &[Option<Self>]) -> Network {
        let peers = || all.iter().map(|it| it.as_ref().filter(|it| it.fabric == self.fabric));
        let mut hosts: Vec<_> =
            peers().flatten().filter_map(|it| Some((it.node, it.details.as_ref()?))).collect();
        hosts.sort_unstable_by_key(|host| host.0);
        let host_of = |node| hosts.binary_search_by_key(&node, |host| host.0).ok();
        let placement = peers().map(|it| Some(host_of(it?.node)? as u16)).collect();

        let srio_rate = hosts.iter().map(|host| host.1.srio_rate).max().unwrap_or(0);
        let mut network = Network { placement, ..srio_network(map, srio_rate) };
        let nodes = distinct(nodes);
        let places: Vec<_> = hosts.iter().map(|host| nodes.binary_search(&host.0).ok()).collect();
        for &(node, own) in &hosts {
            let exits = map.links_from(node.0);
            let first_exit = |place: &Option<usize>| {
                let port = own.srio_ports.get((*place)?)?;
                exits.clone().position(|link| map.links[link].port == *port).map(|it| it as u8)
            };
            let mut fixed_rail = |&(to, port, bandwidth): &(NodeId, u8, u32)| {
                let mut link = |from: NodeId, port, to: NodeId| {
                    let rate = own.hyperlink_rate;
                    let link = Link { from: from.0, port, to: to.0, is_hyperlink: true, rate };
                    find_or_add(&mut network.links, link)
                };
                let (host, (next, _)) = (host_of(to)?, own.neighbours[usize::from(port)]?);
                let mut theirs = hosts[host].1.neighbours.iter().flatten();
                let second = match next == to {
                    true => None,
                    false => Some(link(next, theirs.find(|far| far.0 == next)?.1, to)),
                };
                Some(FixedRail {
                    to: host as u16,
                    bandwidth,
                    first: link(node, port, next),
                    second,
                })
            };
            let mut fixed_rails: Vec<_> =
                own.hyperlink_rails.iter().filter_map(&mut fixed_rail).collect();
            fixed_rails.extend(own.srio_stripes.iter().filter_map(|&(to, port)| {
                let (host, first) = (host_of(to)?, map.link_at(node.0, port)? as u16);
                let is_mutual = hosts[host].1.srio_stripes.iter().any(|it| it.0 == node);
                is_mutual.then_some(FixedRail {
                    to: host as u16,
                    bandwidth: srio_rate,
                    first,
                    second: None,
                })
            }));
            let host = Host {
                device: node.0,
                address: own.srio_id,
                first_exits: places.iter().map(|it| first_exit(it).unwrap_or(NO_PORT)).collect(),
                exits: exits.clone().map(|link| link as u16).collect(),
                fixed_rails,
                stripes: own.stripes,
            };
            network.hosts.push(host);
        }
        // Only a fabric of hundreds of large switches has more links than can be numbered.
        if network.links.len() > u16::MAX.into() { Network::default() } else { network }
    }
}

impl Details {
    fn new(plan: &NodePlan, job: Job<'_>, config: &Config) -> Self {
        let srio = plan.srio.as_ref().filter(|_| config.srio);
        let srio_port = |to| match srio.and(srio_path(plan, to)).map(|path| path.route) {
            Some(Route::Srio { destination, .. }) if to != plan.node => destination.port,
            _ => NO_PORT,
        };
        let (paths, _) = listed_paths(plan, &Placement::new(job), config);
        let srio_stripes = paths.iter().filter_map(|(path, _)| match path.route {
            Route::Srio { destination: to, .. } if to.port != srio_port(path.to) => {
                Some((path.to, to.port))
            }
            _ => None,
        });
        let hyperlink_rails = paths.iter().filter_map(|(path, _)| match path.route {
            Route::Window { port, .. } | Route::Relay { port, .. } => {
                Some((path.to, port, path.bandwidth))
            }
            _ => None,
        });
        let hyperlink = plan.hyperlink.as_ref();
        let neighbour =
            |port: usize| hyperlink?.ports[port].as_ref().map(|it| (it.peer, it.peer_port));
        Self {
            stripes: config.stripe,
            srio_id: srio.map_or(0, |it| it.id),
            srio_rate: srio.map_or(0, |it| it.rate()),
            srio_ports: distinct(job.nodes).into_iter().map(srio_port).collect(),
            srio_stripes: srio_stripes.collect(),
            hyperlink_rate: hyperlink.map_or(0, |it| it.rate()),
            neighbours: [0, 1].map(neighbour),
            hyperlink_rails: hyperlink_rails.collect(),
        }
    }
}

/// The job's `planned` network, as it is once the fabric has taken another `routing`.
pub fn rerouted(planned: &Network, map: &SrioMap, routing: &Routing) -> Network {
    let mut network = planned.clone();
    let Some(srio) = planned.links.iter().find(|link| !link.is_hyperlink) else { return network };
    network.tables = srio_network(&map.with(routing), srio.rate).tables;
    for Host { device, exits, first_exits, fixed_rails, .. } in &mut network.hosts {
        let leads_to = |link: u16, to: usize| {
            let mut ports = routing.first_ports(NodeId(*device), planned.hosts[to].address);
            ports.any(|port| port == planned.links[usize::from(link)].port)
        };
        // As a rail does, each keeps its port if it can, and else takes the first that is up.
        for (to, exit) in first_exits.iter_mut().enumerate().filter(|it| *it.1 != NO_PORT) {
            let mut choices = [*exit].into_iter().chain(0..exits.len() as u8);
            *exit = choices.find(|&it| leads_to(exits[usize::from(it)], to)).unwrap_or(NO_PORT);
        }
        fixed_rails.retain(|&FixedRail { to, first, .. }| {
            let main = exits.get(usize::from(first_exits[usize::from(to)]));
            planned.links[usize::from(first)].is_hyperlink
                || leads_to(first, to.into()) && main != Some(&first)
        });
    }
    network
}

/// SRIO's links, numbered as in `map`, and its tables. A `rate` of 0 means that no host uses SRIO.
fn srio_network(map: &SrioMap, rate: u32) -> Network {
    let mut network = Network::default();
    if rate == 0 {
        return network;
    }
    for it in &map.links {
        let link = Link { from: it.from, port: it.port, to: it.to, is_hyperlink: false, rate };
        network.links.push(link);
    }
    let forward = &map.routing.forward;
    network.tables.resize(forward.last().map_or(0, |it| usize::from(it.0) + 1), Vec::new());
    for &(device, entry) in forward {
        let link = map.link_at(device, entry.port);
        network.tables[usize::from(device)].extend(link.map(|it| (entry.lo..=entry.hi, it as u16)));
    }
    network
}

fn find_or_add(links: &mut Vec<Link>, link: Link) -> u16 {
    let index = links.iter().rposition(|&it| it == link).unwrap_or_else(|| {
        links.push(link);
        links.len() - 1
    });
    index as u16
}

fn distinct(nodes: &[NodeId]) -> Vec<NodeId> {
    let mut nodes = nodes.to_vec();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}
