//! `k2mpi topo discover`: writes a topology file from what the live links answer.
//!
//! Every node is given a plan that tries all its ports and routes nothing. Each then asks what is
//! at the far end of each port, and the first node to meet a switch explores it.

use std::collections::{BTreeSet, VecDeque};
use std::time::SystemTime;

use anyhow::{Context, Result};
use k2mpi::owner;
use k2mpi_bus::{Delay, block_on};
use k2mpi_k2h::Port;
use k2mpi_k2h::discover::{Neighbour, hyperlink_neighbour, srio_neighbour, survey_plan};
use k2mpi_topology::{Device, End, Link, LinkKind, NodeId, Switch, SwitchId, Topology, Wiring};

use crate::boards::Boards;

/// The wiring of the virtual cluster that `options` describe, as its links tell it.
pub fn discover(options: &super::Options) -> Result<Topology> {
    let simulation = options
        .simulation()?
        .context("only virtual clusters can be surveyed; give --sim or --sim-state")?;
    survey(&simulation, &simulation.topology)
}

/// The wiring of `boards`. Only the nodes and the rates are taken from `roll`, and the nodes are
/// left with no plan.
fn survey(boards: &impl Boards, roll: &Topology) -> Result<Topology> {
    let (rates, nodes) = (roll.rates(), Vec::from_iter(roll.node_ids()));
    let plan =
        |&node| survey_plan(node, rates.srio_lanes, rates.srio_megabaud, rates.hyperlink_megabaud);
    let mut crew = boards.occupy(roll, nodes.iter().map(plan).collect())?;
    let ports = || rates.srio_ports().map(Port::Srio).chain((0..2).map(Port::Hyperlink));
    let ports: Vec<_> =
        nodes.iter().flat_map(|&node| ports().map(move |port| (node, port))).collect();
    crew.await_ports(&ports)?;

    let mut survey = Survey::default();
    for (node, port) in ports {
        match port {
            Port::Srio(port) => survey.explore(boards, node, port),
            Port::Hyperlink(port) => {
                if let Some((peer, peer_port)) = hyperlink_neighbour(&boards.bus(node), port) {
                    let far = Device::Node(peer).port(peer_port);
                    survey.note(LinkKind::Hyperlink, Device::Node(node).port(port), far);
                }
            }
        }
    }
    drop(crew);
    for &node in &nodes {
        owner::vacate(&boards.bus(node), &boards.page(node))?;
    }
    boards.check(&nodes)?;

    // A switch cannot say what its owner calls it.
    let is_free = |name: &String| roll.find_node(name).is_err();
    let names =
        (1..).map(|n| if n == 1 { "sw".to_owned() } else { format!("sw{n}") }).filter(is_free);
    let switches = names.zip(survey.switches).map(|(name, (_, ports))| Switch { name, ports });
    let wiring = Wiring {
        rates,
        nodes: roll.nodes().to_vec(),
        switches: switches.collect(),
        links: Vec::from_iter(survey.links),
    };
    Topology::new(wiring).context("the live links do not make a valid topology")
}

#[derive(Default)]
struct Survey {
    links: BTreeSet<Link>,
    /// Each one's component tag, and its number of ports.
    switches: Vec<(u32, u8)>,
}

impl Survey {
    fn note(&mut self, kind: LinkKind, near: End, far: End) {
        self.links.insert(Link { kind, ends: [near.min(far), near.max(far)] });
    }

    /// Follows one SRIO port of a node, and every port of the new switches behind it.
    fn explore(&mut self, boards: &impl Boards, node: NodeId, port: u8) {
        let (bus, board) = (boards.bus(node), boards.settings());
        let mut pending = VecDeque::from([(Device::Node(node).port(port), Vec::new())]);
        while let Some((near, onward)) = pending.pop_front() {
            let question = srio_neighbour(&bus, &board, port, &onward, self.fresh_tag());
            let far = match block_on(Delay(&bus), question) {
                Ok(Neighbour::Node { node, port }) => Device::Node(node).port(port),
                Ok(Neighbour::Switch(found)) => {
                    let known = self.switches.iter().position(|&(tag, _)| tag == found.tag);
                    let switch =
                        Device::Switch(SwitchId(known.unwrap_or(self.switches.len()) as u16));
                    if known.is_none() {
                        self.switches.push((found.tag, found.ports));
                        let others = (0..found.ports).filter(|&other| other != found.port);
                        pending.extend(
                            others.map(|out| (switch.port(out), [&onward[..], &[out]].concat())),
                        );
                    }
                    switch.port(found.port)
                }
                Ok(Neighbour::Stranger(found)) => {
                    let (vendor, device) = (found.vendor, found.device);
                    eprintln!(
                        "k2mpi: leaving out an SRIO device ({vendor:04x}:{device:04x}) that is none of the nodes"
                    );
                    continue;
                }
                // Silence is the only sign of an empty port.
                Err(_) => continue,
            };
            self.note(LinkKind::Srio, near, far);
        }
    }

    /// A tag for the next switch that has none. The time sets it apart from earlier surveys' tags.
    fn fresh_tag(&self) -> u32 {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        1 << 31 | (seconds as u32) << 12 | self.switches.len() as u32
    }
}
