//! Getting at this machine's node.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use k2mpi_linux_k2h::{self as hardware, Arena, ArenaSite, Block, System};

use super::record::open_shared;
use super::{Assignment, Record, Residence, Soc, settings};
use crate::owner::{Ledger, Page, Tenancy};
use k2mpi_params::mca::Params;

/// Where a node's users meet.
const FOLDER: &str = "run/k2mpi";

/// How long a process that has left the node may take to unmap its memory.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a process needs of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Every block.
    Owner,
    /// Every block if it may have them, or else an owner to rely on.
    Deputy,
    /// The links, and an owner to rely on.
    Lodger,
}

/// The node, mapped. Nobody else comes while this value lasts, so keep it briefly.
pub struct Premises {
    /// Its hardware.
    pub bus: Soc,
    /// Who is using it.
    pub page: Page,
    /// How they have set it up, if there are any.
    pub record: Option<Record>,
    /// Where its DMA memory is.
    pub arena: ArenaSite,
    folder: PathBuf,
    may_own: bool,
    _turn: File,
}

impl Premises {
    /// `None` if the machine is not a K2H. `host` is what the job calls it.
    pub fn open(params: &Params, host: &str, role: Role) -> Result<Option<Self>> {
        let system = settings::system(params, host)?;
        if !system.is_k2h() {
            return Ok(None);
        }
        let folder = system.path(FOLDER);
        let turn = take_turn(&folder)?;
        let page = open_ledger(&system)?.page(0);
        let record = live_record(&page, &folder, role, host)?;

        // Whoever maps the arena keeps it, so the one who took it need not.
        let taken;
        let arena = match record.as_ref().map(|record| &record.arena) {
            Some(site) => site,
            None => {
                if let Ok(former) = Record::read(&folder) {
                    former.arena.await_release(&system, RELEASE_TIMEOUT);
                }
                taken = Arena::take(&system, params.k2h_memory.as_ref())?;
                taken.site()
            }
        };
        let as_owner = || Soc::open(&system, Block::of_owner(), arena);
        let (soc, may_own) = match (role, &record) {
            (Role::Lodger, Some(record)) => (as_lodger(&system, params, record, arena)?, false),
            (Role::Deputy, Some(record)) => match as_owner() {
                Ok(soc) => (soc, true),
                Err(_) => (as_lodger(&system, params, record, arena)?, false),
            },
            _ => (as_owner()?, true),
        };
        let (bus, arena) = (soc, arena.clone());
        Ok(Some(Self { bus, page, record, arena, folder, may_own, _turn: turn }))
    }

    /// Stays, with the node as its users have it, or if it has none, as `wish` and `params` say.
    /// Without a wish it is then `host`, with no topology file.
    pub fn move_in(
        self,
        wish: Option<Assignment>,
        params: &Params,
        host: &str,
    ) -> Result<Residence> {
        let record = match (self.record, wish) {
            (Some(Record { assignment: held, .. }), Some(wish)) if held.stamp() != wish.stamp() => {
                let process = self.page.user()?.unwrap_or_default();
                bail!(
                    "process {process} is using this node as {held}, not as {wish}; \
                     give both the same topology file, and restart it"
                )
            }
            (Some(record), _) => record,
            (None, wish) => {
                let unplanned = || Assignment::unplanned(host, params.k2h_hyperlink_megabaud);
                let record = Record {
                    assignment: wish.unwrap_or_else(unplanned),
                    board: settings::board(params)?,
                    arena: self.arena,
                    since: SystemTime::now(),
                };
                record.write(&self.folder)?;
                record
            }
        };
        let (plan, board) = (record.assignment.plan.clone(), record.board.clone());
        let begin = if self.may_own { Tenancy::begin } else { Tenancy::begin_as_guest };
        Ok(Residence::new(begin(self.bus, plan, board, self.page)?, record))
    }
}

/// Opens the ledger of a node, whose page is 0. A process must not have it open twice.
pub fn open_ledger(system: &System) -> Result<Ledger> {
    make_folder(&system.path(FOLDER))?;
    let path = system.path(FOLDER).join("ledger");
    let file = open_shared(&path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(Ledger::of_node(file, system.path(FOLDER).join("jobs")))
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

fn make_folder(folder: &Path) -> Result<()> {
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

fn live_record(page: &Page, folder: &Path, role: Role, host: &str) -> Result<Option<Record>> {
    match page.user()? {
        Some(_) => Record::read(folder).map(Some),
        None if role == Role::Lodger => {
            bail!("nothing owns {host}; run `k2mpi provision --serve` there")
        }
        None => Ok(None),
    }
}

fn as_lodger(
    system: &System,
    params: &Params,
    record: &Record,
    arena: &ArenaSite,
) -> Result<Soc, hardware::Error> {
    let plan = &record.assignment.plan;
    let hlink = plan.hyperlink.is_some() && params.btl.allows("hlink");
    let srio = plan.srio.is_some() && params.btl.allows("srio") && !params.btl_srio_mport;
    let hyperlink = Block::HYPERLINK.into_iter().filter(|_| hlink);
    Soc::open(system, Block::SRIO.into_iter().filter(|_| srio).chain(hyperlink), arena)
}
