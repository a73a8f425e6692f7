//! Schedules, as in libNBC and MPICH: one rank's part in a collective, as a list of steps.

use alloc::boxed::Box;
use alloc::vec::Vec;

use zerocopy::FromZeros;

use super::fabric::HAS_FABRIC;
use super::{Algorithm, Collective, Fingerprint, Root};
use crate::pml::ScratchHandle;
use crate::{Buffer, Mpi, Reduction, Result, error};

/// The unit of scratch memory, which is aligned for any C type.
#[derive(FromZeros)]
#[repr(C, align(16))]
struct Granule([u8; GRANULE]);

const GRANULE: usize = 16;

/// A shorter buffer is never moved by RDMA, so it does not matter where it is.
pub(super) const LEAST_DMA_BYTES: usize = 4 << 10;

/// The length of the message that announces a broadcast's size, in its first eight bytes. Only that
/// length marks it, so a broadcast of exactly this many bytes is always announced. Few are.
pub(super) const ANNOUNCEMENT_BYTES: usize = 9;

/// The arguments of a [`Collective::Bcast`].
pub(super) struct BcastArgs {
    pub data: Buffer,
    pub root: Root,
    pub is_exact: bool,
    /// Whether the communicator is on a known fabric, where one algorithm may announce for another.
    pub is_on_fabric: bool,
    /// The version of its wiring there. A schedule for the root's size must have the same.
    pub wiring_version: usize,
    /// Whether one algorithm announces for another here. The steps for short data then only announce the size.
    pub only_announces: bool,
}

/// The other end of a send or receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    /// A rank of the caller's own group.
    Local(usize),
    /// A rank of an intercommunicator's other group.
    Remote(usize),
}

impl Member {
    #[inline]
    pub(crate) fn rank(self) -> i32 {
        let (Self::Local(rank) | Self::Remote(rank)) = self;
        rank as i32
    }
}

/// One instruction of a [`Schedule`].
#[derive(Debug)]
pub enum Step {
    /// Start a send. Between two members, messages with the same fingerprint match in step order.
    Send(Member, Buffer, Fingerprint),
    /// Start a receive.
    Recv(Member, Buffer, Fingerprint),
    /// End the round: wait for every send and receive started so far.
    Wait,
    /// Wait only for the send or receive that the step with this index started.
    Await(usize),
    /// Compare the root's size with this rank's, in a broadcast. This is the third step, after the
    /// receive of the data or of an announcement, which may be shorter than its buffer. Those three
    /// steps are the same for any size, so the run can go on in the schedule for the root's size.
    /// If the first step receives in shared memory, this is the second.
    CheckSize,
    /// Start a copy from one buffer to the other, as a message to the rank itself which DMA moves.
    DmaCopy(Buffer, Buffer),
    /// Copy or reduce locally.
    Compute(Compute),
    /// Run a blocking collective among the ranks of the caller's node, in their shared memory. Only
    /// a team whose [`Locality`](super::Locality) says that it has such memory gets this step.
    Shm(Box<Collective>, Fingerprint),
}

/// Local work, which [`Schedule::compute`] does.
#[expect(missing_docs, reason = "each variant describes its fields")]
#[derive(Debug)]
pub enum Compute {
    /// Copies `from` to the start of `to`.
    Copy { from: Buffer, to: Buffer },
    /// Fills `to`, which is contiguous, with the packed form of `from` from `offset` on.
    Pack { from: Buffer, offset: usize, to: Buffer },
    /// Stores `from`, which is contiguous, as the packed form of `to` from `offset` on.
    Unpack { from: Buffer, to: Buffer, offset: usize },
    /// Sets `out` to `left ∘ right`, by the schedule's reduction.
    Reduce { left: Buffer, right: Buffer, out: Buffer },
}

/// Rounds of steps, with the scratch memory that they use. Running a schedule changes only its
/// buffers, so it can be run again. No send or receive is in flight after the last step.
pub struct Schedule {
    steps: Vec<Step>,
    round_is_open: bool,
    /// Whether a message that is shorter than its receive is an error. By the standard it always
    /// is, but programs overstate the counts of blocks, which is harmless where blocks go directly.
    pub(super) is_exact: bool,
    /// The call, if it is a broadcast.
    pub(super) bcast: Option<BcastArgs>,
    /// The algorithm that built it, or `None` if that was `hierarch`.
    pub(super) algorithm: Option<Algorithm>,
    /// Present if it is only to be timed, and so gets no scratch memory: the next address to pretend.
    pub(super) unbacked_scratch: Option<usize>,
    /// The call's fingerprint. Messages between the groups of an intercommunicator carry only this,
    /// since each group chooses its own algorithms.
    call: Fingerprint,
    /// The fingerprint for the steps within the local group that are now being added.
    phase: Fingerprint,
    reduction: Option<Reduction>,
    /// Scratch memory for received operands. Each is combined before the next is received.
    incoming_operand: Buffer,
    /// The first allocation is kept apart from the rest, since most schedules make no other.
    scratch: (Vec<Granule>, Vec<Vec<Granule>>),
    /// Present if the call's buffers are in DMA memory. Long copies and scratch space then use DMA.
    pub(super) dma: Option<Mpi>,
    dma_scratch: Vec<ScratchHandle>,
}

impl Schedule {
    /// The steps, to be taken in order.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// How many sends and receives it has.
    pub(super) fn transfers(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::Send(..) | Step::Recv(..))).count()
    }

    /// Does the work of a [`Step::Compute`].
    ///
    /// # Safety
    /// `compute` must be one of this schedule's steps.
    #[inline]
    pub unsafe fn compute(&self, compute: &Compute) {
        match compute {
            Compute::Copy { from, to } => from.copy_to(to),
            Compute::Pack { from, offset, to } => {
                // SAFETY: it is scratch memory, which no request is using.
                from.read(*offset, unsafe { to.as_mut_slice() }.unwrap_or_default());
            }
            Compute::Unpack { from, to, offset } => {
                // SAFETY: it is scratch memory, which at most sends are reading.
                to.write(*offset, unsafe { from.as_slice() }.unwrap_or_default());
            }
            // SAFETY: the operands are whole items from the caller's arrays or from `operand`.
            Compute::Reduce { left, right, out } => unsafe {
                self.reduction().combine(left, right, out);
            },
        }
    }

    #[inline]
    pub(super) fn empty(call: Fingerprint, reduction: Option<&Reduction>) -> Self {
        Self {
            steps: Vec::new(),
            round_is_open: false,
            is_exact: reduction.is_some(),
            bcast: None,
            algorithm: Some(Algorithm::Linear),
            unbacked_scratch: None,
            call,
            phase: call,
            reduction: reduction.cloned(),
            incoming_operand: Buffer::EMPTY,
            scratch: (Vec::new(), Vec::new()),
            dma: None,
            dma_scratch: Vec::new(),
        }
    }

    /// Makes the steps that follow match only those of ranks that give the same `values`.
    pub(super) fn refine_fingerprint(&mut self, values: impl IntoIterator<Item = usize>) {
        self.phase = self.phase.with_all(values);
    }

    /// Lets `build` add steps for a team of `ranks`, which it numbers from 0, and translates those
    /// numbers back.
    pub(super) fn add_subteam_steps(
        &mut self,
        ranks: &[usize],
        build: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (first, outer) = (self.steps.len(), self.phase);
        build(self)?;
        self.wait();
        self.phase = outer;
        for step in &mut self.steps[first..] {
            if let Step::Send(Member::Local(rank), ..) | Step::Recv(Member::Local(rank), ..) = step
            {
                *rank = ranks[*rank];
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn reduction(&self) -> &Reduction {
        self.reduction.as_ref().expect("only reductions combine operands")
    }

    #[inline]
    fn start(&mut self, step: fn(Member, Buffer, Fingerprint) -> Step, to: Member, data: &Buffer) {
        let fingerprint = if matches!(to, Member::Local(_)) { self.phase } else { self.call };
        self.steps.push(step(to, data.clone(), fingerprint));
        self.round_is_open = true;
    }

    /// Adds a send. An empty message is left out, as both ends know that it is empty.
    #[inline]
    pub(super) fn send(&mut self, to: Member, data: &Buffer) {
        if data.size() > 0 {
            self.start(Step::Send, to, data);
        }
    }

    #[inline]
    pub(super) fn recv(&mut self, from: Member, into: &Buffer) {
        if into.size() > 0 {
            self.start(Step::Recv, from, into);
        }
    }

    /// Receives a broadcast's first message.
    #[inline]
    pub(super) fn recv_and_check_size(&mut self, from: Member, into: &Buffer) {
        if into.size() > 0 {
            debug_assert!(self.steps.is_empty());
            self.recv(from, into);
            self.wait();
            self.steps.push(Step::CheckSize);
        }
    }

    /// The same, in shared memory from the node's rank `root`.
    pub(super) fn recv_in_shm_and_check_size(&mut self, root: Root, into: &Buffer) {
        debug_assert!(self.steps.is_empty());
        self.shm_collective(&Collective::Bcast { data: into.clone(), root, is_exact: false });
        self.steps.push(Step::CheckSize);
    }

    /// The message that announces a broadcast of `size` bytes.
    pub(super) fn announcement(&mut self, size: usize) -> Result<Buffer> {
        let message = self.scratch(ANNOUNCEMENT_BYTES)?;
        if self.has_memory() {
            message.write(0, &(size as u64).to_le_bytes());
        }
        Ok(message)
    }

    /// Sends `data` to this rank, `me`, and receives it in a `place` that is too small or even
    /// empty.
    #[cold]
    pub(super) fn truncating_copy(&mut self, me: Member, data: &Buffer, place: &Buffer) {
        self.send(me, data);
        self.start(Step::Recv, me, place);
        self.wait();
    }

    /// Adds the send of an empty message.
    #[inline]
    pub(super) fn signal(&mut self, to: Member) {
        self.start(Step::Send, to, &Buffer::EMPTY);
    }

    #[inline]
    pub(super) fn recv_signal(&mut self, from: Member) {
        self.start(Step::Recv, from, &Buffer::EMPTY);
    }

    /// Ends the round, unless it has no send or receive.
    #[inline]
    pub(super) fn wait(&mut self) {
        if core::mem::take(&mut self.round_is_open) {
            self.steps.push(Step::Wait);
        }
    }

    /// Waits for the send or receive of an earlier `step`, and leaves the round open.
    pub(super) fn wait_for(&mut self, step: usize) {
        self.steps.push(Step::Await(step));
    }

    pub(super) fn pack(&mut self, from: &Buffer, offset: usize, to: &Buffer) {
        let (from, to) = (from.clone(), to.clone());
        self.steps.push(Step::Compute(Compute::Pack { from, offset, to }));
    }

    pub(super) fn unpack(&mut self, from: &Buffer, to: &Buffer, offset: usize) {
        let (from, to) = (from.clone(), to.clone());
        self.steps.push(Step::Compute(Compute::Unpack { from, to, offset }));
    }

    /// Copies `from`, which must be no longer than `to`, unless they are the same memory.
    #[inline]
    pub(super) fn copy(&mut self, from: &Buffer, to: &Buffer) {
        if self.start_dma_copy(from, to) {
            self.wait_for(self.steps.len() - 1);
        } else if from.size() > 0 && !from.is(to) {
            let (from, to) = (from.clone(), to.clone());
            self.steps.push(Step::Compute(Compute::Copy { from, to }));
        }
    }

    /// Adds the same copy to the round if DMA can do it, and returns whether it can.
    #[inline]
    pub(super) fn start_dma_copy(&mut self, from: &Buffer, to: &Buffer) -> bool {
        let suits = |mpi: Mpi| {
            (LEAST_DMA_BYTES..=to.size()).contains(&from.size())
                && !from.is(to)
                && mpi.with_engine(|engine| engine.can_copy_by_dma(from, to))
        };
        let is_started = self.dma.is_some_and(suits);
        if is_started {
            self.steps.push(Step::DmaCopy(from.clone(), to.clone()));
            self.round_is_open = true;
        }
        is_started
    }

    /// Receives an operand, ends the round, and sets `out` to the reduction of that operand and
    /// `mine`. The received operand is on the left if it `precedes`. `out` may be `mine`.
    #[inline]
    pub(super) fn recv_and_reduce(
        &mut self,
        from: usize,
        precedes: bool,
        mine: &Buffer,
        out: &Buffer,
    ) -> Result<()> {
        if out.size() == 0 {
            self.wait();
            return Ok(());
        }
        // Receive straight into `out` if possible. A user's function writes to its right operand,
        // so with `out` on the left it would overwrite `mine`.
        let theirs = match out.is(mine) || (precedes && self.reduction().is_user_defined()) {
            true => self.incoming_operand(out.size())?,
            false => out.clone(),
        };
        self.recv(Member::Local(from), &theirs);
        self.wait();
        let (left, right) = if precedes { (theirs, mine.clone()) } else { (mine.clone(), theirs) };
        self.reduce(&left, &right, out);
        Ok(())
    }

    /// Sets `out` to `left ∘ right`.
    #[inline]
    pub(super) fn reduce(&mut self, left: &Buffer, right: &Buffer, out: &Buffer) {
        let [left, right, out] = [left, right, out].map(Buffer::clone);
        self.steps.push(Step::Compute(Compute::Reduce { left, right, out }));
    }

    pub(super) fn shm_collective(&mut self, call: &Collective) {
        self.wait();
        let fingerprint = self.phase.with(Fingerprint::of(call, 0).bits());
        self.steps.push(Step::Shm(Box::new(call.clone()), fingerprint));
    }

    fn incoming_operand(&mut self, size: usize) -> Result<Buffer> {
        if self.incoming_operand.size() < size {
            self.incoming_operand = self.operand(size)?;
        }
        Ok(self.incoming_operand.slice(0..size))
    }

    fn has_memory(&self) -> bool {
        !HAS_FABRIC || self.unbacked_scratch.is_none()
    }

    /// Scratch memory for `size` packed bytes.
    pub(super) fn scratch(&mut self, size: usize) -> Result<Buffer> {
        if let Some(next) = self.unbacked_scratch.as_mut().filter(|_| HAS_FABRIC) {
            let address = core::mem::replace(next, next.wrapping_add(size + 1));
            // SAFETY: the schedule is never run.
            return Ok(unsafe { Buffer::bytes(core::ptr::without_provenance_mut(address), size) });
        }
        if let Some(mpi) = self.dma.filter(|_| size >= LEAST_DMA_BYTES)
            && let Some((start, handle)) = mpi.with_engine(|engine| engine.allocate_scratch(size))
        {
            self.dma_scratch.push(handle);
            // SAFETY: the handle keeps the memory while the schedule can be run, and only steps use it.
            return Ok(unsafe { Buffer::bytes(start.as_ptr(), size) });
        }
        // It is zeroed because ranks that disagree on a count leave parts of it unwritten.
        let mut memory = Granule::new_vec_zeroed(size.div_ceil(GRANULE))
            .map_err(|_| error!(NoMem, "there is no memory for {size} bytes of scratch space"))?;
        // SAFETY: the schedule keeps the memory while it can be run, and only steps use it.
        let buffer = unsafe { Buffer::bytes(memory.as_mut_ptr().cast(), size) };
        match &mut self.scratch {
            (first, _) if first.is_empty() => *first = memory,
            (_, rest) => rest.push(memory),
        }
        Ok(buffer)
    }

    /// Scratch memory for an operand of `size` packed bytes. For a user's function it has the
    /// datatype's layout; built-in operations work on packed data.
    pub(super) fn operand(&mut self, size: usize) -> Result<Buffer> {
        if !self.reduction().is_user_defined() || size == 0 || !self.has_memory() {
            return self.scratch(size);
        }
        let datatype = self.reduction().datatype().clone();
        let count = size / datatype.size() as usize;
        // A function that assigns whole structs also writes their padding.
        let (lower, first) =
            (i128::from(datatype.lower_bound()), datatype.true_lower_bound().into());
        let (extent, data) = (i128::from(datatype.extent()), i128::from(datatype.true_extent()));
        let last = extent * (count as i128 - 1);
        let lowest = (lower.min(first) + last.min(0)) & -(GRANULE as i128);
        let end = (lower + extent).max(first + data) + last.max(0);
        let memory = self.scratch((end - lowest).try_into().unwrap_or(usize::MAX))?;
        let origin = memory.contiguous().unwrap_or_default().wrapping_offset(-lowest as isize);
        // SAFETY: the memory covers all `count` items.
        unsafe { Buffer::typed(origin, count, &datatype) }
    }
}
