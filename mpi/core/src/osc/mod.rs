//! One-sided communication (RMA): windows, their accesses and their epochs.
//!
//! A [`Window`] consists of one [`Part`] at each rank. An access takes the first of three paths
//! that the target's part allows:
//!
//! 1. **Loads and stores.** The ranks of a node map each other's parts if the library allocated
//!    them (`memory`, `access`).
//! 2. **RDMA.** A put into DMA memory goes straight there over hlink or srio (`rdma`).
//! 3. **Active messages.** The origin sends the request as a point-to-point message (`remote`,
//!    `origin`, `active_message`). A task at the target executes it (`target`), whenever that rank
//!    or its progress thread makes progress.
//!
//! If every rank maps every part, the locks and atomic operations use shared memory too
//! (`shm_lock`). Such a window sends no active messages, and its targets do no work. In any other
//! window, the target executes every lock request and accumulation from another rank.
//!
//! `active_target` has fence and post/start/complete/wait, and `passive_target` has lock, flush and
//! unlock; each has a diagram of its protocol. `persistent` has the windows that outlive a job.

mod access;
mod active_message;
mod active_target;
mod barrier;
mod drain;
mod introspect;
mod lock_queue;
mod locking;
mod memory;
mod origin;
mod passive_target;
mod persistent;
mod rdma;
mod remote;
mod shm_lock;
mod target;
mod trace;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_btl::Peer;
use once_cell::race::OnceBox;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::coll::{Blocks, Collective};
use crate::pending::{CollectiveCall, HAS_HANG_REPORT};
use crate::pml::{PassiveTarget, TaskKind};
use crate::{Buffer, Class, Comm, Group, Lock, PROC_NULL, Request, Result, ensure, error};
pub use access::{Access, Place};
use active_target::Active;
use barrier::Barrier;
pub use lock_queue::LockKind;
use memory::{Exposure, Segment};
use origin::Origin;
use passive_target::Passive;
use persistent::Persistence;
use rdma::Registration;
use shm_lock::ShmLocks;
use target::TargetTask;

/// The tags of the messages on a window's private communicator.
mod tag {
    /// Origin to target: a request.
    pub const ACTIVE_MESSAGE: i32 = 0;
    /// Origin to target: the data of a long put.
    pub const PAYLOAD: i32 = crate::pml::WINDOW_DATA_TAG;
    /// Target to origin: fetched data, or the acknowledgement of a flush or an unlock.
    pub const REPLY: i32 = 2;
    /// Target to origin: `MPI_Win_post` has been called.
    pub const POST: i32 = 3;
    /// Origin to target: `MPI_Win_complete` has been called.
    pub const COMPLETE: i32 = 4;
    /// Target to origin: the answer to a lock request.
    pub const GRANT: i32 = 5;
    /// A step of the barrier in a fence or a free.
    pub const BARRIER: i32 = 6;
}

/// Where a window's memory comes from: `MPI_WIN_CREATE_FLAVOR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program supplied it (`MPI_Win_create`).
    Created,
    /// The library allocated it (`MPI_Win_allocate`).
    Allocated,
    /// The library allocated it on one node, with the parts end to end (`MPI_Win_allocate_shared`).
    Shared,
    /// The program attaches it later, and displacements are addresses (`MPI_Win_create_dynamic`).
    Dynamic,
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The part's address, if this process maps the part.
    pub base: Option<*mut u8>,
    /// The size in bytes.
    pub size: u64,
    /// The displacement unit, in bytes.
    pub unit: u64,
}

// SAFETY: the address is the same for every thread, and epochs say when it may be used.
unsafe impl Send for Part {}
// SAFETY: as for `Send`.
unsafe impl Sync for Part {}

/// Memory that the ranks of a communicator expose to each other: an `MPI_Win`.
pub struct Window {
    /// A private duplicate of the user's communicator, for the window's own messages.
    comm: Comm,
    flavor: Flavor,
    parts: Box<[Part]>,
    exposure: Arc<Exposure>,
    /// The locks, if they are in shared memory. That is so if every rank maps every part.
    shm_locks: Option<ShmLocks>,
    barrier: OnceBox<Barrier>,
    /// The count of [`drain`] requests when this rank last waited for a drain.
    drains_awaited: AtomicU32,
    /// The target whose lock this rank waits for, if any.
    awaited_lock: Lock<Option<usize>>,
    epochs: Lock<Epochs>,
    origin: Arc<Lock<Origin>>,
    /// The task that executes active messages, unless the window has `shm_locks`.
    target_task: Lock<Option<Request>>,
    persistence: Option<Persistence>,
    /// Keeps the progress thread attentive while other ranks may lock this one.
    passive_target: Lock<Option<PassiveTarget>>,
    rdma: Option<Registration>,
}

impl Drop for Window {
    fn drop(&mut self) {
        // Unless the window was freed, peers may still be writing to its DMA memory, so leak that.
        if !self.exposure.closed.load(Relaxed) {
            core::mem::forget(self.rdma.take());
        }
    }
}

/// The shared-memory segment that holds a window, or its registration for DMA. It may have neither.
type Backing = (Option<Segment>, Option<Registration>);

/// The epochs that this rank has open.
struct Epochs {
    active: Active,
    passive: Passive,
}

impl Epochs {
    /// Fails if an access epoch of any kind is open.
    fn ensure_no_access(&self) -> Result<()> {
        self.active.ensure_no_access().and_then(|()| self.passive.ensure_idle())
    }
}

impl Window {
    /// `MPI_Win_create`: exposes the `size` bytes at `base`, with the displacement `unit`.
    ///
    /// # Safety
    /// The bytes must stay valid until the window is freed, and be used only as its epochs allow.
    pub unsafe fn create(comm: &Comm, base: *mut u8, size: usize, unit: u64) -> Result<Self> {
        let (comm, mut parts) = duplicate_and_gather_sizes(comm, size, unit)?;
        parts[comm.rank() as usize].base = Some(base);
        let rdma = Registration::new(&comm, &mut parts)?;
        Ok(Self::new(comm, Flavor::Created, parts, (None, rdma)))
    }

    /// `MPI_Win_allocate`: allocates `size` bytes and exposes them.
    pub fn allocate(comm: &Comm, size: usize, unit: u64) -> Result<Self> {
        Self::with_own_memory(comm, size, unit, Flavor::Allocated)
    }

    /// `MPI_Win_allocate_shared`, for the ranks of one node. Each part directly follows the one
    /// before.
    pub fn allocate_shared(comm: &Comm, size: usize, unit: u64) -> Result<Self> {
        Self::with_own_memory(comm, size, unit, Flavor::Shared)
    }

    /// `MPI_Win_create_dynamic`: a window with no memory until some is [attached](Window::attach).
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        let (comm, parts) = duplicate_and_gather_sizes(comm, 0, 1)?;
        Ok(Self::new(comm, Flavor::Dynamic, parts, (None, None)))
    }

    fn with_own_memory(comm: &Comm, size: usize, unit: u64, flavor: Flavor) -> Result<Self> {
        let (comm, mut parts) = duplicate_and_gather_sizes(comm, size, unit)?;
        if flavor == Flavor::Allocated
            && let Some(rdma) = Registration::new(&comm, &mut parts)?
        {
            return Ok(Self::new(comm, flavor, parts, (None, Some(rdma))));
        }
        let segment = memory::allocate_segment(&comm, &mut parts, flavor)?;
        Ok(Self::new(comm, flavor, parts, (Some(segment), None)))
    }

    fn new(comm: Comm, flavor: Flavor, parts: Box<[Part]>, (segment, rdma): Backing) -> Self {
        let mpi = comm.mpi();
        if HAS_HANG_REPORT {
            mpi.contexts().private.insert(comm.context());
        }
        let (me, all_mapped) = (comm.rank() as usize, parts.iter().all(|part| part.base.is_some()));
        let start = segment.as_ref().filter(|_| all_mapped).map(|segment| segment.start());
        // SAFETY: a segment starts with a zeroed lock for each rank, and the window keeps it.
        let shm_locks = start.map(|start| unsafe { ShmLocks::new(start, parts.len(), me) });
        let exposure = Arc::new(Exposure::new(mpi, parts[me], segment));
        let target_task = shm_locks
            .is_none()
            .then(|| mpi.spawn_as(TaskKind::Server, TargetTask::new(&comm, &exposure)));
        let epochs = Epochs { active: Active::default(), passive: Passive::new(parts.len()) };
        let window = Self {
            origin: Arc::new(mpi.new_lock(Origin::default())),
            barrier: OnceBox::new(),
            drains_awaited: AtomicU32::new(0),
            awaited_lock: mpi.new_lock(None),
            epochs: mpi.new_lock(epochs),
            target_task: mpi.new_lock(target_task),
            comm,
            flavor,
            parts,
            exposure,
            shm_locks,
            persistence: None,
            passive_target: mpi.new_lock(None),
            rdma,
        };
        window.expect_locks(true);
        window
    }

    /// Says whether other ranks may lock this one: the opposite of the `no_locks` hint, and true at
    /// first. If they may, and locking takes active messages, the progress thread serves those
    /// while the program computes.
    pub fn expect_locks(&self, expected: bool) {
        let is_needed = expected && self.shm_locks.is_none() && self.parts.len() > 1;
        let target = is_needed.then(|| PassiveTarget::new(self.comm.mpi()));
        *self.passive_target.lock() = target;
    }

    /// `MPI_Win_free`: closes the window once every rank has called this. Dropping the window then
    /// releases its memory.
    ///
    /// If a rank is lost this fails, but active messages can no longer touch the memory. A second
    /// call then succeeds at once.
    pub fn free(&self) -> Result<()> {
        if self.exposure.revoked.load(Relaxed) {
            return Ok(());
        }
        self.epochs.lock().active.ensure_no_exposure()?;
        if !self.comm.mpi().config().strict {
            // The program may have left out the last fence. What follows does the work of one.
            self.epochs.lock().active.supersede_fence();
        }
        self.epochs.lock().ensure_no_access()?;
        if let Err(error) = self.flush_and_barrier() {
            // Slower ranks may still send active messages and wait for replies, so the target task
            // keeps running.
            self.exposure.revoke();
            // Nothing stops their RDMA writes.
            self.comm.mpi().with_engine(|it| it.dma_btls().for_each(|btl| btl.keep_memory()));
            let in_use = &self.exposure.in_use;
            self.comm.mpi().wait_on_engine(|_| (!in_use.load(Relaxed)).then_some(()))?;
            return Err(error);
        }
        self.expect_locks(false);
        self.exposure.closed.store(true, Relaxed);
        let target_task = self.target_task.lock().take().inspect(Request::wake_task);
        target_task.map_or(Ok(()), |task| task.wait().into_result().map(drop))
    }

    /// `MPI_Win_attach`: exposes more memory in a dynamic window.
    ///
    /// # Safety
    /// The memory must stay valid until it is detached, and be used only as the window's epochs
    /// allow.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.ensure_dynamic().and_then(|()| self.exposure.attach(base, size))
    }

    /// `MPI_Win_detach`: stops exposing the memory that was attached at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.ensure_dynamic().and_then(|()| self.exposure.detach(base))
    }

    /// `MPI_Win_get_group`: the ranks that share the window.
    pub fn group(&self) -> &Group {
        self.user_comm().group()
    }

    /// Where the window's memory comes from.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The rank that made the window.
    pub fn mpi(&self) -> crate::Mpi {
        self.comm.mpi()
    }

    /// This rank's part.
    pub fn own_part(&self) -> Part {
        self.persistence.as_ref().map_or(self.parts[self.me()], |it| it.own)
    }

    /// `MPI_Win_shared_query`: the part of `rank`. [`PROC_NULL`] selects the first part that is not
    /// empty, or else this rank's.
    pub fn part(&self, rank: i32) -> Result<Part> {
        let filled = || self.parts.iter().find(|part| part.size > 0).copied();
        match rank {
            PROC_NULL => Ok(filled().unwrap_or(self.own_part())),
            _ => Ok(self.parts[self.index(rank)?]),
        }
    }

    #[inline]
    fn index(&self, rank: i32) -> Result<usize> {
        let last = self.parts.len() - 1;
        let valid = (rank as usize <= last).then_some(rank as usize);
        valid.ok_or_else(|| error!(Rank, "there is no rank {rank}: ranks run from 0 to {last}"))
    }

    fn me(&self) -> usize {
        self.comm.rank() as usize
    }

    fn peer(&self, rank: usize) -> Peer {
        self.comm.group().members()[rank]
    }

    #[cold]
    fn check_reachable(&self, rank: usize) -> Result<()> {
        self.comm.mpi().engine().check_reachable(self.peer(rank))
    }

    /// The communicator of the window's collective calls. For a persistent window, `self.comm` also
    /// has virtual ranks, which make no calls.
    fn user_comm(&self) -> &Comm {
        self.persistence.as_ref().map_or(&self.comm, |it| &it.user_comm)
    }

    fn ensure_dynamic(&self) -> Result<()> {
        ensure!(self.flavor == Flavor::Dynamic, RmaFlavor, "the window is not a dynamic one");
        Ok(())
    }

    /// Returns once every rank's accesses are complete at their targets.
    fn flush_and_barrier(&self) -> Result<()> {
        let (flushed, user_comm) = (self.end_accesses(0..self.parts.len()), self.user_comm());
        // An access that was out of range is an error only at its origin.
        let failure = flushed.clone().err().filter(|error| error.class() != Class::RmaRange);
        let barrier = self.barrier.get_or_init(|| Box::new(Barrier::new(user_comm)));
        user_comm.note_collective(|| CollectiveCall::plain("a barrier"));
        // The barrier needs no tag. Taking one lets the hang report see which ranks have got here.
        user_comm.next_tag();
        user_comm.in_collective(|| barrier.run(user_comm, failure)).and(flushed)
    }

    /// Flushes `ranks` at the end of an epoch. A failure is reported one last time, and then
    /// forgotten.
    fn end_accesses(&self, ranks: Range<usize>) -> Result<()> {
        self.flush_ranks(ranks.clone()).inspect_err(|_| self.origin.lock().end_epoch(ranks))
    }
}

fn check_creation(comm: &Comm, unit: u64) -> Result<()> {
    ensure!(!comm.is_inter(), Comm, "a window cannot be made on an intercommunicator");
    ensure!(unit > 0, Disp, "the displacement unit must be at least 1");
    Ok(())
}

/// Makes the window's private communicator, and learns the size of each rank's part.
fn duplicate_and_gather_sizes(comm: &Comm, size: usize, unit: u64) -> Result<(Comm, Box<[Part]>)> {
    check_creation(comm, unit)?;
    let comm = comm.duplicate()?;
    let parts = all_gather(&comm, [size as u64, unit])?.into_iter();
    Ok((comm, parts.map(|[size, unit]| Part { base: None, size, unit }).collect()))
}

/// The ranks of `comm` that are on this node, in order.
fn local_ranks(comm: &Comm) -> Vec<usize> {
    let (mpi, members) = (comm.mpi(), comm.group().members());
    (0..members.len()).filter(|&rank| mpi.node_of(members[rank]) == mpi.node_of(mpi.me())).collect()
}

/// Every rank's value, in rank order.
fn all_gather<T: Copy + FromBytes + IntoBytes + Immutable>(comm: &Comm, own: T) -> Result<Vec<T>> {
    let mut all = alloc::vec![own; comm.size() as usize];
    let bytes = all.as_mut_bytes();
    // SAFETY: the call blocks, and nothing else uses the array meanwhile.
    unsafe {
        let recv = Blocks::Even(Buffer::bytes(bytes.as_mut_ptr(), bytes.len()));
        comm.collective(&Collective::Allgather { send: None, recv })?;
    }
    Ok(all)
}
