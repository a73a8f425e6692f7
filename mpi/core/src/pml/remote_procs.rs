//! Processes of other jobs, which this rank has met by spawn, connect, accept or join.
//!
//! Each gets the next [`Peer`] number after the job's own ranks, and keeps it for good. So both ends
//! always agree on whether they know each other, and a disconnect needs no protocol. One extra BTL,
//! opened on first use, carries the traffic to all remote processes.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;
use core::slice;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use k2mpi_btl::{Btl, Peer};
use once_cell::race::OnceBox;

use super::modex::ModexBlob;
use super::peers::PeerState;
use super::request_table::Operation;
use super::routes::{Proc, Route, Routes};
use super::stats::counting;
use super::{Engine, Mpi};
use crate::{Result, error};

/// A process's global name. Unlike a [`Peer`] number, it means the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProcName {
    pub job: u64,
    pub rank: u32,
}

impl ProcName {
    /// A 31-bit form that can be the source in an envelope. It is unique within a job.
    pub fn source_id(self) -> i32 {
        (self.job as u32).wrapping_add(self.rank) as i32 & i32::MAX
    }
}

pub(crate) struct RemoteProc {
    name: ProcName,
    pub(super) proc: Proc,
    /// How many of this rank's communicators contain it.
    communicators: AtomicU32,
    has_finalized: AtomicBool,
    children: [RemoteProcs; 2],
}

impl RemoteProc {
    pub fn has_finalized(&self) -> bool {
        self.has_finalized.load(Relaxed)
    }
}

/// An append-only table that other threads can read with no lock. It is a binary tree, in which the
/// bits of a process's number spell the path to it.
#[derive(Default)]
pub(super) struct RemoteProcs(OnceBox<RemoteProc>);

impl Routes {
    /// `None` for a rank of this job.
    pub fn remote_proc(&self, peer: Peer) -> Option<&RemoteProc> {
        self.remote_slot(peer)?.0.get()
    }

    pub fn name(&self, peer: Peer) -> ProcName {
        self.remote_proc(peer).map_or(ProcName { job: self.job, rank: peer.0 }, |it| it.name)
    }

    /// The peer called `name`, if it is a rank of this job.
    pub fn own_rank(&self, name: ProcName) -> Option<Peer> {
        (name.job == self.job && (name.rank as usize) < self.ranks.len()).then_some(Peer(name.rank))
    }

    fn remote_slot(&self, peer: Peer) -> Option<&RemoteProcs> {
        let (mut path, mut slot) = (peer.index().checked_sub(self.ranks.len())? + 1, &self.remote);
        while path > 1 {
            slot = &slot.0.get()?.children[path & 1];
            path >>= 1;
        }
        Some(slot)
    }
}

/// The part of the remote processes' state that the engine's lock protects.
#[derive(Default)]
pub(super) struct RemoteJobs {
    /// The index of the BTL to other jobs, once it is open.
    btl: Option<usize>,
    peers: BTreeMap<ProcName, Peer>,
}

impl Engine {
    /// The modex blob by which another job reaches this rank. The first call opens the BTL to other
    /// jobs, by calling `open`.
    pub(crate) fn remote_modex_blob(
        &mut self,
        open: impl FnOnce() -> Result<Box<dyn Btl>>,
    ) -> Result<Vec<u8>> {
        self.check_running()?;
        if self.remote.btl.is_none() {
            self.btls.push(counting(open()?, self.counters.as_ref()));
        }
        let index = *self.remote.btl.get_or_insert(self.btls.len() - 1);
        let btl = slice::from_ref(&self.btls[index]);
        Ok(ModexBlob::new(self.runtime.identity(), btl, self.routes.budget).encode())
    }

    /// The peer called `name`. A process that is new becomes a peer, by the addresses in `blob`.
    pub(crate) fn add_remote_proc(&mut self, name: ProcName, blob: &[u8]) -> Result<Peer> {
        self.check_running()?;
        if let Some(known) = self.routes.own_rank(name).or(self.remote.peers.get(&name).copied()) {
            return Ok(known);
        }
        let unknown = || error!(Intern, "the other group includes an unknown process");
        let index = self.remote.btl.ok_or_else(unknown)?;
        let mismatch = || error!(Other, "the other job runs another version of k2mpi");
        let blob = ModexBlob::decode(blob).ok_or_else(mismatch)?;
        let btl = slice::from_mut(&mut self.btls[index]);
        let route = Route::select(btl, self.protocol.peers.next(), &blob)?;
        // Equal node names mean shared memory, which two jobs never have.
        let node = format!("{} (job {:08x})", blob.node, name.job as u32);
        let route = route.map(|it| Route { index, ..it });
        Ok(self.append_peer(name, Proc { node, module: blob.module, route }))
    }

    /// An unreachable peer, which stands for the regions of a persistent window in a group.
    pub(crate) fn placeholder_peer(&mut self) -> Result<Peer> {
        self.check_running()?;
        let name = ProcName { job: 0, rank: 0 };
        let proc = || Proc { node: "a persistent window".into(), module: 0, route: None };
        Ok(self.remote.peers.get(&name).copied().unwrap_or_else(|| self.append_peer(name, proc())))
    }

    fn append_peer(&mut self, name: ProcName, proc: Proc) -> Peer {
        let peer = self.protocol.peers.next();
        self.protocol.peers.states.push(PeerState::new(proc.route.as_ref(), self.routes.budget));
        self.remote.peers.insert(name, peer);
        let (communicators, has_finalized, children) = Default::default();
        let remote = RemoteProc { name, proc, communicators, has_finalized, children };
        let slot = self.routes.remote_slot(peer).expect("remote processes are numbered in turn");
        slot.0.get_or_init(|| Box::new(remote));
        peer
    }

    /// Whether a send to a remote process that is still running is in flight. `MPI_Finalize` must
    /// wait for these, since its barrier covers only this job's ranks.
    pub(crate) fn has_remote_sends(&self) -> bool {
        let is_running = |peer| self.routes.remote_proc(peer).is_some_and(|it| !it.has_finalized());
        let is_awaited =
            |it: &Operation| matches!(it, Operation::Send(send) if is_running(send.to));
        self.remote.btl.is_some() && self.protocol.requests.iter().any(is_awaited)
    }
}

/// A communicator's references to the remote processes in it. While a process has any, it is
/// *connected* to this rank in the standard's sense.
pub(crate) struct RemoteProcRefs(Vec<&'static RemoteProc>);

impl RemoteProcRefs {
    pub fn new<'a>(mpi: Mpi, peers: impl Iterator<Item = &'a Peer>) -> Self {
        let procs: Vec<_> = peers.filter_map(|&peer| mpi.routes().remote_proc(peer)).collect();
        for remote in &procs {
            remote.communicators.fetch_add(1, Relaxed);
        }
        Self(procs)
    }
}

impl Drop for RemoteProcRefs {
    fn drop(&mut self) {
        for remote in &self.0 {
            remote.communicators.fetch_sub(1, Relaxed);
        }
    }
}

impl Mpi {
    /// Whether a process of another job shares a communicator with this rank, so that its death is
    /// this rank's failure too. This takes no lock.
    pub fn is_connected_to(self, peer: Peer) -> bool {
        self.routes().remote_proc(peer).is_some_and(|it| it.communicators.load(Relaxed) > 0)
    }

    /// Records that a process of another job has called `MPI_Finalize`. This takes no lock.
    pub fn note_finalized(self, peer: Peer) {
        self.routes().remote_proc(peer).inspect(|it| it.has_finalized.store(true, Relaxed));
    }
}
