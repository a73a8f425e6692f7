//! What a rank has under way, for tools and for whoever wonders why it hangs.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_btl::Peer;

static LATEST_CALL: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());

/// Notes the name of a function that the program has called, and that may wait.
#[inline(always)]
pub fn note_call(name: &'static &'static str) {
    LATEST_CALL.store(ptr::from_ref(name).cast_mut(), Relaxed);
}

/// The last that any thread noted.
pub fn latest_call() -> Option<&'static str> {
    // SAFETY: only references to constants are stored.
    unsafe { LATEST_CALL.load(Relaxed).as_ref() }.copied()
}

/// A message or a receive that has not reached its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    /// How far it has got.
    pub stage: Stage,
    /// The other end; `None` if it may be any rank.
    pub peer: Option<Peer>,
    /// What it is matched by.
    pub tag: Tag,
    /// The bytes of the message, or the room for them.
    pub size: u64,
}

/// The tag of a [`Pending`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// One that the program gave.
    Given(i32),
    /// `MPI_ANY_TAG`.
    Any,
    /// The library's own, as in a collective.
    Internal,
}

/// How far one has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// A probe that has found nothing.
    Probing,
    /// A receive that no message has matched.
    Posted,
    /// A receive whose message is still arriving.
    Receiving,
    /// A send that waits for its receive, or for room.
    Sending,
    /// A message that no receive has matched.
    Unexpected,
}
