//! What the collectives work out from the fabric's [`Network`].
//!
//! One tree uses few of a fabric's links. Several, each with a share of the data, can use them all,
//! and so reach the bound that the narrowest cut sets (Edmonds; ForestColl, arXiv 2402.06787). Short
//! data wants one tree, of few rounds and hops. Between the two, estimates of the time decide.
//!
//! | Module | Job |
//! |---|---|
//! | `demand` | What a call asks of its trees |
//! | `overlay` | Picks the pairs of hosts that a packed tree may join |
//! | `packing` | Packs trees into the links, for long data |
//! | `segments` | The length of a segment in those trees, and the time of a very long call |
//! | `latency_tree` | The tree for short data |
//! | `paths` | What a message costs between two hosts |
//! | `program`, `estimate`, `links` | All ranks' schedules without their data, and the time that they take |
//! | `choice` | Picks the algorithm with the least estimate |
//! | `cache` | Keeps the results. Nothing is worked out before a call needs it |
//!
//! The trees span *hosts*, the nodes that a communicator has ranks on. Every rank works all this out
//! for itself, with no messages, and gets the same.

mod cache;
mod choice;
mod demand;
mod estimate;
mod latency_tree;
mod links;
mod overlay;
mod packing;
mod paths;
mod program;
mod segments;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::{fmt, ptr};

use k2mpi_btl::Peer;
use k2mpi_btl::network::Network;

use super::Hierarchy;
use crate::costs::Costs;
use crate::{Lock, Mpi};
use cache::{Cache, Subject};
pub use choice::Estimates;
pub(super) use choice::Method;
pub(super) use demand::{Demand, Flow};
pub(super) use latency_tree::LatencyTree;
use overlay::Overlay;
pub(super) use packing::{Packing, Tree};
pub(super) use segments::{SEGMENTS_PER_ROUND, SegmentBytes};

/// Firmware has no room for the code, and is not told the network.
pub(super) const HAS_FABRIC: bool = cfg!(not(target_os = "none"));

/// A job's network and its costs, with what a rank has worked out from them for all its
/// communicators.
pub struct Fabric {
    network: &'static Network,
    costs: &'static Costs,
    cache: Lock<Cache>,
    /// In the job's first fabric: those for the routes that have come since.
    later: Lock<Vec<&'static Self>>,
}

impl Fabric {
    /// The fabric that the rank is on, if it is known.
    pub(crate) fn of(mpi: Mpi) -> Option<Self> {
        let network = HAS_FABRIC.then(|| mpi.runtime().network())??;
        Some(Self::new(mpi, network))
    }

    fn new(mpi: Mpi, network: &'static Network) -> Self {
        let (cache, later) = (mpi.new_lock(Cache::default()), mpi.new_lock(Vec::new()));
        Self { network, costs: &mpi.config().costs, cache, later }
    }

    /// The fabric for another `network` of the same job. A new one empties the others' caches, since
    /// their communicators will soon follow.
    pub(super) fn with_network(
        &'static self,
        mpi: Mpi,
        network: &'static Network,
    ) -> &'static Self {
        let mut later = self.later.lock();
        let all = [self].into_iter().chain(later.iter().copied());
        if let Some(known) = all.clone().find(|it| ptr::eq(it.network, network)) {
            return known;
        }
        all.for_each(|it| *it.cache.lock() = Cache::default());
        let new = Box::leak(Box::new(Self::new(mpi, network)));
        later.push(new);
        new
    }

    /// A fabric for building schedules outside a job.
    ///
    /// # Safety
    /// Only one thread may use it.
    pub unsafe fn without_job(network: &'static Network, costs: &'static Costs) -> Self {
        // SAFETY: passed on to the caller.
        let (cache, later) =
            unsafe { (Lock::new(Cache::default(), None), Lock::new(Vec::new(), None)) };
        Self { network, costs, cache, later }
    }
}

/// A communicator's place on a [`Fabric`].
pub struct Wiring {
    fabric: &'static Fabric,
    /// Its ranks' numbers in the job.
    members: Arc<[usize]>,
    /// Its hosts' numbers in the network, in rising order. Trees number them by their places here.
    hosts: Arc<[usize]>,
    /// The ranks of each host.
    pub(super) groups: Hierarchy,
    /// How many wirings the communicator had before it.
    pub(super) version: usize,
}

impl Wiring {
    /// `None` if all `members` share a node, or if any is off the fabric or of another job. Every
    /// member comes to the same answer.
    pub fn new(fabric: &'static Fabric, members: &[Peer]) -> Option<Self> {
        let hosts = members.iter().map(|&peer| Some(fabric.network.host_of(peer)? as u32));
        let by_rank: Vec<_> = hosts.collect::<Option<_>>()?;
        let groups = Hierarchy::by_key(&by_rank, false)?;
        let hosts = groups.groups().map(|ranks| by_rank[ranks[0]] as usize).collect();
        let members = members.iter().map(|it| it.index()).collect();
        Some(Self { fabric, members, hosts, groups, version: 0 })
    }

    /// Its next version, on a `fabric` that has the same hosts and other routes.
    pub(super) fn moved_to(&self, fabric: &'static Fabric) -> Self {
        let Self { members, hosts, groups, version, .. } = self;
        let (members, hosts, groups) = (members.clone(), hosts.clone(), groups.clone());
        Self { fabric, members, hosts, groups, version: version + 1 }
    }

    pub(super) fn network(&self) -> &'static Network {
        self.fabric.network
    }

    /// The most ranks on one host.
    pub(super) fn most_ranks(&self) -> usize {
        self.groups.groups().map(<[_]>::len).max().unwrap_or(1)
    }

    /// Whether the fabric joins all the hosts, if only through each other.
    pub(super) fn is_joined(&self) -> bool {
        self.overlay().is_some()
    }

    fn overlay(&self) -> Arc<Option<Overlay>> {
        let make = || Overlay::new(self.fabric.network, &self.hosts);
        self.fabric.cached(Subject::Overlay, &self.hosts, make)
    }

    /// The trees for long data. `None` unless the hosts are joined.
    pub(super) fn packing(&self, demand: &Demand) -> Option<Arc<Packing>> {
        let overlay = self.overlay();
        let (overlay, subject) = (Option::as_ref(&overlay)?, Subject::Packing(demand.clone()));
        Some(
            self.fabric
                .cached(subject, &self.hosts, || Packing::new(overlay, demand, self.fabric.costs)),
        )
    }

    /// The tree for short data that goes one way. Its root is a central host unless one is given.
    pub(super) fn latency_tree(&self, flow: Flow, root: Option<usize>) -> Arc<LatencyTree> {
        let make = || LatencyTree::new(self, flow, root);
        self.fabric.cached(Subject::LatencyTree(flow, root), &self.hosts, make)
    }
}

impl fmt::Debug for Wiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wiring").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
