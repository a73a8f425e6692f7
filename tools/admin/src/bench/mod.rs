//! `k2mpi bench`: latency and bandwidth between two ranks, over a log scale of sizes.
//!
//! The command starts a job whose program is the command itself, so no compiler is needed.

mod costs;
mod pair;

use std::ffi::OsString;
use std::iter::successors;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use k2mpi_core::safe::Process;
use k2mpi_core::{Mpi, Result as MpiResult, ThreadLevel};
use k2mpi_params::{Overrides, Settings, Value};
use k2mpi_runtime::Introspection;

use pair::Pair;

/// The arguments of `k2mpi bench`.
#[derive(Args)]
pub struct Arguments {
    /// The smallest message
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = usize::parse)]
    from: usize,
    /// The largest, up to 256m
    #[arg(long, value_name = "BYTES", default_value = "4m", value_parser = usize::parse)]
    to: usize,
    /// The least time for which each figure is measured
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = Duration::parse)]
    time: Duration,
    /// Print a cost file for modelled time, in place of the table
    #[arg(long, conflicts_with_all = ["from", "to"])]
    costs: bool,
    /// Use this transport alone, whatever the job's parameters say.
    #[arg(long, hide = true)]
    only: Option<String>,
    /// Run as one rank of the job.
    #[arg(long, hide = true)]
    in_job: bool,
    /// mpirun's options, such as -host a,b or --sim cartridge, after those above
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "MPIRUN OPTION")]
    options: Vec<OsString>,
}

/// Starts the job through `mpirun`; inside that job, runs the measurement.
pub fn main(
    arguments: &Arguments,
    mpirun: fn(&[OsString]) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let Arguments { from, to, time, .. } = *arguments;
    ensure!(from <= to && to <= 256 << 20, "--from must not exceed --to, nor --to 256m");
    if arguments.in_job {
        return measure(arguments).map(|()| ExitCode::SUCCESS).map_err(|error| anyhow!("{error}"));
    }
    let mut words = arguments.options.clone();
    let sets_size =
        |word: &OsString| ["-np", "--np", "-n", "--n", "-c"].iter().any(|it| word == it);
    if !words.iter().any(sets_size) {
        words.extend(["-np", "2"].map(OsString::from));
    }
    words.push(k2mpi_launch::own_binary()?.into());
    let what = if arguments.costs { "--costs".into() } else { format!("--from {from} --to {to}") };
    let own = format!("bench --in-job {what} --time {}ms", time.as_millis());
    words.extend(own.split(' ').map(OsString::from));
    if arguments.costs { costs::main(&words) } else { mpirun(&words) }
}

/// The first and last ranks take part, and any others wait.
fn measure(arguments: &Arguments) -> MpiResult<()> {
    let mut overrides = Overrides::new();
    if let Some(transport) = &arguments.only {
        let chosen = overrides.set("btl", &format!("self,sm,{transport}"));
        chosen.map_err(|cause| k2mpi_core::error!(Other, "{cause}"))?;
    }
    // SAFETY: the handles stay on this thread, and the process starts MPI once.
    let (mpi, process): (Mpi, Process) = unsafe {
        let mpi =
            k2mpi_runtime::start_with(ThreadLevel::Funneled, &overrides, Introspection::NONE)?;
        (mpi, Process::new(mpi))
    };
    let world = process.world();
    let (rank, last) = (world.rank(), world.size() - 1);
    k2mpi_core::ensure!(last > 0, Other, "it takes two ranks");
    if rank == 0 || rank == last {
        let pair = Pair { process: &process, world, peer: last - rank, least_time: arguments.time };
        match arguments.costs {
            true => costs::measure(mpi, &pair, heading(mpi, last))?,
            false => print_table(&pair, arguments, &heading(mpi, last))?,
        }
    }
    process.finalize()
}

fn print_table(
    pair: &Pair,
    &Arguments { from, to, .. }: &Arguments,
    heading: &str,
) -> MpiResult<()> {
    if pair.is_rank_0() {
        println!("{heading}#    bytes   latency us ping-pong MB/s  stream MB/s");
    }
    let sizes = successors(Some(from), |&size| Some((size + 1).next_power_of_two()));
    for size in sizes.take_while(|&size| size < to).chain([to]) {
        let (latency, stream) = (pair.ping_pong(size)?, pair.stream(size)?);
        if pair.is_rank_0() {
            let [ping_pong, stream] = [latency, stream].map(|time| size as f64 / time / 1e6);
            println!("{size:>10} {:>12.2} {ping_pong:>14.1} {stream:>12.1}", latency * 1e6);
        }
    }
    Ok(())
}

/// Lines of comment that say what rank 0 measures.
fn heading(mpi: Mpi, last: usize) -> String {
    let peer = k2mpi_btl::Peer(last as u32);
    let btl = mpi.route(peer).map_or("nothing", |route| route.attr.name);
    let (here, there) = (&mpi.identity().node, mpi.node_of(peer));
    let mut text = format!("# rank 0 on {here} and rank {last} on {there}, over {btl}\n");
    let params = Settings::gather([]).and_then(|settings| settings.params());
    if params.is_ok_and(|params| params.k2h_sim_state.is_some()) {
        text += "# These are the model's times on this machine. They say nothing of a K2H's.\n";
    }
    text
}
