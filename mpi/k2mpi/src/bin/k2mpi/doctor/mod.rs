//! `k2mpi doctor`: checks a node, every node or a path, and says what to do about each fault.

mod exam;
mod finding;
mod judge;
mod machine;
mod path;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use clap::Args;
use k2mpi::control;
use k2mpi::mca::Params;
use k2mpi_topology::{NodeId, Plan, PlanOptions, Topology};

use crate::site;
use exam::{Echo, Exam};
use finding::{Finding, Grade};
use path::Paths;

/// Starts the line on which a node hands in its exam. The protocol's version and the host follow.
const MARK: &str = "k2mpi-exam";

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
    /// Hand the exam in to the doctor that started this one.
    #[arg(long, hide = true)]
    in_job: bool,
    #[arg(long, hide = true)]
    echo: Option<Echo>,
    #[cfg(feature = "sim")]
    #[command(flatten)]
    sim: crate::sim::Options,
}

type Exams = BTreeMap<NodeId, Exam>;

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    #[cfg(feature = "sim")]
    if let Some(simulation) = arguments.sim.simulation()? {
        return arguments.on_cluster(&simulation);
    }
    let params = site::params(arguments.topology.as_deref())?;
    let host = arguments.node.clone().map_or_else(site::this_host, Ok)?;
    if arguments.in_job {
        let exam = hex::encode(control::encode(&machine::examine(&params, &host, arguments.echo)));
        writeln!(stdout(), "{MARK} {} {host} {exam}", control::VERSION)?;
        return Ok(ExitCode::SUCCESS);
    }
    let plan = site::topology(&params)?.map(|topology| arguments.plan(&topology)).transpose()?;
    if arguments.all || !arguments.path.is_empty() {
        let plan = plan.context("--all and --path need a topology file")?;
        return arguments
            .of_many(&plan, |nodes, echo| on_boards(&params, plan.topology(), nodes, echo));
    }
    let Exam { mut findings, live } = machine::examine(&params, &host, None);
    match (live, &plan) {
        (Some(live), Some(plan)) => {
            findings.extend(judge::planned(
                &live,
                plan,
                site::node_of_host(plan.topology(), &host)?,
            ));
        }
        (Some(live), None) => findings.extend(judge::unplanned(&live)),
        (None, _) => {}
    }
    print([(host, findings)], true)
}

impl Arguments {
    fn plan(&self, topology: &Topology) -> Result<Plan> {
        Ok(Plan::cached(&topology.without(&self.without)?, &PlanOptions::default())?)
    }

    /// A cluster that lasts only as long as the command is provisioned first.
    #[cfg(feature = "sim")]
    fn on_cluster(&self, simulation: &crate::sim::Simulation) -> Result<ExitCode> {
        use crate::boards::Boards;
        anyhow::ensure!(
            self.topology.is_none(),
            "--topology is for real boards; virtual ones are wired by --sim"
        );
        let plan = self.plan(&simulation.topology)?;
        let _crew = (!self.sim.is_kept())
            .then(|| crate::provision::apply(simulation, &plan, plan.members()))
            .transpose()?;
        self.of_many(&plan, |nodes, echo| {
            let examine = |&node: &NodeId| {
                let (bus, page) = (simulation.bus(node), simulation.page(node));
                Ok((node, Exam::of(&bus, &simulation.settings(), &page, echo)?))
            };
            let exams = nodes.iter().map(examine).collect();
            simulation.check(nodes).and(exams)
        })
    }

    fn of_many(
        &self,
        plan: &Plan,
        examine: impl Fn(&[NodeId], Option<Echo>) -> Result<Exams>,
    ) -> Result<ExitCode> {
        let topology = plan.topology();
        if let [from, to] = &self.path[..] {
            let paths = Paths::new(
                plan,
                site::node_of_host(topology, from)?,
                site::node_of_host(topology, to)?,
            )?;
            let exams = examine(&Vec::from_iter(paths.nodes()), paths.echo)?;
            let walk = |(kind, hops): &(_, Vec<_>)| {
                (format!("{kind} from {from} to {to}"), paths.walk(*kind, hops, &exams))
            };
            return print(paths.ways.iter().map(walk), true);
        }
        let one = self.node.as_ref().map(|name| site::node_of_host(topology, name)).transpose()?;
        let exams = examine(one.as_ref().map_or(plan.members(), std::slice::from_ref), None)?;
        let judge = |(node, Exam { mut findings, live }): (NodeId, Exam)| {
            findings.extend(live.iter().flat_map(|live| judge::planned(live, plan, node)));
            (topology.name(node).to_owned(), findings)
        };
        print(exams.into_iter().map(judge), one.is_some())
    }
}

/// Has each of `nodes` examine itself, in a job that leaves the fabric alone.
fn on_boards(
    params: &Params,
    topology: &Topology,
    nodes: &[NodeId],
    echo: Option<Echo>,
) -> Result<Exams> {
    let hosts: Vec<_> = nodes.iter().map(|&node| &*topology.node(node).hostname).collect();
    let echo = echo.map(|Echo { from, id, port }| format!("--echo={},{id},{port}", from.0));
    let words = Vec::from_iter(["doctor", "--in-job"].into_iter().chain(echo.as_deref()));
    let mut job = site::on_each(&hosts, &["--mca", "btl", "self"].map(OsStr::new), &words)?;
    let output = job.stderr(Stdio::inherit()).output()?;
    let output = String::from_utf8_lossy(&output.stdout);
    let exam_of = |host| {
        let start = format!("{MARK} {} {host} ", control::VERSION);
        let bytes = hex::decode(output.lines().find_map(|line| line.strip_prefix(&start))?).ok()?;
        Some(control::decode(&bytes).ok()??.0)
    };
    let shell = params.plm_rsh_agent.as_deref().unwrap_or("ssh");
    let remedy =
        format!("mend the host that mpirun names above, if any; {shell} must reach them all");
    let silence =
        || Exam { findings: vec![Finding::bad("it gave no report", &remedy)], live: None };
    Ok(nodes
        .iter()
        .zip(&hosts)
        .map(|(&node, host)| (node, exam_of(host).unwrap_or_else(silence)))
        .collect())
}

/// Prints each subject's findings, and fails if any is bad.
fn print(
    subjects: impl IntoIterator<Item = (String, Vec<Finding>)>,
    in_full: bool,
) -> Result<ExitCode> {
    let (mut out, mut status) = (stdout().lock(), ExitCode::SUCCESS);
    for (subject, findings) in subjects {
        let good = findings.iter().filter(|finding| finding.grade == Grade::Good).count();
        writeln!(out, "{subject}: {good} of {} checks pass", findings.len())?;
        for finding in findings.iter().filter(|finding| in_full || finding.grade != Grade::Good) {
            writeln!(out, "{finding}")?;
            if finding.grade == Grade::Bad {
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
