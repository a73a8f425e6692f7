//! RDMA puts into windows that lie in DMA memory: the origin's DMA engine writes into the target,
//! with no active message.
//!
//! When a window is created, each rank registers its part with the BTL, and all exchange the remote
//! keys. A put then gets a ticket from the BTL, and a flush waits until the BTL reports that ticket
//! complete.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr::NonNull;

use k2mpi_btl::{CompletionMode, PutSource, RemoteKey, StoreStatus, StridedRange};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::active_message::LONGEST_INLINE_PUT;
use super::{Part, Window, all_gather, local_ranks};
use crate::datatype::Runs;
use crate::pml::Engine;
use crate::{Buffer, Comm, Datatype, Mpi, Result};

/// The remote key of a part that is not registered.
const NO_KEY: RemoteKey = [0; _];

/// The longest put that is copied so that its request can complete at once. A longer one would wait for
/// bounce buffers anyway, so it is read in place, and waited for.
const LONGEST_COPIED: usize = 512 << 10;

/// What a rank tells the others about its part.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PartInfo {
    key: RemoteKey,
    /// 1 if the rank has a progress thread.
    has_thread: u8,
}

/// A window's registration for RDMA.
pub struct Registration {
    mpi: Mpi,
    /// Whether peers may write this rank's part by RDMA.
    is_registered: bool,
    /// This rank's part, if the window allocated it from DMA memory and must free it.
    memory: Option<NonNull<u8>>,
    /// The parts of the node's other ranks, as the BTL has mapped them.
    mapped: Vec<NonNull<u8>>,
    /// By rank: the remote key of each part that this rank can write by RDMA, and how such a put
    /// completes.
    targets: Box<[Option<(RemoteKey, CompletionMode)>]>,
}

// SAFETY: the pointers are only ever given back to the transport.
unsafe impl Send for Registration {}
// SAFETY: as for `Send`.
unsafe impl Sync for Registration {}

impl Registration {
    /// For a window that spans nodes, registers the parts, exchanges their remote keys, and maps the
    /// other parts on this node. Collective.
    ///
    /// If the program supplied the parts, those that happen to be in DMA memory are registered. If
    /// not, this allocates them there, and returns `None` unless every rank has enough.
    pub fn new(comm: &Comm, parts: &mut [Part]) -> Result<Option<Self>> {
        let (mpi, me, here) = (comm.mpi(), comm.rank() as usize, local_ranks(comm));
        if here.len() == parts.len() {
            return Ok(None);
        }
        let (size, is_allocated) = (parts[me].size as usize, parts[me].base.is_none());
        let memory = mpi.with_engine(|engine| {
            let is_useful = is_allocated && engine.dma_btls().any(|btl| btl.can_open_windows());
            is_useful.then(|| engine.allocate_or_warn(size, "MPI_Win_allocate"))?
        });
        let base = parts[me].base.or(memory.map(NonNull::as_ptr));
        let own = mpi.with_engine(|engine| {
            let btl = engine.dma_btls().next()?;
            let key = btl.open_window(base?, size)?;
            let is_registered = btl.allows_stores(&key);
            engine.dma_windows += usize::from(is_registered);
            Some((key, is_registered))
        });
        let (key, is_registered) = own.unwrap_or((NO_KEY, false));
        let mut rdma =
            Self { mpi, is_registered, memory, mapped: Vec::new(), targets: Box::default() };
        let has_thread = mpi.runtime().progress_thread().is_some().into();
        let infos = all_gather(comm, PartInfo { key, has_thread })?;
        if is_allocated && infos.iter().any(|info| info.key == NO_KEY) {
            return Ok(None);
        }
        parts[me].base = base;
        let mut engine = mpi.engine();
        let others = comm.group().members().iter().zip(&infos).zip(parts).enumerate();
        let targets = others.map(|(rank, ((&peer, &PartInfo { key, .. }), part))| {
            if rank != me && here.contains(&rank) {
                let mapped = engine.dma_btls().next()?.map_window(&key);
                rdma.mapped.extend(mapped);
                part.base = mapped.map(NonNull::as_ptr);
            }
            let btl = engine.rdma_to(peer).filter(|btl| btl.allows_stores(&key))?;
            Some((key, btl.completion_mode(peer)?))
        });
        rdma.targets = targets.collect();
        drop(engine);
        rdma.prepare(comm, &infos)?;
        Ok(Some(rdma))
    }

    /// The first put to a target may need a handshake with it. A target with no progress thread
    /// could not answer while it computes, so this does those handshakes now.
    fn prepare(&self, comm: &Comm, infos: &[PartInfo]) -> Result<()> {
        let needs_handshake = |info: &PartInfo| info.has_thread == 0 && info.key != NO_KEY;
        if !infos.iter().any(needs_handshake) {
            return Ok(());
        }
        for (rank, &peer) in comm.group().members().iter().enumerate() {
            if needs_handshake(&infos[rank])
                && matches!(self.target(rank), Some((_, CompletionMode::TargetAcks)))
            {
                self.mpi.wait_on_engine(|engine| {
                    engine.rdma_to(peer).is_none_or(|it| it.prepare_stores(peer)).then_some(())
                })?;
            }
        }
        // A barrier: no rank may leave while another needs its answer.
        all_gather(comm, 0_u8).map(drop)
    }

    /// `None` also for a rank that joined after the exchange, as the server of a persistent window
    /// does.
    fn target(&self, rank: usize) -> Option<(RemoteKey, CompletionMode)> {
        *self.targets.get(rank)?
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut engine = self.mpi.engine();
        if self.is_registered {
            engine.dma_btls().next().into_iter().for_each(|btl| btl.close_window());
            engine.dma_windows -= 1;
        }
        for &part in &self.mapped {
            engine.dma_btls().for_each(|btl| btl.unmap_window(part));
        }
        self.memory.map(|memory| engine.free(memory));
    }
}

impl Window {
    /// Puts `data` by RDMA into an array of `datatype` at `offset`. Returns `false` if the put must
    /// go as an active message instead. With `may_lend`, the DMA engine may read `data` in place
    /// until the next flush; without, `data` may be reused on return.
    pub(super) fn put_by_rdma(
        &self,
        rank: usize,
        data: &Buffer,
        (offset, datatype): (i64, &Datatype),
        may_lend: bool,
    ) -> Result<bool> {
        let Some((key, mode)) = self.rdma.as_ref().and_then(|rdma| rdma.target(rank)) else {
            return Ok(false);
        };
        let Some(runs) = datatype.as_runs(data.size()) else { return Ok(false) };
        let Runs { len, count, stride, .. } = runs;
        let range = StridedRange { offset: offset + runs.offset as i64, len, count, stride };
        // An unlock must wait for the target's acknowledgement of an RDMA put, but can follow an
        // active message at once. So in a short lock epoch, a short put is quicker as an active
        // message.
        if mode == CompletionMode::TargetAcks
            && data.size() <= LONGEST_INLINE_PUT
            && self.origin.lock().is_newly_locked(rank)
        {
            return Ok(false);
        }
        let peer = self.peer(rank);
        let lendable = data.blocks().filter(|_| may_lend || data.size() > LONGEST_COPIED);
        let source = PutSource { lendable, read: &|offset, room| data.read(offset, room) };
        let (mut done, mut was_lent) = (0, false);
        while done < data.size() {
            let store = |engine: &mut Engine| {
                let Some(btl) = engine.rdma_to(peer) else {
                    return Some(StoreStatus::Declined);
                };
                // SAFETY: the buffer is this put's until a flush or the wait below, for the ticket.
                let stored = unsafe { btl.store(peer, &key, range, source, done) };
                if let StoreStatus::Started { ticket, is_lent, .. } = stored {
                    self.origin.lock().note_store(rank, ticket, is_lent);
                }
                Some(stored).filter(|&stored| stored != StoreStatus::Busy)
            };
            let StoreStatus::Started { bytes, is_lent, .. } =
                self.comm.mpi().wait_on_engine(store)?
            else {
                return Ok(false);
            };
            (done, was_lent) = (done + bytes, is_lent);
        }
        self.comm.mpi().trace(|it| it.put(self.trace_target(rank), peer, done, was_lent));
        if was_lent && !may_lend {
            self.await_rdma_puts(rank..rank + 1);
        }
        Ok(true)
    }

    /// Waits until the RDMA puts to `rank` are complete, up to the one with `ticket`.
    pub(super) fn await_stores(&self, rank: usize, ticket: u64) -> Result<()> {
        let peer = self.peer(rank);
        let is_complete = |engine: &mut Engine| match engine.rdma_to(peer) {
            Some(btl) => btl.is_complete(peer, ticket).then_some(Ok(())),
            None => Some(engine.check_reachable(peer)),
        };
        self.comm.mpi().wait_on_engine(is_complete)?
    }
}
