//! Marks: the evidence that posted SRIO writes were delivered, with no pass over the data.
//!
//! Nothing answers a forwarded write, and a link on the way can lose any packet. But a packet lands
//! whole or not at all, and an aligned *block* of 256 bytes travels as one. So before the data is
//! sent, the receiver stores a *mark* in the first word of each whole block of its buffer. A mark that
//! is still there after the fence shows a lost packet. The few bytes outside whole blocks have a
//! checksum.
//!
//! ```text
//! sender                                       receiver
//!   |-- fence: mark these bytes ------------------->|  one store for each block
//!   |<- ack ----------------------------------------|
//!   |== writes ====================================>|
//!   |-- fence: check them, and mark the next ------>|  one load for each block
//!   |<- ack: checksum of the rest ------------------|
//! ```
//!
//! Data that happens to hold the mark looks lost, and is sent again with a checksum of every byte.
//! Lost data never looks delivered.

use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};

use super::LocalBuffer;
use crate::DmaMemory;
use crate::path::Shape;
use crate::rail::{FAILED, PASSED};

/// The most data in an SRIO packet.
const BLOCK_BYTES: u32 = 256;

/// With less than this, two checksums take less time than the round trip that asks for marks.
const LEAST_BYTES: u32 = 16 << 10;

/// The shortest run of a target that lies mostly in whole blocks.
const LEAST_RUN: u32 = 8 * BLOCK_BYTES;

/// The blocks in one turn of a loop.
const UNROLL: usize = 16;

/// Whether marks suit `bytes` of a transfer. The receiver does not know where a strided source
/// would cut the packets.
pub fn suit(source: Shape, target: Shape, bytes: u32) -> bool {
    source.run_count() == 1 && target.run_bytes() >= LEAST_RUN && bytes >= LEAST_BYTES
}

/// How many of `bytes` for the address `to` one LSU command may write: whole blocks, or a part of
/// one. Otherwise its packets might not be blocks.
pub fn command_bytes(to: BusAddress, bytes: u32) -> u32 {
    match to.0.wrapping_neg() % BLOCK_BYTES {
        0 if bytes >= BLOCK_BYTES => bytes - bytes % BLOCK_BYTES,
        0 => bytes,
        head => bytes.min(head),
    }
}

/// `offset`, or the start of its block if `target` has all the bytes between.
pub fn cut_before(target: Shape, offset: u32) -> u32 {
    let back = target.at(offset).0.0 % BLOCK_BYTES;
    if target.at(offset - back).1 > back { offset - back } else { offset }
}

/// Stores `mark` in each whole block of some `bytes`, none of which may be on their way.
pub fn lay(buffer: &LocalBuffer, bytes: Range<u32>, mark: u32, bus: &impl Bus) {
    for blocks in whole_blocks(buffer, bytes) {
        // SAFETY: the word is aligned, and in a buffer that is lent to its receive.
        each_block(blocks, |word| unsafe { word.write_volatile(mark) });
        buffer.coherence.clean(bus, blocks);
    }
}

/// The outcome for some `bytes` that were marked: a failure if a mark is left, or else
/// [`checksum_outside_blocks`].
pub fn check(buffer: &LocalBuffer, bytes: Range<u32>, mark: u32) -> u32 {
    let mut is_left = false;
    for blocks in whole_blocks(buffer, bytes.clone()) {
        // SAFETY: the word is aligned and mapped.
        each_block(blocks, |word| is_left |= unsafe { word.read_volatile() } == mark);
    }
    if is_left { FAILED } else { checksum_outside_blocks(buffer, buffer.shape, bytes) }
}

/// The checksum of those of a buffer's `bytes` that lie in no whole block of `target`.
pub fn checksum_outside_blocks(buffer: &LocalBuffer, target: Shape, bytes: Range<u32>) -> u32 {
    let mut sum = PASSED;
    for (address, piece) in target.pieces(bytes) {
        let blocks = blocks_of(address, &piece);
        for part in [piece.start..blocks.start, blocks.end..piece.end] {
            sum = if part.is_empty() { sum } else { buffer.checksum(sum, part) };
        }
    }
    sum
}

/// The part of a contiguous `piece` at `address` that is whole blocks.
fn blocks_of(address: BusAddress, piece: &Range<u32>) -> Range<u32> {
    let start = piece.end.min(piece.start + address.0.wrapping_neg() % BLOCK_BYTES);
    start..piece.end - (piece.end - start) % BLOCK_BYTES
}

fn whole_blocks(buffer: &LocalBuffer, bytes: Range<u32>) -> impl Iterator<Item = DmaMemory> {
    buffer.shape.pieces(bytes).filter_map(|(address, piece)| {
        let blocks = Some(blocks_of(address, &piece)).filter(|blocks| !blocks.is_empty())?;
        buffer.at(address + (blocks.start - piece.start), blocks.len())
    })
}

/// Calls `visit` with the first word of each block.
#[inline(always)]
fn each_block(blocks: DmaMemory, mut visit: impl FnMut(*mut u32)) {
    let (first, count) = (blocks.cpu().as_ptr(), (blocks.size() / BLOCK_BYTES) as usize);
    let mut visit = |block: usize| visit(first.wrapping_add(block * BLOCK_BYTES as usize).cast());
    for turn in 0..count / UNROLL {
        (0..UNROLL).for_each(|block| visit(turn * UNROLL + block));
    }
    (count - count % UNROLL..count).for_each(visit);
}
