//! One-sided communication.

use core::marker::PhantomData;
use core::mem;
use core::ops::Deref;

use super::address::narrow;
use super::data::Lend;
use super::{Communicator, Data, DataMut, Element, Group, Layout, Of, OneThread, Op};
use crate::osc::{Access, LockKind, Part, Place};
use crate::{Buffer, Datatype, Mpi, Result};

/// An array of `T` at each rank, which every rank can read and write without its owner's help: an
/// `MPI_Win`.
///
/// Other ranks may change the array at any moment, so there is never a reference to it: even a
/// rank's own part is reached through an [`Epoch`]. Accesses that conflict give unspecified values.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// // Each rank draws a different number from a counter at rank 0.
/// let mut counter = world.window::<usize>(1)?;
/// let ticket = counter.lock_all(|epoch| epoch.fetch(1, Op::Sum, (0, 0)))?;
/// assert!(ticket < world.size());
/// counter.free()?;
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Win")]
#[must_use = "a window must be freed"]
pub struct Window<T, M = OneThread> {
    window: crate::osc::Window,
    mpi: Mpi,
    types: PhantomData<(T, M)>,
}

/// Where an access goes: `(rank, index)` for elements that lie end to end from there on, or
/// `(rank, index, &layout)`.
pub struct Target<'a, T> {
    rank: usize,
    index: usize,
    layout: Option<&'a Layout<T>>,
}

impl<T> From<(usize, usize)> for Target<'_, T> {
    fn from((rank, index): (usize, usize)) -> Self {
        Self { rank, index, layout: None }
    }
}

impl<'a, T> From<(usize, usize, &'a Layout<T>)> for Target<'a, T> {
    fn from((rank, index, layout): (usize, usize, &'a Layout<T>)) -> Self {
        Self { rank, index, layout: Some(layout) }
    }
}

impl<M> Communicator<M> {
    /// Allocates a window in which this rank has `len` elements, all zero (`MPI_Win_allocate`).
    /// Every rank must call this.
    #[doc(alias = "MPI_Win_allocate")]
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T, M>> {
        let unit = size_of::<T>();
        let window =
            crate::osc::Window::allocate(&self.comm, len.saturating_mul(unit), unit as u64)?;
        if let Part { base: Some(base), size, .. } = window.own_part() {
            // SAFETY: this is the rank's own part, and nobody opens an epoch before the barrier.
            unsafe { base.write_bytes(0, size as usize) };
        }
        self.barrier()?;
        Ok(Window { window, mpi: self.comm.mpi(), types: PhantomData })
    }
}

impl<T: Element, M> Window<T, M> {
    /// How many elements `rank` has.
    pub fn len_at(&self, rank: usize) -> Result<usize> {
        self.window.part(narrow(rank)).map(|part| (part.size / part.unit) as usize)
    }

    /// Runs `body` between two calls of `MPI_Win_fence`. Every rank must call this. When it
    /// returns, every rank's accesses are complete.
    ///
    /// ```
    /// # use k2mpi::*;
    /// # let process = init()?;
    /// # let world = process.world();
    /// let mut window = world.window::<f64>(2)?;
    /// let (next, edge, mut halo) = ((world.rank() + 1) % world.size(), [1.5, 2.5], [0.0; 2]);
    /// window.fence(|epoch| epoch.put(&edge, (next, 0)))?;
    /// window.fence(|epoch| epoch.get(&mut halo, (world.rank(), 0)))?;
    /// assert_eq!(halo, edge);
    /// window.free()?;
    /// # process.finalize()?;
    /// # Result::Ok(())
    /// ```
    #[doc(alias = "MPI_Win_fence")]
    pub fn fence<'b, R>(&mut self, body: impl FnOnce(&Epoch<'_, 'b, T>) -> Result<R>) -> Result<R> {
        self.window.fence(false)?;
        self.epoch(|locked| body(locked), |window| window.fence(true))
    }

    /// Runs `body` in an epoch in which `origins` may access this rank, and this rank may access
    /// `targets`: `MPI_Win_post` and `MPI_Win_start` before, `MPI_Win_complete` and `MPI_Win_wait`
    /// after. Each of those ranks must name this rank in turn. When this returns, the accesses in
    /// both directions are complete.
    #[doc(alias = "MPI_Win_post", alias = "MPI_Win_start", alias = "MPI_Win_complete")]
    pub fn among<'b, R>(
        &mut self,
        origins: &Group,
        targets: &Group,
        body: impl FnOnce(&Epoch<'_, 'b, T>) -> Result<R>,
    ) -> Result<R> {
        // Check first: if the start were refused after the post, nothing could end the exposure
        // epoch.
        self.window.check_members(&targets.0)?;
        self.window.post_to(&origins.0, false)?;
        self.window.start(&targets.0, false)?;
        self.epoch(|locked| body(locked), |window| window.complete().and_then(|()| window.wait()))
    }

    /// Runs `body` between `MPI_Win_lock` and `MPI_Win_unlock` of `rank`. That rank need make no
    /// call.
    #[doc(alias = "MPI_Win_lock", alias = "MPI_Win_unlock")]
    pub fn lock<'b, R>(
        &mut self,
        rank: usize,
        kind: LockKind,
        body: impl FnOnce(&Locked<'_, 'b, T>) -> Result<R>,
    ) -> Result<R> {
        self.window.lock(narrow(rank), kind, false)?;
        self.epoch(body, |window| window.unlock(narrow(rank)))
    }

    /// Runs `body` between `MPI_Win_lock_all` and `MPI_Win_unlock_all`, with a shared lock on every
    /// rank.
    #[doc(alias = "MPI_Win_lock_all", alias = "MPI_Win_unlock_all")]
    pub fn lock_all<'b, R>(
        &mut self,
        body: impl FnOnce(&Locked<'_, 'b, T>) -> Result<R>,
    ) -> Result<R> {
        self.window.lock_all(false)?;
        self.epoch(body, crate::osc::Window::unlock_all)
    }

    /// Frees the window, once every rank has called this (`MPI_Win_free`).
    #[doc(alias = "MPI_Win_free")]
    pub fn free(self) -> Result<()> {
        self.window.free()
    }

    fn epoch<'b, R>(
        &self,
        body: impl FnOnce(&Locked<'_, 'b, T>) -> Result<R>,
        close: impl FnOnce(&crate::osc::Window) -> Result<()>,
    ) -> Result<R> {
        let abort_on_unwind = AbortOnUnwind(self.mpi);
        let result = body(&Locked(Epoch { window: &self.window, buffers: PhantomData }));
        let closed = close(&self.window);
        mem::forget(abort_on_unwind);
        result.and_then(|value| closed.map(|()| value))
    }
}

/// Unwinding would free the buffers of unfinished accesses.
struct AbortOnUnwind(Mpi);

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        self.0.runtime().abort(1, "a panic left a window's epoch");
    }
}

/// An access epoch of a [`Window`]. Accesses are complete when the epoch ends, and borrow their
/// buffers for `'b`, which outlasts the epoch. So this does not compile:
///
/// ```compile_fail,E0597
/// # use k2mpi_core::{Result, safe::*};
/// # fn example(window: &mut Window<u8>) -> Result<()> {
/// window.fence(|epoch| {
///     let mut short_lived = 0u8;
///     epoch.get(&mut short_lived, (0, 0))
/// })
/// # }
/// ```
pub struct Epoch<'w, 'b, T> {
    window: &'w crate::osc::Window,
    buffers: PhantomData<*mut &'b T>,
}

impl<'b, T: Element> Epoch<'_, 'b, T> {
    /// Stores `data` at `target` (`MPI_Put`).
    #[doc(alias = "MPI_Put")]
    pub fn put<'t>(
        &self,
        mut data: impl Data<'b> + Of<T::Scalar>,
        target: impl Into<Target<'t, T>>,
    ) -> Result<()> {
        let data = data.lend()?.one()?;
        self.access(Access::Put(&data), &data, target.into())
    }

    /// Loads `data` from `target` (`MPI_Get`).
    #[doc(alias = "MPI_Get")]
    pub fn get<'t>(
        &self,
        mut data: impl DataMut<'b> + Of<T::Scalar>,
        target: impl Into<Target<'t, T>>,
    ) -> Result<()> {
        let data = data.lend()?.one()?;
        self.access(Access::Get(&data), &data, target.into())
    }

    /// Combines `data` into `target`, atomically for each element (`MPI_Accumulate`).
    #[doc(alias = "MPI_Accumulate")]
    pub fn accumulate<'t>(
        &self,
        mut data: impl Data<'b> + Of<T::Scalar>,
        op: Op,
        target: impl Into<Target<'t, T>>,
    ) -> Result<()> {
        let operand = &data.lend()?.one()?;
        self.access(Access::Accumulate { op, operand, old: None }, operand, target.into())
    }

    /// As [`accumulate`](Self::accumulate), and loads the former contents into `old`
    /// (`MPI_Get_accumulate`).
    #[doc(alias = "MPI_Get_accumulate")]
    pub fn get_accumulate<'t>(
        &self,
        mut data: impl Data<'b> + Of<T::Scalar>,
        mut old: impl DataMut<'b> + Of<T::Scalar>,
        op: Op,
        target: impl Into<Target<'t, T>>,
    ) -> Result<()> {
        let (operand, old) = (&data.lend()?.one()?, &old.lend()?.one()?);
        self.access(Access::Accumulate { op, operand, old: Some(old) }, old, target.into())
    }

    /// Without a layout, the target is as long as `data`.
    fn access(&self, access: Access<'_>, data: &Buffer, target: Target<'_, T>) -> Result<()> {
        let plain = |datatype: &Datatype| data.size() / datatype.size().max(1) as usize;
        let (datatype, count) = match target.layout {
            Some(layout) => (layout.datatype(), 1),
            None => (T::datatype(), plain(T::datatype())),
        };
        let displacement = target.index.try_into().unwrap_or(i64::MAX);
        self.window
            .access(access, Place { rank: narrow(target.rank), displacement, count, datatype })
    }
}

/// A passive-target [`Epoch`], which can also complete accesses before it ends.
pub struct Locked<'w, 'b, T>(Epoch<'w, 'b, T>);

impl<'w, 'b, T> Deref for Locked<'w, 'b, T> {
    type Target = Epoch<'w, 'b, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Element> Locked<'_, '_, T> {
    /// Completes the accesses so far at their targets (`MPI_Win_flush_all`).
    #[doc(alias = "MPI_Win_flush", alias = "MPI_Win_flush_all")]
    pub fn flush(&self) -> Result<()> {
        self.0.window.flush(None)
    }

    /// Atomically combines `value` into the element at `(rank, index)`, and returns the former
    /// value: `MPI_Fetch_and_op` and a flush. With [`Op::NoOp`] that is a load, and with
    /// [`Op::Replace`] a swap.
    #[doc(alias = "MPI_Fetch_and_op")]
    pub fn fetch(&self, value: T, op: Op, place: (usize, usize)) -> Result<T> {
        let mut former = value;
        let (operand, old) = (&(&value).lend()?.one()?, &(&mut former).lend()?.one()?);
        self.access_and_flush(Access::Accumulate { op, operand, old: Some(old) }, old, place)
            .map(|()| former)
    }

    /// Atomically replaces the element at `(rank, index)` if it has the bits of `expected`, and
    /// returns the former value: `MPI_Compare_and_swap` and a flush.
    #[doc(alias = "MPI_Compare_and_swap")]
    pub fn compare_and_swap(&self, expected: T, new: T, place: (usize, usize)) -> Result<T> {
        let mut former = new;
        let (expected, new) = (&(&expected).lend()?.one()?, &(&new).lend()?.one()?);
        let old = &(&mut former).lend()?.one()?;
        self.access_and_flush(Access::CompareAndSwap { expected, new, old }, old, place)
            .map(|()| former)
    }

    fn access_and_flush(
        &self,
        access: Access<'_>,
        old: &Buffer,
        place: (usize, usize),
    ) -> Result<()> {
        self.0.access(access, old, place.into())?;
        self.0.window.flush(Some(narrow(place.0)))
    }
}
