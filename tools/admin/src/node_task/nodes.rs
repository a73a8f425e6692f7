//! Sending requests to several nodes at once, and the loop of the rank that receives them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Write, stdin, stdout};
use std::process::{Child, ChildStdout, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use k2mpi_core::ThreadLevel;
use k2mpi_params::Params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TaskChannel;
use k2mpi_launch::site;

/// Marks a reply among the job's output. The rank and the reply follow on the same line.
const MARK: &str = "k2mpi-reply";

/// Requests or replies as JSON, by node index.
type Lines = BTreeMap<usize, String>;

/// Connections to nodes, indexed from 0 in the order given. Dropping this ends their tasks and
/// waits for them.
pub enum Nodes {
    Threads(Vec<TaskChannel>, Vec<JoinHandle<()>>),
    /// An `mpirun` job, whose rank 0 reads the requests.
    Job(Child, BufReader<ChildStdout>),
}

impl Nodes {
    /// Only this machine, under the name `host`.
    pub fn here(params: &Params, host: &str) -> Self {
        let (params, host) = (params.clone(), host.to_owned());
        Self::threads([move |channel: &mut _| super::serve_host(&params, &host, channel)])
    }

    /// The boards `hosts`, through `mpirun` with its `options`.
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
            move |channel: &mut TaskChannel| {
                let node = super::LocalNode { bus, board, lock_file, linux: None, service: None };
                node.serve(channel.request()?, channel)
            }
        }))
    }

    fn threads<S>(servers: impl IntoIterator<Item = S>) -> Self
    where
        S: FnOnce(&mut TaskChannel) -> Result<()> + Send + 'static,
    {
        let start = |serve: S| {
            let [near, mut far] = TaskChannel::pair();
            let work = move || serve(&mut far).unwrap_or_else(|cause| far.reply_error(&cause));
            (near, thread::spawn(work))
        };
        let (channels, threads) = servers.into_iter().map(start).unzip();
        Self::Threads(channels, threads)
    }

    /// Sends each listed node its request, and waits for all the replies. The nodes work
    /// concurrently. A node that has replied with an error must not be asked again.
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
        let no_reply = || Err(anyhow!("it gave no report{}{NO_REPLY}", super::REMEDY));
        requests.keys().map(|node| (*node, decode(node).unwrap_or_else(no_reply))).collect()
    }

    /// Sends the requests. A node that does not reply is missing from the result.
    fn exchange(&mut self, requests: &Lines) -> Lines {
        match self {
            Self::Threads(channels, _) => {
                // A send fails if the thread has ended, but its error reply is then still queued.
                for (&node, line) in requests {
                    _ = channels[node].send_line(line.clone());
                }
                let reply = |&node: &usize| Some((node, channels[node].receive_line().ok()?));
                requests.keys().filter_map(reply).collect()
            }
            Self::Job(job, output) => {
                // A write fails if the job has ended. Its output has then ended too.
                let input = job.stdin.as_mut().expect("it is piped");
                _ = writeln!(input, "{}", serde_json::json!(requests));
                read_replies(output, requests.len())
            }
        }
    }
}

const NO_REPLY: &str = "fix the host that mpirun names above, if any; it must reach them all";

/// Rank side: prints a reply for [`read_replies`].
pub fn print_reply(rank: impl Display, reply: &str) -> Result<()> {
    Ok(writeln!(stdout(), "{MARK} {rank} {reply}")?)
}

/// Tool side: reads a job's output until it ends or has given `count` replies.
pub fn read_replies(output: impl BufRead, count: usize) -> Lines {
    let reply = |line: Vec<u8>| {
        let line = String::from_utf8_lossy(&line);
        let (rank, reply) = line.strip_prefix(MARK)?.trim_start().split_once(' ')?;
        Some((rank.parse().ok()?, reply.to_owned()))
    };
    output.split(b'\n').map_while(Result::ok).filter_map(reply).take(count).collect()
}

impl Drop for Nodes {
    fn drop(&mut self) {
        match self {
            Self::Threads(channels, threads) => {
                channels.clear();
                threads.drain(..).for_each(|thread| _ = thread.join());
            }
            // `wait` closes the job's stdin first, which ends the ranks.
            Self::Job(job, _) => _ = job.wait(),
        }
    }
}

/// Passes this rank's requests to `own`, the local node, until rank 0's stdin ends.
pub fn serve_as_rank(mut own: Nodes) -> Result<()> {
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
            print_reply(rank, reply.as_deref().unwrap_or(r#"{"Err":"it failed"}"#))?;
        }
    }
}
