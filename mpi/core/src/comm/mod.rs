//! Communicators: ranks and tags, laid over the engine's peers and envelopes.

mod buffered;
mod channel;
mod collective;
mod commons;
mod commons_sizes;
mod create;
mod fast_path;
mod inter;
mod line;
mod meeting;
mod neighbours;
mod partitioned;
mod point_to_point;
mod probe;
mod proxy;
mod roll_call;
mod seats;
mod topology;

use alloc::boxed::Box;
use alloc::sync::Arc;

use core::fmt;
use core::sync::atomic::{AtomicU32, Ordering};

use k2mpi_btl::Peer;

use crate::coll::Recent;
use crate::pml::{RemoteProcRefs, context};
use crate::topology::Topology;
use crate::{Error, Group, Likeness, Lock, Mpi, Result, error};
pub use buffered::{BUFFERED_OVERHEAD, SendPool};
pub use channel::CollChannel;
use context::Context;
use neighbours::Neighbours;
pub use partitioned::{PartitionedReceive, PartitionedSend};
pub use probe::Message;

/// A communicator, cheap to clone. It is freed when the last clone is dropped.
#[derive(Clone)]
pub struct Comm(Arc<Inner>);

struct Inner {
    mpi: Mpi,
    rank: i32,
    own: OwnContext,
    /// Those whom ranks name in sends and receives: the remote group, if there is one.
    targets: Members,
    topology: Option<Arc<Topology>>,
    inter: Option<Inter>,
    /// Collectives started so far. Every member counts alike, so this tags their messages.
    sequence: AtomicU32,
    recent: Lock<Recent>,
    neighbours: Neighbours,
    _ties: RemoteProcRefs,
}

/// What only an intercommunicator has.
struct Inter {
    local: Members,
    /// The two groups agree on which of them comes first, where all must stand in one row.
    local_first: bool,
}

/// A group, and where each of its members receives.
struct Members {
    group: Group,
    /// Contexts are atomic only because a non-blocking duplicate exists before they are known.
    endpoints: Box<[(Peer, AtomicU32)]>,
}

/// Where one rank of a communicator receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Endpoint {
    peer: Peer,
    context: Context,
}

impl Members {
    fn new(group: Group, context: Context) -> Self {
        let endpoints = group.members().iter().map(|&peer| (peer, context.0.into())).collect();
        Self { group, endpoints }
    }

    #[inline(always)]
    fn find(&self, rank: i32) -> Option<Endpoint> {
        let (peer, context) = self.endpoints.get(rank as u32 as usize)?;
        Some(Endpoint { peer: *peer, context: Context(context.load(Ordering::Relaxed)) })
    }

    #[inline]
    fn get(&self, rank: i32) -> Result<Endpoint> {
        self.find(rank).ok_or_else(|| self.no_such(rank))
    }

    #[cold]
    fn no_such(&self, rank: i32) -> Error {
        error!(Rank, "there is no rank {rank}: ranks run from 0 to {}", self.group.size() - 1)
    }

    fn iter(&self) -> impl Iterator<Item = Endpoint> {
        (0..self.group.size()).flat_map(|rank| self.find(rank))
    }
}

impl FromIterator<Endpoint> for Members {
    fn from_iter<I: IntoIterator<Item = Endpoint>>(endpoints: I) -> Self {
        let endpoints: Box<[_]> =
            endpoints.into_iter().map(|it| (it.peer, it.context.0.into())).collect();
        Self { group: endpoints.iter().map(|&(peer, _)| peer).collect(), endpoints }
    }
}

/// A context of this rank's, which is freed on drop.
struct OwnContext(Mpi, Context);

impl OwnContext {
    fn new(mpi: Mpi) -> Self {
        Self(mpi, mpi.contexts().allocate())
    }
}

impl Drop for OwnContext {
    fn drop(&mut self) {
        self.0.contexts().free(self.1);
    }
}

impl Comm {
    /// Every rank makes these first and in the same order, so their contexts are known unasked.
    pub(crate) fn predefined(mpi: Mpi, group: Group) -> Self {
        let own = OwnContext::new(mpi);
        let members = Members::new(group, own.1);
        Self::new(own, members, None)
    }

    fn new(own: OwnContext, targets: Members, inter: Option<Inter>) -> Self {
        let mpi = own.0;
        let local = inter.as_ref().map_or(&targets, |inter| &inter.local);
        let rank = local.group.rank_of(mpi.me()).expect("a rank only makes its own communicators");
        let (sequence, recent) = (AtomicU32::new(0), mpi.new_lock(Recent::default()));
        mpi.contexts().set_senders(own.1, targets.group.clone());
        let _ties =
            RemoteProcRefs::new(mpi, targets.group.members().iter().chain(local.group.members()));
        let neighbours = Neighbours::new(mpi, inter.is_none().then_some(&targets.group));
        Self(Arc::new(Inner {
            mpi,
            rank,
            own,
            targets,
            topology: None,
            inter,
            sequence,
            recent,
            neighbours,
            _ties,
        }))
    }

    /// The rank that it belongs to.
    #[inline]
    pub fn mpi(&self) -> Mpi {
        self.0.mpi
    }

    /// This process's rank in the local group.
    #[inline]
    pub fn rank(&self) -> i32 {
        self.0.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> i32 {
        self.group().size()
    }

    /// The local group.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.local().group
    }

    /// The remote group, if this is an intercommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.0.inter.as_ref().map(|_| &self.0.targets.group)
    }

    /// Whether this is an intercommunicator.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.0.inter.is_some()
    }

    /// Whether the two are one, or have the same groups.
    pub fn compare(&self, other: &Self) -> Likeness {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Likeness::Identical;
        }
        if self.is_inter() != other.is_inter() {
            return Likeness::Unequal;
        }
        let targets = self.0.targets.group.compare(&other.0.targets.group);
        self.group().compare(other.group()).max(targets).max(Likeness::Congruent)
    }

    #[inline]
    fn local(&self) -> &Members {
        self.0.inter.as_ref().map_or(&self.0.targets, |inter| &inter.local)
    }

    #[inline]
    fn context(&self) -> Context {
        self.0.own.1
    }

    /// The tag of the next collective. The standard lets only one thread at a time start them.
    #[inline]
    fn next_tag(&self) -> i32 {
        let count = self.0.sequence.load(Ordering::Relaxed);
        self.0.sequence.store(count.wrapping_add(1), Ordering::Relaxed);
        count as i32 & i32::MAX
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
