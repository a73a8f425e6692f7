/// Why a rank cannot use the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A tunable is out of range.
    #[error("the fabric's {name} is {value}; it must be {allowed}")]
    Setting {
        /// Which.
        name: &'static str,
        /// What it is.
        value: u32,
        /// What it may be.
        allowed: &'static str,
    },
    /// The node has not been provisioned, or with another plan.
    #[error("this node does not hold the job's plan of the fabric; run `k2mpi provision` on it")]
    NotProvisioned,
    /// The job places the rank elsewhere, or nowhere.
    #[error("the job does not place rank {0} on this node")]
    Misplaced(u32),
    /// The lease is not one that an owner gives.
    #[error("the lease does not lie in the node's arena")]
    BadLease,
    /// Even the smallest rings do not fit.
    #[error(
        "rings for this job need at least {needed} bytes of {what}, and the rank has {leased}; \
         run fewer ranks on each node"
    )]
    NoRoom {
        /// Which memory.
        what: &'static str,
        /// The least that would do.
        needed: u64,
        /// What there is.
        leased: u32,
    },
    /// The node itself does not suit.
    #[error(transparent)]
    Node(#[from] k2mpi_k2h::Error),
}
