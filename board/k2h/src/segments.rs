//! Buffer segments: the entries of a Hyperlink port's table that show memory outside the arena.
//!
//! A window is far smaller than the memory that DMA reaches, so these entries change as transfers
//! need them. Each belongs to one lease on the *sending* node. Only that rank writes through it, so
//! only that rank knows when it may change, and no job ever waits for another's. The rank sends a
//! [`SegmentRequest`] behind its last write, and any rank of its job on the receiving node
//! [grants](grant) that.
//!
//! An entry keeps its last mapping when the job ends. Nothing uses it until the lease's next holder
//! has asked for a mapping of its own.

use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress, Trusted};
use k2mpi_hyperlink::{SEGMENT_BYTES, Segment};

use crate::plan::ARENA_BYTES;
use crate::{Status, map};

/// The buffer segments of each port. Those before them show the arena.
pub const BUFFER_SEGMENTS: Range<u8> = (ARENA_BYTES / SEGMENT_BYTES) as u8..30;

/// Asks for a buffer segment to show the [`SEGMENT_BYTES`] at `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentRequest {
    /// One of [`BUFFER_SEGMENTS`].
    pub index: u8,
    /// A multiple of [`SEGMENT_BYTES`].
    pub base: BusAddress,
    /// Counts the sender's requests, so that one which a rank reads late cannot undo a newer one.
    pub serial: u32,
}

/// Grants a request that came by `port`, unless it is malformed or a newer one has been granted.
/// `sender` tells the segment's holder from its earlier ones.
///
/// # Safety
/// The sender may write through the segment only where it has been asked to. Nothing else on the
/// node may read or write the port's table meanwhile, since all go through one index register.
pub unsafe fn grant(bus: &impl Bus, port: u8, sender: u32, request: SegmentRequest) {
    let SegmentRequest { index, base, serial } = request;
    let segment = Segment::new(base, SEGMENT_BYTES).filter(|_| BUFFER_SEGMENTS.contains(&index));
    if let Some(segment) = segment
        && Status::new(bus).note_segment_request(port, index, sender, serial)
    {
        // SAFETY: the caller's promise.
        map::hyperlink(bus, port).map_one(index, unsafe { Trusted::new(segment) });
    }
}
