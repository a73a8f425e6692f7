//! The memory that the ranks of a node share: a header, then an area for each ordered pair.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use k2mpi_btl::ring::Geometry;

use super::cma::CmaDescriptor;
use crate::SharedMemory;

const VERSION: u32 = 2;

/// The space for the header, a credit or a CMA descriptor: two cache lines, which some processors
/// fetch as one.
const BLOCK: usize = 128;
const _: () = assert!(size_of::<CmaDescriptor>() <= BLOCK);

#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Header {
    version: u32,
    ranks: u32,
    /// Random, so that ranks can tell whether they hold the same segment.
    id: u64,
}

/// A node's shared memory.
#[derive(Debug)]
pub struct Segment {
    memory: SharedMemory,
    header: Header,
}

/// The start of the area for one ordered pair of ranks. Its ring follows.
#[derive(Debug)]
#[repr(C)]
pub(super) struct PairHeader {
    /// Written by the receiver.
    pub credit: AtomicU32,
    _padding: [u8; BLOCK - 4],
    pub cma: CmaDescriptor,
}

impl Segment {
    /// Makes the segment for a node of `ranks`, backed by a file in `folder` or else by plain memory.
    pub fn create(ranks: usize, folder: Option<&Path>) -> io::Result<Self> {
        let too_many = || io::Error::other(format!("{ranks} ranks are too many for one node"));
        let memory = SharedMemory::create(size(ranks).ok_or_else(too_many)?, folder)?;
        let id = RandomState::new().hash_one(std::process::id());
        let header = Header { version: VERSION, ranks: ranks as u32, id };
        // SAFETY: the memory starts with room for the header, and is not shared yet.
        unsafe { memory.start().cast().write(header) };
        Ok(Self { memory, header })
    }

    /// Maps a segment that another process made.
    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        let memory = SharedMemory::open(descriptor)?;
        // SAFETY: the size is checked first, and a header never changes once it is shared.
        (memory.size() >= BLOCK)
            .then(|| unsafe { memory.start().cast::<Header>().read() })
            .filter(|it| it.version == VERSION && size(it.ranks as usize) == Some(memory.size()))
            .map(|header| Self { memory, header })
            .ok_or_else(|| io::Error::other("the shared memory is from another version of k2mpi"))
    }

    /// How many ranks it serves.
    pub fn ranks(&self) -> usize {
        self.header.ranks as usize
    }

    pub(super) fn id(&self) -> u64 {
        self.header.id
    }

    /// A number that only the process of the rank in `slot` has reason to hold.
    pub(super) fn cookie(&self, slot: usize) -> u64 {
        !self.id() ^ slot as u64
    }

    pub(super) fn geometry(&self) -> Geometry {
        geometry(self.ranks())
    }

    /// The header and the ring's buffer for messages from one slot to another.
    pub(super) fn pair(&self, from: usize, to: usize) -> (NonNull<PairHeader>, NonNull<u8>) {
        let ranks = self.ranks();
        assert!(from < ranks && to < ranks && from != to);
        let index = to * (ranks - 1) + from - usize::from(from > to);
        // SAFETY: `size` counted this pair.
        let start = unsafe { self.memory.start().add(BLOCK + index * pair_bytes(ranks)) };
        // SAFETY: likewise.
        (start.cast(), unsafe { start.add(2 * BLOCK) })
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.memory.as_fd()
    }
}

/// Rings shrink as ranks grow, so that a rank's incoming ones take about 1 MiB together.
fn geometry(ranks: usize) -> Geometry {
    let body = ((1 << 20) / ranks.next_power_of_two()).clamp(8 << 10, 256 << 10) as u32;
    Geometry::new((body / 1024).max(32), body).expect("both are powers of two in range")
}

fn pair_bytes(ranks: usize) -> usize {
    2 * BLOCK + geometry(ranks).buffer_bytes() as usize
}

fn size(ranks: usize) -> Option<usize> {
    let pairs = ranks.checked_mul(ranks.saturating_sub(1))?;
    pairs.checked_mul(pair_bytes(ranks))?.checked_add(BLOCK)
}
