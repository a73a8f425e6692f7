//! Blocking collectives among the ranks of a node, in memory that they all map.
//!
//! Nothing here is matched or queued. The ranks go through the same numbered *steps*, and each
//! shows on the [`board`] how far it has got. Short data goes with a step, in a *note*. Long data
//! passes through a *stage*, a piece at a time.
//!
//! A call's first step tells its fingerprint and its sizes, and a rank takes data only from one whose
//! fingerprint is its own. Ranks that disagree on a count still agree on how many steps the call has
//! taken. After any other disagreement they may not, but a fingerprint includes the number of its
//! call, so later calls then fail too.

mod board;
mod movement;
mod reduction;

use alloc::boxed::Box;
use core::cell::OnceCell;
use core::ops::Range;

use k2mpi_btl::Peer;

use super::commons_sizes::{HALF_DESK, NOTE_BYTES, NOTES, PIECE, SPINS};
use crate::coll::{Collective, Root, failed_at, mismatch};
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::spin_loop;
use crate::{Buffer, Error, Mpi, NodeMemory, Result, error};
use board::{Board, Note, WORD_BYTES};

/// The bits of a fingerprint that a flag uses for a size.
const SIZE_BITS: u32 = 0xf;

/// Stands for the fingerprint of a rank that has failed earlier in a nested call. No other has this bit.
const FAILED: u32 = 0x10;

/// A rank that never has to wait must still serve its peers, so it does once in this many steps.
const STEPS_BETWEEN_POLLS: u64 = 256;

/// One rank's place in the memory that it shares with a communicator's other ranks on its node.
pub(crate) struct Commons {
    mpi: Mpi,
    board: Board,
    seat: usize,
    peers: Box<[Peer]>,
    /// The last step that this rank has taken.
    step: u64,
    /// One that all are known to have taken.
    floor: u64,
    /// Once all have taken this one, nobody still uses the stage.
    stage_is_free: u64,
    /// The fingerprint of the call that this rank is in.
    call: u32,
    /// Why it stopped in the middle of one. Others would take any further step for a part of that call.
    stop: OnceCell<Error>,
}

impl Commons {
    /// Every rank reads every other's flag, which stops paying at about this many.
    pub const MOST_RANKS: usize = 64;

    /// The memory that so many ranks need.
    pub fn bytes(ranks: usize) -> usize {
        Board::bytes(ranks)
    }

    /// # Safety
    /// `memory` must have begun as [`Commons::bytes`] zeros, and serve only `peers`, in this way.
    pub unsafe fn new(mpi: Mpi, memory: Box<dyn NodeMemory>, peers: Box<[Peer]>) -> Self {
        let seat = peers.iter().position(|&peer| peer == mpi.me()).expect("the caller has a seat");
        // SAFETY: passed on to the caller.
        let board = unsafe { Board::new(memory, peers.len()) };
        Self {
            mpi,
            board,
            seat,
            peers,
            step: 0,
            floor: 0,
            stage_is_free: 0,
            call: 0,
            stop: OnceCell::new(),
        }
    }

    /// Takes part in a call that [is shareable](Collective::is_shareable).
    #[inline]
    pub fn run(&mut self, call: &Collective, fingerprint: u32) -> Result<()> {
        if let Some(error) = self.stop.get() {
            return Err(error.clone());
        }
        self.call = fingerprint & !(SIZE_BITS | FAILED);
        let before = self.step;
        let done = match call {
            Collective::Barrier => self.meet_in_call(0, None),
            Collective::Bcast { data, root: Root::Rank(root) } => self.bcast(data, *root),
            Collective::Allgather { send, recv } => self.allgather(send.as_ref(), recv),
            _ => self.reduce(call),
        };
        match (before ^ self.step) < STEPS_BETWEEN_POLLS {
            true => done,
            false => self.mpi.poll().and(done),
        }
    }

    /// Stands in for [`Commons::run`] at a rank whose data is not to be trusted. Those that need
    /// the data fail, and all stay in step.
    #[cold]
    pub fn skip(&mut self, call: &Collective, fingerprint: u32) {
        // The caller has its error already.
        let _ = match call {
            Collective::Bcast { root, .. } if *root != Root::Rank(self.seat) => {
                self.run(call, fingerprint)
            }
            _ if self.stop.get().is_some() => Ok(()),
            _ => self.announce_failure(),
        };
    }

    /// Takes a first step that fails whoever looks at it, in the note or in the flag.
    #[cold]
    fn announce_failure(&mut self) -> Result<()> {
        self.call = FAILED;
        self.write_note(&Buffer::EMPTY)?;
        self.await_all(self.step)?;
        self.board.flag(self.seat).calls[(self.step + 1) as usize % 2].store(FAILED, Relaxed);
        self.announce();
        Ok(())
    }

    #[inline]
    fn seats(&self) -> Range<usize> {
        0..self.peers.len()
    }

    /// Takes a step, which shows all that this rank has written, and ends its reading of earlier ones.
    #[inline]
    fn advance(&mut self) {
        self.step += 1;
        self.board.flag(self.seat).step.store(self.step, Release);
    }

    /// Takes a step that others may be waiting for.
    #[inline]
    fn announce(&mut self) {
        self.advance();
        self.rouse();
    }

    /// Takes a step, and waits for all to take it. Sleepers are left alone until then.
    #[inline]
    fn meet(&mut self) -> Result<()> {
        self.advance();
        self.await_all(self.step).map(|()| self.rouse())
    }

    /// Like [`Commons::meet`], as the first step of a call. The flag shows the call, the `size` of its
    /// operand and perhaps the operand, and it is an error if any rank's shows another call or size.
    #[inline]
    fn meet_in_call(&mut self, size: usize, operand: Option<u64>) -> Result<()> {
        let (step, own) = (self.step + 1, self.call | size.min(WORD_BYTES + 1) as u32);
        let parity = step as usize % 2;
        // After this, nobody still reads what the flag showed two steps ago.
        self.await_all(self.step)?;
        let flag = self.board.flag(self.seat);
        operand.inspect(|&word| flag.words[parity].store(word, Relaxed));
        flag.calls[parity].store(own, Relaxed);
        self.advance();

        // Each call is read with its step, before the flag's line can move away again.
        let mut differences = 0;
        for seat in self.seats() {
            self.await_seat(seat, step)?;
            differences |= self.board.flag(seat).calls[parity].load(Relaxed) ^ own;
        }
        self.floor = step;
        self.rouse();
        if differences == 0 { Ok(()) } else { Err(self.odd_flag(own, size)) }
    }

    /// The error when some flag does not show `own`, and this rank's operand has `size` bytes.
    #[cold]
    fn odd_flag(&self, own: u32, size: usize) -> Error {
        let shown =
            |seat| (seat, self.board.flag(seat).calls[self.step as usize % 2].load(Relaxed));
        let odd = self.seats().map(shown).find(|&(_, theirs)| theirs != own);
        let (seat, theirs) = odd.expect("a flag stays until this rank takes its next step");
        if theirs & !SIZE_BITS != self.call {
            return self.odd_call(seat, theirs);
        }
        let theirs = match theirs & SIZE_BITS {
            brief if brief <= WORD_BYTES as u32 => brief.into(),
            // SAFETY: that rank wrote the note before it took the step.
            _ => unsafe { self.board.note(seat, self.step).size() },
        };
        self.odd_size(seat, theirs, size)
    }

    /// The error for a rank that shows the fingerprint `theirs`.
    #[cold]
    fn odd_call(&self, seat: usize, theirs: u32) -> Error {
        let rank = self.peers[seat].0;
        match theirs {
            FAILED => failed_at(format_args!("world rank {rank}")),
            _ => mismatch(format_args!("world rank {rank}")),
        }
    }

    /// The error of a rank that expected `own` bytes from `seat`, which has `theirs`.
    #[cold]
    fn odd_size(&self, seat: usize, theirs: u64, own: usize) -> Error {
        let rank = self.peers[seat].0;
        match theirs > own as u64 {
            true => {
                error!(
                    Truncate,
                    "world rank {rank} gave {theirs} bytes, but there is room for {own}"
                )
            }
            false => {
                error!(Count, "world rank {rank} gave {theirs} bytes, but this rank expected {own}")
            }
        }
    }

    /// Writes the note of the next step: the size of `data`, and the data too if it is short.
    #[inline]
    fn write_note(&mut self, data: &Buffer) -> Result<()> {
        let step = self.step + 1;
        self.await_all((step + 1).saturating_sub(NOTES))?;
        let note = self.board.note(self.seat, step);
        // SAFETY: every rank has gone past the step that last used this note.
        unsafe { note.fill(data) };
        note.call.store(self.call, Relaxed);
        note.step.store(step, Release);
        Ok(())
    }

    /// Waits for the note that `seat` writes for `step` of this call, and gives the size in it too.
    /// The note lasts until this rank takes a later step.
    #[inline]
    fn await_note(&self, seat: usize, step: u64) -> Result<(&Note, u64)> {
        let note = self.board.note(seat, step);
        let is_written = || note.step.load(Acquire) == step;
        if !self.spin(is_written) {
            // A rank in another call may take the step without a note.
            let has_passed = || self.board.flag(seat).step.load(Acquire) >= step;
            self.doze(&mut || (!is_written() && !has_passed()).then_some(seat))?;
            if !is_written() {
                return Err(self.odd_call(seat, 0));
            }
        }
        match note.call.load(Relaxed) {
            // SAFETY: the note has been written.
            theirs if theirs == self.call => Ok((note, unsafe { note.size() })),
            theirs => Err(self.odd_call(seat, theirs)),
        }
    }

    #[inline]
    fn await_seat(&self, seat: usize, step: u64) -> Result<()> {
        let flag = self.board.flag(seat);
        if flag.step.load(Acquire) >= step { Ok(()) } else { self.await_late_seat(seat, step) }
    }

    #[inline(never)]
    fn await_late_seat(&self, seat: usize, step: u64) -> Result<()> {
        let flag = self.board.flag(seat);
        self.wait(|| (flag.step.load(Acquire) < step).then_some(seat))
    }

    #[inline]
    fn await_all(&mut self, step: u64) -> Result<()> {
        if self.floor < step {
            let (mut seat, mut floor) = (0, self.step);
            self.wait(|| {
                while seat < self.peers.len() {
                    let taken = self.board.flag(seat).step.load(Acquire);
                    if taken < step {
                        return Some(seat);
                    }
                    (seat, floor) = (seat + 1, floor.min(taken));
                }
                None
            })?;
            self.floor = floor;
        }
        Ok(())
    }

    /// Waits for as long as `awaited` names a seat.
    #[inline]
    fn wait(&self, mut awaited: impl FnMut() -> Option<usize>) -> Result<()> {
        if self.spin(|| awaited().is_none()) { Ok(()) } else { self.doze(&mut awaited) }
    }

    /// Whether a short wait was enough.
    #[inline]
    fn spin(&self, mut is_ready: impl FnMut() -> bool) -> bool {
        for _ in 0..if self.mpi.should_yield() { 1 } else { SPINS } {
            if is_ready() {
                return true;
            }
            spin_loop();
        }
        false
    }

    /// Waits as any other call does, which may end in sleep. It fails if the rank that it waits for
    /// is lost or has stopped, and then this rank stops too.
    #[inline(never)]
    fn doze(&self, awaited: &mut dyn FnMut() -> Option<usize>) -> Result<()> {
        let header = self.board.header();
        header.dozing.fetch_add(1, SeqCst);
        let waited = self.mpi.wait_until(|| {
            let Some(seat) = awaited() else { return Some(Ok(())) };
            let error = match header.stopped.load(Acquire) >> seat & 1 {
                0 => self.mpi.engine().check_reachable(self.peers[seat]).err()?,
                _ => self.odd_call(seat, FAILED),
            };
            // It may have done its part just before.
            (awaited() == Some(seat)).then_some(Err(error))
        });
        header.dozing.fetch_sub(1, Relaxed);
        waited.and_then(|ended| ended).inspect_err(|error| {
            self.stop.get_or_init(|| error.clone());
            header.stopped.fetch_or(1 << self.seat, Release);
            self.rouse();
        })
    }

    /// Wakes any rank that sleeps. As with a message, one that is just falling asleep can be missed,
    /// which its first, short sleep makes up for.
    #[inline]
    fn rouse(&self) {
        if self.board.header().dozing.load(Relaxed) != 0 {
            self.mpi.engine().wake_peers(&self.peers);
        }
    }
}
