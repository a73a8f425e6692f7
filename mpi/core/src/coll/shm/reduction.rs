//! Reductions and scans in shared memory.
//!
//! Operands are always combined one at a time in rank order. So the bits of a result depend neither
//! on the length of the arrays nor on which rank computes it.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::movement::chunks;
use super::segment::{WORD_BYTES, staging_offset};
use super::{INLINE_BYTES, STAGING_BYTES, ShmColl};
use crate::coll::{Collective, Root};
use crate::op::Kernel;
use crate::sync::Ordering::Relaxed;
use crate::{Buffer, Result};

/// One rank's part in a reduction of any kind.
struct ReduceArgs<'a> {
    operand: &'a Buffer,
    result: &'a Buffer,
    /// This rank's result combines the operands of this many ranks. With 0 it gets no result.
    wanted: usize,
    /// Whether `wanted` differs between ranks that get a result.
    is_scan: bool,
    kernel: Kernel,
    /// The size of the elements that the kernel combines.
    element: usize,
}

impl ShmColl {
    #[inline]
    pub fn reduce(&mut self, call: &Collective) -> Result<()> {
        use Collective::*;
        let (rank, ranks) = (self.rank, self.peers.len());
        let (send, result, reduction, wanted, is_scan) = match call {
            Allreduce { send, recv, reduction } => (send, recv, reduction, ranks, false),
            Reduce { send, recv, reduction, root } => {
                (send, recv, reduction, if *root == Root::Rank(rank) { ranks } else { 0 }, false)
            }
            Scan { send, recv, reduction } => (send, recv, reduction, rank + 1, true),
            Exscan { send, recv, reduction } => (send, recv, reduction, rank, true),
            _ => unreachable!("no other call is served"),
        };
        let (kernel, element) = reduction.packed().expect("no user's function is served");
        let operand = send.as_ref().unwrap_or(result);
        let args = ReduceArgs { operand, result, wanted, is_scan, kernel, element };
        if matches!(call, Allreduce { .. }) {
            return self.allreduce(&args);
        }
        self.write_slot(operand)?;
        self.advance_and_wake();
        self.finish_reduce(&args)
    }

    /// An allreduce is a barrier anyway, so an operand of one word travels in the flag itself.
    #[inline]
    fn allreduce(&mut self, args: &ReduceArgs<'_>) -> Result<()> {
        let (size, parity) = (args.operand.size(), (self.step + 1) as usize % 2);
        let mut word = [0; WORD_BYTES];
        match size {
            WORD_BYTES => args.operand.read(0, &mut word),
            ..WORD_BYTES => args.operand.read(0, &mut word[..size]),
            _ => self.write_slot(args.operand)?,
        }
        self.checked_barrier(size, Some(u64::from_ne_bytes(word)))?;
        if size > WORD_BYTES {
            return self.finish_reduce(args);
        }

        let operand = |rank| self.segment.flag(rank).words[parity].load(Relaxed).to_ne_bytes();
        word = operand(0);
        for rank in 1..self.peers.len() {
            let (sum, theirs) = (word.as_mut_ptr(), operand(rank));
            // SAFETY: both words hold `size` bytes.
            unsafe { (args.kernel)(sum, theirs.as_ptr(), sum, size) };
        }
        match size {
            WORD_BYTES => args.result.write(0, &word),
            _ => args.result.write(0, &word[..size]),
        }
        Ok(())
    }

    /// Continues from the step for which every rank has put its operand, or its size, in a slot.
    #[inline(never)]
    fn finish_reduce(&mut self, args: &ReduceArgs<'_>) -> Result<()> {
        let size = args.operand.size();
        let is_short = size <= INLINE_BYTES;
        for rank in if is_short { 0..args.wanted } else { self.ranks() } {
            let (_, theirs) = self.await_slot(rank, self.step)?;
            if theirs != size as u64 {
                return Err(self.size_mismatch(rank, theirs, size));
            }
        }
        if is_short {
            self.reduce_slots(args);
            return Ok(());
        }
        // Each rank reduces a share of every chunk. Shares start on cache lines if the elements
        // allow.
        let grain = if 64 % args.element == 0 { 64 } else { args.element };
        let share =
            (STAGING_BYTES / self.peers.len()).min(size.div_ceil(self.peers.len()) + grain - 1);
        let share = share / grain * grain;
        for (turn, chunk) in chunks(size as u64, share * self.peers.len())?.enumerate() {
            self.reduce_chunk(args, turn, chunk, share)?;
        }
        self.release_staging();
        Ok(())
    }

    /// Short operands: each rank computes its own result from the slots.
    fn reduce_slots(&self, &ReduceArgs { operand, result, wanted, kernel, .. }: &ReduceArgs<'_>) {
        let size = operand.size();
        let mut room = MaybeUninit::<[u8; INLINE_BYTES]>::uninit();
        let sum = result.contiguous().unwrap_or(room.as_mut_ptr().cast());
        // SAFETY: the slots have been written and are only read. They and `sum` hold `size` bytes,
        // and `sum` is written before it is read.
        unsafe {
            let data = |rank| self.segment.slot(rank, self.step).data(size);
            let first = |rank| data(rank).contiguous().unwrap_or_default();
            match wanted {
                0 => return,
                1 => return data(0).copy_to(result),
                _ => kernel(first(0), first(1), sum, size),
            }
            (2..wanted).for_each(|rank| kernel(sum, first(rank), sum, size));
            if result.contiguous().is_none() {
                Buffer::bytes(sum, size).copy_to(result);
            }
        }
    }

    /// Long operands: a reduce-scatter and a gather, in the staging area. Each rank copies its
    /// operand in, reduces its share of all the operands, and copies out the shares that it wants.
    ///
    /// A result overwrites an operand that its reducer has just read. So each cache line goes from
    /// one core to another and back, and is never fetched only to be overwritten.
    fn reduce_chunk(
        &mut self,
        args: &ReduceArgs<'_>,
        turn: usize,
        chunk: Range<usize>,
        share: usize,
    ) -> Result<()> {
        let me = self.rank;
        let share_of = |rank: usize| {
            let start = |rank: usize| chunk.end.min(chunk.start + rank * share);
            start(rank)..start(rank + 1)
        };
        let place = |owner: usize, reducer: usize| staging_offset(owner, turn) + reducer * share;
        // The rank whose staging buffer gets the reduction of a share's first `count` operands.
        let owner = |count: usize, reducer: usize| match args.is_scan {
            true => count - 1,
            false => usize::from(reducer == 0),
        };
        let unstaged = args.operand.contiguous().filter(|_| !args.is_scan);

        for reducer in self.ranks().filter(|&reducer| reducer != me || unstaged.is_none()) {
            // SAFETY: all ranks have taken a step since they last read this buffer.
            unsafe { self.segment.copy_in(place(me, reducer), args.operand, share_of(reducer)) };
        }
        self.barrier()?;

        let Range { start, end } = share_of(me);
        let staged = |rank: usize| self.segment.staging(place(rank, me), end - start);
        let operand = |rank: usize| match unstaged {
            Some(own) if rank == me => own.wrapping_add(start),
            _ => staged(rank),
        };
        let mut sum = operand(0);
        for rank in 1..self.peers.len() {
            let next = staged(owner(rank + 1, me));
            // SAFETY: until its next step, only this rank uses this share of each staging buffer.
            unsafe { (args.kernel)(sum, operand(rank), next, end - start) };
            sum = next;
        }
        self.advance_and_wake();

        let reducers = (me..self.peers.len()).chain(0..me);
        for reducer in reducers.filter(|_| args.wanted > 0) {
            self.await_rank(reducer, self.step)?;
            let from = place(owner(args.wanted, reducer), reducer);
            // SAFETY: the reducer has finished, and the share stays until after the next barrier.
            unsafe { self.segment.copy_out(from, args.result, share_of(reducer)) };
        }
        Ok(())
    }
}
