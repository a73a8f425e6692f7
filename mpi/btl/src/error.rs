//! The failure of a transport, or of its way to one peer.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use core::fmt::Display;

use crate::Peer;

/// A permanent failure of a transport or of one endpoint. The text names the link or peer, and the
/// cause.
// One word wide, so that the results of the fast path fit in registers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.cause)]
pub struct LinkError(Box<Failure>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Failure {
    cause: String,
    lost_peer: Option<Peer>,
    was_all_delivered: bool,
}

impl LinkError {
    /// A failure of the whole transport.
    #[cold]
    pub fn new(cause: impl Display) -> Self {
        Self(Box::new(Failure { cause: cause.to_string(), ..Failure::default() }))
    }

    /// The loss of one peer. See [Failure](crate#failure) for what the BTL promises by then.
    #[cold]
    pub fn lost(peer: Peer, cause: impl Display) -> Self {
        let mut error = Self::new(cause);
        error.0.lost_peer = Some(peer);
        error
    }

    /// Records whether the lost peer is known to have received every fragment committed to it.
    #[must_use]
    pub fn with_all_delivered(mut self, was_all_delivered: bool) -> Self {
        self.0.was_all_delivered = was_all_delivered;
        self
    }

    /// Whether the lost peer is known to have received every fragment committed to it.
    pub fn was_all_delivered(&self) -> bool {
        self.0.was_all_delivered
    }

    /// The peer that is lost, unless the whole transport has failed.
    pub fn lost_peer(&self) -> Option<Peer> {
        self.0.lost_peer
    }
}
