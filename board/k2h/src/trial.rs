//! Small transfers that show whether a board bears out what the transports assume of EDMA.

use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, Delay, Timeout, block_on, wait_until};
use k2mpi_edma::{Edma, Transfer};

use crate::plan::HYPERLINK_WINDOWS;
use crate::{Lease, Stamp};

const PATIENCE: Duration = Duration::from_secs(1);

/// Where in the lease a trial reads from and writes to: two lines that no cache has in common.
const SOURCE: u32 = 0x1000;
const TARGET: u32 = 0x2000;

type Words = [u32; 4];

/// How a trial went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// There is nothing to try it with.
    #[error("a rank's lease has no EDMA channel, so the CPU copies everything")]
    NoChannel,
    /// There is nothing to compare with.
    #[error("the CPU cannot read there either")]
    Unreadable,
    /// The transfer did not end, or the CPU did not come to see what it should have written.
    #[error(transparent)]
    Timeout(#[from] Timeout),
}

/// Has EDMA copy words that the CPU has just written to where it has just written others, which
/// goes wrong if the caches are neither snooped nor maintained.
pub fn local_copy(bus: &impl Bus, lease: &Lease) -> Result<(), Failure> {
    let (arena, source) = (bus.arena(), lease.memory.start + SOURCE);
    let words = [0, 4, 8, 12].map(|at| {
        let fresh = !arena.load(bus, source + at);
        arena.store(bus, source + at, fresh);
        fresh
    });
    fetch(bus, lease, arena.bus() + source, words)
}

/// Has EDMA read the neighbour's stamp through a Hyperlink port, which must be up.
pub fn window_read(bus: &impl Bus, lease: &Lease, port: u8) -> Result<(), Failure> {
    let stamp = BusAddress(HYPERLINK_WINDOWS[usize::from(port)]) + Stamp::OFFSET;
    let mut words = [[0; 4]; 4];
    bus.read_window(stamp, words.as_flattened_mut()).or(Err(Failure::Unreadable))?;
    fetch(bus, lease, stamp, words.map(u32::from_le_bytes))
}

fn fetch(bus: &impl Bus, lease: &Lease, from: BusAddress, expected: Words) -> Result<(), Failure> {
    let (arena, target) = (bus.arena(), lease.memory.start + TARGET);
    let places = || (target..).step_by(4).zip(expected);
    places().for_each(|(at, word)| arena.store(bus, at, !word));

    let (edma, channel) = (Edma::new(bus, lease.queue), lease.edma_channels().next());
    let channel = channel.ok_or(Failure::NoChannel)?;
    edma.claim(&channel);
    let transfer = Transfer::contiguous(from, arena.bus() + target, size_of::<Words>() as u16);
    edma.start(&channel, &[transfer]).or(Err(Failure::NoChannel))?;
    block_on(Delay(bus), async {
        wait_until(bus, "the end of the transfer", PATIENCE, || edma.take_completion(&channel))
            .await?;
        let has_landed = || places().all(|(at, word)| arena.load(bus, at) == word);
        Ok(wait_until(bus, "the right bytes", PATIENCE, has_landed).await?)
    })
}
