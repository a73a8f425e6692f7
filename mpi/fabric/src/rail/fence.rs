//! Fences, which fetch the evidence that RDMA writes were delivered. They are unrelated to
//! `MPI_Win_fence`.
//!
//! A fence is a small record that follows other writes on the same path. If the path keeps writes
//! in order, a fence's arrival shows that nothing before it is still in flight. It does not show
//! that nothing was lost, so the fence also names a [`FenceCheck`] for the receiver to make.
//!
//! ```text
//! sender                                       receiver
//!   |== RDMA writes ===============================>|
//!   |-- fence: serial, check ---------------------->|  makes the check
//!   |<- control block: fence_ack, fence_outcome ----|
//! ```
//!
//! A rail has one fence outstanding at a time, and resends it until it is acknowledged. Over
//! Hyperlink the sender can instead read the fence back through the window and make the check
//! itself, so a one-sided put completes without the target's CPU.
//!
//! Some fences also have the receiver act: map a buffer segment, mark its buffer, or fetch a batch
//! from a relay. The last two write to the buffer, which must not happen late, once the bytes have
//! gone by another rail. So each fence carries the number of such *failovers*, and one that has an
//! old number is refused.
//!
//! A *drain* is a fence that is sent only for its acknowledgement, after a loss. That shows that no
//! write of the failed attempt can still arrive, and that the peer has not closed its endpoint.

use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::segments::SegmentRequest;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::backoff::Backoff;
use super::control::ControlBlock;
use super::order_test::{self, OrderTest};
use super::relay::Fetch;
use super::sentinel::{Batch, Sentinels};
use super::slot::{FENCE, FENCE_SOURCES, SlotPair, WithChecksum};
use crate::path::{
    DmaTicket, Engines, HAS_TUNNELS, MappedRange, Path, PathError, Route, Shape, Stamp,
    edma_reaches,
};

/// A path counts as reordering after this many failed tests. One failure could be a lost write.
const ORDER_TESTS: u8 = 3;

/// What the receiver checks before it acknowledges a fence.
#[derive(Clone)]
pub enum FenceCheck {
    /// Nothing. The outcome is [`PASSED`].
    Nothing,
    /// That the order test's marks arrived in order.
    Order,
    /// That all the sentinels of a batch arrived.
    Sentinels(Batch),
    /// The same in the relay, whose arena holds some `bytes` of `target` at the offset `staged`.
    /// The receiver then fetches those.
    Relayed { batch: Batch, staged: u32, target: Shape, bytes: Range<u32> },
    /// Some bytes of a buffer, in packed order. The outcome is their checksum.
    Bytes(Shape, Range<u32>),
    /// That the marks in some `bytes` of `target` are gone. The outcome is the checksum of what lies
    /// outside whole blocks. The receiver then marks the bytes that are to come `next`.
    Marks { target: Shape, bytes: Range<u32>, next: Range<u32> },
}

impl FenceCheck {
    /// Whether it has the receiver write to a buffer.
    pub fn writes(&self) -> bool {
        matches!(self, Self::Relayed { .. } | Self::Marks { .. })
    }
}

/// The outcome of a check that succeeds, and of one that fails or is refused.
pub const PASSED: u32 = 1;
pub const FAILED: u32 = 0;

/// A fence from the peer.
#[derive(Clone)]
pub struct Fence {
    pub serial: u32,
    /// Whether the peer's writes on this path may arrive out of order.
    pub reorders: bool,
    pub failovers: u16,
    pub check: FenceCheck,
    /// To be granted before the fence is acknowledged.
    pub segment: Option<SegmentRequest>,
}

/// A fence as it lies in memory. Only ranks of one job read it, and they are all little-endian.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WireFence {
    serial: u32,
    reorders: u8,
    check: u8,
    failovers: u16,
    shape: Shape,
    numbers: [u32; 5],
    /// The request's base, with its index in the low byte, and its serial number; or zeros.
    segment: [u32; 2],
}

impl WireFence {
    fn new(fence: &Fence) -> Self {
        let none = Shape::new_zeroed();
        let (check, shape, numbers) = match fence.check {
            FenceCheck::Nothing => (0, none, [0; 5]),
            FenceCheck::Order => (1, none, [0; 5]),
            FenceCheck::Sentinels(batch) => (2, none, [0, 0, batch.number, batch.chunks, 0]),
            FenceCheck::Relayed { batch, staged, target, ref bytes } => {
                (3, target, [bytes.start, bytes.end, batch.number, batch.chunks, staged])
            }
            FenceCheck::Bytes(shape, ref bytes) => (4, shape, [bytes.start, bytes.end, 0, 0, 0]),
            FenceCheck::Marks { target, ref bytes, ref next } => {
                (5, target, [bytes.start, bytes.end, next.start, next.end, 0])
            }
        };
        let segment =
            fence.segment.map_or([0; 2], |it| [it.base.0 | u32::from(it.index), it.serial]);
        let Fence { serial, reorders, failovers, .. } = *fence;
        Self { serial, reorders: reorders.into(), check, failovers, shape, numbers, segment }
    }

    fn decode(self) -> Fence {
        let Self { serial, failovers, shape: target, segment: [place, number], .. } = self;
        let [start, end, third, fourth, staged] = self.numbers;
        let (bytes, batch) = (start..end, Batch { number: third, chunks: fourth });
        let check = match self.check {
            0 => FenceCheck::Nothing,
            1 => FenceCheck::Order,
            2 => FenceCheck::Sentinels(batch),
            3 => FenceCheck::Relayed { batch, staged, target, bytes },
            4 => FenceCheck::Bytes(target, bytes),
            _ => FenceCheck::Marks { target, bytes, next: third..fourth },
        };
        let request =
            SegmentRequest { index: place as u8, base: BusAddress(place & !0xFF), serial: number };
        let segment = (place != 0).then_some(request);
        Fence { serial, reorders: self.reorders != 0, failovers, check, segment }
    }
}

/// A drain, as the serial number of the first fence whose acknowledgement completes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Drain(u64);

/// The fences of one rail, in both directions.
pub struct Fences {
    pub sentinels: Sentinels,
    order_test: OrderTest,
    slots: SlotPair,
    /// On a diagonal, the peer's slot in the relay.
    relay: Option<BusAddress>,
    /// The batch that is being fetched from there.
    pub(super) fetch: Option<Fetch>,
    /// The failovers that have made earlier fences to the peer void.
    pub(super) failovers: u16,
    /// The serial number of this end's latest fence.
    serial: u64,
    pending: Option<PendingFence>,
    /// The last fence whose acknowledgement counts as a drain.
    acked: u64,
    /// The highest serial number for which a drain is waiting.
    wanted: u64,
    /// The last completed fence from [`Self::begin`], and its outcome.
    outcome: Option<(u64, u32)>,
    /// Whether this end's writes arrive in order, once the order test has a result.
    pub keeps_order: Option<bool>,
    /// Whether the order test has been requested.
    pub wants_test: bool,
    failed_tests: u8,
    /// Set when a fence is sent, until the rail has seen to waking the peer.
    pub has_sent: bool,
}

struct PendingFence {
    check: FenceCheck,
    /// Whether [`Fences::begin`] made it. If not, it is a drain or an order test.
    is_for_caller: bool,
    /// Whether it carries a request for a segment.
    needs_peer: bool,
    /// Whether it needs to be sent, or sent again.
    is_due: bool,
    /// The last EDMA list before it. That must end first, or the fence could overtake part of it.
    after: DmaTicket,
    timeout: Backoff,
}

impl Fences {
    /// The last `sentinel_bytes` of each slot hold the sentinels.
    pub fn new(slots: SlotPair, relay: Option<BusAddress>, sentinel_bytes: u32) -> Self {
        Self {
            sentinels: Sentinels::new(slots, relay, sentinel_bytes),
            order_test: OrderTest { slots, sent: 0 },
            slots,
            relay,
            fetch: None,
            failovers: 0,
            serial: 0,
            pending: None,
            acked: 0,
            wanted: 0,
            outcome: None,
            keeps_order: None,
            wants_test: false,
            failed_tests: 0,
            has_sent: false,
        }
    }

    /// This end's checksum key, which also names the rail.
    pub fn key(&self) -> u32 {
        self.slots.tx_key
    }

    pub fn peer_key(&self) -> u32 {
        self.slots.rx_key
    }

    /// The stamp for what a tunnel is given from now on.
    pub fn stamp(&self) -> Stamp {
        Stamp { fence: self.serial as u32, failovers: self.failovers }
    }

    /// The rail has another path, whose order has yet to be tested. Stamps keep that of a tunnel.
    pub fn forget_order(&mut self, is_tunnel: bool) {
        (self.keeps_order, self.order_test.sent) = (is_tunnel.then_some(true), 0);
    }

    /// Requests the order test, and returns whether this is the first request.
    pub fn request_test(&mut self) -> bool {
        !core::mem::replace(&mut self.wants_test, true)
    }

    /// Whether the order test has been requested, and has no result yet.
    pub fn is_testing(&self) -> bool {
        self.wants_test && self.keeps_order.is_none()
    }

    /// A drain of everything that has been sent so far.
    pub fn new_drain(&self) -> Drain {
        Drain(self.serial + 1)
    }

    /// Whether a drain is complete. If not, [`Self::advance`] will send a fence for it.
    pub fn await_drain(&mut self, Drain(serial): Drain) -> bool {
        self.wanted = self.wanted.max(serial);
        self.acked >= serial
    }

    /// Whether no fence is outstanding, so that one may begin.
    pub fn is_free(&self) -> bool {
        self.pending.is_none()
    }

    /// Whether the outstanding fence has been sent.
    pub fn is_sent(&self) -> bool {
        self.pending.as_ref().is_some_and(|fence| !fence.is_due)
    }

    /// Whether its acknowledgement is so late that the peer must be computing, or the path broken.
    pub fn is_overdue(&self) -> bool {
        self.pending.as_ref().is_some_and(|fence| fence.timeout.has_expired())
    }

    /// Whether the outstanding fence could yet make the peer write to a buffer.
    pub fn may_still_write(&self) -> bool {
        self.pending.as_ref().is_some_and(|fence| fence.check.writes())
    }

    /// Begins a fence, and returns its serial number. [`Self::advance`] sends it.
    pub fn begin(
        &mut self,
        check: FenceCheck,
        segment: Option<SegmentRequest>,
        engines: &Engines<impl Bus>,
    ) -> u64 {
        self.write(check, segment, true, engines);
        self.serial
    }

    /// The outcome of the fence with this serial number, once it is known.
    pub fn outcome(&self, fence: u64) -> Option<u32> {
        self.outcome.filter(|&(serial, _)| serial == fence).map(|(_, outcome)| outcome)
    }

    /// Returns whether the outstanding fence has timed out, and if so marks it to be sent again.
    pub fn time_out(&mut self, now: Duration) -> bool {
        let Some(fence) = &mut self.pending else { return false };
        let expires = fence.timeout.expires(now);
        fence.is_due |= expires;
        expires
    }

    /// Writes may have been lost: resends the outstanding fence, and forgets failed order tests.
    pub fn on_loss(&mut self) {
        self.failed_tests = 0;
        if let Some(fence) = &mut self.pending {
            (fence.is_due, fence.timeout) = (true, Backoff::default());
        }
    }

    /// Completes the outstanding fence if the peer's control `block` acknowledges it, or if it
    /// `may_read_back` and can. Then sends whichever fence is due.
    pub fn advance(
        &mut self,
        block: &ControlBlock,
        may_read_back: bool,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<(), PathError> {
        if block.fence_ack.get() == self.serial as u32 {
            self.complete(block.fence_outcome.get(), true);
        }
        if may_read_back && let Some(outcome) = self.read_back(path, engines)? {
            self.complete(outcome, false);
        }
        if self.is_free() && (self.wanted > self.acked || self.is_testing()) {
            match edma_reaches(path, engines)? {
                None => return Ok(()),
                Some(true) => {}
                // Without EDMA the order test cannot run, so assume the worst.
                Some(false) => self.keeps_order = Some(false),
            }
            self.order_test.sent = 0;
            let check =
                if self.keeps_order.is_none() { FenceCheck::Order } else { FenceCheck::Nothing };
            self.write(check, None, false, engines);
        }
        self.send(path, engines)
    }

    /// The peer's fence, if that is newer than the last one `acked`.
    pub fn receive(
        &self,
        acked: u32,
        path: &Path,
        engines: &Engines<impl Bus>,
    ) -> Result<Option<Fence>, PathError> {
        let is_new = |serial: u32| serial.wrapping_sub(acked).cast_signed() > 0;
        let record = match self.relay {
            // A read through the window is slow, so look at the serial number first.
            Some(slot) if !is_new(path.read_word(engines, slot + FENCE)?) => return Ok(None),
            Some(slot) => WithChecksum::<WireFence>::fetch(path, engines, slot + FENCE)?,
            None => WithChecksum::load(path, &engines.bus, self.slots.inbox, FENCE),
        };
        let record = Some(record).filter(|it| is_new(it.unverified().serial));
        Ok(record.and_then(|it| it.verify(self.slots.rx_key)).map(WireFence::decode))
    }

    /// Whether the marks of the peer's order test arrived in order. Their fence must have arrived.
    pub fn check_order(&self, path: &Path, engines: &Engines<impl Bus>) -> Result<bool, PathError> {
        match self.relay {
            Some(slot) => order_test::check_remote((slot, self.slots.rx_key), path, engines),
            None => Ok(self.order_test.check_received(path, &engines.bus)),
        }
    }

    /// Makes the outstanding fence's check through the window, once the fence is in the Hyperlink
    /// neighbour's memory. A drain cannot complete this way: it needs the peer's consent.
    pub fn read_back(
        &self,
        path: &Path,
        engines: &Engines<impl Bus>,
    ) -> Result<Option<u32>, PathError> {
        let Some(fence) = self.pending.as_ref().filter(|fence| !fence.is_due) else {
            return Ok(None);
        };
        let is_drain = !fence.is_for_caller && self.wanted > self.acked;
        if is_drain || fence.needs_peer || !matches!(path.route, Route::Window { .. }) {
            return Ok(None);
        }
        let arrived =
            WithChecksum::<WireFence>::fetch(path, engines, self.slots.outbox.remote + FENCE)?;
        if arrived.verify(self.slots.tx_key).is_none_or(|it| it.serial != self.serial as u32) {
            return Ok(None);
        }
        // A failed read may return junk, which can only make a check fail.
        Ok(match fence.check {
            FenceCheck::Order => {
                let slot = (self.slots.outbox.remote, self.slots.tx_key);
                Some(order_test::check_remote(slot, path, engines)?.into())
            }
            FenceCheck::Sentinels(batch) => {
                Some(self.sentinels.read_back(batch, path, engines)?.into())
            }
            _ => None,
        })
    }

    /// Sends the outstanding fence, if it is due and the engines have room.
    pub fn send(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<(), PathError> {
        // Each new fence comes here before any write that follows it.
        if let (true, Route::Tunnel { key, .. }) = (HAS_TUNNELS, path.route) {
            engines.tunnels.open[&key].stamp = self.stamp();
        }
        let source = WithChecksum::<WireFence>::range(self.slots.outbox, self.source()).local;
        let Some(fence) = self.pending.as_mut().filter(|fence| fence.is_due) else { return Ok(()) };
        let by_dma = path.is_hyperlink() && engines.reaches(path) != Some(false);
        if by_dma && !engines.have_ended_up_to(fence.after)
            || matches!(fence.check, FenceCheck::Order)
                && !self.order_test.send_marks(path, engines)?
        {
            return Ok(());
        }
        let range = MappedRange { local: source, remote: self.slots.outbox.remote + FENCE };
        fence.is_due = match by_dma {
            true => path.push_by_dma(engines, &[range])?.is_none(),
            false => !path.push(engines, range)?,
        };
        self.has_sent |= !fence.is_due;
        Ok(())
    }

    fn source(&self) -> u32 {
        FENCE_SOURCES[self.serial as usize % 2]
    }

    fn write(
        &mut self,
        check: FenceCheck,
        segment: Option<SegmentRequest>,
        is_for_caller: bool,
        engines: &Engines<impl Bus>,
    ) {
        debug_assert!(self.is_free());
        self.serial += 1;
        let (serial, reorders) = (self.serial as u32, self.keeps_order == Some(false));
        let fence = Fence { serial, reorders, failovers: self.failovers, check, segment };
        let record = WireFence::new(&fence);
        WithChecksum::store(self.slots.outbox, self.source(), self.slots.tx_key, record);
        self.pending = Some(PendingFence {
            check: fence.check,
            is_for_caller,
            needs_peer: segment.is_some(),
            is_due: true,
            after: engines.last_dma(),
            timeout: Backoff::default(),
        });
    }

    fn complete(&mut self, outcome: u32, is_ack: bool) {
        let Some(fence) = self.pending.take() else { return };
        // A fence drains a path only if the path keeps order, or if the peer has been told that it
        // does not.
        let mut is_drain = self.keeps_order.is_some();
        if fence.is_for_caller {
            self.outcome = Some((self.serial, outcome));
        } else if matches!(fence.check, FenceCheck::Order) {
            is_drain = outcome == PASSED;
            self.failed_tests += u8::from(!is_drain);
            self.keeps_order = (is_drain || self.failed_tests == ORDER_TESTS).then_some(is_drain);
        }
        if is_ack && is_drain {
            self.acked = self.serial;
        }
    }
}
