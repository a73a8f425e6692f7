//! `k2mpi topo discover`: builds a topology file from the live links.
//!
//! Every node reports what is at the far end of each of its ports. The first node to find a switch
//! explores the switches behind it, breadth first, with SRIO maintenance packets. A device that
//! is neither a K2H nor a switch is an endpoint, and is known by its ID.
//!
//! ```text
//! tool                            each node (`discover_node`)
//!  |-- Task::Discover ------------->| locks the node, saves its tables
//!  |<-- SrioMode -------------------|
//!  |-- Begin ---------------------->| brings up every port
//!  |<-- the untested ports ---------|
//!  |-- ListNeighbours ------------->|
//!  |<-- the far end of each port ---|
//!  |-- Explore, per switch port --->| only nodes that are cabled to a switch
//!  |-- End ------------------------>| restores its tables
//! ```

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use k2mpi_k2h::Port;
use k2mpi_params::Settings;
use k2mpi_topology::{
    Device, End, Endpoint, EndpointId, Link, LinkKind, Node, NodeId, Rates, Switch, SwitchId,
    Topology, Wiring, limits,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::discover_node::{DiscoveredEnd, SrioMode, Step, UntestedPort};
use crate::node_task::{Nodes, Task};
use crate::{dashes, mca_pairs};
use k2mpi_launch::hosts;

/// Print a topology file of what the live links lead to. Options take one dash or two.
#[derive(Parser)]
#[command(name = "k2mpi topo discover", no_binary_name = true)]
struct Options {
    /// The boards
    #[arg(long, short = 'H', alias = "hosts", value_name = "HOST,...")]
    host: Vec<String>,
    /// The boards, a line each
    #[arg(long, visible_alias = "machinefile", value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// Set an MCA parameter, such as plm_rsh_agent
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,
    /// Where k2mpi is installed on the boards
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// The lanes of an SRIO link: 1, 2 or 4 [default: as SRIO is running, or else 1]
    #[arg(long, value_name = "N", value_parser = lanes)]
    srio_lanes: Option<u8>,
    /// Their rate: 1.25, 2.5, 3.125 or 5 [default: as SRIO is running, or else 3.125]
    #[arg(long, value_name = "RATE", value_parser = megabaud)]
    srio_gbaud: Option<u16>,
    #[cfg(feature = "sim")]
    #[command(flatten)]
    sim: k2mpi_sim::Options,
}

fn lanes(text: &str) -> Result<u8, &'static str> {
    text.parse().ok().filter(|lanes| [1, 2, 4].contains(lanes)).ok_or("give 1, 2 or 4")
}

fn megabaud(text: &str) -> Result<u16, &'static str> {
    let is_meant = |&rate: &u16| text.parse() == Ok(f64::from(rate) / 1000.0);
    [1250, 2500, 3125, 5000].into_iter().find(is_meant).ok_or("give 1.25, 2.5, 3.125 or 5")
}

/// Discovers the wiring of the boards or the virtual cluster that the command line `words` names.
pub fn discover(words: &[OsString]) -> Result<Topology> {
    let options: Options = dashes::parse(words)?;
    let params = Settings::gather(mca_pairs(&options.mca))?.params()?;
    #[cfg(feature = "sim")]
    if let Some(simulation) = options.sim.simulation(&params)? {
        use k2mpi_sim::Boards;
        ensure!(
            options.host.is_empty() && options.hostfile.is_none(),
            "a virtual cluster is discovered whole; -host and -hostfile are for boards"
        );
        let known = &simulation.topology;
        let found =
            options.discover(Nodes::of_cluster(&simulation), known.nodes().to_vec(), known.rates());
        return simulation.check(&Vec::from_iter(known.node_ids())).and(found);
    }
    let (logins, nodes): (Vec<_>, Vec<_>) = options.boards()?.into_iter().unzip();
    let settings = mca_pairs(&options.mca).flat_map(|(name, value)| ["--mca", name, value]);
    let prefix = options.prefix.iter().flat_map(|prefix| ["--prefix".as_ref(), prefix.as_os_str()]);
    let logins = Vec::from_iter(logins.iter().map(String::as_str));
    let hosts = Nodes::on_hosts(&logins, &Vec::from_iter(settings.map(OsStr::new).chain(prefix)))?;
    let rates = Rates { hyperlink_megabaud: params.k2h_hyperlink_megabaud, ..Rates::default() };
    options.discover(hosts, nodes, rates)
}

impl Options {
    /// Each distinct host's login and node, grouped by cartridge.
    fn boards(&self) -> Result<Vec<(String, Node)>> {
        let mut entries = hosts::from_options(&self.host)?;
        match &self.hostfile {
            Some(file) if entries.is_empty() => entries = hosts::from_file(file)?,
            _ => {
                ensure!(!entries.is_empty(), "name the boards with -host A,B,... or -hostfile FILE")
            }
        }
        let mut boards = Vec::<(String, Node)>::new();
        for login in entries.into_iter().map(|entry| entry.name) {
            let node = node_for(&login);
            if let Some((_, same)) = boards.iter().find(|(_, it)| it.name == node.name) {
                let (a, b) = (&same.hostname, &node.hostname);
                ensure!(a == b, "{a} and {b} would both be the node {}", node.name);
                continue;
            }
            ensure!(boards.len() < limits::NODES, "a topology has at most {} nodes", limits::NODES);
            let last_peer = boards.iter().rposition(|(_, it)| it.cartridge == node.cartridge);
            boards.insert(last_peer.map_or(boards.len(), |index| index + 1), (login, node));
        }
        Ok(boards)
    }

    /// Runs the discovery. `rates` are the defaults, for what neither the options nor the hardware
    /// give.
    fn discover(&self, hosts: Nodes, nodes: Vec<Node>, mut rates: Rates) -> Result<Topology> {
        let mut discovery = Discovery {
            hosts,
            nodes,
            links: BTreeSet::new(),
            endpoints: Vec::new(),
            switches: Vec::new(),
        };
        let (lanes, megabaud): (Vec<_>, Vec<_>) =
            discovery.ask_all::<SrioMode, _>(|_| Task::Discover)?.into_iter().unzip();
        let lanes = self.srio_lanes.into_iter().chain(lanes.into_iter().flatten()).next();
        let megabaud = self.srio_gbaud.into_iter().chain(megabaud.into_iter().flatten()).next();
        rates.srio_lanes = lanes.unwrap_or(rates.srio_lanes);
        rates.srio_megabaud = megabaud.unwrap_or(rates.srio_megabaud);
        let Rates { srio_lanes, srio_megabaud, hyperlink_megabaud } = rates;
        let begin = |index| Step::Begin { index, srio_lanes, srio_megabaud, hyperlink_megabaud };
        let untested = discovery.ask_all(begin)?;
        discovery.add_links()?;
        discovery.ask_all::<(), _>(|_| Step::End)?;

        let Discovery { nodes, links, endpoints, switches, .. } = discovery;
        // The hardware holds no name for a switch.
        let names = (1..).map(|n| if n == 1 { "sw".to_owned() } else { format!("sw{n}") });
        let names = names.filter(|name| nodes.iter().all(|node| node.name != *name));
        let switches =
            names.zip(switches).map(|(name, (_, ports))| Switch { name, ports }).collect();
        let wiring = Wiring { rates, nodes, endpoints, switches, links: Vec::from_iter(links) };
        let topology = Topology::new(wiring.clone());
        warn_of_untested(untested, &wiring, topology.is_ok());
        topology.context("the live links do not make a valid topology")
    }
}

/// Warns of each node's untested ports. A port that the kernel disabled is mentioned only if links
/// seem to be missing.
fn warn_of_untested(untested: Vec<Vec<UntestedPort>>, wiring: &Wiring, is_valid: bool) {
    let mut nodes_by_cause = BTreeMap::<_, Vec<_>>::new();
    for ((index, node), ports) in (0..).zip(&wiring.nodes).zip(untested) {
        let srio = wiring.links.iter().filter(|link| link.kind == LinkKind::Srio);
        let is_linked = srio.flat_map(|link| link.ends).any(|it| it.device == end(index, 0).device);
        for port in ports.into_iter().filter(|port| !(port.is_disabled && is_linked && is_valid)) {
            nodes_by_cause.entry(port.cause).or_default().push(&*node.name);
        }
    }
    for (cause, nodes) in nodes_by_cause {
        eprintln!("k2mpi: on {}, {cause}", nodes.join(", "));
    }
}

/// The node for `USER@HOST`. A name such as `c4n2` gives its cartridge, and any other is in `c1`.
fn node_for(login: &str) -> Node {
    let host = login.rsplit('@').next().unwrap_or(login);
    let name = match host.parse::<IpAddr>() {
        Ok(_) => host.replace(':', "-"),
        Err(_) => host.split('.').next().unwrap_or(host).to_owned(),
    };
    let is_slot = |it: &&str| it.strip_prefix('c').is_some_and(|it| it.parse::<u16>().is_ok());
    let cartridge = name.split('n').next().filter(is_slot).unwrap_or("c1");
    Node { hostname: host.to_owned(), ..Node::new(cartridge, &name) }
}

struct Discovery {
    hosts: Nodes,
    nodes: Vec<Node>,
    links: BTreeSet<Link>,
    endpoints: Vec<Endpoint>,
    /// Each switch's component tag and number of ports.
    switches: Vec<(u32, u8)>,
}

impl Discovery {
    fn ask_all<A: DeserializeOwned, Q: Serialize>(
        &mut self,
        request: impl Fn(u16) -> Q,
    ) -> Result<Vec<A>> {
        self.ask((0..self.nodes.len()).map(|index| (index, request(index as u16))))
    }

    fn ask<A: DeserializeOwned>(
        &mut self,
        requests: impl IntoIterator<Item = (usize, impl Serialize)>,
    ) -> Result<Vec<A>> {
        let replies = self.hosts.ask(requests).into_iter();
        let failure =
            |index: usize| format!("cannot discover the links of {}", self.nodes[index].name);
        replies.map(|(index, reply)| reply.with_context(|| failure(index))).collect()
    }

    fn add_links(&mut self) -> Result<()> {
        let seen = self.ask_all::<Vec<Option<DiscoveredEnd>>, _>(|_| Step::ListNeighbours)?;
        let seen_from = |index: u16, port| {
            let found = Port::all().zip(seen.get(usize::from(index))?).find(|&(it, _)| it == port);
            *found?.1
        };
        for index in 0..self.nodes.len() as u16 {
            for port in Port::all() {
                let (kind, number, like): (_, _, fn(u8) -> Port) = match port {
                    Port::Srio(number) => (LinkKind::Srio, number, Port::Srio),
                    Port::Hyperlink(number) => (LinkKind::Hyperlink, number, Port::Hyperlink),
                };
                let (near, own) = (end(index, number), DiscoveredEnd::Host { index, port: number });
                match seen_from(index, port) {
                    None => {}
                    // A board outside this discovery could report any index, so both ends must
                    // agree.
                    Some(DiscoveredEnd::Host { index, port })
                        if seen_from(index, like(port)) == Some(own) =>
                    {
                        self.add_link(kind, near, end(index, port));
                    }
                    Some(DiscoveredEnd::Switch { .. }) => self.explore(index, number)?,
                    Some(DiscoveredEnd::Endpoint { id, port }) => self.add_endpoint(near, id, port),
                    Some(_) => {
                        let name = &self.nodes[usize::from(index)].name;
                        eprintln!(
                            "k2mpi: leaving out {port} of {name}, which leads to none of the hosts"
                        );
                    }
                }
            }
        }
        Ok(())
    }

    fn add_link(&mut self, kind: LinkKind, near: End, far: End) {
        self.links.insert(Link { kind, ends: [near.min(far), near.max(far)] });
    }

    /// Adds the link from `near` to the endpoint that has this ID, which names it.
    fn add_endpoint(&mut self, near: End, srio_id: u16, port: u8) {
        let known = self.endpoints.iter().position(|it| it.srio_id == srio_id);
        let index = known.unwrap_or_else(|| {
            self.endpoints.push(Endpoint { name: format!("endpoint{srio_id}"), srio_id, ports: 0 });
            self.endpoints.len() - 1
        });
        let (device, ports) =
            (Device::Endpoint(EndpointId(index as u16)), &mut self.endpoints[index].ports);
        // An FPGA with a core for each port may call them all port 0.
        let is_taken = self.links.iter().any(|link| link.ends.contains(&device.port(port)));
        let port = if is_taken { *ports } else { port };
        *ports = port.saturating_add(1).max(*ports);
        self.add_link(LinkKind::Srio, near, device.port(port));
    }

    /// Follows a node's SRIO port to its switch, and from there to every switch not yet seen. Each
    /// node's own link to a switch is added when that node's ports are listed.
    fn explore(&mut self, index: u16, port: u8) -> Result<()> {
        let mut pending = VecDeque::from([(end(index, port), Vec::new())]);
        while let Some((near, onward)) = pending.pop_front() {
            let step = Step::Explore { port, onward: onward.clone(), tag: self.fresh_tag() };
            let found = self.ask([(usize::from(index), step)])?.remove(0);
            if let Some(DiscoveredEnd::Endpoint { id, port }) = found {
                self.add_endpoint(near, id, port);
            }
            let Some(DiscoveredEnd::Switch { tag, ports, port: entry }) = found else { continue };
            let known = self.switches.iter().position(|&(known, _)| known == tag);
            let switch = Device::Switch(SwitchId(known.unwrap_or(self.switches.len()) as u16));
            if known.is_none() {
                if self.switches.len() >= limits::SWITCHES {
                    bail!(
                        "there seem to be over {} switches; one may not keep its tag",
                        limits::SWITCHES
                    );
                }
                self.switches.push((tag, ports));
                let others = (0..ports).filter(|&other| other != entry);
                pending
                    .extend(others.map(|out| (switch.port(out), [&onward[..], &[out]].concat())));
            }
            self.add_link(LinkKind::Srio, near, switch.port(entry));
        }
        Ok(())
    }

    /// A component tag for the next untagged switch. It includes the time, so that it differs from
    /// the tags that earlier discoveries left behind.
    fn fresh_tag(&self) -> u32 {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        1 << 31 | (seconds as u32) << 12 | self.switches.len() as u32
    }
}

fn end(index: u16, port: u8) -> End {
    Device::Node(NodeId(index)).port(port)
}
