//! `mpirun --sim`: supplies the hardware of a job on virtual SoCs. The job itself starts as it
//! would on boards.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use k2mpi_k2h::plan::Routing;
use k2mpi_k2h::{SerdesTable, Status};
use k2mpi_launch::mpirun::{CommandLine, ModelledTime, ProgramOptions};
use k2mpi_launch::{AbortHandle, ReportFile, SimPlugin, VirtualCluster};
use k2mpi_linux::Doorbells;
use k2mpi_model::Report;
use k2mpi_params::{Origin, Params, Settings};
use k2mpi_runtime::control::{Simulator, TraceBatch};
use k2mpi_topology::{NodeId, Plan, PlanOptions, Topology};

use super::dsp::DspRunner;
use super::endpoints::{self, EndpointRunner};
use super::failure::Failure;
use super::scratch::ScratchFolder;
use super::sim_driver::SimDriver;
use super::time::{Model, Spool, Timing};
use super::{Options, Simulation, qemu};

/// A file in the cluster's folder: a SerDes table with no writes, since the model's SerDes need
/// none.
const SERDES_TABLE: &str = "empty.serdes";

/// The options that the simulator adds to `mpirun`.
#[derive(Args)]
#[group(skip)]
pub struct JobOptions {
    #[command(flatten)]
    cluster: Options,
    /// Write each link's and each node's counters, and the modelled time, to FILE as JSON
    #[arg(long, value_name = "FILE", requires = "virtual")]
    sim_report: Option<PathBuf>,
    #[command(flatten)]
    endpoints: endpoints::Options,
    #[command(flatten)]
    qemu: qemu::Options,
}

impl JobOptions {
    /// The cluster that `--qemu` asks for.
    fn for_qemu(&self) -> Options {
        Options { sim: self.qemu.qemu.clone(), is_qemu: true, ..self.cluster.clone() }
    }
}

impl SimPlugin for JobOptions {
    fn open(&self, without: &[String], params: &Params) -> Result<Option<Box<dyn VirtualCluster>>> {
        let Some(simulation) = self.cluster.simulation_for_job(params)? else { return Ok(None) };
        for warning in simulation.topology.warnings() {
            eprintln!("mpirun: {warning}");
        }
        let topology = simulation.topology.without(without)?;
        let (folder, scratch) = match &self.cluster.sim_state {
            Some(kept) => (std::path::absolute(kept)?, None),
            None => {
                let scratch = ScratchFolder::new(&simulation)
                    .context("cannot make a temporary folder for the virtual cluster")?;
                (scratch.path().to_owned(), Some(scratch))
            }
        };
        Ok(Some(Box::new(Job {
            topology,
            folder,
            _scratch: scratch,
            simulation,
            params: params.clone(),
            report: self.sim_report.clone(),
            endpoints: self.endpoints.clone(),
            failures: self.cluster.sim_fail.clone(),
            running: None,
            rank_nodes: Vec::new(),
            routing: None,
            spool: None,
            timing: None,
        })))
    }

    fn delegate(&self, line: &CommandLine, settings: &Settings) -> Option<Result<ExitCode>> {
        self.qemu.qemu.as_ref()?;
        if qemu::linux::is_wanted(&line.programs) {
            let Self { qemu, endpoints, sim_report, .. } = self;
            let (cluster, report) = (self.for_qemu(), sim_report.as_deref());
            return Some(qemu::linux::main(line, settings, qemu, cluster, endpoints, report));
        }
        let tests = qemu::harness::list(line)?;
        Some(qemu::harness::main(line, &tests, self.qemu.gdb.is_some()))
    }

    fn runs_firmware(&self, programs: &[ProgramOptions]) -> bool {
        self.qemu.qemu.is_some() && !qemu::linux::is_wanted(programs)
    }

    fn run_firmware(&self, line: &CommandLine, params: &Params) -> Result<ExitCode> {
        let report = self.sim_report.as_deref();
        qemu::main(line, params, &self.qemu, &self.for_qemu(), &self.endpoints, report)
    }

    fn keep_for_spawning(&mut self) {
        self.sim_report = None;
        self.endpoints.keep_for_spawning();
        self.cluster.sim_cut.clear();
        self.cluster.sim_fail.clear();
        self.cluster.sim_mend.clear();
    }
}

/// The virtual cluster of one job.
struct Job {
    simulation: Simulation,
    /// The cluster's topology, less the parts in `--without`.
    topology: Topology,
    folder: PathBuf,
    params: Params,
    report: Option<PathBuf>,
    endpoints: endpoints::Options,
    /// Those of `--sim-fail` that have not been applied yet.
    failures: Vec<Failure>,
    running: Option<Running>,
    rank_nodes: Vec<NodeId>,
    /// The repaired routes that were in use when the latest trace came, and their generation.
    routing: Option<(u32, Routing)>,
    /// The ranks' traces, if any has come.
    spool: Option<Spool>,
    timing: Option<Timing>,
    _scratch: Option<ScratchFolder>,
}

/// What exists only while the job runs.
struct Running {
    sim_driver: SimDriver,
    dsps: DspRunner,
    endpoints: EndpointRunner,
    report: Option<ReportFile>,
    /// The model's counters when the nodes were up. `--sim-report` gives the counts since then.
    baseline: Option<Report>,
    /// Shared memory that must stay open here, since agents and ranks open it through
    /// `/proc/PID/fd`.
    _doorbells: Doorbells,
}

impl VirtualCluster for Job {
    fn topology(&self) -> &Topology {
        &self.topology
    }

    fn configure(&self, settings: &mut Settings) -> Result<()> {
        let folder = self.folder.to_str();
        let folder = folder.with_context(|| format!("{:?} is not UTF-8", self.folder))?;
        settings.set("k2h_sim_state", folder);
        // Its default depends on the host's processor. This is the A15's.
        if settings.get("btl_sm_direct_threshold").is_none() {
            settings.set("btl_sm_direct_threshold", "0");
        }

        let (table, text) = (format!("{folder}/{SERDES_TABLE}"), SerdesTable::HEADER);
        // Another job may be reading the file, so it is never truncated.
        let file = File::options().write(true).create(true).truncate(false).open(&table);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {table}"))?;
        // A parameter file's values for these describe the site's real boards, so they are
        // replaced. Values from the command line or the environment stand.
        for (name, text) in
            [("k2h_hyperlink_serdes", &*table), ("k2h_srio_serdes", &table), ("k2h_memory", "")]
        {
            if settings
                .get(name)
                .is_none_or(|it| matches!(it.origin, Origin::File(_) | Origin::NodeFile(_)))
            {
                settings.set(name, text);
            }
        }
        Ok(())
    }

    fn start(&mut self, ranks: &[&str], hosts: &[&str], abort: AbortHandle) -> Result<Simulator> {
        let Simulation { topology, cluster, .. } = &self.simulation;
        self.failures.iter().try_for_each(|it| it.check_runs_no_rank(topology, ranks))?;
        for failure in self.failures.extract_if(.., |it| it.is_immediate()) {
            failure.apply(cluster, topology)?;
        }
        let report = self.report.as_deref().map(ReportFile::open).transpose()?;
        let (topology, cluster) = (&self.topology, &self.simulation.cluster);
        let find = |hosts: &[&str]| -> Result<Vec<_>, _> {
            hosts.iter().map(|host| topology.find_node(host)).collect()
        };
        let nodes = find(hosts)?;
        self.rank_nodes = find(ranks)?;
        let doorbells = Doorbells::create(ranks.len())?;
        let simulator = Simulator {
            process: std::process::id(),
            doorbells: doorbells.as_fd().as_raw_fd().cast_unsigned(),
        };

        let (image, dsp_abort) = (self.params.dsp_image.as_deref(), abort.clone());
        let fail = move |cause: anyhow::Error| dsp_abort.raise(format_args!("{cause:#}"));
        let served = self.rank_nodes.iter().map(|node| node.0.into()).collect();
        let endpoints =
            EndpointRunner::start(&self.simulation, &self.endpoints, served, fail.clone())?;
        self.simulation.exclude_tools()?;
        self.running = Some(Running {
            dsps: DspRunner::start(cluster, image, fail)?,
            endpoints,
            sim_driver: SimDriver::start(self.simulation.clone(), nodes, abort)?,
            report,
            baseline: None,
            _doorbells: doorbells,
        });
        Ok(simulator)
    }

    fn note_nodes_up(&mut self) {
        self.simulation.admit_tools();
        let Simulation { topology, cluster, .. } = &self.simulation;
        for failure in self.failures.drain(..) {
            failure.apply(cluster, topology).expect("its name has been checked");
        }
        if let Some(running) = &mut self.running {
            running.baseline = Some(self.simulation.cluster.report());
        }
    }

    fn reports_time(&self) -> bool {
        self.report.is_some()
    }

    fn add_trace(&mut self, rank: u32, batch: TraceBatch) {
        if let Some(node) = self.rank_nodes.get(rank as usize) {
            let soc = self.simulation.cluster.soc(node.0.into());
            let status = Status::new(&soc);
            if status.generation() != self.routing.as_ref().map_or(0, |it| it.0) {
                self.routing = status.routing();
            }
        }
        self.spool.get_or_insert_with(Spool::new).add(rank, batch);
    }

    fn model_time(
        &mut self,
        check_interrupt: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<ModelledTime>> {
        let Some(spool) = self.spool.take() else { return Ok(None) };
        let plan = Plan::cached(&self.topology, &PlanOptions::default())?;
        let routing = self.routing.take().map(|it| it.1);
        let model = Model::new(&self.params)?.with_routing(routing, &self.topology);
        self.timing = model.replay(spool, &plan, check_interrupt)?;
        Ok(self.timing.as_ref().map(Timing::summary))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let Some(Running { sim_driver, dsps, endpoints, report, baseline, .. }) =
            self.running.take()
        else {
            return Ok(());
        };
        drop(dsps);
        let recorded = endpoints.stop();
        let outcome = sim_driver.stop().and(recorded);
        let counters = self.simulation.cluster.report();
        let baseline = baseline.unwrap_or_else(|| counters.clone());
        let mut counters = counters.since(&baseline);
        self.timing.iter().for_each(|it| it.add_to(&mut counters, &self.simulation.topology));
        report.map_or(Ok(()), |file| file.save(&counters))?;
        outcome
    }
}
