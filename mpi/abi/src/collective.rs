//! Collectives. Each body turns its arguments into a [`Collective`], and a [`Form`] runs that.

use alloc::vec::Vec;

use k2mpi_core::coll::{Blocks, Collective, Root};
use k2mpi_core::{Buffer, Comm, Datatype, Op, Reduction, Request, Result};

use crate::arg::{self, Array, BufferArg, Integer, Layout};
use crate::lenient::{is_in_place, unless_in_place};
use crate::op::ReduceOp;

/// Blocking, nonblocking or persistent.
pub trait Form {
    type Output;

    /// The method of `Comm` that does it.
    const METHOD: unsafe fn(&Comm, &Collective) -> Result<Self::Output>;

    #[inline]
    fn run(&self, comm: &Comm, call: Collective) -> Result<Self::Output> {
        // SAFETY: a reduction's buffers were made from its datatype, and the C caller keeps
        // buffers apart.
        unsafe { Self::METHOD(comm, &call) }
    }
}

pub struct Blocking;
pub struct Nonblocking;
pub struct Persistent;

impl Form for Blocking {
    type Output = ();
    const METHOD: unsafe fn(&Comm, &Collective) -> Result<()> = Comm::collective;
}

impl Form for Nonblocking {
    type Output = Request;
    const METHOD: unsafe fn(&Comm, &Collective) -> Result<Request> = Comm::start_collective;
}

impl Form for Persistent {
    type Output = k2mpi_core::Persistent;
    const METHOD: unsafe fn(&Comm, &Collective) -> Result<Self::Output> =
        Comm::persistent_collective;
}

/// Whether the root's arguments are significant here, and whether a non-root's are. Both are at the
/// root of an intracommunicator.
#[inline]
fn roles(comm: &Comm, root: Root) -> (bool, bool) {
    (comm.team().is_root(root), matches!(root, Root::Rank(_)))
}

fn own_block_if(used: bool, own: BufferArg) -> Result<Option<Buffer>> {
    if used { own.or_in_place() } else { Ok(Some(Buffer::EMPTY)) }
}

/// The caller's own block of `all`, if the call has one.
fn own_place(comm: &Comm, all: &Blocks, is_significant: bool) -> Buffer {
    match is_significant && !comm.is_inter() {
        true => all.get(comm.rank() as usize, comm.size() as usize),
        false => Buffer::EMPTY,
    }
}

/// The reduction and the buffers of a call that gives every rank a result as long as its operand.
#[inline]
fn operands(
    [send, recv]: [BufferArg; 2],
    op: &ReduceOp,
    comm: &Comm,
) -> Result<(Reduction, Option<Buffer>, Buffer)> {
    let (reduction, send, recv) = (op.on(&recv)?, send.or_in_place()?, recv.buffer()?);
    Ok((reduction, unless_in_place(comm, send, &recv), recv))
}

pub fn barrier<F: Form>(form: F, comm: &Comm) -> Result<F::Output> {
    form.run(comm, Collective::Barrier)
}

pub fn bcast<F: Form>(form: F, data: BufferArg, root: Root, comm: &Comm) -> Result<F::Output> {
    let (data, is_exact) = (data.buffer_if(root != Root::Sibling)?, comm.mpi().config().strict);
    form.run(comm, Collective::Bcast { data, root, is_exact })
}

pub fn gather<F: Form>(
    form: F,
    send: BufferArg,
    recv: impl Layout,
    root: Root,
    comm: &Comm,
) -> Result<F::Output> {
    let (is_root, is_leaf) = roles(comm, root);
    let (send, recv) =
        (own_block_if(is_leaf, send)?, recv.blocks_if(is_root, comm.team().partners())?);
    let send = unless_in_place(comm, send, &own_place(comm, &recv, is_root));
    form.run(comm, Collective::Gather { send, recv, root })
}

pub fn scatter<F: Form>(
    form: F,
    send: impl Layout,
    recv: BufferArg,
    root: Root,
    comm: &Comm,
) -> Result<F::Output> {
    let (is_root, is_leaf) = roles(comm, root);
    let (send, recv) =
        (send.blocks_if(is_root, comm.team().partners())?, own_block_if(is_leaf, recv)?);
    let recv = recv.filter(|recv| !is_in_place(comm, &own_place(comm, &send, is_root), recv));
    form.run(comm, Collective::Scatter { send, recv, root })
}

pub fn allgather<F: Form>(
    form: F,
    send: BufferArg,
    recv: impl Layout,
    comm: &Comm,
) -> Result<F::Output> {
    let (send, recv) = (send.or_in_place()?, recv.blocks(comm.team().partners())?);
    let send = unless_in_place(comm, send, &own_place(comm, &recv, true));
    form.run(comm, Collective::Allgather { send, recv })
}

pub fn alltoall<F: Form>(
    form: F,
    send: impl Layout,
    recv: impl Layout,
    comm: &Comm,
) -> Result<F::Output> {
    let partners = comm.team().partners();
    let send = (!send.is_in_place()).then(|| send.blocks(partners)).transpose()?;
    form.run(comm, Collective::Alltoall { send, recv: recv.blocks(partners)? })
}

pub fn neighbor_allgather<F: Form>(
    form: F,
    send: BufferArg,
    recv: impl Layout,
    comm: &Comm,
) -> Result<F::Output> {
    let recv = recv.blocks(comm.team().neighbors()?.sources.len())?;
    form.run(comm, Collective::NeighborAllgather { send: send.buffer()?, recv })
}

pub fn neighbor_alltoall<F: Form>(
    form: F,
    send: impl Layout,
    recv: impl Layout,
    comm: &Comm,
) -> Result<F::Output> {
    let neighbors = comm.team().neighbors()?;
    let send = send.blocks(neighbors.destinations.len())?;
    let recv = recv.blocks(neighbors.sources.len())?;
    form.run(comm, Collective::NeighborAlltoall { send, recv })
}

pub fn reduce<F: Form>(
    form: F,
    [send, recv]: [BufferArg; 2],
    op: &ReduceOp,
    root: Root,
    comm: &Comm,
) -> Result<F::Output> {
    let (is_root, is_leaf) = roles(comm, root);
    let reduction = match root {
        // This rank passed `MPI_PROC_NULL`, so its datatype need not suit the operation.
        Root::Sibling => Reduction::new(&Op::BOR, &Datatype::BYTE)?,
        _ => op.on(&recv)?,
    };
    let (send, recv) = (own_block_if(is_leaf, send)?, recv.buffer_if(is_root)?);
    let send = unless_in_place(comm, send, &recv);
    form.run(comm, Collective::Reduce { send, recv, reduction, root })
}

#[inline]
pub fn allreduce<F: Form>(
    form: F,
    [send, recv]: [BufferArg; 2],
    op: &ReduceOp,
    comm: &Comm,
) -> Result<F::Output> {
    let (reduction, send, recv) = operands([send, recv], op, comm)?;
    form.run(comm, Collective::Allreduce { send, recv, reduction })
}

pub fn scan<F: Form>(
    form: F,
    [send, recv]: [BufferArg; 2],
    op: &ReduceOp,
    comm: &Comm,
) -> Result<F::Output> {
    let (reduction, send, recv) = operands([send, recv], op, comm)?;
    form.run(comm, Collective::Scan { send, recv, reduction })
}

pub fn exscan<F: Form>(
    form: F,
    [send, recv]: [BufferArg; 2],
    op: &ReduceOp,
    comm: &Comm,
) -> Result<F::Output> {
    let (reduction, send) = (op.on(&recv)?, send.or_in_place()?);
    let recv = match recv.buffer() {
        // Rank 0 gets no result, so it need not have a buffer for one.
        Err(_) if comm.rank() == 0 && send.is_some() => Buffer::EMPTY,
        recv => recv?,
    };
    let send = unless_in_place(comm, send, &recv);
    form.run(comm, Collective::Exscan { send, recv, reduction })
}

pub fn reduce_scatter_block<F: Form>(
    form: F,
    [send, recv]: [BufferArg; 2],
    op: &ReduceOp,
    comm: &Comm,
) -> Result<F::Output> {
    let (reduction, size) = (op.on(&recv)?, comm.size() as usize);
    let (send, recv) = match send.is_in_place() {
        true => (None, recv.times(size)?),
        false => (Some(send.times(size)?), recv.buffer()?),
    };
    form.run(comm, split_reduction(comm, send, recv, None, reduction))
}

pub fn reduce_scatter<F: Form>(
    form: F,
    ([send, recv], counts): ([BufferArg; 2], Array<impl Integer>),
    op: &ReduceOp,
    comm: &Comm,
) -> Result<F::Output> {
    let counts = counts.take(comm.size() as usize)?.iter();
    let counts: Vec<_> =
        counts.map(|&count| arg::count(count, &"recvcounts")).collect::<Result<_>>()?;
    let total = counts.iter().fold(0i64, |total, &count| total.saturating_add(count as i64));
    let mine = if send.is_in_place() { total } else { counts[comm.rank() as usize] as i64 };
    let reduction = op.on(&recv)?;
    let (send, recv) = (send.with_count(total).or_in_place()?, recv.with_count(mine).buffer()?);
    form.run(comm, split_reduction(comm, send, recv, Some(counts), reduction))
}

/// A reduce-scatter. In place, its one buffer is the whole operand.
fn split_reduction(
    comm: &Comm,
    mut send: Option<Buffer>,
    recv: Buffer,
    counts: Option<Vec<usize>>,
    reduction: Reduction,
) -> Collective {
    let recv = send.take_if(|whole| is_in_place(comm, &recv, whole)).unwrap_or(recv);
    Collective::ReduceScatter { send, recv, counts, reduction }
}
