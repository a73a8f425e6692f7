//! The EDMA channels that are leased with each DSP core. The core programs them itself, in
//! `firmware/dsp/copy.c`.
//!
//! Two cores share a controller that the A15s do not use. Each has a queue and a transfer controller
//! of its own, so it neither waits for another's copies nor sees their errors. Before its first copy
//! a core grants the channels to its shadow region, which tells whoever stops it that they are in use.

use core::time::Duration;

use k2mpi_bus::{Bus, Delay, Timeout, poll_until};
use k2mpi_edma::{Channel, Queue};

use crate::{Board, map};

/// The channels of one core. They fill one register of queue numbers, which is then the core's alone.
pub const CHANNELS: u8 = 8;
/// The PaRAM sets of each channel.
pub const SETS: u16 = 31;

const FIRST_CHANNEL: u8 = 48;
/// U-Boot leaves a QDMA channel armed on a set below this.
const FIRST_SET: u16 = 16;
/// Longer than one set can take, which may cover all of DDR.
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// One core's channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DspEdma {
    /// The queue that they feed.
    pub queue: Queue,
    /// The first of [`CHANNELS`].
    pub first_channel: u8,
    /// The first of their sets.
    pub first_set: u16,
}

impl DspEdma {
    /// Those of `core`. Controller 0 stands in for the one that the A15s have.
    pub fn of(core: u8, board: &Board) -> Self {
        let usual = usual_controller(core);
        Self::on(if usual == board.edma_controller { 0 } else { usual }, core)
    }

    fn on(controller: u8, core: u8) -> Self {
        let half = core % 2;
        Self {
            queue: map::edma_queue(controller, half).expect("every controller has two queues"),
            first_channel: FIRST_CHANNEL + half * CHANNELS,
            first_set: FIRST_SET + u16::from(half * CHANNELS) * SETS,
        }
    }

    fn channels(self) -> impl Iterator<Item = Channel> {
        (0..CHANNELS).map(move |index| {
            let first = self.first_set + u16::from(index) * SETS;
            Channel { number: self.first_channel + index, sets: first..first + SETS }
        })
    }
}

const fn usual_controller(core: u8) -> u8 {
    1 + core / 2
}

/// Cuts short the copies that a core has left running, and waits until they write no more.
///
/// # Safety
/// The core must be the caller's, and in reset.
pub unsafe fn stop(bus: &impl Bus, core: u8) -> Result<(), Timeout> {
    for controller in [usual_controller(core), 0] {
        let lease = DspEdma::on(controller, core);
        let numbers = lease.first_channel..lease.first_channel + CHANNELS;
        // SAFETY: nothing is changed unless the core has claimed these channels.
        let edma = unsafe { map::edma(bus, lease.queue) };
        if !edma.is_granted(core, &numbers) {
            continue;
        }
        let is_quiet = || {
            lease.channels().for_each(|channel| edma.cut_short(&channel));
            edma.is_queue_idle()
        };
        // One look could miss a chained event on its way from the engine back to the queue.
        poll_until(&mut Delay(bus), "a DSP's EDMA", STOP_LIMIT, &|| is_quiet() && is_quiet())?;
        edma.revoke(core, &numbers);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;
    use crate::dsp::CORES;

    #[test]
    fn no_core_shares_anything_with_another_or_with_the_a15s() {
        for edma_controller in 0..5 {
            let board = Board { edma_controller, ..Board::default() };
            let mut taken = BTreeSet::new();
            for lease in (0..CORES).map(|core| DspEdma::of(core, &board)) {
                let controller = lease.queue.controller.0;
                assert_ne!(controller, board.check().unwrap().controller.0);
                assert!(taken.insert((controller, "queue", lease.queue.number.into())));
                for Channel { number, mut sets } in lease.channels() {
                    assert!(number < k2mpi_edma::CHANNELS && sets.end <= k2mpi_edma::SETS);
                    assert!(taken.insert((controller, "channel", number.into())));
                    assert!(sets.all(|set| taken.insert((controller, "set", set))));
                }
            }
        }
    }
}
