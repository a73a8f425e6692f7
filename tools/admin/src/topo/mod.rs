//! `k2mpi topo`: planning a fabric with no hardware at hand, and finding out how one is wired.

mod discover;
mod discover_node;
mod new;
mod planning;

use std::fmt::Display;
use std::fs;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
pub(crate) use discover_node::discover_node;
use k2mpi_params::Value;
use k2mpi_topology::{Error, NodeId, Plan, Scale, Topology, Traffic, report};
pub(crate) use planning::Planning;

use crate::print;

/// The arguments of `k2mpi topo`.
#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Write a topology file to start from
    New(new::Arguments),
    /// Read a topology, plan it, and prove the plan
    Check(PlanInput),
    /// Show what each node is told, or write that as a file for boards and firmware
    Plan {
        #[command(flatten)]
        input: PlanInput,
        /// As JSON
        #[arg(long)]
        json: bool,
        /// Write to FILE: the binary plan file, or with --json the JSON
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Follow every pair's packets through the tables
    Walk(PlanInput),
    /// Draw the fabric and the load on its links, as SVG
    Draw {
        #[command(flatten)]
        input: PlanInput,
        /// Draw what a job put on the links, from its --sim-report file
        #[arg(long, value_name = "REPORT", conflicts_with_all = ["nodes", "without", "effort"])]
        traffic: Option<PathBuf>,
        /// Draw the traffic on a linear scale up to BYTES, such as 8m, and not on the logarithmic one
        #[arg(long, value_name = "BYTES", requires = "traffic", value_parser = linear_scale)]
        scale: Option<Scale>,
        /// Write to FILE
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print a topology file of what the live links lead to: -host A,B,...
    Discover(crate::Verbatim),
    /// Print the JSON Schema of topology files
    Schema,
}

/// What to plan.
#[derive(Args)]
struct PlanInput {
    #[arg(help = format!("A topology file, or one of {}", Topology::builtin_names().collect::<Vec<_>>().join(", ")))]
    file: PathBuf,
    /// Take hostnames from TI's srio_hosts table
    #[arg(long, value_name = "FILE")]
    hosts: Option<PathBuf>,
    /// Plan only for these nodes or cartridges to reach each other
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    nodes: Vec<String>,
    #[command(flatten)]
    planning: Planning,
}

/// Runs the chosen subcommand.
pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    match arguments.action.run() {
        // Print diagnostics without our prefix: each starts with FILE:LINE, for editors.
        Err(error) if matches!(error.downcast_ref(), Some(Error::Invalid(_))) => {
            eprintln!("{error}");
            Ok(ExitCode::FAILURE)
        }
        outcome => outcome.map(|()| ExitCode::SUCCESS),
    }
}

impl Action {
    fn run(&self) -> Result<()> {
        match self {
            Self::New(arguments) => arguments.run(),
            Self::Check(input) => {
                let plan = input.plan()?;
                print(format_args!("{}{}", report::summary(&plan), report::single_points(&plan)))
            }
            Self::Walk(input) => {
                let plan = input.plan()?;
                print(format_args!("{}\n{}", report::walks(&plan), report::summary(&plan)))
            }
            Self::Plan { input, json: true, output } => {
                input.output_text(output.as_deref(), input.plan()?.to_json())
            }
            Self::Plan { input, output: Some(path), .. } => {
                input.save(path, input.plan()?.to_bytes())
            }
            Self::Plan { input, .. } => {
                let plan = input.plan()?;
                print(format_args!("{}\n{}", report::tables(&plan), report::summary(&plan)))
            }
            Self::Draw { input, traffic: Some(report), scale, output } => {
                let topology = input.topology()?;
                let traffic = Traffic::load(&topology, report)?;
                output.iter().try_for_each(|output| ensure_distinct(output, report))?;
                let drawing = k2mpi_topology::draw_traffic(&traffic, scale.unwrap_or_default());
                input.output_text(output.as_deref(), drawing)
            }
            Self::Draw { input, output, .. } => {
                input.output_text(output.as_deref(), k2mpi_topology::draw(&input.plan()?))
            }
            Self::Discover(options) => print(discover::discover(&options.words)?.to_json()),
            Self::Schema => print(k2mpi_topology::schema()),
        }
    }
}

impl PlanInput {
    fn topology(&self) -> Result<Topology> {
        let mut topology = k2mpi_launch::site::load_topology(&self.file)?;
        if let Some(hosts) = &self.hosts {
            topology = topology.with_hosts(hosts)?;
        }
        for warning in topology.warnings() {
            eprintln!("warning: {warning}");
        }
        Ok(topology)
    }

    fn plan(&self) -> Result<Plan> {
        let topology = self.topology()?;
        let mut nodes: Vec<NodeId> = Vec::new();
        for name in self.nodes.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
            for device in topology.devices_called(name)? {
                nodes.push(device.node().with_context(|| {
                    format!(
                        "{name} is {}, not a node",
                        if device.is_switch() { "a switch" } else { "an endpoint" }
                    )
                })?);
            }
        }
        Ok(self.planning.plan_for(&topology, (!self.nodes.is_empty()).then_some(nodes))?)
    }

    fn output_text(&self, output: Option<&Path>, text: impl Display) -> Result<()> {
        match output {
            Some(path) => self.save(path, text.to_string()),
            None => print(text),
        }
    }

    fn save(&self, path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
        self.hosts.iter().chain([&self.file]).try_for_each(|input| ensure_distinct(path, input))?;
        fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn ensure_distinct(output: &Path, input: &Path) -> Result<()> {
    let is_same = input.canonicalize().is_ok_and(|it| Some(it) == output.canonicalize().ok());
    ensure!(!is_same, "will not overwrite the input, {}", output.display());
    Ok(())
}

fn linear_scale(text: &str) -> Result<Scale, String> {
    let most = NonZeroU64::new(usize::parse(text)? as u64);
    most.map(Scale::Linear).ok_or_else(|| "expected more than 0 bytes".into())
}
