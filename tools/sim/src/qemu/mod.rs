//! `mpirun --qemu`: runs bare-metal firmware, in one QEMU for each virtual SoC.
//!
//! There are no agents. Each QEMU boots its node's image, and its register accesses go to the
//! model. One loop advances the model and reads the nodes' UARTs. A node prints its ranks' exit
//! status as its last line, and the job ends when all have.
//!
//! `gdb/` is `--gdb`, and `device.rs` is `--qemu-device`. `harness.rs` runs a program's tests, and
//! `linux/` boots guests for a program that is not firmware.

mod device;
mod elf;
mod gdb;
pub mod harness;
pub mod linux;
mod terminal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use k2mpi_boot::{HALTED, PROFILE, RANK_HALTED, image};
use k2mpi_launch::firmware::{HEARTBEAT_TIMEOUT, Job, Program, Request, programs_of};
use k2mpi_launch::mpirun::{CommandLine, Console, FirmwareProfile, Output, ProgramOptions};
use k2mpi_launch::{ReportFile, Stream};
use k2mpi_model::Cluster;
use k2mpi_params::{Params, VARIABLE_PREFIX};
use k2mpi_qemu::{Attachments, Machine, UBoot};
use k2mpi_runtime::dsp::ImageFile;
use k2mpi_topology::{NodeId, Topology};

use self::device::Device;
use self::gdb::Debugger;
use self::terminal::{Line, Uart};
use crate::dsp::DspRunner;
use crate::endpoints::{self, EndpointRunner};

/// Firmware waits for its peers for ever, so every run has a time limit.
const DEFAULT_SECONDS: u32 = 600;
const TIMED_OUT: u8 = 110;

/// What each node's TFTP server calls its image.
const IMAGE: &str = "NODE.img";

/// How often the model is advanced.
const TICK: Duration = Duration::from_micros(250);

/// After one node has failed, the others have this long to print their own errors.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "Virtual SoCs")]
#[group(skip)]
pub struct Options {
    /// Run the program, which is firmware or for ARM Linux, in one QEMU for each node of FILE
    #[arg(long, value_name = "FILE", group = "virtual")]
    #[arg(conflicts_with_all = ["sim", "sim_state", "topology", "hostfile", "app"])]
    pub qemu: Option<PathBuf>,
    /// Switch NODE on this long after the others
    #[arg(long, value_name = "NODE,SECONDS", requires = "qemu")]
    qemu_late: Vec<Late>,
    /// Type LINE at each U-Boot prompt, not what `k2mpi image` prints; NODE.img is the node's image
    #[arg(long, value_name = "LINE", requires = "qemu")]
    qemu_boot: Option<String>,
    /// Have COMMAND model a peripheral at ADDRESS, on NODE or on every node
    #[arg(long, value_name = "[NODE:]ADDRESS,BYTES,COMMAND", requires = "qemu")]
    qemu_device: Vec<Device>,
    /// Wait for a debugger of NODE's firmware, and print its command. All nodes stop when NODE does
    #[arg(long, value_name = "NODE", requires = "qemu")]
    pub gdb: Option<String>,
}

#[derive(Clone)]
struct Late(String, Duration);

impl FromStr for Late {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (node, seconds) = text.split_once(',').context("expected NODE,SECONDS")?;
        Ok(Self(node.to_owned(), Duration::try_from_secs_f64(seconds.parse()?)?))
    }
}

struct Node {
    name: String,
    /// Its index in the model.
    position: usize,
    /// The rank on each of its cores.
    ranks: Vec<u32>,
    /// The ELF file of each core.
    programs: Vec<PathBuf>,
    u_boot: UBoot,
    late_by: Duration,
    /// `None` until the node is switched on, and once it has died.
    machine: Option<Machine>,
    /// Its exit status, once it has halted.
    status: Option<u8>,
}

/// Runs the job. `cluster` describes the virtual cluster, and `report` is `--sim-report`.
pub fn main(
    line: &CommandLine,
    params: &Params,
    options: &Options,
    cluster: &crate::Options,
    endpoints: &endpoints::Options,
    report: Option<&Path>,
) -> Result<ExitCode> {
    let mut requests = line.programs.iter().map(request).collect::<Result<Vec<_>>>()?;
    let profiling = line.job.profile.profiling();
    if profiling.is_some() {
        requests.iter_mut().try_for_each(|it| it.program.time_calls())?;
    }

    let simulation = cluster.simulation_for_job(params)?.expect("--qemu names a topology");
    let topology = &simulation.topology.without(&line.job.without)?;
    let mut board = k2mpi_node::board_settings(params)?;
    // The model's SerDes need no vendor's table.
    board.hyperlink_serdes.get_or_insert_default();
    board.srio_serdes.get_or_insert_default();
    let dsp_image =
        params.dsp_image.as_ref().map(|it| ImageFile::for_model(it, std::process::id()));
    let job = Job {
        topology,
        params,
        board,
        // A debugger's steps and conditions give its node less time than the others have.
        patience: options.gdb.is_none().then_some(HEARTBEAT_TIMEOUT),
        dsp_image: dsp_image.transpose()?,
        profiling,
    };
    let mut nodes = Vec::new();
    for (manifest, image) in job.images(&requests)? {
        let typed = options.qemu_boot.clone();
        let typed = typed.unwrap_or_else(|| image::boot_line(IMAGE, image.len()));
        let files = [(IMAGE.into(), image)].into();
        nodes.push(Node {
            name: manifest.name(manifest.plan.node).to_owned(),
            position: manifest.plan.node.0.into(),
            ranks: manifest.local_ranks(),
            programs: programs_of(&manifest, &requests).iter().map(|it| it.path.clone()).collect(),
            u_boot: UBoot::new(simulation.cluster.generation(), typed, files),
            late_by: Duration::ZERO,
            machine: None,
            status: None,
        });
    }
    for Late(name, time) in &options.qemu_late {
        let index = index_of(name, &nodes, topology).context("--qemu-late")?;
        nodes[index].late_by = *time;
    }
    let debugged = options.gdb.as_ref().map(|name| index_of(name, &nodes, topology));
    let debugger = debugged.transpose().context("--gdb")?.map(Debugger::new).transpose()?;

    let ranks = Vec::from_iter(nodes.iter().filter(|it| !it.ranks.is_empty()).map(|it| &*it.name));
    for failure in &cluster.sim_fail {
        failure.check_runs_no_rank(&simulation.topology, &ranks)?;
        failure.apply(&simulation.cluster, &simulation.topology)?;
    }

    let profile = FirmwareProfile::new(&line.job, &by_rank(&nodes))?;
    let report = report.map(ReportFile::open).transpose()?;
    let size = nodes.iter().map(|node| node.ranks.len() as u32).sum();
    let (dsp_failure, dsp_failures) = mpsc::channel();
    let fail = move |cause| _ = dsp_failure.send(cause);
    let served = nodes.iter().map(|node| node.position).collect();
    let endpoints = EndpointRunner::start(&simulation, endpoints, served, fail.clone())?;
    let _dsps = DspRunner::start(&simulation.cluster, params.dsp_image.as_deref(), fail)?;
    let (sender, lines) = mpsc::channel();
    let mut job = QemuJob {
        cluster: &simulation.cluster,
        topology,
        devices: &options.qemu_device,
        debugger,
        nodes,
        lines,
        dsp_failures,
        output: Output::new(&line.job, size)?,
        console: Console::default(),
        profile,
        first_failure: None,
    };
    let status = job.run(sender, line.job.time_limit()?.unwrap_or(DEFAULT_SECONDS));
    job.debugger.iter_mut().for_each(|it| it.finish(*status.as_ref().unwrap_or(&1)));
    let final_output = job.switch_off().and(endpoints.stop());
    report.map_or(Ok(()), |file| file.save(&simulation.cluster.report()))?;
    final_output.and(status).map(ExitCode::from)
}

/// The node and the program of each rank.
fn by_rank(nodes: &[Node]) -> Vec<(&str, &Path)> {
    let mut ranks = BTreeMap::new();
    for node in nodes {
        ranks.extend(node.ranks.iter().zip(node.programs.iter().map(|it| (&*node.name, &**it))));
    }
    ranks.into_values().collect()
}

/// Reads one program of the command line.
fn request(options: &ProgramOptions) -> Result<Request<'_>> {
    // A parameter whose value differs between the programs has become a variable of each.
    for variable in options.export.iter().filter_map(|it| it.to_str()) {
        let setting = variable.strip_prefix(VARIABLE_PREFIX).unwrap_or_default();
        ensure!(
            setting.is_empty(),
            "firmware's programs share their parameters, so one cannot have {setting}"
        );
    }
    let (elf, arguments) = options.words.split_first().context("no program was named")?;
    let arguments = arguments.iter().map(|word| {
        word.clone().into_string().map_err(|word| anyhow!("the argument {word:?} is not UTF-8"))
    });
    let program = Program::read(elf.as_ref(), arguments.collect::<Result<_>>()?)?;
    Ok(Request { program, ranks: options.count(), hosts: &options.host })
}

/// The place in `nodes` of the one that the user calls `name`.
fn index_of(name: &str, nodes: &[Node], topology: &Topology) -> Result<usize> {
    let name = topology.name(topology.find_node(name)?);
    let index = nodes.iter().position(|node| node.name == name);
    index.with_context(|| format!("the job does not use {name}"))
}

/// The nodes of a job, and the terminals on their UARTs.
struct QemuJob<'a> {
    cluster: &'a Cluster,
    topology: &'a Topology,
    devices: &'a [Device],
    debugger: Option<Debugger>,
    nodes: Vec<Node>,
    lines: Receiver<Line>,
    dsp_failures: Receiver<anyhow::Error>,
    output: Output,
    console: Console,
    profile: FirmwareProfile,
    /// The first node on which a rank halted with a non-zero status, that status, and when.
    first_failure: Option<(usize, u8, Instant)>,
}

impl QemuJob<'_> {
    fn run(&mut self, sender: Sender<Line>, seconds: u32) -> Result<u8> {
        let start = Instant::now();
        if !terminal::can_decode() {
            self.console
                .say("mpirun: defmt's log is not shown; `cargo install defmt-print` mends that");
        }
        if let Some(debugger) = &self.debugger {
            let Node { name, programs, .. } = &self.nodes[debugger.node];
            let command = debugger.command(&programs[0])?;
            self.console.say(format_args!(
                "mpirun: all nodes wait for a debugger of {name}:\n    {command}"
            ));
        }
        loop {
            let stopped_for = self.debugger.as_ref().map_or(Duration::ZERO, Debugger::stopped_for);
            let elapsed = start.elapsed().saturating_sub(stopped_for);
            self.step(elapsed, &sender)?;
            if let Ok(line) = self.lines.recv_timeout(TICK) {
                self.handle_line(line)?;
            }
            self.console.flush()?;
            self.debugger.iter_mut().try_for_each(Debugger::poll)?;
            if self.debugger.as_ref().is_some_and(Debugger::is_stopped) {
                continue;
            }

            let all_halted = self.nodes.iter().all(|it| it.ranks.is_empty() || it.status.is_some());
            match self.first_failure {
                Some((index, status, when)) if all_halted || when.elapsed() > GRACE => {
                    if self.debugger.as_mut().map_or(Ok(false), Debugger::stop_at_failure)? {
                        continue;
                    }
                    let name = &self.nodes[index].name;
                    self.console.say(format_args!("mpirun: {name} halted with status {status}"));
                    return Ok(status);
                }
                None if all_halted => return Ok(0),
                None if elapsed.as_secs() >= seconds.into() => {
                    self.console.say(format_args!("mpirun: the job has had its {seconds} s"));
                    return Ok(TIMED_OUT);
                }
                _ => {}
            }
        }
    }

    /// Switches nodes on and off as their times come, advances the model, and checks for faults.
    fn step(&mut self, elapsed: Duration, sender: &Sender<Line>) -> Result<()> {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            if self.cluster.soc(node.position).is_dead() {
                node.machine = None;
            } else if let Some(machine) = &mut node.machine {
                machine.check().with_context(|| node.name.clone())?;
            } else if elapsed >= node.late_by {
                let cables = terminal::cables(index, &node.programs, sender);
                let (mut attached, id) = (Attachments::new(cables), NodeId(node.position as u16));
                attached.peripherals = device::start(self.devices, self.topology, id)?;
                self.debugger.iter_mut().try_for_each(|it| it.attach(index, &mut attached))?;
                let u_boot = node.u_boot.clone();
                node.machine =
                    Some(Machine::power_on(self.cluster, node.position, u_boot, attached)?);
            }
        }
        self.cluster.run_due();
        self.dsp_failures.try_recv().map_or(Ok(()), Err)
    }

    /// A rank's lines go to standard output. The platform's messages and the log go to standard
    /// error.
    fn handle_line(&mut self, Line { node: index, uart, bytes }: Line) -> Result<()> {
        let (node, text) = (&mut self.nodes[index], String::from_utf8_lossy(&bytes));
        let text = text.trim_end();
        if let Some(counts) = text.strip_prefix(PROFILE) {
            return self.profile.read(counts);
        }
        let status = text.strip_prefix(HALTED).and_then(|status| status.parse().ok());
        let of_rank = text.strip_prefix("k2mpi: rank ").and_then(|it| it.split_once(RANK_HALTED));
        let of_rank =
            of_rank.and_then(|(rank, status)| rank.parse::<u32>().and(status.parse()).ok());
        let output = terminal::untag(&node.ranks, &bytes);
        match (uart, output, status.or(of_rank), text.strip_prefix("k2mpi: ")) {
            (Uart::Console, _, Some(halted_with), _) => {
                node.status = status.or(node.status);
                if halted_with != 0 {
                    self.first_failure.get_or_insert((index, halted_with, Instant::now()));
                }
            }
            (Uart::Console, Some((rank, bytes)), _, None) => {
                self.output.add(rank, Stream::Stdout, bytes, &mut self.console)?;
            }
            (.., remark) => {
                self.console.say(format_args!("{}: {}", node.name, remark.unwrap_or(text)))
            }
        }
        Ok(())
    }

    /// Stops the QEMUs, and prints their remaining output.
    fn switch_off(&mut self) -> Result<()> {
        self.nodes.iter_mut().for_each(|node| node.machine = None);
        while let Ok(line) = self.lines.recv_timeout(GRACE) {
            self.handle_line(line)?;
        }
        self.output.close(&mut self.console)?;
        self.profile.finish(|tables| self.console.say(tables))?;
        while !self.console.is_empty() {
            self.console.flush()?;
            std::thread::sleep(TICK);
        }
        Ok(())
    }
}
