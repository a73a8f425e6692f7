//! Running calls, and shorthands for the common ones.

use alloc::vec;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::slice;

use super::element::zeroed;
use super::{
    Call, Combine, Communicator, Data, DataMut, Destination, Element, InPlace, Request, Scope,
    Source, Status, Tag,
};
use crate::coll::Root;
use crate::{Result, SendPool, error};

/// A message that [`claim`](Communicator::claim) has matched, and that no other receive can take:
/// an `MPI_Message`.
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// let next = (world.rank() + 1) % world.size();
/// world.send_buffered(&[1u16, 2, 3], next, 7)?;
///
/// let message = world.claim(Any, Any)?;
/// assert_eq!((message.status().tag(), message.status().count::<u16>()), (Some(7), Some(3)));
/// assert_eq!(message.receive_vec::<u16>()?.0, [1, 2, 3]);
/// # process.finalize()?;
/// # Result::Ok(())
/// ```
#[doc(alias = "MPI_Message")]
#[must_use]
pub struct Message<M> {
    message: crate::Message,
    status: Status,
    threads: PhantomData<M>,
}

impl<M> Message<M> {
    fn new((message, status): (crate::Message, crate::Status)) -> Self {
        Self { message, status: Status(status), threads: PhantomData }
    }

    /// The message's sender, tag and size.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives the message into `data` (`MPI_Mrecv`).
    #[doc(alias = "MPI_Mrecv")]
    pub fn receive<'a>(self, mut data: impl DataMut<'a>) -> Result<Status> {
        self.message.start_receive(&data.lend()?.one()?)?.wait().into_result().map(Status)
    }

    /// Receives the message into a vector of the right length. If the message is not a whole number
    /// of `T`, it is discarded and this fails.
    pub fn receive_vec<T: Element>(self) -> Result<(Vec<T>, Status)> {
        let (size, count) = (self.status.size(), self.status.count::<T>());
        let mut values = vec![zeroed(); count.unwrap_or(0)];
        let received = self.receive(&mut values);
        let name = core::any::type_name::<T>();
        count.ok_or_else(|| error!(Type, "a message of {size} bytes is no array of {name}"))?;
        Ok((values, received?))
    }
}

/// # Any call
impl<M> Communicator<M> {
    /// Runs `call` in its blocking form: returns when its buffers may be reused.
    #[inline]
    pub fn run(&self, call: Call<'_>) -> Result<Status> {
        call.run(&self.comm).map(Status)
    }

    /// Starts `call` in its non-blocking form, such as `MPI_Isend` or `MPI_Ibcast`. See
    /// [`scope`](super::scope).
    pub fn start<'s>(&self, scope: &Scope<'s, '_>, call: Call<'s>) -> Result<Request<'s>> {
        self.start_with(scope, call, MaybeUninit::new(()))
    }

    fn start_with<'s, D>(
        &self,
        scope: &Scope<'s, '_>,
        call: Call<'s>,
        data: MaybeUninit<D>,
    ) -> Result<Request<'s, D>> {
        // SAFETY: the scope sees to it that the request ends within `'s`.
        Ok(scope.adopt(self.comm.mpi(), unsafe { call.start(&self.comm) }?, data))
    }
}

/// # Point to point
impl<M> Communicator<M> {
    /// Runs [`Call::send`] (`MPI_Send`).
    #[doc(alias = "MPI_Send")]
    #[inline]
    pub fn send<'a>(
        &self,
        data: impl Data<'a>,
        to: impl Into<Destination>,
        tag: i32,
    ) -> Result<()> {
        self.run(Call::send(data, to, tag)).map(drop)
    }

    /// Sends a copy of `data`, and so never waits for the receiver (`MPI_Bsend`). The copy is on
    /// the heap: no buffer need be attached.
    #[doc(alias = "MPI_Bsend")]
    pub fn send_buffered<'a>(
        &self,
        mut data: impl Data<'a>,
        to: impl Into<Destination>,
        tag: i32,
    ) -> Result<()> {
        let heap = SendPool::new(self.comm.mpi(), None);
        self.comm.send_buffered(&heap, &data.lend()?.one()?, to.into().0, tag)
    }

    /// Runs [`Call::receive`] (`MPI_Recv`).
    #[doc(alias = "MPI_Recv")]
    #[inline]
    pub fn receive<'a>(
        &self,
        data: impl DataMut<'a>,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Status> {
        self.run(Call::receive(data, from, tag))
    }

    /// Receives a message of any length, by `MPI_Mprobe` and `MPI_Mrecv`.
    pub fn receive_vec<T: Element>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<(Vec<T>, Status)> {
        self.claim(from, tag)?.receive_vec()
    }

    /// Starts [`Call::receive`] (`MPI_Irecv`). The request gives `data` back when it completes, so
    /// that the data can be used before the scope ends.
    #[doc(alias = "MPI_Irecv")]
    pub fn start_receive<'s, D: DataMut<'s>>(
        &self,
        scope: &Scope<'s, '_>,
        data: D,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Request<'s, D>> {
        let mut held = MaybeUninit::uninit();
        let call = Call::receive_into(held.write(data), from.into(), tag.into());
        self.start_with(scope, call, held)
    }

    /// Waits for a message that such a receive would match, and describes it without receiving it
    /// (`MPI_Probe`).
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        self.comm.probe(from.into().0, tag.into().0).map(Status)
    }

    /// As [`probe`](Self::probe), without waiting (`MPI_Iprobe`).
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Status>> {
        Ok(self.comm.try_probe(from.into().0, tag.into().0)?.map(Status))
    }

    /// As [`probe`](Self::probe), and takes the message, so that no other receive can match it
    /// (`MPI_Mprobe`).
    #[doc(alias = "MPI_Mprobe")]
    pub fn claim(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Message<M>> {
        self.comm.claim(from.into().0, tag.into().0).map(Message::new)
    }

    /// As [`claim`](Self::claim), without waiting (`MPI_Improbe`).
    #[doc(alias = "MPI_Improbe")]
    pub fn try_claim(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Message<M>>> {
        Ok(self.comm.try_claim(from.into().0, tag.into().0)?.map(Message::new))
    }
}

/// # Collectives
/// These take and return single values. [`Call`] has the general forms, and the other collectives.
impl<M> Communicator<M> {
    /// Returns on no rank until every rank has called it (`MPI_Barrier`).
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        self.run(Call::barrier()).map(drop)
    }

    /// Copies the root's `data` to every other rank's (`MPI_Bcast`).
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast<'a>(&self, data: impl DataMut<'a>, root: impl Into<Root>) -> Result<()> {
        self.run(Call::broadcast(data, root)).map(drop)
    }

    /// Every rank's value, in rank order, at the root (`MPI_Gather`). The other ranks get `None`.
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Element>(&self, value: T, root: impl Into<Root>) -> Result<Option<Vec<T>>> {
        let root = root.into();
        let mut all = vec![value; if self.is_root(root) { self.partners() } else { 0 }];
        self.run(Call::gather(&value, &mut all, root))?;
        Ok(self.is_root(root).then_some(all))
    }

    /// Every rank's value, in rank order (`MPI_Allgather`).
    #[doc(alias = "MPI_Allgather")]
    pub fn allgather<T: Element>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.partners()];
        self.run(Call::allgather(&value, &mut all)).map(|_| all)
    }

    /// All ranks' values combined, at the root (`MPI_Reduce`). The other ranks get `None`.
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Element>(
        &self,
        value: T,
        op: impl Combine<T>,
        root: impl Into<Root>,
    ) -> Result<Option<T>> {
        let (root, mut result) = (root.into(), value);
        self.run(Call::reduce(&[value], slice::from_mut(&mut result), op, root))?;
        Ok(self.is_root(root).then_some(result))
    }

    /// All ranks' values combined (`MPI_Allreduce`).
    #[doc(alias = "MPI_Allreduce")]
    #[inline]
    pub fn allreduce<T: Element>(&self, value: T, op: impl Combine<T>) -> Result<T> {
        let mut result = value;
        self.run(Call::allreduce(&[value], slice::from_mut(&mut result), op)).map(|_| result)
    }

    /// The values of the ranks up to and including this one, combined (`MPI_Scan`).
    #[doc(alias = "MPI_Scan")]
    pub fn scan<T: Element>(&self, mut value: T, op: impl Combine<T>) -> Result<T> {
        self.run(Call::scan(InPlace, slice::from_mut(&mut value), op)).map(|_| value)
    }

    fn partners(&self) -> usize {
        self.comm.team().partners()
    }

    fn is_root(&self, root: Root) -> bool {
        self.comm.team().is_root(root)
    }
}
