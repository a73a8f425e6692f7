//! `k2mpi provision` on a virtual cluster, all of whose nodes one process can reach.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_k2h::{Port, PortState, read_back};
use k2mpi_node::ports_of;
use k2mpi_node::{Attachment, NodeSet};
use k2mpi_params::Params;
use k2mpi_topology::{Link, NodeId, Plan, Topology};

use super::{Arguments, dry_run, print_row, show};
use k2mpi_node::describe_link;
use k2mpi_sim::Boards;

impl Arguments {
    pub(super) fn on_cluster(
        &self,
        boards: &impl Boards,
        topology: &Topology,
        params: &Params,
    ) -> Result<ExitCode> {
        ensure!(
            self.topology.is_none(),
            "--topology is for real boards; virtual ones are wired by --sim"
        );
        ensure!(
            !self.serve,
            "--serve is for a board; MCA k2h_sim_state makes a virtual SoC stand in for one"
        );
        let nodes = self.nodes(topology)?;
        if self.show {
            for &node in &nodes {
                show(topology.name(node), &read_back(&boards.bus(node)))?;
            }
        } else if self.reset {
            for &node in &nodes {
                let name = topology.name(node);
                k2mpi_node::reset_if_unused(&boards.bus(node), &boards.lock_file(node))
                    .with_context(|| format!("cannot reset {name}"))?;
                writeln!(stdout(), "{name}: tables cleared")?;
            }
        } else if self.dry_run {
            return dry_run::print(topology, &self.plan(topology)?, &nodes, params);
        } else {
            let plan = self.plan(topology)?;
            let node_set = apply(boards, &plan, &nodes)?;
            boards.check(&nodes)?;
            report(&node_set, &plan)?;
        }
        boards.check(&nodes)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Gives `nodes` their plans, waits for their ports, and reads their tables back.
pub fn apply<B: Boards>(boards: &B, plan: &Plan, nodes: &[NodeId]) -> Result<NodeSet<B::Bus>> {
    let topology = plan.topology();
    let mut node_set =
        boards.occupy(topology, nodes.iter().map(|&node| plan.node(node).clone()).collect())?;
    let ports = topology
        .links()
        .iter()
        .flat_map(ports_of)
        .filter(|(node, _)| node_set.0.contains_key(node));
    node_set.await_ports(&ports.collect::<Vec<_>>())?;
    for (&node, attachment) in &node_set.0 {
        let verified = attachment.owned().map_or(Ok(()), k2mpi_k2h::Node::verify);
        verified.with_context(|| format!("reading {} back", topology.name(node)))?;
    }
    Ok(node_set)
}

/// Prints a status line for each node. A link that is down is an error, unless its far end is
/// outside `node_set` and so may not be provisioned yet.
fn report<B>(node_set: &NodeSet<B>, plan: &Plan) -> Result<()>
where
    B: k2mpi_bus::Bus + Clone + Send + Sync + 'static,
{
    let topology = plan.topology();
    let is_up = |attachment: &Attachment<B>, port: Port| attachment.status().port(port).is_up();
    for (&node, attachment) in &node_set.0 {
        let ports = topology.links().iter().flat_map(ports_of).filter(|&(at, _)| at == node);
        let states: Vec<_> = ports.map(|(_, port)| is_up(attachment, port)).collect();
        print_row(topology.name(node), plan.node(node), &states)?;
    }

    let cause_of_failure = |link: &Link| {
        ports_of(link).find_map(|(node, port)| {
            let attachment = node_set.0.get(&node).filter(|attachment| !is_up(attachment, port))?;
            Some(match attachment.port(port) {
                Some(PortState::Down(cause)) => format!(" ({}: {cause})", topology.name(node)),
                _ => String::new(),
            })
        })
    };
    let mut dead = Vec::new();
    for (link, cause) in
        topology.links().iter().filter_map(|link| Some((link, cause_of_failure(link)?)))
    {
        eprintln!("k2mpi: {} is down{cause}", describe_link(topology, link));
        if ports_of(link).all(|(node, _)| node_set.0.contains_key(&node)) {
            dead.push(format!(
                "--without {},{}:{}",
                link.kind,
                topology.name(link.ends[0].device),
                link.ends[0].port
            ));
        }
    }
    if !dead.is_empty() {
        bail!(
            "the plan relies on links that are down; to plan around them, add {}",
            dead.join(" ")
        );
    }
    Ok(())
}
