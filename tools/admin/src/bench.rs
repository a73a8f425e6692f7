//! `k2mpi bench`: latency and bandwidth between two ranks, over a log scale of sizes.
//!
//! The command starts a job whose program is the command itself, so no compiler is needed.

use std::ffi::OsString;
use std::iter::successors;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use k2mpi_core::safe::{Call, Communicator, Process, scope};
use k2mpi_core::{Mpi, Result as MpiResult, ThreadLevel};
use k2mpi_params::{Settings, Value};

/// A stream has this many messages in flight, or as many as fit in [`WINDOW_BYTES`].
const WINDOW: usize = 32;
const WINDOW_BYTES: usize = 16 << 20;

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
    let own = format!("bench --in-job --from {from} --to {to} --time {}ms", time.as_millis());
    words.extend(own.split(' ').map(OsString::from));
    mpirun(&words)
}

/// The first and last ranks take part, and any others wait.
fn measure(arguments: &Arguments) -> MpiResult<()> {
    // SAFETY: the handles stay on this thread.
    let (mpi, process): (Mpi, Process) = unsafe {
        let mpi = k2mpi_runtime::start(ThreadLevel::Funneled)?;
        (mpi, Process::new(mpi))
    };
    let world = process.world();
    let (rank, last) = (world.rank(), world.size() - 1);
    k2mpi_core::ensure!(last > 0, Other, "it takes two ranks");
    if rank == 0 {
        print_heading(mpi, last);
    }
    if rank == 0 || rank == last {
        let pair = Pair { process: &process, world, peer: last - rank, least_time: arguments.time };
        let sizes = successors(Some(arguments.from), |&size| Some((size + 1).next_power_of_two()));
        for size in sizes.take_while(|&size| size < arguments.to).chain([arguments.to]) {
            let (latency, stream) = (pair.ping_pong(size)?, pair.stream(size)?);
            if rank == 0 {
                let [ping_pong, stream] = [latency, stream].map(|time| size as f64 / time / 1e6);
                println!("{size:>10} {:>12.2} {ping_pong:>14.1} {stream:>12.1}", latency * 1e6);
            }
        }
    }
    process.finalize()
}

fn print_heading(mpi: Mpi, last: usize) {
    let peer = k2mpi_btl::Peer(last as u32);
    let btl = mpi.route(peer).map_or("nothing", |route| route.attr.name);
    let (here, there) = (&mpi.identity().node, mpi.node_of(peer));
    println!("# rank 0 on {here} and rank {last} on {there}, over {btl}");
    let params = Settings::gather([]).and_then(|settings| settings.params());
    if params.is_ok_and(|params| params.k2h_sim_state.is_some()) {
        println!("# These are the model's times on this machine. They say nothing of a K2H's.");
    }
    println!("#    bytes   latency us ping-pong MB/s  stream MB/s");
}

struct Pair<'a> {
    process: &'a Process,
    world: Communicator,
    peer: usize,
    least_time: Duration,
}

impl Pair<'_> {
    /// Half a round trip, in seconds.
    fn ping_pong(&self, size: usize) -> MpiResult<f64> {
        let Self { world, peer, .. } = self;
        let mut buffer = vec![1_u8; size];
        let round_trip = self.time(|| {
            if self.is_rank_0() {
                world.send(&buffer[..], *peer, 0)?;
            }
            world.receive(&mut buffer[..], *peer, 0)?;
            if self.is_rank_0() { Ok(()) } else { world.send(&buffer[..], *peer, 0) }
        })?;
        Ok(round_trip / 2.0)
    }

    /// The time per message, in seconds, with a window of messages in flight.
    fn stream(&self, size: usize) -> MpiResult<f64> {
        let Self { world, peer, .. } = self;
        let mut buffers = vec![vec![1_u8; size]; (WINDOW_BYTES / size.max(1)).clamp(1, WINDOW)];
        let window = self.time(|| {
            scope(|scope| {
                let start = |call| world.start(scope, call);
                let calls = buffers.iter_mut().map(|buffer| match self.is_rank_0() {
                    true => Call::send(&buffer[..], *peer, 0),
                    false => Call::receive(&mut buffer[..], *peer, 0),
                });
                let requests = calls.map(start).collect::<MpiResult<Vec<_>>>()?;
                requests.into_iter().try_for_each(|request| request.wait().map(drop))
            })?;
            if self.is_rank_0() {
                world.receive(&mut 0_u8, *peer, 1).map(drop)
            } else {
                world.send(&0_u8, *peer, 1)
            }
        })?;
        Ok(window / buffers.len() as f64)
    }

    /// The mean seconds of a `step`, over the first batch that lasts long enough. Batches double,
    /// and the earlier ones are the warm-up.
    fn time(&self, mut step: impl FnMut() -> MpiResult<()>) -> MpiResult<f64> {
        let mut steps = 1_u32;
        loop {
            let start = self.process.now();
            (0..steps).try_for_each(|_| step())?;
            let elapsed = self.process.now() - start;
            let mut is_enough =
                u8::from(steps > 1 && elapsed >= self.least_time || steps == 1 << 31);
            if self.is_rank_0() {
                self.world.send(&is_enough, self.peer, 2)?;
            } else {
                self.world.receive(&mut is_enough, self.peer, 2)?;
            }
            if is_enough == 1 {
                return Ok(elapsed.as_secs_f64() / f64::from(steps));
            }
            steps *= 2;
        }
    }

    fn is_rank_0(&self) -> bool {
        self.peer != 0
    }
}
