//! The snoop test for SRIO: an LSU reads the neighbour's identity register into a dirty line.
//!
//! If SRIO does not snoop, the line is either written back over the answer, or discarded with the
//! CPU's own word in it. Only snooping keeps both. The neighbour's software takes no part.

use k2mpi_bus::Bus;

use super::{Coherence, Master};
use crate::bring_up::switches;
use crate::{Board, Status, map};

/// A round passes by chance if the line is evicted just before the answer arrives.
const ROUNDS: u32 = 6;

/// The register that names a device's vendor and part. It is never zero.
const DEVICE_IDENTITY: u32 = 0;

/// The word of the line that the CPU writes.
const MARK: u32 = 4;

/// Runs the test. `None` if the neighbour on `port` does not answer, or another port finishes
/// first.
pub async fn test_snooping(bus: &impl Bus, board: &Board, port: u8) -> Option<Coherence> {
    let (status, own) = (Status::new(bus), map::srio(bus).forwarding());
    let (neighbour, line) =
        (switches::remote(bus, board, &own, &[port]), status.scratch_line(port));
    for round in 1..=ROUNDS {
        if status.coherence(Master::Srio).is_some() {
            return None;
        }
        line.store_unmaintained(MARK, 0);
        line.store(bus, 0, 0);
        line.store_unmaintained(MARK, round);
        let identity = neighbour.read(DEVICE_IDENTITY).await.ok()?;
        if identity == 0 || line.load_unmaintained(MARK) != round {
            return Some(Coherence::Maintained);
        }
    }
    Some(Coherence::Snooped)
}
