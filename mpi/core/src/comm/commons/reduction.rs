//! Reductions and scans. Operands are always combined one by one from the first rank on, so the
//! bits of a result depend neither on the length of the arrays nor on who works it out.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::board::{WORD_BYTES, desk};
use super::movement::pieces;
use super::{Commons, HALF_DESK, NOTE_BYTES};
use crate::coll::{Collective, Root};
use crate::op::Kernel;
use crate::sync::Ordering::Relaxed;
use crate::{Buffer, Result};

/// One rank's part in a reduction of any kind.
struct Fold<'a> {
    operand: &'a Buffer,
    result: &'a Buffer,
    /// Its result combines the operands of so many ranks. With 0 it gets none.
    wanted: usize,
    /// Whether ranks want different numbers.
    is_scan: bool,
    kernel: Kernel,
    /// The size of what the kernel combines.
    element: usize,
}

impl Commons {
    #[inline]
    pub(super) fn reduce(&mut self, call: &Collective) -> Result<()> {
        use Collective::*;
        let (seat, seats) = (self.seat, self.peers.len());
        let (send, result, reduction, wanted, is_scan) = match call {
            Allreduce { send, recv, reduction } => (send, recv, reduction, seats, false),
            Reduce { send, recv, reduction, root } => {
                (send, recv, reduction, if *root == Root::Rank(seat) { seats } else { 0 }, false)
            }
            Scan { send, recv, reduction } => (send, recv, reduction, seat + 1, true),
            Exscan { send, recv, reduction } => (send, recv, reduction, seat, true),
            _ => unreachable!("no other call is served"),
        };
        let (kernel, element) = reduction.packed().expect("no user's function is served");
        let operand = send.as_ref().unwrap_or(result);
        let fold = Fold { operand, result, wanted, is_scan, kernel, element };
        if matches!(call, Allreduce { .. }) {
            return self.allreduce(&fold);
        }
        self.write_note(operand)?;
        self.announce();
        self.fold(&fold)
    }

    /// Everybody waits for everybody here, so an operand of one word can go in the flag itself.
    #[inline]
    fn allreduce(&mut self, fold: &Fold<'_>) -> Result<()> {
        let (size, parity) = (fold.operand.size(), (self.step + 1) as usize % 2);
        let mut word = [0; WORD_BYTES];
        match size {
            WORD_BYTES => fold.operand.read(0, &mut word),
            ..WORD_BYTES => fold.operand.read(0, &mut word[..size]),
            _ => self.write_note(fold.operand)?,
        }
        self.meet_in_call(size, Some(u64::from_ne_bytes(word)))?;
        if size > WORD_BYTES {
            return self.fold(fold);
        }

        let operand = |seat| self.board.flag(seat).words[parity].load(Relaxed).to_ne_bytes();
        word = operand(0);
        for seat in 1..self.peers.len() {
            let (sum, theirs) = (word.as_mut_ptr(), operand(seat));
            // SAFETY: both words hold `size` bytes.
            unsafe { (fold.kernel)(sum, theirs.as_ptr(), sum, size) };
        }
        match size {
            WORD_BYTES => fold.result.write(0, &word),
            _ => fold.result.write(0, &word[..size]),
        }
        Ok(())
    }

    /// Goes on from a step for which every rank writes a note of its operand.
    #[inline(never)]
    fn fold(&mut self, fold: &Fold<'_>) -> Result<()> {
        let size = fold.operand.size();
        let is_short = size <= NOTE_BYTES;
        for seat in if is_short { 0..fold.wanted } else { self.seats() } {
            let (_, theirs) = self.await_note(seat, self.step)?;
            if theirs != size as u64 {
                return Err(self.odd_size(seat, theirs, size));
            }
        }
        if is_short {
            self.fold_notes(fold);
            return Ok(());
        }
        // Each rank works out a share of every piece. Shares start on lines of their own, if they can.
        let grain = if 64 % fold.element == 0 { 64 } else { fold.element };
        let share = (HALF_DESK / self.peers.len()).min(size.div_ceil(self.peers.len()) + grain - 1);
        let share = share / grain * grain;
        for (turn, piece) in pieces(size as u64, share * self.peers.len())?.enumerate() {
            self.fold_piece(fold, turn, piece, share)?;
        }
        self.leave_stage();
        Ok(())
    }

    fn fold_notes(&self, &Fold { operand, result, wanted, kernel, .. }: &Fold<'_>) {
        let size = operand.size();
        let mut room = MaybeUninit::<[u8; NOTE_BYTES]>::uninit();
        let sum = result.contiguous().unwrap_or(room.as_mut_ptr().cast());
        // SAFETY: the notes have been written and are only read. They and `sum` hold `size` bytes,
        // and `sum` is written before it is read.
        unsafe {
            let data = |seat| self.board.note(seat, self.step).data(size);
            let first = |seat| data(seat).contiguous().unwrap_or_default();
            match wanted {
                0 => return,
                1 => return data(0).copy_to(result),
                _ => kernel(first(0), first(1), sum, size),
            }
            (2..wanted).for_each(|seat| kernel(sum, first(seat), sum, size));
            if result.contiguous().is_none() {
                Buffer::bytes(sum, size).copy_to(result);
            }
        }
    }

    /// Ranks lay their operands on their desks, each combines its share of all of them, and then
    /// they take what they want. A result replaces an operand that its maker has just read, so each
    /// line goes from core to core and back, and is never fetched only to be overwritten.
    fn fold_piece(
        &mut self,
        fold: &Fold<'_>,
        turn: usize,
        piece: Range<usize>,
        share: usize,
    ) -> Result<()> {
        let me = self.seat;
        let share_of = |seat: usize| {
            let start = |seat: usize| piece.end.min(piece.start + seat * share);
            start(seat)..start(seat + 1)
        };
        let place = |holder: usize, maker: usize| desk(holder, turn) + maker * share;
        // The desk on which the combination of the first `count` operands of a share is left.
        let holder = |count: usize, maker: usize| match fold.is_scan {
            true => count - 1,
            false => usize::from(maker == 0),
        };
        let in_situ = fold.operand.contiguous().filter(|_| !fold.is_scan);

        for maker in self.seats().filter(|&maker| maker != me || in_situ.is_none()) {
            // SAFETY: all have taken a step since they last read this half of the desk.
            unsafe { self.board.lay(place(me, maker), fold.operand, share_of(maker)) };
        }
        self.meet()?;

        let Range { start, end } = share_of(me);
        let on_desk = |seat: usize| self.board.stage(place(seat, me), end - start);
        let operand = |seat: usize| match in_situ {
            Some(own) if seat == me => own.wrapping_add(start),
            _ => on_desk(seat),
        };
        let mut sum = operand(0);
        for seat in 1..self.peers.len() {
            let next = on_desk(holder(seat + 1, me));
            // SAFETY: until its next step, this share of every desk is this rank's alone.
            unsafe { (fold.kernel)(sum, operand(seat), next, end - start) };
            sum = next;
        }
        self.announce();

        let makers = (me..self.peers.len()).chain(0..me);
        for maker in makers.filter(|_| fold.wanted > 0) {
            self.await_seat(maker, self.step)?;
            let from = place(holder(fold.wanted, maker), maker);
            // SAFETY: its maker has finished, and it stays until all have met again.
            unsafe { self.board.take(from, fold.result, share_of(maker)) };
        }
        Ok(())
    }
}
