//! Which core has last written each line of shared memory, and when. The processes of a job's cores
//! share this record, and so find two writers of a line whatever the order in which they run.
//!
//! Time is a count of the node's writes. A kernel's *interval* runs from its start or a barrier to
//! its end or the next barrier, and has one starting time for all its cores. A line that another
//! core has written since then has two writers.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};

use super::CORES;
use super::cache::LINE_BYTES;
use crate::Cluster;
use crate::cluster::anonymous_file;

/// The room for each node in the file, most of which stays a hole.
const NODE_BYTES: u64 = 1 << 29;

/// A node's part of the file is an array of words: the time, an [`Interval`] for each core that may
/// be a kernel's first, and a [`Write`] for each line.
const FIRST_INTERVAL: usize = 1;
const FIRST_LINE: usize = FIRST_INTERVAL + CORES * size_of::<Interval>() / size_of::<u64>();

/// The launch's serial number, the cores that have yet to enter, and the starting time.
type Interval = [AtomicU64; 3];

/// The file in which a job's DSP cores record their writes, to find lines that two of them share.
pub struct WriteLog(File);

impl WriteLog {
    /// An empty log.
    pub fn new(cluster: &Cluster) -> io::Result<Self> {
        let file = anonymous_file("k2mpi-dsp-writes")?;
        file.set_len(u64::from(cluster.state.dims.nodes) * NODE_BYTES)?;
        Ok(Self(file))
    }

    /// The log whose descriptor another process has passed on.
    pub fn inherit(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for WriteLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The latest write of a line. Its time is 0 if there has been none.
#[derive(Clone, Copy)]
pub struct Write {
    pub time: u64,
    pub core: usize,
    /// Whether EDMA made it for the core, and so changed only the bytes that it was asked to.
    pub is_copy: bool,
    /// Whether the core had reached the end of its interval, and so could signal no more.
    pub is_final: bool,
}

/// One node's part of a [`WriteLog`]. Changes need the cluster's lock.
pub struct Writers(MmapRaw);

impl Writers {
    pub fn new(log: &WriteLog, node: usize, memory_bytes: usize) -> io::Result<Self> {
        let bytes = (FIRST_LINE + memory_bytes.div_ceil(LINE_BYTES as usize)) * size_of::<u64>();
        MmapOptions::new().offset(node as u64 * NODE_BYTES).len(bytes).map_raw(&log.0).map(Self)
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, and every process accesses it only as atomics.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>())
        }
    }

    /// A time that is later than all before it.
    pub fn tick(&self) -> u64 {
        self.words()[0].fetch_add(1, Relaxed) + 1
    }

    /// Has `core` enter the next interval of the launch `serial`, which runs on the cores whose bits
    /// are set in `cores`. Returns the time at which the first of them did.
    pub fn enter(&self, core: usize, cores: u8, serial: u32) -> u64 {
        let intervals: &[Interval] = self.words()[FIRST_INTERVAL..FIRST_LINE].as_chunks().0;
        let [launch, missing, start] = &intervals[cores.trailing_zeros() as usize % CORES];
        if launch.swap(serial.into(), Relaxed) != serial.into()
            || missing.load(Relaxed) >> core & 1 == 0
        {
            missing.store(cores.into(), Relaxed);
            start.store(self.tick(), Relaxed);
        }
        missing.fetch_and(!(1 << core), Relaxed);
        start.load(Relaxed)
    }

    fn word(&self, line: u32) -> &AtomicU64 {
        &self.words()[FIRST_LINE + (line / LINE_BYTES) as usize]
    }

    pub fn latest(&self, line: u32) -> Write {
        let word = self.word(line).load(Relaxed);
        Write {
            time: word >> 5,
            core: word as usize % CORES,
            is_copy: word & 8 != 0,
            is_final: word & 16 != 0,
        }
    }

    pub fn record(&self, line: u32, Write { time, core, is_copy, is_final }: Write) {
        let flags = u64::from(is_final) << 4 | u64::from(is_copy) << 3;
        self.word(line).store(time << 5 | flags | core as u64, Relaxed);
    }
}
