//! Any operation with its arguments, as a value that borrows its buffers.

use alloc::boxed::Box;
use core::marker::PhantomData;

use super::operator::Bound;
use super::{Combine, Data, DataMut, Destination, Element, Layout, Of, Operands, Source, Tag};
use crate::coll::{Collective, Root};
use crate::{Buffer, Comm, Mode, Persistent, Request, Result, SendPool, Status};

/// An operation and its arguments. [`run`](super::Communicator::run) it,
/// [`start`](super::Communicator::start) it, or make it [`persistent`](super::Communicator::persistent):
/// whichever you choose reports any bad argument.
///
/// A buffer that matters only at the root may be empty elsewhere. Where a collective has a block
/// for each partner, the argument is cut into equal parts, or is [`Varied`](super::Varied).
///
/// ```
/// # use k2mpi_core::{Result, safe::*};
/// # fn example(world: &Communicator, mut forces: Vec<f64>) -> Result<()> {
/// world.run(Call::allreduce(InPlace, &mut forces, Op::Sum))?;
///
/// // Rank r gives r values.
/// let mut lists: Vec<_> = (0..world.size()).map(|rank| vec![0u32; rank]).collect();
/// world.run(Call::allgather(&vec![7u32; world.rank()], Varied(lists.iter_mut())))?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Call<'a>(Result<Kind>, PhantomData<&'a ()>);

enum Kind {
    Send { data: Buffer, to: i32, tag: i32, mode: Mode },
    Receive { data: Buffer, from: i32, tag: i32 },
    Exchange { send: Buffer, to: (i32, i32), recv: Option<Buffer>, from: (i32, i32) },
    Collective(Collective),
    Other(Box<Start>),
}

type Start = dyn Fn(&Comm) -> Result<Request> + Send;

impl<'a> Call<'a> {
    #[inline]
    fn new(kind: impl FnOnce() -> Result<Kind>) -> Self {
        Self(kind(), PhantomData)
    }

    /// An operation that another crate defines.
    ///
    /// # Safety
    /// The requests that `start` gives may use only what is borrowed for `'a`, until they end.
    pub unsafe fn other(start: impl Fn(&Comm) -> Result<Request> + Send + 'static) -> Self {
        Self::new(|| Ok(Kind::Other(Box::new(start))))
    }

    /// Sends `data`. The call may end before the receive has begun.
    #[inline]
    pub fn send(data: impl Data<'a>, to: impl Into<Destination>, tag: i32) -> Self {
        Self::send_as(Mode::Standard, data, to.into(), tag)
    }

    /// Sends `data`, and ends only once the receive has begun.
    pub fn send_synchronous(data: impl Data<'a>, to: impl Into<Destination>, tag: i32) -> Self {
        Self::send_as(Mode::Synchronous, data, to.into(), tag)
    }

    #[inline]
    fn send_as(
        mode: Mode,
        mut data: impl Data<'a>,
        Destination(to): Destination,
        tag: i32,
    ) -> Self {
        Self::new(|| Ok(Kind::Send { data: data.lend()?.one()?, to, tag, mode }))
    }

    /// Receives a message no longer than `data`.
    #[inline]
    pub fn receive(
        mut data: impl DataMut<'a>,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Self {
        Self::receive_into(&mut data, from.into(), tag.into())
    }

    /// `data` must stay where it is until the call has ended.
    #[inline]
    pub(super) fn receive_into(data: &mut impl DataMut<'a>, from: Source, tag: Tag) -> Self {
        Self::new(|| Ok(Kind::Receive { data: data.lend()?.one()?, from: from.0, tag: tag.0 }))
    }

    /// Sends and receives at once, both with `tag`. If `send` is [`InPlace`](super::InPlace), what
    /// comes replaces what goes.
    pub fn exchange<S>(
        mut send: impl Data<'a> + Of<S>,
        to: impl Into<Destination>,
        mut recv: impl DataMut<'a> + Of<S>,
        from: impl Into<Source>,
        tag: i32,
    ) -> Self {
        let (to, from) = ((to.into().0, tag), (from.into().0, tag));
        Self::new(|| match (send.lend()?.or_in_place()?, recv.lend()?.one()?) {
            (Some(send), recv) => Ok(Kind::Exchange { send, to, recv: Some(recv), from }),
            (None, send) => Ok(Kind::Exchange { send, to, recv: None, from }),
        })
    }

    /// An exchange between two parts of one slice, such as an edge and a halo. Each is `layout`,
    /// from a given element on. Where they overlap, what is sent may be old or new.
    pub fn exchange_within<T: Element>(
        slice: &'a mut [T],
        layout: &Layout<T>,
        (outgoing, to): (usize, impl Into<Destination>),
        (incoming, from): (usize, impl Into<Source>),
        tag: i32,
    ) -> Self {
        let (slice, to, from) = (&raw mut *slice, (to.into().0, tag), (from.into().0, tag));
        Self::new(|| {
            // SAFETY: the call holds the borrow, and a run that is in both parts is sent from a copy.
            let (send, recv) =
                unsafe { (layout.at(slice, outgoing)?, layout.at(slice, incoming)?) };
            // The two have the same shape. Only one run of bytes is ever lent out as a slice.
            let overlap = send.contiguous().zip(recv.contiguous());
            if overlap.is_some_and(|(a, b)| a.addr().abs_diff(b.addr()) < send.size()) {
                return Ok(Kind::Other(Box::new(move |comm| {
                    comm.check_exchange(to, from)?;
                    comm.send_buffered(&SendPool::new(comm.mpi(), None), &send, to.0, to.1)?;
                    comm.start_receive(&recv, from.0, from.1)
                })));
            }
            Ok(Kind::Exchange { send, to, recv: Some(recv), from })
        })
    }

    #[inline]
    fn collective(call: impl FnOnce() -> Result<Collective>) -> Self {
        Self::new(|| call().map(Kind::Collective))
    }

    /// Ends nowhere until it has begun everywhere.
    pub fn barrier() -> Self {
        Self::collective(|| Ok(Collective::Barrier))
    }

    /// Copies the root's `data` to every rank's.
    pub fn broadcast(mut data: impl DataMut<'a>, root: impl Into<Root>) -> Self {
        Self::collective(|| Ok(Collective::Bcast { data: data.lend()?.one()?, root: root.into() }))
    }

    /// Copies each rank's `send` to its block of the root's `recv`. The root's `send` may be in place.
    pub fn gather<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
        root: impl Into<Root>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.or_in_place()?, recv.lend()?.blocks()?);
            Ok(Collective::Gather { send, recv, root: root.into() })
        })
    }

    /// Copies each block of the root's `send` to its rank's `recv`. The root's `recv` may be in place.
    pub fn scatter<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
        root: impl Into<Root>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.blocks()?, recv.lend()?.or_in_place()?);
            Ok(Collective::Scatter { send, recv, root: root.into() })
        })
    }

    /// Copies each rank's `send`, which may be in place, to its block of every rank's `recv`.
    pub fn allgather<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.or_in_place()?, recv.lend()?.blocks()?);
            Ok(Collective::Allgather { send, recv })
        })
    }

    /// Copies block `j` of rank `i`'s `send`, which may be in place, to block `i` of rank `j`'s `recv`.
    pub fn alltoall<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.blocks_or_in_place(), recv.lend()?.blocks()?);
            Ok(Collective::Alltoall { send, recv })
        })
    }

    /// An allgather among the neighbours in the communicator's topology.
    pub fn neighbor_allgather<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.one()?, recv.lend()?.blocks()?);
            Ok(Collective::NeighborAllgather { send, recv })
        })
    }

    /// An all-to-all among the neighbours in the communicator's topology.
    pub fn neighbor_alltoall<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.blocks()?, recv.lend()?.blocks()?);
            Ok(Collective::NeighborAlltoall { send, recv })
        })
    }

    /// Combines all ranks' `send`, element by element, into the root's `recv`.
    pub fn reduce<T: Element>(
        send: impl Operands<'a, T>,
        recv: &'a mut [T],
        op: impl Combine<T>,
        root: impl Into<Root>,
    ) -> Self {
        Self::collective(|| {
            let Bound { send, recv, reduction, .. } = Bound::new(send.values(), recv, op)?;
            Ok(Collective::Reduce { send, recv, reduction, root: root.into() })
        })
    }

    /// Combines all ranks' `send` into every rank's `recv`. All get the same bits.
    #[inline]
    pub fn allreduce<T: Element>(
        send: impl Operands<'a, T>,
        recv: &'a mut [T],
        op: impl Combine<T>,
    ) -> Self {
        Self::collective(|| {
            let Bound { send, recv, reduction, .. } = Bound::new(send.values(), recv, op)?;
            Ok(Collective::Allreduce { send, recv, reduction })
        })
    }

    /// Combines all ranks' `send`, and gives each rank in turn its count of the result, or an equal share.
    pub fn reduce_scatter<T: Element>(
        send: impl Operands<'a, T>,
        recv: &'a mut [T],
        counts: Option<&[usize]>,
        op: impl Combine<T>,
    ) -> Self {
        Self::collective(|| {
            let Bound { send, recv, reduction, per_element } = Bound::new(send.values(), recv, op)?;
            let items = |count: &usize| count.saturating_mul(per_element);
            let counts = counts.map(|counts| counts.iter().map(items).collect());
            Ok(Collective::ReduceScatter { send, recv, counts, reduction })
        })
    }

    /// Combines the `send` of ranks 0 to `i` into rank `i`'s `recv`.
    pub fn scan<T: Element>(
        send: impl Operands<'a, T>,
        recv: &'a mut [T],
        op: impl Combine<T>,
    ) -> Self {
        Self::collective(|| {
            let Bound { send, recv, reduction, .. } = Bound::new(send.values(), recv, op)?;
            Ok(Collective::Scan { send, recv, reduction })
        })
    }

    /// Combines the `send` of the ranks below `i` into rank `i`'s `recv`. Rank 0's is left alone.
    pub fn exclusive_scan<T: Element>(
        send: impl Operands<'a, T>,
        recv: &'a mut [T],
        op: impl Combine<T>,
    ) -> Self {
        Self::collective(|| {
            let Bound { send, recv, reduction, .. } = Bound::new(send.values(), recv, op)?;
            Ok(Collective::Exscan { send, recv, reduction })
        })
    }

    #[inline]
    pub(super) fn run(self, comm: &Comm) -> Result<Status> {
        match &self.0? {
            Kind::Send { data, to, tag, mode } => {
                comm.send(data, *to, *tag, *mode).map(|()| Status::EMPTY)
            }
            Kind::Receive { data, from, tag } => comm.receive(data, *from, *tag).into_result(),
            Kind::Exchange { send, to, recv: Some(recv), from } => {
                comm.exchange(send, *to, recv, *from).into_result()
            }
            Kind::Exchange { send, to, recv: None, from } => {
                comm.start_exchange(send, *to, None, *from)?.wait().into_result()
            }
            // SAFETY: `Bound` made any operands from the reduction's type, and `&mut`s cannot overlap.
            Kind::Collective(call) => unsafe { comm.collective(call) }.map(|()| Status::EMPTY),
            Kind::Other(start) => start(comm)?.wait().into_result(),
        }
    }

    /// # Safety
    /// The request must end within `'a`.
    pub(super) unsafe fn start(self, comm: &Comm) -> Result<Request> {
        self.0?.start(comm)
    }

    /// # Safety
    /// Whenever a request from the result is running, the buffers must be borrowed as they are now.
    pub(super) unsafe fn persistent(self, comm: &Comm) -> Result<Persistent> {
        match self.0? {
            Kind::Send { data, to, tag, mode } => comm.persistent_send(data, to, tag, mode),
            Kind::Receive { data, from, tag } => comm.persistent_receive(data, from, tag),
            // SAFETY: as in `run`.
            Kind::Collective(call) => unsafe { comm.persistent_collective(&call) },
            other => {
                let comm = comm.clone();
                Ok(Persistent::new(move || other.start(&comm)))
            }
        }
    }
}

impl Kind {
    fn start(&self, comm: &Comm) -> Result<Request> {
        match self {
            Self::Send { data, to, tag, mode } => comm.start_send(data, *to, *tag, *mode),
            Self::Receive { data, from, tag } => comm.start_receive(data, *from, *tag),
            Self::Exchange { send, to, recv, from } => {
                comm.start_exchange(send, *to, recv.as_ref(), *from)
            }
            // SAFETY: as in `Call::run`.
            Self::Collective(call) => unsafe { comm.start_collective(call) },
            Self::Other(start) => start(comm),
        }
    }
}
