//! Broadcasts and allgathers.

use smallvec::SmallVec;

use super::board::desk;
use super::{Commons, HALF_DESK, NOTE_BYTES, PIECE};
use crate::coll::{Blocks, mismatch};
use crate::sync::Ordering::Relaxed;
use crate::{Buffer, Result, ensure};

/// So many pieces of a broadcast fit in the smallest stage, that of two ranks.
const PIECES: usize = 4 * HALF_DESK / PIECE;

impl Commons {
    /// Every broadcast starts at the head of the stage, whoever its root is. A rank that answers
    /// one with another then writes to lines that it has just fetched, which halves the transfers.
    pub(super) fn bcast(&mut self, data: &Buffer, root: usize) -> Result<()> {
        let is_root = self.seat == root;
        let size = if is_root {
            if data.size() > NOTE_BYTES {
                self.claim_stage(self.step + 1 + data.size().div_ceil(PIECE) as u64)?;
            }
            self.write_note(data)?;
            Ok(data.size() as u64)
        } else {
            self.read_note(root, self.step + 1, data)
        };
        // After a mismatch it still takes the step, which keeps short calls in step.
        if size.is_ok() || self.stop.get().is_none() {
            self.announce();
        }
        let size = size?;
        if size > NOTE_BYTES as u64 {
            for (index, part) in pieces(size, PIECE)?.enumerate() {
                let (step, offset) = (self.step + 1, index % PIECES * PIECE);
                if is_root {
                    if index >= PIECES {
                        self.await_all(step - PIECES as u64)?;
                    }
                    // SAFETY: all have taken what lay there.
                    unsafe { self.board.lay(offset, data, part) };
                } else {
                    self.await_seat(root, step)?;
                    // SAFETY: the root has laid it, and leaves it until this rank takes the step.
                    unsafe { self.board.take(offset, data, part) };
                }
                self.announce();
            }
            self.stage_is_free = self.step;
        }
        match size == data.size() as u64 {
            true => Ok(()),
            false => Err(self.odd_size(root, size, data.size())),
        }
    }

    /// Takes the stage for a broadcast that ends with the step `last`. A root hears from nobody, so
    /// only this keeps two ranks that both take themselves for it from writing there at once.
    fn claim_stage(&mut self, last: u64) -> Result<()> {
        self.await_all(self.stage_is_free)?;
        let claim = &self.board.header().stage_claim;
        if claim.compare_exchange(self.stage_is_free, last, Relaxed, Relaxed).is_err() {
            self.announce_failure()?;
            return Err(mismatch(format_args!("another rank of this node")));
        }
        Ok(())
    }

    pub(super) fn allgather(&mut self, mut send: Option<&Buffer>, recv: &Blocks) -> Result<()> {
        let seats = self.peers.len();
        let block = |seat| recv.get(seat, seats);
        // As by messages, a rank that gives less than its block holds passes on the whole block.
        let place = block(self.seat);
        if let Some(short) = send.take_if(|send| send.size() < place.size()) {
            short.copy_to(&place);
        }
        let own = send.cloned().unwrap_or(place);
        // In place, a rank's own block is where it belongs.
        let is_wanted = |seat: usize, me: usize| seat != me || send.is_some();
        self.write_note(&own)?;
        self.meet()?;
        let mut sizes = SmallVec::<[u64; 4]>::new();
        for seat in self.seats() {
            let into = if is_wanted(seat, self.seat) { block(seat) } else { Buffer::EMPTY };
            sizes.push(self.read_note(seat, self.step, &into)?);
        }

        let is_long = |size: u64| size > NOTE_BYTES as u64;
        if let Some(longest) = sizes.iter().copied().max().filter(|&size| is_long(size)) {
            for (turn, part) in pieces(longest, HALF_DESK)?.enumerate() {
                let of = |size: u64| {
                    let end = part.end.min(size as usize);
                    (is_long(size) && part.start < end).then_some(part.start..end)
                };
                if let Some(part) = of(own.size() as u64) {
                    // SAFETY: all have met since they last read this half of the desk.
                    unsafe { self.board.lay(desk(self.seat, turn), &own, part) };
                }
                self.meet()?;
                for seat in self.seats().filter(|&seat| is_wanted(seat, self.seat)) {
                    if let Some(part) = of(sizes[seat]) {
                        // SAFETY: it is laid, and stays until all have met again.
                        unsafe { self.board.take(desk(seat, turn), &block(seat), part) };
                    }
                }
            }
            self.leave_stage();
        }
        let odd = self.seats().find(|&seat| sizes[seat] != block(seat).size() as u64);
        odd.map_or(Ok(()), |seat| Err(self.odd_size(seat, sizes[seat], block(seat).size())))
    }

    /// Says that this rank has read all that it wants of the stage, in a call that all are known to be in.
    pub(super) fn leave_stage(&mut self) {
        if self.seat == 0 {
            self.board.header().stage_claim.store(self.step + 1, Relaxed);
        }
        self.announce();
        self.stage_is_free = self.step;
    }

    /// Gives the size in the note of `seat` for `step`, and copies what fits of any data in it.
    #[inline]
    fn read_note(&self, seat: usize, step: u64, into: &Buffer) -> Result<u64> {
        let (note, size) = self.await_note(seat, step)?;
        if size <= NOTE_BYTES as u64 {
            // SAFETY: the note has been written, and is only read.
            unsafe { note.data(into.size().min(size as usize)) }.copy_to(into);
        }
        Ok(size)
    }
}

/// `size` bytes, cut into ranges of `each`.
pub(super) fn pieces(
    size: u64,
    each: usize,
) -> Result<impl Iterator<Item = core::ops::Range<usize>>> {
    ensure!(size <= isize::MAX as u64, Count, "{size} bytes exceed this rank's address space");
    let size = size as usize;
    Ok((0..size).step_by(each).map(move |start| start..size.min(start + each)))
}
