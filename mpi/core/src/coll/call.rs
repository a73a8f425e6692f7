//! A collective call and its arguments, as a value.

use alloc::vec::Vec;

use super::Family;
use crate::{Buffer, Reduction, Result, ensure};

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank; on an intercommunicator, of the other group.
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

/// A block for each partner in a collective. All ranks must use the same variant, even those whose
/// blocks are not used and so may be empty.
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
                let size = whole.size();
                ensure!(
                    whole.divides_into(count),
                    Count,
                    "{size} bytes are not {count} equal blocks"
                );
            }
            Self::Varied(blocks) => {
                let given = blocks.len();
                ensure!(given == count, Count, "{count} partners need as many blocks, not {given}");
            }
        }
        Ok(())
    }

    pub(crate) fn get(&self, index: usize, count: usize) -> Buffer {
        match self {
            Self::Even(whole) => {
                let block = whole.size() / count;
                whole.slice(index * block..(index + 1) * block)
            }
            Self::Varied(blocks) => blocks[index].clone(),
        }
    }

    /// The size of each block, unless they are equal parts.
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
    /// Nobody finishes until everybody has started.
    Barrier,
    /// The root's data goes to all.
    Bcast { data: Buffer, root: Root },
    /// Each rank's data goes to its block at the root.
    Gather { send: Option<Buffer>, recv: Blocks, root: Root },
    /// Each of the root's blocks goes to its rank.
    Scatter { send: Blocks, recv: Option<Buffer>, root: Root },
    /// Each rank's data goes to its block at every rank.
    Allgather { send: Option<Buffer>, recv: Blocks },
    /// Block `j` of rank `i` goes to block `i` of rank `j`.
    Alltoall { send: Option<Blocks>, recv: Blocks },
    /// The root gets all ranks' arrays combined.
    Reduce { send: Option<Buffer>, recv: Buffer, reduction: Reduction, root: Root },
    /// Every rank does.
    Allreduce { send: Option<Buffer>, recv: Buffer, reduction: Reduction },
    /// Rank `i` gets the next `counts[i]` items of the combination, or else an equal share.
    /// In place, `recv` is the whole operand, and the result replaces its start.
    ReduceScatter {
        send: Option<Buffer>,
        recv: Buffer,
        counts: Option<Vec<usize>>,
        reduction: Reduction,
    },
    /// Rank `i` gets the arrays of ranks 0 to `i` combined.
    Scan { send: Option<Buffer>, recv: Buffer, reduction: Reduction },
    /// Rank `i` gets those of the ranks below it combined. Rank 0 gets nothing.
    Exscan { send: Option<Buffer>, recv: Buffer, reduction: Reduction },
    /// An allgather among the neighbours in the communicator's topology.
    NeighborAllgather { send: Buffer, recv: Blocks },
    /// An all-to-all among them.
    NeighborAlltoall { send: Blocks, recv: Blocks },
}

impl Collective {
    /// Its family, if that is one whose algorithms take note of where ranks are.
    #[inline]
    pub(crate) fn family(&self) -> Option<Family> {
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

    /// Whether it is of a kind that is done in shared memory, with sound arguments for `seat` of `seats`.
    #[inline]
    pub(crate) fn is_shareable(&self, seat: usize, seats: usize) -> bool {
        let fits = |send: &Option<Buffer>, recv: &Buffer| {
            send.as_ref().is_none_or(|send| send.size() == recv.size() && !send.aliases(recv))
        };
        use Collective::*;
        let is_sound = match self {
            Barrier => true,
            Bcast { root: Root::Rank(root), .. } => *root < seats,
            Allgather { send, recv } => {
                let is_apart = |send: &Buffer| !send.aliases(&recv.get(seat, seats));
                recv.check(seats).is_ok() && send.as_ref().is_none_or(is_apart)
            }
            Reduce { send, root: Root::Rank(root), .. } if *root != seat => {
                *root < seats && send.is_some()
            }
            Exscan { send: Some(send), recv, .. } if seat == 0 => !send.aliases(recv),
            Reduce { send, recv, root: Root::Rank(_), .. }
            | Allreduce { send, recv, .. }
            | Scan { send, recv, .. }
            | Exscan { send, recv, .. } => fits(send, recv),
            _ => false,
        };
        // A user's function needs its operands laid out as the datatype says, and these are packed.
        is_sound && self.reduction().is_none_or(|reduction| !reduction.is_user_defined())
    }

    #[inline]
    pub(crate) fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Reduce { reduction, .. }
            | Self::Allreduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Scan { reduction, .. }
            | Self::Exscan { reduction, .. } => Some(reduction),
            _ => None,
        }
    }
}
