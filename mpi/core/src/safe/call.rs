//! Any operation with its arguments, as a value that borrows its buffers.

use alloc::boxed::Box;
use core::marker::PhantomData;

use super::operator::Bound;
use super::{Combine, Data, DataMut, Destination, Element, Layout, Of, Operands, Source, Tag};
use crate::coll::{Collective, Root};
use crate::{Buffer, Comm, Mode, Persistent, Request, Result, SendPool, Status};

/// An operation and its arguments, not yet begun.
///
/// A communicator can [`run`](super::Communicator::run) it (as `MPI_Bcast` does),
/// [`start`](super::Communicator::start) it (as `MPI_Ibcast` does), or make it
/// [`persistent`](super::Communicator::persistent) (as `MPI_Bcast_init` does). It is that step
/// which reports a bad argument.
///
/// A buffer that matters only at the root may be empty elsewhere. Where a collective has a block
/// for each partner, the argument is cut into equal blocks, unless it is [`Varied`](super::Varied).
///
/// ```
/// # use k2mpi::*;
/// # let process = init()?;
/// # let world = process.world();
/// let mut forces = vec![1.0; 3];
/// world.run(Call::allreduce(InPlace, &mut forces, Op::Sum))?;
/// assert_eq!(forces, [world.size() as f64; 3]);
///
/// // `MPI_Allgatherv`: rank r gives r + 1 values.
/// let mut lists: Vec<_> = (0..world.size()).map(|rank| vec![0u32; rank + 1]).collect();
/// world.run(Call::allgather(&vec![7u32; world.rank() + 1], Varied(lists.iter_mut())))?;
/// assert_eq!(lists[0], [7]);
/// # process.finalize()?;
/// # Result::Ok(())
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

    /// Sends `data` in standard mode (`MPI_Send`). The call may complete before the receive has
    /// begun.
    #[doc(alias = "MPI_Send", alias = "MPI_Isend", alias = "MPI_Send_init")]
    #[inline]
    pub fn send(data: impl Data<'a>, to: impl Into<Destination>, tag: i32) -> Self {
        Self::send_as(Mode::Standard, data, to.into(), tag)
    }

    /// Sends `data`, and completes only once the matching receive has begun (`MPI_Ssend`).
    #[doc(alias = "MPI_Ssend", alias = "MPI_Issend", alias = "MPI_Ssend_init")]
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

    /// Receives a message into `data` (`MPI_Recv`). A longer message is an error.
    #[doc(alias = "MPI_Recv", alias = "MPI_Irecv", alias = "MPI_Recv_init")]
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

    /// Sends and receives at once, both with `tag` (`MPI_Sendrecv`). If `send` is
    /// [`InPlace`](super::InPlace), the incoming data replaces the outgoing data
    /// (`MPI_Sendrecv_replace`).
    #[doc(alias = "MPI_Sendrecv", alias = "MPI_Sendrecv_replace")]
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

    /// `MPI_Sendrecv` between two parts of one slice, such as an edge and a halo. Both parts have
    /// `layout`, and they start at the elements `outgoing` and `incoming`. Where they overlap,
    /// either the old or the new value may be sent.
    #[doc(alias = "MPI_Sendrecv")]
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

    /// Completes on no rank until every rank has begun it (`MPI_Barrier`).
    #[doc(alias = "MPI_Barrier", alias = "MPI_Ibarrier")]
    pub fn barrier() -> Self {
        Self::collective(|| Ok(Collective::Barrier))
    }

    /// Copies the root's `data` to every other rank's (`MPI_Bcast`).
    #[doc(alias = "MPI_Bcast", alias = "MPI_Ibcast")]
    pub fn broadcast(mut data: impl DataMut<'a>, root: impl Into<Root>) -> Self {
        Self::collective(|| {
            Ok(Collective::Bcast { data: data.lend()?.one()?, root: root.into(), is_exact: true })
        })
    }

    /// Copies each rank's `send` to that rank's block of the root's `recv` (`MPI_Gather`,
    /// `MPI_Gatherv`). The root's `send` may be in place.
    #[doc(alias = "MPI_Gather", alias = "MPI_Gatherv")]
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

    /// Copies each block of the root's `send` to that rank's `recv` (`MPI_Scatter`,
    /// `MPI_Scatterv`). The root's `recv` may be in place.
    #[doc(alias = "MPI_Scatter", alias = "MPI_Scatterv")]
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

    /// Copies each rank's `send` to that rank's block of every `recv` (`MPI_Allgather`,
    /// `MPI_Allgatherv`). `send` may be in place.
    #[doc(alias = "MPI_Allgather", alias = "MPI_Allgatherv")]
    pub fn allgather<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.or_in_place()?, recv.lend()?.blocks()?);
            Ok(Collective::Allgather { send, recv })
        })
    }

    /// Copies block `j` of rank `i`'s `send` to block `i` of rank `j`'s `recv` (`MPI_Alltoall`,
    /// `MPI_Alltoallv`, `MPI_Alltoallw`). `send` may be in place.
    #[doc(alias = "MPI_Alltoall", alias = "MPI_Alltoallv", alias = "MPI_Alltoallw")]
    pub fn alltoall<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.blocks_or_in_place(), recv.lend()?.blocks()?);
            Ok(Collective::Alltoall { send, recv })
        })
    }

    /// An allgather among the neighbours in the communicator's topology (`MPI_Neighbor_allgather`,
    /// `MPI_Neighbor_allgatherv`).
    #[doc(alias = "MPI_Neighbor_allgather", alias = "MPI_Neighbor_allgatherv")]
    pub fn neighbor_allgather<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.one()?, recv.lend()?.blocks()?);
            Ok(Collective::NeighborAllgather { send, recv })
        })
    }

    /// An all-to-all among the neighbours in the communicator's topology (`MPI_Neighbor_alltoall`,
    /// `MPI_Neighbor_alltoallv`).
    #[doc(alias = "MPI_Neighbor_alltoall", alias = "MPI_Neighbor_alltoallv")]
    pub fn neighbor_alltoall<S>(
        mut send: impl Data<'a> + Of<S>,
        mut recv: impl DataMut<'a> + Of<S>,
    ) -> Self {
        Self::collective(|| {
            let (send, recv) = (send.lend()?.blocks()?, recv.lend()?.blocks()?);
            Ok(Collective::NeighborAlltoall { send, recv })
        })
    }

    /// Combines all ranks' `send`, element by element, into the root's `recv` (`MPI_Reduce`).
    #[doc(alias = "MPI_Reduce", alias = "MPI_Ireduce")]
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

    /// Combines all ranks' `send` into every rank's `recv` (`MPI_Allreduce`). Every rank gets the
    /// same bits.
    #[doc(alias = "MPI_Allreduce", alias = "MPI_Iallreduce")]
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

    /// Combines all ranks' `send`, and gives rank `i` the next `counts[i]` elements of the result
    /// (`MPI_Reduce_scatter`). With no `counts`, the shares are equal (`MPI_Reduce_scatter_block`).
    #[doc(alias = "MPI_Reduce_scatter", alias = "MPI_Reduce_scatter_block")]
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

    /// Combines the `send` of ranks 0 to `i` into rank `i`'s `recv` (`MPI_Scan`).
    #[doc(alias = "MPI_Scan", alias = "MPI_Iscan")]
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

    /// Combines the `send` of the ranks below `i` into rank `i`'s `recv` (`MPI_Exscan`). Rank 0's
    /// `recv` is left alone.
    #[doc(alias = "MPI_Exscan", alias = "MPI_Iexscan")]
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
