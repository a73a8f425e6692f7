//! The spanning trees over which long collectives run, packed into the fabric's links.
//!
//! One tree uses few of a fabric's links. Several, each with a share of the data, can use them all,
//! and so reach the bound that the narrowest cut sets (Edmonds; ForestColl, arXiv 2402.06787).
//!
//! | Module | Job |
//! |---|---|
//! | `overlay` | Picks the pairs of hosts that a tree may join, from the routes of the [`Network`] |
//! | `packing` | Grows the trees for a [`Demand`] |
//! | `cache` | Keeps both. Nothing is worked out before a call needs it |
//! | `estimate` | The length of a segment, and the time that a call takes |
//!
//! The trees span *hosts*, the nodes that a communicator has ranks on. The algorithm `multi_tree`
//! extends them to ranks, and makes the schedule.

mod cache;
mod estimate;
mod overlay;
mod packing;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use k2mpi_btl::Peer;
use k2mpi_btl::network::Network;

use super::{Collective, Family, Hierarchy, Root};
use crate::{Buffer, Lock};
pub use cache::PackingCache;
pub(super) use estimate::SEGMENTS_PER_ROUND;
pub(super) use packing::Tree;
pub use packing::{Demand, Flow, Packing};

/// Firmware has no room for the code, and is not told the network.
pub(crate) const SUPPORTED: bool = cfg!(not(target_os = "none"));

/// A team's place on a known fabric.
pub trait Wiring: fmt::Debug {
    /// Where its ranks are.
    fn map(&self) -> &HostMap;

    /// As [`PackingCache::get`], for that map.
    fn packing(&self, demand: &Demand) -> Option<Arc<Packing>>;
}

/// The hosts of a team's ranks.
#[derive(Debug)]
pub struct HostMap {
    /// Their numbers in the network, in rising order. Trees number them by their places here.
    hosts: Arc<[usize]>,
    /// The ranks of each.
    pub(super) groups: Hierarchy,
}

impl HostMap {
    /// `None` if all `members` share a node, or if any is off the fabric or of another job. Every
    /// member comes to the same answer.
    pub fn new(network: &Network, members: &[Peer]) -> Option<Self> {
        let hosts = members.iter().map(|&peer| Some(network.host_of(peer)? as u32));
        let by_rank: Vec<_> = hosts.collect::<Option<_>>()?;
        let groups = Hierarchy::by_key(&by_rank, false)?;
        Some(Self { hosts: groups.groups().map(|it| by_rank[it[0]] as usize).collect(), groups })
    }

    /// The most ranks on one host.
    pub(super) fn most_ranks(&self) -> usize {
        self.groups.groups().map(<[_]>::len).max().unwrap_or(1)
    }

    /// What `call` asks of the trees. `None` if they do not serve it, or its arguments are wrong.
    pub(super) fn demand(&self, call: &Collective) -> Option<Demand> {
        let size = self.groups.order.len();
        let rooted = |root: &Root| match *root {
            Root::Rank(root) if root < size => {
                Some([(self.groups.group_of(root) as u16, 1)].into())
            }
            _ => None,
        };
        let (flow, roots) = match call {
            Collective::Bcast { root, .. } => (Flow::Down, rooted(root)?),
            Collective::Reduce { root, .. } => (Flow::Up, rooted(root)?),
            Collective::Allreduce { .. } => (Flow::UpAndDown, Vec::new()),
            Collective::Allgather { recv, .. } => {
                recv.check(size).ok()?;
                (Flow::Down, self.weights(&|rank| recv.get(rank, size).size())?)
            }
            Collective::ReduceScatter { counts: None, .. } => (Flow::Up, self.weights(&|_| 1)?),
            Collective::ReduceScatter { counts: Some(counts), .. } if counts.len() == size => {
                (Flow::Up, self.weights(&|rank| counts[rank])?)
            }
            _ => return None,
        };
        Some(Demand { flow, roots })
    }

    /// Weighs each host by its ranks' blocks, leaving out those with nothing. A weight keeps four
    /// bits, so that calls with similar counts share a packing.
    fn weights(&self, block: &dyn Fn(usize) -> usize) -> Option<Vec<(u16, u16)>> {
        const HEAVIEST: u128 = 1 << 12;
        let sum = |ranks: &[usize]| ranks.iter().map(|&rank| block(rank) as u128).sum();
        let sums: Vec<u128> = self.groups.groups().map(sum).collect();
        let most = sums.iter().copied().max().filter(|&most| most > 0)?;
        let weight = |sum: u128| {
            let exact = (sum * HEAVIEST).div_ceil(most) as u16;
            exact.next_multiple_of(1 << exact.ilog2().saturating_sub(3))
        };
        Some((0..).zip(sums).filter(|it| it.1 > 0).map(|(host, sum)| (host, weight(sum))).collect())
    }
}

impl Collective {
    /// The call's family and the bytes of its whole vector, if trees could serve it. They combine
    /// operands in an order of their own, so its reduction must commute.
    #[inline]
    pub(super) fn for_trees(&self) -> Option<(Family, usize)> {
        let operand = |send: &Option<Buffer>, recv| send.as_ref().unwrap_or(recv).size();
        let found = match self {
            Self::Bcast { data, .. } => (Family::Bcast, data.size()),
            Self::Allgather { recv, .. } => (Family::Allgather, recv.total_size()),
            Self::Reduce { send, recv, .. } => (Family::Reduce, operand(send, recv)),
            Self::Allreduce { send, recv, .. } => (Family::Allreduce, operand(send, recv)),
            Self::ReduceScatter { send, recv, .. } => (Family::ReduceScatter, operand(send, recv)),
            _ => return None,
        };
        self.reduction().is_none_or(|it| it.is_commutative()).then_some(found)
    }
}

/// The [`Wiring`] of a communicator.
pub(super) struct CommWiring {
    pub network: &'static Network,
    pub cache: &'static Lock<PackingCache>,
    pub map: HostMap,
}

impl Wiring for CommWiring {
    fn map(&self) -> &HostMap {
        &self.map
    }

    fn packing(&self, demand: &Demand) -> Option<Arc<Packing>> {
        self.cache.lock().get(self.network, &self.map, demand)
    }
}

impl fmt::Debug for CommWiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.map.fmt(f)
    }
}
