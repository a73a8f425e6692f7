//! `k2mpi doctor`: checks one node, every node or one path, and says what to do about each fault.
//!
//! The work on each node runs through [`node_task`](crate::node_task), in stages. A node that fails
//! a stage skips the later ones.
//!
//! 1. `machine`: can the user open the devices?
//! 2. `probe`: read the tables, ports and error counters, and run the local `self_test`s.
//! 3. `compare`, `path`: do the links and tables match the topology? This stage runs in the tool.
//! 4. `self_test::srio`: do SRIO writes between pairs of nodes land in order?

mod compare;
mod facts;
mod finding;
mod machine;
mod path;
mod probe;
mod report;
mod self_test;

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use k2mpi_k2h::Port;
use k2mpi_params::Params;
use k2mpi_topology::{LinkKind, NodeId, Plan, PlanOptions, Topology};

use crate::node_task::{Nodes, Task};
use facts::Facts;
use finding::{Finding, Grade};
use k2mpi_launch::ReportFile;
use k2mpi_launch::site;
pub(crate) use machine::check_devices;
use path::Paths;
pub(crate) use probe::{Echo, Probe};
use report::Section;
pub(crate) use self_test::test_srio_on_node;

/// The arguments of `k2mpi doctor`.
#[derive(Args)]
pub struct Arguments {
    /// The wiring of real boards
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The node that this board is [default: its host name], or the virtual node to check
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Check every node, and print only the problems
    #[arg(long, conflicts_with = "node")]
    all: bool,
    /// Check each route from node A to node B, as far as its first bad port
    #[arg(long, num_args = 2, value_names = ["A", "B"], conflicts_with_all = ["node", "all"])]
    path: Vec<String>,
    /// A dead node or link (KIND,A,B) that was planned around
    #[arg(long, value_name = "PART")]
    without: Vec<String>,
    /// Save all that is found in FILE, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[cfg(feature = "sim")]
    #[command(flatten)]
    sim: k2mpi_sim::Options,
}

/// The findings of a whole run.
struct Outcome {
    hosts: Vec<Section>,
    paths: Vec<Section>,
    is_virtual: bool,
}

/// The nodes to send tasks to. `members` gives the plan's ID of each.
struct Targets {
    nodes: Nodes,
    members: Vec<NodeId>,
    are_boards: bool,
}

/// Runs the checks and prints the findings. The status is a failure if any check failed.
pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let report = arguments.report.as_deref().map(ReportFile::open).transpose()?;
    let Outcome { hosts, paths, is_virtual } = match (arguments.check(), &report) {
        // Even the reason why no check could run belongs in the report.
        (Err(cause), Some(_)) => Outcome::of_failure(&cause)?,
        (outcome, _) => outcome?,
    };
    let saved =
        report.map_or(Ok(()), |file| file.save(&report::contents(&hosts, &paths, is_virtual)));
    let status = match paths.is_empty() {
        true => print(&hosts, hosts.len() == 1 && !arguments.all),
        false => print(&paths, true),
    };
    saved.and(status)
}

impl Outcome {
    fn of_failure(cause: &anyhow::Error) -> Result<Self> {
        let findings = vec![Finding::fail(format_args!("{cause:#}"), "fix that, and check again")];
        let host = Section { name: site::this_host()?, findings, facts: Facts::new() };
        Ok(Self { hosts: vec![host], paths: Vec::new(), is_virtual: false })
    }
}

impl Arguments {
    fn plan(&self, topology: &Topology) -> Result<Plan> {
        Ok(Plan::cached(&topology.without(&self.without)?, &PlanOptions::default())?)
    }

    /// The site's plan and `host`'s node in it, if the site has a topology.
    fn plan_of_host(&self, params: &Params, host: &str) -> Result<Option<(Plan, NodeId)>> {
        let Some(topology) = site::topology_if_any(params)? else { return Ok(None) };
        let plan = self.plan(&topology)?;
        let node = site::node_of_host(plan.topology(), host)?;
        Ok(Some((plan, node)))
    }

    fn check(&self) -> Result<Outcome> {
        let params = site::params(self.topology.as_deref())?;
        #[cfg(feature = "sim")]
        if let Some(simulation) = self.sim.simulation(&params)? {
            return self.on_cluster(&simulation);
        }
        let is_virtual = params.k2h_sim_state.is_some();
        if self.all || !self.path.is_empty() {
            let topology =
                site::topology(&params)?.context("--all and --path need a topology file")?;
            let connect = |wanted: &[NodeId]| {
                let hosts = Vec::from_iter(wanted.iter().map(|&it| &*topology.node(it).hostname));
                let nodes = Nodes::on_hosts(&hosts, &[])?;
                Ok(Targets { nodes, members: wanted.to_vec(), are_boards: true })
            };
            return Ok(Outcome { is_virtual, ..self.check_many(&self.plan(&topology)?, connect)? });
        }
        let host = self.node.clone().map_or_else(site::this_host, Ok)?;
        let probe = probe_nodes(&mut Nodes::here(&params, &host), &[0], true, None).remove(0);
        let Probe { mut findings, facts, fabric } = probe;
        let plan = self.plan_of_host(&params, &host).unwrap_or_else(|error| {
            let remedy = "fix the topology file, which must have a node of this board's host name";
            findings.push(Finding::fail(format_args!("{error:#}"), remedy));
            None
        });
        if let Some(fabric) = fabric {
            findings.extend(match &plan {
                Some((plan, node)) => compare::planned(&fabric, plan, *node),
                None => compare::unplanned(&fabric),
            });
            findings.extend(compare::outages([&fabric].into_iter()));
            if plan.is_some() && (0..4).any(|port| fabric.port(Port::Srio(port)).is_ok()) {
                let what = "the order of SRIO's writes was not tried, since that takes two boards";
                findings.push(Finding::warn(what, "run `k2mpi doctor --all`"));
            }
        }
        let hosts = vec![Section { name: host, findings, facts }];
        Ok(Outcome { hosts, paths: Vec::new(), is_virtual })
    }

    /// Checks a virtual cluster. One that is not kept between commands is provisioned first.
    #[cfg(feature = "sim")]
    fn on_cluster(&self, simulation: &k2mpi_sim::Simulation) -> Result<Outcome> {
        use k2mpi_sim::Boards;
        anyhow::ensure!(
            self.topology.is_none(),
            "--topology is for real boards; virtual ones are wired by --sim"
        );
        let plan = self.plan(&simulation.topology)?;
        let _nodes = (!self.sim.is_kept())
            .then(|| crate::provision::apply(simulation, &plan, plan.members()))
            .transpose()?;
        let members = Vec::from_iter(simulation.topology.node_ids());
        let outcome = self.check_many(&plan, |_| {
            let nodes = Nodes::of_cluster(simulation);
            Ok(Targets { nodes, members: members.clone(), are_boards: false })
        });
        simulation.check(&members).and(outcome)
    }

    /// Checks several nodes. `connect` opens at least the nodes that it is given.
    fn check_many(
        &self,
        plan: &Plan,
        connect: impl FnOnce(&[NodeId]) -> Result<Targets>,
    ) -> Result<Outcome> {
        let (topology, find) = (plan.topology(), |name| site::node_of_host(plan.topology(), name));
        let ends = match &self.path[..] {
            [from, to] => Some((find(from)?, find(to)?)),
            _ => None,
        };
        let paths = ends.map(|(from, to)| Paths::new(plan, from, to)).transpose()?;
        let checked = match (&paths, &self.node) {
            (Some(paths), _) => Vec::from_iter(paths.nodes()),
            (None, Some(name)) => vec![find(name)?],
            (None, None) => plan.members().to_vec(),
        };
        // Each node writes to its furthest peers, so those must be probed too.
        let targets = |from| self_test::srio_targets(plan, from, plan.members());
        let writes = |&from| targets(from).into_iter().map(move |to| (from, to));
        let mut pairs = Vec::from_iter(checked.iter().filter(|_| ends.is_none()).flat_map(writes));
        let has_srio = |paths: &Paths| paths.routes.iter().any(|(kind, _)| *kind == LinkKind::Srio);
        pairs.extend(ends.filter(|_| paths.as_ref().is_some_and(has_srio)));
        let wanted =
            if self.node.is_some() && !pairs.is_empty() { plan.members() } else { &checked };

        let Targets { mut nodes, members, are_boards } = connect(wanted)?;
        let index = |node| members.iter().position(|&it| it == node).expect("it was wanted");
        let indices = Vec::from_iter(wanted.iter().map(|&node| index(node)));
        let echo = paths.as_ref().and_then(|paths| paths.echo);
        let probes = probe_nodes(&mut nodes, &indices, are_boards, echo);
        let mut probes = BTreeMap::from_iter(wanted.iter().copied().zip(probes));
        for (&node, Probe { findings, fabric, .. }) in &mut probes {
            findings.extend(fabric.iter().flat_map(|fabric| compare::planned(fabric, plan, node)));
        }
        let mut routes = Vec::new();
        if let Some(paths) = &paths {
            for (kind, hops) in &paths.routes {
                let name = format!("{kind} from {} to {}", self.path[0], self.path[1]);
                let findings = paths.walk(*kind, hops, &probes);
                routes.push(Section { name, findings, facts: Facts::new() });
            }
        }

        // Skip the SRIO test after a failure: its writes would only be lost.
        let is_ready = |probe: &Probe| probe.fabric.as_ref().is_some_and(|fabric| fabric.is_ready);
        let is_healthy = match paths {
            Some(_) => routes.iter().flat_map(|route| &route.findings).all(|it| !it.is_failure()),
            None => !probes.values().any(Probe::has_failed),
        };
        // Its writes follow the plan's routes, which a repair may have replaced.
        let outages = compare::outages(probes.values().filter_map(|probe| probe.fabric.as_ref()));
        let is_as_planned = |(&node, probe): (&NodeId, &Probe)| {
            let tables = probe.fabric.as_ref().zip(plan.node(node).srio.as_ref());
            tables.is_none_or(|(fabric, srio)| {
                srio.forward.iter().all(|it| fabric.forward.contains(it))
            })
        };
        let has_planned_routes = outages.is_empty() && probes.iter().all(is_as_planned);
        if is_healthy && has_planned_routes && probes.values().all(is_ready) {
            for (node, finding) in self_test::srio(&mut nodes, index, plan, &pairs) {
                // The SRIO routes come last.
                if let Some(route) = routes.last_mut() {
                    route.findings.push(finding.clone());
                }
                probes.entry(node).or_default().findings.push(finding);
            }
        }
        probes.retain(|node, _| checked.contains(node));
        let host = |(node, Probe { findings, facts, .. }): (NodeId, Probe)| Section {
            name: topology.name(node).to_owned(),
            findings,
            facts,
        };
        let mut hosts = Vec::from_iter(probes.into_iter().map(host));
        if !outages.is_empty() {
            hosts.push(Section {
                name: "the fabric".into(),
                findings: outages,
                facts: Facts::new(),
            });
        }
        Ok(Outcome { hosts, paths: routes, is_virtual: true })
    }
}

/// Probes the nodes at `indices`. A board's registers are read only if its devices pass their
/// check.
fn probe_nodes(
    nodes: &mut Nodes,
    indices: &[usize],
    are_boards: bool,
    echo: Option<Echo>,
) -> Vec<Probe> {
    let mut probes = BTreeMap::from_iter(indices.iter().map(|&index| (index, Probe::default())));
    for task in are_boards.then_some(Task::CheckDevices).into_iter().chain([Task::Probe(echo)]) {
        let healthy = probes.iter().filter(|(_, probe)| !probe.has_failed());
        for (index, part) in nodes.ask(healthy.map(|(&index, _)| (index, &task))) {
            probes.entry(index).or_default().add(part);
        }
    }
    indices.iter().filter_map(|index| probes.remove(index)).collect()
}

/// Prints each section's findings, and returns failure if any check failed.
fn print(sections: &[Section], in_full: bool) -> Result<ExitCode> {
    let (mut out, mut status) = (stdout().lock(), ExitCode::SUCCESS);
    for Section { name, findings, .. } in sections {
        let passed = findings.iter().filter(|finding| finding.grade == Grade::Ok).count();
        writeln!(out, "{name}: {passed} of {} checks pass", findings.len())?;
        for finding in findings.iter().filter(|finding| in_full || finding.grade != Grade::Ok) {
            writeln!(out, "{finding}")?;
            if finding.is_failure() {
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
