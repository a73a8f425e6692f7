//! Why a node cannot be used.

use std::io;
use std::path::PathBuf;

/// Why a node cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its tables may not be changed now.
    #[error(
        "process {process} is using it with plan {held:016x}, so its tables may not be rewritten"
    )]
    InUse {
        /// A user.
        process: i32,
        /// The digest of the plan that the node holds.
        held: u64,
    },
    /// Its shares are all leased.
    #[error("it has no DMA memory left for {0} more rank{s}", s = if *.0 == 1 { "" } else { "s" })]
    Full(usize),
    /// Those that are not leased may still be written by a job that has ended here.
    #[error(
        "it has no DMA memory left, since a job that died holds some until it is known to have ended \
         on {nodes} too. Any job that also runs there shows that; if you know it, delete {}",
        file.display()
    )]
    Held {
        /// Some of the nodes that have not been heard from.
        nodes: String,
        /// The config of it.
        file: PathBuf,
    },
    /// The plan or the board's settings do not suit it.
    #[error(transparent)]
    Node(#[from] k2mpi_k2h::Error),
    /// The file of locks failed.
    #[error("cannot config who uses it: {0}")]
    LockFile(#[from] io::Error),
}
