//! The rest of the 2 GiB of DDR that DMA reaches, beyond each node's arena.
//!
//! It follows everything else in the cluster's file, which is lengthened on first use. The model
//! maps it a piece at a time as DMA touches it, so a cluster that uses none costs no address space.
//!
//! A board has all of its DDR all the time. The model has only what software has
//! [mapped](Soc::map_ddr), so that DMA to any other address is a fault and not silent damage.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use k2mpi_bus::{BusAddress, DmaMemory};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use crate::cache::LINE_BYTES;
use crate::state_file::Pages;
use crate::{Mapping, Soc};

/// The bus address of DDR.
pub const START: u32 = 0x8000_0000;

/// Its size. The last 4 MiB are left out, so that every range ends at a 32-bit address.
pub const BYTES: u32 = 0x7FC0_0000;

/// The unit in which the model records what is mapped.
const GRANULE_BYTES: u32 = 64 << 10;

/// A piece is mapped with this much of the next, so no access of up to this size is split.
pub const OVERLAP_BYTES: u32 = 1 << 20;
const PIECE_BYTES: u32 = if usize::BITS > 32 { 512 << 20 } else { 4 << 20 };

/// The room that each view takes in the file, with that of the last overlap.
const VIEW_BYTES: u64 = (1 << 31) + 4 * OVERLAP_BYTES as u64;
const BYTES_PER_TAG_BYTE: u32 = LINE_BYTES / size_of::<u64>() as u32;

/// The room that a node's DDR takes in the file.
pub const NODE_BYTES: u64 = 2 * VIEW_BYTES + VIEW_BYTES / BYTES_PER_TAG_BYTE as u64;

/// The three arrays of a node's DDR, in their order in the file.
#[derive(Clone, Copy)]
pub enum View {
    Cached,
    Uncached,
    Tags,
}

impl View {
    pub const ALL: [Self; 3] = [Self::Cached, Self::Uncached, Self::Tags];

    /// How much of this array stands for `bytes` of DDR.
    fn scale(self, bytes: u32) -> u32 {
        if matches!(self, Self::Tags) { bytes / BYTES_PER_TAG_BYTE } else { bytes }
    }
}

/// How software has mapped each granule of a node's DDR. Offsets count from [`START`].
#[repr(C)]
pub struct Granules([AtomicU8; (BYTES / GRANULE_BYTES) as usize]);

const ABSENT: u8 = 0;
const NEVER_SNOOPED: u8 = 1;
const SHAREABLE: u8 = 2;

impl Granules {
    fn covering(&self, offset: u32, len: u32) -> &[AtomicU8] {
        &self.0[(offset / GRANULE_BYTES) as usize..(offset + len).div_ceil(GRANULE_BYTES) as usize]
    }

    pub fn are_mapped(&self, offset: u32, len: u32) -> bool {
        self.covering(offset, len).iter().all(|it| it.load(Ordering::Relaxed) != ABSENT)
    }

    pub fn is_shareable(&self, offset: u32) -> bool {
        self.covering(offset, 1)[0].load(Ordering::Relaxed) == SHAREABLE
    }
}

/// One process's access to the DDR of every node.
pub struct Ddr {
    file: Arc<File>,
    /// Where it starts in the file.
    start: u64,
    nodes: Box<[OnceLock<Pieces>]>,
}

/// Each piece of a node's DDR, by [`View`].
type Pieces = Box<[OnceLock<[Pages; 3]>]>;

impl Ddr {
    pub fn new(file: Arc<File>, start: u64, nodes: u32) -> Self {
        Self { file, start, nodes: (0..nodes).map(|_| OnceLock::new()).collect() }
    }

    /// The place in the file of the byte at `offset` in a node's DDR.
    pub fn place(&self, node: usize, view: View, offset: u32) -> u64 {
        let array = self.start + node as u64 * NODE_BYTES + view as u64 * VIEW_BYTES;
        array + u64::from(view.scale(offset))
    }

    /// Makes the file long enough. Every process sets the same length, so they need no lock.
    fn lengthen_file(&self) -> io::Result<()> {
        let end = self.place(self.nodes.len(), View::Cached, 0);
        if self.file.metadata()?.len() < end { self.file.set_len(end) } else { Ok(()) }
    }

    /// Fails if the file's disk could not hold `len` bytes in every view. A store that finds the disk
    /// full ends the process, whereas software that is refused the memory can do without it.
    fn check_room(&self, len: u32) -> io::Result<()> {
        let disk = fstatvfs(&*self.file)?;
        let needed: u64 = View::ALL.iter().map(|view| u64::from(view.scale(len))).sum();
        // A memfd reports no size.
        match disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < needed {
            true => Err(io::Error::other("the virtual cluster's disk has no room for it")),
            false => Ok(()),
        }
    }

    fn map(&self, node: usize, view: View, offset: u32, len: u32) -> io::Result<Pages> {
        self.lengthen_file()?;
        Pages::map(&self.file, self.place(node, view, offset), view.scale(len) as usize)
    }

    /// Where the model finds `len` bytes at `offset`, which must be at most [`OVERLAP_BYTES`].
    pub fn pointer(&self, node: usize, view: View, offset: u32, len: usize) -> *mut u8 {
        assert!(offset <= BYTES && len <= OVERLAP_BYTES as usize, "it was located and split");
        let unmapped = || (0..=BYTES / PIECE_BYTES).map(|_| OnceLock::new()).collect();
        let (piece, within) = (offset / PIECE_BYTES, offset % PIECE_BYTES);
        let views = self.nodes[node].get_or_init(unmapped)[piece as usize].get_or_init(|| {
            View::ALL.map(|view| {
                let pages = self.map(node, view, piece * PIECE_BYTES, PIECE_BYTES + OVERLAP_BYTES);
                pages.unwrap_or_else(|cause| panic!("cannot map a virtual node's DDR: {cause}"))
            })
        });
        views[view as usize].start().wrapping_add(view.scale(within) as usize)
    }
}

/// Some of a node's DDR, mapped for its CPU until this is dropped. DMA still reaches it afterwards.
pub struct DdrMapping {
    memory: DmaMemory<'static>,
    _pages: Pages,
}

impl DdrMapping {
    /// The bytes, as the CPU sees them.
    pub fn memory(&self) -> DmaMemory<'_> {
        self.memory
    }
}

impl std::fmt::Debug for DdrMapping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.memory.fmt(f)
    }
}

/// The offsets in DDR of `len` bytes at `start`.
fn offsets(start: BusAddress, len: u32) -> io::Result<Range<u32>> {
    let range = start.0.checked_sub(START).and_then(|it| Some(it..it.checked_add(len)?));
    let absent =
        || io::Error::other(format!("the virtual K2H has no {len} bytes of DDR at {start}"));
    range.filter(|it| it.end <= BYTES && len > 0).ok_or_else(absent)
}

impl Soc {
    /// Maps `len` bytes of DDR, and lets DMA reach them from now on. Where they overlap the arena,
    /// DMA reaches the arena.
    ///
    /// A master snoops them only if both `mapping` and the [node's](Soc::set_mapping) allow it.
    pub fn map_ddr(&self, start: BusAddress, len: u32, mapping: Mapping) -> io::Result<DdrMapping> {
        let offset = offsets(start, len)?.start;
        self.cluster.state.ddr.check_room(len)?;
        let view = if mapping == Mapping::Uncached { View::Uncached } else { View::Cached };
        let pages = self.cluster.state.ddr.map(self.node, view, offset, len)?;
        self.open_ddr(start, len, mapping)?;
        let cpu = NonNull::new(pages.start()).expect("it is mapped");
        // SAFETY: these are those bytes, and the view is lent out for no longer than the pages last.
        Ok(DdrMapping { memory: unsafe { DmaMemory::new(cpu, start, len) }, _pages: pages })
    }

    /// The same, for an emulator that maps [the cluster's file](crate::Cluster::place_of) itself.
    pub fn open_ddr(&self, start: BusAddress, len: u32, mapping: Mapping) -> io::Result<()> {
        let kind = if mapping == Mapping::OuterShareable { SHAREABLE } else { NEVER_SNOOPED };
        self.cluster.state.ddr.lengthen_file()?;
        for granule in self.granules().covering(offsets(start, len)?.start, len) {
            granule.fetch_max(kind, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Forgets DDR that software has finished with: the host gets its space back, and DMA to it is
    /// a fault until it is mapped again. Both numbers must be multiples of 64 KiB.
    pub fn discard_ddr(&self, start: BusAddress, len: u32) -> io::Result<()> {
        assert!((start.0 | len).is_multiple_of(GRANULE_BYTES));
        let (offset, ddr) = (offsets(start, len)?.start, &self.cluster.state.ddr);
        self.granules()
            .covering(offset, len)
            .iter()
            .for_each(|it| it.store(ABSENT, Ordering::Relaxed));
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        View::ALL.into_iter().try_for_each(|view| {
            let place = ddr.place(self.node, view, offset);
            Ok(fallocate(&*ddr.file, punch, place, view.scale(len).into())?)
        })
    }

    fn granules(&self) -> &Granules {
        &self.cluster.arenas().cache(self.node).granules
    }
}
