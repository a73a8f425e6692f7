//! Waiting until the DMA engines have finished the work that a lease's holder gave them.
//!
//! The engines run on when a process dies, so this must precede any reuse of its lease. Other ranks
//! may be using the same engines, and are not disturbed.

use core::cell::Cell;
use core::time::Duration;

use k2mpi_bus::{Bus, Delay, poll_until};

use crate::endpoint::{Connection, Stream};
use crate::plan::SrioPlan;
use crate::{Status, map};

/// Longer than the engines take for all that one lease can queue.
const LIMIT: Duration = Duration::from_millis(20);

/// How long an endpoint has to stop a stream.
const STOP_TIME: Duration = Duration::from_millis(100);

/// Whether an EDMA queue has run every list that it had been given. `false` means only that it was
/// never seen idle.
pub fn edma(bus: &impl Bus, controller: u8, queue: u8) -> bool {
    map::edma_queue(controller, queue).is_some_and(|queue| {
        // SAFETY: the queue exists, and no channel is named.
        let edma = unsafe { map::edma(bus, queue) };
        poll_until(&mut Delay(bus), "EDMA", LIMIT, &|| edma.is_idle()).is_ok()
    })
}

/// Whether an LSU has ended every command. Unless it `is_shared` with a live rank, its commands are
/// dropped.
pub fn lsu(bus: &impl Bus, index: u8, is_shared: bool) -> bool {
    let lsu = map::srio(bus).lsu(index);
    if !is_shared {
        lsu.flush();
        return true;
    }
    // Commands run in order, so all have ended when the last has.
    let last = Cell::new(None);
    let has_ended = || {
        last.set(last.get().or_else(|| lsu.last_ticket()));
        last.get().is_some_and(|ticket| lsu.result(ticket).is_some())
    };
    let wait = || poll_until(&mut Delay(bus), "an LSU", LIMIT, &has_ended).is_ok();
    wait() || {
        // A failure may have halted it, with commands behind.
        lsu.restart();
        wait()
    }
}

/// Stops an endpoint's stream by the lease's `lsu`, and returns whether the endpoint has confirmed
/// that. Only one process of a node may call this at a time.
pub fn stream(bus: &impl Bus, plan: &SrioPlan, lsu: u8, stream: Stream) -> bool {
    let scratch = Status::new(bus).reclaim_scratch();
    // SAFETY: the LSU has a lock, and nothing else uses that line or holds a reference into it.
    let connection = unsafe { Connection::new((bus, plan), stream.id, lsu, scratch) };
    connection.is_some_and(|it| it.stop(stream, STOP_TIME).is_ok())
}
