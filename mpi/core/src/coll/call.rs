//! A collective call and its arguments, as a value.

use alloc::vec::Vec;

use super::{Component, Family, Tuning};
use crate::{Buffer, Reduction, Result, ensure};

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank. On an intercommunicator it is a rank of the remote group.
    Rank(usize),
    /// On an intercommunicator, the caller (`MPI_ROOT`).
    Caller,
    /// On an intercommunicator, another process of the caller's group (`MPI_PROC_NULL`).
    Sibling,
}

impl From<usize> for Root {
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

/// A buffer's block for each partner in a collective. All ranks must use the same variant, even
/// those whose blocks are not significant and may be empty.
#[derive(Clone, Debug)]
pub enum Blocks {
    /// Equal parts of one array.
    Even(Buffer),
    /// Any sizes, anywhere: the `v` and `w` forms.
    Varied(Vec<Buffer>),
}

impl Blocks {
    /// Fails unless there is a block for each of `count` partners.
    pub(super) fn check(&self, count: usize) -> Result<()> {
        match self {
            Self::Even(whole) => {
                let (size, is_even) = (whole.size(), whole.divides_into(count));
                ensure!(is_even, Count, "{size} bytes are not {count} equal blocks");
            }
            Self::Varied(blocks) => {
                let given = blocks.len();
                ensure!(given == count, Count, "{count} partners need as many blocks, not {given}");
            }
        }
        Ok(())
    }

    /// Block `index` of `count`.
    pub fn get(&self, index: usize, count: usize) -> Buffer {
        match self {
            Self::Even(whole) => {
                let block = whole.size() / count;
                whole.slice(index * block..(index + 1) * block)
            }
            Self::Varied(blocks) => blocks[index].clone(),
        }
    }

    fn longest_buffer(&self) -> Option<&Buffer> {
        match self {
            Self::Even(whole) => Some(whole),
            Self::Varied(blocks) => blocks.iter().max_by_key(|block| block.size()),
        }
    }

    pub(super) fn is_varied(&self) -> bool {
        matches!(self, Self::Varied(_))
    }

    /// The size of each block of [`Blocks::Varied`]; nothing for [`Blocks::Even`].
    pub(super) fn varied_sizes(&self) -> impl Iterator<Item = usize> {
        let blocks = if let Self::Varied(blocks) = self { &blocks[..] } else { &[] };
        blocks.iter().map(Buffer::size)
    }

    pub(super) fn total_size(&self) -> usize {
        match self {
            Self::Even(whole) => whole.size(),
            Self::Varied(blocks) => blocks.iter().map(Buffer::size).fold(0, usize::saturating_add),
        }
    }
}

/// One of the standard's collective operations. `None` for a buffer means `MPI_IN_PLACE`.
///
/// A buffer that the standard calls significant only at the root may be empty elsewhere.
#[expect(missing_docs, reason = "the fields are the standard's arguments")]
#[derive(Clone, Debug)]
pub enum Collective {
    /// `MPI_Barrier`: no rank finishes until all have started.
    Barrier,
    /// `MPI_Bcast`: the root's data goes to all ranks. Unless `is_exact`, the caller's buffer may
    /// be longer than the root's, and the rest of it is left alone.
    Bcast { data: Buffer, root: Root, is_exact: bool },
    /// `MPI_Gather(v)`: each rank's data goes to its block at the root.
    Gather { send: Option<Buffer>, recv: Blocks, root: Root },
    /// `MPI_Scatter(v)`: each of the root's blocks goes to its rank.
    Scatter { send: Blocks, recv: Option<Buffer>, root: Root },
    /// `MPI_Allgather(v)`: each rank's data goes to its block at every rank.
    Allgather { send: Option<Buffer>, recv: Blocks },
    /// `MPI_Alltoall(v,w)`: block `j` of rank `i` goes to block `i` of rank `j`.
    Alltoall { send: Option<Blocks>, recv: Blocks },
    /// `MPI_Reduce`: the root gets the reduction of all ranks' arrays.
    Reduce { send: Option<Buffer>, recv: Buffer, reduction: Reduction, root: Root },
    /// `MPI_Allreduce`: every rank gets the reduction of all ranks' arrays.
    Allreduce { send: Option<Buffer>, recv: Buffer, reduction: Reduction },
    /// `MPI_Reduce_scatter`: rank `i` gets the next `counts[i]` items of the reduction, or without
    /// `counts` an equal share (`MPI_Reduce_scatter_block`). In place, `recv` is the whole operand,
    /// and the result replaces its start.
    ReduceScatter {
        send: Option<Buffer>,
        recv: Buffer,
        counts: Option<Vec<usize>>,
        reduction: Reduction,
    },
    /// `MPI_Scan`: rank `i` gets the reduction of the arrays of ranks 0 to `i`.
    Scan { send: Option<Buffer>, recv: Buffer, reduction: Reduction },
    /// `MPI_Exscan`: rank `i` gets the reduction over the ranks below `i`. Rank 0 gets nothing.
    Exscan { send: Option<Buffer>, recv: Buffer, reduction: Reduction },
    /// `MPI_Neighbor_allgather(v)`: an allgather among the neighbours in the process topology.
    NeighborAllgather { send: Buffer, recv: Blocks },
    /// `MPI_Neighbor_alltoall(v,w)`: an all-to-all among those neighbours.
    NeighborAlltoall { send: Blocks, recv: Blocks },
}

impl Collective {
    /// The call's family, if it has hierarchical and shared-memory algorithms.
    #[inline]
    pub(super) fn family(&self) -> Option<Family> {
        Some(match self {
            Self::Barrier => Family::Barrier,
            Self::Bcast { .. } => Family::Bcast,
            Self::Allgather { .. } => Family::Allgather,
            Self::Reduce { .. } => Family::Reduce,
            Self::Allreduce { .. } => Family::Allreduce,
            Self::Scan { .. } | Self::Exscan { .. } => Family::Scan,
            _ => return None,
        })
    }

    /// Whether the call may run in the shared memory of `size` ranks, of which the caller is
    /// `rank`. Invalid arguments rule that out, so that the flat algorithms report them.
    #[inline]
    pub(super) fn suits_shm(&self, tuning: &Tuning, rank: usize, size: usize) -> bool {
        let fits = |send: &Option<Buffer>, recv: &Buffer| {
            send.as_ref().is_none_or(|send| send.size() == recv.size() && !send.aliases(recv))
        };
        use Collective::*;
        let is_valid = || match self {
            Barrier => true,
            Bcast { root: Root::Rank(root), .. } => *root < size,
            Allgather { send, recv } => {
                let is_apart = |send: &Buffer| !send.aliases(&recv.get(rank, size));
                recv.check(size).is_ok() && send.as_ref().is_none_or(is_apart)
            }
            Reduce { send, root: Root::Rank(root), .. } if *root != rank => {
                *root < size && send.is_some()
            }
            Exscan { send: Some(send), recv, .. } if rank == 0 => !send.aliases(recv),
            Reduce { send, recv, root: Root::Rank(_), .. }
            | Allreduce { send, recv, .. }
            | Scan { send, recv, .. }
            | Exscan { send, recv, .. } => fits(send, recv),
            _ => false,
        };
        // A user-defined operation needs the datatype's layout, but shared memory holds packed
        // data.
        self.family().is_some_and(|family| tuning.prefers(Component::SharedMemory, family))
            && is_valid()
            && self.reduction().is_none_or(|reduction| !reduction.is_user_defined())
    }

    #[inline]
    pub(super) fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Reduce { reduction, .. }
            | Self::Allreduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Scan { reduction, .. }
            | Self::Exscan { reduction, .. } => Some(reduction),
            _ => None,
        }
    }

    /// A buffer that stands for all of the call's, in deciding whether they are in DMA memory.
    #[inline]
    pub(super) fn main_buffer(&self) -> Option<&Buffer> {
        use Collective::*;
        match self {
            Gather { send: Some(own), .. } | Scatter { recv: Some(own), .. } => Some(own),
            Gather { recv: blocks, .. }
            | Scatter { send: blocks, .. }
            | Allgather { recv: blocks, .. }
            | Alltoall { recv: blocks, .. }
            | NeighborAlltoall { send: blocks, .. } => blocks.longest_buffer(),
            Reduce { send, recv, .. }
            | Allreduce { send, recv, .. }
            | ReduceScatter { send, recv, .. }
            | Scan { send, recv, .. }
            | Exscan { send, recv, .. } => send.as_ref().or(Some(recv)),
            Bcast { data, .. } | NeighborAllgather { send: data, .. } => Some(data),
            Barrier => None,
        }
    }
}
