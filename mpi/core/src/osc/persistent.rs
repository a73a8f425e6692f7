//! Windows whose memory outlives the job.
//!
//! The memory is a [`BackingFile`] on one node, with a *region* for each rank that created the
//! window. One process opens the file. If all the window's ranks are on that node, rank 0 opens it
//! and the others map it, and the window works like any other in shared memory. Otherwise a *window
//! server* is spawned on that node, and executes the active messages to every region.
//!
//! When a later job connects, or there is a server, the regions are not the ranks' own parts. Each
//! region is then a *virtual rank* at the front of the window's private communicator. The real
//! ranks follow with empty parts, and run fences among themselves.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::{iter, ptr};

use zerocopy::{FromBytes, IntoBytes};

use super::memory::Segment;
use super::shm_lock::ShmLocks;
use super::{Flavor, Part, Window};
use crate::{
    BackingFile, Buffer, Comm, ConnectMode, Mode, NodeMemory, Result, WindowRegion, ensure, error,
};

/// The prefix of a persistent window's port name. `NAME@NODE` follows.
const SCHEME: &str = "window:";

/// The extra state of a persistent window.
pub(super) struct Persistence {
    /// The real ranks, with no virtual ranks and no server.
    pub user_comm: Comm,
    /// The region that this rank made, if it made one.
    pub own: Part,
    port: String,
    _server: Option<ServerConnection>,
    _memory: Option<Box<dyn NodeMemory>>,
}

/// A communicator of the window server, as rank 0, and then the window's ranks.
struct ServerConnection(Comm);

/// An open backing file, as one process sees it.
struct Opened {
    regions: Vec<WindowRegion>,
    /// The file's mapping, if this process is on its node.
    memory: Option<Box<dyn NodeMemory>>,
    shm_locks: Option<Segment>,
}

impl Window {
    /// As [`Window::allocate`], but the memory persists under `name` on `node`, which defaults to
    /// rank 0's. All ranks must give the same name and node. A rank on another node has no address
    /// for its part.
    pub fn allocate_persistent(
        comm: &Comm,
        (size, unit): (usize, u64),
        (name, node): (&str, Option<&str>),
    ) -> Result<Self> {
        super::check_creation(comm, unit)?;
        let own = format!("{name}@{}", node.unwrap_or_default());
        let place = comm.leader_exchange(0, Ok(own.into()), |mut places| {
            places.dedup();
            ensure!(places.len() == 1, InfoValue, "the ranks differ in the window's name or node");
            Ok(format!("{name}@{}", node.unwrap_or(&comm.mpi().identity().node)).into())
        })?;
        Ok(Self::open(comm, &place, Some([size as u64, unit]))?.0)
    }

    /// `MPI_Comm_connect` to a persistent window. Returns the window, and an intercommunicator
    /// whose remote group has a member for each region. Returns `None` if the `port` that `root`
    /// gives is not a window's.
    pub fn connect<'a>(
        comm: &Comm,
        root: i32,
        port: impl FnOnce() -> Result<&'a str>,
    ) -> Result<Option<(Self, Comm)>> {
        comm.check_connect_root(root)?;
        let place = comm.leader_exchange(root, Ok(Vec::new()), |_| {
            Ok(match port()?.strip_prefix(SCHEME) {
                None => Vec::new(),
                Some(place) if place.contains('@') => place.into(),
                Some(name) => format!("{name}@{}", comm.mpi().identity().node).into(),
            })
        })?;
        if place.is_empty() {
            return Ok(None);
        }
        let (window, regions) = Self::open(comm, &place, None)?;
        Ok(Some((window, comm.intercomm_to_virtual_ranks(regions)?)))
    }

    /// The port name that a later job connects to, if the window is persistent.
    pub fn port(&self) -> Option<&str> {
        self.persistence.as_ref().map(|it| &*it.port)
    }

    /// Opens the window at `place`, which is `NAME@NODE`. With `new_part`, this rank's size and
    /// displacement unit, it creates the window. Also returns the number of regions.
    fn open(comm: &Comm, place: &[u8], new_part: Option<[u64; 2]>) -> Result<(Self, usize)> {
        let (mpi, user_comm) = (comm.mpi(), comm.duplicate()?);
        let (name, node) = split(place)?;
        let is_there = |&peer: &_| mpi.node_of(peer) == node;
        let mut server = None;
        if !user_comm.group().members().iter().all(is_there) {
            let spawn = || Ok(ConnectMode::Spawn([mpi.dpm()?.window_server(node)].into()));
            server = Some(ServerConnection(user_comm.connect_accept(0, spawn)?.merge(true)?));
        }
        let all = server.as_ref().map_or(&user_comm, |server| &server.0);
        let request = [new_part.unwrap_or_default().as_bytes(), name.as_bytes()].concat();
        let Opened { regions, memory, shm_locks } =
            open_together(all, request, is_there(&mpi.me()), server.is_none())?;

        let mut parts: Vec<_> = regions.iter().map(|it| part(it, memory.as_deref())).collect();
        let empty =
            Part { base: shm_locks.as_ref().map(|_| ptr::dangling_mut()), size: 0, unit: 1 };
        let own =
            new_part.map_or(Part { base: None, ..empty }, |_| parts[user_comm.rank() as usize]);
        let mut private = user_comm.clone();
        if server.is_some() || new_part.is_none() {
            private = all.with_virtual_ranks(regions.len())?.pop().expect("its own is the last");
            parts.extend(iter::repeat_n(empty, all.size() as usize));
        }
        let mut window = Self::new(private, Flavor::Allocated, parts.into(), (shm_locks, None));
        let port = format!("{SCHEME}{name}@{node}");
        window.persistence =
            Some(Persistence { user_comm, own, port, _server: server, _memory: memory });
        Ok((window, regions.len()))
    }

    /// The main function of a window server, whose `parent` is the window's ranks. Returns when
    /// they free the window or finalise. If the file cannot be opened, those ranks report the
    /// error.
    pub fn serve_persistent(parent: &Comm) -> Result<()> {
        let (mpi, all) = (parent.mpi(), parent.merge(false)?);
        let mut shutdown = all.start_receive(&Buffer::EMPTY, 1, 0)?;
        let mut windows = Vec::new();
        let opened = open_together(&all, Vec::new(), true, false);
        if let Ok(Opened { regions, memory, .. }) = &opened {
            let comms = all.with_virtual_ranks(regions.len())?;
            for (comm, region) in comms.into_iter().zip(regions) {
                let own = part(region, memory.as_deref());
                let mut parts = alloc::vec![Part { base: None, ..own }; comm.size() as usize];
                parts[comm.rank() as usize] = own;
                let mut window = Self::new(comm, Flavor::Created, parts.into(), (None, None));
                let (user_comm, port) = (mpi.self_comm(), String::new());
                window.persistence =
                    Some(Persistence { user_comm, own, port, _server: None, _memory: None });
                windows.push(window);
            }
        }
        let first = mpi.routes().remote_proc(all.group().members()[1]);
        let has_left = || first.is_some_and(|it| it.has_finalized());
        mpi.wait_until(|| (shutdown.completion().is_some() || has_left()).then_some(()))?;
        windows.iter().try_for_each(Self::free)?;
        drop(opened);
        all.send(&Buffer::EMPTY, 1, 0, Mode::Standard)
    }
}

/// The window's first rank shuts the server down, and waits until another job could open the file.
impl Drop for ServerConnection {
    fn drop(&mut self) {
        if self.0.rank() == 1 {
            // If the engine has stopped, the server exits when this process does.
            drop(self.0.exchange(&Buffer::EMPTY, (0, 0), &Buffer::EMPTY, (0, 0)));
        }
    }
}

fn split(place: &[u8]) -> Result<(&str, &str)> {
    let parts = str::from_utf8(place).ok().and_then(|place| place.split_once('@'));
    let parts = parts.filter(|(_, node)| !node.is_empty() && !node.contains(['@', ',', ':']));
    parts.ok_or_else(|| error!(InfoValue, "\"{}\" is not NAME@NODE", place.escape_ascii()))
}

fn part(region: &WindowRegion, memory: Option<&dyn NodeMemory>) -> Part {
    let base = memory.map(|it| it.start().as_ptr().wrapping_add(region.offset as usize));
    Part { base, size: region.size, unit: region.unit }
}

/// Rank 0 of `all` opens the backing file, and the other ranks on its node map it. A new file is
/// published last, when nothing else can fail. A `request` holds a size, a displacement unit and
/// the window's name; the server's is empty.
fn open_together(
    all: &Comm,
    request: Vec<u8>,
    is_there: bool,
    has_shm_locks: bool,
) -> Result<Opened> {
    let runtime = all.mpi().runtime();
    let (mut file, mut shm_locks) = (None, None);
    let description = all.leader_exchange(0, Ok(request), |requests| {
        let file = file.insert(open_file(all, &requests)?);
        if has_shm_locks {
            let ranks = file.regions().len() + all.size() as usize;
            shm_locks = Some(runtime.create_memory(ShmLocks::bytes(ranks))?);
        }
        let names = [file.name(), shm_locks.as_ref().map_or([0; 2], |it| it.name())];
        Ok([names.as_bytes(), file.regions().as_bytes()].concat())
    })?;
    let ([file_name, locks_name], regions) = <[[u32; 2]; 2]>::read_from_prefix(&description)
        .expect("rank 0 starts its description with two names");
    let regions = regions.chunks(size_of::<WindowRegion>()).flat_map(WindowRegion::read_from_bytes);

    let mut memory = None;
    let mut map = || {
        memory = Some(runtime.open_memory(file_name)?);
        shm_locks = has_shm_locks.then(|| runtime.open_memory(locks_name)).transpose()?;
        Result::Ok(())
    };
    let mapped = if is_there && file.is_none() { map() } else { Ok(()) };
    all.leader_exchange(0, mapped.map(|()| Vec::new()), |_| {
        file.iter().try_for_each(|file| file.publish()).map(|()| Vec::new())
    })?;
    let mut memory = file.map(|file| file as Box<dyn NodeMemory>).or(memory);
    memory.iter_mut().chain(&mut shm_locks).for_each(|it| it.release_name());
    Ok(Opened { regions: regions.collect(), memory, shm_locks })
}

/// Creates the file that `requests` describe, or opens an existing one if their displacement unit
/// is 0.
fn open_file(all: &Comm, requests: &[Vec<u8>]) -> Result<Box<dyn BackingFile>> {
    let requests = requests.iter().flat_map(|it| <[u64; 2]>::read_from_prefix(it));
    let (new_parts, names): (Vec<_>, Vec<_>) =
        requests.map(|(it, name)| ((it[0], it[1]), name)).unzip();
    let (dpm, name) = (all.mpi().dpm()?, str::from_utf8(names[0]).unwrap_or_default());
    match new_parts[0] {
        (_, 0) => dpm.open_window(name),
        _ => dpm.create_window(name, &new_parts),
    }
}
