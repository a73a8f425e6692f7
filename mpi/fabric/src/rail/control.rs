//! The control block: the credits, acknowledgements and requests that one end of a rail sends the
//! other.
//!
//! A control block is state, not a message: each write replaces the last. So it needs no flow
//! control, and it may be lost, torn, overtaken or duplicated without harm. A request is a counter,
//! which the peer answers by copying its value.

use k2mpi_bus::{Bus, BusAddress};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::slot::{CONTROL, SlotPair, WAKE_WORDS, WithChecksum};
use crate::path::{Engines, MappedRange, Path, PathError};

/// In these comments the *writer* is the rank that sends this block.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ControlBlock {
    /// How much the writer has consumed from its receive ring.
    pub credit: U32,
    /// After a failover: the writer's fragments below this sequence number may be out of order.
    pub reordered_below: U32,
    /// Counts the writer's requests to retransmit everything that is uncredited.
    pub nacks: u8,
    /// Counts the writer's requests for a credit that covers all that has arrived.
    pub ack_request: u8,
    /// The last `ack_request` of the peer that `credit` answers.
    pub ack_reply: u8,
    /// The pooled inbox that the writer has granted.
    pub pool_slot: u8,
    /// The `pool_request` of the peer that the grant answers.
    pub pool_grant: U32,
    /// How much the writer has consumed from that pooled ring.
    pub pool_credit: U32,
    /// The serial number of the writer's request for a pooled ring. It is odd while the ring is
    /// wanted.
    pub pool_request: U32,
    /// The serial number of the last fence that the writer has received.
    pub fence_ack: U32,
    /// The outcome of that fence's check.
    pub fence_outcome: U32,
    /// 1 once the writer has closed its endpoint.
    pub is_closed: U32,
    /// Counts the writer's blocks, so that one which has been overtaken is ignored.
    pub serial: U32,
}

const _: () = assert!(CONTROL + size_of::<WithChecksum<ControlBlock>>() as u32 <= WAKE_WORDS.start);

/// Both control blocks of one rail.
pub struct ControlChannel {
    pub own: ControlBlock,
    /// The peer's block, as last read.
    pub theirs: ControlBlock,
    /// Whether `own` needs to be sent.
    pub is_due: bool,
    slots: SlotPair,
    relay: Option<BusAddress>,
}

impl ControlChannel {
    /// On a diagonal, the peer's block is read from the slot at `relay`.
    pub fn new(slots: SlotPair, relay: Option<BusAddress>) -> Self {
        let (own, theirs) = Default::default();
        Self { own, theirs, is_due: false, slots, relay }
    }

    /// This end's block, for changing. The next [`Self::flush`] sends it.
    pub fn update(&mut self) -> &mut ControlBlock {
        self.is_due = true;
        &mut self.own
    }

    /// Sends this end's block, if it is due and the engines have room.
    #[inline]
    pub fn flush(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<(), PathError> {
        if self.is_due {
            // Our reads of the fragments come before the credit that lets them be overwritten.
            engines.bus.order();
            self.own.serial.set(self.own.serial.get().wrapping_add(1));
            WithChecksum::store(self.slots.outbox, CONTROL, self.slots.tx_key, self.own);
            self.is_due = !path.push(engines, self.range())?;
        }
        Ok(())
    }

    /// Reads the peer's block. A torn or older one is ignored.
    pub fn refresh(&mut self, path: &Path, engines: &Engines<impl Bus>) -> Result<(), PathError> {
        let unverified = match self.relay {
            Some(relay) => WithChecksum::fetch(path, engines, relay + CONTROL)?,
            None => WithChecksum::load(path, &engines.bus, self.slots.inbox, CONTROL),
        };
        let last = self.theirs.serial.get();
        let is_newer =
            |block: &ControlBlock| block.serial.get().wrapping_sub(last).cast_signed() > 0;
        self.theirs = unverified.verify(self.slots.rx_key).filter(is_newer).unwrap_or(self.theirs);
        Ok(())
    }

    /// This end's block as it was last sent. Sending it again is harmless.
    pub fn range(&self) -> MappedRange {
        WithChecksum::<ControlBlock>::range(self.slots.outbox, CONTROL)
    }
}
