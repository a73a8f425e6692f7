//! Describes a collective call for the hang report.

use super::{Blocks, Collective, Root};
use crate::pending::CollectiveCall;
use crate::{Buffer, Comm};

impl Collective {
    /// The arguments that should be the same at every rank of `comm`.
    #[inline]
    pub(super) fn summary(&self, comm: &Comm) -> CollectiveCall {
        use Collective::*;
        let operand = |send: &Option<Buffer>, recv| Some(send.as_ref().unwrap_or(recv).size());
        let block = |blocks: &Blocks| match blocks {
            Blocks::Even(whole) => Some(whole.size() / comm.size() as usize),
            Blocks::Varied(_) => None,
        };
        // The blocks are significant only at the root.
        let own_block = |own: &Option<Buffer>, blocks, root| match own {
            Some(own) if root != Root::Rank(comm.rank() as usize) => {
                block(blocks).and(Some(own.size()))
            }
            _ => block(blocks),
        };
        let (operation, root, bytes) = match self {
            Barrier => ("a barrier", None, None),
            Bcast { data, root, .. } => ("a broadcast", Some(root), Some(data.size())),
            Gather { send, recv, root } => ("a gather", Some(root), own_block(send, recv, *root)),
            Scatter { send, recv, root } => ("a scatter", Some(root), own_block(recv, send, *root)),
            Allgather { recv, .. } => ("an allgather", None, block(recv)),
            Alltoall { recv, .. } => ("an all-to-all", None, block(recv)),
            Reduce { send, recv, root, .. } => ("a reduce", Some(root), operand(send, recv)),
            Allreduce { recv, .. } => ("an allreduce", None, Some(recv.size())),
            ReduceScatter { send, recv, .. } => ("a reduce-scatter", None, operand(send, recv)),
            Scan { recv, .. } => ("a scan", None, Some(recv.size())),
            Exscan { send, recv, .. } => ("an exclusive scan", None, operand(send, recv)),
            NeighborAllgather { .. } => ("a neighbour allgather", None, None),
            NeighborAlltoall { .. } => ("a neighbour all-to-all", None, None),
        };
        match root {
            // The two groups give different roots, and may give different sizes.
            _ if comm.is_inter() => CollectiveCall::plain(operation),
            Some(&Root::Rank(root)) => CollectiveCall { operation, root: Some(root), bytes },
            _ => CollectiveCall { operation, root: None, bytes },
        }
    }
}
