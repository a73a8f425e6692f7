//! What the CPU does to a buffer that DMA reads or writes: cache maintenance, and checksums.

use core::ops::Range;

use k2mpi_btl::ring::checksum;
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::Coherence;

use crate::DmaMemory;
use crate::path::{END_BYTES, Shape};

/// A checksum takes packed blocks of this size, so that it does not depend on the buffer's shape.
const SUMMED_BYTES: usize = 512;

/// A buffer of this rank.
#[derive(Clone, Copy)]
pub struct LocalBuffer {
    pub shape: Shape,
    /// The memory that holds it.
    pub memory: DmaMemory,
    /// A bounce buffer for the ends of its runs, if those share cache lines with other data.
    pub ends: Option<DmaMemory>,
    pub coherence: Coherence,
}

impl LocalBuffer {
    /// Moves the ends of its runs to `ends`, until [`Self::collect`]. They take their old contents
    /// along, since a message may be shorter than its buffer.
    pub fn with_ends(self, ends: DmaMemory) -> Self {
        let this = Self { shape: self.shape.with_ends(ends.bus()), ends: Some(ends), ..self };
        // SAFETY: the buffer is lent to its receive, and the bounce buffer is new.
        this.each_end(|run, bounce| unsafe { bounce.copy_from(run, END_BYTES as usize) });
        this
    }

    /// Writes back what the CPU has written to it.
    pub fn clean<B: Bus>(&self, bus: &B) {
        self.maintain(bus, B::clean);
    }

    /// Lets the CPU see what DMA has written to it.
    pub fn collect<B: Bus>(&self, bus: &B) {
        self.maintain(bus, B::invalidate);
        // SAFETY: the buffer is lent to its receive, and DMA has finished.
        self.each_end(|run, bounce| unsafe { run.copy_from(bounce, END_BYTES as usize) });
    }

    /// The `len` contiguous bytes at `address`, if they are in its memory.
    pub fn at(&self, address: BusAddress, len: usize) -> Option<DmaMemory> {
        self.memory.at(address, len as u32).or_else(|| self.ends?.at(address, len as u32))
    }

    /// Lets the CPU see what DMA has written to some `bytes`, while it may be writing to others.
    pub fn refresh(&self, bytes: Range<u32>, bus: &impl Bus) {
        let parts = self.shape.pieces(bytes).filter_map(|(at, piece)| self.at(at, piece.len()));
        parts.for_each(|part| self.coherence.invalidate(bus, part));
    }

    /// Adds some `bytes` in packed order to the checksum `sum`. The result is 0 if they do not all
    /// lie in its memory.
    pub fn checksum(&self, mut sum: u32, bytes: Range<u32>) -> u32 {
        let mut block = [0; SUMMED_BYTES];
        for start in bytes.clone().step_by(SUMMED_BYTES) {
            let block = &mut block[..SUMMED_BYTES.min((bytes.end - start) as usize)];
            for (address, piece) in self.shape.pieces(start..start + block.len() as u32) {
                let Some(part) = self.at(address, piece.len()) else { return 0 };
                let room = &mut block[(piece.start - start) as usize..][..piece.len()];
                // SAFETY: `part` is mapped and as long as `room`. If a master writes to it
                // meanwhile, the copy is only summed, and the sum is wrong.
                unsafe {
                    part.cpu().as_ptr().copy_to_nonoverlapping(room.as_mut_ptr(), room.len())
                };
            }
            sum = checksum(sum, block);
        }
        sum
    }

    fn maintain<B: Bus>(&self, bus: &B, operation: fn(&B, k2mpi_bus::DmaMemory<'_>)) {
        if self.coherence == Coherence::Snooped {
            return bus.order();
        }
        let parts = self.shape.middles().runs(self.memory).chain(self.ends);
        parts.for_each(|part| operation(bus, part));
    }

    /// Calls `copy` with each end of each run, and with its place in the bounce buffer.
    fn each_end(&self, copy: fn(*mut u8, *mut u8)) {
        let Some(ends) = self.ends else { return };
        let mut bounce = ends.cpu().as_ptr();
        for middle in self.shape.middles().runs(self.memory) {
            let start = middle.cpu().as_ptr();
            for end in
                [start.wrapping_sub(END_BYTES as usize), start.wrapping_add(middle.size() as usize)]
            {
                copy(end, bounce);
                bounce = bounce.wrapping_add(END_BYTES as usize);
            }
        }
    }
}
