/// Why a rank cannot use the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A tunable is out of range.
    #[error("the fabric's {name} is {value}; it must be {allowed}")]
    Setting {
        /// The tunable.
        name: &'static str,
        /// Its value.
        value: u32,
        /// The values allowed.
        allowed: &'static str,
    },
    /// The node has not been provisioned, or holds another plan.
    #[error("this node does not hold the job's plan of the fabric; run `k2mpi provision` on it")]
    NotProvisioned,
    /// The job's placement does not put this rank on this node.
    #[error("the job does not place rank {0} on this node")]
    Misplaced(u32),
    /// The lease names memory or hardware that ranks may not use.
    #[error("the lease does not lie in the node's arena")]
    BadLease,
    /// Even the smallest rings do not fit.
    #[error(
        "rings for this job need at least {needed} bytes of {what}, and the rank has {leased}; \
         run fewer ranks on each node"
    )]
    NoRoom {
        /// The kind of memory that is short.
        what: &'static str,
        /// The fewest bytes that would do.
        needed: u64,
        /// The bytes that the rank has.
        leased: u32,
    },
    /// The node's DMA memory is unsuitable.
    #[error(transparent)]
    Node(#[from] k2mpi_k2h::Error),
}
