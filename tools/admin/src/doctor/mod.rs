//! `k2mpi doctor`: checks a node, every node or a path, and says what to do about each fault.

mod exam;
mod facts;
mod finding;
mod judge;
mod machine;
mod path;
mod report;
mod trials;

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
pub use exam::{Echo, Exam};
use facts::Facts;
use finding::{Finding, Grade};
use k2mpi_launch::ReportFile;
use k2mpi_launch::site;
pub use machine::inspect;
use path::Paths;
use report::Subject;
pub use trials::try_srio;

#[derive(Args)]
pub struct Arguments {
    /// The wiring of real boards
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The node that this board is [default: its host name], or the virtual node to check
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Check every node, and print only what is amiss
    #[arg(long, conflicts_with = "node")]
    all: bool,
    /// Check each way from node A to node B, as far as its first bad port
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

/// All that has been found.
struct Outcome {
    hosts: Vec<Subject>,
    paths: Vec<Subject>,
    is_virtual: bool,
}

/// The nodes that can be asked, and which of the plan's each is.
struct Reach {
    nodes: Nodes,
    members: Vec<NodeId>,
    are_boards: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let report = arguments.report.as_deref().map(ReportFile::open).transpose()?;
    let Outcome { hosts, paths, is_virtual } = match (arguments.check(), &report) {
        // Why nothing could be checked is worth sending too.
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
        let findings = vec![Finding::bad(format_args!("{cause:#}"), "mend that, and check again")];
        let host = Subject { name: site::this_host()?, findings, facts: Facts::new() };
        Ok(Self { hosts: vec![host], paths: Vec::new(), is_virtual: false })
    }
}

impl Arguments {
    fn plan(&self, topology: &Topology) -> Result<Plan> {
        Ok(Plan::cached(&topology.without(&self.without)?, &PlanOptions::default())?)
    }

    /// The site's plan and the node of it that is `host`, if there is a topology.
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
            let reach = |wanted: &[NodeId]| {
                let hosts = Vec::from_iter(wanted.iter().map(|&it| &*topology.node(it).hostname));
                Ok(Reach {
                    nodes: Nodes::on_hosts(&hosts, &[])?,
                    members: wanted.to_vec(),
                    are_boards: true,
                })
            };
            return Ok(Outcome { is_virtual, ..self.of_many(&self.plan(&topology)?, reach)? });
        }
        let host = self.node.clone().map_or_else(site::this_host, Ok)?;
        let exam = examine(&mut Nodes::here(&params, &host), &[0], true, None).remove(0);
        let Exam { mut findings, facts, live } = exam;
        let plan = self.plan_of_host(&params, &host).unwrap_or_else(|error| {
            let remedy = "mend the topology file, which must have a node of this board's host name";
            findings.push(Finding::bad(format_args!("{error:#}"), remedy));
            None
        });
        if let Some(live) = live {
            findings.extend(match &plan {
                Some((plan, node)) => judge::planned(&live, plan, *node),
                None => judge::unplanned(&live),
            });
            if plan.is_some() && (0..4).any(|port| live.port(Port::Srio(port)).is_ok()) {
                let what = "the order of SRIO's writes was not tried, since that takes two boards";
                findings.push(Finding::doubtful(what, "run `k2mpi doctor --all`"));
            }
        }
        Ok(Outcome {
            hosts: vec![Subject { name: host, findings, facts }],
            paths: Vec::new(),
            is_virtual,
        })
    }

    /// A cluster that lasts only as long as the command is provisioned first.
    #[cfg(feature = "sim")]
    fn on_cluster(&self, simulation: &k2mpi_sim::Simulation) -> Result<Outcome> {
        use k2mpi_sim::Boards;
        anyhow::ensure!(
            self.topology.is_none(),
            "--topology is for real boards; virtual ones are wired by --sim"
        );
        let plan = self.plan(&simulation.topology)?;
        let _crew = (!self.sim.is_kept())
            .then(|| crate::provision::apply(simulation, &plan, plan.members()))
            .transpose()?;
        let members = Vec::from_iter(simulation.topology.node_ids());
        let outcome = self.of_many(&plan, |_| {
            Ok(Reach {
                nodes: Nodes::of_cluster(simulation),
                members: members.clone(),
                are_boards: false,
            })
        });
        simulation.check(&members).and(outcome)
    }

    /// `reach` gives a way to the nodes that are wanted, and perhaps to more.
    fn of_many(
        &self,
        plan: &Plan,
        reach: impl FnOnce(&[NodeId]) -> Result<Reach>,
    ) -> Result<Outcome> {
        let (topology, find) = (plan.topology(), |name| site::node_of_host(plan.topology(), name));
        let ends = match &self.path[..] {
            [from, to] => Some((find(from)?, find(to)?)),
            _ => None,
        };
        let paths = ends.map(|(from, to)| Paths::new(plan, from, to)).transpose()?;
        let subjects = match (&paths, &self.node) {
            (Some(paths), _) => Vec::from_iter(paths.nodes()),
            (None, Some(name)) => vec![find(name)?],
            (None, None) => plan.members().to_vec(),
        };
        // Each writes to the node that is furthest away, which must be sound too.
        let writes = |&from| {
            trials::srio_targets(plan, from, plan.members()).into_iter().map(move |to| (from, to))
        };
        let mut pairs = Vec::from_iter(subjects.iter().filter(|_| ends.is_none()).flat_map(writes));
        let has_srio = |paths: &Paths| paths.ways.iter().any(|(kind, _)| *kind == LinkKind::Srio);
        pairs.extend(ends.filter(|_| paths.as_ref().is_some_and(has_srio)));
        let wanted =
            if self.node.is_some() && !pairs.is_empty() { plan.members() } else { &subjects };

        let Reach { mut nodes, members, are_boards } = reach(wanted)?;
        let place = |node| members.iter().position(|&it| it == node).expect("it was wanted");
        let places = Vec::from_iter(wanted.iter().map(|&node| place(node)));
        let echo = paths.as_ref().and_then(|paths| paths.echo);
        let exams = examine(&mut nodes, &places, are_boards, echo);
        let mut exams = BTreeMap::from_iter(wanted.iter().copied().zip(exams));
        for (&node, Exam { findings, live, .. }) in &mut exams {
            findings.extend(live.iter().flat_map(|live| judge::planned(live, plan, node)));
        }
        let mut ways = Vec::new();
        for (paths, (kind, hops)) in
            paths.iter().flat_map(|it| it.ways.iter().map(move |way| (it, way)))
        {
            let name = format!("{kind} from {} to {}", self.path[0], self.path[1]);
            ways.push(Subject {
                name,
                findings: paths.walk(*kind, hops, &exams),
                facts: Facts::new(),
            });
        }

        // Across a fault that has been found, writes would only be lost.
        let is_ready = |exam: &Exam| exam.live.as_ref().is_some_and(|live| live.is_ready);
        let is_sound = match paths {
            Some(_) => ways.iter().flat_map(|way| &way.findings).all(|it| it.grade != Grade::Bad),
            None => !exams.values().any(Exam::has_failed),
        };
        if is_sound && exams.values().all(is_ready) {
            for (node, finding) in trials::srio(&mut nodes, place, plan, &pairs) {
                // The SRIO way is the last.
                ways.last_mut().into_iter().for_each(|way| way.findings.push(finding.clone()));
                exams.entry(node).or_default().findings.push(finding);
            }
        }
        exams.retain(|node, _| subjects.contains(node));
        let host = |(node, Exam { findings, facts, .. }): (NodeId, Exam)| Subject {
            name: topology.name(node).to_owned(),
            findings,
            facts,
        };
        Ok(Outcome { hosts: exams.into_iter().map(host).collect(), paths: ways, is_virtual: true })
    }
}

/// An exam of each of `places`. A board's hardware is tried only if its devices are in order.
fn examine(nodes: &mut Nodes, places: &[usize], are_boards: bool, echo: Option<Echo>) -> Vec<Exam> {
    let mut exams = BTreeMap::from_iter(places.iter().map(|&place| (place, Exam::default())));
    for task in are_boards.then_some(Task::Inspect).into_iter().chain([Task::Examine(echo)]) {
        let sound = exams.iter().filter(|(_, exam)| !exam.has_failed());
        for (place, part) in nodes.ask(sound.map(|(&place, _)| (place, &task))) {
            exams.entry(place).or_default().add(part);
        }
    }
    places.iter().filter_map(|place| exams.remove(place)).collect()
}

/// Prints each subject's findings, and fails if any is bad.
fn print(subjects: &[Subject], in_full: bool) -> Result<ExitCode> {
    let (mut out, mut status) = (stdout().lock(), ExitCode::SUCCESS);
    for Subject { name, findings, .. } in subjects {
        let good = findings.iter().filter(|finding| finding.grade == Grade::Good).count();
        writeln!(out, "{name}: {good} of {} checks pass", findings.len())?;
        for finding in findings.iter().filter(|finding| in_full || finding.grade != Grade::Good) {
            writeln!(out, "{finding}")?;
            if finding.grade == Grade::Bad {
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
