//! What the two ends of a rail tell each other beside the rings.
//!
//! A note is state, not a message: each supersedes the last. So it always has room, and may be
//! lost, torn or sent twice.

use core::ptr;

use k2mpi_btl::ring::checksum;
use k2mpi_bus::{Bus, BusAddress, DmaMemory};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::engines::Engines;
use crate::path::{Outage, Path, Piece};

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Note {
    /// How much the writer has taken from its ring.
    pub credit: U32,
    /// Fragments numbered below this may be out of order on the rail, because another has failed.
    pub detour: U32,
    /// Counts the writer's requests that everything uncredited be sent again.
    pub repeats: U16,
    /// The ring of its pool that the writer has lent,
    pub loan_slot: U16,
    /// the request that this answers,
    pub granted: U32,
    /// and how much it has taken from that ring.
    pub loan_credit: U32,
    /// The serial number of the writer's own request for a ring: odd while it stands.
    pub asked: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(4))]
struct Sealed {
    note: Note,
    checksum: U32,
}

const BYTES: u32 = size_of::<Sealed>() as u32;

/// The notes of one rail.
pub struct Notes {
    pub own: Note,
    /// The peer's, as last read.
    pub theirs: Note,
    /// Whether ours has changed since it was sent.
    pub is_due: bool,
    outgoing: Piece,
    incoming: DmaMemory,
    relay: Option<BusAddress>,
    /// For what we write, and for what they do.
    keys: (u32, u32),
}

impl Notes {
    /// The notes at the head of an outbox, and of an inbox that may be kept in a `relay`.
    pub fn new(
        outbox: Piece,
        inbox: DmaMemory,
        relay: Option<BusAddress>,
        keys: (u32, u32),
    ) -> Self {
        let incoming = inbox.slice(0, BYTES).expect("a box has a line for a note");
        let (own, theirs) = Default::default();
        Self { own, theirs, is_due: false, outgoing: outbox.part(0..BYTES), incoming, relay, keys }
    }

    /// Our note, to be changed and sent.
    pub fn amend(&mut self) -> &mut Note {
        self.is_due = true;
        &mut self.own
    }

    /// Sends ours, if it is due and the engines have room.
    #[inline]
    pub fn flush(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<(), Outage> {
        if self.is_due {
            let sealed = Sealed {
                note: self.own,
                checksum: checksum(self.keys.0, self.own.as_bytes()).into(),
            };
            // Our reads of the fragments come before the credit that lets them be overwritten.
            engines.bus.barrier();
            // SAFETY: the line is aligned, and ours alone to write. A reader that finds it half
            // written rejects it by the checksum.
            unsafe { ptr::write_volatile(self.outgoing.near.cpu().cast().as_ptr(), sealed) };
            self.is_due = !path.push(engines, self.outgoing)?;
        }
        Ok(())
    }

    /// Reads the peer's, unless it has written none or is writing one now.
    pub fn refresh(&mut self, path: &Path, engines: &Engines<impl Bus>) -> Result<(), Outage> {
        let sealed: Sealed = match self.relay {
            Some(relay) => {
                let mut bytes = [0; BYTES as usize];
                path.read(engines, relay, &mut bytes)?;
                zerocopy::transmute!(bytes)
            }
            None => {
                engines.bus.invalidate(self.incoming);
                // SAFETY: the line is aligned and mapped, and any bytes make a `Sealed`.
                unsafe { ptr::read_volatile(self.incoming.cpu().cast().as_ptr()) }
            }
        };
        if sealed.checksum == checksum(self.keys.1, sealed.note.as_bytes()) {
            // The credit comes before our writes to the room that it frees.
            core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
            self.theirs = sealed.note;
        }
        Ok(())
    }
}
