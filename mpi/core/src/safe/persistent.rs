//! Operations that are prepared once and run many times.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::address::narrow;
use super::data::Lend;
use super::{Call, Communicator, Element, Request, Scope, Status};
use crate::{Mpi, PartitionedSend, Result};

/// A persistent request: a [`Call`] that can run many times. It keeps its buffers, and lends them
/// back between runs. See [`Communicator::persistent`].
pub struct Persistent<'a, S, R> {
    mpi: Mpi,
    operation: crate::Persistent,
    send: *mut [S],
    recv: *mut [R],
    borrows: PhantomData<(&'a mut [S], &'a mut [R])>,
}

impl<S, R> Persistent<'_, S, R> {
    /// The send buffer and the receive buffer.
    pub fn buffers(&mut self) -> (&mut [S], &mut [R]) {
        // SAFETY: it holds both borrows, and a run holds `self`.
        unsafe { (&mut *self.send, &mut *self.recv) }
    }

    /// Runs the call once: `MPI_Start`, and then `MPI_Wait`.
    pub fn run(&mut self) -> Result<Status> {
        self.operation.start()?.wait().into_result().map(Status)
    }

    /// Starts the call (`MPI_Start`). The request gives `self` back when it completes, to be
    /// started again.
    #[doc(alias = "MPI_Start")]
    pub fn start<'s>(&'s mut self, scope: &Scope<'s, '_>) -> Result<Request<'s, &'s mut Self>> {
        let request = self.operation.start()?;
        Ok(scope.adopt(self.mpi, request, MaybeUninit::new(self)))
    }
}

/// A partitioned send, whose buffer is filled in equal parts, perhaps by several threads. See
/// [`Communicator::partitioned_send`].
pub struct Partitioned<'a, T, M> {
    mpi: Mpi,
    send: PartitionedSend,
    data: *mut [T],
    partitions: usize,
    borrow: PhantomData<(&'a mut [T], M)>,
}

/// One part of a [`Partitioned`] send. Dropping it marks its data ready to be sent (`MPI_Pready`).
#[doc(alias = "MPI_Pready")]
pub struct Partition<'s, T, M> {
    send: &'s PartitionedSend,
    index: usize,
    data: *mut [T],
    borrow: PhantomData<(&'s mut [T], M)>,
}

// SAFETY: it is a unique borrow, and the marker says whether other threads may call MPI.
unsafe impl<T: Element, M: Send> Send for Partition<'_, T, M> {}

impl<T, M> Partition<'_, T, M> {
    /// The partition's elements.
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
    /// Starts a round (`MPI_Start`), which completes after all the partitions have been dropped.
    #[doc(alias = "MPI_Start")]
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
    /// Makes a persistent request, as `MPI_Send_init`, `MPI_Allreduce_init` and the like do.
    /// `describe` builds the call from the two slices, either of which may be empty.
    ///
    /// ```
    /// # use k2mpi::*;
    /// # let process = init()?;
    /// # let world = process.world();
    /// let (mut mine, mut worst) = ([0.0], [0.0]);
    /// let mut residual = world.persistent(&mut mine, &mut worst, |mine, worst| {
    ///     Call::allreduce(mine, worst, Op::Max)
    /// })?;
    /// for step in 1..=4 {
    ///     residual.buffers().0[0] = 1.0 / f64::from(step);
    ///     residual.run()?;
    /// }
    /// assert_eq!(residual.buffers().1, [0.25]);
    /// # drop(residual);
    /// # process.finalize()?;
    /// # Result::Ok(())
    /// ```
    #[doc(alias = "MPI_Send_init", alias = "MPI_Allreduce_init")]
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

    /// Prepares to send `data` in so many equal `partitions` (`MPI_Psend_init`). Only a
    /// [`partitioned_receive`](Self::partitioned_receive) matches it.
    ///
    /// ```
    /// # use k2mpi::*;
    /// # let process = init()?;
    /// # let world = process.world();
    /// let (me, mut outgoing, mut incoming) = (world.rank(), [0u8; 4], [0u8; 4]);
    /// let mut send = world.partitioned_send(&mut outgoing, 2, me, 0)?;
    /// let mut receive = world.partitioned_receive(&mut incoming, me, 0)?;
    /// scope(|scope| {
    ///     receive.start(scope)?;
    ///     let (_request, partitions) = send.start(scope);
    ///     for (mut partition, value) in partitions.into_iter().zip(1..) {
    ///         partition.data().fill(value);
    ///     }
    ///     Ok(())
    /// })?;
    /// assert_eq!(receive.buffers().1, [1, 1, 2, 2]);
    /// # drop((send, receive));
    /// # process.finalize()?;
    /// # Result::Ok(())
    /// ```
    #[doc(alias = "MPI_Psend_init")]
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

    /// Prepares to receive a [`partitioned_send`](Self::partitioned_send) (`MPI_Precv_init`). The
    /// parts arrive together.
    #[doc(alias = "MPI_Precv_init")]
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

/// Exposes this borrow's address. A buffer made from an earlier, ended borrow of the slice can then
/// use this one.
fn exposed<T>(slice: &mut [T]) -> *mut [T] {
    let pointer = &raw mut *slice;
    pointer.expose_provenance();
    pointer
}
