//! Strided buffers in bus addresses, and how a copy between two is cut into EDMA transfers or LSU
//! commands.

use core::ops::Range;

use k2mpi_btl::ring::checksum;
use k2mpi_btl::{RemoteKey, StridedBuffer, StridedRange};
use k2mpi_bus::{BusAddress, DmaHeap};
use k2mpi_edma::Transfer;
use k2mpi_k2h::coherence::LINE_BYTES;
use k2mpi_k2h::plan::SEGMENT_BYTES;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use super::room_in_segment;
use crate::DmaMemory;

/// A long run is cut into rows of this length, which fits EDMA's signed 16-bit strides.
const ROW_BYTES: u32 = 16 << 10;

/// The shortest run worth an LSU command of its own. Shorter runs are quicker in fragments.
pub const LEAST_RUN: u32 = 1 << 10;

/// The bytes at each end of a run that [`Shape::with_ends`] moves elsewhere. No cache line then holds
/// both the rest of the run and other data.
pub const END_BYTES: u32 = LINE_BYTES;

/// A strided buffer: `count` runs of `len` bytes, `stride` apart. Neither `count` nor `len` is
/// zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Shape {
    start: u32,
    len: u32,
    count: u32,
    stride: i32,
    /// Where the two ends of each run lie, all packed together; or 0 if they lie in the run.
    ends: u32,
}

/// What the holder of a remote key may do to the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u32)]
pub enum Access {
    /// Only map it, on the same node.
    Local,
    /// Write its data there.
    Write,
    /// Also have it marked first (`rdma/marks.rs`), since nothing reads it meanwhile.
    MarkAndWrite,
}

/// The contents of a [`RemoteKey`]. Only ranks of one job read it, and they are all little-endian.
#[derive(TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WireKey {
    shape: Shape,
    access: Access,
    checksum: u32,
    unused: u32,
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
        Self { start: start.0, len, count: 1, stride: 0, ends: 0 }
    }

    /// `count` runs of `len` bytes, which may overlap. Neither number may be 0.
    pub fn strided(start: BusAddress, len: u32, count: u32, stride: i32) -> Self {
        Self { start: start.0, len, count, stride, ends: 0 }
    }

    /// A buffer that holds, at `start`, the bytes from `offset` on of some other shape.
    pub fn part_at(start: BusAddress, offset: u32) -> Self {
        Self::run(BusAddress(start.0.wrapping_sub(offset)), u32::MAX)
    }

    /// The same buffer, but with [`END_BYTES`] from each end of each run at `ends`. Its runs must be
    /// longer than two ends.
    pub fn with_ends(self, ends: BusAddress) -> Self {
        Self { ends: ends.0, ..self }
    }

    /// Where the ends lie, if not in the runs.
    pub fn ends(self) -> Option<BusAddress> {
        (self.ends != 0).then_some(BusAddress(self.ends))
    }

    /// The runs without their ends, if those lie elsewhere.
    pub fn middles(self) -> Self {
        let cut = if self.ends == 0 { 0 } else { END_BYTES };
        Self { start: self.start + cut, len: self.len - 2 * cut, ends: 0, ..self }
    }

    /// A part of this contiguous shape, if `range` is not empty and lies inside.
    pub fn range(self, range: StridedRange) -> Option<Self> {
        let (len, count) = (u32::try_from(range.len).ok()?, u32::try_from(range.count).ok()?);
        let stride = if count > 1 { i32::try_from(range.stride).ok()? } else { 0 };
        let first = u32::try_from(range.offset).ok()?;
        let last = i64::from(first) + i64::from(count.checked_sub(1)?) * i64::from(stride);
        let end = first.max(last.try_into().ok()?).checked_add(len)?;
        let shape = Self { start: self.start.wrapping_add(first), len, count, stride, ends: 0 };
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
    pub fn to_key(self, access: Access, key: u32) -> RemoteKey {
        let checksum = checksum(key ^ access as u32, self.as_bytes());
        zerocopy::transmute!(WireKey { shape: self, access, checksum, unused: 0 })
    }

    /// What a remote key holds, if its checksum is right for `key`.
    pub fn from_key(region: &RemoteKey, key: u32) -> Option<(Self, Access)> {
        let WireKey { shape, access, .. } = WireKey::try_read_from_bytes(region).ok()?;
        (shape.to_key(access, key) == *region).then_some((shape, access))
    }

    pub fn bytes(self) -> u32 {
        self.len * self.count
    }

    pub fn run_bytes(self) -> u32 {
        self.len
    }

    pub fn run_count(self) -> u32 {
        self.count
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

    /// Each run of a shape that lies, ends and all, in `memory`.
    pub fn runs(self, memory: DmaMemory) -> impl Iterator<Item = DmaMemory> {
        (0..self.count).filter_map(move |run| memory.at(self.at(run * self.len).0, self.len))
    }

    /// The contiguous pieces of some `bytes`: the address of each, and its range in packed order.
    pub fn pieces(self, mut bytes: Range<u32>) -> impl Iterator<Item = (BusAddress, Range<u32>)> {
        core::iter::from_fn(move || {
            let (address, len) = (!bytes.is_empty()).then(|| self.at(bytes.start))?;
            let piece = bytes.start..bytes.start + len.min(bytes.end - bytes.start);
            bytes.start = piece.end;
            Some((address, piece))
        })
    }

    /// The address of the byte at `offset` in packed order, and how many bytes from there on are
    /// contiguous.
    pub fn at(self, offset: u32) -> (BusAddress, u32) {
        let (run, within) =
            if self.count == 1 { (0, offset) } else { (offset / self.len, offset % self.len) };
        let mut end = self.len;
        if self.ends != 0 {
            let head = BusAddress(self.ends) + run * 2 * END_BYTES;
            end -= END_BYTES;
            if within < END_BYTES {
                return (head + within, END_BYTES - within);
            } else if within >= end {
                return (head + END_BYTES + (within - end), self.len - within);
            }
        }
        let start = self.start.wrapping_add_signed((run as i32).wrapping_mul(self.stride));
        (BusAddress(start.wrapping_add(within)), end - within)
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
