//! Why a node cannot be used.

use std::io;
use std::path::PathBuf;

/// Why a process cannot attach to a node, or lease a part of it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another process relies on the node's present plan.
    #[error(
        "process {process} is using it with plan {held:016x}, so its tables may not be rewritten"
    )]
    InUse {
        /// That process's ID.
        process: i32,
        /// The digest of the plan that the node holds.
        held: u64,
    },
    /// Too few shares are free for this many ranks.
    #[error("it has no DMA memory left for {0} more rank{s}", s = if *.0 == 1 { "" } else { "s" })]
    Full(usize),
    /// The remaining shares belong to a job that has ended here, but perhaps not on other nodes.
    #[error(
        "it has no DMA memory left, since a job that died holds some until it is known to have ended \
         on {nodes} too. Any job that also runs there shows that; if you know it, delete {}",
        file.display()
    )]
    Held {
        /// Some of the nodes that have not been heard from.
        nodes: String,
        /// The lease table.
        file: PathBuf,
    },
    /// The plan or the board's settings do not suit the node.
    #[error(transparent)]
    Node(#[from] k2mpi_k2h::Error),
    /// The lock file or the lease table cannot be used.
    #[error("cannot record who uses it: {0}")]
    LockFile(#[from] io::Error),
}
