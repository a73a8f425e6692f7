//! Fences: questions that follow other writes in the same flow, and that the peer echoes in its note.
//!
//! Where a flow keeps its order, a fence that has landed shows that nothing before it is still on
//! its way. It does not show that all of that arrived, so it also names a [`FenceCheck`] for the peer to
//! make. A rail has one fence out at a time, and sends it again until it is answered.
//!
//! A *barrier* is a fence that is wanted for its echo alone. It shows that the remains of a failed
//! attempt can no longer land, and that the peer has not given this rank up.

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

/// A flow is taken to reorder once so many trials have failed. One may just have lost a write.
const ORDER_TESTS: u8 = 3;

/// What the peer looks at before it echoes a fence. The echo has the outcome.
#[derive(Clone)]
pub enum FenceCheck {
    /// Nothing. The outcome is [`PASSED`].
    Nothing,
    /// The marks of the trial of order.
    Order,
    /// The sentinels round some pieces.
    Sentinels(Batch),
    /// Some bytes of a buffer, in packed order. The outcome is their checksum.
    Bytes(Shape, Range<u32>),
}

/// The outcome of a check that finds all as it should be.
pub const PASSED: u32 = 1;

/// A fence as it is written. Only ranks of one job read it, and they are all little-endian.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct WireFence {
    serial: u32,
    /// 1 if the sender has found that its flow reorders.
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

/// The number of the first fence whose echo will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Drain(u64);

/// A fence of the peer's, and what its check found.
pub struct FenceAck {
    pub serial: u32,
    pub outcome: u32,
    /// Whether the peer's writes may land out of order.
    pub reorders: bool,
}

/// The fences of one rail, in both directions.
pub struct Fences {
    pub sentinels: Sentinels,
    order_test: OrderTest,
    slots: SlotPair,
    /// How many we have begun.
    serial: u64,
    pending: Option<PendingFence>,
    /// The last fence that has served as a barrier, and the last that is wanted as one.
    acked: u64,
    wanted: u64,
    /// The last fence of [`Self::begin`] that was answered, and its outcome.
    outcome: Option<(u64, u32)>,
    keeps_order: Option<bool>,
    wants_test: bool,
    failed_tests: u8,
}

struct PendingFence {
    check: FenceCheck,
    /// Whether its outcome is for the caller of [`Fences::begin`].
    is_for_caller: bool,
    is_due: bool,
    /// The last list that EDMA had been given. A fence could overtake the later sets of a list.
    after: DmaTicket,
    timeout: Backoff,
}

impl Fences {
    /// The fences in a rail's boxes, each of which ends in so many bytes for sentinels.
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

    /// Whether our writes land in order, once that is known.
    pub fn keeps_order(&self) -> Option<bool> {
        self.keeps_order
    }

    /// Has that found out, and says whether this is the first request.
    pub fn request_test(&mut self) -> bool {
        !core::mem::replace(&mut self.wants_test, true)
    }

    /// Whether that has been requested.
    pub fn wants_test(&self) -> bool {
        self.wants_test
    }

    /// Whether it has, and there is no verdict yet.
    pub fn is_testing(&self) -> bool {
        self.wants_test && self.keeps_order.is_none()
    }

    /// A barrier behind all that has been sent so far.
    pub fn new_drain(&self) -> Drain {
        Drain(self.serial + 1)
    }

    /// Whether the peer has echoed a barrier. If not, it is sent.
    pub fn await_drain(&mut self, Drain(serial): Drain) -> bool {
        self.wanted = self.wanted.max(serial);
        self.acked >= serial
    }

    /// Whether no fence is out, so that one may begin.
    pub fn is_free(&self) -> bool {
        self.pending.is_none()
    }

    /// Whether the fence that is out has left.
    pub fn is_sent(&self) -> bool {
        self.pending.as_ref().is_some_and(|fence| !fence.is_due)
    }

    /// Whether its answer is so late that the peer must be computing, or the path broken.
    pub fn is_overdue(&self) -> bool {
        self.pending.as_ref().is_some_and(|fence| fence.timeout.has_expired())
    }

    /// Begins a fence, and gives its number. It leaves with [`Self::advance`].
    pub fn begin(&mut self, check: FenceCheck, engines: &Engines<impl Bus>) -> u64 {
        self.write(check, true, engines);
        self.serial
    }

    /// What the peer has found for that fence, once it has answered.
    pub fn outcome(&self, fence: u64) -> Option<u32> {
        self.outcome.filter(|&(serial, _)| serial == fence).map(|(_, outcome)| outcome)
    }

    /// Has the fence that is out sent again if its time is up, and says whether it is.
    pub fn time_out(&mut self, now: Duration) -> bool {
        let Some(fence) = &mut self.pending else { return false };
        let expires = fence.timeout.expires(now);
        fence.is_due |= expires;
        expires
    }

    /// Takes note that writes may have been lost.
    pub fn on_loss(&mut self) {
        self.failed_tests = 0;
        if let Some(fence) = &mut self.pending {
            (fence.is_due, fence.timeout) = (true, Backoff::default());
        }
    }

    /// Takes an answer from the peer's `block`, and sends what is due. If it `may_read_back`, it does
    /// not wait for a Hyperlink neighbour, but makes the check itself.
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
                // The CPU's writes are not tried, and so not trusted.
                Some(false) => self.keeps_order = Some(false),
            }
            self.order_test.sent = 0;
            let check =
                if self.keeps_order.is_none() { FenceCheck::Order } else { FenceCheck::Nothing };
            self.write(check, false, engines);
        }
        self.send(path, engines)
    }

    /// Makes the check of the peer's fence, if that is later than the one last `acked`.
    pub fn answer(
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

    /// Makes the check of the fence that is out, if that has landed in a Hyperlink neighbour.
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
        // A refused read may give junk, which can only make a check fail.
        Ok(match fence.check {
            FenceCheck::Order => Some(self.order_test.check_sent(path, engines)?.into()),
            FenceCheck::Sentinels(batch) => {
                Some(self.sentinels.read_back(batch, path, engines)?.into())
            }
            FenceCheck::Nothing | FenceCheck::Bytes(..) => None,
        })
    }

    /// Sends the fence that is due, if there is one and the engines have room.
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
        // A barrier needs a flow that keeps its order, or else a peer that knows that it does not.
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
