//! Pooled rings: full-size rings that distant peers get on demand.
//!
//! In a large job each distant peer has only a small ring. A sender that fills a whole fragment of
//! that ring takes an outbox from its own pool, and requests an inbox from the receiver's. It keeps
//! using the small ring meanwhile, so an empty pool slows a message but never blocks it.
//!
//! ```text
//! sender                                          receiver
//!   |-- control: pool_request (odd) ---------------->|  takes an inbox from its pool
//!   |<- control: pool_grant, pool_slot --------------|
//!   |-- small ring: switch marker ------------------>|  polls the pooled ring
//!   |== pooled ring: fragments =====================>|
//!   |-- pooled ring: switch marker, once idle ------>|  polls the small ring
//!   |<- control: pool_credit, for everything --------|
//!   |-- control: pool_request (even) --------------->|  returns the inbox to its pool
//! ```
//!
//! A *switch marker* is an empty fragment.

use alloc::vec::Vec;

use k2mpi_bus::BusAddress;

use super::control::ControlChannel;
use super::ring::{ReceiveRing, SendRing};
use super::slot::{RingSize, RingSlots, Slots};
use crate::DmaMemory;
use crate::path::MappedRange;

/// A sender releases its pooled ring after this many link checks with no long fragment.
const IDLE_CHECKS: u8 = 3;

/// A rank's pooled slots, which all of its rails share.
pub struct Pool {
    arena: DmaMemory,
    slots: RingSlots,
    free_inboxes: Vec<u8>,
    free_outboxes: Vec<u8>,
}

impl Pool {
    pub fn new(arena: DmaMemory, slots: RingSlots) -> Self {
        let all: Vec<_> = (0..slots.inboxes.count() as u8).collect();
        Self { arena, slots, free_inboxes: all.clone(), free_outboxes: all }
    }

    fn memory(&self, slots: Slots, index: u8, size: RingSize) -> DmaMemory {
        let offset = slots.offset(index.into());
        offset.and_then(|at| self.arena.slice(at, size.slot_bytes())).expect("the pool is leased")
    }
}

/// What wire-up has worked out for the pooled rings of one rail.
#[derive(Clone, Copy, Debug)]
pub struct PoolAttr {
    pub size: RingSize,
    /// The peer's pool, and the bus address of the arena that holds it.
    pub far_pool: Slots,
    pub far_arena: BusAddress,
    pub tx_key: u32,
    pub rx_key: u32,
}

/// The pooled rings that one rail holds: at most one in each direction.
pub struct PooledRings {
    attr: PoolAttr,
    tx: Option<PooledTx>,
    rx: Option<PooledRx>,
}

struct PooledTx {
    outbox: u8,
    /// Absent until the peer has granted an inbox.
    ring: Option<SendRing>,
    is_in_use: bool,
    idle_checks: u8,
}

struct PooledRx {
    inbox: u8,
    ring: ReceiveRing,
    is_in_use: bool,
}

impl PooledRings {
    pub fn new(attr: PoolAttr) -> Self {
        Self { attr, tx: None, rx: None }
    }

    /// The pooled send ring, even if it only waits for its last credit.
    pub fn tx_ring(&self) -> Option<&SendRing> {
        self.tx.as_ref()?.ring.as_ref()
    }

    pub fn tx_ring_mut(&mut self) -> Option<&mut SendRing> {
        self.tx.as_mut()?.ring.as_mut()
    }

    /// The pooled send ring, if new fragments go there.
    pub fn active_tx(&mut self) -> Option<&mut SendRing> {
        self.tx.as_mut().filter(|pooled| pooled.is_in_use)?.ring.as_mut()
    }

    /// The pooled receive ring, if the next fragment will arrive there.
    pub fn active_rx(&self) -> Option<&ReceiveRing> {
        self.rx.as_ref().filter(|pooled| pooled.is_in_use).map(|pooled| &pooled.ring)
    }

    pub fn active_rx_mut(&mut self) -> Option<&mut ReceiveRing> {
        self.rx.as_mut().filter(|pooled| pooled.is_in_use).map(|pooled| &mut pooled.ring)
    }

    /// Whether a request is waiting for its grant.
    pub fn is_waiting(&self) -> bool {
        self.tx.as_ref().is_some_and(|pooled| pooled.ring.is_none())
    }

    /// Requests a pooled ring for a long fragment, or keeps the present one from going idle.
    pub fn request(&mut self, control: &mut ControlChannel, pool: &mut Pool) {
        match &mut self.tx {
            Some(pooled) => pooled.idle_checks = 0,
            None => {
                let Some(outbox) = pool.free_outboxes.pop() else { return };
                self.tx = Some(PooledTx { outbox, ring: None, is_in_use: false, idle_checks: 0 });
                next_serial(control);
            }
        }
    }

    /// Switches to the pooled ring, if the peer has granted it and `small` has room for the marker.
    pub fn accept_grant(&mut self, small: &mut SendRing, control: &ControlChannel, pool: &Pool) {
        let Some(pooled) = self.tx.as_mut().filter(|pooled| pooled.ring.is_none()) else { return };
        let PoolAttr { size, far_pool, far_arena, tx_key, .. } = self.attr;
        let (request, theirs) = (control.own.pool_request, &control.theirs);
        let Some(offset) = far_pool.offset(theirs.pool_slot.into()) else { return };
        if theirs.pool_grant == request && publish_marker(small) {
            let local = pool.memory(pool.slots.outboxes, pooled.outbox, size);
            let outbox = MappedRange { local, remote: far_arena + offset };
            pooled.ring = Some(SendRing::new(outbox, size, pooled_key(tx_key, request.get())));
            pooled.is_in_use = true;
        }
    }

    /// Applies the peer's control block: takes its credit, and grants or reclaims an inbox.
    pub fn apply_control(&mut self, control: &mut ControlChannel, pool: &mut Pool) {
        if let Some(ring) = self.tx_ring_mut() {
            ring.accept(control.theirs.pool_credit.get());
        }
        let request = control.theirs.pool_request;
        if request == control.own.pool_grant {
            return;
        }
        pool.free_inboxes.extend(self.rx.take().map(|pooled| pooled.inbox));
        if request.get() % 2 == 1
            && let Some(inbox) = pool.free_inboxes.pop()
        {
            let (size, key) = (self.attr.size, pooled_key(self.attr.rx_key, request.get()));
            let ring =
                ReceiveRing::new(pool.memory(pool.slots.inboxes, inbox, size), None, size, key);
            self.rx = Some(PooledRx { inbox, ring, is_in_use: false });
            let block = control.update();
            (block.pool_grant, block.pool_slot, block.pool_credit) = (request, inbox, 0.into());
        }
    }

    /// Switches receive rings after a marker. Returns false if there is no pooled ring.
    pub fn switch_rings(&mut self, control: &mut ControlChannel) -> bool {
        let Some(pooled) = &mut self.rx else { return false };
        if pooled.is_in_use {
            control.update().pool_credit = pooled.ring.credit().into();
        }
        pooled.is_in_use = !pooled.is_in_use;
        true
    }

    /// Takes the next step in releasing an idle send ring. Each link check calls this.
    pub fn release_if_idle(&mut self, control: &mut ControlChannel, pool: &mut Pool) {
        let Some(pooled) = &mut self.tx else { return };
        pooled.idle_checks = pooled.idle_checks.saturating_add(1);
        let is_quiet = pooled.idle_checks >= IDLE_CHECKS;
        let is_over = match &mut pooled.ring {
            None => is_quiet,
            Some(ring) if pooled.is_in_use => {
                pooled.is_in_use = !(is_quiet && publish_marker(ring));
                false
            }
            Some(ring) => ring.is_credited(),
        };
        if is_over {
            pool.free_outboxes.push(pooled.outbox);
            self.tx = None;
            next_serial(control);
        }
    }
}

fn next_serial(control: &mut ControlChannel) {
    let request = &mut control.update().pool_request;
    request.set(request.get().wrapping_add(1));
}

/// Each grant has its own checksum key, so a slot need not be cleared between two users.
fn pooled_key(rail_key: u32, serial: u32) -> u32 {
    k2mpi_btl::ring::checksum(rail_key, &serial.to_le_bytes())
}

/// Publishes a switch marker, and returns whether there was room.
fn publish_marker(ring: &mut SendRing) -> bool {
    let has_room = ring.has_room(0);
    if has_room {
        ring.publish((0, &[]));
    }
    has_room
}
