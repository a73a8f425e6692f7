//! RDMA: transfers from one user buffer to another, with no copy through fragments.

use alloc::string::String;
use core::ptr::NonNull;

use crate::{LinkError, Peer};

/// A local buffer of `count` runs of `len` bytes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StridedBuffer {
    /// The first byte of the first run.
    pub start: *mut u8,
    /// The bytes in a run.
    pub len: usize,
    /// The number of runs: 1 for a contiguous buffer.
    pub count: usize,
    /// The bytes from the start of one run to the start of the next.
    pub stride: isize,
}

// SAFETY: this only describes memory. Each call that accesses the memory states its own conditions.
unsafe impl Send for StridedBuffer {}

/// Part of a remote window: `count` runs of `len` bytes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StridedRange {
    /// The bytes from the start of the window to the start of the first run.
    pub offset: i64,
    /// The bytes in a run.
    pub len: usize,
    /// The number of runs.
    pub count: usize,
    /// The bytes from the start of one run to the start of the next.
    pub stride: isize,
}

/// What a peer needs in order to write into a buffer. It is opaque outside the BTL that made it.
pub type RemoteKey = [u8; 32];

/// The bytes that a BTL has moved since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RdmaCounters {
    /// Sent by RDMA, from buffer to buffer.
    pub direct: u64,
    /// Sent or received with a copy by the CPU. Headers count.
    pub copied: u64,
}

/// The origin's data for [`Rdma::store`], in packed order.
#[derive(Clone, Copy)]
pub struct PutSource<'a> {
    /// Where the data lies, if that is in evenly spaced runs, and it stays unchanged until the store
    /// completes. The BTL may then read it in place.
    pub lendable: Option<StridedBuffer>,
    /// Packs the data from an offset on into a slice, for a BTL that uses a bounce buffer.
    pub read: &'a dyn Fn(usize, &mut [u8]),
}

/// The result of [`Rdma::store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreStatus {
    /// Some of the data, or all, is in flight.
    Started {
        /// How much.
        bytes: usize,
        /// The handle for [`Rdma::is_complete`]. Tickets rise from 1.
        ticket: u64,
        /// Whether the BTL reads the data in place.
        is_lent: bool,
    },
    /// Try again once earlier stores have completed.
    Busy,
    /// Send the data in an active message instead.
    Declined,
}

/// How an origin learns that its stores are in the target's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionMode {
    /// The origin checks for itself, so the target takes no part.
    OriginPolls,
    /// The target acknowledges them when it next makes progress.
    TargetAcks,
}

/// Remote writes, by a DMA engine or by the kernel. There are no remote reads.
///
/// # Rendezvous
/// The four required methods carry the PML's long messages:
///
/// ```text
/// sender                                   receiver
/// can_put   ---- RTS, offering RDMA ---->  matches a posted receive
///           <--- CTS, with remote key ---  expose
/// put ...   ==== the data ==============>
///           ---- FIN ------------------->  unexpose; the receive completes
/// completes <--- FIN_ACK ----------------
/// ```
///
/// Either side may decline, as it does for a peer that it has not connected. The message then goes
/// in fragments.
///
/// # DMA memory and windows
/// The other methods are for a BTL with a DMA engine, which can reach only some memory. It also
/// lets peers write to an MPI window with no work by the target's CPU. Such stores advance whenever
/// the BTL is polled. For a rendezvous it also takes the ranks of its own node, connected or not.
pub trait Rdma {
    /// Whether `source` can be put to `to`, and is long enough for that to pay.
    fn can_put(&mut self, to: Peer, source: StridedBuffer) -> bool;

    /// Lets `from` put into `target`, if this BTL can reach that memory.
    ///
    /// # Safety
    /// `target` must stay valid, and otherwise unused, until [`Rdma::unexpose`].
    unsafe fn expose(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey>;

    /// As [`Rdma::expose`], for part of an MPI window. A program may watch that for a change, so
    /// each byte must hold its old value until it gets its new one.
    ///
    /// # Safety
    /// As for [`Rdma::expose`], but `target` may be read.
    unsafe fn expose_in_window(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        // SAFETY: the caller's promise, and by default nothing but the data is written.
        unsafe { self.expose(from, target) }
    }

    /// Copies `source` into `target`, both in packed order from byte `offset` on.
    ///
    /// Returns the number of bytes accepted. They are in place before any fragment that is
    /// committed later arrives. 0 means busy: the transfer may be under way, and the same call must
    /// be repeated. A corrupt key or a target that is too short is an error.
    ///
    /// # Safety
    /// `source` must stay valid and unchanged until the peer has answered such a later fragment.
    unsafe fn put(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> Result<usize, LinkError>;

    /// After a put has returned 0: whether it will write no more, so that all its bytes must go in
    /// fragments after all.
    fn has_declined(&mut self, _to: Peer) -> bool {
        false
    }

    /// Ends an exposure once no more data will arrive, and makes the data visible to the CPU.
    fn unexpose(&mut self, from: Peer, target: StridedBuffer);

    /// Whether this BTL has a DMA engine, and so implements the methods below.
    fn is_dma(&self) -> bool {
        false
    }

    /// Whether a message of `len` bytes that DMA cannot reach may be put to `to` in pieces, from a
    /// bounce buffer that the caller has [allocated](Rdma::allocate). The puts may yet be declined.
    fn can_bounce(&self, _to: Peer, _len: usize) -> bool {
        false
    }

    /// Counts `len` bytes as copied, because they have passed through the caller's bounce buffer. If
    /// they `were_put` from there, they no longer count as direct.
    fn count_bounced(&mut self, _len: usize, _were_put: bool) {}

    /// Whether the engine can reach all of `buffer`.
    fn is_dma_memory(&self, _buffer: StridedBuffer) -> bool {
        false
    }

    /// Allocates memory that the engine can reach, aligned to 128 bytes, if there is enough. It is
    /// cheap to repeat, whether it succeeds or fails.
    fn allocate(&mut self, _len: usize) -> Option<NonNull<u8>> {
        None
    }

    /// Allocates again the `len` bytes at `start`, which an earlier BTL of this process allocated.
    /// Returns whether they were this BTL's to give.
    fn allocate_at(&mut self, _start: NonNull<u8>, _len: usize) -> bool {
        false
    }

    /// Frees `memory` if it came from [`Rdma::allocate`], and returns whether it did.
    fn free(&mut self, _memory: NonNull<u8>) -> bool {
        false
    }

    /// The bus address of `byte`, if it lies in memory from [`Rdma::allocate`].
    fn bus_address(&self, _byte: NonNull<u8>) -> Option<u32> {
        None
    }

    /// For the user, after [`Rdma::allocate`] has failed: what is free, who has the rest, and what
    /// to set.
    fn explain_shortage(&mut self, _len: usize) -> Option<String> {
        None
    }

    /// Whether the job has ranks on other nodes. If not, it gains nothing by DMA memory.
    fn has_remote_peers(&self) -> bool {
        false
    }

    /// From now on gives no freed memory back to the node, since a peer may still write to it.
    fn keep_memory(&mut self) {}

    /// Registers other memory for DMA: the `len` bytes at `start`, whose bus address is `bus`.
    ///
    /// # Safety
    /// The memory must stay at both addresses until [`Rdma::deregister`].
    unsafe fn register(&mut self, _start: NonNull<u8>, _len: u32, _bus: u32) {}

    /// Ends a registration that no transfer is using.
    fn deregister(&mut self, _start: NonNull<u8>) {}

    /// How much has been moved with and without a copy.
    fn counters(&self) -> RdmaCounters {
        RdmaCounters::default()
    }

    /// Whether [`Rdma::open_window`] takes memory from [`Rdma::allocate`].
    fn can_open_windows(&self) -> bool {
        false
    }

    /// Opens `len` bytes of DMA memory as a window.
    fn open_window(&mut self, _start: *mut u8, _len: usize) -> Option<RemoteKey> {
        None
    }

    /// Whether peers can store to a window, which needs DMA that is coherent with its CPU's caches.
    fn allows_stores(&self, _window: &RemoteKey) -> bool {
        false
    }

    /// Closes a window that allows stores, once they have all completed.
    fn close_window(&mut self) {}

    /// The local address of a window that another rank of this node has opened.
    fn map_window(&mut self, _window: &RemoteKey) -> Option<NonNull<u8>> {
        None
    }

    /// Undoes [`Rdma::map_window`].
    fn unmap_window(&mut self, _start: NonNull<u8>) {}

    /// How stores to `to` complete, or `None` if stores cannot reach it.
    fn completion_mode(&self, _to: Peer) -> Option<CompletionMode> {
        None
    }

    /// Advances the one-time set-up for stores to `to`, and returns whether it is over. Until then
    /// `to` may have to make progress too.
    fn prepare_stores(&mut self, _to: Peer) -> bool {
        true
    }

    /// Starts to write `source` to `range` in a `window` of `to`, from byte `done` on.
    ///
    /// # Safety
    /// Data that is [lendable](PutSource::lendable) must stay valid and unchanged until the store
    /// is complete.
    unsafe fn store(
        &mut self,
        _to: Peer,
        _window: &RemoteKey,
        _range: StridedRange,
        _source: PutSource<'_>,
        _done: usize,
    ) -> StoreStatus {
        StoreStatus::Declined
    }

    /// Whether all stores to `to`, up to the one with `ticket`, are in its memory.
    fn is_complete(&self, _to: Peer, _ticket: u64) -> bool {
        true
    }
}
