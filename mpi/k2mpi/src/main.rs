//! The one binary behind `mpirun`, `mpicc`, `ompi_info` and the `k2mpi` tools.
//!
//! It only picks the tool. The tools themselves are in `tools/`.

#![forbid(unsafe_code)]

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
#[cfg(feature = "sim")]
use k2mpi_admin::sim::{self, JobOptions as Sim};
use k2mpi_admin::{
    Verbatim, bench, cc, doctor, image, info, node_task, provision, serdes, setup, topo, windows,
};
#[cfg(not(feature = "sim"))]
use k2mpi_launch::NoSim as Sim;
use k2mpi_launch::{MPIRUN_NAMES, agent_main, mpirun};

/// MPI for clusters of TI K2H SoCs.
#[derive(Parser)]
#[command(name = "k2mpi", version)]
enum Tool {
    /// Start a job (also: mpirun, mpiexec)
    Run(Verbatim),
    /// Compile and link a C program (also: mpicc), or with --dsp [--sim] a DSP image
    Cc(Verbatim),
    /// Compile and link a C++ program (also: mpicxx)
    Cxx(Verbatim),
    /// Compile and link a Fortran program (also: mpifort)
    Fort(Verbatim),
    /// Show this installation and its parameters (also: ompi_info)
    Info(Verbatim),
    /// Check, plan, walk, draw or discover a topology
    Topo(topo::Arguments),
    /// Prepare stock boards for their first job, or undo that
    Setup(Verbatim),
    /// Program the fabric, or show or clear its tables
    Provision(provision::Arguments),
    /// Check the devices, memory, links and wiring
    Doctor(doctor::Arguments),
    /// Measure latency and bandwidth between two ranks
    Bench(bench::Arguments),
    /// List or remove persistent windows
    Windows(windows::Arguments),
    /// Convert a SerDes table from TI's PDK
    Serdes(serdes::Arguments),
    /// Make the files that boards boot, from bare-metal programs
    Image(Verbatim),
    /// Boot the nodes of a kept virtual cluster again
    #[cfg(feature = "sim")]
    Reboot(sim::reboot::Arguments),
    /// Download the Linux that `mpirun --qemu` boots for ARM programs
    #[cfg(feature = "sim")]
    FetchKernel,
    /// What `mpirun` starts on each host.
    #[command(hide = true)]
    Agent,
    /// What `doctor` and `topo discover` start on each host.
    #[command(hide = true)]
    NodeTask(node_task::Arguments),
    /// What launches a job that a rank has spawned.
    #[command(hide = true)]
    Spawn,
    /// What forwards between ranks that have no transport in common.
    #[command(hide = true)]
    Gateway,
    /// What `mpirun` starts for each virtual DSP.
    #[cfg(feature = "sim")]
    #[command(hide = true)]
    DspCore(sim::dsp::Arguments),
}

impl Tool {
    /// The tool that a link to this binary stands for. `scripts/install` makes the links.
    fn linked_as(name: &str) -> Option<fn(Verbatim) -> Self> {
        match name {
            _ if MPIRUN_NAMES.contains(&name) => Some(Self::Run),
            "ompi_info" => Some(Self::Info),
            "mpicc" => Some(Self::Cc),
            "mpicxx" | "mpic++" | "mpiCC" => Some(Self::Cxx),
            "mpifort" | "mpif77" | "mpif90" => Some(Self::Fort),
            _ => None,
        }
    }

    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => mpirun::main::<Sim>(&args.words),
            Self::Agent => agent_main(),
            Self::NodeTask(args) => node_task::main(&args),
            Self::Spawn => mpirun::spawn_main::<Sim>(),
            Self::Gateway => Ok(k2mpi_runtime::run_gateway().map(|()| ExitCode::SUCCESS)?),
            #[cfg(feature = "sim")]
            Self::DspCore(args) => args.run(),
            #[cfg(feature = "sim")]
            Self::Reboot(args) => args.run(),
            #[cfg(feature = "sim")]
            Self::FetchKernel => sim::fetch_kernel(),
            Self::Setup(args) => setup::main(&args.words),
            Self::Topo(args) => topo::main(&args),
            Self::Doctor(args) => doctor::main(&args),
            Self::Bench(args) => bench::main(&args, mpirun::main::<Sim>),
            Self::Windows(args) => windows::main(&args),
            Self::Serdes(args) => serdes::main(&args),
            Self::Image(args) => image::main(&args.words),
            Self::Info(args) => info::main(&args.words),
            Self::Cc(args) => cc::main(&cc::C, args.words),
            Self::Cxx(args) => cc::main(&cc::CXX, args.words),
            Self::Fort(args) => cc::main(&cc::FORTRAN, args.words),
            Self::Provision(args) => provision::main(&args),
        }
    }
}

/// Runs the tool that the program's name, or else its first argument, stands for.
fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let path = words.next().unwrap_or_default();
    let name = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
    let tool = match Tool::linked_as(&name) {
        Some(tool) => tool(Verbatim { words: words.collect() }),
        None => Tool::parse(),
    };
    tool.run().unwrap_or_else(|error| {
        if let Some(help) = error.downcast_ref::<clap::Error>() {
            help.exit();
        }
        eprintln!("{name}: {error:#}");
        ExitCode::FAILURE
    })
}
