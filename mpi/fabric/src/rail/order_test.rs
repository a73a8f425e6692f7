//! The self-test of whether writes on one path arrive in order, which fences rely on.
//!
//! A rail's first fence follows a row of *marks*. Each mark writes two bytes: a right one, and a
//! wrong one that the next mark overwrites.
//!
//! ```text
//! mark 0   R w
//! mark 1     R w
//! mark 2       R w
//! result   R R R ...
//! ```
//!
//! If a mark is missing when the fence arrives, or arrived after its successor, a wrong byte
//! remains. So the result does not depend on how soon the receiver checks.

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_srio::Operation;

use super::slot::{SlotPair, TEST_MARKS, TEST_SOURCE};
use crate::path::{Engines, MappedRange, Path, PathError, Shape, next_transfer};

const MARKS: u32 = TEST_MARKS.end - TEST_MARKS.start;

/// Both sides of one rail's test. The right byte is the low byte of the sender's key.
pub struct OrderTest {
    pub slots: SlotPair,
    /// The bytes of marks that have been sent. Setting it to 0 restarts the test.
    pub sent: u32,
}

impl OrderTest {
    /// Sends as many marks as the engines have room for, and returns whether all are sent.
    pub fn send_marks(
        &mut self,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<bool, PathError> {
        let (source, right) = (self.slots.outbox.part(TEST_SOURCE).local, self.slots.tx_key as u8);
        if self.sent == 0 {
            source.store_unmaintained(0, u32::from_ne_bytes([right, !right, 0, 0]));
            path.outbound.clean(&engines.bus, source);
        }
        let from = Shape::strided(source.bus(), 2, MARKS, 0);
        let to = Shape::strided(self.slots.outbox.remote + TEST_MARKS.start, 2, MARKS, 1);
        while self.sent < 2 * MARKS {
            let rest = self.sent..2 * MARKS;
            let sent = if path.is_hyperlink() {
                let transfer = next_transfer(from, to, rest);
                let bytes = u32::from(transfer.row_bytes) * u32::from(transfer.rows);
                path.start_dma(engines, &[transfer])?.map(|_| bytes)
            } else {
                let mark = MappedRange { local: source, remote: to.at(self.sent).0 }.part(0..2);
                path.start_lsu(engines, Operation::Write, mark)?.then_some(2)
            };
            let Some(bytes) = sent else { return Ok(false) };
            self.sent += bytes;
        }
        Ok(true)
    }

    /// Whether the peer's marks arrived in order. Their fence must have arrived.
    pub fn check_received(&self, path: &Path, bus: &impl Bus) -> bool {
        let row =
            self.slots.inbox.slice(TEST_MARKS.start, MARKS).expect("a slot has room for the marks");
        path.inbound.invalidate(bus, row);
        let right = u32::from_ne_bytes([self.slots.rx_key as u8; 4]);
        (0..MARKS).step_by(4).all(|at| row.load_unmaintained(at) == right)
    }
}

/// Whether marks have arrived in order in a `slot` that is read through the window. `key` is their
/// sender's.
pub fn check_remote(
    (slot, key): (BusAddress, u32),
    path: &Path,
    engines: &Engines<impl Bus>,
) -> Result<bool, PathError> {
    let mut row = [0; MARKS as usize];
    path.read(engines, slot + TEST_MARKS.start, &mut row)?;
    Ok(row.iter().all(|&byte| byte == key as u8))
}
