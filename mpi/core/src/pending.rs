//! What a rank is waiting for, as MPI_T and the report on a hung job show it.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use k2mpi_btl::Peer;

/// Bare metal has no hang report, and no room for the records that one needs.
pub(crate) const HAS_HANG_REPORT: bool = cfg!(not(target_os = "none"));

/// An incomplete send, receive or probe, or an unexpected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    /// How far it has got.
    pub stage: Stage,
    /// The other end; `None` if it may be any rank.
    pub peer: Option<Peer>,
    /// The receiver's context ID for its communicator: see [`CommState::carries`].
    pub context: u32,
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
    /// The library's own, in a collective.
    Collective,
    /// The library's own, for a window or any other purpose.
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

/// How a report names a communicator, a window or a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// `communicator`, `window` or `file`.
    pub kind: &'static str,
    /// The name that the program gave it. It may be empty.
    pub name: String,
    /// Tells apart unnamed objects of the same ranks. It is the same at each of those ranks.
    pub number: u32,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, number } = self;
        match name.as_str() {
            "" => write!(f, "unnamed {kind} #{number}"),
            "MPI_COMM_WORLD" | "MPI_COMM_SELF" => f.write_str(name),
            _ => write!(f, "{kind} \"{}\"", name.replace(char::is_control, " ")),
        }
    }
}

/// A rank's view of a communicator, or of the private one of a window or a file.
#[derive(Clone, Debug)]
pub struct CommState {
    /// Its first member, and that member's context ID. Together they identify it at every rank.
    pub id: (Peer, u32),
    /// This rank's context ID.
    pub context: u32,
    /// Each member, of both groups if there are two, with its context ID.
    pub members: Vec<(Peer, u32)>,
    /// The sequence number that this rank's next collective will have.
    pub sequence: u32,
    /// The latest collective that this rank has started, with its sequence number.
    pub latest: Option<(u32, CollectiveCall)>,
    /// Whether a blocking call is still in that collective.
    pub is_in_collective: bool,
    /// For a window, the targets whose locks this rank holds.
    pub held_locks: Vec<Peer>,
    /// For a window, the target whose lock this rank waits for.
    pub awaited_lock: Option<Peer>,
}

impl CommState {
    /// Whether `operation` is on this communicator.
    pub fn carries(&self, operation: &Pending) -> bool {
        match (operation.stage, operation.peer) {
            (Stage::Sending, Some(to)) => self.members.contains(&(to, operation.context)),
            _ => self.context == operation.context,
        }
    }
}

/// The arguments of a collective on which all its ranks should agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectiveCall {
    /// The operation, with its article: `a broadcast`.
    pub operation: &'static str,
    /// Its root, as a rank of the communicator.
    pub root: Option<usize>,
    /// The size of each rank's data or block, if the operation has just one.
    pub bytes: Option<usize>,
}

impl CollectiveCall {
    /// An operation with no root and no data.
    pub const fn plain(operation: &'static str) -> Self {
        Self { operation, root: None, bytes: None }
    }
}
