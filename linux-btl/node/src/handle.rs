//! Opening this machine's node, and attaching to it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use k2mpi_linux_k2h::{Arena, ArenaLocation, MmioBlock, Soc};
use k2mpi_params::Params;

use crate::monitor::Schedule;
use crate::{Assignment, Attachment, LockFile, NodeConfig, NodeSession, run_dir, settings};

/// How long a process that has detached may take to unmap the arena.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// How much of the node a process needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Maps every register block, so that it can bring the ports up and monitor them.
    Owner,
    /// Does the same if its permissions allow. Otherwise it is a Client of the current Owner.
    Standby,
    /// Maps only the blocks that move data, and needs the node to have an Owner.
    Client,
}

/// The node, mapped but not yet attached to. No other process can open the node while a handle
/// exists, so keep it briefly.
pub struct NodeHandle {
    /// The node's hardware.
    pub bus: Soc,
    /// Shows which processes are using the node.
    pub lock_file: LockFile,
    /// How those processes have configured the node. `None` if there are none.
    pub config: Option<NodeConfig>,
    /// Where the node's DMA memory is.
    pub arena: ArenaLocation,
    folder: PathBuf,
    may_own: bool,
    _folder_lock: File,
}

impl NodeHandle {
    /// Maps the node that the job calls `host`. Returns `None` if this machine is not a K2H.
    pub fn open(params: &Params, host: &str, role: Role) -> Result<Option<Self>> {
        let system = settings::open_system(params, host)?;
        if !system.is_k2h() {
            return Ok(None);
        }
        let folder = run_dir::create(&system)?;
        let _folder_lock = run_dir::lock(&folder)?;
        let lock_file = LockFile::open(&system)?;
        let config = lock_file.user()?.map(|_| NodeConfig::read(&folder)).transpose()?;

        // A mapping keeps the arena allocated, so `allocation` need only last until `Soc::open`.
        let allocation;
        let arena = match &config {
            Some(config) => config.arena.clone(),
            None if role == Role::Client => {
                bail!("nothing owns {host}; run `k2mpi provision --serve` there")
            }
            None => {
                if let Ok(stale) = NodeConfig::read(&folder) {
                    stale.arena.await_release(&system, RELEASE_TIMEOUT);
                }
                allocation = Arena::take(&system, params.k2h_memory.as_ref())?
                    .with_pool(&system, params.k2h_pool_limit);
                allocation.location().clone()
            }
        };
        let as_owner = || Soc::open(&system, MmioBlock::of_owner(), &arena).map(|bus| (bus, true));
        let as_client = |config| {
            Soc::open(&system, client_blocks(params, config), &arena).map(|bus| (bus, false))
        };
        let (bus, may_own) = match (role, &config) {
            (Role::Client, Some(config)) => as_client(config),
            (Role::Standby, Some(config)) => as_owner().or_else(|_| as_client(config)),
            _ => as_owner(),
        }?;
        Ok(Some(Self { bus, lock_file, config, arena, folder, may_own, _folder_lock }))
    }

    /// Becomes one of the node's users.
    ///
    /// If the node has users already, their configuration stands, and `wanted` must agree with it.
    /// Otherwise this process configures the node from `wanted` and `params`. Without `wanted`, the
    /// node is named `host` and has no topology file.
    pub fn attach(
        self,
        wanted: Option<Assignment>,
        params: &Params,
        host: &str,
    ) -> Result<NodeSession> {
        let config = match (self.config, wanted) {
            (Some(config), Some(wanted)) if config.assignment.stamp() != wanted.stamp() => {
                let (process, held) = (self.lock_file.user()?.unwrap_or(0), config.assignment);
                bail!(
                    "process {process} is using this node as {held}, not as {wanted}; \
                     give both the same topology file, and restart it"
                )
            }
            (Some(config), _) => config,
            (None, wanted) => {
                let unplanned = || Assignment::unplanned(host, params.k2h_hyperlink_megabaud);
                let config = NodeConfig {
                    assignment: wanted.unwrap_or_else(unplanned),
                    board: settings::board_settings(params)?,
                    arena: self.arena,
                    since: SystemTime::now(),
                };
                config.write(&self.folder)?;
                config
            }
        };
        let (plan, board) = (config.assignment.plan.clone(), config.board.clone());
        let attachment = Attachment::new(self.bus, plan, board, self.lock_file, self.may_own)?;
        Ok(NodeSession {
            attachment,
            config,
            job: None,
            idle_marks: OnceLock::new(),
            schedule: Schedule::new(),
        })
    }
}

/// The register blocks and windows of the BTLs that a Client may use.
fn client_blocks(params: &Params, config: &NodeConfig) -> impl Iterator<Item = MmioBlock> + use<> {
    let plan = &config.assignment.plan;
    let hlink = plan.hyperlink.is_some() && params.btl.allows("hlink");
    let srio = plan.srio.is_some() && params.btl.allows("srio") && !params.btl_srio_mport;
    let hyperlink = MmioBlock::HYPERLINK.into_iter().filter(move |_| hlink);
    MmioBlock::SRIO.into_iter().filter(move |_| srio).chain(hyperlink)
}
