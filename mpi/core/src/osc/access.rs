//! Puts, gets and accumulations: checking them, and doing them once their memory is at hand.

use core::ptr;

use super::origin::Batch;
use super::remote::Span;
use super::{Flavor, Part, Window};
use crate::op::Builtin;
use crate::{Buffer, Datatype, Op, PROC_NULL, Reduction, Request, Result, ensure, error};

/// The most that a compare-and-swap works on.
const WIDEST_ELEMENT: usize = 32;

/// Some items in a rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The target, or [`PROC_NULL`].
    pub rank: i32,
    /// From the start of its part, in its unit; in a dynamic window, an address.
    pub displacement: i64,
    /// How many items.
    pub count: usize,
    /// Their type.
    pub datatype: &'a Datatype,
}

/// What to do at a [`Place`]. The last two are atomic with respect to each other.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// Store this there.
    Put(&'a Buffer),
    /// Load from there into this.
    Get(&'a Buffer),
    /// Combine with what is there.
    Accumulate {
        /// How.
        op: Builtin,
        /// With what. [`Builtin::NoOp`] ignores it.
        operand: &'a Buffer,
        /// Where the former contents go.
        old: Option<&'a Buffer>,
    },
    /// Replace one element, if it has the value expected.
    CompareAndSwap {
        /// The value to look for.
        expected: &'a Buffer,
        /// What replaces it.
        new: &'a Buffer,
        /// Where the former value goes.
        old: &'a Buffer,
    },
}

impl<'a> Access<'a> {
    /// The buffer that takes the target's contents.
    pub(super) fn result(self) -> Option<&'a Buffer> {
        match self {
            Self::Put(_) => None,
            Self::Get(old) | Self::CompareAndSwap { old, .. } => Some(old),
            Self::Accumulate { old, .. } => old,
        }
    }

    /// The buffers that the origin supplies, in the order in which an active message carries them.
    pub(super) fn operands(self) -> [Option<&'a Buffer>; 2] {
        match self {
            Self::Get(_) | Self::Accumulate { op: Builtin::NoOp, .. } => [None; 2],
            Self::Put(data) | Self::Accumulate { operand: data, .. } => [Some(data), None],
            Self::CompareAndSwap { expected, new, .. } => [Some(expected), Some(new)],
        }
    }

    /// How many of a place's `size` bytes it touches, after checking that its buffers suit them.
    #[inline]
    pub(super) fn check(self, size: usize, datatype: &Datatype) -> Result<usize> {
        let room = self.result().map_or(size, Buffer::size);
        ensure!(size <= room, Truncate, "the target has {size} bytes, but the buffer holds {room}");
        let given = match self {
            Self::Get(_) | Self::Accumulate { op: Builtin::NoOp, .. } => return Ok(size),
            Self::Put(data) if data.size() <= size => return Ok(data.size()),
            Self::Put(data) | Self::Accumulate { op: Builtin::Replace, operand: data, .. } => data,
            Self::Accumulate { op, operand, .. } => reduction(op, datatype).map(|_| operand)?,
            Self::CompareAndSwap { expected, new, .. } => {
                let is_element = size <= WIDEST_ELEMENT && expected.size() == size;
                ensure!(
                    is_element,
                    Type,
                    "a compare-and-swap works on one element, not on {size} bytes"
                );
                new
            }
        };
        let given = given.size();
        ensure!(
            given == size,
            Truncate,
            "the origin gives {given} bytes, but the target takes {size}"
        );
        Ok(size)
    }

    /// Does it to `target`, whose elements are those of `datatype`. It must have passed `check`.
    #[inline]
    pub(super) fn apply(self, target: &Buffer, datatype: &Datatype) {
        if let Some(old) = self.result() {
            target.copy_to(old);
        }
        match self {
            Self::Get(_) | Self::Accumulate { op: Builtin::NoOp, .. } => {}
            Self::Put(data) | Self::Accumulate { op: Builtin::Replace, operand: data, .. } => {
                data.copy_to(target);
            }
            Self::Accumulate { op, operand, .. } => {
                let reduction = reduction(op, datatype).expect("it was checked");
                // SAFETY: a predefined operation needs only the same number of packed elements.
                unsafe { reduction.combine(operand, target, target) };
            }
            Self::CompareAndSwap { expected, new, old } => {
                let packed = |buffer: &Buffer| {
                    let mut bytes = [0; WIDEST_ELEMENT];
                    buffer.read(0, &mut bytes[..target.size()]);
                    bytes
                };
                if packed(old) == packed(expected) {
                    new.copy_to(target);
                }
            }
        }
    }
}

/// Other libraries let accumulations do arithmetic on bytes, and programs rely on it.
fn reduction(op: Builtin, datatype: &Datatype) -> Result<Reduction> {
    let unsigned = Datatype::UNSIGNED_CHAR;
    let is_bytes = datatype.uniform() == Datatype::BYTE.predefined();
    Reduction::new(&Op::Builtin(op), if is_bytes { &unsigned } else { datatype })
}

impl Window {
    /// Starts an access. It is complete when its epoch ends, or after a flush.
    #[inline]
    pub fn access(&self, access: Access<'_>, place: Place<'_>) -> Result<()> {
        self.begin(access, place, None)
    }

    #[inline]
    fn begin(&self, access: Access<'_>, place: Place<'_>, batch: Option<Batch>) -> Result<()> {
        if place.rank == PROC_NULL {
            return self.enter_epoch(None);
        }
        let (rank, datatype) = (self.index(place.rank)?, place.datatype);
        let size = access.check(datatype.packed_size(place.count)?, datatype)?;
        let offset = self.offset(rank, place)?;
        self.enter_epoch(Some(rank))?;
        if size == 0 {
            return Ok(());
        }
        let is_atomic = !matches!(access, Access::Put(_) | Access::Get(_));
        let is_mine = place.rank == self.comm.rank();
        match self.parts[rank].base {
            Some(base) if !is_atomic || is_mine || self.shm_locks.is_some() => {
                let start = base.wrapping_offset(offset as isize);
                // SAFETY: the place lies inside the part, and the epoch lends it to this rank.
                let target = unsafe { Buffer::typed(start, place.count, datatype) }?;
                let apply = || access.apply(&target, datatype);
                match &self.shm_locks {
                    _ if !is_atomic => apply(),
                    Some(locks) => locks.atomically(rank, |it| self.pause_for(it), apply)?,
                    // Letters are opened with the engine locked.
                    None => self.comm.mpi().with_engine(|_| apply()),
                }
                Ok(())
            }
            _ => self.issue_access(access, Span { rank, offset, size, datatype }, batch),
        }
    }

    /// Puts `bytes` if that is a plain copy under a lock already held. Otherwise it does nothing.
    #[inline(always)]
    pub fn try_put(&self, bytes: &[u8], rank: i32, displacement: usize) -> Option<()> {
        let Part { base, size, unit } = *self.parts.get(rank as usize)?;
        let (base, offset) = (base?, (displacement as u64).checked_mul(unit)?);
        size.checked_sub(offset)?.checked_sub(bytes.len() as u64)?;
        self.epochs.if_biased(|it| it.passive.is_locked(rank as usize).then_some(()))?;
        // SAFETY: the bytes lie inside the part, and the epoch lends it to this rank.
        unsafe { ptr::copy(bytes.as_ptr(), base.add(offset as usize), bytes.len()) };
        Some(())
    }

    /// Like [`Window::access`], with a request that completes when its buffers are free.
    pub fn start_access(&self, access: Access<'_>, place: Place<'_>) -> Result<Request> {
        self.epochs.lock().passive.ensure_open()?;
        let batch = self.origin.lock().new_batch();
        let begun = self.begin(access, place, Some(batch));
        // Even after an error, something must collect what the batch's letters have to report.
        let request = self.completion_of(batch, place.rank as usize);
        begun.map(|()| request)
    }

    /// Where a place starts in its part, if all of it lies inside.
    #[inline]
    fn offset(&self, rank: usize, place: Place<'_>) -> Result<i64> {
        let Place { displacement, count, datatype, .. } = place;
        if self.flavor == Flavor::Dynamic {
            return Ok(displacement);
        }
        ensure!(
            displacement >= 0,
            Disp,
            "the displacement is {displacement}, but may not be negative"
        );
        let part = self.parts[rank];
        let inside = || {
            let offset = displacement.checked_mul(part.unit as i64)?;
            let (lowest, span) = match datatype.dense_size() {
                Some(size) => (0, size * count),
                None => datatype.span(count)?,
            };
            let first = u64::try_from(offset.checked_add(lowest)?).ok();
            (span == 0 || first? + span as u64 <= part.size).then_some(offset)
        };
        inside().ok_or_else(|| {
            error!(
                RmaRange,
                "{count} items of {datatype} at displacement {displacement} do not lie inside the {} \
                 bytes of rank {rank}'s window",
                part.size
            )
        })
    }

    #[inline]
    fn enter_epoch(&self, rank: Option<usize>) -> Result<()> {
        let mut epochs = self.epochs.lock();
        if !epochs.passive.is_open() {
            return epochs.active.admit_access(rank);
        }
        match rank {
            Some(rank) if !epochs.passive.is_locked(rank) => {
                let covered = epochs.passive.ensure_covered(rank);
                drop(epochs);
                covered.and_then(|()| self.check_reachable(rank))
            }
            _ => Ok(()),
        }
    }
}
