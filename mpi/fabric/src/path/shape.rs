//! Strided buffers in bus addresses, and how a copy between two is cut into EDMA transfers or LSU
//! commands.

use core::ops::Range;

use k2mpi_btl::ring::checksum;
use k2mpi_btl::{RemoteKey, StridedBuffer, StridedRange};
use k2mpi_bus::{BusAddress, DmaHeap};
use k2mpi_edma::Transfer;
use k2mpi_k2h::coherence::LINE_BYTES;
use k2mpi_k2h::plan::SEGMENT_BYTES;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::room_in_segment;
use crate::DmaMemory;

/// A long run is cut into rows of this length, which fits EDMA's signed 16-bit strides.
const ROW_BYTES: u32 = 16 << 10;

/// The shortest run worth an LSU command of its own. Shorter runs are quicker in fragments.
pub const LEAST_RUN: u32 = 1 << 10;

/// A checksum takes packed blocks of this size, so that it does not depend on the buffer's shape.
const SUMMED_BYTES: usize = 2 << 10;

/// A strided buffer: `count` runs of `len` bytes, `stride` apart. Neither `count` nor `len` is
/// zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Shape {
    start: u32,
    len: u32,
    count: u32,
    stride: i32,
}

/// The contents of a [`RemoteKey`]. Only ranks of one job read it, and they are all little-endian.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WireKey {
    shape: Shape,
    checksum: u32,
    unused: [u32; 3],
}

impl Shape {
    /// The shape of a buffer, if it has any bytes and they all lie in `memory`.
    pub fn of(strided: StridedBuffer, memory: DmaMemory) -> Option<Self> {
        let StridedBuffer { start, len, count, stride } = strided;
        let offset = memory.offset_of(start)?.into();
        Self::run(memory.bus(), memory.size()).range(StridedRange { offset, len, count, stride })
    }

    /// One run of `len` bytes, which must not be 0.
    pub fn run(start: BusAddress, len: u32) -> Self {
        Self { start: start.0, len, count: 1, stride: 0 }
    }

    /// `count` runs of `len` bytes, which may overlap. Neither number may be 0.
    pub fn strided(start: BusAddress, len: u32, count: u32, stride: i32) -> Self {
        Self { start: start.0, len, count, stride }
    }

    /// A part of this contiguous shape, if `range` is not empty and lies inside.
    pub fn range(self, range: StridedRange) -> Option<Self> {
        let (len, count) = (u32::try_from(range.len).ok()?, u32::try_from(range.count).ok()?);
        let stride = if count > 1 { i32::try_from(range.stride).ok()? } else { 0 };
        let first = u32::try_from(range.offset).ok()?;
        let last = i64::from(first) + i64::from(count.checked_sub(1)?) * i64::from(stride);
        let end = first.max(last.try_into().ok()?).checked_add(len)?;
        let shape = Self { start: self.start.wrapping_add(first), len, count, stride };
        shape.joined().filter(|_| end <= self.len)
    }

    /// Merges runs that touch into one. `None` if the shape is empty or too large.
    fn joined(self) -> Option<Self> {
        match self.len.checked_mul(self.count)? {
            0 => None,
            len if self.stride == self.len as i32 => {
                Some(Self { len, count: 1, stride: 0, ..self })
            }
            _ => Some(self),
        }
    }

    pub fn start(self) -> BusAddress {
        BusAddress(self.start)
    }

    /// The remote key for this shape, with a checksum seeded by `key`.
    pub fn to_key(self, key: u32) -> RemoteKey {
        let checksum = checksum(key, self.as_bytes());
        zerocopy::transmute!(WireKey { shape: self, checksum, unused: [0; 3] })
    }

    /// The shape in a remote key, if its checksum is right for `key`.
    pub fn from_key(region: &RemoteKey, key: u32) -> Option<Self> {
        let WireKey { shape, checksum: sum, .. } = zerocopy::transmute!(*region);
        (sum == checksum(key, shape.as_bytes())).then_some(shape)
    }

    pub fn bytes(self) -> u32 {
        self.len * self.count
    }

    pub fn run_bytes(self) -> u32 {
        self.len
    }

    /// Whether the buffer shares no cache line with other data.
    pub fn has_own_lines(self, heap: &DmaHeap) -> bool {
        let is_padded = || self.count == 1 && heap.is_padded_at(self.start() + self.len);
        (self.start | self.stride.unsigned_abs()).is_multiple_of(LINE_BYTES)
            && (self.len.is_multiple_of(LINE_BYTES) || is_padded())
    }

    /// Whether EDMA can step from run to run by itself.
    pub fn suits_edma(self) -> bool {
        i16::try_from(self.stride).is_ok()
    }

    /// The same bytes through another mapping: the arena at `from` appears at `to`.
    pub fn moved(self, from: BusAddress, to: BusAddress) -> Self {
        Self { start: self.start.wrapping_sub(from.0).wrapping_add(to.0), ..self }
    }

    /// Each run of a shape that lies in `memory`.
    pub fn runs(self, memory: DmaMemory) -> impl Iterator<Item = DmaMemory> {
        (0..self.count).filter_map(move |run| memory.at(self.at(run * self.len).0, self.len))
    }

    /// The checksum of some `bytes` in packed order, or 0 if they do not all lie in `memory`.
    /// `refresh` is called on each part before it is read, to invalidate the caches.
    pub fn checksum(
        self,
        memory: DmaMemory,
        bytes: Range<u32>,
        refresh: impl Fn(DmaMemory),
    ) -> u32 {
        let (mut block, mut filled, mut sum) = ([0; SUMMED_BYTES], 0, 0);
        let mut next = bytes.start;
        while next < bytes.end {
            let (start, in_run) = self.at(next);
            let len = in_run.min(bytes.end - next).min((SUMMED_BYTES - filled) as u32);
            let Some(part) = memory.at(start, len) else { return 0 };
            refresh(part);
            let room = &mut block[filled..][..len as usize];
            // SAFETY: `part` is mapped and as long as `room`. If a master writes to it meanwhile,
            // the copy is only summed, and the sum is wrong.
            unsafe { part.cpu().as_ptr().copy_to_nonoverlapping(room.as_mut_ptr(), room.len()) };
            (next, filled) = (next + len, filled + len as usize);
            if filled == SUMMED_BYTES || next == bytes.end {
                (sum, filled) = (checksum(sum, &block[..filled]), 0);
            }
        }
        sum
    }

    /// The address of the byte at `offset` in packed order, and the bytes from there to the end of
    /// its run.
    fn at(self, offset: u32) -> (BusAddress, u32) {
        let (run, within) = (offset / self.len, offset % self.len);
        let start = self.start.wrapping_add_signed((run as i32).wrapping_mul(self.stride));
        (BusAddress(start) + within, self.len - within)
    }

    /// How many rows of `row` bytes from `offset` on are evenly spaced, and how far apart.
    fn rows(self, offset: u32, row: u32) -> (u32, i16) {
        match i16::try_from(self.stride) {
            Ok(stride) if row == self.len => (self.count - offset / self.len, stride),
            _ => (self.at(offset).1 / row, row as i16),
        }
    }
}

/// The first bytes of `range` that are contiguous in both shapes: their source, target and length.
pub fn next_run(source: Shape, target: Shape, range: Range<u32>) -> (BusAddress, BusAddress, u32) {
    let ((from, from_run), (to, to_run)) = (source.at(range.start), target.at(range.start));
    (from, to, from_run.min(to_run).min(range.end - range.start))
}

/// The first bytes of `range` that one EDMA transfer can move into one segment of a window.
pub fn next_transfer(source: Shape, target: Shape, range: Range<u32>) -> Transfer {
    let (from, to, run) = next_run(source, target, range.clone());
    let row = run.min(ROW_BYTES).min(room_in_segment(to));
    let ((from_rows, from_stride), (to_rows, to_stride)) =
        (source.rows(range.start, row), target.rows(range.start, row));
    let room =
        if to_stride < 0 { SEGMENT_BYTES - room_in_segment(to) } else { room_in_segment(to) - row };
    let in_segment = 1 + room / u32::from(to_stride.unsigned_abs().max(1));
    let rows = from_rows.min(to_rows).min(in_segment).min((range.end - range.start) / row);
    let (row_bytes, rows) = (row as u16, rows.min(u16::MAX.into()) as u16);
    Transfer { from, to, row_bytes, rows, from_stride, to_stride }
}
