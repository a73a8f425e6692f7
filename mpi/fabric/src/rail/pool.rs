//! Full rings, lent to the distant peers that have much to send.
//!
//! A sender that fills a fragment of its small ring takes an outbox from its own pool and asks, in
//! its note, for an inbox from the receiver's. Until it gets one it goes on with the small ring,
//! so an empty pool slows a message and never stops it. An empty fragment in either ring tells the
//! receiver to go on in the other. A sender that falls quiet returns to the small ring, and
//! withdraws its request once all is credited; only then is the inbox lent again.

use alloc::vec::Vec;

use k2mpi_bus::BusAddress;

use super::control::ControlChannel;
use super::ring::{ReceiveRing, SendRing};
use super::slot::{RingSize, RingSlots, Slots};
use crate::DmaMemory;
use crate::path::MappedRange;

/// A loan ends after this many reviews without a long fragment.
const IDLE_CHECKS: u8 = 3;

/// A rank's spare boxes.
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

/// What two ranks have agreed about loans.
#[derive(Clone, Copy, Debug)]
pub struct PoolAttr {
    pub size: RingSize,
    /// The peer's pool, and the bus address of the arena that holds it.
    pub far_pool: Slots,
    pub far_arena: BusAddress,
    pub tx_key: u32,
    pub rx_key: u32,
}

/// The loans of one rail, in both directions.
pub struct PooledRings {
    attr: PoolAttr,
    tx: Option<PooledTx>,
    rx: Option<PooledRx>,
}

struct PooledTx {
    outbox: u8,
    /// Absent until the peer has answered.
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

    /// The borrowed ring, even if it is only waiting for its last credit.
    pub fn tx_ring(&self) -> Option<&SendRing> {
        self.tx.as_ref()?.ring.as_ref()
    }

    pub fn tx_ring_mut(&mut self) -> Option<&mut SendRing> {
        self.tx.as_mut()?.ring.as_mut()
    }

    /// The borrowed ring, if new fragments go there.
    pub fn active_tx(&mut self) -> Option<&mut SendRing> {
        self.tx.as_mut().filter(|pooled| pooled.is_in_use)?.ring.as_mut()
    }

    /// The lent ring, if the next fragment will appear there.
    pub fn active_rx(&self) -> Option<&ReceiveRing> {
        self.rx.as_ref().filter(|pooled| pooled.is_in_use).map(|pooled| &pooled.ring)
    }

    pub fn active_rx_mut(&mut self) -> Option<&mut ReceiveRing> {
        self.rx.as_mut().filter(|pooled| pooled.is_in_use).map(|pooled| &mut pooled.ring)
    }

    pub fn is_waiting(&self) -> bool {
        self.tx.as_ref().is_some_and(|pooled| pooled.ring.is_none())
    }

    /// Takes note that a fragment would have liked a full ring.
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

    /// Moves into the ring asked for, if the peer has lent it and `small` has room to say so.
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

    /// Acts on the peer's latest note.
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

    /// Follows the empty fragment just released to the other ring, and says whether there is one.
    pub fn switch_rings(&mut self, control: &mut ControlChannel) -> bool {
        let Some(pooled) = &mut self.rx else { return false };
        if pooled.is_in_use {
            control.update().pool_credit = pooled.ring.credit().into();
        }
        pooled.is_in_use = !pooled.is_in_use;
        true
    }

    /// Takes the next step towards giving back a ring that is no longer wanted.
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

/// Each loan has a key of its own, so that a box need not be cleared between two.
fn pooled_key(rail_key: u32, serial: u32) -> u32 {
    k2mpi_btl::ring::checksum(rail_key, &serial.to_le_bytes())
}

/// Publishes an empty fragment, if there is room.
fn publish_marker(ring: &mut SendRing) -> bool {
    let has_room = ring.has_room(0);
    if has_room {
        ring.publish();
    }
    has_room
}
