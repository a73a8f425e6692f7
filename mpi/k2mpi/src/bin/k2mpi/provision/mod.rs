//! `k2mpi provision`: applies the plan to nodes, shows their tables, or clears them.

#[cfg(feature = "sim")]
mod dry_run;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use k2mpi::owner::{self, Crew, Tenancy, ports_of};
use k2mpi_k2h::{Port, PortState, read_back};
use k2mpi_topology::{Link, NodeId, Plan, PlanOptions, Topology};

use crate::boards::{Boards, describe};

#[derive(Args)]
pub struct Arguments {
    /// The wiring of real boards
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The nodes to work on; by default this board, or every virtual node
    #[arg(long, value_name = "NAME", value_delimiter = ',', visible_alias = "nodes")]
    node: Vec<String>,
    /// Work on every node
    #[arg(long, conflicts_with = "node")]
    all: bool,
    /// Plan around a dead node, or a dead link (KIND,A,B)
    #[arg(long, value_name = "PART")]
    without: Vec<String>,
    /// Print the register writes that take a node from power-on to its plan, and make none
    #[arg(long, group = "action")]
    dry_run: bool,
    /// Print the live tables
    #[arg(long, group = "action")]
    show: bool,
    /// Clear the tables
    #[arg(long, group = "action")]
    reset: bool,
    #[cfg(feature = "sim")]
    #[command(flatten)]
    sim: crate::sim::Options,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    #[cfg(feature = "sim")]
    if let Some(simulation) = arguments.sim.simulation()? {
        anyhow::ensure!(
            arguments.topology.is_none(),
            "--topology is for real boards; virtual ones are wired by --sim"
        );
        return arguments.run(&simulation, &simulation.topology, None);
    }
    #[cfg(feature = "sim")]
    if let (true, Some(file)) = (arguments.dry_run, &arguments.topology) {
        let topology = Topology::load(file)?;
        return dry_run::print(
            &topology,
            &arguments.plan(&topology)?,
            &arguments.nodes(&topology, None)?,
        );
    }
    bail!("no K2H hardware is within reach; give --sim or --sim-state for a virtual cluster")
}

impl Arguments {
    /// Does the work on `boards`. `here` is the only node within reach, if they are not all.
    fn run(
        &self,
        boards: &impl Boards,
        topology: &Topology,
        here: Option<NodeId>,
    ) -> Result<ExitCode> {
        let nodes = self.nodes(topology, here)?;
        if self.show {
            for &node in &nodes {
                writeln!(stdout(), "{}:", topology.name(node))?;
                for line in read_back(&boards.bus(node)).to_string().lines() {
                    writeln!(stdout(), "  {line}")?;
                }
            }
        } else if self.reset {
            for &node in &nodes {
                let name = topology.name(node);
                owner::vacate(&boards.bus(node), &boards.page(node))
                    .with_context(|| format!("cannot reset {name}"))?;
                writeln!(stdout(), "{name}: tables cleared")?;
            }
        } else if self.dry_run {
            #[cfg(feature = "sim")]
            return dry_run::print(topology, &self.plan(topology)?, &nodes);
            #[cfg(not(feature = "sim"))]
            bail!(
                "--dry-run rehearses on the virtual K2H, which this build lacks; run it on a workstation"
            );
        } else {
            let plan = self.plan(topology)?;
            let crew = apply(boards, &plan, &nodes)?;
            boards.check(&nodes)?;
            report(&crew, &plan)?;
        }
        boards.check(&nodes)?;
        Ok(ExitCode::SUCCESS)
    }

    fn plan(&self, topology: &Topology) -> Result<Plan> {
        Ok(Plan::cached(&topology.without(&self.without)?, &PlanOptions::default())?)
    }

    fn nodes(&self, topology: &Topology, here: Option<NodeId>) -> Result<Vec<NodeId>> {
        let rest = topology.without(&self.without)?;
        let mut nodes =
            self.node.iter().map(|name| topology.find_node(name)).collect::<Result<Vec<_>, _>>()?;
        if let Some(&node) = nodes.iter().find(|&&node| rest.is_left_out(node)) {
            bail!("{} is both wanted and left out", topology.name(node));
        }
        if nodes.is_empty() {
            let is_meant =
                |&node: &NodeId| here.is_none_or(|here| here == node) && !rest.is_left_out(node);
            nodes.extend(topology.node_ids().filter(is_meant));
        }
        nodes.sort_unstable();
        nodes.dedup();
        Ok(nodes)
    }
}

/// Gives `nodes` their plans, waits for their ports, and reads their tables back.
fn apply<B: Boards>(boards: &B, plan: &Plan, nodes: &[NodeId]) -> Result<Crew<B::Bus>> {
    let topology = plan.topology();
    let mut crew =
        boards.occupy(topology, nodes.iter().map(|&node| plan.node(node).clone()).collect())?;
    let ports =
        topology.links().iter().flat_map(ports_of).filter(|(node, _)| crew.0.contains_key(node));
    crew.await_ports(&ports.collect::<Vec<_>>())?;
    for (&node, tenancy) in &crew.0 {
        let verdict = tenancy.owned().map_or(Ok(()), k2mpi_k2h::Node::verify);
        verdict.with_context(|| format!("reading {} back", topology.name(node)))?;
    }
    Ok(crew)
}

/// Prints a row for each node. A link that is down is an error, unless its far end is a node that
/// has perhaps yet to be provisioned.
fn report<B>(crew: &Crew<B>, plan: &Plan) -> Result<()>
where
    B: k2mpi_bus::Bus + Clone + Send + Sync + 'static,
{
    let topology = plan.topology();
    let is_up = |tenancy: &Tenancy<B>, port: Port| tenancy.status().port(port).is_up();
    for (&node, tenancy) in &crew.0 {
        let ports = topology.links().iter().flat_map(ports_of).filter(|&(at, _)| at == node);
        let states: Vec<_> = ports.map(|(_, port)| is_up(tenancy, port)).collect();
        let srio = plan.node(node).srio.as_ref().map_or("no SRIO".to_owned(), |srio| {
            format!("SRIO ID {}, {} of 8 forwarding entries", srio.id, srio.forward.len())
        });
        let (name, up) = (topology.name(node), states.iter().filter(|&&up| up).count());
        writeln!(
            stdout(),
            "{name}: plan {:016x}, {srio}, {up} of {} ports up",
            plan.digest(),
            states.len()
        )?;
    }

    let cause_of_failure = |link: &Link| {
        ports_of(link).find_map(|(node, port)| {
            let tenancy = crew.0.get(&node).filter(|tenancy| !is_up(tenancy, port))?;
            Some(match tenancy.port(port) {
                Some(PortState::Down(cause)) => format!(" ({}: {cause})", topology.name(node)),
                _ => String::new(),
            })
        })
    };
    let mut dead = Vec::new();
    for (link, cause) in
        topology.links().iter().filter_map(|link| Some((link, cause_of_failure(link)?)))
    {
        eprintln!("k2mpi: {} is down{cause}", describe(topology, link));
        if ports_of(link).all(|(node, _)| crew.0.contains_key(&node)) {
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
