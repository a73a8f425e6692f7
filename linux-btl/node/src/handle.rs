//! Getting at this machine's node.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use k2mpi_linux_k2h::{self as hardware, Arena, ArenaLocation, MmioBlock, System};

use crate::config::open_shared;
use crate::{Assignment, NodeConfig, NodeSession, Soc, settings};
use crate::{Attachment, LockFile};
use k2mpi_params::Params;

/// Where a node's users meet.
pub(crate) const FOLDER: &str = "run/k2mpi";

/// How long a process that has left the node may take to unmap its memory.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a process needs of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Every block.
    Owner,
    /// Every block if it may have them, or else an owner to rely on.
    Standby,
    /// The links, and an owner to rely on.
    Client,
}

/// The node, mapped. Nobody else comes while this value lasts, so keep it briefly.
pub struct NodeHandle {
    /// Its hardware.
    pub bus: Soc,
    /// Who is using it.
    pub lock_file: LockFile,
    /// How they have set it up, if there are any.
    pub config: Option<NodeConfig>,
    /// Where its DMA memory is.
    pub arena: ArenaLocation,
    folder: PathBuf,
    may_own: bool,
    _turn: File,
}

impl NodeHandle {
    /// `None` if the machine is not a K2H. `host` is what the job calls it.
    pub fn open(params: &Params, host: &str, role: Role) -> Result<Option<Self>> {
        let system = settings::open_system(params, host)?;
        if !system.is_k2h() {
            return Ok(None);
        }
        let folder = system.path(FOLDER);
        let turn = take_turn(&folder)?;
        let lock_file = LockFile::open(&system)?;
        let config = live_config(&lock_file, &folder, role, host)?;

        // Whoever maps the arena keeps it, so the one who took it need not.
        let taken;
        let arena = match config.as_ref().map(|config| &config.arena) {
            Some(location) => location,
            None => {
                if let Ok(former) = NodeConfig::read(&folder) {
                    former.arena.await_release(&system, RELEASE_TIMEOUT);
                }
                taken = Arena::take(&system, params.k2h_memory.as_ref())?;
                taken.location()
            }
        };
        let as_owner = || Soc::open(&system, MmioBlock::of_owner(), arena);
        let (soc, may_own) = match (role, &config) {
            (Role::Client, Some(config)) => (as_client(&system, params, config, arena)?, false),
            (Role::Standby, Some(config)) => match as_owner() {
                Ok(soc) => (soc, true),
                Err(_) => (as_client(&system, params, config, arena)?, false),
            },
            _ => (as_owner()?, true),
        };
        let (bus, arena) = (soc, arena.clone());
        Ok(Some(Self { bus, lock_file, config, arena, folder, may_own, _turn: turn }))
    }

    /// Stays, with the node as its users have it, or if it has none, as `wish` and `params` say.
    /// Without a wish it is then `host`, with no topology file.
    pub fn attach(
        self,
        wish: Option<Assignment>,
        params: &Params,
        host: &str,
    ) -> Result<NodeSession> {
        let config = match (self.config, wish) {
            (Some(NodeConfig { assignment: held, .. }), Some(wish))
                if held.stamp() != wish.stamp() =>
            {
                let process = self.lock_file.user()?.unwrap_or_default();
                bail!(
                    "process {process} is using this node as {held}, not as {wish}; \
                     give both the same topology file, and restart it"
                )
            }
            (Some(config), _) => config,
            (None, wish) => {
                let unplanned = || Assignment::unplanned(host, params.k2h_hyperlink_megabaud);
                let config = NodeConfig {
                    assignment: wish.unwrap_or_else(unplanned),
                    board: settings::board_settings(params)?,
                    arena: self.arena,
                    since: SystemTime::now(),
                };
                config.write(&self.folder)?;
                config
            }
        };
        let (plan, board) = (config.assignment.plan.clone(), config.board.clone());
        let begin = if self.may_own { Attachment::begin } else { Attachment::begin_as_guest };
        Ok(NodeSession::new(begin(self.bus, plan, board, self.lock_file)?, config))
    }
}

/// Keeps other tools that work on many nodes off this one, until the file is closed. `None` if one
/// is here. It does not wait, since two such tools could each hold a node that the other needs.
pub fn exclude_other_tools(system: &System) -> Result<Option<File>> {
    let folder = system.path(FOLDER);
    make_folder(&folder)?;
    let file = open_shared(&folder.join("tool")).with_context(|| refusal(&folder))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.map(|()| Some(file)).with_context(|| refusal(&folder)),
    }
}

pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    let make = || {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o2770))
    };
    if folder.is_dir() { Ok(()) } else { make().with_context(|| refusal(folder)) }
}

/// Waits until nobody else is moving in.
fn take_turn(folder: &Path) -> Result<File> {
    make_folder(folder)?;
    let turn = File::open(folder).and_then(|turn| turn.lock().map(|()| turn));
    turn.with_context(|| refusal(folder))
}

fn refusal(folder: &Path) -> String {
    format!("cannot use {}, which is for the group k2mpi", folder.display())
}

fn live_config(
    lock_file: &LockFile,
    folder: &Path,
    role: Role,
    host: &str,
) -> Result<Option<NodeConfig>> {
    match lock_file.user()? {
        Some(_) => NodeConfig::read(folder).map(Some),
        None if role == Role::Client => {
            bail!("nothing owns {host}; run `k2mpi provision --serve` there")
        }
        None => Ok(None),
    }
}

fn as_client(
    system: &System,
    params: &Params,
    config: &NodeConfig,
    arena: &ArenaLocation,
) -> Result<Soc, hardware::Error> {
    let plan = &config.assignment.plan;
    let hlink = plan.hyperlink.is_some() && params.btl.allows("hlink");
    let srio = plan.srio.is_some() && params.btl.allows("srio") && !params.btl_srio_mport;
    let hyperlink = MmioBlock::HYPERLINK.into_iter().filter(|_| hlink);
    Soc::open(system, MmioBlock::SRIO.into_iter().filter(|_| srio).chain(hyperlink), arena)
}
