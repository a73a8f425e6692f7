//! `k2mpi bench --costs`: measures the figures of modelled time, and prints them as a cost file.
//!
//! Each job measures one pair of ranks and prints its [`Measurements`]. If the pair has several
//! transports, another job follows for each.

use std::ffi::OsString;
use std::hint::black_box;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::{Context, Result};
use k2mpi_btl::Peer;
use k2mpi_core::costs::Costs;
use k2mpi_core::safe::{Op, reduce_local};
use k2mpi_core::{Mpi, Result as MpiResult};
use k2mpi_params::costs::{CoreRates, Fit, HEADER, PairTimes, SHORT_MESSAGE, Transport};
use serde::{Deserialize, Serialize};

use super::pair::Pair;

/// The size of the buffers that a core works on. It is well beyond the 4 MiB of the L2 cache.
const UNCACHED_BYTES: usize = 16 << 20;

const LONG_MESSAGE: usize = 2 << 20;

/// How many short messages are timed together. The smallest ring holds them all.
const BURST: u32 = 8;

#[derive(Serialize, Deserialize)]
struct Measurements {
    /// Comments that say which ranks these are.
    heading: String,
    /// The job's own costs, in the order of the table.
    given: Vec<u32>,
    core: CoreRates,
    /// The name of the pair's transport.
    transport: String,
    /// `None` if no cost belongs to that transport alone.
    pair: Option<PairTimes>,
}

/// Runs the jobs, each with the arguments `words` of `mpirun`, and prints the file.
pub fn main(words: &[OsString]) -> Result<ExitCode> {
    let first = run_job(words, &[])?;
    let mut jobs = Vec::new();
    if first.transport.contains('+') && !first.transport.contains(' ') {
        for transport in first.transport.split('+') {
            jobs.push(run_job(words, &["--only", transport])?);
        }
    }
    let jobs = if jobs.is_empty() { slice::from_ref(&first) } else { &jobs };
    for Measurements { transport, .. } in jobs.iter().filter(|it| it.pair.is_none()) {
        eprintln!("k2mpi: {transport} is not measured, since these ranks are not neighbours on it");
    }

    let mut given = Costs::default();
    given.entries().zip(&first.given).for_each(|((.., cost), &value)| *cost = value);
    let pairs = Vec::from_iter(jobs.iter().filter_map(|it| it.pair));
    let Fit { mut costs, measured } = Fit::new(given, first.core, &pairs);
    let mut text = format!("{HEADER}\n{}", first.heading);
    for (name, _, value) in costs.entries() {
        let source = if measured.contains(&name) { "measured" } else { "as given" };
        text += &format!("{:<34} # {source}\n", format!("{name} = {value}"));
    }
    crate::print(text).map(|()| ExitCode::SUCCESS)
}

fn run_job(words: &[OsString], more: &[&str]) -> Result<Measurements> {
    let mut mpirun = Command::new(k2mpi_launch::own_binary()?);
    mpirun.arg("run").args(words).args(more).stderr(Stdio::inherit());
    let output = mpirun.output().context("cannot start mpirun")?;
    anyhow::ensure!(output.status.success(), "the job that measures the costs has failed");
    // Options such as --tag-output put text before it.
    let text = String::from_utf8_lossy(&output.stdout);
    let found = text.lines().find_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok());
    found.context("the job's output is missing: leave out the options that redirect it")
}

/// Both ranks of the `pair` call this, and rank 0 prints the measurements.
pub fn measure(mpi: Mpi, pair: &Pair, heading: String) -> MpiResult<()> {
    let peer = Peer(pair.peer as u32);
    let name = mpi.route(peer).map_or("nothing", |route| route.attr.name);
    // The other rank's name for it, and its route back, may differ.
    let transport = transport(mpi, peer, name);
    let times = match pair.agree(transport.is_some())? {
        true => Some((calls(pair)?, pair.ping_pong(SHORT_MESSAGE)?, rate(mpi, pair, name)?)),
        false => None,
    };
    if !pair.is_rank_0() {
        return Ok(());
    }
    let times = transport.zip(times).map(|(transport, ([send_ns, receive_ns], one_way, rate))| {
        PairTimes { transport, send_ns, receive_ns, one_way_ns: one_way * 1e9, rate }
    });
    let measurements = Measurements {
        heading,
        given: mpi.config().costs.clone().entries().map(|(.., value)| *value).collect(),
        core: core_rates(pair.least_time)?,
        transport: name.into(),
        pair: times,
    };
    println!("{}", serde_json::json!(measurements));
    Ok(())
}

fn transport(mpi: Mpi, peer: Peer, name: &str) -> Option<Transport> {
    let on_fabric = || {
        let network = mpi.runtime().network()?;
        let rails = network.rails(network.host_of(mpi.me())?, network.host_of(peer)?);
        let mut rails = rails.map(|rail| Vec::from_iter(rail.links()));
        let links = rails.next().filter(|_| rails.next().is_none())?;
        Some((network.links[links[0]].rate, links.len() as u32))
    };
    match (name, on_fabric()) {
        ("sm", _) => Some(Transport::Sm),
        ("tcp", _) => Some(Transport::Tcp),
        ("hlink", Some((line_rate, 1))) => Some(Transport::Hyperlink { line_rate }),
        ("srio", Some((line_rate, links))) => Some(Transport::Srio { line_rate, links }),
        _ => None,
    }
}

/// The nanoseconds of a call that sends a short message, and of one that finds it waiting. The quickest
/// burst counts, since a slower one was interrupted or had to wait.
fn calls(pair: &Pair) -> MpiResult<[f64; 2]> {
    let Pair { world, peer, .. } = pair;
    let (mut message, mut least) = ([0_u8; SHORT_MESSAGE], [Duration::MAX; 2]);
    pair.time(|| {
        for is_receiving in [!pair.is_rank_0(), pair.is_rank_0()] {
            if is_receiving {
                thread::sleep(Duration::from_millis(1));
            }
            let start = Instant::now();
            (0..BURST).try_for_each(|_| match is_receiving {
                true => world.receive(&mut message[..], *peer, 0).map(drop),
                false => world.send(&message[..], *peer, 0),
            })?;
            let least = &mut least[usize::from(is_receiving)];
            *least = start.elapsed().min(*least);
            // Both ranks start the next burst's pause together.
            pair.agree(true)?;
        }
        Ok(())
    })?;
    Ok(least.map(|time| time.as_secs_f64() * 1e9 / f64::from(BURST)))
}

/// The MB/s of long messages. On the fabric they must move by RDMA, or it would be the cores' rate.
fn rate(mpi: Mpi, pair: &Pair, transport: &str) -> MpiResult<Option<f64>> {
    let rate = |seconds| Some(LONG_MESSAGE as f64 / seconds / 1e6);
    if ["sm", "tcp"].contains(&transport) {
        return pair.ping_pong(LONG_MESSAGE).map(rate);
    }
    let memory = mpi.with_engine(|engine| engine.allocate(LONG_MESSAGE));
    let Some(memory) = pair.agree(memory.is_some())?.then_some(memory).flatten() else {
        return Ok(None);
    };
    // SAFETY: the memory is that long, and nothing else uses it before the rank ends.
    let buffer = unsafe {
        memory.write_bytes(1, LONG_MESSAGE);
        slice::from_raw_parts_mut(memory.as_ptr(), LONG_MESSAGE)
    };
    pair.ping_pong_with(buffer).map(rate)
}

fn core_rates(least_time: Duration) -> MpiResult<CoreRates> {
    let rate = |work: &mut dyn FnMut() -> MpiResult<()>| {
        let (start, mut least) = (Instant::now(), Duration::MAX);
        // The first pass also maps the pages.
        for _ in (0..).take_while(|&pass| pass < 2 || start.elapsed() < least_time) {
            let start = Instant::now();
            work()?;
            least = least.min(start.elapsed());
        }
        MpiResult::Ok(UNCACHED_BYTES as f64 / least.as_secs_f64() / 1e6)
    };
    let (from, mut to) = (vec![1.0_f64; UNCACHED_BYTES / 8], vec![0.0; UNCACHED_BYTES / 8]);
    let bytes = vec![1_u8; UNCACHED_BYTES];
    Ok(CoreRates {
        copy_rate: rate(&mut || {
            black_box(&mut to).copy_from_slice(&from);
            Ok(())
        })?,
        checksum_rate: rate(&mut || {
            black_box(k2mpi_btl::ring::checksum(0, black_box(&bytes)));
            Ok(())
        })?,
        reduce_rate: rate(&mut || reduce_local(&from, &mut to, Op::Sum))?,
    })
}
