//! Statuses and completions, and the special ranks and tags, numbered as in the standard ABI.

use crate::{Error, Result};

/// As the source of a receive: any rank.
pub const ANY_SOURCE: i32 = -1;
/// As the tag of a receive: any tag.
pub const ANY_TAG: i32 = -2;
/// `MPI_PROC_NULL`: a send to it or a receive from it does nothing, and completes at once.
pub const PROC_NULL: i32 = -3;
/// As the root of a collective on an intercommunicator: this rank.
pub const ROOT: i32 = -4;

/// The source, tag and size of a message (`MPI_Status`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
    /// The bytes received or, after a probe, waiting.
    pub size: u64,
    /// Whether the operation was cancelled. If so, nothing else here means anything.
    pub cancelled: bool,
}

impl Status {
    /// The status of an operation that receives nothing.
    pub const EMPTY: Self = Self { source: ANY_SOURCE, tag: ANY_TAG, size: 0, cancelled: false };

    /// The status of a receive from [`PROC_NULL`].
    pub const FROM_PROC_NULL: Self = Self { source: PROC_NULL, ..Self::EMPTY };
}

/// The outcome of a request. A truncated receive has both a status and an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    /// What was received.
    pub status: Status,
    /// What went wrong.
    pub error: Option<Error>,
}

impl Completion {
    /// That of an operation that was cancelled.
    pub const CANCELLED: Self =
        Self { status: Status { cancelled: true, ..Status::EMPTY }, error: None };

    /// The error if there is one, and otherwise the status.
    #[inline]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

impl Default for Completion {
    #[inline]
    fn default() -> Self {
        Status::EMPTY.into()
    }
}

impl From<Status> for Completion {
    #[inline]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<Error> for Completion {
    fn from(error: Error) -> Self {
        Self { status: Status::EMPTY, error: Some(error) }
    }
}
