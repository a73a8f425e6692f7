//! The entry point of puts, gets and accumulations. It checks an access and its epoch, then
//! executes the access if this process maps the target's memory, or passes it to `remote` if not.

use core::ptr;

use super::origin::Batch;
use super::remote::Span;
use super::{Flavor, Part, Window};
use crate::op::{Builtin, Kernel};
use crate::{Buffer, Datatype, Error, Op, PROC_NULL, Reduction, Request, Result, ensure, error};

/// The largest element that a compare-and-swap accepts, in bytes.
const WIDEST_ELEMENT: usize = 32;

/// The target of an access: an array in one rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The target's rank, or [`PROC_NULL`].
    pub rank: i32,
    /// The distance from the start of the target's part, in its displacement unit. In a dynamic
    /// window, an address.
    pub displacement: i64,
    /// How many items.
    pub count: usize,
    /// Their type.
    pub datatype: &'a Datatype,
}

/// What to do at a [`Place`]. Accumulations and compare-and-swaps are atomic with respect to each
/// other.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// `MPI_Put`: stores the buffer's data at the target.
    Put(&'a Buffer),
    /// `MPI_Get`: loads the target's data into the buffer.
    Get(&'a Buffer),
    /// `MPI_Accumulate`, or with `old`, `MPI_Get_accumulate` and `MPI_Fetch_and_op`.
    Accumulate {
        /// The reduction.
        op: Builtin,
        /// The origin's data. [`Builtin::NoOp`] ignores it.
        operand: &'a Buffer,
        /// Where the former contents go.
        old: Option<&'a Buffer>,
    },
    /// `MPI_Compare_and_swap`: replaces one element if it has the expected value.
    CompareAndSwap {
        /// The value to look for.
        expected: &'a Buffer,
        /// The replacement.
        new: &'a Buffer,
        /// Where the former value goes.
        old: &'a Buffer,
    },
}

impl<'a> Access<'a> {
    /// The origin's buffer that receives the target's contents, if the access fetches them.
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

    /// Checks the origin's buffers against a target of `size` bytes. Returns how many of those
    /// bytes the access touches, which is fewer only for a short put.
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

    /// Executes the access on `target`, whose elements are those of `datatype`. The access must
    /// have passed [`Access::check`].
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

fn reduction(op: Builtin, datatype: &Datatype) -> Result<Reduction> {
    Reduction::lenient(&Op::Builtin(op), datatype)
}

/// Fails unless the standard defines `op` on `datatype`. Arithmetic on bytes passes even so, since
/// every other library lets accumulations do that.
#[cold]
fn check_strictly(op: Builtin, datatype: &Datatype) -> Result<()> {
    let is_bytes = datatype.uniform() == Datatype::BYTE.predefined();
    if is_bytes || matches!(op, Builtin::Replace | Builtin::NoOp) {
        return Ok(());
    }
    Reduction::new(&Op::Builtin(op), datatype).map(drop)
}

impl Window {
    /// Starts an access. The access is complete when its epoch ends, or after a flush.
    #[inline]
    pub fn access(&self, access: Access<'_>, place: Place<'_>) -> Result<()> {
        self.begin(access, place, None)
    }

    #[inline]
    fn begin(&self, access: Access<'_>, place: Place<'_>, batch: Option<Batch>) -> Result<()> {
        if place.rank == PROC_NULL {
            return self.enter_epoch(None).or_else(|error| self.if_strict(error));
        }
        let (rank, datatype) = (self.index(place.rank)?, place.datatype);
        let size = access.check(datatype.packed_size(place.count)?, datatype)?;
        if let Access::Accumulate { op, .. } = access
            && self.comm.mpi().config().strict
        {
            check_strictly(op, datatype)?;
        }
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
                self.comm.mpi().trace(|it| access.record(size, it));
                let apply = || access.apply(&target, datatype);
                match &self.shm_locks {
                    _ if !is_atomic => apply(),
                    Some(locks) => locks.atomically(rank, |it| self.pause_for(it), apply)?,
                    // The target task runs with the engine locked, so that lock excludes its
                    // accumulations.
                    None => self.comm.mpi().with_engine(|_| apply()),
                }
                Ok(())
            }
            _ => self.issue_access(access, Span { rank, offset, size, datatype }, batch),
        }
    }

    /// The address of `len` bytes in the part of `rank`, if that is mapped and already locked. The
    /// fast paths need this. Each does its whole access, or returns `None` and does nothing.
    #[inline(always)]
    fn locked_bytes(&self, rank: i32, displacement: usize, len: usize) -> Option<*mut u8> {
        let Part { base, size, unit } = *self.parts.get(rank as usize)?;
        let (base, offset) = (base?, (displacement as u64).checked_mul(unit)?);
        size.checked_sub(offset)?.checked_sub(len as u64)?;
        self.epochs.if_biased(|it| it.passive.is_locked(rank as usize).then_some(()))?;
        (!self.comm.mpi().is_traced()).then(|| base.wrapping_add(offset as usize))
    }

    /// The fast path of `MPI_Put`.
    #[inline(always)]
    pub fn try_put(&self, bytes: &[u8], rank: i32, displacement: usize) -> Option<()> {
        let target = self.locked_bytes(rank, displacement, bytes.len())?;
        // SAFETY: the bytes lie inside the part, and the epoch lends it to this rank.
        unsafe { ptr::copy(bytes.as_ptr(), target, bytes.len()) };
        Some(())
    }

    /// The fast path of `MPI_Get`.
    #[inline(always)]
    pub fn try_get(&self, room: &mut [u8], rank: i32, displacement: usize) -> Option<()> {
        let target = self.locked_bytes(rank, displacement, room.len())?;
        // SAFETY: as in `try_put`.
        unsafe { ptr::copy(target, room.as_mut_ptr(), room.len()) };
        Some(())
    }

    /// The fast path of `MPI_Accumulate`, and with `old` of `MPI_Fetch_and_op`. It declines to wait
    /// for another rank's accumulation.
    ///
    /// # Safety
    /// `operand` must be whole elements for `kernel`, and `old` valid for as many bytes.
    #[inline(always)]
    pub unsafe fn try_accumulate(
        &self,
        (kernel, operand): (Kernel, &[u8]),
        old: Option<*mut u8>,
        rank: i32,
        displacement: usize,
    ) -> Option<()> {
        let (locks, len) = (self.shm_locks.as_ref()?, operand.len());
        let target = self.locked_bytes(rank, displacement, len)?;
        // SAFETY: as in `try_put`, and the lock keeps other accumulations out.
        let update = || unsafe {
            old.inspect(|&old| ptr::copy(target, old, len));
            kernel(operand.as_ptr(), target, target, len);
        };
        locks.atomically(rank as usize, |_| Err(()), update).ok()
    }

    /// `MPI_Rput` and its relatives: as [`Window::access`], with a request that completes when the
    /// buffers may be reused.
    pub fn start_access(&self, access: Access<'_>, place: Place<'_>) -> Result<Request> {
        self.epochs.lock().passive.ensure_open().or_else(|error| self.if_strict(error))?;
        let batch = self.origin.lock().new_batch();
        let begun = self.begin(access, place, Some(batch));
        // Even after an error, a request must collect the outcome of the batch's active messages.
        let request = self.completion_of(batch, place.rank as usize);
        begun.map(|()| request)
    }

    /// The byte offset of `place` in the part of `rank`. Fails unless all of the place lies inside
    /// the part. For a dynamic window, only the target can check that.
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

    /// Returns `error`, that of an erroneous call which Open MPI lets pass, only in strict mode.
    #[cold]
    fn if_strict(&self, error: Error) -> Result<()> {
        if self.comm.mpi().config().strict { Err(error) } else { Ok(()) }
    }

    /// Fails unless an open epoch allows an access to `rank`. `None` is `MPI_PROC_NULL`.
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
