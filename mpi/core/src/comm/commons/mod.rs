//! Blocking collectives among the ranks of a node, in memory that they all map.
//!
//! Nothing here is matched or queued. The ranks go through the same numbered *steps*, and each
//! shows on the [`board`] how far it has got. Short data goes with a step, in a *note*. Long data
//! passes through a *stage*, a piece at a time.
//!
//! A call's first step tells the sizes. So ranks that disagree on a count find that out, and still
//! agree on how many steps the call has taken.

mod board;
mod movement;
mod reduction;

use alloc::boxed::Box;
use core::hint::spin_loop;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use k2mpi_btl::Peer;

use crate::collective::{Collective, Root};
use crate::{Buffer, Error, Mpi, NodeMemory, Result, error};
use board::{Board, NOTE_BYTES, NOTES, Note};

/// How often a rank looks at a flag before it also looks after its messages.
const SPINS: u32 = 128;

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
        Self { mpi, board, seat, peers, step: 0, floor: 0, stage_is_free: 0 }
    }

    /// Takes part in a call that [is shareable](Collective::is_shareable).
    #[inline]
    pub fn run(&mut self, call: &Collective) -> Result<()> {
        let before = self.step;
        let done = match call {
            Collective::Barrier => self.meet(),
            Collective::Bcast { data, root: Root::Rank(root) } => self.bcast(data, *root),
            Collective::Allgather { send, recv } => self.allgather(send.as_ref(), recv),
            _ => self.reduce(call),
        };
        match (before ^ self.step) < STEPS_BETWEEN_POLLS {
            true => done,
            false => self.mpi.poll().and(done),
        }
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

    /// Writes the note of the next step: the size of `data`, and the data too if it is short.
    #[inline]
    fn write_note(&mut self, data: &Buffer) -> Result<()> {
        let step = self.step + 1;
        self.await_all((step + 1).saturating_sub(NOTES))?;
        let note = self.board.note(self.seat, step);
        if data.size() <= NOTE_BYTES {
            // SAFETY: every rank has gone past the step that last used this note.
            data.copy_to(&unsafe { note.data(data.size()) });
        }
        note.size.store(data.size() as u64, Relaxed);
        note.step.store(step, Release);
        Ok(())
    }

    /// Waits for the note that `seat` writes for `step`. It lasts until this rank takes a later step.
    #[inline]
    fn await_note(&self, seat: usize, step: u64) -> Result<&Note> {
        let note = self.board.note(seat, step);
        self.wait(|| note.step.load(Acquire) == step).map(|()| note)
    }

    #[inline]
    fn await_seat(&self, seat: usize, step: u64) -> Result<()> {
        let flag = self.board.flag(seat);
        self.wait(|| flag.step.load(Acquire) >= step)
    }

    #[inline]
    fn await_all(&mut self, step: u64) -> Result<()> {
        if self.floor < step {
            let (mut seat, mut floor) = (0, self.step);
            self.wait(|| {
                while seat < self.peers.len() {
                    let taken = self.board.flag(seat).step.load(Acquire);
                    if taken < step {
                        return false;
                    }
                    (seat, floor) = (seat + 1, floor.min(taken));
                }
                true
            })?;
            self.floor = floor;
        }
        Ok(())
    }

    #[inline]
    fn wait(&self, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        for _ in 0..if self.mpi.should_yield() { 1 } else { SPINS } {
            if is_ready() {
                return Ok(());
            }
            spin_loop();
        }
        self.doze(&mut is_ready)
    }

    /// Waits as any other call does, which may end in sleep.
    #[inline(never)]
    fn doze(&self, is_ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.board.dozing().fetch_add(1, SeqCst);
        let waited = self.mpi.wait_until(|| is_ready().then_some(()));
        self.board.dozing().fetch_sub(1, Relaxed);
        waited
    }

    /// Wakes any rank that sleeps. As with a message, one that is just falling asleep can be missed,
    /// which its first, short sleep makes up for.
    #[inline]
    fn rouse(&self) {
        if self.board.dozing().load(Relaxed) != 0 {
            self.mpi.engine().wake(&self.peers);
        }
    }
}

/// The error of a rank that expected `own` bytes from `seat`, which has `theirs`.
#[cold]
fn mismatch(peer: Peer, theirs: u64, own: usize) -> Error {
    let rank = peer.0;
    match theirs > own as u64 {
        true => {
            error!(Truncate, "world rank {rank} gave {theirs} bytes, but there is room for {own}")
        }
        false => {
            error!(Count, "world rank {rank} gave {theirs} bytes, but this rank expected {own}")
        }
    }
}
