//! `k2mpi provision`: applies the plan to nodes, shows their tables, or clears them.

mod board;
#[cfg(feature = "sim")]
mod cluster;
#[cfg(feature = "sim")]
mod dry_run;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use k2mpi_k2h::Tables;
use k2mpi_topology::{NodeId, NodePlan, Plan, PlanOptions, Topology};

#[cfg(feature = "sim")]
pub use cluster::apply;

/// The arguments of `k2mpi provision`.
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
    /// Keep running, to keep this board's links up and its tables as planned
    #[arg(long, group = "action")]
    serve: bool,
    /// Run as one rank of the job that --all starts.
    #[arg(long, group = "action", hide = true)]
    in_job: bool,
    #[cfg(feature = "sim")]
    #[command(flatten)]
    sim: k2mpi_sim::Options,
}

/// Programs, shows or clears the nodes, on boards or in a virtual cluster.
pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let params = k2mpi_launch::site::params(arguments.topology.as_deref())?;
    #[cfg(feature = "sim")]
    if let Some(simulation) = arguments.sim.simulation(&params)? {
        return arguments.on_cluster(&simulation, &simulation.topology, &params);
    }
    #[cfg(feature = "sim")]
    if let (true, Some(file)) = (arguments.dry_run, &arguments.topology) {
        let topology = k2mpi_launch::site::load_topology(file)?;
        return dry_run::print(
            &topology,
            &arguments.plan(&topology)?,
            &arguments.nodes(&topology)?,
            &params,
        );
    }
    anyhow::ensure!(
        !arguments.dry_run,
        "--dry-run needs --topology, and a build with the virtual K2H"
    );
    arguments.on_boards(&params)
}

impl Arguments {
    fn plan(&self, topology: &Topology) -> Result<Plan> {
        Ok(Plan::cached(&topology.without(&self.without)?, &PlanOptions::default())?)
    }

    fn nodes(&self, topology: &Topology) -> Result<Vec<NodeId>> {
        let rest = topology.without(&self.without)?;
        let mut nodes =
            self.node.iter().map(|name| topology.find_node(name)).collect::<Result<Vec<_>, _>>()?;
        if let Some(&node) = nodes.iter().find(|&&node| rest.is_left_out(node)) {
            bail!("{} is both wanted and left out", topology.name(node));
        }
        if nodes.is_empty() {
            nodes.extend(topology.node_ids().filter(|&node| !rest.is_left_out(node)));
        }
        nodes.sort_unstable();
        nodes.dedup();
        Ok(nodes)
    }
}

fn show(name: &str, tables: &Tables) -> Result<()> {
    let lines: String = tables.to_string().lines().map(|line| format!("  {line}\n")).collect();
    Ok(write!(stdout(), "{name}:\n{lines}")?)
}

/// Prints a node's status line. `ports` says whether each cabled port is up.
fn print_row(name: &str, plan: &NodePlan, ports: &[bool]) -> Result<()> {
    let srio = plan.srio.as_ref().map_or("no SRIO".to_owned(), |srio| {
        format!("SRIO ID {}, {} of 8 forwarding entries", srio.id, srio.forward.len())
    });
    let (digest, up, all) = (plan.fabric, ports.iter().filter(|&&up| up).count(), ports.len());
    Ok(writeln!(stdout(), "{name}: plan {digest:016x}, {srio}, {up} of {all} ports up")?)
}
