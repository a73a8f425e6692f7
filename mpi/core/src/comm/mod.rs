//! Communicators, and point-to-point messages on them.
//!
//! The PML knows only peers and envelopes. A [`Comm`] maps each rank to an `Endpoint`: a peer, and
//! the context ID on which that peer receives this communicator's messages. The ID can differ from
//! rank to rank, since each rank picks its own.
//!
//! Collectives are in [`coll`](crate::coll). Making a communicator is itself collective, so the
//! constructors are in `construct`, above that.

mod buffered;
mod fast_path;
mod introspect;
mod partitioned;
mod point_to_point;
mod probe;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::sync::atomic::{AtomicU32, Ordering};

use k2mpi_btl::Peer;
use once_cell::race::OnceBox;

use crate::pml::RemoteProcRefs;
use crate::pml::context::Context;
use crate::topology::Topology;
use crate::{Error, Group, Likeness, Mpi, Result, error};
pub use buffered::{BUFFERED_OVERHEAD, SendPool};
use introspect::LatestCollective;
pub use partitioned::{PartitionedReceive, PartitionedSend};
pub(crate) use point_to_point::{buffer_of, wait_for_send};
pub use probe::Message;

/// A communicator, cheap to clone. It is freed when the last clone is dropped.
#[derive(Clone)]
pub struct Comm(Arc<Inner>);

struct Inner {
    rank: i32,
    own: OwnContext,
    /// The ranks that sends and receives address: the remote group, if there is one.
    targets: Members,
    topology: Option<Arc<Topology>>,
    inter: Option<Inter>,
    /// The number of collectives started. It is the same at all ranks, so it tags their messages.
    sequence: AtomicU32,
    latest: LatestCollective,
    coll: CollSlot,
    _remote_procs: RemoteProcRefs,
}

/// Holds the collectives' state for a communicator. Its type is known only to that layer.
type CollSlot = OnceBox<Box<dyn Send + Sync>>;

/// What only an intercommunicator has.
pub(crate) struct Inter {
    pub local: Members,
    /// Whether the local group comes first when both are listed. The two groups agree on the order.
    pub local_first: bool,
}

/// A group, with the endpoint of each member.
pub(crate) struct Members {
    pub group: Group,
    /// The context IDs are atomic only because `MPI_Comm_idup` returns before they are known.
    pub endpoints: Box<[(Peer, AtomicU32)]>,
}

/// A rank's peer, and the context ID on which it receives a communicator's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub peer: Peer,
    pub context: Context,
}

impl Members {
    pub fn new(group: Group, context: Context) -> Self {
        let endpoints = group.members().iter().map(|&peer| (peer, context.0.into())).collect();
        Self { group, endpoints }
    }

    #[inline(always)]
    fn find(&self, rank: i32) -> Option<Endpoint> {
        let (peer, context) = self.endpoints.get(rank as u32 as usize)?;
        Some(Endpoint { peer: *peer, context: Context(context.load(Ordering::Relaxed)) })
    }

    #[inline]
    pub fn get(&self, rank: i32) -> Result<Endpoint> {
        self.find(rank).ok_or_else(|| self.no_such(rank))
    }

    #[cold]
    fn no_such(&self, rank: i32) -> Error {
        error!(Rank, "there is no rank {rank}: ranks run from 0 to {}", self.group.size() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Endpoint> {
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

/// A context ID that this rank has allocated, and frees on drop.
pub(crate) struct OwnContext {
    pub mpi: Mpi,
    pub id: Context,
}

impl OwnContext {
    pub fn new(mpi: Mpi) -> Self {
        Self { mpi, id: mpi.contexts().allocate() }
    }
}

impl Drop for OwnContext {
    fn drop(&mut self) {
        self.mpi.contexts().free(self.id);
    }
}

impl Comm {
    /// Makes `MPI_COMM_WORLD` or `MPI_COMM_SELF`. Every rank makes these first and in the same
    /// order, so their context IDs are the same everywhere and need no exchange.
    pub(crate) fn predefined(mpi: Mpi, group: Group) -> Self {
        let own = OwnContext::new(mpi);
        let members = Members::new(group, own.id);
        Self::new(own, members, None)
    }

    pub(crate) fn new(own: OwnContext, targets: Members, inter: Option<Inter>) -> Self {
        let (mpi, local) = (own.mpi, inter.as_ref().map_or(&targets, |inter| &inter.local));
        let rank = local.group.rank_of(mpi.me()).expect("a rank only makes its own communicators");
        mpi.contexts().set_senders(own.id, targets.group.clone());
        let peers = targets.group.members().iter().chain(local.group.members());
        let _remote_procs = RemoteProcRefs::new(mpi, peers);
        let (topology, sequence, coll) = Default::default();
        let latest = LatestCollective::new(mpi);
        Self(Arc::new(Inner {
            rank,
            own,
            targets,
            topology,
            inter,
            sequence,
            latest,
            coll,
            _remote_procs,
        }))
    }

    /// Sets the topology of a new communicator.
    pub(crate) fn with_topology(mut self, topology: Option<Arc<Topology>>) -> Self {
        Arc::get_mut(&mut self.0).expect("the communicator is new").topology = topology;
        self
    }

    /// A communicator of the same ranks and topology, whose members' context IDs are not set yet.
    pub(crate) fn blank_copy(&self, own: OwnContext) -> Self {
        let blank = |members: &Members| Members::new(members.group.clone(), Context::OPEN);
        let inter = self.inter().map(|it| Inter { local: blank(&it.local), ..*it });
        Self::new(own, blank(&self.0.targets), inter).with_topology(self.0.topology.clone())
    }

    /// Sets the rank of a new communicator whose group lists this process more than once.
    pub(crate) fn with_rank(mut self, rank: i32) -> Self {
        Arc::get_mut(&mut self.0).expect("the communicator is new").rank = rank;
        self
    }

    /// The library instance that this communicator belongs to.
    #[inline]
    pub fn mpi(&self) -> Mpi {
        self.0.own.mpi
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

    /// `MPI_Comm_compare`: whether the two are the same communicator, or have the same groups.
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

    /// The process topology, if there is one.
    #[inline]
    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_deref()
    }

    #[inline]
    pub(crate) fn coll_slot(&self) -> &CollSlot {
        &self.0.coll
    }

    #[inline]
    pub(crate) fn inter(&self) -> Option<&Inter> {
        self.0.inter.as_ref()
    }

    #[inline]
    pub(crate) fn targets(&self) -> &Members {
        &self.0.targets
    }

    #[inline]
    pub(crate) fn local(&self) -> &Members {
        self.0.inter.as_ref().map_or(&self.0.targets, |inter| &inter.local)
    }

    /// The communicator's one or two groups, in an order on which all its ranks agree.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &Members> {
        let local = |first| self.inter().filter(|it| it.local_first == first).map(|it| &it.local);
        local(true).into_iter().chain([self.targets()]).chain(local(false))
    }

    #[inline]
    pub(crate) fn context(&self) -> Context {
        self.0.own.id
    }

    /// Takes the tag for the next collective. This needs no atomic increment, since the standard
    /// lets only one thread at a time start collectives on a communicator.
    #[inline]
    pub(crate) fn next_tag(&self) -> i32 {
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
