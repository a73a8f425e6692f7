//! Broadcast and allgather in shared memory. Each byte is copied in once, and out by each reader.

use core::ops::Range;

use smallvec::SmallVec;

use super::segment::staging_offset;
use super::{BCAST_CHUNK, INLINE_BYTES, STAGING_BYTES, ShmColl};
use crate::coll::{Blocks, mismatch};
use crate::sync::Ordering::Relaxed;
use crate::{Buffer, Result, ensure};

/// How many chunks of a broadcast fit in the smallest staging area, that of two ranks.
const CHUNKS: usize = 4 * STAGING_BYTES / BCAST_CHUNK;

impl ShmColl {
    /// Every broadcast uses the start of the staging area, whichever rank is its root. A rank that
    /// answers a broadcast with another then writes cache lines that it has just read, which halves
    /// the transfers between cores.
    pub fn bcast(&mut self, data: &Buffer, root: usize, is_exact: bool) -> Result<()> {
        let is_root = self.rank == root;
        let size = if is_root {
            if data.size() > INLINE_BYTES {
                self.claim_staging(self.step + 1 + data.size().div_ceil(BCAST_CHUNK) as u64)?;
            }
            self.write_slot(data)?;
            Ok(data.size() as u64)
        } else {
            self.read_slot(root, self.step + 1, data)
        };
        // After a mismatch a rank still takes the step, so that short calls stay in step.
        if size.is_ok() || self.stop.get().is_none() {
            self.advance_and_wake();
        }
        let size = size?;
        self.bcast_size = size;
        if size > INLINE_BYTES as u64 {
            for (index, part) in chunks(size, BCAST_CHUNK)?.enumerate() {
                let (step, offset) = (self.step + 1, index % CHUNKS * BCAST_CHUNK);
                if is_root {
                    if index >= CHUNKS {
                        self.await_all(step - CHUNKS as u64)?;
                    }
                    // SAFETY: all ranks have copied out the chunk that was there.
                    unsafe { self.segment.copy_in(offset, data, part) };
                } else {
                    self.await_rank(root, step)?;
                    // SAFETY: the root has written the chunk, and keeps it until this step is
                    // taken.
                    unsafe { self.segment.copy_out(offset, data, part) };
                }
                self.advance_and_wake();
            }
            self.staging_is_free = self.step;
        }
        match size == data.size() as u64 || !is_exact && (1..data.size() as u64).contains(&size) {
            true => Ok(()),
            false => Err(self.size_mismatch(root, size, data.size())),
        }
    }

    /// Claims the staging area for a broadcast that ends with step `last`. A root reads nothing
    /// from the other ranks, so only this keeps two ranks that both claim to be the root from
    /// writing there at once.
    fn claim_staging(&mut self, last: u64) -> Result<()> {
        self.await_all(self.staging_is_free)?;
        let claim = &self.segment.header().staging_claim;
        if claim.compare_exchange(self.staging_is_free, last, Relaxed, Relaxed).is_err() {
            self.publish_failure()?;
            return Err(mismatch(format_args!("another rank of this node")));
        }
        Ok(())
    }

    pub fn allgather(&mut self, mut send: Option<&Buffer>, recv: &Blocks) -> Result<()> {
        let ranks = self.peers.len();
        let block = |rank| recv.get(rank, ranks);
        // As with messages, a rank that gives less than its block holds sends the whole block.
        // Programs also send from another rank's block. If the blocks differ in size, that may be
        // overwritten before it is read, so it too is copied first.
        let place = block(self.rank);
        let goes_first = |size| size < place.size() || size == place.size() && recv.is_varied();
        if let Some(send) = send.take_if(|send| goes_first(send.size())) {
            send.copy_to(&place);
        }
        let own = send.cloned().unwrap_or(place);
        // In place, a rank's own block needs no copying.
        let is_wanted = |rank: usize, me: usize| rank != me || send.is_some();
        self.write_slot(&own)?;
        self.barrier()?;
        let mut sizes = SmallVec::<[u64; 4]>::new();
        for rank in self.ranks() {
            let into = if is_wanted(rank, self.rank) { block(rank) } else { Buffer::EMPTY };
            sizes.push(self.read_slot(rank, self.step, &into)?);
        }

        let is_long = |size: u64| size > INLINE_BYTES as u64;
        if let Some(longest) = sizes.iter().copied().max().filter(|&size| is_long(size)) {
            for (turn, part) in chunks(longest, STAGING_BYTES)?.enumerate() {
                let of = |size: u64| {
                    let end = part.end.min(size as usize);
                    (is_long(size) && part.start < end).then_some(part.start..end)
                };
                if let Some(part) = of(own.size() as u64) {
                    // SAFETY: there has been a barrier since this buffer was last read.
                    unsafe { self.segment.copy_in(staging_offset(self.rank, turn), &own, part) };
                }
                self.barrier()?;
                for rank in self.ranks().filter(|&rank| is_wanted(rank, self.rank)) {
                    let Some(part) = of(sizes[rank]) else { continue };
                    let offset = staging_offset(rank, turn);
                    // SAFETY: the chunk is written, and stays until after the next barrier.
                    unsafe { self.segment.copy_out(offset, &block(rank), part) };
                }
            }
            self.release_staging();
        }
        let bad = self.ranks().find(|&rank| sizes[rank] != block(rank).size() as u64);
        bad.map_or(Ok(()), |rank| Err(self.size_mismatch(rank, sizes[rank], block(rank).size())))
    }

    /// Takes the step that ends this rank's reading of the staging area. All ranks must be known to
    /// be in this call.
    pub fn release_staging(&mut self) {
        if self.rank == 0 {
            self.segment.header().staging_claim.store(self.step + 1, Relaxed);
        }
        self.advance_and_wake();
        self.staging_is_free = self.step;
    }

    /// Returns the size in the slot of `rank` for `step`, and copies as much of its data as fits.
    #[inline]
    fn read_slot(&self, rank: usize, step: u64, into: &Buffer) -> Result<u64> {
        let (slot, size) = self.await_slot(rank, step)?;
        if size <= INLINE_BYTES as u64 {
            // SAFETY: the slot has been written, and is only read.
            unsafe { slot.data(into.size().min(size as usize)) }.copy_to(into);
        }
        Ok(size)
    }
}

/// Splits `size` bytes into ranges of at most `each`.
pub(super) fn chunks(size: u64, each: usize) -> Result<impl Iterator<Item = Range<usize>>> {
    ensure!(size <= isize::MAX as u64, Count, "{size} bytes exceed this rank's address space");
    let size = size as usize;
    Ok((0..size).step_by(each).map(move |start| start..size.min(start + each)))
}
