//! Each core's own L2 memory. It is in the cluster's file, because any process may be the one that
//! serves an EDMA transfer. A node's is mapped on first use, to spare a 32-bit address space.

use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustix::fs::{FallocateFlags, fallocate};

use super::CORES;
use crate::fault::{Checked, violation};
use crate::machine::Machine;
use crate::state_file::Pages;

/// Where a core finds its own L2 memory.
pub const LOCAL: Range<u32> = 0x0080_0000..0x0090_0000;
/// Where other masters find that of core 0. Each next core's is 16 MiB higher.
const GLOBAL: u32 = 0x1080_0000;
const CORE_BYTES: usize = (LOCAL.end - LOCAL.start) as usize;
pub const NODE_BYTES: usize = CORES * CORE_BYTES;

/// One process's access to the L2 memories of every node.
pub struct L2Memories {
    file: Arc<File>,
    /// Where they start in the file.
    start: u64,
    nodes: Box<[OnceLock<Pages>]>,
}

impl L2Memories {
    pub fn new(file: Arc<File>, start: u64, nodes: u32) -> Self {
        Self { file, start, nodes: (0..nodes).map(|_| OnceLock::new()).collect() }
    }

    fn place(&self, node: usize) -> u64 {
        self.start + node as u64 * NODE_BYTES as u64
    }

    /// The first byte of a core's memory.
    pub fn of(&self, node: usize, core: usize) -> *mut u8 {
        let pages = self.nodes[node].get_or_init(|| {
            Pages::map(&self.file, self.place(node), NODE_BYTES)
                .unwrap_or_else(|cause| panic!("cannot map the virtual DSPs' memory: {cause}"))
        });
        pages.start().wrapping_add(core * CORE_BYTES)
    }

    /// Forgets what a node's cores held. SRAM may survive a reboot, so a failure does no harm.
    pub fn lose_power(&self, node: usize) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        _ = fallocate(&*self.file, punch, self.place(node), NODE_BYTES as u64);
    }
}

impl Machine<'_> {
    /// The `len` bytes at a global address, or `None` if that is no core's.
    pub fn locate_l2(&self, node: usize, address: u32, len: usize) -> Checked<Option<*mut u8>> {
        let distance = address.wrapping_sub(GLOBAL) as usize;
        let (core, offset) = (distance >> 24, distance & 0xFF_FFFF);
        if core >= CORES {
            return Ok(None);
        }
        if !self.nodes[node].psc.powers_dsp(core) {
            violation!("DSP {core} is not powered");
        }
        if offset + len > CORE_BYTES {
            violation!("{len} bytes at {address:#X} lie outside the L2 memory of DSP {core}");
        }
        Ok(Some(self.l2.of(node, core).wrapping_add(offset)))
    }
}
