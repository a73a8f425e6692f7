//! How a rank divides its lease of DMA memory.
//!
//! ```text
//! | key | near inboxes and outboxes | distant ones | pooled ones | the DMA heap |
//! ```
//!
//! *Near* ranks are those of the rank's own node, and of the nodes that Hyperlink reaches. They are
//! few, and get a full ring on every rail. Only SRIO reaches the other, *distant*, ranks. If there
//! are many, each gets a small ring and shares a pool of full ones. Otherwise each gets a full
//! ring on every SRIO route, and those of the further routes lie among the near ones.

use alloc::vec::Vec;
use core::iter::successors;
use core::ops::Range;

use k2mpi_btl::ring::LINE;
use k2mpi_bus::BusAddress;
use k2mpi_k2h::plan::{NodeId, NodePlan};
use k2mpi_k2h::{Resources, arena};
use litemap::LiteMap;

use super::address::PathId;
use crate::path::{Path, Route};
use crate::rail::{RingSize, RingSlots, Slots, Staging};
use crate::{Config, Error, Job};

/// The largest ring of a distant peer, when there are too many such peers for full rings.
const SMALL_RING: RingSize = RingSize::new(8 << 10).unwrap();

/// The lease's first cache line holds the key of its latest user.
pub const KEY_BYTES: u32 = LINE;

/// One path, and the slots for the ranks at its far end.
#[derive(Clone, Copy, Debug)]
pub struct PathSlots {
    pub path: Path,
    pub id: PathId,
    pub slots: RingSlots,
    /// For a diagonal, the slots in the relay to which the outboxes are copied.
    pub relayed: Option<Slots>,
    /// For a diagonal, the staging area of the first rank there. The others follow it.
    pub staging: Staging,
}

#[derive(Debug)]
pub struct Layout {
    /// The [listed paths](listed_paths).
    pub near: Vec<PathSlots>,
    pub distant: RingSlots,
    pub pool: RingSlots,
    /// The bytes of the lease that the key and the slots take.
    pub bytes: u32,
}

/// Which ranks run where.
#[derive(Debug)]
pub struct Placement {
    pub nodes: Vec<NodeId>,
    ranks: LiteMap<NodeId, Vec<u32>>,
}

impl Placement {
    pub fn new(job: Job<'_>) -> Self {
        let mut ranks = LiteMap::<_, Vec<_>>::new();
        (0..).zip(job.nodes).for_each(|(rank, &node)| ranks.entry(node).or_default().push(rank));
        Self { nodes: job.nodes.to_vec(), ranks }
    }

    /// How many ranks below `rank` run on `node`.
    pub fn below(&self, node: NodeId, rank: u32) -> u32 {
        self.ranks.get(&node).map_or(0, |ranks| ranks.partition_point(|&other| other < rank) as u32)
    }

    fn count(&self, node: NodeId) -> u32 {
        self.below(node, u32::MAX)
    }
}

impl Layout {
    /// The layout with the largest rings that fit.
    pub fn new(
        plan: &NodePlan,
        lease: &Resources,
        placement: &Placement,
        config: &Config,
    ) -> Result<Self, Error> {
        let (paths, distant) = listed_paths(plan, placement, config);
        let leased = lease.memory.len() as u32;
        let is_pooled = distant > config.full_rings;
        let leaves_a_third = |size: &RingSize| {
            3 * u64::from(distant) * u64::from(size.slot_bytes()) <= leased.into()
        };
        let small = halvings(SMALL_RING).find(leaves_a_third).unwrap_or(RingSize::LEAST);

        let mut needed = 0;
        for full in halvings(config.check()?) {
            let mut memory = SlotAllocator { next: u64::from(lease.memory.start + KEY_BYTES) };
            let mut near = Vec::new();
            for &(path, id) in &paths {
                let count = placement.count(path.to);
                let (relayed, staging) = match path.route {
                    Route::Relay { relay_port, .. } => {
                        let (slots, staging) = relay_space(&lease.relay, relay_port, count, full)?;
                        (Some(slots), staging)
                    }
                    _ => (None, Staging::default()),
                };
                let size = relayed.and_then(Slots::size).unwrap_or(full);
                // On one node, a rank writes straight into the other's inbox.
                let outboxes = if id == PathId::Local { 0 } else { count };
                let slots = memory.take([count, outboxes], size);
                near.push(PathSlots { path, id, slots, relayed, staging });
            }
            let has_pool = is_pooled && full > small;
            let pool = if has_pool { config.pool_rings.min(u8::MAX.into()).into() } else { 0 };
            let size = if is_pooled { small.min(full) } else { full };
            let distant = memory.take([distant; 2], size);
            let pool = memory.take([pool; 2], full);
            needed = memory.next - u64::from(lease.memory.start);
            if needed <= leased.into() {
                return Ok(Self { near, distant, pool, bytes: needed as u32 });
            }
        }
        Err(Error::NoRoom { what: "DMA memory", needed, leased })
    }
}

/// A bump allocator of arena offsets.
struct SlotAllocator {
    next: u64,
}

impl SlotAllocator {
    /// Takes so many inboxes, and then so many outboxes.
    fn take(&mut self, counts: [u32; 2], size: RingSize) -> RingSlots {
        let [inboxes, outboxes] = counts.map(|count| {
            let slots = Slots::new(self.next as u32, count, size);
            self.next += u64::from(count) * u64::from(size.slot_bytes());
            slots
        });
        RingSlots { inboxes, outboxes }
    }
}

fn halvings(size: RingSize) -> impl Iterator<Item = RingSize> {
    successors(Some(size), |size| RingSize::new(size.bytes() / 2))
}

/// Divides the lease's relay space into `count` slots, and as many staging areas. The slots are the
/// largest that leave a third for those.
fn relay_space(
    lease: &Range<u32>,
    relay_port: u8,
    count: u32,
    full: RingSize,
) -> Result<(Slots, Staging), Error> {
    let leased = lease.len() as u32;
    let needs = |size: RingSize| u64::from(count) * u64::from(size.slot_bytes());
    let leaves_a_third = |&size: &RingSize| 3 * needs(size) <= 2 * u64::from(leased);
    let size = halvings(full).find(leaves_a_third).unwrap_or(RingSize::LEAST);
    let (start, needed) = (arena::relay_half(relay_port) + lease.start, needs(size));
    if needed > leased.into() {
        return Err(Error::NoRoom { what: "relay space", needed, leased });
    }
    let staging = Staging::new(start + needed as u32, (leased - needed as u32) / count);
    Ok((Slots::new(start, count, size), staging))
}

/// The paths that a rank's address lists, and the number of distant ranks. They are the paths to
/// near nodes, and then the further SRIO routes to distant ones. A pooled ring serves only a peer
/// with one rail, so a rank with a pool has no such routes.
pub fn listed_paths(
    plan: &NodePlan,
    placement: &Placement,
    config: &Config,
) -> (Vec<(Path, PathId)>, u32) {
    let mut paths = near_paths(plan, placement, config);
    let (near, mut distant) = (paths.len(), 0);
    for (&node, ranks) in placement.ranks.iter().filter(|_| config.srio && plan.srio.is_some()) {
        if paths[..near].iter().all(|(path, _)| path.to != node) {
            distant += ranks.len() as u32;
            paths.extend(srio_paths(plan, node).skip(1));
        }
    }
    if distant > config.full_rings {
        paths.truncate(near);
    }
    (paths, distant)
}

/// Every path to a near node that has ranks of the job, sorted by node.
fn near_paths(plan: &NodePlan, placement: &Placement, config: &Config) -> Vec<(Path, PathId)> {
    let mut paths = Vec::from([(Path::new(plan.node, Route::Local, 2000), PathId::Local)]);
    let Some(hyperlink) = plan.hyperlink.as_ref().filter(|_| config.hlink) else { return paths };
    let bandwidth = hyperlink.rate();
    let by_node = hyperlink.routes.chunk_by(|a, b| a.to == b.to);
    for routes in by_node.filter(|routes| placement.count(routes[0].to) > 0) {
        for planned in routes {
            let Some(Some(cabled)) = hyperlink.ports.get(usize::from(planned.port)) else {
                continue;
            };
            let (to, port, window) = (planned.to, planned.port, BusAddress(planned.window));
            paths.push(match planned.relay {
                None => {
                    let id = PathId::Direct(if plan.node < to { port } else { cabled.peer_port });
                    (Path::new(to, Route::Window { port, window }, bandwidth), id)
                }
                // The receiver must read from the relay, and reads are slower than writes.
                Some(via) => {
                    let route = Route::Relay { port, window, via, relay_port: cabled.peer_port };
                    (Path::new(to, route, bandwidth / 2), PathId::Relay(via))
                }
            });
        }
        paths.extend(srio_paths(plan, routes[0].to).filter(|_| config.srio));
    }
    paths
}

/// The paths to a node over SRIO, the preferred one first.
pub fn srio_paths(plan: &NodePlan, to: NodeId) -> impl Iterator<Item = (Path, PathId)> {
    plan.srio.iter().flat_map(move |srio| {
        (0..).zip(srio.routes_to(to)).map(move |(number, planned)| {
            let route = Route::Srio { destination: srio.destination(planned), hops: planned.hops };
            (Path::new(to, route, srio.rate()), PathId::Srio(number))
        })
    })
}

/// The preferred path to a node over SRIO.
pub fn srio_path(plan: &NodePlan, to: NodeId) -> Option<Path> {
    srio_paths(plan, to).next().map(|(path, _)| path)
}
