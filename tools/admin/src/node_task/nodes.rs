//! The tool's side: asking several nodes at once.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write, stdin, stdout};
use std::process::{Child, ChildStdout, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use k2mpi_core::ThreadLevel;
use k2mpi_params::Params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Channel;
use k2mpi_launch::site;

/// Starts the line on which a rank hands in a reply. Its number follows.
const MARK: &str = "k2mpi-reply";

/// A line for each of some nodes.
type Lines = BTreeMap<usize, String>;

/// Nodes, numbered from 0 in the order given. Dropping them ends their work, and waits for that.
pub enum Nodes {
    Threads(Vec<Channel>, Vec<JoinHandle<()>>),
    /// `mpirun`, whose first rank reads the requests.
    Job(Child, BufReader<ChildStdout>),
}

impl Nodes {
    /// This machine alone, which goes by the name `host`.
    pub fn here(params: &Params, host: &str) -> Self {
        let (params, host) = (params.clone(), host.to_owned());
        Self::threads([move |channel: &mut _| super::serve_host(&params, &host, channel)])
    }

    /// Boards, which `mpirun` reaches with its `options`.
    pub fn on_hosts(hosts: &[&str], options: &[&OsStr]) -> Result<Self> {
        let own = ["--stdin", "0", "--mca", "btl", "self"].map(OsStr::new);
        let mut job = site::on_each(hosts, &[options, &own].concat(), &["node-task"])?;
        let mut job = job.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = job.stdout.take().expect("it is piped");
        Ok(Self::Job(job, BufReader::new(output)))
    }

    /// Every node of a virtual cluster.
    #[cfg(feature = "sim")]
    pub fn of_cluster(simulation: &k2mpi_sim::Simulation) -> Self {
        use k2mpi_sim::Boards;
        Self::threads(simulation.topology.node_ids().map(|node| {
            let (bus, board, lock_file) =
                (simulation.bus(node), simulation.settings(), simulation.lock_file(node));
            move |channel: &mut Channel| {
                let node = super::Node { bus, board, lock_file, linux: None, service: None };
                node.serve(channel.request()?, channel)
            }
        }))
    }

    fn threads<S>(servers: impl IntoIterator<Item = S>) -> Self
    where
        S: FnOnce(&mut Channel) -> Result<()> + Send + 'static,
    {
        let start = |serve: S| {
            let [near, mut far] = Channel::pair();
            let work = move || serve(&mut far).unwrap_or_else(|cause| far.refuse(&cause));
            (near, thread::spawn(work))
        };
        let (channels, threads) = servers.into_iter().map(start).unzip();
        Self::Threads(channels, threads)
    }

    /// Gives some nodes a request each, which they work on at the same time, and awaits the replies.
    /// A node that has refused one must not be asked again.
    pub fn ask<A: DeserializeOwned>(
        &mut self,
        requests: impl IntoIterator<Item = (usize, impl Serialize)>,
    ) -> BTreeMap<usize, Result<A>> {
        let encode = |(node, request)| (node, serde_json::json!(request).to_string());
        let requests: Lines = requests.into_iter().map(encode).collect();
        let replies = self.exchange(&requests);
        let decode = |node| match serde_json::from_str::<Result<A, String>>(replies.get(node)?) {
            Ok(reply) => Some(reply.map_err(anyhow::Error::msg)),
            Err(_) => Some(Err(anyhow!("it has another version of k2mpi"))),
        };
        let silence = || Err(anyhow!("it gave no report{}{SILENCE}", super::REMEDY));
        requests.keys().map(|node| (*node, decode(node).unwrap_or_else(silence))).collect()
    }

    /// The replies of those that give one.
    fn exchange(&mut self, requests: &Lines) -> Lines {
        match self {
            Self::Threads(channels, _) => {
                // One that has ended has left its reason to be read.
                requests
                    .iter()
                    .for_each(|(&node, line)| _ = channels[node].send_line(line.clone()));
                let reply = |&node: &usize| Some((node, channels[node].receive_line().ok()?));
                requests.keys().filter_map(reply).collect()
            }
            Self::Job(job, output) => {
                // If the job has ended, so has its output.
                _ = job
                    .stdin
                    .as_mut()
                    .map(|input| writeln!(input, "{}", serde_json::json!(requests)));
                let reply = |line: String| {
                    let (node, reply) = line.strip_prefix(MARK)?.trim_start().split_once(' ')?;
                    Some((node.parse().ok()?, reply.to_owned()))
                };
                output
                    .lines()
                    .map_while(Result::ok)
                    .filter_map(reply)
                    .take(requests.len())
                    .collect()
            }
        }
    }
}

const SILENCE: &str = "mend the host that mpirun names above, if any; it must reach them all";

impl Drop for Nodes {
    fn drop(&mut self) {
        match self {
            Self::Threads(channels, threads) => {
                channels.clear();
                threads.drain(..).for_each(|thread| _ = thread.join());
            }
            // This closes its input first.
            Self::Job(job, _) => _ = job.wait(),
        }
    }
}

/// Has `own`, which is one node, answer the requests for this rank until the first rank's input ends.
pub fn be_rank(mut own: Nodes) -> Result<()> {
    let failure = |error| anyhow!("{error}");
    // SAFETY: the handle stays on this thread.
    let mpi = unsafe { k2mpi_runtime::start(ThreadLevel::Funneled) }.map_err(failure)?;
    let rank = mpi.identity().rank as usize;
    loop {
        let line = if rank == 0 { stdin().lines().next().transpose()? } else { None };
        let all = mpi.runtime().modex(line.unwrap_or_default().as_bytes()).map_err(failure)?;
        if all[0].is_empty() {
            drop(own);
            return mpi.finalize().map_err(failure);
        }
        if let Some(request) = serde_json::from_slice::<Lines>(&all[0])?.remove(&rank) {
            let reply = own.exchange(&[(0, request)].into()).remove(&0);
            writeln!(
                stdout(),
                "{MARK} {rank} {}",
                reply.as_deref().unwrap_or("{\"Err\":\"it failed\"}")
            )?;
        }
    }
}
