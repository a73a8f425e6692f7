//! Moving a message from one user's buffer to the other's, with no ring between.

use core::ptr::NonNull;

use crate::{LinkError, Peer};

/// A user's buffer: `count` runs of `len` bytes, each `stride` after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StridedBuffer {
    /// The first byte of the first run.
    pub start: *mut u8,
    /// The bytes in a run.
    pub len: usize,
    /// The number of runs: 1 for a contiguous buffer.
    pub count: usize,
    /// From the start of one run to the start of the next.
    pub stride: isize,
}

// SAFETY: these are only numbers; the calls that use the memory say who answers for it.
unsafe impl Send for StridedBuffer {}

/// What a sender needs in order to write into a buffer. Only the BTL that made it can read it.
pub type RemoteKey = [u8; 32];

/// The bytes that a BTL has dealt with since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RdmaCounters {
    /// Sent from buffer to buffer.
    pub direct: u64,
    /// Sent and received in fragments, which the CPU copies. Headers count.
    pub copied: u64,
}

/// What a BTL with a DMA engine, or the kernel to copy for it, offers besides fragments.
///
/// The sender asks [`Direct::can_put`] and says so in the message's head. Once it is matched, the
/// receiver tries to [`Direct::expose`] its buffer. If that works, the sender [`Direct::put`]s, and
/// follows the bytes with a fragment, on which the receiver [`Direct::retire`]s the region and
/// confirms. If either side declines, as it does for a peer that it has not connected, the message
/// goes in fragments.
pub trait Direct {
    /// Whether an engine moves the bytes, so that only some memory will do.
    fn is_dma(&mut self) -> bool {
        true
    }

    /// Memory that this BTL can always move directly, aligned to 128 bytes; `None` if it is short.
    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>>;

    /// Takes back `memory` if it came from [`Direct::allocate`], and says whether it did.
    fn free(&mut self, memory: NonNull<u8>) -> bool;

    /// Says that engines find the `len` bytes at `start` at the address `bus`.
    ///
    /// # Safety
    /// They must, until [`Direct::deregister`].
    unsafe fn register(&mut self, _start: NonNull<u8>, _len: u32, _bus: u32) {}

    /// Forgets memory that was registered, and that no transfer is using.
    fn deregister(&mut self, _start: NonNull<u8>) {}

    /// Its counters.
    fn traffic(&mut self) -> RdmaCounters {
        RdmaCounters::default()
    }

    /// Whether `source` can be put to `to`, and is long enough to be worth it.
    fn can_put(&mut self, to: Peer, source: StridedBuffer) -> bool;

    /// Opens `target` to puts by `from`, if it can be.
    ///
    /// # Safety
    /// `target` must stay valid, and otherwise unused, until the region is retired.
    unsafe fn expose(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey>;

    /// Starts to copy `source` into `target`, both taken in packed order from byte `offset` on.
    /// Returns how many bytes it has dealt with, which land before any fragment that is committed
    /// later arrives. After 0 it may be at work on them, and the same call must be made again.
    /// A `target` that is garbled or too short is an error.
    ///
    /// # Safety
    /// `source` must stay valid and unchanged until the peer has answered such a fragment.
    unsafe fn put(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> Result<usize, LinkError>;

    /// Whether a put that has just returned 0 has written nothing and never will, so that its
    /// message must go in fragments after all.
    fn declines(&mut self, _to: Peer) -> bool {
        false
    }

    /// Closes a region that nothing more will land in, and lets the CPU see its bytes.
    fn retire(&mut self, from: Peer, target: StridedBuffer);
}
