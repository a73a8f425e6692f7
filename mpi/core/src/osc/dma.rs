//! RDMA puts into windows that lie in DMA memory: the origin's DMA engine writes into the target,
//! with no active message.
//!
//! When a window is created, each rank registers its part with the BTL, and all exchange the remote
//! keys. A put then gets a ticket from the BTL, and a flush waits until the BTL reports that ticket
//! complete.

use alloc::boxed::Box;
use core::ptr::NonNull;

use k2mpi_btl::{CompletionMode, PutSource, RemoteKey, StoreStatus, StridedRange};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::active_message::LONGEST_INLINE_PUT;
use super::{Part, Window, all_gather};
use crate::datatype::Runs;
use crate::pml::Engine;
use crate::{Buffer, Comm, Datatype, Mpi, Result};

/// The remote key of a part that is not registered.
const CLOSED: RemoteKey = [0; _];

/// What a rank tells the others about its part.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DmaInfo {
    region: RemoteKey,
    /// 1 if the rank has a progress thread.
    has_thread: u8,
}

/// A window's registration for RDMA.
pub struct Dma {
    mpi: Mpi,
    /// Whether this rank's part is registered.
    is_open: bool,
    /// This rank's part, if the window allocated it from DMA memory and must free it.
    memory: Option<NonNull<u8>>,
    /// By rank: the remote key of each part that this rank can write by RDMA, and how such a put
    /// completes.
    targets: Box<[Option<(RemoteKey, CompletionMode)>]>,
}

// SAFETY: the pointer is only ever given back to the transport.
unsafe impl Send for Dma {}
// SAFETY: as for `Send`.
unsafe impl Sync for Dma {}

impl Dma {
    /// For a window that spans nodes, registers the parts that happen to be in DMA memory.
    /// Collective.
    pub fn register(comm: &Comm, parts: &mut [Part]) -> Result<Option<Self>> {
        let own = parts[comm.rank() as usize].base;
        Self::exchange_keys(comm, parts, own, false)
    }

    /// For a window that spans nodes, allocates the parts in DMA memory. Returns `None` unless
    /// every rank has enough. Collective.
    pub fn allocate(comm: &Comm, parts: &mut [Part]) -> Result<Option<Self>> {
        let size = parts[comm.rank() as usize].size as usize;
        let allocate = || comm.mpi().with_engine(|engine| engine.allocate(size));
        let memory = spans_nodes(comm).then(allocate).flatten();
        Self::exchange_keys(comm, parts, memory.map(NonNull::as_ptr), true)
    }

    /// Registers the part at `base`, exchanges remote keys, and maps the other parts on this node.
    /// Memory that `is_allocated` for the window is freed again unless every rank could register
    /// its own.
    fn exchange_keys(
        comm: &Comm,
        parts: &mut [Part],
        base: Option<*mut u8>,
        is_allocated: bool,
    ) -> Result<Option<Self>> {
        if !spans_nodes(comm) {
            return Ok(None);
        }
        let (mpi, me) = (comm.mpi(), comm.rank() as usize);
        let own = mpi.with_engine(|engine| {
            let region = engine.window_btl()?.open_window(base?, parts[me].size as usize)?;
            engine.dma_windows += 1;
            Some(region)
        });
        let (is_open, memory) =
            (own.is_some(), base.filter(|_| is_allocated).and_then(NonNull::new));
        let mut dma = Self { mpi, is_open, memory, targets: Box::default() };
        let has_thread = mpi.async_progress().has_thread().into();
        let infos = all_gather(comm, DmaInfo { region: own.unwrap_or(CLOSED), has_thread })?;
        if is_allocated && infos.iter().any(|info| info.region == CLOSED) {
            return Ok(None);
        }
        parts[me].base = base;
        let mut engine = mpi.engine();
        let others = comm.group().members().iter().zip(&infos).zip(parts);
        let targets = others.map(|((&peer, &DmaInfo { region, .. }), part)| {
            if peer != mpi.me() && mpi.node_of(peer) == mpi.node_of(mpi.me()) {
                part.base = engine.window_btl()?.map_window(&region).map(NonNull::as_ptr);
            }
            Some((region, engine.rdma_to(peer)?.completion_mode(peer)?))
                .filter(|_| region != CLOSED)
        });
        dma.targets = targets.collect();
        drop(engine);
        dma.prepare(comm, &infos)?;
        Ok(Some(dma))
    }

    /// The first put to a target may need a handshake with it. A target with no progress thread
    /// could not answer while it computes, so this does those handshakes now.
    fn prepare(&self, comm: &Comm, infos: &[DmaInfo]) -> Result<()> {
        let needs_handshake = |info: &DmaInfo| info.has_thread == 0 && info.region != CLOSED;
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

impl Drop for Dma {
    fn drop(&mut self) {
        let mut engine = self.mpi.engine();
        engine
            .window_btl()
            .filter(|_| self.is_open)
            .into_iter()
            .for_each(|windows| windows.close_window());
        engine.dma_windows -= usize::from(self.is_open);
        self.memory.map(|memory| engine.free(memory));
    }
}

fn spans_nodes(comm: &Comm) -> bool {
    let mpi = comm.mpi();
    comm.group().members().iter().any(|&peer| mpi.node_of(peer) != mpi.node_of(mpi.me()))
}

impl Window {
    /// Puts `data` by RDMA into an array of `datatype` at `offset`. Returns `false` if the put must
    /// go as an active message instead. With `may_lend`, the DMA engine may read `data` in place
    /// until the next flush; without, the BTL copies it.
    pub(super) fn put_by_dma(
        &self,
        rank: usize,
        data: &Buffer,
        (offset, datatype): (i64, &Datatype),
        may_lend: bool,
    ) -> Result<bool> {
        let Some((region, proof)) = self.dma.as_ref().and_then(|dma| dma.target(rank)) else {
            return Ok(false);
        };
        let Some(runs) = datatype.as_runs(data.size()) else { return Ok(false) };
        let Runs { len, count, stride, .. } = runs;
        let patch = StridedRange { offset: offset + runs.offset as i64, len, count, stride };
        // An unlock must wait for the target's acknowledgement of an RDMA put, but can follow an
        // active message at once. So in a short lock epoch, a short put is quicker as an active
        // message.
        if proof == CompletionMode::TargetAcks
            && data.size() <= LONGEST_INLINE_PUT
            && self.origin.lock().is_newly_locked(rank)
        {
            return Ok(false);
        }
        let lendable = data.contiguous().filter(|_| may_lend).map(<*mut u8>::cast_const);
        let source = PutSource { lendable, read: &|offset, room| data.read(offset, room) };
        let (peer, mut done) = (self.peer(rank), 0);
        while done < data.size() {
            let store = |engine: &mut Engine| {
                let Some(windows) = engine.rdma_to(peer) else {
                    return Some(StoreStatus::Declined);
                };
                // SAFETY: the buffer is this put's until a flush, which waits for the ticket.
                let stored = unsafe { windows.store(peer, &region, patch, source, done) };
                if let StoreStatus::Started { ticket, is_lent, .. } = stored {
                    self.origin.lock().note_store(rank, ticket, is_lent);
                }
                Some(stored).filter(|&stored| stored != StoreStatus::Busy)
            };
            let StoreStatus::Started { bytes, .. } = self.comm.mpi().wait_on_engine(store)? else {
                return Ok(false);
            };
            done += bytes;
        }
        Ok(true)
    }

    /// Waits until the RDMA puts to `rank` are complete, up to the one with `ticket`.
    pub(super) fn await_stores(&self, rank: usize, ticket: u64) -> Result<()> {
        let peer = self.peer(rank);
        let has_landed = |engine: &mut Engine| match engine.rdma_to(peer) {
            Some(windows) => windows.is_complete(peer, ticket).then_some(Ok(())),
            None => Some(engine.check_reachable(peer)),
        };
        self.comm.mpi().wait_on_engine(has_landed)?
    }
}
