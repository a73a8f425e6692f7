//! `mpirun --qemu` for an ARM Linux program: boots Debian's kernel on each virtual SoC.
//!
//! The guests are set up as a site's boards would be, and reach the model through `/dev/uio`. The
//! first runs the user's command with the boards' own `mpirun`, which logs in to the others over a
//! virtual Ethernet. So this side only supplies the hardware, and carries the standard streams.
//!
//! | File | Job |
//! |---|---|
//! | `kernel.rs`, `fetch-kernel` | The kernel, busybox and the C library, which are fetched once |
//! | `root.rs`, `guest/` | The rest of the guests' root folder |
//! | `device_tree.rs` | Their device tree |
//! | `shares.rs` | The folders of this machine that they see |
//! | `streams.rs` | Standard input and output, and the job's status |

mod device_tree;
mod kernel;
mod root;
mod shares;
mod streams;

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use k2mpi_launch::ReportFile;
use k2mpi_launch::mpirun::{CommandLine, ProgramOptions};
use k2mpi_params::Settings;
use k2mpi_qemu::{Attachments, Guest, Machine};
use k2mpi_topology::NodeId;

use self::device_tree::{ARENA, DEVICE_TREE, INITRD, KERNEL};
use self::kernel::Kernel;
pub use self::kernel::fetch_kernel;
use self::root::Root;
use self::shares::Shares;
use self::streams::Streams;
use super::terminal::{self, Line};
use super::{Options, TICK, TIMED_OUT, device};
use crate::Simulation;
use crate::endpoints::{self, EndpointRunner};

/// Each guest takes seconds of a processor to boot, and hundreds of MiB.
const MOST_GUESTS: usize = 16;

const BOOT_TIME: Duration = Duration::from_secs(600);

/// How long after `--timeout` the guests are switched off, if their `mpirun` has not ended the job.
const OVERRUN: Duration = Duration::from_secs(60);

/// A node that has a guest.
struct Board {
    node: NodeId,
    /// The last part of its IP address, and in hex digits that of its Ethernet address.
    number: usize,
    /// Whether `--sim-fail` names it.
    is_to_fail: bool,
}

impl Board {
    fn address(&self) -> String {
        format!("10.0.0.{}", self.number)
    }
}

/// Whether these are programs for Linux. With `--prefix` they may also be scripts, or commands that
/// only the guests have.
pub fn is_wanted(programs: &[ProgramOptions]) -> bool {
    programs.iter().any(|program| match shares::find(program) {
        Some((_, elf)) => elf.is_for_linux(),
        None => program.prefix.is_some(),
    })
}

/// Runs the job. `cluster` describes the virtual cluster, and `report` is `--sim-report`.
pub fn main(
    line: &CommandLine,
    settings: &Settings,
    options: &Options,
    cluster: crate::Options,
    endpoints: &endpoints::Options,
    report: Option<&Path>,
) -> Result<ExitCode> {
    let params = settings.params()?;
    let for_firmware = ["gdb", "qemu-late", "qemu-boot"];
    if let Some(option) = line.typed.iter().flatten().find(|it| for_firmware.contains(&&*it.name)) {
        bail!("--{} is for firmware, and this job is for Linux", option.name);
    }
    let names_process = line.typed.iter().flatten().any(|option| option.name == "report-pid");
    ensure!(!names_process, "--report-pid would name a process of a guest");
    ensure!(params.dsp_image.is_none(), "Linux guests cannot load DSPs; use --sim, or firmware");
    let limit = line.job.time_limit()?.map(|seconds| Duration::from_secs(seconds.into()));
    let (shares, kernel) = (Shares::of(line)?, Kernel::read()?);

    let cluster = crate::Options { arena_base: Some(ARENA), ..cluster };
    let simulation = cluster.simulation(&params)?.expect("--qemu names a topology");
    let boards = boards(&simulation, &cluster, &line.job.without)?;
    let root =
        Root { line, settings, topology: &simulation.topology, boards: &boards, shares: &shares };
    let guest = assemble(kernel, &root)?;
    let report = report.map(ReportFile::open).transpose()?;

    let (failure, failures) = mpsc::channel();
    let served = boards.iter().map(|board| board.node.0.into()).collect();
    let endpoints =
        EndpointRunner::start(&simulation, endpoints, served, move |it| _ = failure.send(it))?;

    let (sender, lines) = mpsc::channel();
    let mut attachments = Vec::new();
    for board in &boards {
        let console = terminal::console(board.node.0.into(), &sender);
        let mut own = Attachments::new([console, Box::new(io::sink())]);
        own.peripherals = device::start(&options.qemu_device, &simulation.topology, board.node)?;
        attach_shares(&mut own, &shares);
        attachments.push(own);
    }
    attach_ethernet(&mut attachments, &boards)?;
    let streams = Streams::attach(&mut attachments[0], line.job.reads_input())?;
    let mut machines = Vec::new();
    for (board, attachments) in boards.iter().zip(attachments) {
        let machine = Machine::boot(&simulation.cluster, board.node.0.into(), &guest, attachments)?;
        machines.push((board.node, machine));
    }
    drop(guest);

    let status = run(&simulation, machines, &lines, &failures, streams, limit);
    let recorded = endpoints.stop();
    report.map_or(Ok(()), |file| file.save(&simulation.cluster.report()))?;
    recorded.and(status).map(ExitCode::from)
}

/// The nodes to boot. The first is one that does not fail.
fn boards(
    simulation: &Simulation,
    options: &crate::Options,
    without: &[String],
) -> Result<Vec<Board>> {
    let topology = &simulation.topology.without(without)?;
    let failing = options.sim_fail.iter().map(|failure| failure.device(&simulation.topology));
    let failing = failing.collect::<Result<Vec<_>>>()?;
    let nodes = topology.node_ids().filter(|&node| !topology.is_left_out(node));
    let board =
        |(node, number)| Board { node, number, is_to_fail: failing.contains(&topology.name(node)) };
    let mut boards = Vec::from_iter(nodes.zip(10..).map(board));
    ensure!(
        boards.len() <= MOST_GUESTS,
        "{} has {} nodes, and at most {MOST_GUESTS} can boot Linux; leave some out with --without",
        topology.origin(),
        boards.len()
    );
    boards.sort_by_key(|board| board.is_to_fail);
    ensure!(boards.first().is_some_and(|it| !it.is_to_fail), "no node is left to run the job");
    Ok(boards)
}

/// What every guest boots.
fn assemble(kernel: Kernel, root: &Root<'_>) -> Result<Guest> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let folder = scratch.path().join("root");
    fs::create_dir(&folder)?;
    // The kernel unpacks one archive after the other.
    let initrd = [kernel.initrd, root.archive(&folder)?].concat();
    let tree = device_tree::compile(scratch.path(), initrd.len(), root.shares.folders.len())?;
    Ok(Guest {
        loads: vec![(KERNEL, kernel.image), (DEVICE_TREE, tree), (INITRD, initrd)],
        entry: KERNEL,
        arguments: [0, u32::MAX, DEVICE_TREE],
    })
}

/// The output of a shell `command` in `folder`, which needs Debian's `package`.
fn run_tool(folder: &Path, command: &str, package: &str) -> Result<Vec<u8>> {
    let output = Command::new("/bin/sh").args(["-c", command]).current_dir(folder).output()?;
    let cause = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "Linux guests need the package {package}: {}", cause.trim());
    Ok(output.stdout)
}

fn attach_shares(guest: &mut Attachments, shares: &Shares) {
    for (index, share) in shares.folders.iter().enumerate() {
        let read_only = if share.is_writable { "off" } else { "on" };
        let access = format!("security_model=none,multidevs=remap,readonly={read_only}");
        // QEMU takes two commas for one that is part of a value.
        let parts = share.path.as_os_str().as_bytes().split(|&byte| byte == b',');
        let path = Vec::from_iter(parts).join(&b",,"[..]);
        let folder = [format!("local,id=share{index},{access},path=").into_bytes(), path].concat();
        guest.add_options(["-fsdev".into(), OsString::from_vec(folder)]);
        let device = format!("virtio-9p-device,fsdev=share{index},mount_tag=share{index}");
        guest.add_options(["-device", &device]);
    }
}

/// The first guest's QEMU has a hub, and a socket joins each other to that.
fn attach_ethernet(guests: &mut [Attachments], boards: &[Board]) -> Result<()> {
    let (first, others) = guests.split_first_mut().expect("there is a guest");
    first.add_options(["-netdev", "hubport,id=ethernet,hubid=0"]);
    for (index, other) in others.iter_mut().enumerate() {
        let (near, far) = UnixStream::pair()?;
        let (near, far) = (first.inherit(near), other.inherit(far));
        first.add_options(["-netdev", &format!("socket,id=cable{index},fd={near}")]);
        first.add_options([
            "-netdev",
            &format!("hubport,id=port{index},hubid=0,netdev=cable{index}"),
        ]);
        other.add_options(["-netdev", &format!("socket,id=ethernet,fd={far}")]);
    }
    for (guest, Board { number, .. }) in guests.iter_mut().zip(boards) {
        let card = format!("virtio-net-device,netdev=ethernet,mac=52:54:00:00:00:{number}");
        guest.add_options(["-device", &card]);
    }
    Ok(())
}

/// Advances the model and watches the guests, until the job has a status.
fn run(
    Simulation { topology, cluster, .. }: &Simulation,
    mut machines: Vec<(NodeId, Machine)>,
    consoles: &Receiver<Line>,
    failures: &Receiver<anyhow::Error>,
    mut streams: Streams,
    limit: Option<Duration>,
) -> Result<u8> {
    let powered_on = Instant::now();
    loop {
        machines.retain(|(node, _)| !cluster.soc(node.0.into()).is_dead());
        for (node, machine) in &mut machines {
            machine.check().with_context(|| topology.name(*node).to_owned())?;
        }
        cluster.run_due();
        failures.try_recv().map_or(Ok(()), Err)?;
        // A console has only the kernel's errors, and those of agents.
        if let Ok(Line { node, bytes, .. }) = consoles.recv_timeout(TICK) {
            let (name, text) = (&topology.nodes()[node].name, String::from_utf8_lossy(&bytes));
            eprintln!("{name}: {}", text.trim_end());
            ensure!(!text.contains("Kernel panic"), "the kernel of {name} has stopped");
        }
        if let Some(status) = streams.status() {
            return Ok(status);
        }
        match streams.started.zip(limit) {
            Some((started, limit)) if started.elapsed() > limit + OVERRUN => {
                eprintln!("mpirun: the job has had its {} s", limit.as_secs());
                return Ok(TIMED_OUT);
            }
            _ => ensure!(
                streams.started.is_some() || powered_on.elapsed() < BOOT_TIME,
                "the guests have not booted in {} s",
                BOOT_TIME.as_secs()
            ),
        }
    }
}
