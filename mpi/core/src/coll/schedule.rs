//! One rank's part in a collective operation, as plain data.

use alloc::alloc::{Layout, alloc_zeroed};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr::NonNull;

use super::{Collective, Fingerprint};
use crate::{Buffer, Reduction, Result, error};

/// Scratch memory comes in these, which are aligned for any C type.
#[repr(C, align(16))]
struct Granule([u8; GRANULE]);

const GRANULE: usize = 16;

type Memory = Vec<Granule>;

/// Zeroed, because ranks that disagree on a count leave parts of it unwritten.
fn zeroed(granules: usize) -> Option<Memory> {
    let layout = Layout::array::<Granule>(granules).ok()?;
    if granules == 0 {
        return Some(Memory::new());
    }
    // SAFETY: the layout is not empty, and is that of a vector of so many granules.
    unsafe {
        let first = NonNull::new(alloc_zeroed(layout))?;
        Some(Vec::from_raw_parts(first.as_ptr().cast(), granules, granules))
    }
}

/// A process that a step talks to.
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
    /// Start a send. Between two members, messages with one fingerprint match in the order of
    /// their steps.
    Send(Member, Buffer, Fingerprint),
    /// Start a receive.
    Recv(Member, Buffer, Fingerprint),
    /// End the round: wait for every send and receive started so far.
    Wait,
    /// Work that involves no other process.
    Compute(Compute),
    /// A collective among the ranks of the caller's node, in the memory that they share. Only a team
    /// that was said to have such memory gets this step, which blocks.
    InNode(Box<Collective>, Fingerprint),
}

/// A copy or a reduction, done at once by [`Schedule::compute`].
#[derive(Debug)]
pub struct Compute(Work);

#[derive(Debug)]
enum Work {
    Copy { from: Buffer, to: Buffer },
    Reduce { left: Buffer, right: Buffer, out: Buffer },
}

/// Rounds of steps, with the scratch memory that they use. Running it changes only its buffers, so
/// it can be run again. No send or receive is left unfinished after the last step.
pub struct Schedule {
    steps: Vec<Step>,
    round_is_open: bool,
    exact: bool,
    /// That of the call. It is all that two groups share, since each picks its own algorithms.
    call: Fingerprint,
    /// That of the steps within the group that are now being added.
    stage: Fingerprint,
    reduction: Option<Reduction>,
    /// Where operands arrive. Each is used up before the next comes.
    landing: Buffer,
    /// The first allocation stands apart, since most schedules make no other.
    scratch: (Memory, Vec<Memory>),
}

impl Schedule {
    /// The steps, to be taken in order.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether a message that is shorter than its receive is an error. The standard always says so,
    /// but programs overstate the counts of blocks, where that does no harm.
    #[inline]
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// Takes one of this schedule's [`Step::Compute`] steps.
    ///
    /// # Safety
    /// `compute` must be one of its own.
    #[inline]
    pub unsafe fn compute(&self, compute: &Compute) {
        match &compute.0 {
            Work::Copy { from, to } => from.copy_to(to),
            // SAFETY: the operands are whole items from the caller's arrays or from `operand`.
            Work::Reduce { left, right, out } => unsafe {
                self.reduction().combine(left, right, out);
            },
        }
    }

    #[inline]
    pub(super) const fn empty(call: Fingerprint) -> Self {
        Self {
            steps: Vec::new(),
            round_is_open: false,
            exact: false,
            call,
            stage: call,
            reduction: None,
            landing: Buffer::EMPTY,
            scratch: (Vec::new(), Vec::new()),
        }
    }

    #[inline]
    pub(super) fn set_exact(&mut self) {
        self.exact = true;
    }

    /// Makes the steps that follow match only those of ranks that give the same `values`.
    pub(super) fn refine(&mut self, values: impl IntoIterator<Item = usize>) {
        self.stage = self.stage.with_all(values);
    }

    /// Lets `build` add a stage for a team of `ranks`, which it numbers from 0.
    pub(super) fn stage_among(
        &mut self,
        ranks: &[usize],
        build: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (first, outer) = (self.steps.len(), self.stage);
        build(self)?;
        self.wait();
        self.stage = outer;
        for step in &mut self.steps[first..] {
            if let Step::Send(Member::Local(rank), ..) | Step::Recv(Member::Local(rank), ..) = step
            {
                *rank = ranks[*rank];
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn set_reduction(&mut self, reduction: &Reduction) {
        self.set_exact();
        self.reduction = Some(reduction.clone());
    }

    #[inline]
    pub(super) fn reduction(&self) -> &Reduction {
        self.reduction.as_ref().expect("only reductions combine operands")
    }

    #[inline]
    fn start(
        &mut self,
        step: fn(Member, Buffer, Fingerprint) -> Step,
        with: Member,
        data: &Buffer,
    ) {
        let fingerprint = if matches!(with, Member::Local(_)) { self.stage } else { self.call };
        self.steps.push(step(with, data.clone(), fingerprint));
        self.round_is_open = true;
    }

    /// Both ends know when there is no data, and leave the message out.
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

    /// Sends `data` to this rank, `me`, into a `place` that is too small and may be empty.
    #[cold]
    pub(super) fn overfill(&mut self, me: Member, data: &Buffer, place: &Buffer) {
        self.send(me, data);
        self.start(Step::Recv, me, place);
        self.wait();
    }

    /// Sends a message whose arrival is all its news.
    #[inline]
    pub(super) fn signal(&mut self, to: Member) {
        self.start(Step::Send, to, &Buffer::EMPTY);
    }

    #[inline]
    pub(super) fn recv_signal(&mut self, from: Member) {
        self.start(Step::Recv, from, &Buffer::EMPTY);
    }

    #[inline]
    pub(super) fn wait(&mut self) {
        if core::mem::take(&mut self.round_is_open) {
            self.steps.push(Step::Wait);
        }
    }

    /// Copies `from`, which must be no longer than `to`, unless they are the same memory.
    #[inline]
    pub(super) fn copy(&mut self, from: &Buffer, to: &Buffer) {
        if from.size() > 0 && !from.is(to) {
            let (from, to) = (from.clone(), to.clone());
            self.steps.push(Step::Compute(Compute(Work::Copy { from, to })));
        }
    }

    /// Receives an operand, ends the round, and sets `out` to its combination with `mine`: on the
    /// left if it `precedes` that. `out` may be `mine`.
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
        // A user's function, given `out` on the left, would overwrite `mine`.
        let theirs = match out.is(mine) || (precedes && self.reduction().is_user_defined()) {
            true => self.landing(out.size())?,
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
        self.steps.push(Step::Compute(Compute(Work::Reduce { left, right, out })));
    }

    pub(super) fn in_node(&mut self, call: Box<Collective>) {
        self.wait();
        let fingerprint = self.stage.with(Fingerprint::of(&call, 0).bits());
        self.steps.push(Step::InNode(call, fingerprint));
    }

    fn landing(&mut self, size: usize) -> Result<Buffer> {
        if self.landing.size() < size {
            self.landing = self.operand(size)?;
        }
        Ok(self.landing.slice(0..size))
    }

    /// Scratch memory for `size` packed bytes.
    pub(super) fn scratch(&mut self, size: usize) -> Result<Buffer> {
        let mut memory = zeroed(size.div_ceil(GRANULE))
            .ok_or_else(|| error!(NoMem, "there is no memory for {size} bytes of scratch space"))?;
        // SAFETY: the schedule keeps the memory for as long as it can be run, and uses it only so.
        let buffer = unsafe { Buffer::bytes(memory.as_mut_ptr().cast(), size) };
        match &mut self.scratch {
            (first, _) if first.is_empty() => *first = memory,
            (_, rest) => rest.push(memory),
        }
        Ok(buffer)
    }

    /// Scratch memory for an operand of `size` packed bytes, laid out as the reduction needs.
    pub(super) fn operand(&mut self, size: usize) -> Result<Buffer> {
        if !self.reduction().is_user_defined() || size == 0 {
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
