//! Work that `doctor` and `topo discover` have done on many nodes, a step at a time.
//!
//! The tool asks through [`Nodes`]. Each virtual node answers from a thread, and each board from the
//! rank of a job that leaves the fabric alone. Where the resident service runs, that rank passes the
//! requests on to it: the service owns the node, and may map what only root may.

mod channel;
mod nodes;
pub mod service;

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
pub use channel::Channel;
use k2mpi_launch::site;
pub use nodes::Nodes;

/// The request that starts a piece of work.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Check the devices as the user finds them. Only boards are asked.
    Inspect,
    Examine(Option<doctor::Echo>),
    /// Try the order of SRIO's writes, with this many inboxes for other nodes'.
    TrySrio(usize),
    Survey,
}

/// A node's hardware, for the length of a conversation.
pub struct Node<'a, B> {
    pub bus: B,
    pub board: Board,
    pub lock_file: LockFile,
    /// The kernel and the memory that it gave, unless the tool holds the model itself.
    pub linux: Option<(System, ArenaLocation)>,
    /// The hold on the node, if this process is its service.
    pub service: Option<&'a Mutex<NodeSession>>,
}

impl<B: Bus + Clone + Send + Sync + 'static> Node<'_, B> {
    /// Runs `work` while no job starts here, and the service keeps off the registers.
    pub fn exclusively<T>(
        &self,
        work: impl FnOnce(Option<&mut NodeSession>) -> Result<T>,
    ) -> Result<T> {
        let mut service = self.service.map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        self.lock_file.exclusively(|| work(service.as_deref_mut()))
    }

    /// Does `task`, and those that follow it until the channel closes.
    pub fn serve(&self, mut task: Task, channel: &mut Channel) -> Result<()> {
        loop {
            match task {
                Task::Inspect => anyhow::bail!("only a host's own rank can inspect it"),
                Task::Examine(echo) => channel.reply(doctor::Exam::of(self, echo)?)?,
                Task::TrySrio(inboxes) => doctor::try_srio(self, inboxes, channel)?,
                Task::Survey => topo::survey(self, channel)?,
            }
            task = channel.request()?;
        }
    }
}

#[derive(Args)]
pub struct Arguments {
    #[arg(long)]
    node: String,
}

/// Is one host's rank, for [`Nodes::on_hosts`].
pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    nodes::be_rank(Nodes::here(&site::params(None)?, &arguments.node)).map(|()| ExitCode::SUCCESS)
}

/// Answers for this machine, which the job calls `host`.
fn serve_host(params: &Params, host: &str, channel: &mut Channel) -> Result<()> {
    let system = k2mpi_node::open_system(params, host)?;
    let mut task = channel.request()?;
    if let Task::Inspect = task {
        let has_service = service::connect(&system)?.is_some();
        channel.reply(doctor::inspect(&system, params, has_service))?;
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
    let node = Node {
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

/// Sets off what to do, in a node's refusal.
pub const REMEDY: &str = "; to do: ";

fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().map(hardware::Error::remedy) {
        Some(remedy) => anyhow::anyhow!("{error:#}{REMEDY}{remedy}"),
        None => error,
    }
}
