//! What a rank has under way, for tools and for whoever wonders why it hangs.

use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_btl::Peer;

use crate::comm::Context;
pub use crate::pml::Stage;
use crate::pml::UnderWay;
use crate::{ANY_TAG, Mpi};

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

impl Pending {
    fn new((stage, peer, envelope, size): UnderWay) -> Self {
        let tag = match envelope.tag {
            _ if !Context::is_point_to_point(envelope.context) => Tag::Internal,
            ANY_TAG => Tag::Any,
            tag => Tag::Given(tag),
        };
        Self { stage, peer, tag, size }
    }
}

impl Mpi {
    /// All that is under way, in the order of the stages.
    pub fn pending(self) -> Vec<Pending> {
        let mut all: Vec<_> = self.engine().under_way().map(Pending::new).collect();
        all.sort_by_key(|it| it.stage);
        all
    }
}
