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
//! A *drain* is a fence that is sent only for its acknowledgement, after a loss. That shows that no
//! write of the failed attempt can still arrive, and that the peer has not closed its endpoint.

use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::Bus;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::backoff::Backoff;
use super::control::ControlBlock;
use super::order_test::OrderTest;
use super::sentinel::{Batch, Sentinels};
use super::slot::{FENCE, FENCE_SOURCES, SlotPair, WithChecksum};
use crate::path::{DmaTicket, Engines, MappedRange, Path, PathError, Route, Shape, edma_reaches};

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
    /// Some bytes of a buffer, in packed order. The outcome is their checksum.
    Bytes(Shape, Range<u32>),
}

/// The outcome of a check that succeeds.
pub const PASSED: u32 = 1;

/// A fence as it lies in memory. Only ranks of one job read it, and they are all little-endian.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WireFence {
    serial: u32,
    /// 1 if the sender has found that this path reorders its writes.
    reorders: u16,
    check: u16,
    shape: Shape,
    numbers: [u32; 2],
}

impl WireFence {
    fn new(serial: u32, reorders: bool, check: &FenceCheck) -> Self {
        let none = Shape::new_zeroed();
        let (check, shape, numbers) = match *check {
            FenceCheck::Nothing => (0, none, [0; 2]),
            FenceCheck::Order => (1, none, [0; 2]),
            FenceCheck::Sentinels(Batch { number, chunks }) => (2, none, [number, chunks]),
            FenceCheck::Bytes(shape, Range { start, end }) => (3, shape, [start, end]),
        };
        Self { serial, reorders: reorders.into(), check, shape, numbers }
    }

    fn check(self) -> FenceCheck {
        let [first, second] = self.numbers;
        match self.check {
            0 => FenceCheck::Nothing,
            1 => FenceCheck::Order,
            2 => FenceCheck::Sentinels(Batch { number: first, chunks: second }),
            _ => FenceCheck::Bytes(self.shape, first..second),
        }
    }
}

/// A drain, as the serial number of the first fence whose acknowledgement completes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Drain(u64);

/// A fence from the peer, and the outcome of its check.
pub struct FenceAck {
    pub serial: u32,
    pub outcome: u32,
    /// Whether the peer's writes may arrive out of order.
    pub reorders: bool,
}

/// The fences of one rail, in both directions.
pub struct Fences {
    pub sentinels: Sentinels,
    order_test: OrderTest,
    slots: SlotPair,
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
}

struct PendingFence {
    check: FenceCheck,
    /// Whether [`Fences::begin`] made it. If not, it is a drain or an order test.
    is_for_caller: bool,
    /// Whether it needs to be sent, or sent again.
    is_due: bool,
    /// The last EDMA list before it. That must end first, or the fence could overtake part of it.
    after: DmaTicket,
    timeout: Backoff,
}

impl Fences {
    /// The last `sentinel_bytes` of each slot hold the sentinels.
    pub fn new(slots: SlotPair, sentinel_bytes: u32) -> Self {
        Self {
            sentinels: Sentinels::new(slots, sentinel_bytes),
            order_test: OrderTest { slots, sent: 0 },
            slots,
            serial: 0,
            pending: None,
            acked: 0,
            wanted: 0,
            outcome: None,
            keeps_order: None,
            wants_test: false,
            failed_tests: 0,
        }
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

    /// Begins a fence, and returns its serial number. [`Self::advance`] sends it.
    pub fn begin(&mut self, check: FenceCheck, engines: &Engines<impl Bus>) -> u64 {
        self.write(check, true, engines);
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
            self.write(check, false, engines);
        }
        self.send(path, engines)
    }

    /// Makes the check of the peer's fence, if that is newer than the last one `acked`. `sum_of`
    /// computes the checksum of part of a buffer.
    pub fn acknowledge(
        &self,
        acked: u32,
        path: &Path,
        bus: &impl Bus,
        sum_of: impl FnOnce(Shape, Range<u32>) -> u32,
    ) -> Option<FenceAck> {
        let record = WithChecksum::<WireFence>::load(path, bus, self.slots.inbox, FENCE)
            .verify(self.slots.rx_key);
        let record = record.filter(|it| it.serial.wrapping_sub(acked).cast_signed() > 0)?;
        let outcome = match record.check() {
            FenceCheck::Nothing => PASSED,
            FenceCheck::Order => self.order_test.check_received(path, bus).into(),
            FenceCheck::Sentinels(batch) => self.sentinels.have_arrived(batch, path, bus).into(),
            FenceCheck::Bytes(shape, bytes) => sum_of(shape, bytes),
        };
        Some(FenceAck { serial: record.serial, outcome, reorders: record.reorders != 0 })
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
        if is_drain || !matches!(path.route, Route::Window { .. }) {
            return Ok(None);
        }
        let arrived =
            WithChecksum::<WireFence>::fetch(path, engines, self.slots.outbox.remote + FENCE)?;
        if arrived.verify(self.slots.tx_key).is_none_or(|it| it.serial != self.serial as u32) {
            return Ok(None);
        }
        // A failed read may return junk, which can only make a check fail.
        Ok(match fence.check {
            FenceCheck::Order => Some(self.order_test.check_sent(path, engines)?.into()),
            FenceCheck::Sentinels(batch) => {
                Some(self.sentinels.read_back(batch, path, engines)?.into())
            }
            FenceCheck::Nothing | FenceCheck::Bytes(..) => None,
        })
    }

    /// Sends the outstanding fence, if it is due and the engines have room.
    pub fn send(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<(), PathError> {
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
        Ok(())
    }

    fn source(&self) -> u32 {
        FENCE_SOURCES[self.serial as usize % 2]
    }

    fn write(&mut self, check: FenceCheck, is_for_caller: bool, engines: &Engines<impl Bus>) {
        debug_assert!(self.is_free());
        self.serial += 1;
        let record = WireFence::new(self.serial as u32, self.keeps_order == Some(false), &check);
        WithChecksum::store(self.slots.outbox, self.source(), self.slots.tx_key, record);
        let (after, timeout) = (engines.last_dma(), Backoff::default());
        self.pending = Some(PendingFence { check, is_for_caller, is_due: true, after, timeout });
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
