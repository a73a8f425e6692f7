//! What the two ends of a rail tell each other beside the rings.
//!
//! A note is state, not a message: each supersedes the last. So it always has room, and may be
//! lost, torn, overtaken or sent twice.

use k2mpi_bus::{Bus, BusAddress};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::slot::{CONTROL, SlotPair, WithChecksum};
use crate::path::{Engines, MappedRange, Path, PathError};

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ControlBlock {
    /// How much the writer has taken from its ring.
    pub credit: U32,
    /// Fragments numbered below this may be out of order on the rail, because another has failed.
    pub reordered_below: U32,
    /// Counts the writer's requests that everything uncredited be sent again.
    pub nacks: u8,
    /// Counts its requests for a credit for all that has arrived.
    pub ack_request: u8,
    /// The last such request that `credit` answers.
    pub ack_reply: u8,
    /// The ring of its pool that the writer has lent,
    pub pool_slot: u8,
    /// the request that this answers,
    pub pool_grant: U32,
    /// and how much it has taken from that ring.
    pub pool_credit: U32,
    /// The serial number of the writer's own request for a ring: odd while it stands.
    pub pool_request: U32,
    /// The last fence that the writer has seen.
    pub fence_ack: U32,
    /// What that fence's check found.
    pub fence_outcome: U32,
    /// 1 once the writer has given the reader up for good.
    pub is_closed: U32,
    /// Counts its notes, so that one which has been overtaken is ignored.
    pub serial: U32,
}

/// The notes of one rail.
pub struct ControlChannel {
    pub own: ControlBlock,
    /// The peer's, as last read.
    pub theirs: ControlBlock,
    /// Whether ours has changed since it was sent.
    pub is_due: bool,
    slots: SlotPair,
    relay: Option<BusAddress>,
}

impl ControlChannel {
    /// The notes at the head of an outbox, and of an inbox that may be kept in a `relay`.
    pub fn new(slots: SlotPair, relay: Option<BusAddress>) -> Self {
        let (own, theirs) = Default::default();
        Self { own, theirs, is_due: false, slots, relay }
    }

    /// Our note, to be changed and sent.
    pub fn update(&mut self) -> &mut ControlBlock {
        self.is_due = true;
        &mut self.own
    }

    /// Sends ours, if it is due and the engines have room.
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

    /// Reads the peer's, unless it has written none or is writing one now.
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

    /// Ours as it was last sent. It does no harm to send it again.
    pub fn range(&self) -> MappedRange {
        WithChecksum::<ControlBlock>::range(self.slots.outbox, CONTROL)
    }
}
