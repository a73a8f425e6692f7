//! The layout of the shared-memory segment.
//!
//! ```text
//! | header | a flag for each rank | a ring of inline slots for each rank | staging area |
//! ```
//!
//! The staging area has two staging buffers for each rank. A broadcast uses its start as one ring
//! of chunks instead.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use super::{INLINE_BYTES, SLOTS, STAGING_BYTES};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU32, AtomicU64};
use crate::{Buffer, NodeMemory};

/// Two cache lines, which some processors fetch together.
const LINE_PAIR: usize = 128;

/// The most data that a flag holds.
pub const WORD_BYTES: usize = 8;

/// The fields that all ranks write.
#[repr(C)]
pub struct Header {
    /// How many ranks may be asleep.
    pub sleepers: AtomicU32,
    /// A bit for each rank that has lost a peer in the middle of a call, and takes no more steps.
    pub stopped: AtomicU64,
    /// Every step reads `sleepers`, so the field that is often written has its own pair of lines.
    _gap: [u8; LINE_PAIR - 16],
    /// The last step of the latest call that has claimed the staging area.
    pub staging_claim: AtomicU64,
}

/// The bytes before the flags.
const HEADER: usize = size_of::<Header>().next_multiple_of(LINE_PAIR);

/// A rank's latest step. Two flags share a cache line on purpose: a rank that fetches the line to
/// write its own flag gets its neighbour's too, which saves one transfer between cores.
#[repr(C, align(32))]
pub struct Flag {
    pub step: AtomicU64,
    /// The operand of a very short allreduce, indexed by the parity of its step.
    pub words: [AtomicU64; 2],
    /// The fingerprint of a barrier or allreduce, indexed likewise. Its low bits hold the operand's
    /// size. If that exceeds [`WORD_BYTES`], the step also has an inline slot.
    pub calls: [AtomicU32; 2],
}

/// What a rank publishes at the first step of a call: the fingerprint, the size, and short data.
#[repr(C, align(128))]
pub struct InlineSlot {
    /// The step that the slot was written for. It is stored last.
    pub step: AtomicU64,
    /// The fingerprint of that step's call.
    pub call: AtomicU32,
    /// The size of the data. If the data does not fit, `data` holds its full 64-bit size instead.
    size: AtomicU32,
    data: UnsafeCell<[u8; INLINE_BYTES]>,
}

impl InlineSlot {
    /// The first `size` bytes of the slot's data.
    ///
    /// # Safety
    /// Only the slot's owner may write them, before it sets `step`. Others may only read them,
    /// after that.
    #[inline]
    pub unsafe fn data(&self, size: usize) -> Buffer {
        // SAFETY: the range is inside the slot, and the caller keeps to the rule.
        unsafe { Buffer::bytes(self.data.get().cast(), size.min(INLINE_BYTES)) }
    }

    /// Records the size of `data`, and the data too if it is short.
    ///
    /// # Safety
    /// As for writing [`InlineSlot::data`].
    #[inline]
    pub unsafe fn fill(&self, data: &Buffer) {
        let size = data.size();
        self.size.store(size.min(INLINE_BYTES + 1) as u32, Relaxed);
        // SAFETY: passed on to the caller.
        unsafe {
            match size <= INLINE_BYTES {
                true => data.copy_to(&self.data(size)),
                false => self.data(size_of::<u64>()).write(0, &(size as u64).to_ne_bytes()),
            }
        }
    }

    /// The size that [`InlineSlot::fill`] recorded.
    ///
    /// # Safety
    /// As for reading [`InlineSlot::data`].
    #[inline]
    pub unsafe fn size(&self) -> u64 {
        let mut size = u64::from(self.size.load(Relaxed)).to_ne_bytes();
        if u64::from_ne_bytes(size) > INLINE_BYTES as u64 {
            // SAFETY: passed on to the caller.
            unsafe { self.data(size.len()) }.read(0, &mut size);
        }
        u64::from_ne_bytes(size)
    }
}

/// One rank's mapping of the segment.
pub struct Segment {
    start: NonNull<u8>,
    slots: NonNull<InlineSlot>,
    staging: NonNull<u8>,
    ranks: usize,
    _memory: Box<dyn NodeMemory>,
}

// SAFETY: the pointers lead into the memory, which any thread may use.
unsafe impl Send for Segment {}

impl Segment {
    /// The offsets of the slots, of the staging area, and of the end.
    fn offsets(ranks: usize) -> [usize; 3] {
        let slots = HEADER + (ranks * size_of::<Flag>()).next_multiple_of(LINE_PAIR);
        let staging = slots + ranks * SLOTS as usize * size_of::<InlineSlot>();
        [slots, staging, staging + ranks * 2 * STAGING_BYTES]
    }

    /// # Safety
    /// `memory` must have [`segment_bytes`] bytes.
    pub unsafe fn new(memory: Box<dyn NodeMemory>, ranks: usize) -> Self {
        let (start, [slots, staging, _]) = (memory.start(), Self::offsets(ranks));
        // SAFETY: both offsets are inside the memory.
        let (slots, staging) = unsafe { (start.add(slots).cast(), start.add(staging)) };
        Self { start, slots, staging, ranks, _memory: memory }
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: the segment begins with the header.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline]
    pub fn flag(&self, rank: usize) -> &Flag {
        assert!(rank < self.ranks);
        // SAFETY: each rank has a flag, after the header.
        unsafe { self.start.add(HEADER).cast::<Flag>().add(rank).as_ref() }
    }

    #[inline]
    pub fn slot(&self, rank: usize, step: u64) -> &InlineSlot {
        assert!(rank < self.ranks);
        // SAFETY: each rank has a ring of `SLOTS` slots.
        unsafe { self.slots.add(rank * SLOTS as usize + (step % SLOTS) as usize).as_ref() }
    }

    /// The address of the `len` bytes at `offset` in the staging area.
    #[inline]
    pub fn staging(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.ranks * 2 * STAGING_BYTES);
        self.staging.as_ptr().wrapping_add(offset)
    }

    /// Copies a `part` of the packed form of `data` to `offset` in the staging area.
    ///
    /// # Safety
    /// The protocol must keep all other ranks from using those bytes meanwhile.
    #[inline]
    pub unsafe fn copy_in(&self, offset: usize, data: &Buffer, part: Range<usize>) {
        // SAFETY: the bytes are in the staging area, and only the caller uses them.
        let room =
            unsafe { slice::from_raw_parts_mut(self.staging(offset, part.len()), part.len()) };
        data.read(part.start, room);
    }

    /// Copies from `offset` in the staging area to a `part` of `data`, or as much of it as exists.
    ///
    /// # Safety
    /// The protocol must keep all ranks from writing those bytes meanwhile.
    #[inline]
    pub unsafe fn copy_out(&self, offset: usize, data: &Buffer, part: Range<usize>) {
        if let Some(len) = part.end.min(data.size()).checked_sub(part.start) {
            // SAFETY: the bytes are in the staging area, and do not change.
            data.write(part.start, unsafe {
                slice::from_raw_parts(self.staging(offset, len), len)
            });
        }
    }
}

/// The size of the segment for this many ranks.
pub fn segment_bytes(ranks: usize) -> usize {
    Segment::offsets(ranks)[2]
}

/// The offset of the staging buffer that `rank` uses for the chunk numbered `turn`.
#[inline]
pub fn staging_offset(rank: usize, turn: usize) -> usize {
    (2 * rank + turn % 2) * STAGING_BYTES
}
