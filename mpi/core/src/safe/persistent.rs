//! Operations that are prepared once and run many times.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::address::narrow;
use super::data::Lend;
use super::{Call, Communicator, Element, Request, Scope, Status};
use crate::{Mpi, PartitionedSend, Result};

/// A [`Call`] that keeps its buffers, and lends them back between runs.
pub struct Persistent<'a, S, R> {
    mpi: Mpi,
    operation: crate::Persistent,
    send: *mut [S],
    recv: *mut [R],
    borrows: PhantomData<(&'a mut [S], &'a mut [R])>,
}

impl<S, R> Persistent<'_, S, R> {
    /// What it sends from and receives into.
    pub fn buffers(&mut self) -> (&mut [S], &mut [R]) {
        // SAFETY: it holds both borrows, and a run holds `self`.
        unsafe { (&mut *self.send, &mut *self.recv) }
    }

    /// Runs it once.
    pub fn run(&mut self) -> Result<Status> {
        self.operation.start()?.wait().into_result().map(Status)
    }

    /// Starts it. The request gives it back, to be started again.
    pub fn start<'s>(&'s mut self, scope: &Scope<'s, '_>) -> Result<Request<'s, &'s mut Self>> {
        let request = self.operation.start()?;
        Ok(scope.adopt(self.mpi, request, MaybeUninit::new(self)))
    }
}

/// A send whose buffer is filled in equal parts, perhaps by several threads.
pub struct Partitioned<'a, T, M> {
    mpi: Mpi,
    send: PartitionedSend,
    data: *mut [T],
    partitions: usize,
    borrow: PhantomData<(&'a mut [T], M)>,
}

/// One part of a [`Partitioned`] send. It is sent as it stands when this is dropped.
pub struct Partition<'s, T, M> {
    send: &'s PartitionedSend,
    index: usize,
    data: *mut [T],
    borrow: PhantomData<(&'s mut [T], M)>,
}

// SAFETY: it is a unique borrow, and the marker says whether other threads may call MPI.
unsafe impl<T: Element, M: Send> Send for Partition<'_, T, M> {}

impl<T, M> Partition<'_, T, M> {
    /// Its elements.
    pub fn data(&mut self) -> &mut [T] {
        // SAFETY: no other partition has these, and the send waits for this one.
        unsafe { &mut *self.data }
    }
}

impl<T, M> Drop for Partition<'_, T, M> {
    fn drop(&mut self) {
        // Only a failed link can fail this, and the request reports that.
        drop(self.send.mark_ready(narrow(self.index)));
    }
}

impl<T: Element, M> Partitioned<'_, T, M> {
    /// Starts a round, which ends after all the partitions have been dropped.
    pub fn start<'s>(
        &'s mut self,
        scope: &Scope<'s, '_>,
    ) -> (Request<'s>, alloc::vec::Vec<Partition<'s, T, M>>) {
        let request = scope.adopt(self.mpi, self.send.start(), MaybeUninit::new(()));
        let len = self.data.len().checked_div(self.partitions).unwrap_or(0);
        let partition = |index| {
            let first = self.data.cast::<T>().wrapping_add(index * len);
            let data = core::ptr::slice_from_raw_parts_mut(first, len);
            Partition { send: &self.send, index, data, borrow: PhantomData }
        };
        (request, (0..self.partitions).map(partition).collect())
    }
}

impl<M> Communicator<M> {
    /// Prepares the call that `describe` makes of the two slices, either of which may be empty.
    ///
    /// ```
    /// # use k2mpi_core::{Result, safe::*};
    /// # fn example(world: &Communicator) -> Result<()> {
    /// let (mut mine, mut worst) = ([0.0], [0.0]);
    /// let mut agree = world.persistent(&mut mine, &mut worst, |mine, worst| {
    ///     Call::allreduce(mine, worst, Op::Max)
    /// })?;
    /// for step in 1..100 {
    ///     agree.buffers().0[0] = 1.0 / f64::from(step);
    ///     agree.run()?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn persistent<'a, S: Element, R: Element>(
        &self,
        send: &'a mut [S],
        recv: &'a mut [R],
        describe: impl for<'b> FnOnce(&'b [S], &'b mut [R]) -> Call<'b>,
    ) -> Result<Persistent<'a, S, R>> {
        let (send, recv) = (exposed(send), exposed(recv));
        // SAFETY: the call can borrow only these slices or statics, and the slices are lent to
        // nobody else during a run.
        let operation = unsafe { describe(&*send, &mut *recv).persistent(&self.comm) }?;
        Ok(Persistent { mpi: self.comm.mpi(), operation, send, recv, borrows: PhantomData })
    }

    /// Prepares to send `data` in so many `partitions`, to a [`partitioned_receive`](Self::partitioned_receive).
    pub fn partitioned_send<'a, T: Element>(
        &self,
        mut data: &'a mut [T],
        partitions: usize,
        to: usize,
        tag: i32,
    ) -> Result<Partitioned<'a, T, M>> {
        let len = data.len();
        crate::ensure!(
            len.is_multiple_of(partitions),
            Count,
            "{len} elements are not {partitions} equal parts"
        );
        let send = self.comm.partitioned_send(data.lend()?.one()?, partitions, narrow(to), tag)?;
        let (mpi, data) = (self.comm.mpi(), exposed(data));
        Ok(Partitioned { mpi, send, data, partitions, borrow: PhantomData })
    }

    /// Prepares to receive a [`partitioned_send`](Self::partitioned_send), whose parts arrive together.
    pub fn partitioned_receive<'a, T: Element>(
        &self,
        mut data: &'a mut [T],
        from: usize,
        tag: i32,
    ) -> Result<Persistent<'a, T, T>> {
        let receive = self.comm.partitioned_receive(data.lend()?.one()?, narrow(from), tag)?;
        let operation = crate::Persistent::new(move || Ok(receive.start()));
        let (mpi, recv) = (self.comm.mpi(), exposed(data));
        Ok(Persistent { mpi, operation, send: &mut [], recv, borrows: PhantomData })
    }
}

/// Lets buffers, which go by address, use this borrow once any that they were made from has ended.
fn exposed<T>(slice: &mut [T]) -> *mut [T] {
    let pointer = &raw mut *slice;
    pointer.expose_provenance();
    pointer
}
