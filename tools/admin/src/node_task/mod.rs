//! Request/reply calls from a tool (`doctor`, `topo discover`) to many nodes at once.
//!
//! The tool calls `Nodes::ask`. A virtual node is served by a thread of the tool. A board is
//! served by one rank of an `mpirun` job that does not use the fabric. If the board runs the
//! resident service, the rank forwards each request to it, because the service owns the node and
//! can map registers that only root may.
//!
//! ```text
//! tool                     rank 0            rank N               service on N's board
//!  |-- {N: request, ..} ---->|                 |                        |
//!  |    on mpirun's stdin    |---- modex ----->|                        |
//!  |                         |                 |-- request, by socket ->|
//!  |                         |                 |<------- reply ---------|
//!  |<-- "k2mpi-reply N reply" on stdout -------|                        |
//! ```
//!
//! Requests and replies are lines of JSON. The first request is a `Task`, which may lead to
//! further requests of its own type. `setup` must work on boards where MPI cannot start yet, so it
//! passes its one request in the environment, and shares only the reply lines.

mod channel;
mod nodes;
pub(crate) mod service;

use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use clap::Args;
use k2mpi_bus::Bus;
use k2mpi_k2h::Board;
use k2mpi_linux_k2h::{self as hardware, ArenaLocation, System};
use k2mpi_node::LockFile;
use k2mpi_node::{NodeHandle, NodeSession, Role};
use k2mpi_params::Params;
use serde::{Deserialize, Serialize};

use crate::doctor;
use crate::topo;
pub(crate) use channel::TaskChannel;
use k2mpi_launch::site;
pub(crate) use nodes::Nodes;
pub(crate) use nodes::{print_reply, read_replies};

/// The first request of an exchange.
#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    /// Check that the user can open the devices. Sent only to boards.
    CheckDevices,
    /// Read the fabric's state, and run the local self-tests.
    Probe(Option<doctor::Echo>),
    /// Test SRIO's write order, opening this many inboxes for other nodes to write to.
    TestSrio(usize),
    /// Find out where each port leads.
    Discover,
}

/// The hardware of the node that is serving tasks.
pub(crate) struct LocalNode<'a, B> {
    pub bus: B,
    pub board: Board,
    pub lock_file: LockFile,
    /// The kernel's devices and DMA memory. `None` if the tool drives the model directly.
    pub linux: Option<(System, ArenaLocation)>,
    /// The service's session, if this process is the node's service.
    pub service: Option<&'a Mutex<NodeSession>>,
}

impl<B: Bus + Clone + Send + Sync + 'static> LocalNode<'_, B> {
    /// Runs `work` while jobs cannot start on the node and the service's monitor loop is paused.
    pub fn exclusively<T>(
        &self,
        work: impl FnOnce(Option<&mut NodeSession>) -> Result<T>,
    ) -> Result<T> {
        let mut service = self.service.map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        self.lock_file.exclusively(|| work(service.as_deref_mut()))
    }

    /// Serves `task`, and then further tasks until the channel closes.
    pub fn serve(&self, mut task: Task, channel: &mut TaskChannel) -> Result<()> {
        loop {
            match task {
                Task::CheckDevices => anyhow::bail!("only a host's own rank can inspect it"),
                Task::Probe(echo) => channel.reply(doctor::Probe::of(self, echo)?)?,
                Task::TestSrio(inboxes) => doctor::test_srio_on_node(self, inboxes, channel)?,
                Task::Discover => topo::discover_node(self, channel)?,
            }
            task = channel.request()?;
        }
    }
}

/// The arguments of `k2mpi node-task`.
#[derive(Args)]
pub struct Arguments {
    #[arg(long)]
    node: String,
}

/// `k2mpi node-task`: the rank that `Nodes::on_hosts` starts on each board.
pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    nodes::serve_as_rank(Nodes::here(&site::params(None)?, &arguments.node))
        .map(|()| ExitCode::SUCCESS)
}

/// Serves tasks for this machine, which the job knows as `host`.
fn serve_host(params: &Params, host: &str, channel: &mut TaskChannel) -> Result<()> {
    let system = k2mpi_node::open_system(params, host)?;
    let mut task = channel.request()?;
    if let Task::CheckDevices = task {
        let has_service = service::connect(&system)?.is_some();
        channel.reply(doctor::check_devices(&system, params, has_service))?;
        task = channel.request()?;
    }
    ensure!(system.is_k2h(), NO_K2H);
    let _lock = k2mpi_node::exclude_other_tools(&system)?.with_context(|| {
        format!("another doctor or topo discover is using the node{REMEDY}try again when it ends")
    })?;
    if let Some(mut service) = service::connect(&system)? {
        let mut request = serde_json::to_string(&task)?;
        loop {
            let reply = service.send_line(request).and_then(|()| service.receive_line());
            channel.send_line(reply.context("cannot ask the k2mpi service")?)?;
            request = channel.receive_line()?;
        }
    }
    let handle = NodeHandle::open(params, host, Role::Owner).map_err(with_remedy)?;
    let handle = handle.context(NO_K2H)?;
    let board = handle.config.as_ref().map(|config| Ok(config.board.clone()));
    let node = LocalNode {
        bus: handle.bus.clone(),
        board: board.unwrap_or_else(|| k2mpi_node::board_settings(params))?,
        lock_file: handle.lock_file.clone(),
        linux: Some((system, handle.arena.clone())),
        service: None,
    };
    let outcome = node.serve(task, channel);
    drop(handle);
    outcome
}

const NO_K2H: &str = "this machine is not a K2H";

/// In a node's error message, separates the cause from the remedy.
pub(crate) const REMEDY: &str = "; to do: ";

fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().map(hardware::Error::remedy) {
        Some(remedy) => anyhow::anyhow!("{error:#}{REMEDY}{remedy}"),
        None => error,
    }
}
