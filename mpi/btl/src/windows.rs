//! One-sided writes into memory that another rank keeps open, with no copy by its CPU.

use core::ptr::NonNull;

use crate::{Peer, RemoteKey};

/// Part of a window: `count` runs of `len` bytes, each `stride` after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StridedRange {
    /// From the start of the window to that of the first run.
    pub offset: i64,
    /// The bytes in a run.
    pub len: usize,
    /// The number of runs.
    pub count: usize,
    /// From the start of one run to the start of the next.
    pub stride: isize,
}

/// The bytes for a [`StridedRange`], in packed order.
#[derive(Clone, Copy)]
pub struct PutSource<'a> {
    /// Where they lie, if that is in one run which the BTL may go on reading until they have landed.
    pub lendable: Option<*const u8>,
    /// Fills a slice with them, from an offset on.
    pub read: &'a dyn Fn(usize, &mut [u8]),
}

/// What came of [`Windows::store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreStatus {
    /// Some of the bytes are on their way.
    Started {
        /// How many.
        bytes: usize,
        /// For [`Windows::has_landed`]. Tickets rise from 1.
        ticket: u64,
        /// Whether the BTL reads them from where they lie.
        is_lent: bool,
    },
    /// There will be room once earlier stores have landed.
    Busy,
    /// This patch had better go in a message.
    Declined,
}

/// How a rank learns that its stores have landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionMode {
    /// It looks for itself, so the target does nothing at all.
    OriginPolls,
    /// The target says so, the next time that it polls.
    TargetAcks,
}

/// What a BTL with a DMA engine offers to windows. Stores proceed whenever the BTL is polled.
pub trait Windows {
    /// Opens `len` bytes to every peer, if DMA can write there behind the CPU's back.
    fn open(&mut self, start: *mut u8, len: usize) -> Option<RemoteKey>;

    /// Undoes one [`Windows::open`], once every store to it has landed.
    fn close(&mut self);

    /// Where this rank can load and store in a window that another rank of its node has opened.
    fn map(&self, window: &RemoteKey) -> Option<NonNull<u8>>;

    /// `None` if stores do not reach `to`.
    fn proof(&self, to: Peer) -> Option<CompletionMode>;

    /// Gets ready for stores to `to`, and says whether it is. Until then `to` may have to poll.
    fn prepare(&mut self, to: Peer) -> bool;

    /// Starts to fill `patch`, in a `window` of `to`, from byte `done` on.
    ///
    /// # Safety
    /// Bytes that are lent must stay valid and unchanged until they have landed.
    unsafe fn store(
        &mut self,
        to: Peer,
        window: &RemoteKey,
        patch: StridedRange,
        source: PutSource<'_>,
        done: usize,
    ) -> StoreStatus;

    /// Whether all stores to `to`, up to the one with this ticket, are in its memory.
    fn has_landed(&self, to: Peer, ticket: u64) -> bool;
}
