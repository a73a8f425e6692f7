//! Blocking collectives among the ranks of a node, in a shared-memory [`segment`] (the `sm`
//! component). A rank here is a *local rank*: an index among the communicator's ranks on this node.
//!
//! Nothing is matched or queued. All ranks go through the same numbered *steps*, and each publishes
//! its latest step in its *flag*. Taking a step releases what the rank has written, and says that
//! it has finished reading what others wrote for earlier steps. Data travels in one of three
//! places:
//!
//! | Data | Place |
//! |---|---|
//! | The operand of an allreduce of up to 8 bytes | The flag itself |
//! | Up to [`INLINE_BYTES`] | The rank's *inline slot* for the step |
//! | More | The *staging area*, a chunk at a time |
//!
//! A broadcast of two chunks, after step s:
//!
//! ```text
//! root                                   each other rank
//! slot: fingerprint, size; step s+1 ---> checks the fingerprint; step s+1
//! copies chunk 0 in;       step s+2 ---> copies chunk 0 out;     step s+2
//! copies chunk 1 in;       step s+3 ---> copies chunk 1 out;     step s+3
//! ```
//!
//! A call's first step publishes its fingerprint and its size, and a rank takes data only from
//! ranks with its own fingerprint. Ranks that disagree on a count still take the same number of
//! steps. After any other disagreement they may not. But a fingerprint includes the call's sequence
//! number, so later calls then fail instead of mixing up data.

mod movement;
mod reduction;
mod segment;

use alloc::boxed::Box;
use core::cell::OnceCell;
use core::ops::Range;

use k2mpi_btl::Peer;

use super::shm_sizes::{BCAST_CHUNK, INLINE_BYTES, SLOTS, SPINS, STAGING_BYTES};
use crate::coll::{Collective, Root, mismatch, peer_failed};
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::spin_loop;
use crate::{Buffer, Error, Mpi, NodeMemory, Result, error};
pub(super) use segment::segment_bytes;
use segment::{InlineSlot, Segment, WORD_BYTES};

/// The bits of a fingerprint that a flag uses for a size.
const SIZE_BITS: u32 = 0xf;

/// The fingerprint of a rank that failed in an earlier phase of a hierarchical call. No other
/// fingerprint has this bit.
const FAILED: u32 = 0x10;

/// A rank that never has to wait must still make progress on messages, once in this many steps.
const STEPS_BETWEEN_POLLS: u64 = 256;

/// One rank's state for the shared-memory collectives of one communicator.
pub(super) struct ShmColl {
    mpi: Mpi,
    segment: Segment,
    /// This rank's index in `peers`.
    rank: usize,
    peers: Box<[Peer]>,
    /// The last step that this rank has taken.
    step: u64,
    /// A step that all ranks are known to have taken.
    min_step: u64,
    /// Once all ranks have taken this step, none still uses the staging area.
    staging_is_free: u64,
    /// The fingerprint of the call that this rank is in.
    call: u32,
    /// The bytes that the root of the latest broadcast gave.
    pub bcast_size: u64,
    /// Why this rank stopped in the middle of a call. It must then take no more steps, since the
    /// others would read them as part of that call.
    stop: OnceCell<Error>,
    /// Whether a call has failed at this rank, and so may have left the segment in disorder.
    has_failed: bool,
}

impl ShmColl {
    /// Every rank reads every other rank's flag, which stops paying at about this many.
    pub const MAX_RANKS: usize = 64;

    /// # Safety
    /// `memory` must have started as [`segment_bytes`] zeros, and be used only by `peers`, each
    /// through its own `ShmColl`.
    pub unsafe fn new(mpi: Mpi, memory: Box<dyn NodeMemory>, peers: Box<[Peer]>) -> Self {
        let rank = peers.iter().position(|&peer| peer == mpi.me()).expect("the caller is a member");
        // SAFETY: passed on to the caller.
        let segment = unsafe { Segment::new(memory, peers.len()) };
        Self {
            mpi,
            segment,
            rank,
            peers,
            step: 0,
            min_step: 0,
            staging_is_free: 0,
            call: 0,
            bcast_size: 0,
            stop: OnceCell::new(),
            has_failed: false,
        }
    }

    /// Runs a call for which [`Collective::suits_shm`] holds.
    #[inline]
    pub fn run(&mut self, call: &Collective, fingerprint: u32) -> Result<()> {
        if let Some(error) = self.stop.get() {
            return Err(error.clone());
        }
        self.call = fingerprint & !(SIZE_BITS | FAILED);
        let before = self.step;
        let done = match call {
            Collective::Barrier => self.checked_barrier(0, None),
            Collective::Bcast { data, root: Root::Rank(root), is_exact } => {
                self.bcast(data, *root, *is_exact)
            }
            Collective::Allgather { send, recv } => self.allgather(send.as_ref(), recv),
            _ => self.reduce(call),
        };
        if done.is_err() {
            self.has_failed = true;
        }
        match (before ^ self.step) < STEPS_BETWEEN_POLLS {
            true => done,
            false => self.mpi.poll().and(done),
        }
    }

    /// Replaces [`ShmColl::run`] at a rank whose data is invalid after an earlier failure. The
    /// ranks that need its data fail too, and all stay in step.
    #[cold]
    pub fn skip(&mut self, call: &Collective, fingerprint: u32) {
        self.has_failed = true;
        // The caller has its error already.
        let _ = match call {
            Collective::Bcast { root, .. } if *root != Root::Rank(self.rank) => {
                self.run(call, fingerprint)
            }
            _ if self.stop.get().is_some() => Ok(()),
            _ => self.publish_failure(),
        };
    }

    /// Takes a first step that makes every rank fail that reads its slot or its flag.
    #[cold]
    fn publish_failure(&mut self) -> Result<()> {
        self.call = FAILED;
        self.write_slot(&Buffer::EMPTY)?;
        self.await_all(self.step)?;
        self.segment.flag(self.rank).calls[(self.step + 1) as usize % 2].store(FAILED, Relaxed);
        self.advance_and_wake();
        Ok(())
    }

    /// The steps taken, unless a call has failed. Ranks that have all taken the same number can go on
    /// with the calls of another communicator.
    pub fn clean_steps(&self) -> Option<u64> {
        (!self.has_failed).then_some(self.step)
    }

    /// The ranks that share the memory.
    #[inline]
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    #[inline]
    fn ranks(&self) -> Range<usize> {
        0..self.peers.len()
    }

    /// Takes a step.
    #[inline]
    fn advance(&mut self) {
        self.step += 1;
        self.segment.flag(self.rank).step.store(self.step, Release);
    }

    /// Takes a step that other ranks may be waiting for.
    #[inline]
    fn advance_and_wake(&mut self) {
        self.advance();
        self.wake_sleepers();
    }

    /// Takes a step, and waits for all ranks to take it. Only then does it wake sleepers.
    #[inline]
    fn barrier(&mut self) -> Result<()> {
        self.advance();
        self.await_all(self.step).map(|()| self.wake_sleepers())
    }

    /// Like [`ShmColl::barrier`], as the first step of a call. The flag also publishes the
    /// fingerprint, the `size` of the operand and perhaps the `operand`. Fails if any rank
    /// publishes another fingerprint or size.
    #[inline]
    fn checked_barrier(&mut self, size: usize, operand: Option<u64>) -> Result<()> {
        let (step, own) = (self.step + 1, self.call | size.min(WORD_BYTES + 1) as u32);
        let parity = step as usize % 2;
        // After this wait, no rank still reads what the flag held two steps ago.
        self.await_all(self.step)?;
        let flag = self.segment.flag(self.rank);
        operand.inspect(|&word| flag.words[parity].store(word, Relaxed));
        flag.calls[parity].store(own, Relaxed);
        self.advance();

        // Read each fingerprint right after its step, while the cache line is still here.
        let mut differences = 0;
        for rank in self.ranks() {
            self.await_rank(rank, step)?;
            differences |= self.segment.flag(rank).calls[parity].load(Relaxed) ^ own;
        }
        self.min_step = step;
        self.wake_sleepers();
        if differences == 0 { Ok(()) } else { Err(self.flag_mismatch(own, size)) }
    }

    /// The error when some rank's flag differs from `own`. This rank's operand has `size` bytes.
    #[cold]
    fn flag_mismatch(&self, own: u32, size: usize) -> Error {
        let shown =
            |rank| (rank, self.segment.flag(rank).calls[self.step as usize % 2].load(Relaxed));
        let differing = self.ranks().map(shown).find(|&(_, theirs)| theirs != own);
        let (rank, theirs) = differing.expect("a flag stays until this rank takes its next step");
        if theirs & !SIZE_BITS != self.call {
            return self.call_mismatch(rank, theirs);
        }
        let theirs = match theirs & SIZE_BITS {
            small if small <= WORD_BYTES as u32 => small.into(),
            // SAFETY: that rank wrote the slot before it took the step.
            _ => unsafe { self.segment.slot(rank, self.step).size() },
        };
        self.size_mismatch(rank, theirs, size)
    }

    /// The error for a rank that published the fingerprint `theirs`.
    #[cold]
    fn call_mismatch(&self, rank: usize, theirs: u32) -> Error {
        let rank = self.peers[rank].0;
        match theirs {
            FAILED => peer_failed(format_args!("world rank {rank}")),
            _ => mismatch(format_args!("world rank {rank}")),
        }
    }

    /// The error for expecting `own` bytes from a rank that has `theirs`.
    #[cold]
    fn size_mismatch(&self, rank: usize, theirs: u64, own: usize) -> Error {
        let rank = self.peers[rank].0;
        let gave = format_args!("world rank {rank} gave {theirs} bytes");
        match theirs > own as u64 {
            true => error!(Truncate, "{gave}, but there is room for {own}"),
            false => error!(Count, "{gave}, but this rank expected {own}"),
        }
    }

    /// Fills the inline slot for the next step with the size of `data`, and the data if it fits.
    #[inline]
    fn write_slot(&mut self, data: &Buffer) -> Result<()> {
        let step = self.step + 1;
        self.await_all((step + 1).saturating_sub(SLOTS))?;
        let slot = self.segment.slot(self.rank, step);
        // SAFETY: every rank has gone past the step that last used this slot.
        unsafe { slot.fill(data) };
        slot.call.store(self.call, Relaxed);
        slot.step.store(step, Release);
        Ok(())
    }

    /// Waits for the slot that `rank` writes for `step` of this call, and returns it with its size.
    /// The slot stays valid until this rank takes a later step.
    #[inline]
    fn await_slot(&self, rank: usize, step: u64) -> Result<(&InlineSlot, u64)> {
        let slot = self.segment.slot(rank, step);
        let is_written = || slot.step.load(Acquire) == step;
        if !self.spin(is_written) {
            // A rank in another call may take the step without a slot.
            let has_passed = || self.segment.flag(rank).step.load(Acquire) >= step;
            self.block_on(&mut || (!is_written() && !has_passed()).then_some(rank))?;
            if !is_written() {
                return Err(self.call_mismatch(rank, 0));
            }
        }
        match slot.call.load(Relaxed) {
            // SAFETY: the slot has been written.
            theirs if theirs == self.call => Ok((slot, unsafe { slot.size() })),
            theirs => Err(self.call_mismatch(rank, theirs)),
        }
    }

    #[inline]
    fn await_rank(&self, rank: usize, step: u64) -> Result<()> {
        let flag = self.segment.flag(rank);
        if flag.step.load(Acquire) >= step { Ok(()) } else { self.await_late_rank(rank, step) }
    }

    #[inline(never)]
    fn await_late_rank(&self, rank: usize, step: u64) -> Result<()> {
        let flag = self.segment.flag(rank);
        self.wait(|| (flag.step.load(Acquire) < step).then_some(rank))
    }

    #[inline]
    fn await_all(&mut self, step: u64) -> Result<()> {
        if self.min_step < step {
            let (mut rank, mut min_step) = (0, self.step);
            self.wait(|| {
                while rank < self.peers.len() {
                    let taken = self.segment.flag(rank).step.load(Acquire);
                    if taken < step {
                        return Some(rank);
                    }
                    (rank, min_step) = (rank + 1, min_step.min(taken));
                }
                None
            })?;
            self.min_step = min_step;
        }
        Ok(())
    }

    /// Waits for as long as `awaited` names a rank.
    #[inline]
    fn wait(&self, mut awaited: impl FnMut() -> Option<usize>) -> Result<()> {
        if self.spin(|| awaited().is_none()) { Ok(()) } else { self.block_on(&mut awaited) }
    }

    /// Spins briefly, and returns whether `is_ready` became true.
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

    /// Waits in the rank's ordinary wait loop, which makes progress on messages and may sleep.
    /// Fails if the awaited rank is lost or has stopped, and then this rank stops too.
    #[inline(never)]
    fn block_on(&self, awaited: &mut dyn FnMut() -> Option<usize>) -> Result<()> {
        let header = self.segment.header();
        header.sleepers.fetch_add(1, SeqCst);
        let waited = self.mpi.wait_until(|| {
            let Some(rank) = awaited() else { return Some(Ok(())) };
            let error = match header.stopped.load(Acquire) >> rank & 1 {
                0 => self.mpi.engine().check_reachable(self.peers[rank]).err()?,
                _ => self.call_mismatch(rank, FAILED),
            };
            // That rank may have taken its step just before it failed.
            (awaited() == Some(rank)).then_some(Err(error))
        });
        header.sleepers.fetch_sub(1, Relaxed);
        waited.and_then(|ended| ended).inspect_err(|error| {
            self.stop.get_or_init(|| error.clone());
            header.stopped.fetch_or(1 << self.rank, Release);
            self.wake_sleepers();
        })
    }

    /// Wakes the ranks that sleep. As with messages, this can miss a rank that is just falling
    /// asleep; the first sleep is short for that reason.
    #[inline]
    fn wake_sleepers(&self) {
        if self.segment.header().sleepers.load(Relaxed) != 0 {
            self.mpi.engine().wake_peers(&self.peers);
        }
    }
}
