//! The modelled endpoints of a job: the options that say what they stream and record, and the
//! thread of `mpirun` that moves their streams on.

use std::fs::File;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use k2mpi_model::{Cluster, ENDPOINT_CHANNELS, Streams};
use k2mpi_params::Value;
use k2mpi_topology::Topology;

use crate::Simulation;

/// How long the thread sleeps when no channel has anything to send.
const POLL_PERIOD: Duration = Duration::from_micros(500);
/// How long it leaves the model's lock to the ranks after each step.
const STEP_PAUSE: Duration = Duration::from_micros(20);

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Virtual SoCs")]
#[group(skip)]
pub struct Options {
    /// Have a channel of an endpoint (0 unless given) stream FILE, not words that count up
    #[arg(long, value_name = "ENDPOINT[:CHANNEL],FILE", requires = "virtual")]
    sim_stream: Vec<EndpointFile>,
    /// Have each channel produce BYTES a second, and drop the blocks that find no free buffer
    #[arg(long, value_name = "BYTES", requires = "virtual", value_parser = rate)]
    sim_stream_rate: Option<NonZeroU64>,
    /// Write a line to FILE for each write, read and doorbell that an endpoint is sent
    #[arg(long, value_name = "ENDPOINT,FILE", requires = "virtual")]
    sim_record: Vec<EndpointFile>,
}

fn rate(text: &str) -> Result<NonZeroU64> {
    let bytes = usize::parse(text).ok().and_then(|it| NonZeroU64::new(it as u64));
    bytes.context("a rate is a number of bytes a second, such as 4096, 64k or 2m")
}

#[derive(Clone)]
struct EndpointFile {
    endpoint: String,
    channel: Option<usize>,
    path: PathBuf,
}

impl FromStr for EndpointFile {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once(',').filter(|(_, path)| !path.is_empty());
        let (name, path) = parts.context("name an endpoint and a file, as in fpga,samples.bin")?;
        let (name, channel) = name.split_once(':').map_or((name, None), |it| (it.0, Some(it.1)));
        let number = |text: &str| {
            let number = text.trim().parse().ok().filter(|&it| it < ENDPOINT_CHANNELS);
            let last = ENDPOINT_CHANNELS - 1;
            number.with_context(|| format!("a channel is from 0 to {last}, not \"{text}\""))
        };
        let channel = channel.map(number).transpose()?;
        Ok(Self { endpoint: name.trim().to_owned(), channel, path: path.into() })
    }
}

impl EndpointFile {
    /// The endpoint's place in the topology, and so in the model.
    fn find(&self, topology: &Topology) -> Result<usize> {
        let names = Vec::from_iter(topology.endpoints().iter().map(|it| it.name.as_str()));
        match names.iter().position(|&name| name == self.endpoint) {
            Some(place) => Ok(place),
            None if names.is_empty() => bail!("the topology has no endpoints"),
            None => bail!("no endpoint is called {}, only {}", self.endpoint, names.join(", ")),
        }
    }
}

impl Options {
    /// Those of a spawned job. The first job has the files, but either may serve the other channels.
    pub fn keep_for_spawning(&mut self) {
        *self = Self { sim_stream_rate: self.sim_stream_rate, ..Self::default() };
    }

    fn streams(&self, topology: &Topology, nodes: Vec<usize>) -> Result<Streams> {
        let mut streams = Streams { rate: self.sim_stream_rate, nodes, ..Streams::default() };
        for stream @ EndpointFile { endpoint, channel, path } in &self.sim_stream {
            let (place, channel) = (stream.find(topology)?, channel.unwrap_or(0));
            let cannot_read = || format!("cannot read {}", path.display());
            // Before it is opened, since opening a pipe may block.
            let is_file = path.metadata().with_context(cannot_read)?.is_file();
            ensure!(is_file, "{} is not a regular file", path.display());
            let file = File::open(path).with_context(cannot_read)?;
            let earlier = streams.files.insert((place, channel), file);
            ensure!(earlier.is_none(), "channel {channel} of {endpoint} is given two files");
        }
        Ok(streams)
    }

    /// Checks all the records before any replaces a file.
    fn check_records(&self, topology: &Topology) -> Result<()> {
        for (earlier, record) in self.sim_record.iter().enumerate() {
            let EndpointFile { endpoint, channel, path } = record;
            record.find(topology)?;
            ensure!(channel.is_none(), "a record is of all {endpoint}, not of one channel");
            for other in &self.sim_record[..earlier] {
                ensure!(other.endpoint != *endpoint, "{endpoint} is given two files");
                ensure!(other.path != *path, "{} is given two endpoints", path.display());
            }
            let real = path.canonicalize().ok();
            let is_streamed = self.sim_stream.iter().any(|it| it.path.canonicalize().ok() == real);
            ensure!(!is_streamed, "{} is being streamed, and would be lost", path.display());
        }
        Ok(())
    }
}

/// The thread that moves the streams on, and the records. Dropping it ends them.
pub struct EndpointRunner {
    cluster: Cluster,
    recorded: Vec<String>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl EndpointRunner {
    /// Serves the channels that ranks on `nodes` set up. `fail` is called if a file cannot be read.
    pub fn start(
        Simulation { topology, cluster, .. }: &Simulation,
        options: &Options,
        nodes: Vec<usize>,
        fail: impl FnOnce(anyhow::Error) + Send + 'static,
    ) -> Result<Self> {
        let streams = options.streams(topology, nodes).context("--sim-stream")?;
        options.check_records(topology).context("--sim-record")?;
        let mut this = Self { cluster: cluster.clone(), recorded: Vec::new(), thread: None };
        if topology.endpoints().is_empty() {
            ensure!(streams.rate.is_none(), "--sim-stream-rate: the topology has no endpoints");
            return Ok(this);
        }
        if let Err((place, channel)) = cluster.claim_streams(&streams) {
            let name = &topology.endpoints()[place].name;
            bail!("--sim-stream: another job has given channel {channel} of {name} a file");
        }
        for EndpointFile { endpoint, path, .. } in &options.sim_record {
            cluster.start_record(endpoint, path)?;
            this.recorded.push(endpoint.clone());
        }
        let (cluster, (running, ended)) = (cluster.clone(), mpsc::channel());
        let thread = thread::Builder::new().name("endpoints".to_owned()).spawn(move || {
            let mut pause = POLL_PERIOD;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                match cluster.run_endpoints(&streams).context("--sim-stream: cannot read a file") {
                    Ok(has_sent) => pause = if has_sent { STEP_PAUSE } else { POLL_PERIOD },
                    Err(cause) => return fail(cause),
                }
            }
        })?;
        this.thread = Some((running, thread));
        Ok(this)
    }

    /// Fails if a record is not whole.
    pub fn stop(mut self) -> Result<()> {
        self.end()
    }

    fn end(&mut self) -> Result<()> {
        if let Some((running, thread)) = self.thread.take() {
            drop(running);
            let _ = thread.join();
        }
        self.cluster.release_streams();
        let ends = Vec::from_iter(self.recorded.drain(..).map(|it| self.cluster.end_record(&it)));
        Ok(ends.into_iter().collect::<Result<(), _>>()?)
    }
}

impl Drop for EndpointRunner {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
