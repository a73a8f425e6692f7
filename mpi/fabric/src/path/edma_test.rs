//! The self-test of whether a rank's EDMA transfer controller reaches the window of a Hyperlink
//! port.
//!
//! No TI document says that every controller does. If the test fails, the CPU copies everything
//! that crosses the port.

use core::time::Duration;

use k2mpi_bus::{Bus, BusError};
use k2mpi_edma::Transfer;
use k2mpi_k2h::Stamp;

use super::engines::Engines;
use super::{Path, PathError, Route};

/// One failure could be a transient error.
const ATTEMPTS: u32 = 3;

/// How long the test waits for EDMA before it is postponed.
const ENGINE_BUSY: Duration = Duration::from_millis(50);

/// A longer gap between two polls means that the rank was descheduled.
const LONGEST_POLL: Duration = Duration::from_micros(50);

/// The time allowed for the word to arrive, since EDMA may report completion first.
const ARRIVAL: Duration = Duration::from_millis(5);

/// Whether EDMA reaches the window of `path`, or `None` if it is too busy to tell. The result is
/// cached. EDMA reads the first word of the neighbour's plan stamp, which is the same on every
/// node.
pub fn edma_reaches(
    path: &Path,
    engines: &mut Engines<impl Bus>,
) -> Result<Option<bool>, PathError> {
    let (Route::Window { port, window } | Route::Relay { port, window, .. }) = path.route else {
        return Ok(Some(true));
    };
    if let known @ Some(_) = engines.reach[usize::from(port)] {
        return Ok(known);
    }
    let (stamp, target) = (window + Stamp::OFFSET, engines.scratch);
    // SAFETY: the stamp is in the status area, which all may read.
    let expected = unsafe { engines.bus.load_relaxed(Stamp::OFFSET) };
    let transfer = [Transfer::contiguous(stamp, target.bus(), 4)];
    let mut reaches = false;
    for _ in 0..ATTEMPTS {
        target.store(&engines.bus, 0, !expected);
        let ticket = poll_for(ENGINE_BUSY, engines, |it| path.start_dma(it, &transfer).transpose());
        let has_ended =
            |ticket| poll_for(ENGINE_BUSY, engines, |it| it.has_ended(ticket).then_some(()));
        if ticket.transpose()?.and_then(has_ended).is_none() {
            return Ok(None);
        }
        let is_delivered =
            |it: &mut Engines<_>| (target.load(&it.bus, 0) == expected).then_some(());
        reaches = poll_for(ARRIVAL, engines, is_delivered).is_some();
        if reaches {
            break;
        }
    }
    // If the CPU cannot read it either, the fault is not EDMA's.
    if !reaches && path.read_word(engines, stamp)? != expected {
        return Err(PathError::Bus(BusError(stamp)));
    }
    engines.reach[usize::from(port)] = Some(reaches);
    Ok(Some(reaches))
}

/// Polls for up to `limit`, not counting time for which the rank was descheduled.
pub fn poll_for<B: Bus, T>(
    limit: Duration,
    engines: &mut Engines<B>,
    mut poll: impl FnMut(&mut Engines<B>) -> Option<T>,
) -> Option<T> {
    let (mut spent, mut last) = (Duration::ZERO, engines.bus.now());
    loop {
        let found = poll(engines);
        if found.is_some() || spent >= limit {
            return found;
        }
        let now = engines.bus.now();
        (spent, last) = (spent + (now - last).min(LONGEST_POLL), now);
    }
}
