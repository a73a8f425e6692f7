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

/// A message that has been set aside, so that no other receive can take it.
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

    /// Its sender, tag and size.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it.
    pub fn receive<'a>(self, mut data: impl DataMut<'a>) -> Result<Status> {
        self.message.start_receive(&data.lend()?.one()?)?.wait().into_result().map(Status)
    }

    /// Receives it into a vector of the right length. It is dropped if it is no array of `T`.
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
    /// Runs `call`, and returns when its buffers are free again.
    #[inline]
    pub fn run(&self, call: Call<'_>) -> Result<Status> {
        call.run(&self.comm).map(Status)
    }

    /// Starts `call`.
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
    /// Runs [`Call::send`].
    #[inline]
    pub fn send<'a>(
        &self,
        data: impl Data<'a>,
        to: impl Into<Destination>,
        tag: i32,
    ) -> Result<()> {
        self.run(Call::send(data, to, tag)).map(drop)
    }

    /// Sends a copy of `data`, and so never waits for the receiver.
    pub fn send_buffered<'a>(
        &self,
        mut data: impl Data<'a>,
        to: impl Into<Destination>,
        tag: i32,
    ) -> Result<()> {
        let heap = SendPool::new(self.comm.mpi(), None);
        self.comm.send_buffered(&heap, &data.lend()?.one()?, to.into().0, tag)
    }

    /// Runs [`Call::receive`].
    #[inline]
    pub fn receive<'a>(
        &self,
        data: impl DataMut<'a>,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Status> {
        self.run(Call::receive(data, from, tag))
    }

    /// Receives a message of any length.
    pub fn receive_vec<T: Element>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<(Vec<T>, Status)> {
        self.claim(from, tag)?.receive_vec()
    }

    /// Starts [`Call::receive`]. The request gives `data` back, for use before the scope ends.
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

    /// Waits for a message that such a receive would take, and describes it.
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        self.comm.probe(from.into().0, tag.into().0).map(Status)
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Status>> {
        Ok(self.comm.try_probe(from.into().0, tag.into().0)?.map(Status))
    }

    /// As [`probe`](Self::probe), and sets the message aside.
    pub fn claim(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Message<M>> {
        self.comm.claim(from.into().0, tag.into().0).map(Message::new)
    }

    /// As [`claim`](Self::claim), without waiting.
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
    /// Returns nowhere until it has been called everywhere.
    pub fn barrier(&self) -> Result<()> {
        self.run(Call::barrier()).map(drop)
    }

    /// Copies the root's `data` to every rank's.
    pub fn broadcast<'a>(&self, data: impl DataMut<'a>, root: impl Into<Root>) -> Result<()> {
        self.run(Call::broadcast(data, root)).map(drop)
    }

    /// Every rank's value, in rank order, at the root.
    pub fn gather<T: Element>(&self, value: T, root: impl Into<Root>) -> Result<Option<Vec<T>>> {
        let root = root.into();
        let mut all = vec![value; if self.is_root(root) { self.partners() } else { 0 }];
        self.run(Call::gather(&value, &mut all, root))?;
        Ok(self.is_root(root).then_some(all))
    }

    /// Every rank's value, in rank order.
    pub fn allgather<T: Element>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.partners()];
        self.run(Call::allgather(&value, &mut all)).map(|_| all)
    }

    /// All ranks' values combined, at the root.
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

    /// All ranks' values combined.
    #[inline]
    pub fn allreduce<T: Element>(&self, value: T, op: impl Combine<T>) -> Result<T> {
        let mut result = value;
        self.run(Call::allreduce(&[value], slice::from_mut(&mut result), op)).map(|_| result)
    }

    /// The values of the ranks up to this one, combined.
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
