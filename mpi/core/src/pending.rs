//! What a rank is waiting for, as MPI_T and the report on a hung job show it.

use k2mpi_btl::Peer;

/// An incomplete send, receive or probe, or an unexpected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    /// How far it has got.
    pub stage: Stage,
    /// The other end; `None` if it may be any rank.
    pub peer: Option<Peer>,
    /// Its tag.
    pub tag: Tag,
    /// The bytes of the message, or of the receive buffer.
    pub size: u64,
}

/// The tag of a [`Pending`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// A tag that the program gave.
    Given(i32),
    /// `MPI_ANY_TAG`.
    Any,
    /// The library's own, as in a collective.
    Internal,
}

/// The kind of a [`Pending`], and how far it has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// A probe that has found nothing.
    Probing,
    /// A posted receive that no message has matched.
    Posted,
    /// A receive whose message is still arriving.
    Receiving,
    /// A send that waits for its CTS, or for room in its BTL.
    Sending,
    /// An unexpected message: one that no receive has matched.
    Unexpected,
}
