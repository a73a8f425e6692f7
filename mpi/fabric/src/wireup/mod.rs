//! Wire-up: from the modex addresses of two ranks to the rails between them.
//!
//! At start-up each rank divides its lease into ring slots (`layout.rs`), and publishes where they
//! are (`address.rs`). From two addresses, both ranks compute the same rails, so connecting needs
//! no handshake.

mod address;
mod layout;

use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_btl::ring::checksum;
use k2mpi_btl::{BtlAttr, MIN_FRAGMENT, Peer};
use k2mpi_bus::BusAddress;
use k2mpi_k2h::plan::{NodeId, NodePlan};
use zerocopy::IntoBytes;

pub use self::address::{Address, FORMAT};
use self::address::{Entry, Header, PathId};
use self::layout::PathSlots;
pub use self::layout::{KEY_BYTES, Layout, Placement, listed_paths, srio_path};
use crate::endpoint::SEQUENCE_BYTES;
use crate::path::MappedRange;
use crate::rail::{PoolAttr, RailPlan, SlotPair, Slots, Staging};
use crate::{Config, DmaMemory};

/// The latency that the BTL reports: worse than shared memory, and better than TCP. Both ends must
/// report the same value, so it cannot be the path's own: the route back may be longer.
const LATENCY: Duration = Duration::from_micros(1);

/// What a rank knows of its own rings and of the job's placement.
pub struct Wireup {
    pub address: Address,
    pub placement: Placement,
    pub layout: Layout,
    plan: NodePlan,
    arena: DmaMemory,
}

impl Wireup {
    pub fn new(
        plan: &NodePlan,
        arena: DmaMemory,
        (rank, placement): (u32, Placement),
        layout: Layout,
        key: u32,
        config: &Config,
    ) -> Self {
        let header = Header {
            format: FORMAT.into(),
            fabric: plan.fabric.into(),
            rank: rank.into(),
            ranks: (placement.nodes.len() as u32).into(),
            key: key.into(),
            arena: arena.bus().0.into(),
            eager_limit: config.eager_limit.into(),
            fragment_bytes: config.fragment_bytes.into(),
            wake_routes: 0.into(),
            distant: layout.distant.inboxes,
            pool: layout.pool.inboxes,
        };
        let entries = layout.near.iter().map(|near| Entry {
            node: near.path.to.0.into(),
            id: near.id.encode(),
            slots: near.relayed.unwrap_or(near.slots.inboxes),
        });
        let address = Address { header, entries: entries.collect() };
        Self { address, placement, layout, plan: plan.clone(), arena }
    }

    pub fn me(&self) -> Peer {
        Peer(self.address.header.rank.get())
    }

    /// The job's nodes that have SRIO, with their IDs. They are in order from this one on, so that
    /// different nodes prefer different relays.
    pub fn srio_nodes(&self) -> Vec<(NodeId, u16)> {
        let Some(srio) = &self.plan.srio else { return Vec::new() };
        let others = srio.routes.iter().filter(|it| self.placement.below(it.to, u32::MAX) > 0);
        let mut nodes = Vec::from_iter(others.map(|route| (route.to, route.id)));
        nodes.dedup();
        nodes.retain(|it| it.0 != self.plan.node);
        let before = nodes.partition_point(|it| it.0 < self.plan.node);
        nodes.rotate_left(before);
        nodes.insert(0, (self.plan.node, srio.id));
        nodes
    }

    /// Whether `peer` is a rank of this job on this node. It may be this rank.
    pub fn is_on_this_node(&self, peer: Peer) -> bool {
        self.placement.nodes.get(peer.index()) == Some(&self.plan.node)
    }

    /// The node of the rank that published `theirs`, if that is another rank of this job.
    pub fn node_of(&self, theirs: &Address) -> Option<NodeId> {
        let (own, theirs) = (&self.address.header, &theirs.header);
        let is_peer = theirs.ranks == own.ranks && theirs.rank != own.rank;
        self.placement.nodes.get(theirs.rank.get() as usize).copied().filter(|_| is_peer)
    }

    /// The rails to the rank that published `theirs`, in order of falling bandwidth.
    pub fn rails(&self, theirs: &Address) -> Vec<RailPlan> {
        let Some(node) = self.node_of(theirs) else { return Vec::new() };
        let mut rails = Vec::<RailPlan>::new();
        if self.address.near_nodes().all(|near| near != node) {
            rails.extend(self.distant_rail(theirs, node));
        }
        let (own_rank, their_rank) = (self.address.header.rank.get(), theirs.header.rank.get());
        let below = |node, rank| self.placement.below(node, rank);
        let indices = (below(self.plan.node, own_rank), below(node, their_rank));
        let paths = self.layout.near.iter().filter(|near| near.path.to == node);
        let to_rail = |near: &PathSlots| {
            self.rail(theirs, *near, theirs.slots(self.plan.node, near.id)?, indices)
        };
        for rail in paths.filter_map(to_rail) {
            // Insert in order: there are few, and a sort would add 5 KiB to firmware.
            let index = rails.partition_point(|it| it.path.bandwidth >= rail.path.bandwidth);
            rails.insert(index, rail);
        }
        rails
    }

    /// The BTL's attributes for a peer with these `rails`, if there are any.
    pub fn attr(&self, theirs: &Address, rails: &[RailPlan]) -> Option<BtlAttr> {
        let (own, theirs) = (&self.address.header, &theirs.header);
        // After a failover, any rail may carry the fragments of any other.
        let largest_ring = |rail: &RailPlan| rail.pooled.map_or(rail.size, |attr| attr.size);
        let room = rails.iter().map(largest_ring).min()?.max_fragment();
        let room = room - if rails.len() > 1 { SEQUENCE_BYTES as u32 } else { 0 };
        Some(BtlAttr {
            latency: LATENCY,
            bandwidth: rails.iter().map(|rail| rail.path.bandwidth).sum(),
            max_fragment: (room.min(own.fragment_bytes.min(theirs.fragment_bytes).get()) as usize)
                .max(MIN_FRAGMENT),
            eager_limit: own.eager_limit.min(theirs.eager_limit).get() as usize,
            ..BtlAttr::default()
        })
    }

    /// The attributes for a peer whose node holds another plan. The peer must seem reachable, so
    /// that `connect` is called and can name the mismatch.
    pub fn attr_for_other_plan() -> BtlAttr {
        BtlAttr { latency: LATENCY, max_fragment: MIN_FRAGMENT, ..BtlAttr::default() }
    }

    /// The first SRIO rail to a peer that Hyperlink does not reach.
    fn distant_rail(&self, theirs: &Address, node: NodeId) -> Option<RailPlan> {
        // A rank's slot is its number, less the near ranks below it.
        let index = |rank: u32, among: &Address| {
            rank.checked_sub(among.near_nodes().map(|near| self.placement.below(near, rank)).sum())
        };
        let own = &self.address;
        let indices =
            (index(own.header.rank.get(), theirs)?, index(theirs.header.rank.get(), own)?);
        let (path, slots) = (srio_path(&self.plan, node)?, self.layout.distant);
        let distant = PathSlots {
            path,
            id: PathId::Srio(0),
            slots,
            relayed: None,
            staging: Staging::default(),
        };
        let rail = self.rail(theirs, distant, theirs.header.distant, indices)?;

        let (far_pool, far_arena) = (theirs.header.pool, BusAddress(theirs.header.arena.get()));
        let size = far_pool.size()?.min(own.header.pool.size()?);
        let is_worth_it = size > rail.size && far_pool.count() > 0 && own.header.pool.count() > 0;
        let SlotPair { tx_key, rx_key, .. } = rail.slots;
        let attr = PoolAttr { size, far_pool, far_arena, tx_key, rx_key };
        Some(RailPlan { pooled: is_worth_it.then_some(attr), ..rail })
    }

    /// One rail. `far` is the peer's array of slots for this path. `own_index` is this rank's slot
    /// in `far`, and `their_index` is the peer's slot in this rank's arrays.
    fn rail(
        &self,
        theirs: &Address,
        PathSlots { path, id, slots, relayed, staging }: PathSlots,
        far: Slots,
        (own_index, their_index): (u32, u32),
    ) -> Option<RailPlan> {
        let size = slots.inboxes.size()?.min(far.size()?);
        let memory = |offset| self.arena.slice(offset, size.slot_bytes());
        let far_arena = theirs.header.arena.get();
        far_arena.checked_add(self.arena.size() - 1)?;
        let locate = |offset| path.locate(BusAddress(far_arena), offset);

        let their_slot = far.offset(own_index)?;
        let (target, relay) = match relayed {
            Some(own_slots) => (own_slots.offset(their_index)?, Some(locate(their_slot))),
            None => (their_slot, None),
        };
        let outbox =
            if id == PathId::Local { their_slot } else { slots.outboxes.offset(their_index)? };
        let key = |from: &Header, to: &Header| {
            checksum(from.key.get(), [to.key.as_bytes(), &id.encode()].concat().as_slice())
        };
        let (own, theirs) = (&self.address.header, &theirs.header);
        let slots = SlotPair {
            outbox: MappedRange { local: memory(outbox)?, remote: locate(target) },
            inbox: memory(slots.inboxes.offset(their_index)?)?,
            tx_key: key(own, theirs),
            rx_key: key(theirs, own),
        };
        Some(RailPlan { path, size, slots, relay, staging: staging.nth(their_index), pooled: None })
    }
}
