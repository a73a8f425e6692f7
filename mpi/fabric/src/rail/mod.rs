//! A rail: a reliable ring in each direction between two ranks, over one path.
//!
//! Each end has two *slots* of DMA memory. The sender writes fragments into its *outbox*, and
//! copies them to the same offsets in the peer's *inbox*. Each end only writes remotely and polls
//! locally, except on a diagonal, whose receiver reads from the relay.
//!
//! ```text
//! rank A                                  rank B
//! outbox: control block, fence, ring ---> inbox
//! inbox                              <--- outbox: control block, fence, ring
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `slot.rs` | The layout of a slot |
//! | `ring.rs` | Copies fragments from outbox to inbox |
//! | `control.rs` | The control block, which carries credits and acknowledgements |
//! | `retransmit.rs`, `backoff.rs` | The link check: detects losses, and sends fragments again |
//! | `reroute.rs` | Moves the rail to another path |
//! | `pool.rs` | Larger rings on demand, in jobs with many ranks |
//! | `rdma.rs` | Whether the rail may carry RDMA |
//! | `fence.rs`, `sentinel.rs` | The evidence that RDMA writes were delivered |
//! | `relay.rs` | RDMA across a diagonal |
//! | `order_test.rs` | The self-test of write order |
//! | `wake.rs` | Interrupts a peer that sleeps |

mod backoff;
mod control;
mod fence;
mod order_test;
mod pool;
mod rdma;
mod relay;
mod reroute;
mod retransmit;
mod ring;
mod sentinel;
mod slot;
mod wake;

use alloc::boxed::Box;

use k2mpi_btl::ring::Garbled;
use k2mpi_bus::{Bus, BusAddress};

use self::control::ControlChannel;
pub use self::fence::{FAILED, Fence, FenceCheck, Fences, PASSED};
use self::pool::PooledRings;
pub use self::pool::{Pool, PoolAttr};
pub use self::relay::Staging;
use self::reroute::Rerouting;
pub use self::reroute::TunnelOffer;
use self::retransmit::{Recovery, Retransmit};
use self::ring::{InlineReceive, InlineSend, PollError, SendRing};
pub use self::ring::{Payload, ReceiveRing, Received};
pub use self::slot::{RingSize, RingSlots, SLOT_HEADER_BYTES, SlotPair, Slots};
use self::wake::{SleepWatch, Waker};
use crate::path::{Engines, Evidence, Path, PathError, Route};

/// What all of a rank's rails share.
pub struct Common<B> {
    pub engines: Engines<B>,
    pub pool: Pool,
    /// Whether some peer's writes arrive out of order. A late one could then hit a pooled ring that
    /// has passed to another peer.
    pub has_reordering: bool,
}

/// What wire-up has worked out for one rail.
#[derive(Clone, Copy, Debug)]
pub struct RailPlan {
    pub path: Path,
    pub size: RingSize,
    pub slots: SlotPair,
    /// For a diagonal, the address in the relay from which the inbox is filled.
    pub relay: Option<BusAddress>,
    /// For a diagonal, where in the relay this rank stages its RDMA.
    pub staging: Staging,
    pub pooled: Option<PoolAttr>,
}

pub struct Rail {
    pub path: Path,
    pub tx: SendRing,
    pub rx: ReceiveRing,
    control: ControlChannel,
    pooled: Option<Box<PooledRings>>,
    /// The path's [state](Path::state) at the last link check, or why it was unusable.
    health: Result<u32, PathError>,
    /// An error met since then. The rail is out of use until the next link check handles it.
    pending_error: Option<PathError>,
    recovery: Box<Recovery>,
    pub rerouting: Box<Rerouting>,
    pub fences: Box<Fences>,
    pub staging: Staging,
    /// Whether the rank has the EDMA channels and the relay space that RDMA needs on this path.
    pub is_equipped: bool,
    /// Whether every packet of its RDMA is answered, so that their order does not matter.
    is_answered: bool,
    sleep_watch: SleepWatch,
    waker: Option<Box<Waker>>,
}

impl Rail {
    pub fn new(plan: &RailPlan, engines: &Engines<impl Bus>) -> Self {
        let RailPlan { path, size, slots, relay, staging, pooled } = *plan;
        let (planned, mut path) = (path.route, path.with_coherence(&engines.bus));
        path.route = path.hardware_route(planned, engines).unwrap_or(planned);
        Self {
            path,
            tx: SendRing::new(slots.outbox, size, slots.tx_key),
            rx: ReceiveRing::new(slots.inbox, relay, size, slots.rx_key),
            control: ControlChannel::new(slots, relay),
            pooled: pooled.map(|attr| Box::new(PooledRings::new(attr))),
            health: path.state(engines),
            pending_error: None,
            recovery: Box::default(),
            rerouting: Box::new(Rerouting::new(planned)),
            fences: Box::new(Fences::new(slots, relay, size.sentinel_bytes())),
            staging,
            is_equipped: match path.route {
                Route::Local => false,
                Route::Window { .. } => engines.has_groups(),
                Route::Relay { .. } => engines.has_groups() && staging.is_usable(),
                Route::Srio { .. } | Route::Tunnel { .. } => true,
            },
            is_answered: path.evidence(engines) == Evidence::Responses,
            sleep_watch: SleepWatch::none(),
            waker: None,
        }
    }

    /// Why the last link check found the rail unusable, if it did.
    pub fn error(&self) -> Option<PathError> {
        self.health.err()
    }

    pub fn is_usable(&self) -> bool {
        self.health.is_ok() && self.pending_error.is_none()
    }

    /// Whether an error is waiting for a link check.
    pub fn has_error(&self) -> bool {
        self.pending_error.is_some()
    }

    /// Takes the rail out of use until the next link check.
    pub fn report_error(&mut self, error: PathError) {
        if self.health.is_ok() {
            self.pending_error.get_or_insert(error);
        }
    }

    /// The longest fragment that the active send ring takes. It first switches to a pooled ring if
    /// the peer has granted one.
    pub fn max_fragment(&mut self, common: &mut Common<impl Bus>) -> u32 {
        if self.pooled.as_ref().is_some_and(|pooled| pooled.is_waiting()) {
            self.read_control(common);
            if let Some(pooled) = &mut self.pooled {
                pooled.accept_grant(&mut self.tx, &self.control, &common.pool);
            }
        }
        self.active_tx().max_fragment()
    }

    /// Reserves `len` bytes in the outbox, at most [`Self::max_fragment`]. `None` if credits are
    /// short.
    #[inline]
    pub fn reserve(&mut self, len: usize, common: &mut Common<impl Bus>) -> Option<&mut [u8]> {
        if let Some(pooled) =
            self.pooled.as_mut().filter(|_| len >= self.tx.max_fragment() as usize)
        {
            pooled.request(&mut self.control, &mut common.pool);
        }
        if !self.active_tx().has_room(len) {
            self.read_control(common);
        }
        self.active_tx().reserve(len)
    }

    /// Whether the active send ring is large enough for a fragment of `len` bytes.
    #[inline]
    pub fn fits(&mut self, len: usize) -> bool {
        len <= self.active_tx().max_fragment() as usize
    }

    #[inline]
    pub fn commit(&mut self, payload: Payload<'_>, engines: &mut Engines<impl Bus>) {
        self.active_tx().publish(payload);
        self.flush(engines);
    }

    /// The fast path: sends a short fragment, unless others are queued. A fragment that meets an
    /// error counts as accepted, since it will be retransmitted.
    #[inline(always)]
    pub fn sendi(&mut self, fragment: InlineSend<'_>, engines: &mut Engines<impl Bus>) -> bool {
        if self.pooled_tx().is_some() || !self.is_usable() {
            return false;
        }
        self.tx.sendi(fragment, &self.path, engines).unwrap_or_else(|error| {
            self.pending_error = Some(error);
            true
        })
    }

    /// Sends the control block and the queued fragments, as far as the engines have room.
    #[inline]
    pub fn flush(&mut self, engines: &mut Engines<impl Bus>) {
        if self.has_wake_backlog() {
            self.flush_wake_backlog(engines);
        }
        if !self.is_usable() {
            return;
        }
        let must_wake = self.may_peer_sleep() && self.has_writes();
        let pooled_tx = self.pooled.as_mut().and_then(|pooled| pooled.tx_ring_mut());
        let flushed = (self.control.flush(&self.path, engines))
            .and_then(|()| self.tx.flush(&self.path, engines))
            .and_then(|()| pooled_tx.map_or(Ok(()), |ring| ring.flush(&self.path, engines)));
        self.pending_error = flushed.err();
        if must_wake {
            self.wake_peer(engines);
        }
    }

    /// Whether every fragment has been handed to the hardware.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.tx.is_flushed() && self.pooled_tx().is_none_or(SendRing::is_flushed)
    }

    /// Whether [`Self::flush`] has anything to do.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.has_writes() || self.has_wake_backlog()
    }

    #[inline]
    fn has_writes(&self) -> bool {
        self.control.is_due || !self.is_flushed()
    }

    /// Whether the next fragment has been announced, in [`Self::active_rx`].
    #[inline]
    pub fn poll(&mut self, common: &mut Common<impl Bus>) -> Result<bool, Garbled> {
        if matches!(self.path.route, Route::Relay { .. }) && !self.is_usable() {
            return Ok(false);
        }
        loop {
            let mut pooled_rx = self.pooled.as_mut().and_then(|pooled| pooled.active_rx_mut());
            pooled_rx
                .iter_mut()
                .filter(|_| common.has_reordering)
                .for_each(|ring| ring.copy_before_checking());
            let ring = pooled_rx.unwrap_or(&mut self.rx);
            match ring.poll(&self.path, &mut common.engines) {
                Ok(true) if ring.found_len() == 0 => self.switch_rings(common)?,
                Ok(found) => return Ok(found),
                Err(PollError::Garbled(garbled)) => return Err(garbled),
                Err(PollError::Path(error)) => {
                    self.report_error(error);
                    return Ok(false);
                }
            }
        }
    }

    /// The ring in which the next fragment arrives.
    #[inline]
    pub fn active_rx(&mut self) -> &mut ReceiveRing {
        self.pooled.as_mut().and_then(|pooled| pooled.active_rx_mut()).unwrap_or(&mut self.rx)
    }

    #[inline]
    pub fn fragment(&self) -> &[u8] {
        self.pooled.as_ref().and_then(|pooled| pooled.active_rx()).unwrap_or(&self.rx).fragment()
    }

    #[inline]
    pub fn release(&mut self, common: &mut Common<impl Bus>) {
        if let Some(pooled_rx) = self.pooled.as_mut().and_then(|pooled| pooled.active_rx_mut()) {
            let Some(credit) = pooled_rx.release() else { return };
            self.control.update().pool_credit = credit.into();
            self.flush(&mut common.engines);
        } else if let Some(credit) = self.rx.release() {
            self.return_credit(credit, common);
        }
    }

    /// The fast path: takes the next fragment if it is the short one expected. The caller must
    /// [return](Self::return_credit) any credit.
    #[inline(always)]
    pub fn try_receive(&mut self, expected: InlineReceive<'_>, bus: &impl Bus) -> Option<Received> {
        if self.pooled.as_ref().is_some_and(|pooled| pooled.active_rx().is_some()) {
            return None;
        }
        self.rx.try_receive(expected, &self.path, bus)
    }

    /// Sends a credit for the rail's own receive ring.
    #[cold]
    pub fn return_credit(&mut self, credit: u32, common: &mut Common<impl Bus>) {
        self.control.update().credit = credit.into();
        if self.pooled.is_some() {
            // A peer that sends this much may have requested a pooled ring. The grant can share
            // this write.
            self.read_control(common);
        }
        self.flush(&mut common.engines);
    }

    pub fn is_fetching(&self) -> bool {
        self.is_usable() && self.rx.is_fetching()
    }

    /// The sequence number below which the peer's fragments may be out of order, after a failover.
    pub fn reordered_below(&self) -> u32 {
        self.control.theirs.reordered_below.get()
    }

    pub fn announce_failover(&mut self, below: u32) {
        self.control.update().reordered_below = below.into();
    }

    /// The send ring from the pool, even if it only waits for its last credit.
    #[inline(always)]
    fn pooled_tx(&self) -> Option<&SendRing> {
        self.pooled.as_ref()?.tx_ring()
    }

    /// The ring for new fragments: the pooled one if it is in use, or else the rail's own.
    #[inline]
    fn active_tx(&mut self) -> &mut SendRing {
        self.pooled.as_mut().and_then(|pooled| pooled.active_tx()).unwrap_or(&mut self.tx)
    }

    /// Reads the peer's control block, and applies its credits and pool requests.
    pub fn read_control(&mut self, common: &mut Common<impl Bus>) {
        if matches!(self.path.route, Route::Relay { .. }) && !self.is_usable() {
            return;
        }
        if let Err(error) = self.control.refresh(&self.path, &common.engines) {
            return self.report_error(error);
        }
        // No credit may free ring space while a retransmission is in flight.
        if self.recovery.retransmit != Retransmit::Idle {
            return;
        }
        self.tx.accept(self.control.theirs.credit.get());
        if let Some(pooled) = &mut self.pooled {
            pooled.apply_control(&mut self.control, &mut common.pool);
        }
    }

    /// Consumes a switch marker, and moves between the rail's own ring and the pooled one.
    #[cold]
    fn switch_rings(&mut self, common: &mut Common<impl Bus>) -> Result<(), Garbled> {
        self.release(common);
        let switched =
            self.pooled.as_mut().is_some_and(|pooled| pooled.switch_rings(&mut self.control));
        self.flush(&mut common.engines);
        switched.then_some(()).ok_or(Garbled(0))
    }
}
